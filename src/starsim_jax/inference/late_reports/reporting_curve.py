"""The share of one day's events that has been reported after each number of days.

Both dates are whole days. An event falls anywhere in its day, and is known by the end of the day of its report, so
the share at an age of `a` days is the mean of the delay's distribution function from `a` to `a + 1`.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.polynomial import legendre

from ...backend.arrays import Value
from ...model import families
from ...model.delay_sums import delays_in
from ...model.distributions import LOCATIONS, Distribution
from ...model.expressions import Expr
from ...model.summed_family import SumOfDelays
from ...model.units import DAYS_IN, Quantity, Unit
from ..prior_arguments import Reader, value_of

_DAILY = 64
# The ages in days at which the curve is worked out, up to eleven years. The same ones serve any data.
AGES = np.append(np.arange(_DAILY), np.round(_DAILY * 2 ** (np.arange(49) / 8)))
Curve = Float[Value, "ages groups"]


def in_own_unit(delay: Expr, unit: str) -> tuple[Distribution, str]:
    """A delay as a distribution, and the unit of its plain numbers."""
    if isinstance(delay, Quantity) and isinstance(delay.value, Distribution):
        return delay.value, delay.unit.period
    return delay if isinstance(delay, Distribution) else Distribution(families.Constant, ("mean",), (delay,)), unit


@functools.cache
def _quadrature() -> list[tuple[np.ndarray, np.ndarray]]:
    """For stretches of the ages: the times shaped (ages, nodes), and the nodes' weights."""
    rules = []
    for ages, count in ((AGES[:1], 12), (AGES[1:8], 4), (AGES[8:_DAILY], 2), (AGES[_DAILY:], 1)):
        nodes, weights = legendre.leggauss(count)
        nodes, weights = (nodes + 1) / 2, weights / 2
        if not ages[0]:
            # A short delay's distribution function rises steeply from zero.
            nodes, weights = nodes**3, 3 * nodes**2 * weights
        rules.append((ages[:, None] + nodes, weights))
    return rules


def _daily_means(cdf: Callable[[np.ndarray], Value]) -> Curve:
    rules = _quadrature()
    values = cdf(np.concatenate([times.ravel() for times, _ in rules])[:, None])
    parts = jnp.split(values, np.cumsum([times.size for times, _ in rules])[:-1])
    pairs = zip(parts, rules, strict=True)
    return jnp.concatenate([(x.reshape(*times.shape, -1) * weights[:, None]).sum(1) for x, (times, weights) in pairs])


def _in_days(delay: Expr, unit: str, read: Reader) -> tuple[float, families.Family]:
    """The days in a delay's own unit, and its distribution in that unit."""
    distribution, unit = in_own_unit(delay, unit)
    arguments = {
        name: value_of(each, read, Unit("duration", unit) if name in (*LOCATIONS, "std") else None)
        for name, each in distribution.arguments.items()
    }
    return DAYS_IN[unit], distribution.family(**arguments)


def reporting_curve(delay: Expr, unit: str, read: Reader) -> Curve:
    """The curve at `AGES`. `read` gives each parameter as one number, or as one for each group."""
    parts, ends = [_in_days(each, unit, read) for each in delays_in(delay)], AGES[:, None] + 1
    days, family = parts[0] if len(parts) == 1 else (1.0, SumOfDelays(parts))
    if isinstance(family, families.Constant):
        return jnp.clip(ends - days * family.mean, 0.0, 1.0)
    if isinstance(family, families.Choice):
        return (jnp.clip(ends - days * family.values, 0.0, 1.0) * family.p).sum(1, keepdims=True)
    return _daily_means(lambda times: family.cdf(times / days))


def period_weights(ages: np.ndarray, lengths: np.ndarray) -> Float[np.ndarray, "2 periods ages"]:
    """How to read a period's share off the curve, from the days since it ended and its length.

    The first weights are for events that come evenly. The second give what each unit of daily growth adds to that.
    """
    counts = np.maximum(np.round(lengths), 1).astype(int)
    period = np.repeat(np.arange(len(ages)), counts)
    back = (np.arange(len(period)) - np.repeat(counts.cumsum() - counts, counts)) * (lengths / counts)[period]
    after_middle = ((counts - 1) * lengths / counts / 2)[period] - back
    # Nothing is known of a day that is yet to come.
    places = np.interp(ages[period] + back, np.append(-1, AGES), np.arange(len(AGES) + 1))
    lower, weights = np.minimum(places.astype(int), len(AGES) - 1), np.zeros((2, len(ages), len(AGES) + 1))
    for column, part in ((lower, 1 - places + lower), (lower + 1, places - lower)):
        np.add.at(weights[0], (period, column), part / counts[period])
        np.add.at(weights[1], (period, column), part * after_middle / counts[period])
    return weights[..., 1:]
