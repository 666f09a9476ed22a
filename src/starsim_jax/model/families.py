"""The mathematics of each family of distributions, on numbers. `distributions.py` declares them."""

import functools
import math
from collections.abc import Iterable
from typing import Any, ClassVar, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from ..backend.arrays import Value, namespace
from ..backend.elementwise import elementwise
from .tails import both_tails, log_complement, log_tail_from

# The terms of Stirling's series in odd powers of 1 / z. At 8, the next is under 1e-15.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


class Family:
    """One distribution, built from the arguments that the user gave."""

    name: ClassVar[str]
    support: tuple[Value, Value] = (0.0, math.inf)
    is_count: ClassVar[bool] = False
    # Whether it serves only as a prior or a likelihood.
    is_for_fits: ClassVar[bool] = False
    mean: Value
    variance: Value

    @classmethod
    def of(cls, names: Iterable[str], args: Iterable[Value]) -> Any:
        return cls(**dict(zip(names, args, strict=True)))

    def _lacks(self, what: str) -> NoReturn:
        raise ValueError(f"ss.{self.name} has no {what}, so it cannot be used here.")

    @property
    def stages(self) -> Value:
        """The number of Erlang stages with the same mean and variance, before rounding."""
        return self.mean**2 / self.variance

    @property
    def spread(self) -> Value:
        """Its standard deviation or, if that may be infinite, another measure of its width."""
        return namespace(self.variance).sqrt(self.variance)

    def logpdf(self, x: Value) -> Value:
        self._lacks("density")

    def log_tails(self, x: Value) -> tuple[Value, Value]:
        """The logs of the chances of a value below `x` and of one above, inside the support."""
        self._lacks("chance of an interval")

    def log_between(self, low: Value, high: Value) -> Value:
        """The log of the chance of a value from `low` to `high`, either of which may be infinite."""
        has_low, has_high = (low > self.support[0]) & (low < math.inf), abs(high) < math.inf
        under_low, over_low = self.log_tails(jnp.where(has_low, low, 1.0))
        under_high, over_high = self.log_tails(jnp.where(has_high, high, 1.0))
        from_below = under_high + log_complement(under_low - under_high)
        from_above = over_low + log_complement(over_high - over_low)
        inside = jnp.where(under_high < over_low, from_below, from_above)
        return jnp.where(has_low, jnp.where(has_high, inside, over_low), jnp.where(has_high, under_high, 0.0))

    def cdf(self, x: Value) -> Value:
        self._lacks("distribution function here")

    @property
    def mode(self) -> Value:
        """The likeliest count."""
        self._lacks("likeliest count")

    def odds_of_next(self, count: Value) -> tuple[Value, Value]:
        """Two numbers in the ratio of the chance of `count + 1` to that of `count`."""
        self._lacks("chances of counts")

    def from_normal(self, z: Value) -> Value:
        """The quantile at a standard normal's `z`, where that has a closed form."""
        self._lacks("closed-form quantile")

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.asarray(self.from_normal(rng.standard_normal(shape)))


def _positive(x: Value) -> Value:
    # Keeps logarithms, and so gradients, finite where the caller then discards the value.
    return jnp.where(x > 0, x, 1.0)


class Normal(Family):
    name = "normal"
    support = (-math.inf, math.inf)

    def __init__(self, mean: Value, std: Value) -> None:
        self.mean, self.std, self.variance = mean, std, std**2

    def logpdf(self, x: Value) -> Value:
        return -0.5 * ((x - self.mean) / self.std) ** 2 - jnp.log(self.std) - 0.5 * math.log(2 * math.pi)

    def cdf(self, x: Value) -> Value:
        # `ndtr` would work out an erf as well.
        return special.erfc((self.mean - x) * (math.sqrt(0.5) / self.std)) / 2

    def log_tails(self, x: Value) -> tuple[Value, Value]:
        score = (x - self.mean) / self.std
        return both_tails(special.log_ndtr(jnp.where(score > 0, -score, score)), score > 0)

    def from_normal(self, z: Value) -> Value:
        return self.mean + self.std * z


class LogNormal(Family):
    name = "lognormal"

    def __init__(self, mean: Value, std: Value = None, cv: Value = None) -> None:
        xp = namespace(mean, std, cv)
        self.mean, self.variance = mean, (std if cv is None else cv * mean) ** 2
        spread = xp.log1p((std / mean if cv is None else cv) ** 2)
        self.log = Normal(xp.log(mean) - spread / 2, xp.sqrt(spread))

    def logpdf(self, x: Value) -> Value:
        log = jnp.log(_positive(x))
        return jnp.where(x > 0, self.log.logpdf(log) - log, -jnp.inf)

    def cdf(self, x: Value) -> Value:
        return jnp.where(x > 0, self.log.cdf(jnp.log(_positive(x))), 0.0)

    def log_tails(self, x: Value) -> tuple[Value, Value]:
        return self.log.log_tails(jnp.log(x))

    def from_normal(self, z: Value) -> Value:
        log = self.log.from_normal(z)
        return namespace(log).exp(log)


class Gamma(Family):
    name = "gamma"

    def __init__(self, mean: Value = None, std: Value = None, shape: Value = None, scale: Value = None) -> None:
        self.shape = (mean / std) ** 2 if shape is None else shape
        self.mean = shape * scale if mean is None else mean
        self.scale = self.mean / self.shape
        self.variance = self.mean * self.scale

    def logpdf(self, x: Value) -> Value:
        return special.xlogy(self.shape - 1, x / self.scale) - x / self.scale - self._log_normaliser()

    def _log_normaliser(self) -> Value:
        return special.gammaln(self.shape) + jnp.log(self.scale)

    def cdf(self, x: Value) -> Value:
        return jnp.where(x > 0, special.gammainc(self.shape, _positive(x) / self.scale), 0.0)

    def log_tails(self, x: Value) -> tuple[Value, Value]:
        shape, is_small = self.shape, x < self.scale
        small, large = jnp.where(is_small, x / self.scale, 0.5), jnp.where(is_small, 1.0, x / self.scale)
        series = functools.reduce(lambda total, n: 1 + total * small / (shape + n), range(16, 0, -1), 1.0)
        by_series = shape * jnp.log(small) - small + jnp.log(series / shape)
        is_upper, start = ~is_small & (large > shape), jnp.log(large)
        reach = jnp.where(is_upper, 1.0, -1.0) / (abs(large - shape) + jnp.sqrt(large))
        # In the logarithm of the value, the density is log-concave.
        by_integral = log_tail_from(lambda y: shape * y - jnp.exp(jnp.minimum(y, start + 20)), start, reach)
        return both_tails(jnp.where(is_small, by_series, by_integral) - log_gamma(shape), is_upper)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.gamma(self.shape, self.scale, shape)


class Erlang(Gamma):
    name = "erlang"


class Weibull(Family):
    name = "weibull"

    def __init__(self, shape: Value, scale: Value) -> None:
        self.shape, self.scale = shape, scale
        gamma = special.gamma if namespace(shape) is jnp else np.vectorize(lambda x: math.gamma(min(x, 170.0)))
        self.mean = scale * gamma(1 + 1 / shape)
        self.variance = scale**2 * gamma(1 + 2 / shape) - self.mean**2

    def logpdf(self, x: Value) -> Value:
        x = x / self.scale
        return jnp.log(self.shape / self.scale) + special.xlogy(self.shape - 1, x) - x**self.shape

    def cdf(self, x: Value) -> Value:
        return jnp.where(x > 0, -jnp.expm1(-((_positive(x) / self.scale) ** self.shape)), 0.0)

    def log_tails(self, x: Value) -> tuple[Value, Value]:
        return both_tails(-((x / self.scale) ** self.shape), True)

    def from_normal(self, z: Value) -> Value:
        return self.scale * (-special.log_ndtr(-z)) ** (1 / self.shape)


class Exponential(Weibull):
    name = "expon"

    def __init__(self, mean: Value) -> None:
        self.shape, self.scale, self.mean, self.variance = 1.0, mean, mean, mean**2

    def logpdf(self, x: Value) -> Value:
        return -x / self.mean - jnp.log(self.mean)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.exponential(self.mean, shape)


class Uniform(Family):
    name = "uniform"

    def __init__(self, low: Value, high: Value) -> None:
        self.low, self.width, self.support = low, high - low, (low, high)
        self.mean, self.variance = (low + high) / 2, self.width**2 / 12

    def logpdf(self, x: Value) -> Value:
        return jnp.where((x >= self.low) & (x <= self.support[1]), -jnp.log(self.width), -jnp.inf)

    def cdf(self, x: Value) -> Value:
        return jnp.clip((x - self.low) / self.width, 0.0, 1.0)

    def from_normal(self, z: Value) -> Value:
        return self.low + self.width * special.ndtr(z)


class Beta(Family):
    name = "beta_dist"
    support = (0.0, 1.0)

    def __init__(self, mean: Value, std: Value) -> None:
        self.mean, self.variance = mean, std**2
        size = mean * (1 - mean) / std**2 - 1
        self.a, self.b = mean * size, (1 - mean) * size

    def logpdf(self, x: Value) -> Value:
        density = special.xlogy(self.a - 1, x) + special.xlog1py(self.b - 1, -x) - special.betaln(self.a, self.b)
        return jnp.where((self.a > 0) & (self.b > 0), density, -jnp.inf)

    def cdf(self, x: Value) -> Value:
        return special.betainc(self.a, self.b, jnp.clip(x, 0.0, 1.0))

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.beta(self.a, self.b, shape)


class Constant(Family):
    name = "constant"

    def __init__(self, mean: Value) -> None:
        self.mean, self.variance = mean, 0 * mean

    def cdf(self, x: Value) -> Value:
        return 1.0 * (x >= self.mean)


class Choice(Family):
    name = "choice"

    def __init__(self, values: Value, p: Value) -> None:
        self.values, self.p, self.mean = values, p, (values * p).sum()
        self.variance = ((values - self.mean) ** 2 * p).sum()

    def cdf(self, x: Value) -> Value:
        return (self.p * (jnp.asarray(x)[..., None] >= self.values)).sum(-1)


def _for_stirling(z: Value) -> tuple[Value, Value]:
    """A number that is large enough for Stirling's series, and the ratio of its gamma function to that of `z`."""
    is_small = z < 8
    small = jnp.where(is_small, z, 1.0)
    ends = small * (small + 7)
    return z + 8 * is_small, jnp.where(is_small, ends * (ends + 6) * (ends + 10) * (ends + 12), 1.0)


def _series(terms: Iterable[float], x: Value) -> Value:
    return functools.reduce(lambda total, term: total * x + term, reversed(list(terms)))


@jax.custom_jvp
def log_gamma(z: Value) -> Value:
    """The log of the gamma function, or infinity from 0 down.

    `gammaln` and its derivative each take more logarithms, and jax 0.12 cannot put them in a larger kernel.
    """
    large, ratio = _for_stirling(jnp.asarray(z, float))
    logs = (large - 0.5) * jnp.log(large) - large + _series(_STIRLING, large**-2) / large - jnp.log(ratio)
    return jnp.where(z <= 0, jnp.inf, logs + math.log(2 * math.pi) / 2)


@log_gamma.defjvp
def _log_gamma_jvp(primals: tuple[Value], tangents: tuple[Value]) -> tuple[Value, Value]:
    (large, ratio), (_, slope) = jax.jvp(_for_stirling, primals, (jnp.ones_like(primals[0]),))
    series = _series(((2 * k + 1) * term for k, term in enumerate(_STIRLING)), large**-2) * large**-2
    return log_gamma(*primals), (jnp.log(large) - 0.5 / large - series - slope / ratio) * tangents[0]


def log_choose(n: Value, x: Value) -> Value:
    return log_gamma(n + 1) - log_gamma(x + 1) - log_gamma(n - x + 1)


def log_rising(x: Value, n: Value) -> Value:
    """`log(gamma(n + x) / gamma(n) / n^x)`. For a large `n` the gammas cancel, so Stirling's series stands in."""
    is_large = n > 1e4
    small, large = jnp.where(is_large, 1.0, n), jnp.where(is_large, n, 1e4)
    direct = log_gamma(small + x) - log_gamma(small) - x * jnp.log(small)
    series = (large + x - 0.5) * jnp.log1p(x / large) - x - x / (12 * large) / (large + x)
    return jnp.where(is_large, series, direct)


def xlogy(count: Value, mean: Value) -> Value:
    """Unlike `special.xlogy`, this has a finite gradient at (0, 0): an empty group, and no cases in it."""
    return count * jnp.log(jnp.where(count == 0, 1.0, mean))


def _is_single() -> bool:
    """Whether JAX computes in single precision.

    In float32, the usual formulas' terms cancel to nothing but rounding at counts of a million.
    """
    return jnp.result_type(float) == jnp.float32


def _log_poisson(count: Value, mean: Value, excess: Value) -> Value:
    """The log of the Poisson probability of a count.

    It is in Loader's (2000) form, which keeps its digits if `excess`, the mean less the count, does.
    """
    is_large, is_near = count >= 30, abs(excess) < count / 2
    large, small = jnp.where(is_large, count, 30.0), jnp.where(is_large, 0.0, count)
    log_ratio = jnp.where(
        is_near,
        jnp.log1p(jnp.where(is_near, excess, 0.0) / large),
        jnp.log(jnp.where(is_near | ~is_large, 1.0, mean / large)),
    )
    by_stirling = (
        large * log_ratio - excess - jnp.log(2 * math.pi * large) / 2 - (1 / 12 - 1 / (360 * large**2)) / large
    )
    return jnp.where(is_large, by_stirling, xlogy(small, mean) - mean - special.gammaln(small + 1))


def _log_binomial(hits: Value, misses: Value, p: Value, q: Value, excess: Value) -> Value:
    """The log of the binomial probability, as a ratio of Poissons. `excess` is the hits' mean less their number."""
    n = hits + misses
    return _log_poisson(hits, n * p, excess) + _log_poisson(misses, n * q, -excess) - _log_poisson(n, n, 0.0)


class Poisson(Family):
    name = "poisson"
    is_count = True

    def __init__(self, mean: Value) -> None:
        self.mean = self.variance = mean

    def logpdf(self, x: Value, log_factorial: Value = None) -> Value:
        if _is_single():
            return _log_poisson(x, self.mean, self.mean - x)
        return xlogy(x, self.mean) - self.mean - (log_gamma(x + 1) if log_factorial is None else log_factorial)

    @property
    def mode(self) -> Value:
        return jnp.floor(self.mean)

    def odds_of_next(self, count: Value) -> tuple[Value, Value]:
        return self.mean, count + 1

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.poisson(self.mean, shape)


@elementwise
def _log_nbinom(x: Value, log_factorial: Value, mean: Value, n: Value) -> Value:
    return log_rising(x, n) - log_factorial + xlogy(x, mean) - (n + x) * jnp.log1p(mean / n)


class NegativeBinomial(Family):
    name = "nbinom"
    is_count = True

    def __init__(self, mean: Value, n: Value) -> None:
        self.mean, self.n, self.variance = mean, n, mean + mean**2 / n

    def logpdf(self, x: Value, log_factorial: Value = None) -> Value:
        n = self.n
        if _is_single():
            p, q = self.mean / (n + self.mean), n / (n + self.mean)
            return _log_binomial(x, n, p, q, (self.mean - x) * q) - jnp.log1p(x / n)
        return _log_nbinom(x, log_gamma(x + 1) if log_factorial is None else log_factorial, self.mean, n)

    @property
    def mode(self) -> Value:
        return jnp.floor(self.mean * jnp.maximum(1 - 1 / self.n, 0))

    def odds_of_next(self, count: Value) -> tuple[Value, Value]:
        return self.mean / (self.n + self.mean) * (self.n + count), count + 1

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.poisson(rng.gamma(self.n, self.mean / self.n, shape))


class Binomial(Family):
    name = "binom"
    is_count = True

    def __init__(self, n: Value, p: Value) -> None:
        self.n, self.p, self.mean, self.variance = n, p, n * p, n * p * (1 - p)

    def logpdf(self, x: Value) -> Value:
        if _is_single():
            logs = _log_binomial(x, self.n - x, self.p, 1 - self.p, self.mean - x)
            return jnp.where(self.p <= 1, logs, -jnp.inf)
        ways = log_choose(self.n, x)
        return jnp.where(self.p <= 1, ways + xlogy(x, self.p) + xlogy(self.n - x, 1 - self.p), -jnp.inf)

    @property
    def mode(self) -> Value:
        return jnp.floor(jnp.minimum((self.n + 1) * self.p, self.n))

    def odds_of_next(self, count: Value) -> tuple[Value, Value]:
        return self.p * jnp.where(count + 1 <= self.n, self.n - count, 0.0), (1 - self.p) * (count + 1)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.binomial(np.round(self.n).astype(int), np.minimum(self.p, 1), shape)


class Bernoulli(Binomial):
    name = "bernoulli"

    def __init__(self, p: Value) -> None:
        super().__init__(1.0, p)
