"""`when=` as a node that is 1 while it holds: a span of the calendar, the steps of some rounds, or a switch."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..model.expressions import Expr
from ..model.schedules import On, Schedule, Trigger, When
from ..model.timeline import ON_POINT, Timeline
from ..model.transitions import Count, Event, States
from ..model.units import in_unit
from ..model.varying import Stack
from .in_time import compile_times, step_index, take
from .nodes import ONE, Node, Varies, leaf, operation, piece, static
from .program import Switch

if TYPE_CHECKING:
    from .compiler import Compiler

_NO_GRADIENT = (
    "The run switches at a time point that depends on what is being differentiated, so that shift would be missing "
    "from the gradient. Give dates in place of ss.trigger, or leave out until=."
)


def while_on(compiler: Compiler, when: When) -> Node:
    if isinstance(when, Trigger):
        return _switch(compiler)
    if isinstance(when, Schedule):
        return in_steps(compiler, when) if when.has_rounds else _span(compiler)
    return ONE if when is None or isinstance(when, On) else compiler.at(compiler.slot.owner, "when").who()


def _label(compiler: Compiler) -> str:
    return ".".join(filter(None, compiler.slot[:2]))


def _span(compiler: Compiler) -> Node:
    context, timeline = compiler.context, compiler.context.timeline
    ends = {role: end for role in ("start", "stop") if (end := compiler.at(compiler.slot.owner, role).expr)}
    if not ends:
        return ONE
    times = compile_times(replace(compiler, is_modified=False), Stack(tuple(ends.values())))
    if len(ends) == 2:
        length = take(times, ONE) - take(times, ONE, -1)
        context.require(length, f"{_label(compiler)} lasts {{}}. Its stop must not be before its start.")
    if (known := context.number(times)) is not None:
        span = dict(zip(ends, known, strict=True))
        if span.get("start", -math.inf) >= timeline.stop or span.get("stop", math.inf) <= timeline.start:
            context.remarks.caution(f"{_label(compiler)} is dated outside the run, and so changes nothing")
    levels = [0.0] * ("start" in ends) + [1.0] + [0.0] * ("stop" in ends)
    return take(static(levels), piece(times if times.op == "static" else operation("jumps", times)))


def _round_times(schedule: Schedule, timeline: Timeline, label: str) -> np.ndarray:
    if schedule.at is not None:
        return np.array([timeline.time_of(time, f"A time of {label}") for time in schedule.at])
    start = timeline.given_start if schedule.start is None else timeline.time_of(schedule.start, f"start= of {label}")
    stop = timeline.stop if schedule.stop is None else timeline.time_of(schedule.stop, f"stop= of {label}")
    if stop <= start and schedule.stop is not None and schedule.start is not None:
        raise ValueError(f"{label} stops at {timeline.label(stop)}, which is not after its start.")
    if schedule.every is None:
        points = timeline.points[:-1]
        is_inside = (points >= start - ON_POINT * timeline.dt) | (schedule.start is None)
        inside = points[is_inside & (points < stop - ON_POINT * timeline.dt)]
    else:
        every = in_unit(schedule.every, timeline.unit, f"every= of {label}")
        if not every >= timeline.dt * (1 - ON_POINT):
            raise ValueError(f"{label} has a round every {every:g}, which is less than a step. Use a smaller dt.")
        first = max(math.ceil((timeline.start - start) / every - ON_POINT), 0)
        last = math.ceil((min(stop, timeline.stop - timeline.dt * (1 - 2 * ON_POINT)) - start) / every - ON_POINT / 4)
        inside = start + every * np.arange(first, last)
    return (
        inside
        if len(inside)
        else np.array([stop if stop <= timeline.start else max(start, timeline.stop)]) - (stop == timeline.start)
    )


def in_steps(compiler: Compiler, schedule: Schedule) -> Node:
    """1 in each step that a round starts, or that starts within a span. A round waits for the next time point."""
    timeline, label = compiler.context.timeline, _label(compiler)
    times = _round_times(schedule, timeline, label)
    positions = (times - timeline.start) / timeline.dt
    steps = np.ceil(positions - ON_POINT)
    for time in times[~((positions > -ON_POINT) & (steps < timeline.steps))][:1]:
        raise ValueError(
            f"{label} is dated {timeline.label(time)}, outside the run, whose steps start from "
            f"{timeline.label(timeline.start)} to {timeline.label(timeline.stop - timeline.dt)}. Change its when=, or "
            "the sim's start or stop."
        )
    if len(set(steps)) < len(steps):
        raise ValueError(f"Two rounds of {label} fall in one step. Leave one out, or use a smaller dt.")
    if (steps - positions > ON_POINT).any():
        compiler.context.remarks.approximate(f"{label} is dated between time points, and takes place at the next one")
    return take(static(np.isin(np.arange(timeline.steps), steps).astype(float)), step_index(timeline))


def watched(compiler: Compiler, expr: Expr) -> Node:
    """A value read at each time point. A state is its count, and an event a leaf for its rate over the last step."""
    groups = compiler.context.groups

    def read(part: Expr) -> Node | None:
        if isinstance(part, Event):
            return leaf("happened", (part, compiler.course), groups.shape(groups.places), Varies.WITH_COUNTS)
        return reader.array(Count(part.members, "n")) if isinstance(part, States) else None

    reader = replace(compiler, reader=read, standing=None, strain=None, is_modified=False)
    return operation("refuse_gradient", reader.value(expr), data=_NO_GRADIENT)


def _switch(compiler: Compiler) -> Node:
    context, slot = compiler.context, compiler.slot._replace(role="count")
    if slot not in context.switches:
        roles = (compiler.at(slot.owner, role) for role in ("count", "on", "off"))
        count, on, off = (None if each.expr is None else watched(each, each.expr) for each in roles)
        assert count is not None and on is not None
        if off is not None:
            problem = f"The trigger of {_label(compiler)} has on - off = {{}}. It cannot go off above where it goes on."
            context.require(on.args[0] - off.args[0], problem)
        shape = np.broadcast_shapes(count.shape, on.shape, (off or on).shape)
        if any(size > 1 and axis not in context.groups.places for axis, size in enumerate(shape)):
            raise ValueError(f"The trigger of {_label(compiler)} must be one number, or one for each place.")
        context.switches[slot] = Switch(leaf("switch", slot[:2], shape), count, on, off)
    return operation("beside", context.switches[slot].node, step_index(context.timeline))
