"""Profile likelihoods."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...errors import CapabilityError, FitWarning, unknown
from ...results import plots
from ...workers import Workers
from ..density import LogDensity
from ..filtering.passes import Filter
from ..methods.base import Method, team_for
from ..methods.iterated import Climb, IteratedFiltering, UnexplainedError
from ..methods.losses import numpy_loss
from ..methods.optimisers import descend
from ..methods.swarm import FIRST_REACH
from ..space import Unknown

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# A profile goes out until it has fallen this far, or for this many points, or this many unconstrained units.
_FALL, _MOST_POINTS, _FURTHEST = 4.0, 14, 10.0
# Points lower than this below the top are left out of a noisy profile's smooth curve.
_SMOOTHED = 12.0


class Point(NamedTuple):
    x: np.ndarray
    height: float
    is_converged: bool = True


# The best point near a vector, with or without its profiled element held.
Summit = Callable[[np.ndarray, bool], Point]


class Profile:
    """The highest `log_likelihood` at each of a parameter's `values`. `pars` has every fitted number at each."""

    def __init__(
        self, method: Method, name: str, unknown: Unknown, index: int, points: list[Point], is_noisy: bool
    ) -> None:
        points = sorted(points, key=lambda point: point.x[index])
        self.name, self.pars = name, method.posterior.columns(np.array([point.x for point in points]))
        self.values, self.log_likelihood = self.pars[name], np.array([point.height for point in points])
        self._posterior, self._points, self._index, self._is_noisy = method.posterior, points, index, is_noisy
        self._limits = [float(end.flat[index - unknown.span.start]) for end in (unknown.low, unknown.high)]

    def _curve(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Values, a smooth curve over them, and the share by which Monte Carlo error widens an interval's cut-off."""
        from scipy.interpolate import CubicSpline

        top = self.log_likelihood.max()
        is_used = self.log_likelihood > top - (_SMOOTHED if self._is_noisy else np.inf)
        x, heights = np.array([point.x[self._index] for point in self._points])[is_used], self.log_likelihood[is_used]
        if len(x) < (5 if self._is_noisy else 3):
            raise ValueError(
                f"Too few of the profile's points of {self.name} lie near its top. Give values= closer together."
            )
        grid, widening = np.linspace(x[0], x[-1], 2001), 0.0
        if self._is_noisy:
            # The variance of where the top lies, over the statistical one (Ionides and others, Interface 14, 2017).
            middle = x[heights.argmax()]
            (a, b, _), covariance = np.polyfit(x - middle, heights, 2, cov=True)
            slope = np.array([b / a, -1]) / (2 * a)
            widening = -2 * min(a, 0) * slope @ covariance[:2, :2] @ slope
            curve = np.polynomial.Polynomial.fit(x, heights, 2 if len(x) < 7 else 3)(grid)
        else:
            curve = CubicSpline(x, heights)(grid)
        points = np.tile(self._points[0].x, (len(grid), 1))
        points[:, self._index] = grid
        return self._posterior.columns(points)[self.name], curve, widening

    def _cut(self, curve: np.ndarray, widening: float, level: float) -> float:
        from scipy.stats import chi2

        if not 0 < level < 1:
            raise ValueError(f"level= must be between 0 and 1, not {level}.")
        return curve.max() - chi2.ppf(level, 1) / 2 * (1 + widening)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The confidence interval. An end that the profile does not reach is the parameter's bound, or infinite."""
        values, curve, widening = self._curve()
        order = np.argsort(values)
        is_inside = curve[order] >= self._cut(curve, widening, level)
        (first, *_), last = np.flatnonzero(is_inside), np.flatnonzero(is_inside)[-1]
        # Beyond the smoothed points there may be one that is far below the cut-off.
        below, above = self.values[self.values < values.min() - 1e-12], self.values[self.values > values.max() + 1e-12]
        low = values[order][first] if first else below.max(initial=self._limits[0])
        high = values[order][last] if last < len(values) - 1 else above.min(initial=self._limits[1])
        return float(low), float(high)

    def to_df(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame({self.name: self.values, "log_likelihood": self.log_likelihood} | self.pars)

    def plot(self, level: float = 0.95) -> Figure:
        """The points, the curve through them, and the cut-off of the interval."""
        (figure, (axes,)), (values, curve, widening) = plots.panels(1), self._curve()
        axes.plot(values, curve, color=plots.COLOUR)
        axes.plot(self.values, self.log_likelihood, "o", color="black", ms=3.5)
        axes.axhline(self._cut(curve, widening, level), color="grey", lw=0.8, ls="--")
        axes.set(xlabel=plots.as_text(self.name), ylabel="profile log-likelihood")
        axes.spines[["top", "right"]].set_visible(False)
        return figure


def profile(
    method: Method,
    x: np.ndarray,
    covariance: np.ndarray | None,
    sieve: Filter | None,
    name: str,
    values: Any,
    priors: bool,
    settings: Any,
) -> Profile:
    posterior = method.posterior
    name = posterior.short.get(name, name)
    if name not in posterior.names:
        raise ValueError(unknown("fitted number", name, posterior.names))
    index = posterior.names.index(name)
    (own,) = (each for each in posterior.space.unknowns if each.span.start <= index < each.span.stop)
    if own.is_standardised:
        raise CapabilityError(f"{name} is one of a hierarchy, and moves with its prior's parameters. Profile those.")
    targets = None if values is None else _unconstrained(own, index, name, values)
    if sieve is None and settings:
        raise TypeError(f"{next(iter(settings))}= is for the profile of a stochastic sim.")
    with team_for(posterior, f"profile of {name}", None, method.sim.verbose) as team:
        summit = (
            _exact_summit(method, index, priors, team)
            if sieve is None
            else _noisy_summit(method, sieve, index, priors, settings, team)
        )
        best = summit(np.asarray(x, float), False)
        if targets is None:
            step = 0.02 if covariance is None else 0.7 * np.sqrt(covariance[index, index])
            points = [
                best,
                *(x for way in (-step, step) for x in _marched(summit, best, index, way, sieve is not None)),
            ]
        else:
            points = _visited(summit, best, index, targets)
    if short := sum(not point.is_converged for point in points):
        problem = (
            f"At {short} of the profile's {len(points)} points the search did not converge, so they may be too low."
        )
        warnings.warn(problem, FitWarning, stacklevel=3)
    return Profile(method, name, own, index, points, sieve is not None)


def _unconstrained(own: Unknown, index: int, name: str, values: Any) -> np.ndarray:
    values, at = np.unique(np.asarray(values, float)), index - own.span.start
    low, high = own.low.flat[at], own.high.flat[at]
    if not (len(values) and ((values > low) & (values < high)).all()):
        raise ValueError(f"values= of {name} must be numbers strictly between {low:g} and {high:g}.")
    return np.array([own.unbounded(np.full(own.low.shape, value)).flat[at] for value in values])


def _moved(point: Point, index: int, value: float) -> np.ndarray:
    return np.where(np.arange(len(point.x)) == index, value, point.x)


def _visited(summit: Summit, best: Point, index: int, targets: np.ndarray) -> list[Point]:
    """Outward from the best point, so that each search starts near its answer."""
    points = []
    for side in (targets[targets < best.x[index]][::-1], targets[targets >= best.x[index]]):
        last = best
        for target in side:
            points.append(point := summit(_moved(last, index, target), True))
            last = point if np.isfinite(point.height) else last
    return points


def _marched(summit: Summit, best: Point, index: int, step: float, is_noisy: bool) -> list[Point]:
    """Points to one side, about half a standard deviation apart."""
    points, last, distance = list[Point](), best, 0.0
    while len(points) < _MOST_POINTS and abs(distance) < _FURTHEST and not last.height < best.height - _FALL:
        distance += step
        points.append(last := summit(_moved(last, index, best.x[index] + distance), True))
        deviations = np.sqrt(2 * max(best.height - last.height, 1e-6))
        step *= np.clip(abs(distance / step) * (0.7 if is_noisy else 0.4) / deviations, 0.5, 1.5 if is_noisy else 2.5)
    return points


def _exact_summit(method: Method, index: int, priors: bool, team: Workers) -> Summit:
    assert isinstance(method.posterior, LogDensity)
    loss = numpy_loss(method.posterior, priors)

    def summit(start: np.ndarray, is_held: bool) -> Point:
        def held(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(x)
            return value, np.where(is_held & (np.arange(len(x)) == index), 0.0, gradient)

        team.tick(1)
        if loss(start)[0] == np.inf:
            return Point(start, -np.inf)
        optimum = descend(held, start, team, "L-BFGS-B", 2000)
        return Point(optimum.x, -optimum.loss, optimum.converged)

    return summit


def _noisy_summit(method: Method, sieve: Filter, index: int, priors: bool, settings: Any, team: Workers) -> Summit:
    settings = dict(particles=sieve.count, iterations=15, steps=25, priors=priors) | settings
    climbing, attempts = IteratedFiltering(method.sim, method.posterior, method.seed, **settings), itertools.count(1000)

    def summit(start: np.ndarray, is_held: bool) -> Point:
        climb = Climb(start, (np.arange(len(start)) != index) | (not is_held), FIRST_REACH / 2, next(attempts))
        try:
            *_, last = climbing.states(climb, team)
        except UnexplainedError:
            return Point(start, -np.inf)
        outcome = climbing.outcome(last)
        return Point(outcome.x, -outcome.loss, not outcome.problems)  # type: ignore[operator]

    return summit
