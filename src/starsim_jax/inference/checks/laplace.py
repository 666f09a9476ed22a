"""A normal approximation about the best point, and the directions that the data leave open."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ...backend.arrays import Value
from ...backend.workers import Workers
from ...errors import FitWarning, whole_number
from ...io.csv_frames import guarded_frame
from ...io.display import Card, Displayed, listed, not_echoed
from ...options import require_memory
from ..density import LogDensity, Loss, numpy_loss
from ..findings import Findings
from ..methods.method_base import workers_for
from ..methods.modes import curvature_along, root_of
from ..methods.optimisers import descend
from ..posterior import Observations, Posterior
from ..projection import DRAWS_TO_RUN
from .surface import fitted_surface

if TYPE_CHECKING:
    import pandas as pd

    from ..fitting import Fit

# No direction is wider than a uniform prior, which is a logistic distribution in unconstrained units.
_LEAST_CURVATURE = 3 / np.pi**2
# The data leave a direction open if its standard deviation is above 1, which is a factor of e. So they do a narrower
# one that parameters trade off along, since a ridge that curves looks shorter than it is.
_OPEN, _RIDGE, _RIDGE_CORRELATION = 1.0, 0.35, 0.97
_LEAST_LOADING = 0.25
# Gives the fit by `method='laplace'`, with at least so many draws.
Drawn = Callable[[int], "Fit"]


class Laplace(Displayed):
    """A normal approximation about a fit's best point: what `fit.laplace()` returns.

    A fitted spread, of a random walk or a hierarchy, has no useful best point. With one, this is the normal that has
    the mean and the covariance of the draws of `method='laplace'`.

    Attributes:
        pars: The best point, by name.
        std: Each value's standard deviation. It is NaN on or near a bound.
        undetermined: The sets of parameters that the data cannot tell apart.
        problems: The reasons not to trust the approximation, in words.

    Examples:
        >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
        >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
        >>> fit.laplace().undetermined
        []
    """

    def __init__(
        self, posterior: Posterior, x: np.ndarray, curvature: np.ndarray, information: np.ndarray, drawn: Drawn
    ) -> None:
        self._posterior, self._x, self._drawn = posterior, x, drawn
        self._is_held = _on_bounds(posterior, x, information)
        # Those are held where they are, and everything else is worked out without them.
        is_free, apart = np.outer(~self._is_held, ~self._is_held), np.diag(100.0 * self._is_held)
        curvatures, directions = np.linalg.eigh(curvature * is_free + apart)
        self._root = ~self._is_held[:, None] * directions / np.sqrt(np.maximum(curvatures, _LEAST_CURVATURE))
        self.pars = {name: each[()] for name, each in posterior.constrain(x).items()}

        def flat(point: Value) -> Value:
            values = posterior.space.transform(point)[0]
            return jnp.concatenate([values[each.name].ravel() for each in posterior.space.unknowns])

        spread = np.asarray(posterior.jit(jax.jacfwd(flat))(x.astype(posterior.initial.dtype))) @ self._root
        self._covariance = np.where(is_free, spread @ spread.T, np.nan)
        std = np.sqrt(np.diag(self._covariance))
        self.std = {posterior.short[u.name]: std[u.span].reshape(u.low.shape)[()] for u in posterior.space.unknowns}
        self.undetermined = _open_directions(posterior, information * is_free + apart)
        self.problems = list(map(_in_words, self.undetermined))
        self.problems += [
            f"{name} is too near a bound for a normal approximation, so it has no standard deviation, and is held "
            f"fixed in those of the rest. Use fit.profile({name!r})."
            for name in np.array(posterior.names)[self._is_held].tolist()
        ]
        if curvatures.min() < -max(1, 0.05 * np.median(abs(curvatures))):
            self.problems.append(
                "The log posterior curves upward here, so this is no maximum. Go on with fit.resume()."
            )

    def __repr__(self) -> str:
        return f"Laplace({listed(list(self.pars))})"

    def _card(self) -> Card:
        rows = {name: {"value": value, "sd": self.std[name]} for name, value in self.pars.items()}
        return Card("Laplace approximation", rows=rows, warnings=self.problems)

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the fitted numbers, as a data frame."""
        import pandas as pd

        return guarded_frame(pd.DataFrame(self._covariance, self._posterior.names, self._posterior.names))

    @property
    def correlation(self) -> pd.DataFrame:
        """The correlation of the fitted numbers, as a data frame."""
        std = np.sqrt(np.diag(self._covariance))
        return self.covariance / np.outer(std, std)

    def _points(self, draws: int, seed: int) -> np.ndarray:
        return self._x + np.random.default_rng(seed).standard_normal((draws, len(self._x))) @ self._root.T

    def sample(self, draws: int = 1000, rand_seed: int = 1) -> dict[str, np.ndarray]:
        """Draws from the approximation. They are normal on the unconstrained scale, so they keep within the bounds.

        Args:
            draws: The number of draws.
            rand_seed: Their seed.

        Returns:
            The draws, by name.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> fit.laplace().sample(100)["beta"].shape
            (100,)
        """
        return self._posterior.constrain(self._points(draws, rand_seed))

    def project(self, stop: Any = None, draws: int = DRAWS_TO_RUN, interventions: Any = None) -> Any:
        """Run an ODE into the future from the draws of `method='laplace'`, which starts at the best point.

        Args:
            stop: As in `fit.project`.
            draws: The number of runs.
            interventions: As in `fit.project`.

        Returns:
            What `fit.project` does.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> fit.laplace().project(stop=100).results["I"].values.shape
            (400, 101)
        """
        return self._drawn(whole_number(draws, "draws=")).project(stop, draws, interventions)

    def summarize(self) -> pd.DataFrame:
        """Print the best point, with its standard deviations and 90% intervals.

        Returns:
            The printed table.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> table = fit.laplace().summarize()
                  value       sd     5%    95%
            beta  0.307 0.0015...
        """
        import pandas as pd

        best, draws = (self._posterior.columns(x) for x in (self._x, self._points(20_000, 0)))
        std = dict(zip(self._posterior.names, np.sqrt(np.diag(self._covariance)), strict=True))
        rows = {name: [float(x), std[name], *np.quantile(draws[name], [0.05, 0.95])] for name, x in best.items()}
        frame = guarded_frame(pd.DataFrame.from_dict(rows, orient="index", columns=["value", "sd", "5%", "95%"]))
        frame.loc[frame.sd.isna(), ["5%", "95%"]] = np.nan
        print(frame.to_string(float_format=lambda value: f"{value:.4g}"))
        for problem in self.problems:
            print(f"Warning: {problem}")
        return not_echoed(frame)


def laplace(found: Findings, drawn: Drawn) -> Laplace:
    method, posterior, x, particle_filter = (
        found.method,
        found.posterior,
        found.x,
        found.filter("A Laplace approximation"),
    )
    doubts: tuple[str, ...] = ()
    covariance, dtype = found.outcome.covariance, posterior.initial.dtype
    require_memory(8 * len(x) ** 2, f"The curvature in {len(x):,} numbers", "Fit fewer")
    with workers_for(posterior, "Laplace", None, method.sim.verbose and particle_filter is not None) as workers:
        if particle_filter is None:
            assert isinstance(posterior, LogDensity)
            if method.priors and posterior.spreads.groups:
                # Enough draws for a covariance of full rank.
                outcome = drawn(2 * len(x))._found.outcome
                points, doubts = outcome.x[0], outcome.problems
                x, curvature = points.mean(0), np.linalg.pinv(np.cov(points.T), hermitian=True)
            else:
                loss = numpy_loss(posterior, method.priors)
                x = descend(loss, np.asarray(x, float), workers, 2000).x
                curvature = _curvature(loss, x, dtype, workers)
            information = _information(posterior, x, root_of(curvature))
        else:
            log_prior = jax.hessian(lambda point: posterior.space.transform(point)[1] * method.priors)
            prior = -np.asarray(posterior.jit(log_prior)(x.astype(dtype)))
            information = fitted_surface(particle_filter, posterior.observations, x, covariance, method.rng(), workers)
            curvature = information + prior
    if not (np.isfinite(curvature).all() and np.isfinite(information).all()):
        raise ValueError(
            "The log posterior has no finite curvature at the best point. Use fit.profile(), or a posterior."
        )
    normal = Laplace(posterior, np.asarray(x, float), np.asarray(curvature, float), information, drawn)
    for problem in normal.problems:
        warnings.warn(problem, FitWarning, stacklevel=3)
    normal.problems += doubts
    return normal


def _curvature(loss: Loss, x: np.ndarray, dtype: np.dtype, workers: Workers) -> np.ndarray:
    """By differences of the gradient, first along the axes and then over lengths that suit each direction."""
    rough = curvature_along(loss, x, 0.01 * np.eye(len(x)), dtype, workers)
    return curvature_along(loss, x, root_of(rough), dtype, workers)


def _information(density: LogDensity, x: np.ndarray, root: np.ndarray) -> np.ndarray:
    """The likelihood's curvature with the model made linear (Gauss and Newton's), which is flat along any ridge.

    The slopes are differences along the columns of `root`, since a run compiles far sooner than its derivatives.
    """

    def outputs(point: Value) -> Value:
        values = density.space.transform(point)[0]
        return values, density.expected_in(density.run(values))

    def loss(step: Value, centre: Any, slopes: Any, observations: Observations) -> Value:
        values, expected = jax.tree.map(lambda value, slope: value + slope @ step, centre, slopes)
        return -density.log_likelihood(values, observations, expected)

    run, dtype = density.jit(outputs, "outputs"), density.initial.dtype
    length = 0.01 if dtype == np.float64 else 0.1

    def at(points: np.ndarray) -> Any:
        found = jax.device_get([run(point.astype(dtype)) for point in points])
        return jax.tree.map(lambda *each: np.stack(each, -1), *found)

    slopes = jax.tree.map(lambda a, b: (a - b) / (2 * length), at(x + length * root.T), at(x - length * root.T))
    whitened = density.jit(jax.hessian(loss))(
        np.zeros(len(x), dtype), run(x.astype(dtype)), slopes, density.observations
    )
    inverse = np.linalg.inv(root)
    return inverse.T @ np.asarray(whitened, float) @ inverse


def _on_bounds(posterior: Posterior, x: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Where the unconstrained scale is so stretched that the likelihood looks flat, whatever the data say."""
    low, high = (
        np.concatenate(
            [np.isfinite(getattr(each, end)).ravel() & (not each.is_standardised) for each in posterior.space.unknowns]
        )
        for end in ("low", "high")
    )
    is_near = np.where(low & high, abs(x) > 1.5, (low | high) & (x < np.asarray(posterior.initial) - 3))
    return is_near & (np.diag(information) < 2)


def _open_directions(posterior: Posterior, information: np.ndarray) -> list[list[str]]:
    """The steps of a random walk, and the members of a hierarchy, are meant to lean on their priors."""
    from scipy.sparse.csgraph import connected_components

    is_latent = posterior.space.mask({each.name for each in posterior.space.unknowns if each.is_latent})
    curvatures, directions = np.linalg.eigh(information + np.diag(1.0 * is_latent))
    covariance = ((directions / np.maximum(curvatures, 1e-4)) @ directions.T)[np.ix_(~is_latent, ~is_latent)]
    std, (variances, directions) = np.sqrt(np.diag(covariance)), np.linalg.eigh(covariance)
    wide, correlation = directions[:, variances > _OPEN**2], abs(covariance / np.outer(std, std))
    is_open = np.linalg.norm(wide, axis=1) > _LEAST_LOADING
    on_ridge = (correlation - np.eye(len(std)) > _RIDGE_CORRELATION) & (np.minimum(std, std[:, None]) > _RIDGE)
    is_open |= on_ridge.any(1) | (std > 3 * _OPEN)
    _, sets = connected_components((correlation > 0.3) & np.outer(is_open, is_open))
    names = np.array(posterior.names)[~is_latent]
    return [names[sets == each].tolist() for each in np.unique(sets[is_open])]


def _in_words(names: list[str]) -> str:
    if len(names) == 1:
        return f"The data say little about {names[0]}, so its estimate rests on its prior or its bounds."
    return (
        f"The data cannot tell {', '.join(names[:-1])} and {names[-1]} apart, so their estimates rest on their priors "
        "or bounds. Fix one of them, or add data that would separate them."
    )
