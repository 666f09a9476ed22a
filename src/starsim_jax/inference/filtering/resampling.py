"""Systematic resampling of particles, with weights whose derivatives make a score estimate."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int

from ...backend.arrays import Value


def log_sum(logs: Value) -> Value:
    """`logsumexp` over the first axis, with a derivative of zero where every term is minus infinity."""
    is_possible = (logs > -jnp.inf).any(0)
    return jnp.where(is_possible, logsumexp(jnp.where(is_possible, logs, 0.0), 0), -jnp.inf)


def systematic(weights: Float[Value, " particles"], uniform: Value) -> Int[Array, " particles"]:
    """The ancestor of each new particle, in time linear in their number. One of weight zero is never chosen."""
    count, running = len(weights), jnp.cumsum(weights)
    before = jnp.concatenate([jnp.zeros(1, running.dtype), running[:-1]])
    firsts = jnp.maximum(jnp.ceil(before * (count / running[-1]) - uniform), 0).astype(jnp.int32)
    # A place belongs to the last particle that starts at or before it, whatever rounding does to the running sum.
    starts = jnp.zeros(count, jnp.int32).at[jnp.where(weights > 0, firsts, count)]
    return lax.cummax(starts.max(jnp.arange(count, dtype=jnp.int32), mode="drop"))


def resampled(particles: Any, ancestors: Int[Array, " particles"]) -> Any:
    return jax.tree.map(lambda each: each.at[ancestors].get(mode="promise_in_bounds"), particles)
