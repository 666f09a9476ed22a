"""Draws for single agents: from a distribution, among shares, and a keyed shuffle that needs no memory."""

import math
from typing import Any

import numpy as np

from ..backend.native import generator
from ..backend.native.draws import POISSON_TRIALS
from ..backend.native.intrinsics import as_word, called, compiled, floats, inlined
from ..backend.native.samplers import binomial_quantile, gamma_draw, normal_quantile
from .agent_memory import (
    child,
    distribution_at,
    exponential,
    group_of,
    item,
    kept,
    seed_of,
    size_of,
    uniform,
    update_at,
    value,
)
from .interpreter import quickly, refuse, work_out
from .layout import NONE

CONSTANT, NORMAL, LOGNORMAL, GAMMA, WEIBULL, UNIFORM, BETA, POISSON, NBINOM, BINOM, CHOICE = range(11)
_ROUNDS, _LEAST_BITS = 6, 8


@compiled
def poisson(mean: float, u: float) -> float:
    return binomial_quantile(POISSON_TRIALS, mean / POISSON_TRIALS, u)


@compiled
def _standard(family: int, a: float, b: float, seed: Any) -> float:
    u = uniform(seed, 0)
    if family == WEIBULL:
        return b * exponential(u) if a == 1 else b * exponential(u) ** (1 / a)
    if family in (NORMAL, LOGNORMAL):
        normal = a + b * normal_quantile(u)
        return normal if family == NORMAL else math.exp(normal)
    if family in (GAMMA, BETA, NBINOM):
        gamma = gamma_draw(a, child(seed, 1))
        if family == BETA:
            return gamma / (gamma + gamma_draw(b, child(seed, 2)) + 1e-300)
        return gamma * b if family == GAMMA else poisson(gamma * b / a, u)
    if family == UNIFORM:
        return a + b * u
    if family == POISSON:
        return poisson(a, u)
    return binomial_quantile(np.floor(a + 0.5), b, u) if family == BINOM else a


@called
def draw(world: Any, distribution_offset: int, agent: int, group: int, seed: Any) -> float:
    """Perhaps infinite. Unless the law is signed, a draw below zero, as of a normal, is taken as zero."""
    dist = distribution_at(world, distribution_offset)
    if dist.family == CHOICE:
        left, index = uniform(seed, 0), 0
        while index < dist.count - 1 and left >= value(world, dist.first, 2 * index + 1):
            left, index = left - value(world, dist.first, 2 * index + 1), index + 1
        drawn = value(world, dist.first, 2 * index)
    else:
        first, second = quickly(world, dist.first, agent, group), quickly(world, dist.second, agent, group)
        drawn = _standard(dist.family, first, second, seed)
    scale = quickly(world, dist.scale, agent, group)
    if math.isnan(drawn) or not scale >= 0:
        refuse(world, dist.scale)
        return 0.0
    return math.inf if scale == math.inf else (drawn if dist.is_signed else max(drawn, 0.0)) * scale


@called
def update_column(world: Any, offset: int, agent: int, step: int) -> None:
    """Set an agent's entry in a column."""
    record, group = update_at(world, offset), group_of(world, agent)
    if record.dist == NONE:
        entry = work_out(world, record.formula, agent, group)
    else:
        seed = child(seed_of(world, offset, step), agent)
        if world.is_exact and step >= 0:
            # It may be drawn more than once in a step.
            seed = child(seed, -1 - int((world.now - step) * 2.0**52))
        entry = draw(world, record.dist, agent, group, seed)
    if math.isnan(entry):
        refuse(world, record.formula)
    floats(kept(world, record.values_at))[agent] = entry


@inlined
def update_columns(world: Any, updates: int, agent: int, step: int) -> None:
    for i in range(size_of(world, updates)):
        update_column(world, item(world, updates, i), agent, step)


@inlined
def rounded(number: float, u: float) -> int:
    """Up or down at random, so that the mean is kept. What is very large, or infinite, is simply never reached."""
    return int(min(number + u, 2.0**30))


@compiled
def shuffled(seed: Any, size: int, index: int, way: int) -> int:
    """Where a random permutation of `size` things sends `index`; with `way` at -1, where it came from.

    It is a Feistel network on the next power of two, applied again until it lands in range.
    """
    bits = _LEAST_BITS
    while 1 << bits < size:
        bits += 1
    low_bits = bits >> 1
    low_mask, high_mask = (1 << low_bits) - 1, (1 << (bits - low_bits)) - 1
    while True:
        low, high = index & low_mask, index >> low_bits
        for turn in range(_ROUNDS):
            number = turn if way > 0 else _ROUNDS - 1 - turn
            if number & 1:
                low ^= as_word(generator.child(seed, np.uint64(high * _ROUNDS + number))) & low_mask
            else:
                high ^= as_word(generator.child(seed, np.uint64(low * _ROUNDS + number))) & high_mask
        index = high << low_bits | low
        if index < size:
            return index
