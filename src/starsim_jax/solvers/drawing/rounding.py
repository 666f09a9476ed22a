"""Whole people from fractional ones, with the totals kept."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from ...arrays import Value
from ...native.generator import scrambled
from ...program.leaves import count_node
from ...program.nodes import Known
from ...program.notes import Remarks
from ...program.program import Course, Program

# Rounding error must not decide a tie, or a run would differ between `jit` and `vmap`.
_NUDGE = 1e-6


def with_slope_of(whole: Value, fractional: Value) -> Value:
    """`whole`, with the derivative of `fractional`."""
    return lax.stop_gradient(whole) + (fractional - lax.stop_gradient(fractional))


def _order(shape: tuple[int, ...], added: int) -> np.ndarray:
    """The groups by their first declared dimension, and shuffled within it, so that no level of another is favoured."""
    positions = np.arange(math.prod(shape), dtype=np.uint64)
    inner = math.prod([size for size in shape[added:] if size > 1][1:])
    return np.lexsort((scrambled(positions), positions // inner))


def rounded(people: Value, added: int) -> Value:
    """Each number rounded up or down, so that their running total is always the true one, rounded."""
    order = _order(jnp.shape(people), added)
    flat = jnp.ravel(lax.stop_gradient(people))[order]
    floors = jnp.floor(flat + _NUDGE)
    carried = jnp.floor(jnp.cumsum(jnp.maximum(flat - floors, 0)) + 0.5 + _NUDGE)
    return with_slope_of(
        (floors + jnp.diff(carried, prepend=0.0))[np.argsort(order)].reshape(jnp.shape(people)), people
    )


def rounded_states(course: Course, sizes: Value, people: Sequence[Value], added: int) -> list[Value]:
    """Whole people in each state, who add to the whole `sizes` of the groups. The infected are placed first."""
    order = sorted(
        set(range(len(people))) - course.things, key=lambda state: (state not in course.infected, state == 0, state)
    )
    room, whole = lax.stop_gradient(sizes), list(people)
    for position, state in enumerate(order):
        others = sum(people[each] for each in order[position + 1 :])
        taken = rounded(jnp.where(others > _NUDGE, jnp.minimum(people[state], room), room), added)
        whole[state] = with_slope_of(taken, people[state])
        room = room - lax.stop_gradient(taken)
    return whole


def infected_people(program: Program, known: Known, index: int) -> float:
    course = program.courses[index]
    return sum(float(np.sum(known[count_node(index, x, course.shape)])) for x in course.infected - course.things)


def remark_on_rounding(program: Program, known: Known, remarks: Remarks, scale: float, whom: str) -> None:
    """Say if rounding changes the seeds by over 1%. Each of `whom` stands for `scale` people."""
    for index, course in enumerate(program.courses):
        seeds = infected_people(program, known, index) / scale
        if abs(seeds - round(seeds)) > 0.01 * seeds + 1e-9:
            remarks.caution(f"{course.name} starts with {seeds:.3g} infected {whom}, who are rounded to {round(seeds)}")
