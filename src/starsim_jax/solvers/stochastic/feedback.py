"""How steeply flows answer to the counts, apart from plain transmission: beds that fill, or another disease."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from ...backend.arrays import Value, share_of
from ...program.dynamics import add_flows, amount_in, by_place, people_in, state_counts
from ...program.nodes import Environment, Node, Varies, walk
from ...program.operations import Operation
from ...program.program import Program
from ...program.reactions import drawn_flows
from ...program.shapes import ByGroup, Scalar
from ..base import Counts

# Secants are taken over this many distances, from one person or this share of a count upwards.
_RUNGS, _LEAST_SHARE = 6, 1e-3


def _states_in_sum(node: Node) -> frozenset[tuple[int, int]] | None:
    """The diseases and states that a node adds up, if that is all that it does."""
    if node.op == "count":
        return frozenset([node.data])
    parts = [_states_in_sum(arg) for arg in node.args] if node.operation.adds_counts else [None]
    return None if None in parts else frozenset().union(*filter(None, parts))


def _is_mass_action(operation: Operation) -> bool:
    """Whether it only adds or multiplies, as plain transmission does."""
    return operation.keeps_positive and (operation.is_linear or operation.is_product or operation.is_marker)


@functools.lru_cache(maxsize=64)
def _feedbacks(program: Program) -> dict[Node, list[int]]:
    """The counts that rates read other than as the population or as plain transmission, and the flows that do."""
    people = [
        {(i, x) for x in range(len(c.states)) if x not in c.environmental} for i, c in enumerate(program.diseases)
    ]
    carriers, found = {x for cases in program.cases for x in cases.carriers}, dict[Node, list[int]]()

    def is_part(node: Node) -> bool:
        return node.varies == Varies.WITH_COUNTS and _states_in_sum(node) not in people

    for i, flow in drawn_flows(program).items():
        outer = list(walk([flow.rate], lambda node: is_part(node) and node not in carriers))
        curved = (node for node in outer if not _is_mass_action(node.operation))
        for node in dict.fromkeys((*outer, *walk(curved, is_part))):
            if node.op == "count" and node.data[1] not in program.diseases[node.data[0]].continuous:
                found.setdefault(node, []).append(i)
    return found


def _secants(
    program: Program, held: Environment, env: Environment, counts: Counts, length: Scalar, count: Node
) -> Value:
    flows = _feedbacks(program)[count]
    people, there = people_in(program.diseases[count.data[0]], counts[count.data[0]]), by_place(program, env[count])
    everyone = by_place(program, people)
    one = jnp.where(there > 0, share_of(env[count], there), share_of(people, everyone))
    nearest = jnp.maximum(there * _LEAST_SHARE, 1)
    farthest = nearest + 4 * (1 + jnp.nan_to_num(amount_in(program, env, flows), posinf=0.0) * length)
    others = everyone - there
    if migrations := [i for i in flows if program.flows[i].spread is not None]:
        # All of them might come to any one place. Its count may limit another's moves, so every place is nudged alike.
        migrants = 4 * jnp.nan_to_num(amount_in(program, env, migrations), posinf=0.0).sum() * length
        nearest, farthest, others = nearest.min(), farthest.max() + migrants, others + migrants

    def secant(sign: Value, rung: Value) -> Value:
        nudge = jnp.round(nearest * (farthest / nearest) ** rung)
        nudge = jnp.minimum(nudge, jnp.where(sign > 0, others, there))
        trial = held | state_counts(program, counts) | {count: env[count] + sign * nudge * one}
        add_flows(program, trial, counts)
        return share_of(sum(abs(amount_in(program, trial, [i]) - amount_in(program, env, [i])) for i in flows), nudge)

    return jax.vmap(secant)(np.repeat([1, -1], _RUNGS), np.tile(np.linspace(0, 1, _RUNGS), 2))


def moves_per_person(
    program: Program, held: Environment, env: Environment, counts: Counts, length: Scalar
) -> list[ByGroup]:
    """The moves per unit time that each person more or fewer in a state would add or take away, by place.

    A threshold shows in no derivative, so these are secants, out to beyond where a leap of this `length` could reach.
    """
    return [_secants(program, held, env, counts, length, count) for count in _feedbacks(program)]
