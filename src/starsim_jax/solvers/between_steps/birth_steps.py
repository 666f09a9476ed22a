"""Children born to those who had an event in a step."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from ...backend.arrays import share_of
from ...program.dynamics import blocks_of
from ...program.nodes import Environment, evaluate
from ...program.program import GroupBirths, Program
from ...program.shapes import ByCompartment, ByGroup
from ..stochastic.random_moves import Jumped, Sampler, add_arrivals


def _split(name: str, people: ByGroup, shares: Sequence[ByGroup], sampler: Sampler | None) -> list[ByGroup]:
    if sampler is None:
        return [people * share for share in shares]
    parts, left = [], sum(shares)
    for index, share in enumerate(shares[:-1]):
        parts.append(sampler.named(f"{name} {index}", people[None], jnp.clip(share_of(share, left), 0, 1))[0])
        people, left = people - parts[-1], left - share
    return [*parts, people]


def add_births(
    program: Program, birth: GroupBirths, env: Environment, counts: Sequence[ByCompartment], sampler: Sampler | None
) -> tuple[list[ByCompartment], dict[int, ByGroup]]:
    """Each disease's counts with the children added, and how many took each flow. `env` has the step's counters."""
    mothers, each = jnp.broadcast_arrays(evaluate(birth.mothers, env), evaluate(birth.each, env))
    whole = lax.stop_gradient(jnp.floor(each))
    children = mothers * whole + _split("children", mothers, [each - whole, 1 - each + whole], sampler)[0]
    within = [axis for axis, dimension in enumerate(program.dimensions) if not dimension.is_place]
    children, after, events = children.sum(within, keepdims=True), [], dict[int, ByGroup]()
    for index, disease in enumerate(program.diseases):
        people, weights = children, jnp.broadcast_to(evaluate(birth.weights[index], env), disease.shape)
        axes = [axis for axis in within if disease.shape[axis] > 1]
        for position, axis in enumerate(axes):
            # The draws are named for the dimension, so that every disease has the same children.
            at_level = weights.sum(axes[position + 1 :], keepdims=True)
            levels = jnp.split(share_of(at_level, at_level.sum(axis, keepdims=True)), disease.shape[axis], axis)
            name, own = program.dimensions[axis].name, None if axis in birth.certain else sampler
            people = jnp.concatenate(_split(name, people, levels, own), axis)
        shares = [evaluate(program.flows[flow].rate, env) for flow in birth.flows[index]]
        arrived = dict(zip(birth.flows[index], _split(disease.name, people, shares, sampler), strict=True))
        after.append(
            add_arrivals(
                program, index, env, Jumped(dict(enumerate(blocks_of(disease, counts[index]))), {}, arrived), sampler
            )
        )
        events |= arrived
    return after, events
