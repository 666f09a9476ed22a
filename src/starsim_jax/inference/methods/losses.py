"""A loss that NumPy code can call."""

from collections.abc import Callable

import jax
import numpy as np

from ...arrays import Value
from ..density import LogDensity
from ..posterior import Observations

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


def loss_of(density: LogDensity, priors: bool, jacobian: bool = False) -> Callable[[Value, Observations], Value]:
    """Minus the log posterior. Without the Jacobian, the best point does not depend on the bounds."""

    def loss(x: Value, observations: Observations) -> Value:
        fit, log_prior, log_jacobian = density.terms(x, observations)
        return -(fit + (log_prior if priors and density.has_likelihood else 0) + (log_jacobian if jacobian else 0))

    return loss


def numpy_loss(density: LogDensity, priors: bool, jacobian: bool = False) -> Loss:
    """The loss and its gradient, compiled once. Where either is not finite, the loss is infinite."""
    example, observations = density.initial, jax.device_put(density.observations)
    both = jax.value_and_grad(loss_of(density, priors, jacobian))
    compiled = density.once(("loss", priors, jacobian), lambda: density.jit(both).compiler(example, observations)())

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = (np.asarray(each, float) for each in compiled(np.asarray(x, example.dtype), observations))
        return (float(value), gradient) if np.isfinite(value) and np.isfinite(gradient).all() else (np.inf, 0 * x)

    return evaluate
