"""Logarithms of tail probabilities, which keep their digits and their derivatives where the probabilities underflow."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from ..backend.arrays import Value

# The trapezoid rule in `t`, for distances `exp(t - exp(-t))` from 0 to infinity, converges doubly exponentially.
_SPACING = 0.125
_T = np.arange(-3.25, 5.5, _SPACING)
_DISTANCES = np.exp(_T - np.exp(-_T))
_LOG_WEIGHTS = np.log(_SPACING * _DISTANCES * (1 + np.exp(-_T)))


def log_complement(log_chance: Value) -> Value:
    """`log(1 - chance)`, which is finite even at a chance of 1."""
    x = jnp.minimum(log_chance, -(jnp.finfo(jnp.result_type(float)).eps ** 2))
    is_near = x > -math.log(2)
    near, far = jnp.where(is_near, x, -1.0), jnp.where(is_near, -1.0, x)
    return jnp.where(is_near, jnp.log(-jnp.expm1(near)), jnp.log1p(-jnp.exp(far)))


def both_tails(log_tail: Value, is_upper: Value) -> tuple[Value, Value]:
    """The logs of the lower tail and of the upper, from that of either."""
    other = log_complement(log_tail)
    return jnp.where(is_upper, other, log_tail), jnp.where(is_upper, log_tail, other)


def log_tail_from(log_density: Callable[[Value], Value], start: Value, reach: Value) -> Value:
    """The log of the integral of a log-concave density, from `start` away from its mode.

    `reach` has the sign of that direction, and is about the distance over which the density falls by a factor of e.
    JAX's incomplete gamma and beta functions underflow, and lack derivatives by their shapes.
    """
    start, reach = jnp.broadcast_arrays(start, lax.stop_gradient(reach))
    distances, log_weights = (each.reshape((-1,) + (1,) * start.ndim) for each in (_DISTANCES, _LOG_WEIGHTS))
    return special.logsumexp(log_density(start + reach * distances) + log_weights, 0) + jnp.log(abs(reach))
