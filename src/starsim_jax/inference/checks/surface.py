"""The curvature of a likelihood that is known only through a filter's noisy passes."""

import numpy as np

from ...backend.random_keys import random_keys
from ...backend.workers import Workers
from ..filtering.posterior_filter import Filter
from ..methods.estimates import one_pass
from ..posterior import Observations

_ROUNDS, _LEAST_POINTS = 4, 60
# How far the log-likelihood should fall over the points, at least; and the furthest that they go.
_FALL, _WIDEST = 2.0, 1.0


def fitted_surface(
    particle_filter: Filter,
    observations: Observations,
    x: np.ndarray,
    covariance: np.ndarray | None,
    rng: np.random.Generator,
    workers: Workers,
) -> np.ndarray:
    """Minus the Hessian of a quadratic fitted to passes around `x`. Each round spreads them as the last one found."""
    size = len(x)
    root = 0.05 * np.eye(size) if covariance is None else np.linalg.cholesky(covariance + 1e-10 * np.eye(size))
    rows, columns = np.triu_indices(size)

    def height(point: np.ndarray, key: np.ndarray) -> float:
        workers.tick(1)
        return float(one_pass(particle_filter, point, observations, key)[0].log_likelihood)

    for number in range(_ROUNDS):
        count = max(_LEAST_POINTS, 2 * (len(rows) + size + 1)) * (3 if number == _ROUNDS - 1 else 1)
        z = rng.standard_normal((count // 2, size))
        # On a sphere and at its centre, in opposite pairs, so that the skew does not pass for curvature.
        z *= (np.arange(len(z)) % 5 > 0)[:, None] / np.linalg.norm(z, axis=1, keepdims=True)
        z = np.concatenate([z, -z])
        heights = np.array(workers.map(height, x + z @ root.T, random_keys(rng, len(z))))
        if (is_finite := np.isfinite(heights)).mean() < 0.8:
            root, information = root / 2, np.full((size, size), np.nan)
            continue
        terms = np.column_stack([z[:, rows] * z[:, columns], z, np.ones(len(z))])[is_finite]
        coefficients = np.linalg.lstsq(terms, heights[is_finite])[0]
        half = np.zeros((size, size))
        half[rows, columns] = -coefficients[: len(rows)]
        inverse, noise = np.linalg.inv(root), heights[is_finite & ~z.any(1)].std()
        information, fall = inverse.T @ (half + half.T) @ inverse, max(_FALL, 3 * noise)
        curvatures, directions = np.linalg.eigh(half + half.T)
        axes, lengths, _ = np.linalg.svd(root @ directions / np.sqrt(np.clip(curvatures / (2 * fall), 1 / 16, 100)))
        root = axes * np.minimum(lengths, _WIDEST)
    return information
