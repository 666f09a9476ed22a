"""Children born to those who had an event in a step."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from ...arrays import Value, share_of
from ...program.dynamics import blocks_of
from ...program.nodes import Known, evaluate
from ...program.program import Litter, Program
from ..drawing.moves import Dice, Jumped, landed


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
