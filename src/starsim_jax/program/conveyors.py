"""Dwell times as conveyors of whole steps: fixed delays, and any distribution under `dwells='exact'`."""

import math
from dataclasses import replace

import numpy as np

from ..model import families
from ..model.distributions import Distribution
from ..model.timeline import ON_POINT
from .compiler import Compiler
from .dynamics import acts_on
from .nodes import ONE, ZERO, Node, Varies, operation, static, total
from .notes import NeedsAgentsError, Reason
from .program import EVERYONE, Block, Clock, Conveyor, Course, Delay, Flow, Program

# The share of a distribution that may lie beyond the last slot, and the room that is left for it to grow into.
_LOST, _SPARE = 1e-6, 1.5
# With more than this share gone in half a step, whole steps say little about a dwell time.
_MOST_AT_ONCE = 0.9


def conveyor_for(compiler: Compiler, distribution: Distribution, scale: Node, mean: Node) -> Clock | None:
    """The dwell time's conveyor, or None if it is to be Erlang stages."""
    context, name, family = compiler.context, compiler.slot.owner, distribution.family
    is_fixed = family is families.Constant
    if not is_fixed and (not context.scenario.exact_dwells or family is families.Exponential):
        return None
    if family.cdf is families.Family.cdf:
        context.remarks.caution(f"ss.{family.name} has no distribution function here, so {name} is not taken as it is")
        return None
    law = Delay(family, distribution.names, compiler.arguments(distribution), scale, 0)
    problem = None
    if max(node.varies for node in (scale, *law.args)) > Varies.NEVER:
        problem = "changes during the run"
    elif compiler.course in context.groups.needs.joint - {context.groups.host}:
        problem = "is in one of two diseases, tracked jointly, that both have conveyors or reservoirs"
    if problem:
        text = f"the {compiler.slot} is taken in whole steps, but {problem}"
        raise NeedsAgentsError(Reason(f"dwell time: {name}", text, "give it Erlang stages, with stages="))
    return (_fixed if is_fixed else _exact)(compiler, law, mean)


def _clock(compiler: Compiler, conveyor: Conveyor) -> Clock:
    return Clock(compiler.slot.owner, conveyor.leaving.shape[0] + 2, ZERO, conveyor=conveyor)


def _by_slot(compiler: Compiler, slots: int, mean: Node) -> tuple[int, ...]:
    return (slots, *(mean.shape or (1,) * compiler.context.groups.rank))


def _fixed(compiler: Compiler, law: Delay, mean: Node) -> Clock | None:
    context, timeline, slot = compiler.context, compiler.context.timeline, compiler.slot
    steps = mean * static(1 / timeline.dt)
    declared = context.number(steps)
    if declared is not None and 0 < declared.min() < 1 - ON_POINT:
        context.remarks.approximate(f"the {slot} is shorter than a step, so it is taken as exponential (mean kept)")
        return Clock(slot.owner, 1, ONE / mean)
    if declared is not None and (abs(declared - declared.round()) > ON_POINT).any():
        context.remarks.approximate(
            f"the {slot} is not a whole number of steps, so it is rounded up for some and down for others (mean kept)"
        )
    longest = max((float(np.nan_to_num(x).max()) for x in context.at_bounds(steps)), default=math.inf)
    slots = math.floor(min(max(longest, 1), timeline.steps + 1) + ON_POINT) + 1
    problem = (
        f"The {slot} is {{}} steps, but the model was built for 1 to {slots}. Give it bounds, or use a smaller dt."
    )
    context.require(steps, problem, 1 - ON_POINT, math.inf if slots > timeline.steps + 1 else slots)
    leaving = operation(
        "fixed_leaving", steps, data=(slots, context.groups.rank), shape=_by_slot(compiler, slots, mean)
    )
    return _clock(compiler, Conveyor(leaving, law, mean))


def _exact(compiler: Compiler, law: Delay, mean: Node) -> Clock:
    context, timeline, slot, data = compiler.context, compiler.context.timeline, compiler.slot, (law.family, law.names)
    rank, step = context.groups.rank, static(timeline.dt) / law.scale
    by_group = (ONE if law.family is families.Choice else total(law.args)) + mean

    def beyond(steps: np.ndarray) -> Node:
        shape = np.broadcast_shapes(steps.shape, by_group.shape)
        return operation("beyond", static(steps) * step, *law.args, data=data, shape=shape)

    tried = np.unique(np.geomspace(1, timeline.steps + 2, 60).round())
    tails = [x.reshape(len(tried), -1).max(1) for x in context.at_bounds(beyond(tried.reshape((-1,) + (1,) * rank)))]
    enough = tried[np.max(tails, 0) <= _LOST] if tails else []
    slots = min(math.ceil(_SPARE * min(enough, default=tried[-1])), timeline.steps + 2)
    if slots <= timeline.steps + 1:
        problem = f"A share of {{}} of the {slot} is longer than the {slots} steps that the model was built for. "
        context.require(beyond(np.array(float(slots))), problem + "Give its parameters bounds.", -_LOST, 10 * _LOST)
    shape = _by_slot(compiler, slots + 1, by_group)
    chances = operation("exact_leaving", step, *law.args, data=(*data, slots, rank), shape=shape)
    at_once = operation("take", chances, ZERO, data=0)
    problem = f"A share of {{}} of the {slot} is shorter than half a step. Use a smaller dt, or Erlang stages."
    context.require(at_once, problem, -_LOST, _MOST_AT_ONCE)
    leaving = operation("select", chances, data=tuple(range(1, slots + 1)))
    return _clock(compiler, Conveyor(leaving, law, mean, at_once))


def without_conveyors(program: Program, keeping_tallied: bool = False) -> Program:
    """For R0, each conveyor as the hazard that leaves the same share to its state's other exits, and the same stay."""

    def plain(course: Course, block: Block) -> Block:
        is_kept = keeping_tallied and block.state in course.tallied
        return block if is_kept else replace(block, clocks=tuple(x for x in block.clocks if not x.conveyor))

    flows = list(program.flows)
    for index, flow in enumerate(program.flows):
        course = program.courses[flow.course]
        if flow.clock is None or (keeping_tallied and course.tallies(flow)):
            continue
        blocks = acts_on(flow, course)
        if flow.timing == "release":
            flows[index], *others = (_collapsed(program, flow, block) for block in blocks)
            flows += others
        elif flow.timing == "early":
            flows[index] = replace(flow, rate=ZERO, clock=None, timing="hazard")
        else:
            earlier = course.blocks[blocks[0]].clocks[: flow.clock]
            flows[index] = replace(flow, clock=sum(not clock.conveyor for clock in earlier))
    courses = tuple(replace(x, blocks=tuple(plain(x, block) for block in x.blocks)) for x in program.courses)
    return replace(program, courses=courses, flows=tuple(flows))


def _collapsed(program: Program, release: Flow, block: int) -> Flow:
    course = program.courses[release.course]
    conveyor = course.blocks[block].clocks[release.clock or 0].conveyor
    assert conveyor is not None
    exits = [x for x in program.flows if x.course == release.course and x.timing == "hazard" and x.dest != EVERYONE]
    hazard = total(
        x.rate if x.clock is None else x.rate * static(1 / course.blocks[block].stages[x.clock])
        for x in exits
        if block in acts_on(x, course)
    )
    law, shape = conveyor.law, np.broadcast_shapes(hazard.shape, conveyor.mean.shape, conveyor.leaving.shape[1:])
    data = (law.family, law.names, len(course.shape))
    stay = operation("mean_stay", hazard, conveyor.mean, law.scale, *law.args, data=data, shape=shape)
    rate = release.rate * static(program.timeline.dt) * (ONE / stay - hazard)
    return replace(
        release,
        rate=rate,
        block=block if len(acts_on(release, course)) > 1 else release.block,
        clock=None,
        timing="hazard",
    )
