"""`when=` as a node that is 1 while it holds: a span of the calendar, the steps of some rounds, or a switch."""

import math
import operator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Shaped

from ...backend.arrays import Value
from ...errors import CapabilityError
from ...model.conditions import InState
from ...model.expressions import Apply, Expr
from ...model.outcomes import outcome
from ...model.schedules import EVERY_STEP, On, Schedule, Trigger, When
from ...model.timeline import ON_POINT, Timeline
from ...model.transitions import Count, Event, States
from ...model.units import in_unit
from ...model.varying import Stack
from ...program.nodes import ONE, TIME, Node, Varies, leaf, operation, piece, static, substituted, total, walk
from ...program.program import TriggerSwitch, nodes_in
from ...program.time_leaves import step_index
from ..context import Context
from ..inner_steps import nearest_points
from .base_compiler import BaseCompiler
from .history_nodes import compare
from .time_nodes import compile_times, take

_SYMBOLS = {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">=", operator.eq: "=="}
_NO_GRADIENT = (
    "The run switches at a time point that depends on what is being differentiated, so that shift would be missing "
    "from the gradient. Give dates in place of ss.trigger or a condition on counts, or leave out until=."
)
_NO_DATE_GRADIENT = "A delivery reads a series at time points, so it has no gradient in the dates of its changes."
# A round of births takes this share of a step. In single precision it takes an inner step, of which the shortest
# infectious stay has this many.
_BURST, _STEPS_FOR_BURSTS = 1e-4, 25
# What is checked at every step, as whether a fetus has been born, waits for at most a week.
_CHECKS_IN_A_YEAR = 52


def while_on(compiler: BaseCompiler, when: When) -> Node:
    if isinstance(when, Trigger):
        return _trigger(compiler)
    if isinstance(when, Schedule):
        return _bursts(compiler, when) if when.has_rounds else _span(compiler)
    if when is None or isinstance(when, On):
        return ONE
    own = replace(compiler.at(compiler.slot.owner, "when"), standing=None, strain=None)
    if (holds := own.who()).varies < Varies.WITH_COUNTS:
        return holds
    # Read continuously, a condition that its own effect undoes would switch without end.
    return _switch(compiler, operation("refuse_gradient", holds, data=_NO_GRADIENT), static(0.5), static(0.5))


def _bursts(compiler: BaseCompiler, schedule: Schedule) -> Node:
    """A factor on a rate whose integral over each round is one step. It is as brief as the solver can follow."""
    context, timeline, label = compiler.context, compiler.context.timeline, compiler.slot.place
    if not context.inner.is_allowed or jax.dtypes.canonicalize_dtype(float) != np.float64:
        context.inner.follows(_STEPS_FOR_BURSTS)
        return by_step(compiler, step_shares(compiler, schedule))
    _refuse_outside(times := np.sort(_round_times(schedule, context, label)), context, label)
    length = min(_BURST * timeline.dt, _shortest_gap(times, timeline, label) / 2)
    times = np.minimum(times, timeline.stop - length)
    levels = np.arange(2 * len(times) + 1) % 2 * timeline.dt / length
    return take(static(levels), piece(static(np.stack([times, times + length], 1).ravel())))


def _shortest_gap(times: Float[np.ndarray, "rounds"], timeline: Timeline, label: str) -> float:
    gap = np.diff(np.sort(times)).min(initial=math.inf)
    if gap < 10 * ON_POINT * timeline.declared.dt:
        raise ValueError(f"Two rounds of {label} fall at the same time. Leave one out.")
    return gap


def _span(compiler: BaseCompiler) -> Node:
    context, timeline = compiler.context, compiler.context.timeline
    ends = {role: end for role in ("start", "stop") if (end := compiler.at(compiler.slot.owner, role).expr)}
    if not ends:
        return ONE
    times = compile_times(replace(compiler, is_modified=False), Stack(tuple(ends.values())))
    if len(ends) == 2:
        length = take(times, ONE) - take(times, ONE, -1)
        context.require(length, f"{compiler.slot.place} lasts {{}}. Its stop must not be before its start.")
    if (known := context.number(times)) is not None:
        span = dict(zip(ends, known, strict=True))
        if span.get("start", -math.inf) >= timeline.stop or span.get("stop", math.inf) <= timeline.start:
            context.remarks.caution(f"{compiler.slot.place} is dated outside the run, and so changes nothing")
    levels = [0.0] * ("start" in ends) + [1.0] + [0.0] * ("stop" in ends)
    return take(static(levels), piece(times if times.op == "static" else operation("jumps", times)))


def _ends(schedule: Schedule, context: Context, label: str) -> tuple[float, float]:
    """A span's start and stop, of which some must be in the run."""
    timeline = context.timeline
    first = timeline.start if schedule.every is None else timeline.given_start
    start = first if schedule.start is None else timeline.time_of(schedule.start, f"start= of {label}")
    stop = math.inf if schedule.stop is None else timeline.time_of(schedule.stop, f"stop= of {label}")
    _refuse_outside(np.array([stop] * (stop <= timeline.start) + [max(start, timeline.start)]), context, label)
    if stop <= start:
        raise ValueError(f"{label} stops at {timeline.label(stop)}, which is not after its start.")
    return start, min(stop, timeline.stop)


def _steps_at(times: Value, context: Context) -> Value:
    """The step that each time starts. Where the steps are as written, it is the first at or after it."""
    timeline = context.timeline
    if context.inner.is_allowed:
        return nearest_points(timeline, times)
    return np.ceil((times - timeline.start) / timeline.dt - ON_POINT)


def _refuse_outside(times: Float[np.ndarray, "times"], context: Context, label: str) -> None:
    timeline = context.timeline
    is_inside = (times > timeline.start - ON_POINT * timeline.dt) & (_steps_at(times, context) < timeline.steps)
    end = f"up to {timeline.label(timeline.stop)}"
    end = end if context.inner.is_allowed else f"to {timeline.label(timeline.stop - timeline.dt)}"
    for time in times[~is_inside][:1]:
        raise ValueError(
            f"{label} is dated {timeline.label(time)}, outside the run, whose steps start from "
            f"{timeline.label(timeline.start)} {end}. Change its when=, or the sim's start or stop."
        )


def _round_times(schedule: Schedule, context: Context, label: str) -> Float[np.ndarray, "rounds"]:
    timeline = context.timeline
    if schedule.at is not None:
        return timeline.times_of(schedule.at, f"when= of {label}")
    every = in_unit(schedule.every, timeline.unit, f"every= of {label}")
    start, stop = _ends(schedule, context, label)
    if not every >= context.inner.finest * (1 - ON_POINT):
        raise ValueError(f"{label} has a round every {every:g}, which is less than a step. Use a smaller dt.")
    first = max(math.ceil((timeline.start - start) / every - ON_POINT), 0)
    times = start + every * np.arange(first, math.ceil((stop - start) / every - ON_POINT))
    times = times[_steps_at(times, context) < timeline.steps]
    return times if len(times) else np.array([start])


def step_shares(compiler: BaseCompiler, schedule: Schedule) -> Float[np.ndarray, "steps"]:
    """For each step, 1 if a round starts it; or how many steps' worth of a span it stands for.

    The inner step is asked to land on each date. Where the steps are as written, a date waits for the next time point.
    """
    context, timeline, label = compiler.context, compiler.context.timeline, compiler.slot.place
    if schedule is EVERY_STEP:
        context.inner.at_most(timeline.year / _CHECKS_IN_A_YEAR)
        return np.ones(timeline.steps)
    if schedule.has_rounds:
        _refuse_outside(times := _round_times(schedule, context, label), context, label)
        shares = np.bincount(_steps_at(times, context).astype(int), minlength=timeline.steps).astype(float)
        context.inner.at_most(_shortest_gap(times, timeline, label))
        problem = f"Two rounds of {label} fall in one step, which has {{}}. Leave one out, or use a smaller dt."
        context.require(static(shares.max()), problem, high=1)
    else:
        start, stop = _ends(schedule, context, label)
        times, first = np.array([start := max(start, timeline.start)]), int(_steps_at(start, context))
        passed = (np.minimum(timeline.points[first + 1 :], stop) - start) / timeline.dt
        shares = np.pad(np.diff(np.maximum(passed, 0), prepend=0).round(9), (first, 0))
        context.inner.lands_on(stop)
    context.inner.lands_on(times)
    is_moved = (abs(_steps_at(times, context) - (times - timeline.start) / timeline.dt) > ON_POINT).any()
    if is_moved and not context.inner.is_allowed:
        context.remarks.approximate(f"{label} is dated between time points, and takes place at the next one")
    return shares


def by_step(compiler: BaseCompiler, values: Shaped[np.ndarray, "steps"]) -> Node:
    return take(static(values.astype(float)), step_index(compiler.context.timeline))


def at_step_start(timeline: Timeline, nodes: Any) -> Any:
    """These nodes, as they are at the start of the step in which they are read."""
    step = step_index(timeline)
    replacements = {TIME: take(static(timeline.points), step), step: step}
    for node in (node for node in walk(nodes_in(nodes)) if node.op == "piece" and node is not step):
        times = (
            operation("refuse_gradient", node.args[0], data=_NO_DATE_GRADIENT)
            if node.args[0].op == "jumps"
            else node.args[0]
        )
        replacements[node] = operation("passed", times, replacements[TIME] + static(ON_POINT * timeline.dt))
    for node in (node for node in walk(nodes_in(nodes)) if node.op == "between_points"):
        replacements[node] = substituted(node.data, replacements)
    return substituted(nodes, replacements)


def _symbol_of(call: Apply) -> str | None:
    return next((symbol for function, symbol in _SYMBOLS.items() if function is call.function), None)


def watched(compiler: BaseCompiler, expr: Expr) -> Node:
    """A value read at each time point. A state is its count, and an event a leaf for its rate over the last step."""
    groups = compiler.context.groups

    def read(part: Expr) -> Node | None:
        if isinstance(part, outcome):
            raise CapabilityError(
                f"The {compiler.slot} reads an outcome, which is worked out after the run. Read a transition, or "
                "declare what it counts as a state."
            )
        if isinstance(part, Event):
            return leaf("happened", (part, compiler.disease_index), groups.shape(groups.places), Varies.WITH_COUNTS)
        if compiler.slot.role == "until" and isinstance(part, Apply) and (symbol := _symbol_of(part)):
            # A run looks for where these change within a step, which it could not inside a call.
            return compare(symbol, *map(reader.value, part.args))
        if not isinstance(part, States):
            return None
        by_disease = (x for x in part.condition_of_states.walk() if isinstance(x, InState))
        return total(reader.array(Count(x.members, "n", x.owner)) for x in by_disease)

    reader = replace(compiler, reader=read, standing=None, strain=None, is_modified=False)
    return operation("refuse_gradient", reader.value(expr), data=_NO_GRADIENT)


def _trigger(compiler: BaseCompiler) -> Node:
    roles = (compiler.at(compiler.slot.owner, role) for role in ("count", "on", "off"))
    count, on, off = (None if each.expr is None else watched(each, each.expr) for each in roles)
    assert count is not None and on is not None
    if off is not None:
        problem = f"The trigger of {compiler.slot.place} has on - off = {{}}. It cannot go off above where it goes on."
        compiler.context.require(on.args[0] - off.args[0], problem)
    return _switch(compiler, count, on, off)


def _switch(compiler: BaseCompiler, count: Node, on: Node, off: Node | None) -> Node:
    context, slot = compiler.context, compiler.slot._replace(role="count")
    shape = np.broadcast_shapes(count.shape, on.shape, (off or on).shape)
    if any(size > 1 and axis not in context.groups.places for axis, size in enumerate(shape)):
        raise ValueError(f"when= of {compiler.slot.place} must hold for everyone, or by place. Give the rest as who=.")
    switch = context.switches.setdefault(slot, TriggerSwitch(leaf("switch", slot[:2], shape), count, on, off))
    return operation("beside", switch.node, step_index(context.timeline))
