"""Dwell times as conveyors of whole steps: fixed delays, and any distribution under `dwells='exact'`."""

import math

import numpy as np

from ...model import families
from ...model.distributions import Distribution
from ...model.timeline import ON_POINT
from ...model.units import DAYS_IN
from ..compiling.compiler import Compiler
from ..nodes import ONE, ZERO, Node, Varies, operation, static, total
from ..notes import NeedsAgentsError, Reason
from ..program import Check, Conveyor, Delay, ErlangChain

# The share of a distribution that may lie beyond the last slot, and the room that is left for it to grow into.
_LOST, _SPARE = 1e-6, 1.5
# With more than this share gone in half a step, whole steps say little about a dwell time.
_MOST_AT_ONCE = 0.9
# People arrive and leave anywhere in a step, which adds about a sixth of its square to the variance of a delay. Against
# the delay's own square, that sets the error in the growth rate whatever the rates are, so a sweep of them is safe.
_STEPS_PER_DELAY = {"tolerance": 32, "contract": 12, "written": 1}
_STEPS_PER_SPREAD_DELAY, _FEWEST_STEPS = 16, 6
# A long delay must still follow the waves of those who enter it.
_STEPS_PER_STAY = 4
_MOST_HALVINGS, _FEW = 2, 0.05
# A prior with no bounds is given room for this many times less, or more, than the declared length.
_MOST_SHORTENING, _UNBOUNDED = 8, 1e20
# A lower bound above zero is followed down to this many times less, since the cost goes as the square.
_MOST_BOUNDED = 32
_MOST_TRACED = 2048


def conveyor_for(compiler: Compiler, distribution: Distribution, scale: Node, mean: Node) -> ErlangChain | None:
    """The dwell time's conveyor, or None if it is to be Erlang stages."""
    context, name, family = compiler.context, compiler.slot.owner, distribution.family
    is_fixed = family is families.Constant
    if not is_fixed and (not context.scenario.exact_dwells or family is families.Exponential):
        return None
    if family.cdf is families.Family.cdf:
        context.remarks.caution(f"ss.{family.name} has no distribution function here, so {name} is not taken as it is")
        return None
    dist = Delay(family, distribution.names, compiler.arguments(distribution), scale, 0)
    problem = None
    if max(node.varies for node in (scale, *dist.args)) > Varies.NEVER:
        problem = "changes during the run"
    elif compiler.disease_index in context.groups.needs.joint - {context.groups.host}:
        problem = "is in one of two diseases, tracked jointly, that both have conveyors or reservoirs"
    if problem:
        text = f"the {compiler.slot} is taken in whole steps, but {problem}"
        raise NeedsAgentsError(Reason(f"dwell time: {name}", text, "give it Erlang stages, with stages="))
    return (_fixed if is_fixed else _exact)(compiler, dist, mean)


def _chain(compiler: Compiler, conveyor: Conveyor) -> ErlangChain:
    return ErlangChain(compiler.slot.owner, conveyor.leaving.shape[0] + 2, ZERO, conveyor=conveyor)


def _by_slot(compiler: Compiler, slots: int, mean: Node) -> tuple[int, ...]:
    return (slots, *(mean.shape or (1,) * compiler.context.groups.rank))


def _ask_for_steps(compiler: Compiler, length: Node, per_delay: float) -> float:
    """Ask for enough inner steps in a dwell time, at its declared length and at the least that a fit may try.

    Returns the shortest length that the present step can follow.
    """
    context, timeline = compiler.context, compiler.context.timeline
    declared, bounded = context.number(length), [float(x.min()) for x in context.at_bounds(length)]
    context.inner.follows(_STEPS_PER_STAY)
    if declared is not None and declared.min() > 0:
        least = min(bounded, default=math.inf)
        least = max(least, declared.min() / (_MOST_BOUNDED if least > 1 / _UNBOUNDED else _MOST_SHORTENING))
        context.inner.at_most(min(declared.min() / per_delay, least / _FEWEST_STEPS))
    elif min(bounded, default=0.0) > 1 / _UNBOUNDED:
        context.inner.at_most(min(bounded) / _FEWEST_STEPS)
    else:
        # The length is traced, so there is a slot for every step of the run.
        day = 1 / DAYS_IN[timeline.unit]
        context.inner.at_most(max(day / _FEWEST_STEPS, (timeline.stop - timeline.start) / _MOST_TRACED))
    shortest = _FEWEST_STEPS * timeline.dt if context.inner.is_allowed else timeline.dt
    # What was declared runs even where the inner steps are as many as there can be.
    return shortest if declared is None else float(np.clip(declared.min(), timeline.dt, shortest))


def _limit(compiler: Compiler, check: Check) -> None:
    compiler.context.require(check.value, check.problem, check.low, check.high)
    compiler.context.inner.limits.append(check)


def _fixed(compiler: Compiler, dist: Delay, mean: Node) -> ErlangChain | None:
    context, timeline, slot, inner = compiler.context, compiler.context.timeline, compiler.slot, compiler.context.inner
    steps, declared = mean * static(1 / timeline.dt), context.number(mean)
    if declared is not None and 0 < declared.min() < inner.finest * (1 - ON_POINT):
        if declared.max() >= inner.finest * (1 - ON_POINT):
            text = f"the {slot} is taken in whole steps, but is shorter than one in some groups"
            raise NeedsAgentsError(Reason(f"dwell time: {slot.owner}", text, "use a smaller dt"))
        context.remarks.approximate(f"the {slot} is shorter than a step, so it is taken as exponential (mean kept)")
        return ErlangChain(slot.owner, 1, ONE / mean)
    per_delay = _STEPS_PER_DELAY[inner.accuracy]
    # Nothing grows within a pregnancy, and its slots are multiplied by the cohorts of ages.
    low = _ask_for_steps(compiler, mean, per_delay if compiler.disease.is_disease else min(per_delay, _FEWEST_STEPS))
    if declared is not None:
        inner.prefers(timeline.start + declared)
        whole = declared / timeline.dt
        if timeline.inner == inner.most and (abs(whole - whole.round()) > ON_POINT).any():
            context.remarks.approximate(
                f"the {slot} is not a whole number of steps, so it is rounded up for some and down for others "
                "(mean kept)"
            )
    slots = _room(compiler, mean, declared)
    high = math.inf if slots > timeline.steps + 1 else slots * timeline.dt
    problem = f"The {slot} is {{}}, but the model was built for {low:g} to {slots * timeline.dt:g} {timeline.unit}s. "
    remedy = "Give it bounds, or " + ("declare a value nearer to this" if inner.is_allowed else "use a smaller dt")
    _limit(compiler, Check(mean, low * (1 - ON_POINT), high, f"{problem}{remedy}."))
    leaving = operation(
        "fixed_leaving", steps, data=(slots, context.groups.rank), shape=_by_slot(compiler, slots, mean)
    )
    return _chain(compiler, Conveyor(leaving, dist, mean))


def _room(compiler: Compiler, mean: Node, declared: np.ndarray | None) -> int:
    """The slots of a fixed delay: for the longest that its bounds allow, and on to the next declared time point."""
    timeline = compiler.context.timeline
    longest = max((float(np.nan_to_num(x).max()) for x in compiler.context.at_bounds(mean)), default=math.inf)
    if timeline.inner > 1 and declared is not None and longest > _UNBOUNDED:
        longest = _MOST_SHORTENING * float(declared.max())
    longest = min(max(longest, timeline.dt), (timeline.steps + 1) * timeline.dt)
    point = (math.floor(longest / timeline.declared.dt + ON_POINT) + 1) * timeline.declared.dt
    return min(math.ceil(min(point, 2 * longest) / timeline.dt - ON_POINT), timeline.steps + 2)


def _exact(compiler: Compiler, dist: Delay, mean: Node) -> ErlangChain:
    context, timeline, slot, data = (
        compiler.context,
        compiler.context.timeline,
        compiler.slot,
        (dist.family, dist.names),
    )
    rank, step = context.groups.rank, static(timeline.dt) / dist.scale
    low, declared = _ask_for_steps(compiler, mean, _STEPS_PER_SPREAD_DELAY), context.number(mean)
    if context.inner.is_allowed and timeline.inner < context.inner.most:
        problem = f"The {slot} has a mean of {{}}, but the model was built for {low:g} {timeline.unit}s or more. "
        _limit(compiler, Check(mean, low * (1 - ON_POINT), math.inf, problem + "Give its parameters bounds."))
    by_group = (ONE if dist.family is families.Choice else total(dist.args)) + mean

    def beyond(steps: np.ndarray) -> Node:
        shape = np.broadcast_shapes(steps.shape, by_group.shape)
        return operation("beyond", static(steps) * step, *dist.args, data=data, shape=shape)

    # Where many stay for far less than the mean, the steps are halved until few are gone within one.
    for length in () if declared is None else declared.min() / _STEPS_PER_SPREAD_DELAY / 2 ** np.arange(_MOST_HALVINGS):
        staying = context.number(beyond(np.array(length / timeline.dt)))
        if staying is not None and staying.min() < 1 - _FEW:
            context.inner.at_most(length / 2)
    tried = np.unique(np.geomspace(1, timeline.steps + 2, 60).round())
    tails = [x.reshape(len(tried), -1).max(1) for x in context.at_bounds(beyond(tried.reshape((-1,) + (1,) * rank)))]
    enough = tried[np.max(tails, 0) <= _LOST] if tails else []
    slots = min(math.ceil(_SPARE * min(enough, default=tried[-1])), timeline.steps + 2)
    if slots <= timeline.steps + 1:
        problem = f"A share of {{}} of the {slot} is longer than the {slots} steps that the model was built for. "
        _limit(
            compiler, Check(beyond(np.array(float(slots))), -_LOST, 10 * _LOST, problem + "Give its parameters bounds.")
        )
    shape = _by_slot(compiler, slots + 1, by_group)
    chances = operation("exact_leaving", step, *dist.args, data=(*data, slots, rank), shape=shape)
    at_once = operation("take", chances, ZERO, data=0)
    problem = f"A share of {{}} of the {slot} is shorter than half a step. Use a smaller dt, or Erlang stages."
    context.require(at_once, problem, -_LOST, _MOST_AT_ONCE)
    leaving = operation("select", chances, data=tuple(range(1, slots + 1)))
    return _chain(compiler, Conveyor(leaving, dist, mean, at_once))
