"""The samplers of `samplers.py` as JAX functions of single numbers, for accelerators. A key gives the same draws."""

import functools
import math

import jax.numpy as jnp
from jax import lax

from ..arrays import Value
from . import formulas, generator
from .formulas import CENTRE, FAR_TAIL, NEGLIGIBLE, SMALL_VARIANCE, TAIL


def _normal_quantile(u: Value) -> Value:
    """JAX's own is built of operations that differ between its versions, and that a fused kernel may lack."""

    def ratio(polynomials: tuple[tuple[float, ...], ...], x: Value) -> Value:
        above, below = (functools.reduce(lambda total, c: total * x + c, each) for each in polynomials)
        return above / below

    centred, x = u - 0.5, jnp.sqrt(-jnp.log(jnp.minimum(u, 1 - u)))
    tail = jnp.where(x <= 5, ratio(TAIL, x - 1.6), ratio(FAR_TAIL, x - 5))
    return jnp.where(
        abs(centred) <= 0.425, centred * ratio(CENTRE, 0.180625 - centred**2), jnp.where(u < 0.5, -tail, tail)
    )


def _log_gamma(x: Value) -> Value:
    """For x from 0 to 1e18, by Stirling's series 16 further on. A fused kernel has no such function of its own."""
    y, rising = x + 16, math.prod(x + each for each in range(16))
    r = 1 / (y * y)
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / y
    return (y - 0.5) * jnp.log(y) - y + math.log(2 * math.pi) / 2 + series - jnp.log(jnp.minimum(rising, 1e300))


def _counted_up(n: Value, p: Value, u: Value) -> Value:
    odds = p / (1 - p)
    k, _, _ = lax.while_loop(
        lambda now: (now[2] > now[1]) & ((now[1] > NEGLIGIBLE) | (now[0] < n * p)),
        lambda now: (now[0] + 1, now[1] * formulas.odds_of_next(now[0], n, odds), now[2] - now[1]),
        (jnp.zeros_like(n), jnp.exp(n * jnp.log1p(-p)), u),
    )
    return jnp.minimum(k, n)


def _by_tail(n: Value, p: Value, u: Value, low: Value, high: Value) -> Value:
    way, wanted, odds = jnp.where(u > 0.5, 1.0, -1.0), jnp.minimum(u, 1 - u), p / (1 - p)
    start = jnp.clip(jnp.where(u > 0.5, low, high), 1, n - 1)
    # Under vmap this runs for every draw, so those that are not in doubt must end their loops at once.
    chance = jnp.where(low < high, jnp.exp(formulas.log_chance(start, n, p, jnp.log, jnp.log1p, _log_gamma)), 0.0)

    def onward(sign: float, k: Value, term: Value, total: Value) -> tuple[Value, ...]:
        ratio = formulas.odds_of_next(jnp.where(way > 0, k, k - 1), n, odds)
        term *= jnp.where(way > 0, ratio, 1 / ratio)
        return k + way, term, total + sign * term

    _, _, beyond = lax.while_loop(
        lambda now: now[1] > NEGLIGIBLE * now[2], lambda now: onward(1, *now), (start, chance, jnp.zeros_like(chance))
    )
    return lax.while_loop(
        lambda now: (now[2] >= wanted) & (now[0] > 0) & (now[0] < n),
        lambda now: onward(-1, *now),
        (start, chance, beyond),
    )[0]


def _by_expansion(n: Value, p: Value, u: Value, is_large: Value) -> Value:
    bounds = formulas.quantile_range(n, p, jnp.sqrt(n * p * (1 - p)), _normal_quantile(u))
    low, high = (jnp.where(is_large, jnp.floor(each), 0.0) for each in bounds)
    return lax.cond(low < high, lambda: _by_tail(n, p, u, low, high), lambda: low)


def binomial_quantile(n: Value, p: Value, u: Value) -> Value:
    is_valid = (n > 0) & (n < jnp.inf) & (p >= 0) & (p <= 1)
    is_large, is_flipped = is_valid & (n * p * (1 - p) >= SMALL_VARIANCE), p > 0.5

    def by_counting() -> Value:
        few = _counted_up(
            jnp.where(is_valid & ~is_large, n, 0.0), jnp.minimum(p, 1 - p), jnp.where(is_flipped, 1 - u, u)
        )
        return jnp.where(is_flipped, n - few, few)

    draw = lax.cond(is_large, lambda: _by_expansion(n, p, u, is_large), by_counting)
    return jnp.where(n == 0, 0.0, jnp.where(is_valid, draw, jnp.nan))


def seeds(key: Value, moment: Value, addresses: Value, columns: int) -> Value:
    """The seed of each draw, shaped (rows, columns)."""
    key, moment, addresses = (each.astype(jnp.uint64) for each in (key, moment, addresses))
    rows = generator.child(generator.moment_seed(generator.joined(*key), *moment), generator.joined(*addresses.T))
    return generator.child(rows[:, None], jnp.arange(columns, dtype=jnp.uint64))


def binomial(seed: Value, n: Value, p: Value) -> Value:
    return binomial_quantile(n, p, generator.uniform(seed))


def gamma(seed: Value, shape: Value) -> Value:
    def attempt(now: tuple[Value, ...]) -> tuple[Value, ...]:
        w, u = (
            _normal_quantile(generator.uniform(generator.child(seed, now[0]))),
            generator.uniform(generator.child(seed, now[0] + 1)),
        )
        value, cube = formulas.gamma_candidate(shape + (shape < 1), w)
        return now[0] + 2, value, formulas.is_gamma(shape + (shape < 1), w, u, cube, jnp.log)

    start = (jnp.ones_like(seed), jnp.full_like(shape, jnp.nan), ~((shape > 0) & (shape < jnp.inf)))
    value = lax.while_loop(lambda now: ~now[2], attempt, start)[1]
    return jnp.where(
        shape >= 1, value, value * generator.uniform(generator.child(seed, jnp.zeros_like(seed))) ** (1 / shape)
    )
