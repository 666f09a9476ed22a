"""The flows of a program as array code: how fast each compartment is changing."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..arrays import Value, clipped_at_zero
from .leaves import count_node, flow_node
from .nodes import Known, Node, evaluate, operation
from .operations import OPERATIONS
from .program import EVERYONE, Block, Course, Flow, Program, Shift


class Change(NamedTuple):
    """For each disease, the slope of its counts, and a bound on the hazard of leaving any one compartment."""

    slopes: tuple[Value, ...]
    fastest: tuple[Value, ...]


def sum_of(values: Iterable[Value]) -> Value:
    """A sum that adds no zeros to the graph; None if there is nothing to add."""
    present = [value for value in values if value is not None]
    return functools.reduce(operator.add, present) if present else None


def blocks_of(course: Course, counts: Value) -> list[Value]:
    """The counts of each block, with the shape (*stages, *groups)."""
    # The transpose of a split is a concatenation, where that of slices is a sum of padded copies.
    parts = lax.split(counts, [rows.stop - rows.start for rows in course.rows])
    return [part.reshape(block.stages + course.shape) for block, part in zip(course.blocks, parts, strict=True)]


def stacked(course: Course, blocks: Sequence[Value]) -> Value:
    """The inverse of `blocks_of`. None stands for zeros."""
    rows = [
        jnp.broadcast_to(0.0 if value is None else value, block.stages + course.shape).reshape((-1, *course.shape))
        for block, value in zip(course.blocks, blocks, strict=True)
    ]
    return jnp.concatenate(rows).astype(float)


def over_stages(course: Course, value: Value) -> Value:
    return value.sum(tuple(range(value.ndim - len(course.shape)))) if value.ndim > len(course.shape) else value


def by_state(course: Course, blocks: Sequence[Value]) -> list[Value]:
    return [
        sum_of(
            over_stages(course, value) for block, value in zip(course.blocks, blocks, strict=True) if block.state == i
        )
        for i in range(len(course.states))
    ]


def people_by_state(program: Program, counts: Sequence[Value]) -> tuple[tuple[Value, ...], ...]:
    return tuple(tuple(by_state(x, blocks_of(x, each))) for x, each in zip(program.courses, counts, strict=True))


def as_counts(program: Program, people: Sequence[Sequence[Value]]) -> Known:
    """Values for each disease and state, by the node of that state's count."""
    return {
        count_node(index, state, course.shape): value
        for index, course in enumerate(program.courses)
        for state, value in enumerate(people[index])
    }


def state_counts(program: Program, counts: Sequence[Value]) -> Known:
    return as_counts(program, people_by_state(program, counts))


def entering(course: Course, block: Block, people: Value, known: Known) -> Value:
    """People who enter a state, in the compartments of one of its blocks."""
    if people is None:
        return None
    if block.share is not None:
        people = people * evaluate(block.share, known)
    for axis in range(len(block.clocks)):
        people = people * first_stage(course, block, axis, known)
    return people


def first_stage(course: Course, block: Block, axis: int, known: Known) -> Value:
    """Where people start one of a block's dwell times, shaped to multiply its counts."""
    clock = block.clocks[axis]
    stage = np.arange(clock.stages).reshape((-1,) + (1,) * (len(block.clocks) + len(course.shape) - axis - 1))
    if clock.weights is None:
        return stage == (0 if clock.first is None else evaluate(clock.first, known))
    groups = clock.weights.shape[1:]
    return evaluate(clock.weights, known).reshape(stage.shape[: stage.ndim - len(groups)] + groups)


def moved_up(value: Value, axis: int, steps: int = 1) -> Value:
    padding = [(steps, -steps, 0) if each == axis else (0, 0, 0) for each in range(value.ndim)]
    return lax.pad(value, jnp.zeros((), value.dtype), padding)


def shifted(course: Course, flow: Flow, people: Value) -> Value:
    """People, whose last axes are the groups, after a flow's moves between levels."""
    for axis, levels in flow.shift:
        axis, targets = axis - len(course.shape), np.array(levels)
        along = np.arange(len(levels)).reshape((-1,) + (1,) * (-axis - 1))
        moves = targets.reshape(along.shape) - along
        if len(set(levels)) <= len(set(moves.flat)):
            people = sum_of(
                _only(people, moves + along == x).sum(axis, keepdims=True) * (along == x) for x in set(levels)
            )
        else:
            people = sum_of(moved_up(_only(people, moves == x), people.ndim + axis, int(x)) for x in set(moves.flat))
    return people


def at_new_levels(node: Node, shift: Shift) -> Node:
    """For each group, a value in the group that a shift takes it to."""
    for axis, levels in shift:
        if node.shape and node.shape[axis] > 1:
            node = operation("at_levels", node, data=(axis, levels))
    return node


def _only(people: Value, mask: np.ndarray) -> Value:
    return people if mask.all() else people * mask


def shifted_groups(shape: tuple[int, ...], shift: Shift) -> np.ndarray:
    """The group that the people of each group move to."""
    levels = np.indices(shape)
    for axis, targets in shift:
        levels[axis] = np.array(targets)[levels[axis]]
    return np.ravel_multi_index(tuple(levels), shape).ravel() if shape else np.zeros(1, int)


def spread_groups(shape: tuple[int, ...], flow: Flow) -> np.ndarray:
    """For each group, where its place's shares start, and then the group that each of them leads to."""
    assert flow.spread is not None
    axis, targets = flow.spread.axis, evaluate(flow.spread.targets, {})
    places = np.indices(shape)[axis].reshape(-1, 1)
    dests = shifted_groups(shape, flow.shift)[:, None] + (targets[places[:, 0]] - places) * math.prod(shape[axis + 1 :])
    return np.concatenate([places * targets.shape[1], dests], 1)


def _regrouped(course: Course, flow: Flow, rate: Value, people: Value, known: Known) -> Value:
    """The people per unit time who arrive in each group, by a flow that keeps them in their compartment."""
    if (spread := flow.spread) is None:
        return shifted(course, flow, rate * people)
    weights, leaving = evaluate(spread.arriving, known), evaluate(spread.factor, known) * people
    if spread.links is None:
        return OPERATIONS["contract"]((spread.axis + 1,), weights, leaving)
    return OPERATIONS["couple"]((spread.axis + 1, spread.links), weights, leaving)


def acts_on(flow: Flow, course: Course) -> list[int]:
    """The blocks that a flow takes people from."""
    sources = set(range(len(course.states))) - course.things if flow.source == EVERYONE else {flow.source}
    return [i for i, block in enumerate(course.blocks) if block.state in sources and flow.block in (None, i)]


def amount_of(course: Course, flow: Flow, rate: Value, blocks: Sequence[Value]) -> Value:
    """The people per unit time in a flow, by group."""
    if flow.source is None:
        return jnp.broadcast_to(rate, course.shape)
    sources = [blocks[i] for i in acts_on(flow, course)]
    if flow.clock is not None:
        sources = [lax.index_in_dim(source, flow.stage, flow.clock, keepdims=False) for source in sources]
    return rate * sum_of(over_stages(course, source) for source in sources)


def add_flows(program: Program, known: Known, counts: Sequence[Value], blocks: Any = None) -> None:
    """Put the people per unit time in each flow into `known`, which must hold the states' counts.

    A caller that has the counts' `blocks` passes them, so that a reverse derivative joins them only once.
    """
    blocks = blocks or list(map(blocks_of, program.courses, counts))
    # Any rate may read a gauge, and a flow that one disease shares with another reads the first's own.
    for index, flow in sorted(enumerate(program.flows), key=lambda item: (not item[1].is_gauge, item[1].is_common)):
        course = program.courses[flow.course]
        known[flow_node(index, course.shape)] = (
            jnp.zeros(course.shape)
            if flow.timing == "pulse" and not flow.is_gauge
            else amount_of(course, flow, evaluate(flow.rate, known), blocks[flow.course])
        )


def _block_change(course: Course, index: int, flows: list[tuple[Flow, Value]], people: Value, known: Known) -> Any:
    """A block's slope apart from arrivals, and its hazard of leaving."""
    block = course.blocks[index]
    paces = {axis: evaluate(clock.pace, known) for axis, clock in enumerate(block.clocks) if not clock.conveyor}
    own = [(flow, rate) for flow, rate in flows if flow.source == block.state and index in acts_on(flow, course)]
    hazard = sum_of([*(rate for flow, rate in own if flow.clock is None), *paces.values()])
    gains = [pace * moved_up(people, axis) for axis, pace in paces.items()]
    for flow, rate in (each for each in own if each[0].dest == EVERYONE):
        if flow.clock is None:
            gains.append(shifted(course, flow, rate * people))
        else:
            ending = lax.index_in_dim(people, flow.stage, flow.clock)
            gains.append(rate * ending * first_stage(course, block, flow.clock, known))
    for flow, rate in (each for each in own if each[0].timing != "hazard"):
        assert flow.clock is not None
        stages = np.arange(people.shape[flow.clock]).reshape((-1,) + (1,) * (people.ndim - flow.clock - 1))
        debited = stages == (len(stages) - 1 if flow.timing == "release" else 0)
        gains.append(-rate * lax.index_in_dim(people, flow.stage, flow.clock) * debited)
    return sum_of([*gains, None if hazard is None else -(hazard * people)]), hazard


def course_change(
    course: Course, own: Iterable[Flow], known: Known, counts: Value, blocks: Any = None
) -> tuple[Value, Value]:
    """The slope of a disease's counts by some of its flows, and the fastest hazard. At fixed rates, it is affine."""
    blocks = blocks or blocks_of(course, counts)
    flows = [(flow, evaluate(flow.rate, known)) for flow in own if flow.timing != "pulse"]
    arrivals = [
        sum_of(shifted(course, x, amount_of(course, x, rate, blocks)) for x, rate in flows if x.dest == state)
        for state in range(len(course.states))
    ]
    changes = [_block_change(course, i, flows, people, known) for i, people in enumerate(blocks)]
    gains = [entering(course, block, arrivals[block.state], known) for block in course.blocks]
    slope = stacked(course, [sum_of([gain, own]) for gain, (own, _) in zip(gains, changes, strict=True)])
    hazards: list[Value] = [jnp.max(hazard) for _, hazard in changes if hazard is not None]
    fastest = functools.reduce(jnp.maximum, hazards or [0.0])
    people = counts * ~course.rows_in(course.things) if course.things else counts
    for flow, rate in flows:
        if flow.source == EVERYONE:
            slope -= rate * people
            slope = slope if flow.dest is None else slope + _regrouped(course, flow, rate, people, known)
    of_everyone = sum_of(rate for flow, rate in flows if flow.source == EVERYONE)
    return slope, fastest if of_everyone is None else fastest + jnp.max(of_everyone)


def flows_in(program: Program, course: int) -> list[Flow]:
    return [flow for flow in program.flows if flow.course == course]


def change(program: Program, known: Known, counts: Sequence[Value]) -> Change:
    """How the counts are changing. The states' counts and the flows are added to `known`."""
    blocks = list(map(blocks_of, program.courses, counts))
    people = list(map(by_state, program.courses, blocks))
    # The correction to a conveyor's release can start an empty state below zero, which no rate should read.
    known |= as_counts(program, jax.tree.map(clipped_at_zero, people) if program.has_conveyors else people)
    add_flows(program, known, counts, blocks)
    changes = (
        course_change(program.courses[i], flows_in(program, i), known, x, blocks[i]) for i, x in enumerate(counts)
    )
    slopes, fastest = zip(*changes, strict=True)
    return Change(slopes, fastest)


def placed(course: Course, people: Sequence[Value], known: Known) -> Value:
    """The counts of a disease whose people, given by state, have all just entered it."""
    return stacked(course, [entering(course, block, people[block.state], known) for block in course.blocks])
