"""A scan whose steps read weighted sums of what earlier ones wrote, as a renewal equation does.

JAX's own gradient would keep a copy of the history for each step. This one makes a single pass back over one array.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from ..arrays import Value, varying_like
from ..stored import stored
from .loop_calls import one_loop, reversible_loop

History = Float[Array, "entries *groups"]
# From the constants, the state, a row and the sums: the next state, the entry to write, and the outputs.
Step = Callable[[Any, Any, Any, list[Value]], tuple[Any, Value, Any]]


class Recurrence(NamedTuple):
    """What the scan reads.

    Attributes:
        constants: What every step is given.
        start: The first state.
        rows: What each step is given.
        history: The entries before the first step, oldest first, and then room for those to come.
        weights: For each sum, the weights of the entries before a step's own, oldest first.
        positions: The place of each step's entry in the history, less the length of the weights.
    """

    constants: Any
    start: Any
    rows: Any
    history: History
    weights: list[Float[Array, "lags *#groups"]]
    positions: Int[Value, " steps"]


def scan_with_history(step: Step, recurrence: Recurrence, forward: bool) -> tuple[Any, History, Any]:
    """The last state, the history, and each step's outputs. `step` may only add its sums to other things."""
    recurrence, loop = jax.tree.map(jnp.asarray, recurrence), functools.partial(_scan, step)
    if forward:
        return one_loop(lambda each: loop(each)[0], recurrence)
    return reversible_loop(loop, functools.partial(_pulled_back, step), recurrence)


def _part(history: History, start: Value, size: int) -> History:
    return lax.dynamic_slice_in_dim(history, start, size, allow_negative_indices=False)


def _with_part(history: History, start: Value, part: History) -> History:
    return lax.dynamic_update_slice_in_dim(history, part, start, 0, allow_negative_indices=False)


def _weighted(weights: Value, window: History) -> Value:
    # As a product, a sum is quicker.
    return jnp.tensordot(weights.ravel(), window, 1) if weights.size == len(weights) else (weights * window).sum(0)


def _scan(step: Step, recurrence: Recurrence) -> Any:
    """The solution, and as a record, the history and the state before each step."""
    lags = len(recurrence.weights[0])

    def sums_at(history: History, position: Value) -> list[Value]:
        return [_weighted(each, _part(history, position, lags)) for each in recurrence.weights]

    def turn(carry: tuple[Any, History, list[Value]], row: tuple[Any, Value, Value]) -> Any:
        (state, history, sums), (own, position, following) = carry, row
        after, entry, outputs = step(recurrence.constants, state, own, sums)
        # If a turn read the history before writing to it, XLA would copy all of it.
        history = _with_part(history, position + lags, entry[None])
        return (after, history, sums_at(history, following)), (outputs, state)

    history, positions = recurrence.history, recurrence.positions
    start = varying_like((recurrence.start, history, sums_at(history, positions[0])), recurrence)
    (end, history, _), (outputs, states) = lax.scan(turn, start, (recurrence.rows, positions, jnp.roll(positions, -1)))
    return (end, history, outputs), (history, states)


def _pulled_back(step: Step, recurrence: Recurrence, record: Any, cotangent: Any, wanted: Recurrence) -> Recurrence:
    (history, states), lags = record, len(recurrence.weights[0])
    no_sums = [jnp.zeros_like(history[0])] * len(recurrence.weights)

    def turn(carry: Any, row: Any) -> Any:
        (by_constants, by_state, by_history, by_weights), (state, own, moving_own, position, by_outputs) = carry, row

        def taken(constants: Any, state: Any, moving_own: Any, sums: list[Value]) -> Any:
            given = eqx.combine(constants, recurrence.constants), state, eqx.combine(moving_own, own)
            after, entry, outputs = step(*given, sums)
            return after, entry, _where_given(by_outputs, outputs)

        window = stored(_part(by_history, position, lags + 1))
        pull = jax.vjp(taken, wanted.constants, state, moving_own, varying_like(no_sums, carry))[1]
        more, by_state, by_own, by_sums = pull((by_state, window[-1], by_outputs))
        # The step's entry took the place of any that was there.
        spread = sum(weights * each for weights, each in zip(padded, by_sums, strict=True))
        by_history = _with_part(by_history, position, window * is_earlier + spread)
        earlier = _part(history, position, lags)
        by_weights = [
            None if so_far is None else so_far + jax.vjp(lambda x: _weighted(x, earlier), weights)[1](each)[0]
            for so_far, weights, each in zip(by_weights, recurrence.weights, by_sums, strict=True)
        ]
        return (jax.tree.map(jnp.add, by_constants, more), by_state, by_history, by_weights), by_own

    padded = [jnp.concatenate([each, jnp.zeros_like(each[:1])]) for each in recurrence.weights]
    is_earlier = (jnp.arange(lags + 1) < lags).reshape((-1,) + (1,) * (history.ndim - 1))
    zeros = jax.tree.map(jnp.zeros_like, (wanted.constants, recurrence.start, history, wanted.weights))
    last = (zeros[0], *eqx.combine(cotangent[:2], zeros[1:3]), zeros[3])
    rows = states, recurrence.rows, wanted.rows, recurrence.positions, cotangent[2]
    first, by_rows = lax.scan(turn, varying_like(last, (recurrence, cotangent)), rows, reverse=True)
    by_start, by_history = _where_given((wanted.start, wanted.history), first[1:3])
    return Recurrence(first[0], by_start, by_rows, by_history, first[3], None)  # type: ignore[arg-type]


def _where_given(given: Any, tree: Any) -> Any:
    """`tree`, with None wherever `given` has."""
    return jax.tree.map(lambda each, x: None if each is None else x, given, tree, is_leaf=lambda each: each is None)
