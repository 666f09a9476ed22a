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
# Wichura's (1988) algorithm AS 241: numerator and denominator, highest power first, in three ranges.
# fmt: off
CENTRE = (
    (2509.0809287301227, 33430.57558358813, 67265.7709270087, 45921.95393154987, 13731.69376550946,
     1971.5909503065513, 133.14166789178438, 3.3871328727963665),
    (5226.495278852854, 28729.085735721943, 39307.89580009271, 21213.794301586597, 5394.196021424751,
     687.1870074920579, 42.31333070160091, 1.0),
)
TAIL = (
    (0.0007745450142783414, 0.022723844989269184, 0.2417807251774506, 1.2704582524523684, 3.6478483247632045,
     5.769497221460691, 4.630337846156546, 1.4234371107496835),
    (1.0507500716444169e-09, 0.0005475938084995345, 0.015198666563616457, 0.14810397642748008, 0.6897673349851,
     1.6763848301838038, 2.053191626637759, 1.0),
)
FAR_TAIL = (
    (2.0103343992922881e-07, 2.7115555687434876e-05, 0.0012426609473880784, 0.026532189526576124,
     0.29656057182850487, 1.7848265399172913, 5.463784911164114, 6.657904643501103),
    (2.0442631033899397e-15, 1.421511758316446e-07, 1.8463183175100548e-05, 0.0007868691311456133,
     0.014875361290850615, 0.1369298809227358, 0.599832206555888, 1.0),
)
# fmt: on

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
