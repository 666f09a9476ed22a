"""The capacity that whole people have left: what a step starts with, and who in a leap finds none."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...backend.arrays import Value, not_negative, share_of
from ...backend.native import draws
from ...program.capacities import Arrivals, RationedPulse, rationed_pulses
from ...program.circuit import projection
from ...program.dynamics import blocks_of, by_state, sum_of
from ...program.nodes import ZERO, Environment, evaluate
from ...program.program import Program
from ...program.shapes import ByCompartment, ByStage
from ..stochastic.random_moves import Mode, Moves, Sampler
from .pulse_steps import MOST_TURNS, within_limit

# By the number of a rationed pulse, the places left under each of its limits.
CapacityLeft: TypeAlias = Mapping[int, Float[Value, " limits"]]
# The turns of a draw from here on are free for turning people away.
_FIRST_TURN = 2**29


def by_limit(
    program: Program, ration: RationedPulse, people: Iterable[Float[Value, "*groups"]]
) -> Float[Array, " limits"]:
    """The total of some people by group, under each of a rationed pulse's limits."""
    shape = program.diseases[ration.disease_index].shape
    return sum(people, jnp.zeros(shape)).sum(ration.shared_axes(len(shape))).ravel()


def waiting(
    program: Program, ration: RationedPulse, env: Environment, counts: ByCompartment
) -> Float[Array, " limits"]:
    """The number who are waiting for a rationed delivery, under each of its limits."""
    disease = program.diseases[ration.disease_index]
    states = zip(ration.chances, by_state(disease, blocks_of(disease, counts)), strict=True)
    return by_limit(program, ration, (evaluate(chance, env) * x for chance, x in states if chance is not ZERO))


class Rationing:
    """Turns away those in a round of draws for whom no capacity is left. `capacity_left` is what then remains."""

    def __init__(self, program: Program, capacity_left: CapacityLeft) -> None:
        self.program, self.capacity_left = program, dict(capacity_left)

    def __call__(self, index: int, env: Environment, moves: Moves, sampler: Sampler) -> Moves:
        moves = dict(moves)
        for number, ration in rationed_pulses(self.program).items():
            if ration.disease_index == index and any(flow in ration.served for _, flow in moves):
                turn = _FIRST_TURN + (sampler.stream.turn * len(self.program.pulses) + number) * MOST_TURNS
                own = Sampler(sampler.mode, sampler.stream._replace(turn=turn))
                self._admit(number, ration, env, moves, own)
                sampler.log_chance += own.log_chance
        return moves

    def _admit(self, number: int, ration: RationedPulse, env: Environment, moves: Moves, sampler: Sampler) -> None:
        """Everyone in a round is as likely to have come first."""
        shape = self.program.diseases[ration.disease_index].shape
        limits, keys = projection(shape, ration.has_capacity.shape), [key for key in moves if key[1] in ration.served]
        rows = [moves[key].reshape(-1, len(limits)) for key in keys]
        wanting = jnp.concatenate(rows)
        cells, drawing = np.broadcast_to(limits, wanting.shape), None if sampler.mode is Mode.EXPECTED else sampler
        admitted = within_limit(cells, 1, self.capacity_left[number], wanting, drawing)
        taken = by_limit(self.program, ration, [admitted.sum(0).reshape(shape)])
        self.capacity_left[number] = not_negative(self.capacity_left[number] - taken)
        refused = dict[tuple[int | None, Arrivals], Value]()
        for (block, flow), kept in zip(keys, jnp.split(admitted, np.cumsum(list(map(len, rows)))[:-1]), strict=True):
            path = block, next(each for each in ration.arrivals if flow in each.served)
            kept = kept.reshape(moves[block, flow].shape)
            refused[path], moves[block, flow] = sum_of([refused.get(path), moves[block, flow] - kept]), kept
        for (block, arrivals), people in refused.items():
            for flow, taking in zip(arrivals.others, _shared_out(block, arrivals, env, people, sampler), strict=True):
                moves[block, flow] = sum_of([moves.get((block, flow)), taking])


def _shared_out(
    block: int | None, arrivals: Arrivals, env: Environment, people: ByStage, sampler: Sampler
) -> list[ByStage]:
    """Split those who were turned away between the flows that later deliveries send them along."""
    if len(arrivals.others) == 1:
        return [people]
    weights = [jnp.broadcast_to(evaluate(weight, env), people.shape).reshape(1, -1) for weight in arrivals.weights]
    names, shares = [f"turned away {block} {x}" for x in arrivals.others], [share_of(x, sum(weights)) for x in weights]
    split = draws.Multinomial(people.reshape(1, -1), names, shares, 0.0)
    return [each.reshape(people.shape) for each in draws.multinomials(sampler.binomial, [split])[0]]
