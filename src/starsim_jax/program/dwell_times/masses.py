"""What a distribution gives to each slot of a conveyor, or to each bin of a trait."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special
from jaxtyping import Array, Float
from numpy.polynomial.hermite_e import hermegauss
from numpy.polynomial.legendre import leggauss

from ...backend.arrays import Value
from ...model import families
from ...model.timeline import ON_POINT
from ..shapes import ByGroup

# Times from e^-14 to e^9 means, evenly in their logarithm, where the trapezoid rule converges very fast.
_MEANS = np.exp(np.linspace(-14, 9, 600))
# The stages that stand for a conveyor in R0, and how many of them pass in its mean.
MATCHED_STAGES, MATCHED_STAGE_RATE = 10, 4.0


class _Poisson(families.Poisson):
    def cdf(self, x: Value) -> Value:
        return special.gammaincc(_whole(x) + 1, self.mean)


class _NegativeBinomial(families.NegativeBinomial):
    def cdf(self, x: Value) -> Value:
        return special.betainc(self.n, _whole(x) + 1, self.n / (self.n + self.mean))


class _Binomial(families.Binomial):
    def cdf(self, x: Value) -> Value:
        return jnp.where(x < self.n, special.betainc(jnp.maximum(self.n - _whole(x), 1), _whole(x) + 1, 1 - self.p), 1)


class _Bernoulli(families.Bernoulli, _Binomial):
    pass


def _whole(x: Value) -> Value:
    return lax.stop_gradient(jnp.floor(x))


def with_cdf(family: type[families.Family]) -> type[families.Family]:
    """The family with a distribution function, from zero up. Counts lack one, so that no conveyor takes them."""
    counts = {
        families.Poisson: _Poisson,
        families.NegativeBinomial: _NegativeBinomial,
        families.Binomial: _Binomial,
        families.Bernoulli: _Bernoulli,
    }
    return counts.get(family, family)


def _family(data: tuple[Any, ...], args: tuple[Value, ...]) -> Any:
    return data[0].of(data[1], args)


def _down(values: np.ndarray, rank: int) -> np.ndarray:
    return values.reshape((-1,) + (1,) * rank)


def fixed_leaving(data: tuple[int, int], steps: ByGroup) -> Float[Array, "slots *groups"]:
    """The chance of being due after 1, 2, ... steps, for those not due before. A fraction is rounded at random."""
    slots, rank = data
    whole = jnp.floor(steps + ON_POINT)
    extra, stayed = steps - whole, _down(np.arange(1, slots + 1), rank)
    extra = jnp.where(extra < ON_POINT, extra - lax.stop_gradient(extra), extra)
    return jnp.where(stayed == slots, 1.0, jnp.where(stayed == whole, 1 - extra, 1.0 * (stayed > whole)))


def exact_leaving(
    data: tuple[Any, tuple[str, ...], int, int], step: Value, *args: Value
) -> Float[Array, "slots *groups"]:
    """The chance of being due after 0, 1, ... steps, if not before, for a dwell time rounded to the nearest step.

    Rounding, and arriving and leaving anywhere in a step, add a quarter of a squared step to the variance. Moving an
    eighth of the difference between neighbouring slots to the fuller one takes that away again.
    """
    stayed, dist = _down(np.arange(data[2] + 1), data[3]), _family(data, args)
    left = 1 - dist.cdf(_down(np.arange(data[2] + 2) + 0.5, data[3]) * step)
    shares, left = -jnp.diff(left, axis=0, prepend=1.0), left[:-1]
    if dist.name != "choice":
        most = jnp.maximum(jnp.minimum(shares[:-1], shares[1:]), 0) / 3
        left += jnp.clip((shares[1:] - shares[:-1]) / 8, -most, most)
    before = jnp.concatenate([jnp.ones_like(left[:1]), left[:-1]])
    is_last = (before < 1e-12) | (stayed == data[2])
    return jnp.where(is_last, 1.0, 1 - left / jnp.where(is_last, 1.0, before))


def hazard_within_step(_: None, chance: Value) -> Value:
    """The hazard, times the step, at which this share of those who arrive evenly over a step leave before it ends."""
    is_small = chance < 1e-4
    share = jnp.where(is_small, 0.5, chance)
    hazard = share * (2 - share) / (1 - share)
    for _turn in range(5):
        hazard -= ((1 - share) * hazard + jnp.expm1(-hazard)) / (1 - share - jnp.exp(-hazard))
    return jnp.where(is_small, chance * (2 + 4 / 3 * chance), hazard)


def mean_stay(data: tuple[Any, tuple[str, ...], int], hazard: Value, mean: Value, scale: Value, *args: Value) -> Value:
    """The mean of a dwell time that a constant hazard can cut short."""
    if data[0].name == "constant":
        cut = hazard * mean
        return mean * jnp.where(cut < 1e-8, 1 - cut / 2, -jnp.expm1(-cut) / jnp.where(cut < 1e-8, 1.0, cut))
    dist, times = _family(data, args), _down(_MEANS, data[2]) * mean
    weights = times * (1 - dist.cdf(times / scale))
    if not _is_bounded(dist):
        # A negative time is taken as none.
        mean = mean + (times * dist.cdf(-times / scale)).sum(0) * math.log(_MEANS[1] / _MEANS[0])
    return mean * (weights * jnp.exp(-hazard * times)).sum(0) / weights.sum(0)


def matched_weights(
    data: tuple[Any, tuple[str, ...], int], mean: Value, scale: Value, *args: Value
) -> Float[Array, "stages *groups"]:
    """Weights on the stages of an Erlang chain, with which its mean stay under any hazard is the dwell time's.

    With u = rate / (rate + hazard), the chain's is u / rate times a polynomial in u, whose coefficient j is the weight
    that passes more than j stages. Matching at Chebyshev points is good to about 1e-4 for a shape of 2 or more.
    """
    points, stage_rate = (1 - np.cos(np.linspace(0, np.pi, MATCHED_STAGES))) / 2, MATCHED_STAGE_RATE / mean
    stays = jax.vmap(lambda u: mean_stay(data, stage_rate * (1 / u - 1), mean, scale, *args) * stage_rate / u)(
        points[1:]
    )
    values = jnp.concatenate([jnp.ones_like(stays[:1]), stays])
    passing = jnp.tensordot(np.linalg.inv(np.vander(points)), values, 1)
    weights = jnp.diff(passing, axis=0, prepend=0.0)
    return weights.reshape(weights.shape + (1,) * (data[2] + 1 - weights.ndim))


def _is_bounded(dist: Any) -> bool:
    return not (isinstance(dist.support[0], float) and math.isinf(dist.support[0]))


def bins(data: tuple[Any, tuple[str, ...], tuple[float, ...]], *args: Value) -> Float[Array, "2 bins"]:
    """The share below, between and above some cuts; and the mean within each of those bins."""
    dist, cuts = _family(data, args), np.array(data[2], float)
    lowest = jnp.minimum(dist.support[0] if _is_bounded(dist) else dist.mean - 10 * jnp.sqrt(dist.variance), cuts[0])
    edges, (offsets, weights) = jnp.append(lowest, cuts), leggauss(64)
    below, widths = dist.cdf(edges), jnp.diff(edges)
    areas = widths * (dist.cdf(edges[:-1, None] + widths[:, None] * (offsets + 1) / 2) @ weights) / 2
    parts, shares = jnp.diff(edges * below) - areas, jnp.diff(jnp.append(below, 1.0))
    is_empty = shares < 1e-12
    means = jnp.append(parts, dist.mean - parts.sum()) / jnp.where(is_empty, 1.0, shares)
    return jnp.stack([shares, jnp.where(is_empty, jnp.maximum(edges, 0), means)])


def escape(data: tuple[Any, tuple[str, ...]], hazard: Value, *args: Value) -> Value:
    """The chance of escaping a hazard for a time that has this distribution: its Laplace transform."""
    dist = _family(data, args)
    if dist.name == "constant":
        return jnp.exp(-hazard * dist.mean)
    if dist.name in ("expon", "gamma", "erlang"):
        return jnp.exp(-dist.shape * jnp.log1p(hazard * dist.scale))
    rank = len(np.broadcast_shapes(*map(np.shape, (hazard, dist.mean))))
    if dist.name == "choice":
        times, weights = dist.values.reshape((-1,) + (1,) * rank), dist.p.reshape((-1,) + (1,) * rank)
    else:
        normals, weights = (_down(each, rank) for each in hermegauss(48))
        times, weights = jnp.maximum(dist.from_normal(normals), 0.0), weights / weights.sum()
    return (weights * jnp.exp(-hazard * times)).sum(0)
