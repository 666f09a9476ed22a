"""The room under a capacity that whole people have left: what a step starts with, and who in a leap finds none."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np

from ...arrays import Value, not_negative, share_of
from ...native import draws
from ...program.circuit import projection
from ...program.dynamics import blocks_of, by_state, sum_of
from ...program.nodes import ZERO, Known, evaluate
from ...program.program import Program
from ...program.rations import Arrivals, Ration, rations_of
from ..drawing.moves import Dice, Mode, Moves
from .pulses import MOST_TURNS, within_limit

# By the number of a ration's pulse, the places left under each of its limits.
Rooms: TypeAlias = Mapping[int, Value]
# The turns of a draw from here on are free for turning people away.
_FIRST_TURN = 2**29


def by_limit(program: Program, ration: Ration, people: Iterable[Value]) -> Value:
    """The total of some people by group, under each of a ration's limits."""
    shape = program.courses[ration.course].shape
    return sum(people, jnp.zeros(shape)).sum(ration.shared_axes(len(shape))).ravel()


def waiting(program: Program, ration: Ration, known: Known, counts: Value) -> Value:
    """Those in its queue, under each limit."""
    course = program.courses[ration.course]
    states = zip(ration.chances, by_state(course, blocks_of(course, counts)), strict=True)
    return by_limit(program, ration, (evaluate(chance, known) * x for chance, x in states if chance is not ZERO))


class Rationing:
    """Turns away those in a round of draws for whom no room is left. `rooms` is what then remains."""

    def __init__(self, program: Program, rooms: Rooms) -> None:
        self.program, self.rooms = program, dict(rooms)

    def __call__(self, index: int, known: Known, moves: Moves, dice: Dice) -> Moves:
        moves = dict(moves)
        for number, ration in rations_of(self.program).items():
            if ration.course == index and any(flow in ration.served for _, flow in moves):
                turn = _FIRST_TURN + (dice.stream.turn * len(self.program.pulses) + number) * MOST_TURNS
                own = Dice(dice.mode, dice.stream._replace(turn=turn))
                self._admit(number, ration, known, moves, own)
                dice.log_chance += own.log_chance
        return moves

    def _admit(self, number: int, ration: Ration, known: Known, moves: Moves, dice: Dice) -> None:
        """Everyone in a round is as likely to have come first."""
        shape = self.program.courses[ration.course].shape
        limits, keys = projection(shape, ration.has_room.shape), [key for key in moves if key[1] in ration.served]
        rows = [moves[key].reshape(-1, len(limits)) for key in keys]
        wanting = jnp.concatenate(rows)
        cells, drawing = np.broadcast_to(limits, wanting.shape), None if dice.mode is Mode.EXPECTED else dice
        admitted = within_limit(cells, 1, self.rooms[number], wanting, drawing)
        taken = by_limit(self.program, ration, [admitted.sum(0).reshape(shape)])
        self.rooms[number] = not_negative(self.rooms[number] - taken)
        refused = dict[tuple[int | None, Arrivals], Value]()
        for (block, flow), kept in zip(keys, jnp.split(admitted, np.cumsum(list(map(len, rows)))[:-1]), strict=True):
            path = block, next(each for each in ration.arrivals if flow in each.served)
            kept = kept.reshape(moves[block, flow].shape)
            refused[path], moves[block, flow] = sum_of([refused.get(path), moves[block, flow] - kept]), kept
        for (block, arrivals), people in refused.items():
            for flow, taking in zip(arrivals.others, _shared_out(block, arrivals, known, people, dice), strict=True):
                moves[block, flow] = sum_of([moves.get((block, flow)), taking])


def _shared_out(block: int | None, arrivals: Arrivals, known: Known, people: Value, dice: Dice) -> list[Value]:
    """Those who were turned away, by what later deliveries do to them."""
    if len(arrivals.others) == 1:
        return [people]
    weights = [jnp.broadcast_to(evaluate(weight, known), people.shape).reshape(1, -1) for weight in arrivals.weights]
    names, shares = [f"turned away {block} {x}" for x in arrivals.others], [share_of(x, sum(weights)) for x in weights]
    split = draws.Split(people.reshape(1, -1), names, shares, 0.0)
    return [each.reshape(people.shape) for each in draws.multinomials(dice.binomial, [split])[0]]
