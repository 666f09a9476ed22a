"""The arithmetic of the samplers, which the Numba and the JAX versions share."""

import math
from collections.abc import Callable
from typing import Any

# Below this variance, adding up chances from zero is quicker than the expansion, which would often be in doubt.
SMALL_VARIANCE = 12.0
# A term this much smaller than a sum cannot change it.
NEGLIGIBLE = 1e-17
# Past this spread a draw may be off by one through rounding: summing a tail would take too long.
_ROUNDING_ONLY = 1e6
_HALF_LOG_2PI = math.log(2 * math.pi) / 2

Function = Callable[[Any], Any]


def quantile_range(n: Any, p: Any, std: Any, w: Any) -> tuple[Any, Any]:
    """Bounds whose floors enclose a binomial's quantile, from the normal's quantile `w`.

    The expansion and its error are of the form that Giles (2016) gives for the Poisson.
    """
    spread, square, inverse = p * (1 - p), w * w, 1 / std
    skew = (2 + 2 * p + (1 - 2 * p) * square) * (1 / 6)
    tails = w * (14 * spread - 2 - (1 + 2 * spread) * square) * (1 / 72) * inverse
    centre = n * p + (std * w + skew + tails)
    margin = (0.05 + square * (0.025 + square * 0.0125)) * inverse * inverse + 1e-15 * centre * (std < _ROUNDING_ONLY)
    return centre - margin, centre + margin


def odds_of_next(k: Any, n: Any, odds: Any) -> Any:
    """The chance of k + 1 over that of k, where `odds` is p / (1 - p)."""
    return odds * (n - k) / (k + 1)


def _stirling_error(x: Any, log: Function, lgamma: Function) -> Any:
    r = 1 / (x * x)
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r / 1680))) / x
    return (x >= 30) * series + (x < 30) * (lgamma(x + 1) - (x + 0.5) * log(x) + x - _HALF_LOG_2PI)


def log_chance(k: Any, n: Any, p: Any, log: Function, log1p: Function, lgamma: Function) -> Any:
    """The binomial's log chance for 0 < k < n, in Loader's (2000) form, which keeps its digits at any n."""
    excess = k - n * p
    deviance = k * log1p(excess / (n * p)) + (n - k) * log1p(-excess / (n * (1 - p)))
    errors = _stirling_error(n, log, lgamma) - _stirling_error(k, log, lgamma) - _stirling_error(n - k, log, lgamma)
    return errors - deviance - log(k * ((n - k) / n)) / 2 - _HALF_LOG_2PI


def gamma_candidate(shape: Any, w: Any) -> tuple[Any, Any]:
    """Marsaglia and Tsang's (2000) candidate for a shape of 1 or more, and the cube that it is in proportion to."""
    root = 1 + w / (9 * shape - 3) ** 0.5
    cube = root * root * root
    return (shape - 1 / 3) * cube, cube


def is_gamma(shape: Any, w: Any, u: Any, cube: Any, log: Function) -> Any:
    """Whether to accept a candidate."""
    return (cube > 0) & (log(u) < w * w / 2 + (shape - 1 / 3) * (1 - cube + log(abs(cube))))
