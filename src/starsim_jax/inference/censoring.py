"""The likelihood of a count or a measurement that is known only to lie in an interval."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..backend.arrays import Value, share_of
from ..model.families import Family

# Terms added on each side between tests for the end. Intervals no wider than `_UNROLLED` need no loop.
_BLOCK, _UNROLLED = 4, 10

Arguments = dict[str, Value]


def log_chance_between(family: type[Family], arguments: Arguments, least: Value, most: Value, widest: int) -> Value:
    """The log of the chance that each count is from `least` to `most`, which are at most `widest` apart.

    It is the chance of the interval's likeliest count, times the sum of each count's ratio to that. Unlike a
    difference of distribution functions, this keeps its digits in both tails and has a derivative by every argument.
    """
    distribution, least = family(**arguments), jnp.maximum(least, 0.0)
    likeliest = lax.stop_gradient(jnp.clip(distribution.mode, least, most))
    if widest <= _UNROLLED:
        total = _added(distribution, least, most, _first_terms(likeliest), widest)[-1]
    else:
        each = {name: value + jnp.zeros_like(likeliest) for name, value in arguments.items()}
        total = _long_sum(family, each, *map(lax.stop_gradient, (least, most)), likeliest)
    return distribution.logpdf(likeliest) + jnp.log(total)


def _first_terms(likeliest: Value) -> tuple[Value, ...]:
    one = 1 + 0 * likeliest
    return likeliest, likeliest, one, one, one


def _added(distribution: Family, least: Value, most: Value, terms: tuple[Value, ...], steps: int) -> tuple[Value, ...]:
    """`terms` are the lowest and the highest count so far, their ratios to the likeliest, and the sum of all ratios."""
    low, high, below, above, total = terms
    for _ in range(steps):
        upper, lower = distribution.odds_of_next(high)
        above = above * share_of(upper, jnp.where(high < most, lower, 0.0))
        upper, lower = distribution.odds_of_next(low - 1)
        below = below * share_of(lower, jnp.where(low > least, upper, 0.0))
        low, high, total = low - 1, high + 1, total + below + above
    return low, high, below, above, total


def _looped(family: type[Family], arguments: Arguments, least: Value, most: Value, likeliest: Value) -> Value:
    block = functools.partial(_added, family(**arguments), least, most, steps=_BLOCK)

    def is_unfinished(terms: tuple[Value, ...]) -> Value:
        # The terms fall on both sides, so this bounds what is left.
        *_, below, above, total = terms
        return ((abs(below) + abs(above)) * (most - least) > jnp.finfo(total.dtype).eps).any()

    return lax.while_loop(is_unfinished, block, _first_terms(likeliest))[-1]


_long_sum = jax.custom_jvp(_looped, nondiff_argnums=(0,))


@_long_sum.defjvp
def _long_sum_jvp(family: type[Family], primals: Any, tangents: Any) -> tuple[Value, Value]:
    """Each sum has its own arguments, so a forward pass for each gives the derivatives, and no term is stored."""
    (arguments, *bounds), change = primals, 0.0
    for name, value in arguments.items():
        total, derivative = jax.jvp(
            lambda x, name=name: _looped(family, arguments | {name: x}, *bounds), (value,), (1 + 0 * value,)
        )
        change += derivative * tangents[0][name]
    return total, change


def log_chance_measured(family: type[Family], arguments: Arguments, observed: Value, low: Value, high: Value) -> Value:
    """The log density of each measurement or, where it has limits that are not NaN, the log chance of their interval.

    A value outside its limits, as a simulated one may be, is known only to lie on that side of them.
    """
    is_censored, mean = ~jnp.isnan(low), arguments["mean"]
    # Each form is given harmless values where the other is used, so that no NaN reaches the gradient.
    exact = family(**arguments | {"mean": jnp.where(is_censored, 1.0, mean)})
    density = exact.logpdf(jnp.where(is_censored, 1.0, observed))
    low, high = jnp.where(is_censored, low, -jnp.inf), jnp.where(is_censored, high, jnp.inf)
    is_under, is_over = observed < low, observed > high
    low, high = (
        jnp.where(is_under, -jnp.inf, jnp.where(is_over, high, low)),
        jnp.where(is_over, jnp.inf, jnp.where(is_under, low, high)),
    )
    mean = jnp.where(is_censored, mean, 1.0)
    if family.support[0] == 0:
        # Before anyone is infected the model gives 0, where these families have no logarithms.
        mean = jnp.maximum(mean, 1e-12 * jnp.where(jnp.isfinite(high), high, jnp.where(low > 0, low, 1.0)))
    return jnp.where(is_censored, family(**arguments | {"mean": mean}).log_between(low, high), density)


def coarsened(counts: Value, least: Value, widths: Value) -> Value:
    """The least of each count's interval, among intervals laid end to end on both sides of a suppressed cell's.

    Those do not depend on the counts, so the chance of the interval is the exact likelihood of what is kept.
    """
    return counts - (counts - least) % (widths + 1) * (widths > 0)
