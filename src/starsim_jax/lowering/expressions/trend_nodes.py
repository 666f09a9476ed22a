"""Nodes for trends. A path is worked out for all times before the run, which only looks up its piece."""

import math

import numpy as np
from jaxtyping import Float

from ...errors import refuse
from ...model.parameters import Par
from ...model.timeline import ON_POINT
from ...model.trends import Autoregressive, GaussianProcess, Spline, Trend
from ...model.units import in_unit
from ...program.agent_nodes import has_no_mean
from ...program.nodes import ONE, TIME, ZERO, Node, Varies, operation, piece, static
from ..context import TINY
from ..features.strains import strain_survey, strain_values
from ..survey.length_scales import FEWEST_GAPS, shortest
from ..survey.trend_steps import knots_of
from .base_compiler import BaseCompiler
from .time_nodes import fixed_times, take

# The cubic through the middle two of four even values, with the slopes of their neighbours: by power, then by value.
_CATMULL_ROM = np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2
# The largest number below 1 in single precision.
_NEARLY_ONE = 1 - 2.0**-24


def compile_trend(compiler: BaseCompiler, trend: Trend) -> Node:
    what = f"{trend.noun} in the {compiler.slot}"
    if not isinstance(trend.steps, Par):
        raise ValueError(f"The {compiler.slot} makes its {trend.noun} inside a function. Multiply by it outside.")
    steps, by = compiler.context.parameter(trend.steps, compiler.slot), trend.steps.by
    own = compiler.by_levels(take(steps, ZERO), by, f"the {what}")
    if trend.shaped_by:
        path = _shaped_path(compiler, trend, steps, by, what)
    else:
        path = compiler.by_levels(_path(compiler, trend, operation("walk", steps)), by, f"the {what}")
    value = compiler.value(trend.start) * operation("exp", compiler.value(trend.std) * path)
    is_by_place = value.shape and any(value.shape[axis] > 1 for axis in compiler.context.groups.places)
    if is_by_place and trend.by is None and not (own.shape or trend.shared):
        refuse(
            ValueError(
                f"The {what} differs by place only inside a function, so its places would "
                "share their steps. For steps by place, give by='place'; for one walk, shared=True."
            )
        )
    return value


def _shaped_path(compiler: BaseCompiler, trend: Trend, steps: Node, by: tuple[str, ...], what: str) -> Node:
    """The path of a trend with a persistence or a length. That may be by group, so the steps are laid out first."""
    context, (name,) = compiler.context, trend.shaped_by
    given = compiler.value(getattr(trend, name))
    if given.varies > Varies.NEVER or has_no_mean(given):
        raise ValueError(f"The {name} of the {what} may differ between groups, but not in time or between agents.")
    has_strains = any(strain_survey.listed(compiler.disease, each) for each in by)
    row = take(take(steps, ZERO), ZERO) if has_strains else take(steps, ZERO)
    shape = compiler.by_levels(row, by[has_strains:], f"the {what}").shape or (1,) * len(given.shape)
    steps = operation("in_groups", steps, data=steps.shape[1 : 1 + has_strains] + shape)
    problem = f"The {name} of the {what} is {{}}. It must be "
    if isinstance(trend, Autoregressive):
        problem += "above -1 and below 1. For a level that keeps every change, use ss.random_walk."
        context.require(given, problem, low=-_NEARLY_ONE, high=_NEARLY_ONE)
        rows = operation("autoregression", steps, given)
        rows = operation("walk", rows) if trend.of == "change" else rows
    else:
        context.require(given, problem + "a positive length of time.", low=TINY)
        every = in_unit(trend.every, context.timeline.unit, "every=")
        if isinstance(trend, GaussianProcess) and trend.is_spaced_by_length:
            _require_close_knots(compiler, trend, given, every, what)
        rows = operation("matern", steps, static(math.sqrt(3) * every) * (ONE / given))
    path = _path(compiler, trend, rows)
    return strain_values.by_strain(compiler, path) if has_strains else path


def _require_close_knots(compiler: BaseCompiler, trend: GaussianProcess, length: Node, every: float, what: str) -> None:
    """The knots follow the length as it was declared, since to move them would change what fitted steps mean."""
    context, least = compiler.context, FEWEST_GAPS * every * (1 - ON_POINT)
    unit = context.timeline.unit
    problem = (
        f"The length of the {what} may be {{}} {unit}s, but its knots are {every:g} {unit}s apart, which would make it "
        "too smooth. Declare such lengths in ss.gaussian_process, or give it every=, at half the shortest."
    )
    pars = {each: context.parameters[context.names[each]] for each in trend.length.walk() if isinstance(each, Par)}
    fitted = [each for each in pars.values() if each.is_fitted]
    if fitted and (low := shortest(trend.length, unit, pars)) < least:
        raise ValueError(problem.format(f"{low:.2g}"))
    # A prior's far tail is shorter, and a fit must be able to run there.
    if all(each.prior is None for each in fitted):
        context.require(length, problem, low=least)


def _path(compiler: BaseCompiler, trend: Trend, rows: Node) -> Node:
    """The value now, given one for each piece, or the coefficients of a cubic's basis functions."""
    timeline = compiler.context.timeline
    knots = knots_of(trend, timeline, beyond=2)
    starts = timeline.given_start + knots[:-3]
    if not isinstance(trend, Spline | GaussianProcess):
        return take(rows, piece(fixed_times(starts[1:], timeline)))
    # Through a burn-in, it holds its first value.
    has_burn_in = bool(timeline.unrecorded)
    index, offset = piece(fixed_times(starts[1 - has_burn_in :], timeline)), -has_burn_in
    since = TIME - take(static(starts), index, offset)
    since = operation("maximum", since, ZERO) if has_burn_in else since
    share = since * take(static(1 / np.diff(knots[:-2])), index, offset)
    weights = b_splines(knots) if isinstance(trend, Spline) else np.tile(_CATMULL_ROM, (len(starts), 1, 1))
    tables = [operation("window_sum", rows, static(weights[:, power])) for power in range(4)]
    constant, linear, square, cube = (take(table, index, offset) for table in tables)
    constant -= take(tables[0], ZERO) if isinstance(trend, Spline) else ZERO
    return constant + share * (linear + share * (square + share * cube))


def b_splines(knots: Float[np.ndarray, " knots"]) -> Float[np.ndarray, "pieces powers 4"]:
    """The four cubic B-splines of each piece, as polynomials in the share of it that has passed, by de Boor's rule.

    The last two knots lie beyond the pieces. Two are put before them, at the first gap.
    """
    count = len(knots) - 3
    knots = np.append(knots[0] - (knots[1] - knots[0]) * np.array([2, 1]), knots)
    around = np.lib.stride_tricks.sliding_window_view(knots, 6)
    around = ((around - around[:, 2:3]) / (around[:, 3:4] - around[:, 2:3]))[..., None]
    splines = [np.tile([1.0, 0, 0, 0], (count, 1))]
    for degree in (1, 2, 3):
        higher = [np.zeros((count, 4)) for _ in range(degree + 1)]
        for i, spline in enumerate(splines):
            low, high = around[:, 3 - degree + i], around[:, 3 + i]
            rising = (np.roll(spline, 1, axis=1) - low * spline) / (high - low)
            higher[i] += spline - rising
            higher[i + 1] += rising
        splines = higher
    return np.stack(splines, axis=-1)
