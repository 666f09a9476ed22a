"""For R0 and Rt: the time that cases spend in each age group, when people leave one at its upper age.

Within a group of width w, the infected at each age a follow dx/da = -V x + s / w, where V is the rest of their course
and s the new cases, who are of even ages. That has a closed form in the exponential of -V w and its integrals.
"""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...backend.arrays import Value
from ..program import DiseaseLayout, Flow, Program

AGING, BIRTH_COHORT = "aging", "birth_cohort"
# A width is halved so often that the fastest stage barely acts in what is left.
_HALVINGS = 32

# A matrix between infected compartments.
Square: TypeAlias = Float[Array, "infected infected"]


def _age_axis(program: Program) -> int | None:
    return next((axis for axis, each in enumerate(program.dimensions) if each.is_age and len(each) > 1), None)


def aging_by_birthday(program: Program, flows: list[Flow]) -> list[Flow]:
    """Those of the flows that are aging, if people have ages of their own and nothing else changes their group."""
    has_ages = program.agents is not None or any(each.name == BIRTH_COHORT for each in program.dimensions)
    moves = [flow for flow in flows if _age_axis(program) in dict(flow.shift)]
    return moves if has_ages and all(flow.is_common and flow.event == AGING for flow in moves) else []


def _integrals(exponent: Square) -> tuple[Square, Square, Square]:
    """e^Z - 1, (e^Z - 1) / Z and (e^Z - 1 - Z) / Z^2, by doubling, which holds where Z is singular or stiff."""

    def doubled(carry: tuple[Square, Square, Square], _: None) -> tuple[tuple[Square, Square, Square], None]:
        change, first, second = carry
        return (2 * change + change @ change, first + first @ change / 2, (first @ first + 2 * second) / 4), None

    small, identity = exponent * 2.0**-_HALVINGS, jnp.eye(exponent.shape[-1])
    start = small + small @ small / 2, identity + small / 2, identity / 2 + small / 6
    return jax.lax.scan(doubled, start, length=_HALVINGS)[0]


def time_by_age(
    program: Program,
    disease: DiseaseLayout,
    rows: np.ndarray,
    decay: Square,
    aging: Square,
    cases: Float[Array, "infected kinds"],
) -> Float[Array, "infected kinds"]:
    """The time spent in each infected compartment (rows) by each kind of new case (columns).

    `decay` is the matrix V of the compartments in `rows`, and `aging` their generator at the constant rate.
    """
    axis = _age_axis(program)
    assert axis is not None
    widths = np.diff(np.array(program.dimensions[axis].levels, float)) * program.timeline.year
    positions = np.arange(len(decay)).reshape(len(rows), *disease.shape)
    is_environmental = disease.rows_in(disease.environmental).ravel()[rows]
    by_age = np.moveaxis(positions[~is_environmental], 1 + axis, 0).reshape(len(widths) + 1, -1)
    within, new = decay[by_age[:, :, None], by_age[:, None]], cases[by_age]
    # A birthday can bring a delivery, and so another compartment.
    onward = aging[by_age[1:, :, None], by_age[:-1, None]] * widths[:, None, None]

    def crossed(older: Value, group: tuple[Value, ...]) -> tuple[Value, Value]:
        width, course_within, new_within, birthday = group
        change, first, second = _integrals(-width * course_within)
        return birthday @ (older + change @ older + first @ new_within), width * (first @ older + second @ new_within)

    oldest, times = jax.lax.scan(crossed, jnp.zeros_like(new[0]), (widths, within[:-1], new[:-1], onward))
    times = jnp.concatenate([times, jnp.linalg.solve(within[-1], oldest + new[-1])[None]])
    spent, environmental = jnp.zeros_like(cases).at[by_age].set(times), positions[is_environmental].ravel()
    if not len(environmental):
        return spent
    # What is not people does not age, and is fed by those who do.
    return spent.at[environmental].set(
        jnp.linalg.solve(
            decay[np.ix_(environmental, environmental)], cases[environmental] - decay[environmental] @ spent
        )
    )
