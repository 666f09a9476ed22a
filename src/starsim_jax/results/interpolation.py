"""Reading a series at other times: as a weighted sum of its points, by cubic interpolation between them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from ..backend.arrays import Value
from ..model.timeline import ON_POINT


def picked(values: Value, indices: Value, axis: int) -> Value:
    """`take` along an axis. Evenly spaced indices are a slice, whose derivative is far quicker than a scatter."""
    flat = indices.ravel()
    if isinstance(flat, np.ndarray) and len(flat) and flat.max() < values.shape[axis]:
        stride = int(flat[1] - flat[0]) if len(flat) > 1 else 1
        if stride > 0 and (np.diff(flat) == stride).all():
            taken = lax.slice_in_dim(jnp.asarray(values), int(flat[0]), int(flat[-1]) + 1, stride, axis)
            return taken.reshape(values.shape[:axis] + indices.shape + values.shape[axis + 1 :])
    return jnp.take(values, indices, axis=axis, mode="clip")


class Interpolator(NamedTuple):
    """A linear reading of a series: for each reading, the time points that it sums and their weights."""

    indices: Int[Value, "readings points"]
    weights: Float[Value, "readings points"]

    def __call__(self, values: Value, axis: int) -> Value:
        """The readings, in place of the time axis of `values`."""
        taken = picked(values, self.indices, axis)
        return (taken * self.weights.reshape(self.weights.shape + (1,) * (values.ndim - axis - 1))).sum(axis + 1)

    def edges(self) -> np.ndarray:
        """The time points after which some reading's weight changes. Between two, only a flow's total is read."""
        readings, offsets = np.nonzero(np.diff(self.weights, prepend=0, append=0))
        return np.unique(self.indices[readings, 0] + offsets - 1)


def at_times(points: np.ndarray, times: np.ndarray) -> Interpolator:
    nearest = np.clip(np.searchsorted((points[1:] + points[:-1]) / 2, times), 0, len(points) - 1)
    is_on_point = abs(points[nearest] - times) <= ON_POINT * np.diff(points).min(initial=1.0)
    if is_on_point.all():
        return Interpolator(nearest[:, None], np.ones((len(times), 1)))
    times, order = np.where(is_on_point, points[nearest], times), min(4, len(points))
    indices = np.clip(np.searchsorted(points, times) - 2, 0, len(points) - order)[:, None] + np.arange(order)
    weights = np.ones(indices.shape)
    for i, j in np.ndindex(order, order):
        if i != j:
            weights[:, i] *= (times - points[indices[:, j]]) / (points[indices[:, i]] - points[indices[:, j]])
    return Interpolator(indices, weights)


def over_periods(points: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Interpolator:
    """Totals of a flow. Its running total is interpolated, but never formed, so that small totals keep their digits."""
    lower, upper = at_times(points, starts), at_times(points, ends)
    first = np.minimum(lower.indices[:, 0], upper.indices[:, 0]) + 1
    last = np.maximum(lower.indices[:, -1], upper.indices[:, -1])
    indices = first[:, None] + np.arange(max((last - first).max() + 1, 1))
    below, above = (
        (each.weights[:, None, :] * (each.indices[:, None, :] >= indices[:, :, None])).sum(-1)
        for each in (lower, upper)
    )
    return Interpolator(np.minimum(indices, len(points) - 1), above - below)
