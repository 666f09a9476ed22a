"""When a trend takes its steps, and how many a run needs. A later stop moves none of them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from ...backend.arrays import as_floats, known_value
from ...model.distributions import normal
from ...model.expressions import Expr, Number
from ...model.parameters import Innovations
from ...model.timeline import ON_POINT, Timeline
from ...model.trends import Autoregressive, GaussianProcess, RandomWalk, Spline, Trend
from ...model.units import Quantity, Unit, in_unit
from ...model.varying import Date, Stack
from ...options import require_memory
from ...program import trend_paths
from .length_scales import spacing_for

_STANDARD = normal(0.0, 1.0)


def with_spacing(trend: Trend, timeline: Timeline) -> Trend:
    """The trend with `every` in the sim's unit, and any knots as times since the start, which is the first.

    Its arguments are parameters already.
    """
    if isinstance(trend, Spline) and trend.knots is not None:
        knots = _listed_knots(trend.knots, timeline)
        trend = replace(trend, knots=Number(knots), every=trend.every or Number(knots[-1] - knots[-2]))
    elif isinstance(trend, GaussianProcess) and trend.every is None:
        trend = replace(trend, every=Number(spacing_for(trend.length, timeline.unit)), is_spaced_by_length=True)
    every = in_unit(trend.every, timeline.unit, f"every= of {trend.call}")
    if not 0 < every < math.inf:
        raise ValueError(f"every= of {trend.call} must be a positive length of time, not {every:g}.")
    return replace(trend, every=Number(every))


def _listed_knots(knots: Expr, timeline: Timeline) -> Float[np.ndarray, " knots"]:
    what, numbers = "knots= of ss.spline", knots.value if isinstance(knots, Quantity) else knots
    values = known_value(numbers.value) if isinstance(numbers, Number) else None
    if isinstance(knots, Stack):
        items = [x.date if isinstance(x, Date) else x.value if isinstance(x, Number) else x for x in knots.levels]
    elif values is not None and values.ndim == 1:
        items = [replace(knots, value=Number(x)) if isinstance(knots, Quantity) else x for x in values.tolist()]
    else:
        raise TypeError(f"{what} is a duration, or a list of fixed times or dates.")
    times, slack = timeline.times_of(items, what) - timeline.given_start, ON_POINT * timeline.dt
    if len(times) and times[0] < -slack:
        first, start = (timeline.label(timeline.given_start + x) for x in (times[0], 0))
        raise ValueError(f"{what} begins at {first}, before the sim's start, {start}. Leave out the earlier knots.")
    times = np.append(0.0, times[1:] if len(times) and times[0] <= slack else times)
    if len(times) < 2 or not (np.isfinite(times).all() and (np.diff(times) > slack).all()):
        raise ValueError(f"{what} must be rising times, with at least one after the sim's start.")
    return times


def knots_of(trend: Trend, timeline: Timeline, beyond: int = 0) -> Float[np.ndarray, " knots"]:
    """The times since the start that bound the pieces of a run, and some `beyond`. The trend is `with_spacing`."""
    listed = trend.knots.value if isinstance(trend, Spline) and isinstance(trend.knots, Number) else np.zeros(1)
    every, span = in_unit(trend.every, timeline.unit, "every="), timeline.stop - timeline.given_start
    if isinstance(trend, Autoregressive) or (isinstance(trend, RandomWalk) and trend.steps_at_stop):
        # A step at the stop itself counts, so that the last time point has the value that a longer run gives it.
        span += 2 * ON_POINT * max(every, timeline.dt)
    later = max(math.ceil((span - listed[-1]) / every - ON_POINT), 0)
    require_memory(100 * later, f"A {trend.noun} of {max(later - 1, 1):,} steps", "Make every= longer")
    knots = np.append(listed, listed[-1] + every * np.arange(1, later + beyond + 3))
    pieces = len(listed) - 1 + later if later else int(np.searchsorted(listed, span - ON_POINT * timeline.dt))
    return knots[: max(pieces, 2) + 1 + beyond]


def lacks_last_step(trend: RandomWalk, timeline: Timeline) -> bool:
    """Whether a step is due at the stop itself, which the walk does not take."""
    return len(knots_of(trend, timeline)) < len(knots_of(replace(trend, steps_at_stop=True), timeline))


def innovations_of(trend: Trend, timeline: Timeline, by: tuple[str, ...]) -> Innovations:
    """The parameter that holds a trend's steps. Its arguments are parameters already."""
    starts = tuple((timeline.given_start + knots_of(trend, timeline)[:-1]).tolist())
    pieces = len(starts)

    def made(count: int, *shaping: Any) -> Innovations:
        zeros, unit = as_floats(np.zeros(count)), Unit("duration", timeline.unit)
        return Innovations(trend.std, unit, *shaping, starts=starts, value=zeros, prior=_STANDARD, by=by)

    match trend:
        case Autoregressive():
            return made(pieces - (trend.of == "change"), trend_paths.autoregression, trend.persistence)
        case Spline():
            # A cubic piece has four coefficients, and the first of all is zero.
            return made(pieces + 2)
        case GaussianProcess(every=Number(every)):
            # A piece reads the knot before it and the one after, too.
            return made(pieces + 3, trend_paths.matern, math.sqrt(3) * every / trend.length)
    return made(pieces - 1)
