"""Conveyors as hazards and stages, which is the form that the next-generation matrix needs."""

from dataclasses import replace

import numpy as np

from .dynamics import acts_on
from .masses import MATCHED_PACE, MATCHED_STAGES
from .nodes import ONE, ZERO, Node, operation, static, total
from .program import EVERYONE, Block, Clock, Conveyor, Course, Flow, Program


def for_reproduction(program: Program) -> Program:
    """One hazard stands for a conveyor, unless the infected on it also change group or race a staged dwell time."""
    flows, courses = list(program.flows), []
    for index, course in enumerate(program.courses):
        moves = [x for x in flows if x.course == index and x.dest == EVERYONE and x.timing == "hazard"]
        disturbed = {
            block.clocks[block.conveyor_axis]
            for position, block in enumerate(course.blocks)
            if block.conveyor_axis is not None and block.state in course.infected
            if len(block.clocks) > 1 or any(position in acts_on(x, course) for x in moves)
        }
        paces = dict.fromkeys(disturbed, ZERO)
        for number, flow in enumerate(flows):
            if flow.course != index or flow.clock is None:
                continue
            clock = course.blocks[acts_on(flow, course)[0]].clocks[flow.clock]
            if clock in disturbed and clock.conveyor and flow.timing == "release":
                rate = flow.rate * static(program.timeline.dt * MATCHED_PACE) / clock.conveyor.mean
                flows[number], paces[clock] = replace(flow, rate=rate, timing="hazard"), paces[clock] + rate
        blocks = (
            replace(block, clocks=tuple(_staged(course, x, paces[x]) if x in paces else x for x in block.clocks))
            for block in course.blocks
        )
        courses.append(replace(course, blocks=tuple(blocks)))
    return without_conveyors(replace(program, courses=tuple(courses), flows=tuple(flows)))


def _of_law(op: str, course: Course, conveyor: Conveyor, *first: Node, stages: tuple[int, ...] = ()) -> Node:
    law, rank = conveyor.law, len(course.shape)
    shapes = [x.shape for x in (*first, conveyor.mean)] + [conveyor.leaving.shape[1:], (1,) * rank * len(stages)]
    data, shape = (law.family, law.names, rank), stages + np.broadcast_shapes(*shapes)
    return operation(op, *first, conveyor.mean, law.scale, *law.args, data=data, shape=shape)


def _staged(course: Course, clock: Clock, pace: Node) -> Clock:
    assert clock.conveyor is not None
    weights = _of_law("matched_weights", course, clock.conveyor, stages=(MATCHED_STAGES,))
    return Clock(clock.name, MATCHED_STAGES, pace, weights=weights)


def without_conveyors(program: Program, keeping_tallied: bool = False) -> Program:
    """Each conveyor as the hazard that leaves the same share to its state's other exits, and the same stay."""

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
    stay = _of_law("mean_stay", course, conveyor, hazard)
    rate = release.rate * static(program.timeline.dt) * (ONE / stay - hazard)
    return replace(
        release,
        rate=rate,
        block=block if len(acts_on(release, course)) > 1 else release.block,
        clock=None,
        timing="hazard",
    )
