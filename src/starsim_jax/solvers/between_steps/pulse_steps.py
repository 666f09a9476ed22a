"""Pulses and registers: moves of many people at one instant between steps, such as a round of vaccination.

Without a sampler, they are expected values.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ...backend.arrays import Value, not_negative, share_of, varying_like, without_gradient
from ...backend.native import draws
from ...program.circuit import cells_of
from ...program.dynamics import acts_on, blocks_of
from ...program.nodes import ONE, ZERO, Environment, evaluate
from ...program.program import MovementRecords, Program, Pulse
from ...program.reactions import reactions_of
from ...program.shapes import ByCompartment, ByGroup
from ..stochastic.random_moves import Jumped, Mode, Sampler, add_arrivals, in_rows, rate_of, record
from ..stochastic.rounding import with_tangent_of

# Each turn of `_sample` ends it with a chance of about a third, once few are left to choose.
MOST_TURNS = 256
_WHOLE_LIMIT = "ss.expectation has no derivative in a capacity or a number of seeds, which are whole people."


def _sample(
    sampler: Sampler,
    people: Float[Array, "rows cells"],
    wanted: Float[Array, " totals"],
    total: Callable[[Value], Value],
    spread: Any,
) -> Float[Array, "rows cells"]:
    """Sample `wanted` of the people in each cell, without replacement. `total` sums by cell, and `spread` undoes it.

    Everyone is drawn with the same chance. Too few are all kept, and the rest are chosen from the others; too many
    are chosen from. By symmetry, every set of that size is as likely.
    """
    people, wanted = lax.stop_gradient((people, wanted))
    rows, is_all = draws.addresses([f"chosen {row}" for row in range(len(people))]), wanted >= total(people)

    def narrow(now: Any) -> Any:
        turn, left, taken, wanted = now
        chance = jnp.broadcast_to(spread(wanted / jnp.maximum(total(left), 1)), left.shape)
        drawn = draws.binomial(sampler.stream._replace(turn=sampler.stream.turn + turn), rows, left, chance)
        is_kept = total(drawn) <= wanted
        left, taken = jnp.where(spread(is_kept), left - drawn, drawn), taken + drawn * spread(is_kept)
        return turn + 1, left, taken, wanted - total(drawn) * is_kept

    start = varying_like((1, people, people * spread(is_all), wanted * ~is_all), (people, wanted, sampler.stream.key))
    return lax.while_loop(lambda now: (now[3] > 0).any() & (now[0] < MOST_TURNS), narrow, start)[2]


def _as_drawn(sampler: Sampler, whole: Value, expected: Value) -> Value:
    return whole if sampler.mode is Mode.SCORED else with_tangent_of(whole, expected)


def limit_of(pulse: Pulse, env: Environment, credit: Value, sampler: Sampler | None) -> tuple[Value, Value]:
    """This step's limit in each of its groups, and the part of a person that a paced one carries to the next."""
    if pulse.limit is None:
        return None, None
    limit = jnp.ravel(evaluate(pulse.limit, env)).astype(float)
    if sampler is None:
        return limit, credit
    limit = without_gradient(_WHOLE_LIMIT)(limit) if sampler.mode is Mode.SCORED else limit
    whole = jnp.floor(limit + credit + 1e-9)
    rest = lax.stop_gradient(not_negative(limit + credit - whole))
    if pulse.rounding == "random":
        whole += draws.binomial(sampler.stream, draws.addresses(["limit"]), jnp.ones_like(rest)[None], rest[None])[0]
    return with_tangent_of(whole, limit), rest if pulse.rounding == "paced" else credit


def within_limit(
    cells: np.ndarray,
    tiers: int,
    limit: Float[Array, " limits"],
    willing: Float[Array, "rows cells"],
    sampler: Sampler | None,
) -> Float[Array, "rows cells"]:
    """The people who are served, of those who are willing, under a capacity with tiers of priority.

    Each tier takes what those above it leave, and shares that pro rata.
    """
    size = len(limit) * tiers

    def total(people: Float[Array, "rows cells"]) -> Float[Array, " totals"]:
        return people.sum()[None] if size == 1 else jax.ops.segment_sum(people.ravel(), cells.ravel(), size)

    def spread(values: Float[Array, " totals"]) -> Value:
        return values[0] if size == 1 else values[cells]

    wanting = total(willing).reshape(-1, tiers)
    capacity = not_negative(limit[:, None] - (jnp.cumsum(wanting, 1) - wanting))
    expected = willing * spread(
        jnp.where((capacity >= wanting) & (capacity > 0), 1.0, share_of(capacity, wanting)).ravel()
    )
    return (
        expected
        if sampler is None
        else _as_drawn(sampler, _sample(sampler, willing, capacity.ravel(), total, spread), expected)
    )


class PulseValues(NamedTuple):
    """What a pulse reads in one step. Like pulses differ only in these.

    Attributes:
        chances: By state, the chance of being reached. Those that it does not reach are left out.
        shares: The share who take each of its flows.
        limit: Its limit in each of its groups, or None.
        addresses: By block, the addresses of the draws of each flow out of it, if who takes which is drawn.
    """

    chances: dict[int, ByGroup]
    shares: tuple[ByGroup, ...]
    limit: Value
    addresses: dict[int, list[Value]]


def _flows_from(program: Program, pulse: Pulse, block: int) -> list[int]:
    return [i for i in pulse.flows if block in acts_on(program.flows[i], program.diseases[pulse.disease_index])]


def pulse_values(
    program: Program, pulse: Pulse, env: Environment, limit: Value, is_drawn: bool, states: Any = None
) -> PulseValues:
    """The values of a pulse that is made in all its states, or only in `states`."""
    disease, names = program.diseases[pulse.disease_index], reactions_of(program, pulse.disease_index).names
    reached = {i: x for i, x in enumerate(pulse.chances) if x is not ZERO and i in (states or [i])}
    chances, addresses = {node: rate_of(program, node, env) for node in dict.fromkeys(reached.values())}, {}
    for position, block in enumerate(disease.blocks):
        flows = [program.flows[i] for i in _flows_from(program, pulse, position)] if block.state in reached else []
        if is_drawn and any(flow.rate is not ONE for flow in flows):
            labels = ([f"{names[position]}: {flow.name} {row}" for row in range(block.size)] for flow in flows)
            addresses[position] = list(map(draws.addresses, labels))
    shares = tuple(rate_of(program, program.flows[i].rate, env) for i in pulse.flows)
    return PulseValues({state: chances[node] for state, node in reached.items()}, shares, limit, addresses)


def apply_pulse(
    program: Program,
    pulse: Pulse,
    values: PulseValues,
    env: Environment,
    counts: ByCompartment,
    sampler: Sampler | None,
) -> tuple[ByCompartment, dict[int, ByGroup]]:
    """A disease's counts after a pulse, and how many took each flow."""
    disease, share_by_flow = program.diseases[pulse.disease_index], dict(zip(pulse.flows, values.shares, strict=True))
    jumped = Jumped(dict(enumerate(blocks_of(disease, counts))), {}, {})
    blocks = {i: x for i, x in enumerate(disease.blocks) if x.state in values.chances}
    if not blocks:
        return counts, {}
    people = jnp.concatenate([in_rows(disease, jumped.rest[i], x.stages) for i, x in blocks.items()])
    chances = jnp.concatenate([in_rows(disease, values.chances[x.state], x.stages) for x in blocks.values()])
    reached = (
        people * chances if sampler is None else sampler.named("willing", people, jnp.where(chances > 1, 1.0, chances))
    )
    sizes = [math.prod(block.stages) for block in blocks.values()]
    if pulse.limit is not None:
        cells, tiers, _ = cells_of(disease, pulse)
        by_row = cells[np.repeat([block.state for block in blocks.values()], sizes)]
        reached = within_limit(by_row, tiers, values.limit, reached, sampler)
    for (position, block), part in zip(blocks.items(), jnp.split(reached, np.cumsum(sizes)[:-1]), strict=True):
        flows = _flows_from(program, pulse, position)
        shares = [in_rows(disease, share_by_flow[i], block.stages) for i in flows]
        moved = [part * share for share in shares]
        if sampler is not None and position in values.addresses:
            moved = draws.multinomial(sampler.binomial, values.addresses[position], part, shares)
        for flow, taking in zip(flows, moved, strict=True):
            record(program, env, jumped, position, flow, taking.reshape(block.stages + disease.shape))
    return add_arrivals(program, pulse.disease_index, env, jumped, sampler), jumped.events


def apply_register(
    program: Program, register: MovementRecords, env: Environment, counts: ByCompartment, sampler: Sampler | None
) -> tuple[ByCompartment, ByGroup, Bool[Array, ""]]:
    """A disease's counts after a step's moves, how many left each group, and whether a place held too few."""
    disease = program.diseases[program.flows[register.flow].disease_index]
    is_people, by_place = ~disease.rows_in(disease.environmental), jnp.moveaxis(counts, register.axis + 1, 0)
    is_people = np.broadcast_to(is_people.reshape((-1,) + (1,) * (by_place.ndim - 2)), by_place.shape[1:])
    if register.takes is not None:
        states = np.repeat([block.state for block in disease.blocks], [block.size for block in disease.blocks])
        takes = jnp.squeeze(jnp.asarray(evaluate(register.takes, env))[:, states], register.axis + 2)

    def move(carry: Any, row: Any) -> tuple[Any, None]:
        (people, sent, is_short), (position, (origin, destination, number, *kind)) = carry, row
        origin, destination = origin.astype(int), destination.astype(int)
        here = people[origin] * (is_people & takes[kind[0].astype(int)] if kind else is_people)
        moved = here * jnp.minimum(share_of(number, here.sum()), 1)
        if sampler is not None:
            own = Sampler(sampler.mode, sampler.stream._replace(turn=position * MOST_TURNS))
            whole = _sample(own, here.reshape(len(here), -1), number[None], lambda x: x.sum()[None], lambda x: x[0])
            moved = _as_drawn(sampler, whole.reshape(here.shape), moved)
        people, sent = people.at[origin].add(-moved).at[destination].add(moved), sent.at[origin].add(moved.sum(0))
        return (people, sent, is_short | (number > here.sum() * (1 + 1e-9) + 1e-6)), None

    moves = evaluate(register.moves, env)
    start = varying_like((by_place, jnp.zeros_like(by_place[:, 0]), jnp.array(False)), (counts, moves))
    (people, sent, is_short), _ = lax.scan(move, start, (jnp.arange(len(moves)), moves))
    return jnp.moveaxis(people, 0, register.axis + 1), jnp.moveaxis(sent, 0, register.axis), is_short
