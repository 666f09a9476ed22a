"""A program as the ways in which one person can move, which is how the stochastic solvers see it."""

import functools
from typing import NamedTuple

import numpy as np

from .dynamics import acts_on
from .nodes import Node, Varies, total
from .program import Program


class Way(NamedTuple):
    """A move at `rate`: along a `flow`, or with none to the next stage of the dwell on the axis `clock`.

    `stages` marks the stages of the block that it is open to, and is None if that is all of them.
    """

    name: str
    rate: Node
    flow: int | None
    clock: int | None = None
    stages: np.ndarray | None = None


class Ways(NamedTuple):
    """For one disease: the name of each block, the ways out of it and their total rate; and the inflows.

    Conveyors, pulses and the flows of the tallied are not among them.
    Names say what is drawn and lists are in their order, so that the order of declaration changes no draw.
    """

    names: list[str]
    exits: list[list[Way]]
    totals: list[Node]
    inflows: list[Way]


@functools.lru_cache(maxsize=64)
def ways_of(program: Program, index: int) -> Ways:
    course = program.courses[index]
    flows = [(i, x) for i, x in enumerate(program.flows) if x.course == index and x.timing == "hazard"]
    flows = sorted(((i, x) for i, x in flows if not course.tallies(x)), key=lambda item: item[1].name)
    ways = Ways([], [], [], [Way(f"{course.name}: {x.name}", x.rate, i) for i, x in flows if x.source is None])
    for position, block in enumerate(course.blocks):
        name = f"{course.name}.{course.states[block.state]} {block.branch}"
        exits = [
            Way(
                f"{name}: {flow.name}",
                flow.rate,
                i,
                flow.clock,
                None if flow.clock is None else block.is_at(flow.clock),
            )
            for i, flow in flows
            if position in acts_on(flow, course)
        ]
        # Everyone's own exits come first, so that adding demography leaves their draws as they were.
        exits.sort(key=lambda way: way.flow is not None and program.flows[way.flow].source != block.state)
        onward = [
            Way(f"{name}: stage of {clock.name}", clock.pace, None, axis, ~block.is_at(axis))
            for axis, clock in sorted(enumerate(block.clocks), key=lambda item: item[1].name)
            if not clock.conveyor and block.state not in course.tallied
        ]
        ways.names.append(name)
        ways.exits.append(onward + exits)
        ways.totals.append(total(way.rate for way in onward + exits if way.flow is None or way.clock is None))
    return ways


@functools.lru_cache(maxsize=128)
def ways_by_kind(program: Program, index: int, is_nonlinear: bool) -> Ways:
    """Only the ways whose rates read the counts, as infection's does, or only the others. `totals` are of all."""
    ways = ways_of(program, index)

    def chosen(among: list[Way]) -> list[Way]:
        is_open = (way for way in among if way.stages is None or way.stages.any())
        return [way for way in is_open if (way.rate.varies == Varies.WITH_COUNTS) == is_nonlinear]

    return ways._replace(exits=list(map(chosen, ways.exits)), inflows=chosen(ways.inflows))
