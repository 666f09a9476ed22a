"""The flows of a program as array code: how fast each compartment is changing."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from ..arrays import Value
from .nodes import Known, evaluate
from .program import EVERYONE, Block, Course, Flow, Program, count_node, flow_node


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
    return [
        lax.slice_in_dim(counts, rows.start, rows.stop).reshape(block.stages + course.shape)
        for block, rows in zip(course.blocks, course.rows, strict=True)
    ]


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
    for axis, clock in enumerate(block.clocks):
        stage = np.arange(clock.stages).reshape((-1,) + (1,) * (len(block.clocks) + len(course.shape) - axis - 1))
        people = people * (stage == (0 if clock.first is None else evaluate(clock.first, known)))
    return people


def moved_up(value: Value, axis: int) -> Value:
    padding = [(1, -1, 0) if each == axis else (0, 0, 0) for each in range(value.ndim)]
    return lax.pad(value, jnp.zeros((), value.dtype), padding)


def shifted(course: Course, flow: Flow, people: Value) -> Value:
    for axis, level in flow.shift:
        if level is None:
            people = moved_up(people, axis + 1)
        else:
            levels = np.arange(course.shape[axis]).reshape((-1,) + (1,) * (len(course.shape) - axis - 1))
            people = people.sum(axis + 1, keepdims=True) * (levels == level)
    return people


def shifted_groups(shape: tuple[int, ...], flow: Flow) -> np.ndarray:
    """The group that the people of each group move to."""
    levels = np.indices(shape)
    for axis, level in flow.shift:
        levels[axis] = levels[axis] + 1 if level is None else level
    return np.ravel_multi_index(tuple(levels), shape, mode="clip").ravel()


def acts_on(flow: Flow, course: Course) -> list[int]:
    """The blocks that a flow takes people from."""
    return [i for i, x in enumerate(course.blocks) if flow.source in (x.state, EVERYONE) and flow.block in (None, i)]


def _amount(course: Course, flow: Flow, rate: Value, blocks: Sequence[Value]) -> Value:
    """The people per unit time in a flow, by group."""
    if flow.source is None:
        return jnp.broadcast_to(rate, course.shape)
    sources = [blocks[i] for i in acts_on(flow, course)]
    if flow.clock is not None:
        sources = [lax.index_in_dim(source, -1, flow.clock, keepdims=False) for source in sources]
    return rate * sum_of(over_stages(course, source) for source in sources)


def add_flows(program: Program, known: Known, counts: Sequence[Value]) -> None:
    """Put the people per unit time in each flow into `known`, which must hold the states' counts."""
    blocks = list(map(blocks_of, program.courses, counts))
    for index, flow in enumerate(program.flows):
        course = program.courses[flow.course]
        known[flow_node(index, course.shape)] = _amount(course, flow, evaluate(flow.rate, known), blocks[flow.course])


def course_change(program: Program, index: int, known: Known, counts: Value) -> tuple[Value, Value]:
    """One disease's slope and fastest hazard. At the rates in `known`, the slope is affine in `counts`."""
    course = program.courses[index]
    blocks = blocks_of(course, counts)
    flows = [(flow, evaluate(flow.rate, known)) for flow in program.flows if flow.course == index]
    arrivals = [
        sum_of(_amount(course, flow, rate, blocks) for flow, rate in flows if flow.dest == state)
        for state in range(len(course.states))
    ]
    slopes = []
    hazards: list[Value] = []
    for i, (block, people) in enumerate(zip(course.blocks, blocks, strict=True)):
        paces = [evaluate(clock.pace, known) for clock in block.clocks]
        own = [(flow, rate) for flow, rate in flows if flow.source == block.state and flow.clock is None]
        exits = [rate for flow, rate in own if i in acts_on(flow, course)]
        hazard = sum_of([*exits, *paces])
        gains = [pace * moved_up(people, axis) for axis, pace in enumerate(paces)]
        gains.append(entering(course, block, arrivals[block.state], known))
        slopes.append(sum_of([*gains, None if hazard is None else -(hazard * people)]))
        hazards += [] if hazard is None else [jnp.max(hazard)]
    slope, fastest = stacked(course, slopes), functools.reduce(jnp.maximum, hazards or [0.0])
    for flow, rate in flows:
        if flow.source == EVERYONE:
            leaving = rate * counts
            slope = slope - leaving + shifted(course, flow, leaving) if flow.shift else slope - leaving
            fastest += jnp.max(rate)
    return slope, fastest


def change(program: Program, known: Known, counts: Sequence[Value]) -> Change:
    """How the counts are changing. The states' counts and the flows are added to `known`."""
    known |= state_counts(program, counts)
    add_flows(program, known, counts)
    slopes, fastest = zip(*(course_change(program, i, known, each) for i, each in enumerate(counts)), strict=True)
    return Change(slopes, fastest)


def placed(course: Course, people: Sequence[Value], known: Known) -> Value:
    """The counts of a disease whose people, given by state, have all just entered it."""
    return stacked(course, [entering(course, block, people[block.state], known) for block in course.blocks])
