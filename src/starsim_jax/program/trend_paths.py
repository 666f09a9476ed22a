"""The paths of trends, from their standard normal steps. Time is the first axis, and no row reads a later step."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax
from jaxtyping import Float

from ..backend.arrays import Value, namespace

Rows = Float[Value, "rows *groups"]


def _recurrence(advance: Callable[[Any, Value], tuple[Value, ...]], first: tuple[Value, ...], steps: Rows) -> Rows:
    """The first element of a state: as it starts, and after each of the steps."""
    xp = namespace(steps, *first)
    if xp is np:
        states = [first]
        for step in steps:
            states.append(advance(states[-1], step))
        return np.stack([state[0] for state in states])

    def scanned(state: Any, step: Value) -> tuple[Any, Value]:
        return (later := advance(state, step)), later[0]

    return xp.concatenate([first[0][None], lax.scan(scanned, first, steps)[1]])


def in_groups(shape: tuple[int, ...], steps: Rows) -> Rows:
    """Each row in another shape."""
    return steps.reshape(len(steps), *shape)


def walk(_: None, steps: Rows) -> Rows:
    """Zero, and then the sum of the steps so far."""
    xp = namespace(steps)
    return xp.concatenate([xp.zeros((1, *steps.shape[1:])), xp.cumsum(steps, 0)])


def autoregression(_: None, steps: Rows, persistence: Value) -> Rows:
    """`x = persistence * x_before + step`, from its stationary law."""
    first = steps[0] / namespace(steps, persistence).sqrt((1 - persistence) * (1 + persistence))
    return _recurrence(lambda state, step: (persistence * state[0] + step,), (first,), steps[1:])


def _matern_noise(gap: Value) -> Value:
    """The variance of a Matérn process `gap` after its value and slope were known: P(Poisson(2 gap) > 2)."""
    xp, x = namespace(gap), 2 * gap
    # The closed form cancels where the gap is small.
    small = xp.minimum(x, 0.3)
    series = small**3 / 6 * (1 + small / 4 * (1 + small / 5 * (1 + small / 6 * (1 + small / 7 * (1 + small / 8)))))
    return xp.where(x < 0.3, xp.exp(-x) * series, 1 - xp.exp(-x) * (1 + x + x**2 / 2))


def matern(_: None, steps: Rows, gap: Value) -> Rows:
    """A Matérn 3/2 process of variance 1, at even times that are `gap * length / sqrt(3)` apart.

    The process and its slope are Markov together, so a Kalman filter gives each value's law given those before it.
    That is the product of the covariance's Cholesky factor and the steps, in linear time.
    """
    xp = namespace(steps, gap)
    decay, noise = xp.exp(-gap), _matern_noise(gap)
    cross, slope_noise = 2 * (gap * decay) ** 2, noise + 4 * gap * decay**2
    keeps, turns, slope_keeps = decay * (1 + gap), decay * gap, decay * (1 - gap)

    def advance(state: tuple[Value, Value, Value], step: Value) -> tuple[Value, Value, Value]:
        value, slope, slope_variance = state
        std = xp.sqrt(turns**2 * slope_variance + noise)
        gain = (turns * slope_keeps * slope_variance + cross) / std
        return (
            keeps * value + turns * slope + std * step,
            slope_keeps * slope - turns * value + gain * step,
            slope_keeps**2 * slope_variance + slope_noise - gain**2,
        )

    first = steps[0] * xp.ones_like(gap)
    return _recurrence(advance, (first, xp.zeros_like(first), xp.ones(xp.shape(gap), first.dtype)), steps[1:])


def window_sum(_: None, values: Rows, weights: Float[Value, "pieces window"]) -> Rows:
    """For each piece, the weighted sum of the rows from its own on."""
    count, window = weights.shape
    weights = weights.reshape(count, window, *[1] * (values.ndim - 1))
    return sum(weights[:, i] * values[i : i + count] for i in range(window))
