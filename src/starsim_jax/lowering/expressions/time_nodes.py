"""Nodes for values that change in time. Each is built on `piece`, so that solvers know where it jumps or bends."""

import math

import numpy as np
from jaxtyping import Float

from ...backend.arrays import Value
from ...model.expressions import Expr, Op
from ...model.timeline import ON_POINT, Timeline
from ...model.units import in_unit, time_power
from ...model.varying import Date, Noise, Periodic, Seasonal, Stack, TimeSeries
from ...options import require_memory
from ...program.nodes import ONE, TIME, ZERO, Node, Varies, operation, piece, static, walk
from ...program.notes import SeriesInTime
from ...program.time_leaves import step_index
from ..context import TINY
from .base_compiler import BaseCompiler


class Time(Expr):
    """The time on the sim's axis."""


def compile_in_time(compiler: BaseCompiler, expr: Expr) -> Node | None:
    match expr:
        case Time():
            return TIME
        case TimeSeries():
            return _series(compiler, expr)
        case Seasonal():
            return _seasonal(compiler, expr)
        case Periodic():
            return _periodic(compiler, expr)
        case Noise():
            return _noise(compiler, expr)
    return None


def take(values: Node, index: Node, offset: int = 0) -> Node:
    return operation("take", values, index, data=offset)


def fixed_times(times: Float[np.ndarray, "times"], timeline: Timeline) -> Node:
    """Times as structure. Those within rounding of a time point are put on it, and so cost the solver nothing."""
    steps = np.round((times - timeline.start) / timeline.dt)
    points = timeline.start + timeline.dt * steps
    return static(np.where(abs(times - points) <= ON_POINT * timeline.dt, points, times))


def _is_since_start(time: Expr) -> bool:
    """Whether a time is a duration, as a sum of durations is, and a time plus a duration is not."""
    if isinstance(time, Op) and time.symbol in ("+", "-"):
        return _is_since_start(time.left) and _is_since_start(time.right)
    return time_power(time) > 0


def _has_duration(time: Expr) -> bool:
    return any(time_power(part) > 0 for part in time.walk())


def compile_times(compiler: BaseCompiler, expr: Expr) -> Node:
    context, timeline = compiler.context, compiler.context.timeline
    items = expr.levels if isinstance(expr, Stack) else (expr,)
    nodes = [compiler.array(item) + (static(timeline.given_start) if _is_since_start(item) else ZERO) for item in items]
    times = operation("stack", *nodes) if isinstance(expr, Stack) else nodes[0]
    if len(times.shape) != 1 or not times.shape[0] or times.varies > Varies.NEVER:
        raise ValueError(f"The times of the series in the {compiler.slot} must be a list of numbers or dates.")
    bare = (
        context.number(x)
        for item, x in zip(items, nodes, strict=True)
        if not item.holds(Date) and not _has_duration(item)
    )
    timeline.refuse_years([time for each in bare if each is not None for time in each.flat], f"The {compiler.slot}")
    if not any(node.op == "par" or context.is_traced(node) for node in walk([times])):
        times = fixed_times(np.asarray(context.number(times)), timeline)
    return times


def _series(compiler: BaseCompiler, series: TimeSeries) -> Node:
    context, timeline = compiler.context, compiler.context.timeline
    times, values = (
        compile_times(compiler, series.times),
        compiler.sequence(series.values, "The values of ss.timeseries"),
    )
    count = times.shape[0]
    if values.shape[0] != count:
        raise ValueError(f"The series in the {compiler.slot} has {count} times but {values.shape[0]} values.")
    if count > 1:
        later, earlier = (operation("select", times, data=tuple(range(i, count - 1 + i))) for i in (1, 0))
        problem = f"The times of the series in the {compiler.slot} must rise, but one gap is {{}}."
        context.require(later - earlier, problem, low=0.0 if series.step else TINY)
    known = context.number(times)
    slack = ON_POINT * timeline.dt
    if known is not None and (known[0] > timeline.given_start + slack or known[-1] < timeline.stop - slack):
        span = f"{timeline.label(known[0])} to {timeline.label(known[-1])}"
        context.remarks.caution(f"the series in the {compiler.slot} runs from {span}; its end values are held beyond")
    if known is not None:
        pars = tuple(node.data for node in walk([values]) if node.op == "par")
        context.remarks.series.append(SeriesInTime(f"the series in the {compiler.slot}", (*known,), series.step, pars))
    if series.step:
        return take(values, piece(times if times.op == "static" else operation("jumps", times)), -1)
    index = piece(times)
    gap = take(times, index) - take(times, index, -1)
    slope = (take(values, index) - take(values, index, -1)).share_of(gap)
    return take(values, index, -1) + slope * (TIME - take(times, index, -1))


def _seasonal(compiler: BaseCompiler, seasonal: Seasonal) -> Node:
    timeline = compiler.context.timeline
    mean, peak = compiler.value(seasonal.mean), compiler.value(seasonal.peak)
    if not isinstance(seasonal.peak, Date):
        peak += static(timeline.new_year)
    cosine = operation("cos", (TIME - peak) * static(2 * math.pi / timeline.year))
    return operation("cycle", mean * (ONE + compiler.value(seasonal.amplitude) * cosine), mean)


def _periodic(compiler: BaseCompiler, periodic: Periodic) -> Node:
    timeline, what = compiler.context.timeline, f"ss.periodic in the {compiler.slot}"
    values = compiler.sequence(periodic.values, "The values of ss.periodic")
    count = values.shape[0]
    period = float(count) if periodic.period is None else in_unit(periodic.period, timeline.unit, f"period= of {what}")
    if not 0 < period < math.inf:
        raise ValueError(f"period= of {what} must be a positive length of time, not {period:g}.")
    origin = timeline.new_year if math.isclose(period, timeline.year) else 0.0
    offsets: Value = np.arange(count) * period / count
    if periodic.at is not None:
        at = compiler.array(periodic.at)
        offsets = None if any(node.op == "par" for node in walk([at])) else compiler.context.number(at)
        if offsets is not None and periodic.at.holds(Date):
            offsets = (offsets[0] - origin) % period + (offsets - offsets[0]) % period
        if (
            offsets is None
            or offsets.shape != (count,)
            or not 0 <= offsets[0] < period
            or (np.diff([*offsets, offsets[0] + period]) <= 0).any()
        ):
            raise ValueError(
                f"at= of {what} must be {count} fixed, rising offsets from 0 up to the period, {period:g}."
            )
    first, last = (math.floor((time - origin) / period) for time in (timeline.start, timeline.stop))
    require_memory(100 * count * (last - first + 2), what, "Make its period longer")
    times = (origin + period * np.arange(first - 2, last + 1)[:, None] + offsets).ravel()
    index = take(static(np.arange(len(times)) % count), piece(fixed_times(times, timeline)), -1)
    lengths = np.diff([*offsets, offsets[0] + period]).reshape((count,) + (1,) * (len(values.shape) - 1))
    average = (values * static(lengths / period)).sum([0]).reshape(values.shape[1:])
    return operation("cycle", take(values, index), average)


def _noise(compiler: BaseCompiler, noise: Noise) -> Node:
    """One draw for each step and place, and for each group that its std is given by. Its slot addresses the draws."""
    context, groups = compiler.context, compiler.context.groups
    if noise not in context.noises:
        std = compiler.value(noise.std)
        if std.varies == Varies.WITH_COUNTS:
            raise ValueError(f"The std of ss.noise in the {compiler.slot} cannot depend on counts.")
        context.require(std, f"The std of ss.noise in the {compiler.slot} is {{}}. It must be zero or more.")
        if groups.places:
            std *= static(np.ones(groups.shape(groups.places)))
        earlier = sum(node.data.startswith(str(compiler.slot)) for node in context.noises.values())
        name = str(compiler.slot) + (f" ({earlier + 1})" if earlier else "")
        context.noises[noise] = operation("noise", std, step_index(context.timeline), data=name)
    return context.noises[noise]
