"""Exact samplers in Numba. The binomial inverts one uniform, so it is monotone in it, at a cost free of the count."""

import math
from typing import Any

import numpy as np

from . import formulas, generator
from .bridge import argument, at_lane, lanes_in, length, result
from .formulas import CENTRE, FAR_TAIL, NEGLIGIBLE, SMALL_VARIANCE, TAIL
from .intrinsics import compiled, compiled_with, floats, halves, is_interrupted, pair

_TILE = 32


@compiled_with(fastmath={"contract"})
def _polynomial(c: tuple[float, ...], x: float) -> float:
    """By Estrin's scheme, whose terms do not wait for each other."""
    square = x * x
    high = (c[0] * x + c[1]) * square + (c[2] * x + c[3])
    return high * (square * square) + ((c[4] * x + c[5]) * square + (c[6] * x + c[7]))


@compiled
def normal_quantile(u: float) -> float:
    centred = u - 0.5
    if abs(centred) <= 0.425:
        x = 0.180625 - centred * centred
        return centred * _polynomial(CENTRE[0], x) / _polynomial(CENTRE[1], x)
    x = math.sqrt(-math.log(min(u, 1 - u)))
    ratio, x = (TAIL, x - 1.6) if x <= 5 else (FAR_TAIL, x - 5)
    return math.copysign(_polynomial(ratio[0], x) / _polynomial(ratio[1], x), centred)


@compiled
def _counted_up(n: float, p: float, u: float) -> float:
    if u <= 1 - n * p:
        return 0.0
    # The series is exact to rounding here, and much quicker.
    log_miss = -p * (1 + p * (1 / 2 + p * (1 / 3 + p / 4))) if p < 1e-4 else math.log1p(-p)
    k, term, odds = 0.0, math.exp(n * log_miss), p / (1 - p)
    while u > term and (term > NEGLIGIBLE or k < n * p):
        u -= term
        term *= formulas.odds_of_next(k, n, odds)
        k += 1
    return min(k, n)


@compiled
def _outward(k: float, n: float, odds: float, way: float) -> float:
    return formulas.odds_of_next(k, n, odds) if way > 0 else 1 / formulas.odds_of_next(k - 1, n, odds)


@compiled
def _by_tail(n: float, p: float, u: float, low: float, high: float) -> float:
    """The quantile between `low` and `high`, from the sum of the chances in the nearer tail."""
    way, wanted, k = (1.0, 1 - u, low) if u > 0.5 else (-1.0, u, high)
    k, odds = min(max(k, 1.0), n - 1), p / (1 - p)
    chance = math.exp(formulas.log_chance(k, n, p, math.log, math.log1p, math.lgamma))
    beyond, term, j = 0.0, chance, k
    while term > NEGLIGIBLE * beyond:
        term *= _outward(j, n, odds, way)
        beyond += term
        j += way
    while beyond >= wanted and 0 < k < n:
        chance *= _outward(k, n, odds, way)
        beyond -= chance
        k += way
    return k


@compiled
def binomial_quantile(n: float, p: float, u: float) -> float:
    """NaN unless `n` is zero, or it is finite and `p` is a chance."""
    if n == 0:
        return 0.0
    if not (0 < n < math.inf and 0 <= p <= 1):
        return math.nan
    variance = n * p * (1 - p)
    if variance < SMALL_VARIANCE:
        return _counted_up(n, p, u) if p <= 0.5 else n - _counted_up(n, 1 - p, 1 - u)
    low, high = formulas.quantile_range(n, p, math.sqrt(variance), normal_quantile(u))
    low, high = np.floor(low), np.floor(high)
    return low if low == high else _by_tail(n, p, u, low, high)


@compiled
def gamma_draw(shape: float, seed: Any) -> float:
    if not 0 < shape < math.inf:
        return math.nan
    index, is_accepted, value = np.uint64(1), False, 0.0
    while not is_accepted:
        w = normal_quantile(generator.uniform(generator.child(seed, index)))
        u = generator.uniform(generator.child(seed, index + np.uint64(1)))
        value, cube = formulas.gamma_candidate(shape + (shape < 1), w)
        # Marsaglia and Tsang's squeeze, which spares nine draws in ten the logarithms.
        is_accepted = u < 1 - 0.0331 * w * w * w * w or formulas.is_gamma(shape + (shape < 1), w, u, cube, math.log)
        index += np.uint64(2)
    return value if shape >= 1 else value * generator.uniform(generator.child(seed, np.uint64(0))) ** (1 / shape)


@compiled
def _streams(frame: int) -> Any:
    """The lanes of the keys, the moments and the rows' addresses."""
    return lanes_in(argument(frame, 0), 4), lanes_in(argument(frame, 1), 4), lanes_in(argument(frame, 2), 4)


@compiled
def _moment_seed(streams: Any, lane: int) -> Any:
    moment = halves(at_lane(streams[1], lane))
    step, part, turn = np.uint64(moment[0]), np.uint64(moment[1]), np.uint64(moment[2])
    return generator.moment_seed(pair(at_lane(streams[0], lane), 0), step, part, turn)


def binomial_kernel(frame: int, first: int, stop: int) -> int:
    """From a key, a moment, each row's address, and `n` and `p` shaped (rows, columns), the draws."""
    rows, columns, is_stopped = length(result(frame, 0), 1), length(result(frame, 0), 2), is_interrupted()
    streams, outputs = _streams(frame), lanes_in(result(frame, 0), 8)
    trials, chances = lanes_in(argument(frame, 3), 8), lanes_in(argument(frame, 4), 8)
    # The uniforms of many lanes first, and then a row at a time, so that neighbouring draws overlap and branch alike.
    for start in range(first, stop, _TILE):
        for lane in range(start, min(start + _TILE, stop)):
            seed, draws = _moment_seed(streams, lane), floats(at_lane(outputs, lane))
            for row in range(rows):
                row_seed = generator.child(seed, pair(at_lane(streams[2], lane), row))
                for column in range(columns):
                    draws[row * columns + column] = generator.uniform(generator.child(row_seed, np.uint64(column)))
        for row in range(rows):
            for lane in range(start, min(start + _TILE, stop)):
                n, p, draws = (
                    floats(at_lane(trials, lane)),
                    floats(at_lane(chances, lane)),
                    floats(at_lane(outputs, lane)),
                )
                for i in range(row * columns, (row + 1) * columns):
                    draws[i] = math.nan if is_stopped else binomial_quantile(n[i], p[i], draws[i])
    return 0


def gamma_kernel(frame: int, first: int, stop: int) -> int:
    """From a key, a moment, each row's address, and shapes in (rows, columns), draws of scale 1."""
    rows, columns = length(result(frame, 0), 1), length(result(frame, 0), 2)
    streams, inputs, outputs = _streams(frame), lanes_in(argument(frame, 3), 8), lanes_in(result(frame, 0), 8)
    for lane in range(first, stop):
        seed, shapes, draws = _moment_seed(streams, lane), floats(at_lane(inputs, lane)), floats(at_lane(outputs, lane))
        for row in range(rows):
            row_seed = generator.child(seed, pair(at_lane(streams[2], lane), row))
            for column in range(columns):
                i = row * columns + column
                draws[i] = gamma_draw(shapes[i], generator.child(row_seed, np.uint64(column)))
    return 0
