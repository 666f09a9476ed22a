"""The discrete adjoint of the default integrator: its exact reverse derivative, at one cost for any number of values.

The forward pass keeps only the counts at the start of each segment. The steps within one are taken again here, a
window at a time, so memory does not grow with their number.
"""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from ...backend.arrays import Value
from ...program.shapes import Flag
from ..base import Counts
from .ode_system import Problem, Segment, Solution, System, kept
from .tsit5 import MOST_ATTEMPTS, Curves, Record, RungeKuttaStep, attempt, like, read, starting, take_step

# A power of two.
WINDOW = 32


class Tape(NamedTuple):
    """A ring buffer of a segment's last steps, with the counts, the start and the span of each; or one entry of it.

    Step `n` is at `n % WINDOW` along the first axis of each array, which one entry lacks.
    """

    counts: Counts
    at: Float[Value, "*window"]
    span: Float[Value, "*window"]


class Sensitivity(NamedTuple):
    """Cotangents of the integrator's counts and interpolants, and of the coefficients being differentiated."""

    counts: Counts
    curves: Curves | None
    fixed: Any
    segment: Any


def _zeros(tree: Any) -> Any:
    return jax.tree.map(jnp.zeros_like, tree)


def _add(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.add, a, b)


def _written(tape: Tape, step: Int[Array, ""], entry: Tape) -> Tape:
    at = step & (WINDOW - 1)
    return jax.tree.map(
        lambda column, x: lax.dynamic_update_index_in_dim(column, x, at, 0, allow_negative_indices=False), tape, entry
    )


def _entry(tape: Tape, step: Int[Array, ""]) -> Tape:
    at = step & (WINDOW - 1)
    return jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, at, keepdims=False, allow_negative_indices=False), tape)


def _replay(
    system: System, fixed: Any, segment: Segment, record: Record, limit: Int[Array, ""], tape: Tape
) -> tuple[Int[Array, ""], Tape]:
    """The tape of a segment's first `limit` steps. The last of all is not taken again: it covers what is left."""
    start = starting(system, segment, record.counts, record.proposal)

    def again(state: Any) -> Any:
        before, attempts, steps, tape = state
        progress, held = attempt(system, fixed, segment, before)
        return (
            progress,
            attempts + 1,
            steps + held,
            _written(tape, steps, Tape(before.counts, before.ahead, progress.span)),
        )

    def is_going(state: Any) -> Flag:
        return (state[0].ahead < 1) & (state[1] < MOST_ATTEMPTS) & (state[2] < jnp.minimum(limit, record.steps - 1))

    progress, _, steps, tape = lax.while_loop(is_going, again, (start, 0, jnp.zeros_like(limit), tape))
    last = Tape(progress.counts, progress.ahead, jnp.where(steps == 0, record.span, 1 - progress.ahead))
    is_left = steps < limit
    last = jax.tree.map(functools.partial(jnp.where, is_left), last, _entry(tape, steps))
    return steps + is_left, _written(tape, steps, last)


def _through_step(
    system: System, fixed: Any, segment: Segment, totals: Any, entry: Tape, after: Sensitivity
) -> Sensitivity:
    def step(counts: Counts, moving_fixed: Any, moving_segment: Any) -> RungeKuttaStep:
        values = eqx.combine(moving_fixed, fixed), eqx.combine(moving_segment, segment)
        taken = take_step(system, *values, counts, entry.at, entry.span)[0]
        return like(RungeKuttaStep(after.counts, totals, after.curves), taken)

    _, pull = jax.vjp(step, entry.counts, like(after.fixed, fixed), like(after.segment, segment))
    counts, of_fixed, of_segment = pull(RungeKuttaStep(after.counts, totals, after.curves))
    return Sensitivity(counts, _zeros(after.curves), _add(after.fixed, of_fixed), _add(after.segment, of_segment))


def _through_segment(system: System, fixed: Any, carry: Any, row: Any) -> tuple[Any, Any]:
    (sensitivity, later_totals, tape), (segment, record, states, totals) = carry, row

    def reading(counts: Counts, gains: Any, curves: Any) -> Any:
        return like((states, totals, totals), read(system, counts, gains, curves, record))

    _, pull = jax.vjp(reading, sensitivity.counts, _zeros(totals), sensitivity.curves)
    counts, gains, curves = pull((states, totals, later_totals))
    sensitivity = sensitivity._replace(
        counts=_add(sensitivity.counts, counts),
        curves=_add(sensitivity.curves, curves),
        segment=_zeros(sensitivity.segment),
    )

    def window(state: Any) -> Any:
        limit, sensitivity, tape = state
        steps, tape = _replay(system, fixed, segment, record, limit, tape)
        first = jnp.maximum(steps - WINDOW, 0)

        def back(state: Any) -> Any:
            entry = kept(_entry(tape, state[0] - 1))
            return state[0] - 1, _through_step(system, fixed, segment, gains, entry, state[1])

        return first, lax.while_loop(lambda state: state[0] > first, back, (steps, sensitivity))[1], tape

    limit = jnp.where(record.steps > 0, MOST_ATTEMPTS, 0).astype(int)
    _, sensitivity, tape = lax.while_loop(lambda state: state[0] > 0, window, (limit, sensitivity, tape))
    return (sensitivity, gains, tape), sensitivity.segment


def pull_back(system: System, problem: Problem, record: Record, cotangent: Solution, wanted: Problem) -> Problem:
    """The cotangents of the parts of a problem that are `wanted`, from those of its solution."""
    counts = eqx.combine(cotangent.counts, _zeros(problem.counts))
    states = cotangent.states if jax.tree.leaves(cotangent.states) else None
    if curves := starting(system, problem.segments, problem.counts, problem.step).curves:
        read = {system.moments.get(i, (i,))[0] for i, total in enumerate(cotangent.totals) if total is not None}
        counters = tuple(each if index in read else None for index, each in enumerate(curves.counters))
        curves = Curves(None if states is None else curves.counts, counters)
    one_row = functools.partial(jax.tree.map, lambda column: jnp.zeros(column.shape[1:], column.dtype))
    start = Sensitivity(
        counts,
        curves,
        _zeros(wanted.fixed),
        one_row(wanted.segments),
    )
    tape = jax.tree.map(lambda x: jnp.zeros((WINDOW, *jnp.shape(x))), Tape(problem.counts, 0.0, 0.0))
    (end, _, _), segments = lax.scan(
        functools.partial(_through_segment, system, problem.fixed),
        (start, one_row(cotangent.totals), tape),
        (problem.segments, record, states, cotangent.totals),
        reverse=True,
    )
    return Problem(like(wanted.counts, end.counts), _zeros(wanted.step), end.fixed, segments)
