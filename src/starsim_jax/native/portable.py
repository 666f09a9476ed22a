"""The samplers of `samplers.py` as JAX code, for accelerators. The same key gives the same draws."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy.special import gammaln, ndtri

from ..arrays import Value
from . import formulas, generator
from .formulas import NEGLIGIBLE, SMALL_VARIANCE


def _each_until(is_going: Any, advance: Any, start: tuple[Value, ...]) -> tuple[Value, ...]:
    """A loop over arrays, in which each element stops by itself."""

    def turn(state: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(jnp.where(is_going(*state), new, old) for new, old in zip(advance(*state), state, strict=True))

    return lax.while_loop(lambda state: is_going(*state).any(), turn, start)


def _counted_up(n: Value, p: Value, u: Value) -> Value:
    odds = p / (1 - p)
    k, _, _ = _each_until(
        lambda k, term, u: (u > term) & ((term > NEGLIGIBLE) | (k < n * p)),
        lambda k, term, u: (k + 1, term * formulas.odds_of_next(k, n, odds), u - term),
        (0 * n, jnp.exp(n * jnp.log1p(-p)), u),
    )
    return jnp.minimum(k, n)


def _by_tail(n: Value, p: Value, u: Value, low: Value, high: Value) -> Value:
    way, wanted, odds = jnp.where(u > 0.5, 1.0, -1.0), jnp.minimum(u, 1 - u), p / (1 - p)
    start = jnp.clip(jnp.where(u > 0.5, low, high), 1, n - 1)
    chance = jnp.where(low < high, jnp.exp(formulas.log_chance(start, n, p, jnp.log, jnp.log1p, gammaln)), 0.0)

    def onward(sign: float, k: Value, term: Value, total: Value) -> tuple[Value, ...]:
        term *= jnp.where(way > 0, formulas.odds_of_next(k, n, odds), 1 / formulas.odds_of_next(k - 1, n, odds))
        return k + way, term, total + sign * term

    _, _, beyond = _each_until(
        lambda _, term, total: term > NEGLIGIBLE * total, functools.partial(onward, 1), (start, chance, 0 * chance)
    )
    k, _, _ = _each_until(
        lambda k, _, total: (total >= wanted) & (k > 0) & (k < n),
        functools.partial(onward, -1),
        (start, chance, beyond),
    )
    return jnp.where(low < high, k, low)


def binomial_quantile(n: Value, p: Value, u: Value) -> Value:
    is_valid, variance = (n > 0) & (n < jnp.inf) & (p >= 0) & (p <= 1), n * p * (1 - p)
    is_large, is_flipped = is_valid & (variance >= SMALL_VARIANCE), p > 0.5
    few = _counted_up(jnp.where(is_valid & ~is_large, n, 0.0), jnp.minimum(p, 1 - p), jnp.where(is_flipped, 1 - u, u))
    low, high = (jnp.where(is_large, jnp.floor(x), 0.0) for x in formulas.quantile_range(n, p, variance**0.5, ndtri(u)))
    draws = jnp.where(is_large, _by_tail(n, p, u, low, high), jnp.where(is_flipped, n - few, few))
    return jnp.where(n == 0, 0.0, jnp.where(is_valid, draws, jnp.nan))


def _seeds(key: Value, moment: Value, addresses: Value, columns: int) -> Value:
    key, moment, addresses = (each.astype(jnp.uint64) for each in (key, moment, addresses))
    rows = generator.child(generator.moment_seed(generator.joined(*key), *moment), generator.joined(*addresses.T))
    return generator.child(rows[:, None], jnp.arange(columns, dtype=jnp.uint64))


def binomial(key: Value, moment: Value, addresses: Value, n: Value, p: Value) -> Value:
    return binomial_quantile(n, p, generator.uniform(_seeds(key, moment, addresses, n.shape[1])))


def gamma(key: Value, moment: Value, addresses: Value, shape: Value) -> Value:
    seeds, is_valid = _seeds(key, moment, addresses, shape.shape[1]), (shape > 0) & (shape < jnp.inf)

    def attempt(index: Value, *_: Value) -> tuple[Value, ...]:
        w, u = (generator.uniform(generator.child(seeds, each)) for each in (index, index + 1))
        value, cube = formulas.gamma_candidate(shape + (shape < 1), ndtri(w))
        return index + 2, value, formulas.is_gamma(shape + (shape < 1), ndtri(w), u, cube, jnp.log)

    start = (jnp.ones_like(seeds), jnp.full_like(shape, jnp.nan), ~is_valid)
    _, value, _ = _each_until(lambda _, __, is_accepted: ~is_accepted, attempt, start)
    return jnp.where(shape >= 1, value, value * generator.uniform(generator.child(seeds, 0 * seeds)) ** (1 / shape))
