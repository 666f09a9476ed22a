"""A normal approximation about the best point, and the directions that the data leave open."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from ...backend.arrays import Value
from ...errors import FitWarning
from ...io.csv_frames import guarded_frame
from ...io.display import Card, Displayed, listed, not_echoed
from ...options import require_memory
from ..density import LogDensity, loss_of, numpy_loss
from ..findings import Findings
from ..methods.method_base import workers_for
from ..methods.optimisers import descend
from ..posterior import Observations, Posterior
from .surface import fitted_surface

if TYPE_CHECKING:
    import pandas as pd

# No direction is wider than a uniform prior, which is a logistic distribution in unconstrained units.
_LEAST_CURVATURE = 3 / np.pi**2
# The data leave a direction open if its standard deviation is above 1, which is a factor of e. So they do a narrower
# one that parameters trade off along, since a ridge that curves looks shorter than it is.
_OPEN, _RIDGE, _RIDGE_CORRELATION = 1.0, 0.35, 0.97
_LEAST_LOADING = 0.25


class Laplace(Displayed):
    """A normal approximation about a fit's best point: what `fit.laplace()` returns.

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

    def __init__(self, posterior: Posterior, x: np.ndarray, curvature: np.ndarray, information: np.ndarray) -> None:
        self._posterior, self._x = posterior, x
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


def laplace(found: Findings) -> Laplace:
    method, posterior, x, particle_filter = (
        found.method,
        found.posterior,
        found.x,
        found.filter("A Laplace approximation"),
    )
    covariance, dtype = found.outcome.covariance, posterior.initial.dtype
    require_memory(8 * len(x) ** 2, f"The curvature in {len(x):,} numbers", "Fit fewer")
    with workers_for(posterior, "Laplace", None, method.sim.verbose and particle_filter is not None) as workers:
        if particle_filter is None:
            assert isinstance(posterior, LogDensity)
            x = descend(numpy_loss(posterior, method.priors), np.asarray(x, float), workers, "L-BFGS-B", 2000).x
            hessian = jax.hessian(loss_of(posterior, method.priors))
            curvature = posterior.jit(hessian)(x.astype(dtype), posterior.observations)
            information = _information(posterior, x.astype(dtype))
        else:
            log_prior = jax.hessian(lambda point: posterior.space.transform(point)[1] * method.priors)
            prior = -np.asarray(posterior.jit(log_prior)(x.astype(dtype)))
            information = fitted_surface(particle_filter, posterior.observations, x, covariance, method.rng(), workers)
            curvature = information + prior
    if not (np.isfinite(curvature).all() and np.isfinite(information).all()):
        raise ValueError(
            "The log posterior has no finite curvature at the best point. Use fit.profile(), or a posterior."
        )
    normal = Laplace(posterior, np.asarray(x, float), np.asarray(curvature, float), np.asarray(information, float))
    for problem in normal.problems:
        warnings.warn(problem, FitWarning, stacklevel=3)
    return normal


def _information(density: LogDensity, x: Value) -> Value:
    """The likelihood's curvature with the model made linear (Gauss and Newton's), which is flat along any ridge."""

    def outputs(point: Value) -> Value:
        values = density.space.transform(point)[0]
        return values, density.expected_in(density.run(values))

    def curvature(point: Value, observations: Observations) -> Value:
        centre, derivatives = outputs(point), jax.jacfwd(outputs)(point)

        def loss(step: Value) -> Value:
            values, expected = jax.tree.map(lambda value, derivative: value + derivative @ step, centre, derivatives)
            return -density.log_likelihood(values, observations, expected)

        return jax.hessian(loss)(jnp.zeros_like(point))

    return density.jit(curvature)(x, density.observations)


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
