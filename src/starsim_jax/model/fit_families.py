"""The families of distributions that serve only as priors and likelihoods."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from ..backend.arrays import Value
from .families import Binomial, Family, Normal, log_choose, log_gamma, log_rising, xlogy
from .tails import both_tails, log_tail_from


class StudentT(Family):
    name = "student_t"
    support = (-math.inf, math.inf)
    is_for_fits = True

    def __init__(self, df: Value, mean: Value, scale: Value) -> None:
        self.df, self.mean, self.scale = df, mean, scale

    @property
    def spread(self) -> Value:
        return self.scale + 0 * self.df

    def _log_normaliser(self) -> Value:
        return log_rising(0.5, self.df / 2) - math.log(2 * math.pi) / 2

    def logpdf(self, x: Value) -> Value:
        falling = (self.df + 1) / 2 * jnp.log1p(((x - self.mean) / self.scale) ** 2 / self.df)
        return self._log_normaliser() - jnp.log(self.scale) - falling

    def log_tails(self, x: Value) -> tuple[Value, Value]:
        # In `asinh(t / sqrt(df))`, the density is a power of cosh, and so is log-concave.
        df, t = self.df, (x - self.mean) / self.scale
        start = jnp.arcsinh(jnp.where(t > 0, t, -t) / jnp.sqrt(df))
        reach = 1 / (df * jnp.tanh(start) + jnp.sqrt(df) / jnp.cosh(start))
        tail = log_tail_from(lambda y: -df * (y + jnp.log1p(jnp.expm1(-2 * y) / 2)), start, reach)
        return both_tails(tail + self._log_normaliser() + jnp.log(df) / 2, t > 0)

    def cdf(self, x: Value) -> Value:
        return jnp.exp(self.log_tails(x)[0])

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.asarray(self.mean) + np.asarray(self.scale) * rng.standard_t(self.df, shape)


class TruncatedNormal(Family):
    """`mean` and `spread` are those of the normal, before it is cut."""

    name = "truncnorm"
    support = (-math.inf, math.inf)
    is_for_fits = True

    def __init__(self, mean: Value, std: Value, low: Value = -math.inf, high: Value = math.inf) -> None:
        self.mean, self.whole, self.support = mean, Normal(mean, std), (low, high)

    @property
    def spread(self) -> Value:
        return self.whole.std

    def logpdf(self, x: Value) -> Value:
        is_inside = (x >= self.support[0]) & (x <= self.support[1])
        return jnp.where(is_inside, self.whole.logpdf(x) - self.whole.log_between(*self.support), -jnp.inf)

    def log_between(self, low: Value, high: Value) -> Value:
        low, high = jnp.maximum(low, self.support[0]), jnp.minimum(high, self.support[1])
        share = self.whole.log_between(low, high) - self.whole.log_between(*self.support)
        return jnp.where(low < high, share, -jnp.inf)

    def cdf(self, x: Value) -> Value:
        return jnp.exp(self.log_between(-math.inf, x))

    def from_normal(self, z: Value) -> Value:
        (low, high), whole = self.support, self.whole
        ends = (-math.inf, low), (high, math.inf), (low, high)
        under, over, inside = (jnp.where(a < b, jnp.exp(whole.log_between(a, b)), 0.0) for a, b in ends)
        # Each half is found from its own tail, which keeps its digits.
        below, above = under + special.ndtr(z) * inside, over + special.ndtr(-z) * inside
        score = special.ndtri(jnp.where(below < above, below, above))
        return jnp.clip(whole.from_normal(jnp.where(below < above, score, -score)), low, high)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        from scipy import stats

        mean, std, low, high = map(np.asarray, (self.mean, self.whole.std, *self.support))
        return stats.truncnorm.ppf(rng.random(shape), (low - mean) / std, (high - mean) / std, mean, std)


class BetaBinomial(Binomial):
    name = "betabinom"
    is_for_fits = True

    def __init__(self, n: Value, p: Value, concentration: Value) -> None:
        super().__init__(n, p)
        self.concentration, self.a, self.b = concentration, p * concentration, (1 - p) * concentration
        self.variance = self.variance * (concentration + n) / (concentration + 1)

    def logpdf(self, x: Value) -> Value:
        logs = log_choose(self.n, x) - log_rising(self.n, self.concentration)
        for count, chance, shape in ((x, self.p, self.a), (self.n - x, 1 - self.p, self.b)):
            logs += xlogy(count, chance) + log_rising(count, jnp.where((count > 0) & (shape > 0), shape, 1.0))
        return jnp.where((self.p <= 1) & (x <= self.n), logs, -jnp.inf)

    @property
    def mode(self) -> Value:
        is_peaked = (self.a > 1) & (self.b > 1)
        peak = (self.n + 1) * (self.a - 1) / jnp.where(is_peaked, self.concentration - 2, 1.0)
        return jnp.where(is_peaked, jnp.minimum(jnp.floor(peak), self.n), self.n * (self.a > self.b))

    def odds_of_next(self, count: Value) -> tuple[Value, Value]:
        left = jnp.where(count + 1 <= self.n, self.n - count, 0.0)
        return left * (count + self.a), (count + 1) * (jnp.maximum(left - 1, 0) + self.b)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        a, b = (np.maximum(each, 1e-300) for each in (self.a, self.b))
        return rng.binomial(np.round(self.n).astype(int), rng.beta(a, b, shape))


class Dirichlet(Family):
    """Shares that add to 1 along the last axis."""

    name = "dirichlet"
    support = (0.0, 1.0)
    is_for_fits = True

    def __init__(self, concentration: Value) -> None:
        self.concentration = concentration

    def logpdf(self, x: Value) -> Value:
        each = self.concentration + jnp.zeros_like(x)
        return log_gamma(each.sum(-1)) + ((each - 1) * jnp.log(x) - log_gamma(each)).sum(-1)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        # By logarithms, since a gamma of small shape underflows.
        each = np.asarray(self.concentration)
        logs = np.log(rng.gamma(each + 1, size=shape)) - rng.exponential(size=shape) / each
        weights = np.exp(logs - logs.max(-1, keepdims=True))
        return np.clip(weights / weights.sum(-1, keepdims=True), 1e-300, np.nextafter(1, 0))


class NumPyro(Family):
    """A distribution of NumPyro's, whose arguments are all numbers."""

    name = "NumPyro"
    is_for_fits = True

    def __init__(self, given: Any) -> None:
        self.given, limits = given, limits_of(given)
        self.support = getattr(limits, "lower_bound", -math.inf), getattr(limits, "upper_bound", math.inf)

    @property
    def spread(self) -> Value:
        try:
            variance = np.asarray(self.given.variance)
        except NotImplementedError:
            variance = np.ones(())
        return np.broadcast_to(np.sqrt(np.where(np.isfinite(variance), variance, 1.0)), self.given.shape())

    def logpdf(self, x: Value) -> Value:
        return self.given.log_prob(x)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        many = self.given.expand(shape[: len(shape) - len(self.given.event_shape)])
        return np.asarray(many.sample(jax.random.key(rng.integers(2**31))))


def limits_of(given: Any) -> Any:
    """The constraint of NumPyro's on each element of a distribution's values."""
    limits = given.support
    while hasattr(limits, "base_constraint"):
        limits = limits.base_constraint
    return limits
