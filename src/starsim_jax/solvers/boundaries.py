"""Finding gradients taken at the edge of what is random: at a rate of exactly zero."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ..arrays import Value
from ..program.checks import initial_known
from ..program.clock import at_times
from ..program.nodes import Known, Node, evaluate, tabulate
from ..program.program import Program, count_node
from .held import middles


def starts_to_move(function: Callable[[Value], list[Value]]) -> Value:
    """Whether any output is zero at 0, and has a slope there."""
    values, slopes = jax.jvp(function, (jnp.zeros(()),), (jnp.ones(()),))
    return jnp.any(jnp.array([((x == 0) & (abs(slope) > 0)).any() for x, slope in zip(values, slopes, strict=True)]))


def leaves_zero(program: Program, known: Callable[[Value], Known], nodes: Sequence[Node], alone: bool = True) -> Value:
    """Whether one of these is zero but rising with the values, at some step.

    It is tried with everyone in the first state and, with `alone`, at the starting counts and with everyone in each
    other state in turn.
    """
    states = max(len(course.states) for course in program.courses)

    def with_counts(pattern: Value) -> Value:
        def values(shift: Value) -> list[Value]:
            leaves = known(shift)
            flows = {node: jnp.ones(node.shape) for node in program.nodes("flow")}
            times = at_times(program, leaves, middles(program, 0, program.timeline.steps))
            return tabulate(list(nodes), leaves | flows | _counts(program, dict(leaves), pattern), times)

        return starts_to_move(values)

    return jax.lax.map(with_counts, np.arange(-1, states) if alone else np.arange(1)).any()


def _counts(program: Program, known: Known, pattern: Value) -> Known:
    start, counts = initial_known(program, known), {}
    for index, course in enumerate(program.courses):
        for state in range(len(course.states)):
            node = count_node(index, state, course.shape)
            people = jnp.where(pattern < 0, start[node], evaluate(course.sizes, known) * (pattern == state))
            counts[node] = jax.lax.stop_gradient(people)
    return counts
