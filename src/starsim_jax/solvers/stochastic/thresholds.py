"""Hard limits on counts. A round of draws reads its rates once, so some moves may come after a rate fell to 0."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ...backend.arrays import Value, varying_like
from ...backend.native import draws
from ...program.dynamics import add_flows, over_stages, shifted, state_counts
from ...program.leaves import count_node
from ...program.nodes import Environment, Varies, evaluate, walk
from ...program.program import EVERYONE, Flow, Program
from ...program.reactions import drawn_flows
from ...program.shapes import ByGroup, Scalar
from ..base import Counts
from .random_moves import Mode, Moves, Sampler, scattered

# The turns of a draw from here on are free for putting moves in order, with so many for each round.
_FIRST_TURN, _TURNS = 2**31, 2**24


def _limits_itself(flow: Flow) -> bool:
    """Whether a flow's own moves might take its rate to 0.

    A rate made only of operations that keep values positive has no limit but an empty state.
    """
    steps = (x for x in walk([flow.rate]) if x.varies == Varies.WITH_COUNTS and x.args)
    limits = (x for x in steps if not x.operation.keeps_positive)
    read = {node.data[1] for node in walk(limits) if node.op == "count" and node.data[0] == flow.disease_index}
    return bool(read) and (flow.source == EVERYONE or not read.isdisjoint((flow.source, flow.dest)))


@functools.lru_cache(maxsize=64)
def _self_limiting(program: Program) -> frozenset[int]:
    """The flows whose own moves might take their rate to 0."""
    return frozenset(i for i, flow in drawn_flows(program).items() if _limits_itself(flow))


def _rate_left(flow: Flow, before: Environment, after: Environment) -> ByGroup:
    """A flow's rate after some moves. For migration, 0 out of any place from which those moves have closed a link."""
    rate = evaluate(flow.rate, after)
    if flow.spread is None or flow.spread.shares.varies < Varies.WITH_COUNTS:
        return rate
    is_closed = ((evaluate(flow.spread.shares, before) > 0) & (evaluate(flow.spread.shares, after) <= 0)).any(1)
    others = [axis for axis in range(jnp.ndim(rate)) if axis != flow.spread.axis]
    return jnp.where(jnp.expand_dims(is_closed, others), 0.0, rate)


class _Ordering(NamedTuple):
    """The state of the loop that puts some moves in a random order, which is drawn as it is needed.

    Attributes:
        turn: The number of trials so far.
        share: The chance that each of those `waiting` is in the next trial.
        made: The moves that came in time.
        waiting: Those that are still to be tried.
    """

    turn: Int[Array, ""]
    share: Scalar
    made: Float[Array, "rows cells"]
    waiting: Float[Array, "rows cells"]


def _in_time(
    doubtful: Float[Array, "rows cells"], is_open: Callable[[Value], Value], stream: draws.Stream
) -> Float[Array, "rows cells"]:
    """Those of some moves that come, in a random order, while their rate is above 0.

    `is_open` says where that is so once some have been made. Moves are tried several at a time, and half as many
    after each trial that closes their way. One alone is always made, as its way was open before it.
    """
    rows = draws.addresses([f"in time {row}" for row in range(len(doubtful))])

    def tried(now: _Ordering) -> _Ordering:
        chance = jnp.broadcast_to(now.share, doubtful.shape)
        trial = draws.binomial(stream._replace(turn=stream.turn + now.turn), rows, now.waiting, chance)
        still_open = is_open(now.made + trial)
        is_made = (trial.sum() <= 1) | (still_open | (trial == 0)).all()
        waiting = jnp.where(is_made, (now.waiting - trial) * still_open, now.waiting)
        share = jnp.where(is_made, jnp.clip(2 * now.share, 1 / jnp.maximum(waiting.sum(), 1), 1), now.share / 2)
        return _Ordering(now.turn + 1, share, now.made + trial * is_made, waiting)

    # The first trial is empty, and finds the ways that were closed from the start.
    start = _Ordering(jnp.zeros((), jnp.uint32), jnp.zeros(()), jnp.zeros_like(doubtful), doubtful)
    start = varying_like(start, (doubtful, stream.key))
    return lax.while_loop(lambda now: (now.waiting > 0).any() & (now.turn < _TURNS), tried, start).made


@dataclass(frozen=True)
class Thresholds:
    """Undoes those moves of a round that its own earlier moves would have stopped.

    Attributes:
        program: The program that is run.
        held: The values in time.
        counts: The counts before the round.
    """

    program: Program
    held: Environment
    counts: Counts

    def __call__(self, index: int, env: Environment, moves: Moves, sampler: Sampler) -> Moves:
        keys = [key for key in moves if key[1] in _self_limiting(self.program)]
        if not keys or sampler.mode is Mode.EXPECTED:
            return moves
        shape, drawn = self.program.diseases[index].shape, {key: lax.stop_gradient(x) for key, x in moves.items()}
        rows = [drawn[key].reshape(-1, math.prod(shape)) for key in keys]
        every, ends = jnp.concatenate(rows), np.cumsum(list(map(len, rows)))[:-1]

        def by_key(people: Float[Array, "rows cells"]) -> Moves:
            return {key: x.reshape(drawn[key].shape) for key, x in zip(keys, jnp.split(people, ends), strict=True)}

        def is_open(people: Float[Array, "rows cells"]) -> Value:
            after = self._after(index, drawn | by_key(people), dict(env), sampler.stream)
            rates = (jnp.broadcast_to(_rate_left(self.program.flows[x], dict(env), after), shape) for _, x in keys)
            # A rate that is NaN is left for the next draw to find.
            found = (jnp.broadcast_to(~(rate.ravel() <= 0), x.shape) for rate, x in zip(rates, rows, strict=True))
            return jnp.concatenate(list(found))

        doubtful = jnp.where(is_open(every), 0.0, every)
        stream = sampler.stream._replace(turn=np.uint32(_FIRST_TURN + sampler.stream.turn * _TURNS))
        made = _in_time(doubtful, lambda some: is_open(every - doubtful + some), stream)
        return moves | {key: moves[key] - late for key, late in by_key(doubtful - made).items()}

    def _after(self, index: int, moves: Moves, drawn_at: Environment, stream: draws.Stream) -> Environment:
        """The values that rates read, after these moves of one disease. Migrants go where the round will send them."""
        program, disease = self.program, self.program.diseases[index]
        env = self.held | state_counts(program, lax.stop_gradient(self.counts))
        states = [count_node(index, state, disease.shape) for state in range(len(disease.states))]
        for (block, position), moved in moves.items():
            flow, people = program.flows[position], over_stages(disease, moved)
            source = None if block is None else disease.blocks[block].state
            if source is not None:
                env[states[source]] -= people
            if flow.spread is not None and block is not None:
                arrived = scattered(program, block, position, drawn_at, moved, Sampler(Mode.SAMPLED, stream))
                people = over_stages(disease, lax.stop_gradient(arrived))
            if (dest := source if flow.dest == EVERYONE else flow.dest) is not None:
                env[states[dest]] += shifted(disease, flow, people)
        add_flows(program, env, self.counts)
        return env
