"""Profile likelihoods."""

from __future__ import annotations

import copy
import itertools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...backend.workers import Workers
from ...errors import CapabilityError, FitWarning, unknown
from ...io.csv_frames import guarded_frame
from ...io.display import number
from ...results.panels import COLOUR, as_text, panels
from ..density import LogDensity, numpy_loss
from ..filtering.posterior_filter import Filter
from ..findings import Findings
from ..methods.estimates import UnexplainedError
from ..methods.if2 import FIRST_REACH
from ..methods.iterated_filtering import IteratedFiltering, MaximisationState
from ..methods.method_base import Method, workers_for
from ..methods.optimisers import descend
from ..parameter_space import Unknown

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# A profile goes out until it has fallen this far, or is this many unconstrained units past 0 and past the best point.
_FALL, _FURTHEST = 4.0, 10.0
# For an exact profile and a noisy one: the standard deviations between neighbours, and the most points.
_SPACING, _MOST_POINTS = (0.5, 0.9), (60, 25)


class Point(NamedTuple):
    x: np.ndarray
    height: float
    is_converged: bool = True
    error: float = 0.0


# The best point near a vector, with or without its profiled element held.
Summit = Callable[[np.ndarray, bool], Point]


class Profile:
    """A profile likelihood: what `fit.profile()` returns.

    Attributes:
        values: The values at which the parameter was held.
        log_likelihood: The highest log-likelihood at each.
        pars: Every fitted number at each, by name.

    Examples:
        >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
        >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
        >>> fit.profile("beta", values=[0.3, 0.35, 0.4]).log_likelihood.shape
        (3,)
    """

    def __init__(
        self, method: Method, name: str, unknown: Unknown, index: int, best: Point, points: list[Point]
    ) -> None:
        points = sorted(points, key=lambda point: point.x[index])
        self.name, self.pars = name, method.posterior.columns(np.array([point.x for point in points]))
        self.values, self.log_likelihood = self.pars[name], np.array([point.height for point in points])
        self._posterior, self._index = method.posterior, index
        self._points = sorted({point.x[index]: point for point in (best, *points)}.values(), key=lambda x: x.x[index])
        self._limits = [float(end.flat[index - unknown.span.start]) for end in (unknown.low, unknown.high)]

    def __repr__(self) -> str:
        top = self.log_likelihood.argmax()
        best = f"highest log-likelihood {self.log_likelihood[top]:.2f}, at {number(self.values[top])}"
        return f"Profile({self.name}: {number(self.values)}; {best})"

    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Rising values, and a curve over them. It is drawn through the root of the fall, which is nearly straight."""
        from scipy.interpolate import PchipInterpolator
        from scipy.optimize import isotonic_regression

        x, heights = np.array([(point.x[self._index], point.height) for point in self._points]).T
        heights, top = np.maximum(heights, heights.max() - 1e4), heights.argmax()
        if len(x) < 2:
            raise ValueError(f"The profile of {self.name} has one point. Give more values=.")
        if any(point.error for point in self._points):
            # Noise is evened out by making each side fall all the way.
            heights[: top + 1], heights[top:] = (
                isotonic_regression(heights[: top + 1]).x,
                isotonic_regression(heights[top:], increasing=False).x,
            )
        grid = np.interp(np.linspace(0, len(x) - 1, 200 * len(x)), np.arange(len(x)), x)
        roots = PchipInterpolator(x, np.sign(x - x[top]) * np.sqrt(heights[top] - heights))(grid)
        points = np.tile(self._points[0].x, (len(grid), 1))
        points[:, self._index] = grid
        values = self._posterior.columns(points)[self.name]
        order = np.argsort(values, kind="stable")
        return values[order], (heights[top] - roots**2)[order]

    def _cut(self, curve: np.ndarray, level: float) -> float:
        from scipy.stats import chi2

        if not 0 < level < 1:
            raise ValueError(f"level= must be between 0 and 1, not {level}.")
        errors = [point.error for point in self._points if point.height > curve.max() - _FALL]
        return curve.max() - chi2.ppf(level, 1) / 2 - 2 * np.median(errors)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The parameter's confidence interval.

        Args:
            level: The confidence level.

        Returns:
            Its low and high ends. An end that the profile does not reach is the parameter's bound, or infinite.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> [round(end, 3) for end in fit.profile("beta").interval(0.95)]
            [0.304, 0.31]
        """
        values, curve = self._curve()
        is_inside = curve >= self._cut(curve, level)
        low, high = values[is_inside][[0, -1]].tolist()
        return self._limits[0] if is_inside[0] else low, self._limits[1] if is_inside[-1] else high

    def to_df(self) -> pd.DataFrame:
        """The profile as a data frame.

        Returns:
            A row for each value, with its log-likelihood and every fitted number.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> list(fit.profile("beta").to_df().columns)
            ['beta', 'log_likelihood']
        """
        import pandas as pd

        return guarded_frame(pd.DataFrame({self.name: self.values, "log_likelihood": self.log_likelihood} | self.pars))

    def plot(self, level: float = 0.95) -> Figure:
        """Plot the points, the curve through them, and the cut-off of the interval.

        Args:
            level: The confidence level of the cut-off.

        Returns:
            The Matplotlib figure.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> figure = fit.profile("beta").plot()
        """
        (figure, (axes,)), (values, curve) = panels(1), self._curve()
        axes.plot(values, curve, color=COLOUR)
        axes.plot(self.values, self.log_likelihood, "o", color="black", ms=3.5)
        axes.axhline(self._cut(curve, level), color="grey", lw=0.8, ls="--")
        axes.set(xlabel=as_text(self.name), ylabel="profile log-likelihood")
        axes.spines[["top", "right"]].set_visible(False)
        return figure


def profile(found: Findings, name: str, values: Any, priors: bool, settings: Any) -> Profile:
    method, posterior, particle_filter = found.method, found.posterior, found.filter("A profile likelihood")
    covariance = found.outcome.covariance
    name = posterior.short.get(name, name)
    if name not in posterior.names:
        raise ValueError(unknown("fitted number", name, posterior.names))
    index = posterior.names.index(name)
    (own,) = (each for each in posterior.space.unknowns if each.span.start <= index < each.span.stop)
    if own.is_standardised:
        raise CapabilityError(f"{name} is one of a hierarchy, and moves with its prior's parameters. Profile those.")
    if own.is_shares:
        raise CapabilityError(
            f"{name} is one of some shares that add to 1, so it cannot move alone. Sample it instead."
        )
    targets = None if values is None else _unconstrained(own, index, name, values)
    if particle_filter is None and settings:
        raise TypeError(f"{next(iter(settings))}= is for the profile of a stochastic sim.")
    if not priors and any(each.is_latent for each in posterior.space.unknowns):
        # Without their priors, a walk's steps and a hierarchy's members would take up any value of the others.
        method, priors = copy.copy(method), True
        method.posterior = posterior.once("latent priors", posterior.with_latent_priors)
    with workers_for(posterior, f"profile of {name}", None, method.sim.verbose) as workers:
        summit = (
            _exact_summit(method, index, priors, workers)
            if particle_filter is None
            else _noisy_summit(method, particle_filter, index, priors, settings, workers)
        )
        best = summit(np.asarray(found.x, float), False)
        if targets is None:
            step = 0.05 if covariance is None else 1.2 * np.sqrt(covariance[index, index])
            points = [*_marched(summit, best, index, -step)[::-1], best, *_marched(summit, best, index, step)]
            points = _filled_in(summit, points, index, particle_filter is not None)
        else:
            points = _visited(summit, best, index, targets)
    if short := sum(not point.is_converged for point in points):
        problem = (
            f"At {short} of the profile's {len(points)} points the search did not converge, so they may be too low."
        )
        warnings.warn(problem, FitWarning, stacklevel=3)
    return Profile(method, name, own, index, best, points)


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


def _marched(summit: Summit, best: Point, index: int, step: float) -> list[Point]:
    """Points to one side, ever further apart. A best point on a bound is a long way from the rest of the range."""
    points, last, way = list[Point](), best, np.sign(step)
    # Counted apart from the points' own values, which an average over particles may round.
    position = way * best.x[index]
    end = max(position, 0) + _FURTHEST
    while position < end and not last.height < best.height - _FALL:
        position = min(position + abs(step), end)
        points.append(last := summit(_moved(last, index, way * position), True))
        step *= 3 if last.height > best.height - 0.3 else 1.3
    return points


def _filled_in(summit: Summit, points: list[Point], index: int, is_noisy: bool) -> list[Point]:
    """Halve the gap across which the profile falls the most, until none is large."""
    while len(points) < _MOST_POINTS[is_noisy]:
        x, heights = np.array([(point.x[index], point.height) for point in points]).T
        # Near the top, noise would pass for a gap.
        falls = np.clip(heights.max() - heights, 0.5 if is_noisy else 0, _FALL)
        gaps = abs(np.diff(np.sqrt(2 * falls))) * (np.diff(x) > 1e-9)
        if gaps[widest := int(gaps.argmax())] < _SPACING[is_noisy]:
            break
        higher = max(points[widest : widest + 2], key=lambda point: point.height)
        points.insert(widest + 1, summit(_moved(higher, index, x[widest : widest + 2].mean()), True))
    return points


def _exact_summit(method: Method, index: int, priors: bool, workers: Workers) -> Summit:
    assert isinstance(method.posterior, LogDensity)
    loss = numpy_loss(method.posterior, priors)

    def summit(start: np.ndarray, is_held: bool) -> Point:
        def held(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(x)
            return value, np.where(is_held & (np.arange(len(x)) == index), 0.0, gradient)

        workers.tick(1)
        if loss(start)[0] == np.inf:
            return Point(start, -np.inf)
        optimum = descend(held, start, workers, 2000)
        return Point(optimum.x, -optimum.loss, optimum.converged)

    return summit


def _noisy_summit(
    method: Method, particle_filter: Filter, index: int, priors: bool, settings: Any, workers: Workers
) -> Summit:
    settings = dict(particles=particle_filter.count, iterations=15, steps=25, priors=priors) | settings
    climbing, attempts = IteratedFiltering(method.sim, method.posterior, method.seed, **settings), itertools.count(1000)

    def summit(start: np.ndarray, is_held: bool) -> Point:
        climb = MaximisationState(
            start, (np.arange(len(start)) != index) | (not is_held), FIRST_REACH / 2, next(attempts)
        )
        try:
            *_, last = climbing.states(climb, workers)
        except UnexplainedError:
            return Point(start, -np.inf)
        outcome = climbing.outcome(last)
        return Point(outcome.x, -outcome.loss, not outcome.problems, outcome.log_likelihood[1])  # type: ignore[operator, index]

    return summit
