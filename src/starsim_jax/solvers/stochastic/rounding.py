"""Whole people from fractional ones, with the totals kept."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ...backend.arrays import share_of
from ...backend.native.generator import scrambled
from ...program.leaves import count_node
from ...program.nodes import Environment
from ...program.program import Program
from ...program.shapes import ByGroup

# Rounding error must not decide a tie, or a run would differ between `jit` and `vmap`.
NUDGE = 1e-6


def with_tangent_of(whole: Float[Array, "*shape"], fractional: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`whole`, with the derivative of `fractional`."""
    return lax.stop_gradient(whole) + (fractional - lax.stop_gradient(fractional))


def _order(shape: tuple[int, ...], added: int) -> np.ndarray:
    """The groups by their first declared dimension, and shuffled within it, so that no level of another is favoured."""
    positions = np.arange(math.prod(shape), dtype=np.uint64)
    inner = math.prod([size for size in shape[added:] if size > 1][1:])
    return np.lexsort((scrambled(positions), positions // inner))


def rounded(people: ByGroup, added: int) -> ByGroup:
    """Each number rounded up or down, so that their running total is always the true one, rounded."""
    shape = jnp.shape(people)
    if math.prod(shape[:added]) > 1:
        # Declared groups are rounded first, so that dividing them, as by cohorts of birth, changes none of their sizes.
        so_far = jnp.cumsum(lax.stop_gradient(people).reshape((-1, *shape[added:])), 0)
        whole = jnp.floor(share_of(so_far, so_far[-1]) * rounded(so_far[-1], 0) + 0.5 + NUDGE)
        return with_tangent_of(jnp.diff(whole, axis=0, prepend=0.0).reshape(shape), people)
    order = _order(shape, added)
    flat = jnp.ravel(lax.stop_gradient(people))[order]
    floors = jnp.floor(flat + NUDGE)
    carried = jnp.floor(jnp.cumsum(jnp.maximum(flat - floors, 0)) + 0.5 + NUDGE)
    return with_tangent_of(
        (floors + jnp.diff(carried, prepend=0.0))[np.argsort(order)].reshape(jnp.shape(people)), people
    )


def infected_people(program: Program, env: Environment, index: int) -> float:
    disease = program.diseases[index]
    return sum(
        float(np.sum(env[count_node(index, x, disease.shape)])) for x in disease.infected - disease.environmental
    )
