"""A loss that NumPy code can call."""

from collections.abc import Callable

import jax
import numpy as np

from ..arrays import Value


def numpy_loss(loss: Callable[[Value], Value], example: Value) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """The loss and its gradient, compiled once. Where either is not finite, the loss is infinite."""
    compiled = jax.jit(jax.value_and_grad(loss)).lower(example).compile()

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = (np.asarray(each, float) for each in compiled(np.asarray(x, example.dtype)))
        return (float(value), gradient) if np.isfinite(value) and np.isfinite(gradient).all() else (np.inf, 0 * x)

    return evaluate
