"""L-BFGS as a sequence of points, for a search that ends most of its descents early.

SciPy's takes longer over each step than a small model's gradient does, and keeps a second core spinning in BLAS.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..density import Loss

_MEMORY, _MOST_TRIALS = 30, 25
# A descent has arrived when no slope is steeper than this.
_LEVEL = 1e-2


class Point(NamedTuple):
    """A point with its loss and the loss's gradient."""

    x: Float[np.ndarray, " size"]
    loss: float
    gradient: Float[np.ndarray, " size"]


def _along(loss: Loss, start: Point, direction: np.ndarray) -> Point:
    """A point that meets Wolfe's weak conditions; failing that, one that is lower, or else the start."""
    slope, low, high, length, found = start.gradient @ direction, 0.0, np.inf, 1.0, start
    for _ in range(_MOST_TRIALS):
        x = start.x + length * direction
        trial = Point(x, *loss(x))
        if trial.loss < start.loss + 1e-4 * length * slope:
            found, low = trial, length
            if trial.gradient @ direction >= 0.9 * slope:
                break
            length = min(4 * length, (low + high) / 2)
        elif low or -length * slope < 1e-8:
            break
        else:
            # The lowest point of the parabola through what is known.
            high, excess = length, trial.loss - start.loss - length * slope
            length *= np.clip(-length * slope / (2 * excess), 0.1, 0.5)
    return found


def downhill(loss: Loss, start: np.ndarray) -> Iterator[Point]:
    """The start, and then each lower point, until the ground is level or no step gains anything."""
    here, history = Point(start, *loss(start)), deque[tuple[np.ndarray, np.ndarray, float]](maxlen=_MEMORY)
    yield here
    while abs(here.gradient).max() > _LEVEL:
        direction, shares = -here.gradient, []
        for step, change, product in reversed(history):
            shares.append(step @ direction / product)
            direction -= shares[-1] * change
        if history:
            direction *= history[-1][2] / (history[-1][1] @ history[-1][1])
        else:
            direction /= max(float(np.linalg.norm(direction)), 1)
        for (step, change, product), share in zip(history, reversed(shares), strict=True):
            direction += (share - change @ direction / product) * step
        if (there := _along(loss, here, direction)) is here:
            if not history:
                return
            history.clear()
            continue
        step, change = there.x - here.x, there.gradient - here.gradient
        if step @ change > 0:
            history.append((step, change, step @ change))
        yield (here := there)
