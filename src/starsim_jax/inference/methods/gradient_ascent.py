"""Steps up the filter's noisy gradient, with optax."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ...backend.arrays import Value
from ...backend.native.shared import interruptibly
from ...backend.workers import Workers
from ...solvers.gradient_guards import guarded
from ..filtering.posterior_filter import Filter
from ..posterior import Observations, Posterior
from .if2 import starting_parameters


class Ascent(NamedTuple):
    """The state of a stochastic gradient ascent.

    Attributes:
        z: What the optimiser moves, which stands for `origin + root @ z`.
        inner: The optimiser's state.
        trail: Each `z` at which a gradient was found.
        slopes: Those gradients.
        done: The number of steps taken.
    """

    origin: Float[np.ndarray, " size"]
    root: Float[np.ndarray, "size size"]
    z: Float[np.ndarray, " size"]
    inner: list[Value]
    trail: tuple[np.ndarray, ...] = ()
    slopes: tuple[np.ndarray, ...] = ()
    done: int = 0

    @property
    def x(self) -> np.ndarray:
        """The mean over the later half of the steps, which averages out their noise."""
        return self.origin + self.root @ np.mean([*self.trail[(len(self.trail) + 1) // 2 :], self.z], 0)

    @property
    def uphill(self) -> np.ndarray:
        """The way that the later gradients point."""
        return self.root @ np.mean(self.slopes[len(self.slopes) // 2 :] or [0 * self.z], 0)


class ScoreAscent:
    """Stochastic gradient ascent on the filter's estimate of the score.

    The people at the start are whole, so the parameters that set them are `held`.
    """

    def __init__(
        self, particle_filter: Filter, posterior: Posterior, optimiser: Any, priors: bool, discount: float
    ) -> None:
        self.particle_filter, self.posterior, self.optimiser, self.discount = (
            particle_filter,
            posterior,
            optimiser,
            discount,
        )
        self.held = frozenset(starting_parameters(posterior)[0])
        both = jax.value_and_grad(functools.partial(_objective, particle_filter, priors, self.held))
        self._gradient = posterior.jit(both, ("ascent", particle_filter.count, priors))
        self._update = posterior.jit(optimiser.update)

    def at(self, x: np.ndarray, covariance: np.ndarray, is_free: np.ndarray) -> Ascent:
        """The start of an ascent. Raises `CapabilityError` where the gradient would be wrong."""
        model, values = self.particle_filter.model, self.posterior.of_model(self.posterior.transformed(x)[0])
        model, moving = model.at_same_R0(values), {x: y for x, y in values.items() if x not in self.held}
        jax.jvp(lambda each: guarded(model.at_same_R0(each), np.zeros(2, np.uint32)).pars, (moving,), (moving,))
        is_free = is_free & ~self.posterior.space.mask(self.held)
        variances, directions = np.linalg.eigh(covariance * np.outer(is_free, is_free))
        root = is_free[:, None] * (directions * np.sqrt(np.clip(variances, 1e-12, None))) @ directions.T
        z = np.zeros(len(x), self.posterior.initial.dtype)
        return Ascent(x, root, z, self.optimiser.init(z))

    def gradient(self, ascent: Ascent, key: np.ndarray) -> np.ndarray | None:
        """The gradient in `z`, or None where no particle explains the data."""
        x = (ascent.origin + ascent.root @ ascent.z).astype(ascent.z.dtype)
        value, slope = jax.device_get(interruptibly(self._gradient, x, self.posterior.observations, key, self.discount))
        return (slope @ ascent.root).astype(x.dtype) if np.isfinite(value) and np.isfinite(slope).all() else None

    def would_gain(self, ascent: Ascent, steps: int, keys: np.ndarray, workers: Workers) -> bool:
        """Whether the gradient points anywhere, or is steady enough for the steps to settle within the swarm."""
        slopes = [each for each in workers.map(functools.partial(self.gradient, ascent), keys) if each is not None]
        if len(slopes) < 3:
            return False
        mean, variance = np.mean(slopes, 0), np.var(slopes, 0, ddof=1)
        return bool(variance.mean() < steps / 8 or len(slopes) * (mean**2).sum() > 6 * variance.sum())

    def stepped(self, ascent: Ascent, key: np.ndarray) -> Ascent:
        slope, ascent = self.gradient(ascent, key), ascent._replace(done=ascent.done + 1)
        if slope is None:
            # From where no particle explains the data, go halfway back.
            return ascent._replace(z=(ascent.z + ascent.trail[-1]) / 2 if ascent.trail else ascent.z)
        updates, inner = jax.device_get(self._update(-slope, ascent.inner, ascent.z))
        return ascent._replace(
            z=ascent.z + updates, inner=inner, trail=(*ascent.trail, ascent.z), slopes=(*ascent.slopes, slope)
        )


def _objective(
    particle_filter: Filter,
    priors: bool,
    held: frozenset[str],
    x: Value,
    observations: Observations,
    key: Value,
    discount: Value,
) -> Value:
    filtered, log_prior, _ = particle_filter.at(x, observations, key, discount, held)
    return filtered.log_likelihood + (log_prior if priors else 0.0)
