"""A generation time in whole periods, and the growth that it gives by the Euler-Lotka equation."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.polynomial.legendre import leggauss

from ...backend.arrays import Value
from ...model import families
from ...model.timeline import ON_POINT

ByPeriod = Float[Array, "periods *groups"]
_NODES, _TURNS = 4, 12
# Newton's method squares its error, so two more turns after one as small as this leave none.
_NEAR = 0.01


def _down(values: Any, rank: int) -> Any:
    return values.reshape((-1,) + (1,) * rank)


def _moved(values: ByPeriod, by: int) -> ByPeriod:
    return lax.pad(values, jnp.zeros((), values.dtype), [(by, -by, 0)] + [(0, 0, 0)] * (values.ndim - 1))


def chances_by_period(data: tuple[Any, tuple[str, ...], int, int], period: Value, *args: Value) -> ByPeriod:
    """The chance of 1, 2, ... periods between two infections, the first at any time in its own. The last has the tail.

    Those within one period are moved to the next, and as many come forward from the one after, which keeps the mean.
    Where too few can, the second chance is below zero.
    """
    family, names, periods, rank = data
    dist, whole = family.of(names, args), _down(np.arange(periods), rank)
    is_listed = isinstance(dist, families.Constant | families.Choice)
    if is_listed:
        is_choice = isinstance(dist, families.Choice)
        times, shares = (_down(x, rank + 1) for x in (dist.values, dist.p)) if is_choice else (dist.mean, 1.0)
        lengths = times / period
        below = jnp.floor(lengths + ON_POINT)
        extra = lengths - below
        extra -= lax.stop_gradient(jnp.where(extra < ON_POINT, extra, 0.0))
        within = shares * jnp.where(whole == below, 1 - extra, 1.0 * (whole > below))
        within = within.sum(0) if is_choice else within
    else:
        nodes, weights = (_down(each, rank + 1) for each in leggauss(_NODES))
        within = (weights / 2 * dist.cdf((whole + (nodes + 1) / 2) * period)).sum(0)
    chances = jnp.diff(within, axis=0, prepend=0.0, append=1.0)
    at_once, chances = chances[0], chances[1:]
    chances += at_once * (2.0 * (whole == 0) - (whole == 1))
    if is_listed or dist.is_count:
        return chances
    # Whole periods add a sixth of one's square to the variance, which drawing in from each side takes away again.
    drawn = jnp.maximum(1 / 12 - at_once, 0) * chances
    drawn = jnp.clip(drawn, 0, jnp.maximum(jnp.minimum(_moved(chances, 1), _moved(chances, -1)), 0) / 3)
    return chances + 2 * drawn - _moved(drawn, 1) - _moved(drawn, -1)


def leaving_by_period(_: None, chances: ByPeriod) -> ByPeriod:
    """The chance of each length, for those who have not had a shorter one."""
    chances = jnp.maximum(chances, 0) + (chances - lax.stop_gradient(chances)) * (chances == 0) / 2
    left = lax.cumsum(chances, 0, reverse=True)
    is_over = left < 1e-30
    return jnp.where(is_over, 1.0, chances / jnp.where(is_over, 1.0, left))


def chances_of(leaving: ByPeriod) -> tuple[ByPeriod, ByPeriod]:
    """From those, the chance of 1, 2, ... periods, and that of at least so many."""

    def after(staying: Value, chance: Value) -> tuple[Value, tuple[Value, Value]]:
        return staying * (1 - chance), (staying * chance, staying)

    return lax.scan(after, jnp.ones_like(leaving[0]), leaving)[1]


def growth_per_period(R: Float[Array, "*groups"], chances: ByPeriod) -> Float[Array, "*groups"]:
    """The root `r` of `R * sum(chances[s] * exp(-r * s)) = 1`, by Newton's method on its logarithm, which is convex."""
    lags = _down(np.arange(1.0, len(chances) + 1), chances.ndim - 1)

    def closer(r: Value, R: Value, chances: ByPeriod) -> Value:
        powers = jnp.where(chances > 0, -r * lags, -jnp.inf)
        most = lax.stop_gradient(powers.max(0))
        terms = chances * jnp.exp(jnp.minimum(-r * lags - most, 30.0))
        return r + (jnp.log(R * terms.sum(0)) + most) * terms.sum(0) / (lags * terms).sum(0)

    def is_far(now: tuple[Value, Value, Value]) -> Value:
        return (now[0] < _TURNS) & (jnp.abs(now[1] - now[2]) > _NEAR * jnp.abs(now[1])).any()

    held = lax.stop_gradient((R, chances))
    first = jnp.log(held[0]) / (lags * held[1]).sum(0)
    r = lax.while_loop(is_far, lambda now: (now[0] + 1, closer(now[1], *held), now[1]), (0, first, 0 * first))[1]
    # At the root, each further turn gives one more order of derivatives.
    return closer(closer(r, R, chances), R, chances)
