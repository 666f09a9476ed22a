"""Children born to those who had an event in a step, and people who start part of the way through a dwell time."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from ..arrays import Value, share_of
from ..program.dynamics import acts_on, blocks_of, stacked
from ..program.nodes import Known, evaluate, total
from ..program.program import Litter, Program
from .moves import Dice, Jumped, landed


def _split(name: str, people: Value, shares: Sequence[Value], dice: Dice | None) -> list[Value]:
    if dice is None:
        return [people * share for share in shares]
    parts, left = [], sum(shares)
    for index, share in enumerate(shares[:-1]):
        parts.append(dice.named(f"{name} {index}", people[None], jnp.clip(share_of(share, left), 0, 1))[0])
        people, left = people - parts[-1], left - share
    return [*parts, people]


def born(
    program: Program, litter: Litter, known: Known, counts: Sequence[Value], dice: Dice | None
) -> tuple[list[Value], dict[int, Value]]:
    """Each disease's counts with the children added, and how many took each flow. `known` has the step's counters."""
    mothers, each = jnp.broadcast_arrays(evaluate(litter.mothers, known), evaluate(litter.each, known))
    whole = lax.stop_gradient(jnp.floor(each))
    children = mothers * whole + _split("children", mothers, [each - whole, 1 - each + whole], dice)[0]
    within = [axis for axis, dimension in enumerate(program.dimensions) if not dimension.is_place]
    children, after, events = children.sum(within, keepdims=True), [], dict[int, Value]()
    for index, course in enumerate(program.courses):
        people, weights = children, jnp.broadcast_to(evaluate(litter.weights[index], known), course.shape)
        axes = [axis for axis in within if course.shape[axis] > 1]
        for position, axis in enumerate(axes):
            # The draws are named for the dimension, so that every disease has the same children.
            at_level = weights.sum(axes[position + 1 :], keepdims=True)
            levels = jnp.split(share_of(at_level, at_level.sum(axis, keepdims=True)), course.shape[axis], axis)
            name, own = program.dimensions[axis].name, None if axis in litter.certain else dice
            people = jnp.concatenate(_split(name, people, levels, own), axis)
        shares = [evaluate(program.flows[flow].rate, known) for flow in litter.flows[index]]
        arrived = dict(zip(litter.flows[index], _split(course.name, people, shares, dice), strict=True))
        after.append(
            landed(program, index, known, Jumped(dict(enumerate(blocks_of(course, counts[index]))), {}, arrived), dice)
        )
        events |= arrived
    return after, events


def spread_midway(program: Program, index: int, known: Known, counts: Value, is_whole: bool) -> Value:
    """A disease's counts, with those in its `midway` states over their stages as a steady inflow would leave them."""
    course, blocks = program.courses[index], blocks_of(program.courses[index], counts)
    for position, block in enumerate(course.blocks):
        if block.state not in course.midway or len(block.clocks) != 1:
            continue
        own = [
            x for x in program.flows if x.course == index and x.source == block.state and position in acts_on(x, course)
        ]
        clock, hazard = (
            block.clocks[0],
            evaluate(total(x.rate for x in own if x.clock is None and x.timing == "hazard"), known),
        )
        stage = np.arange(clock.stages).reshape((-1,) + (1,) * len(course.shape))
        if clock.conveyor is None:
            pace, first = evaluate(clock.pace, known), 0 if clock.first is None else evaluate(clock.first, known)
            weights = (stage >= first) * (pace / (pace + hazard)) ** stage
        else:
            staying = jnp.cumprod(1 - evaluate(clock.conveyor.leaving, known), 0)[:-1]
            slots = staying * jnp.exp(-hazard * program.timeline.dt * stage[1:-2])
            due = jnp.broadcast_to(jnp.exp(-hazard * evaluate(clock.conveyor.mean, known)), slots[:1].shape)
            weights = jnp.concatenate([0 * due, slots, due, 0 * due])
        so_far = jnp.cumsum(weights / weights.sum(0), 0) * blocks[position].sum(0)
        so_far += lax.stop_gradient(jnp.round(so_far) - so_far) if is_whole else 0.0
        blocks[position] = jnp.diff(so_far, axis=0, prepend=0.0)
    return stacked(course, blocks)
