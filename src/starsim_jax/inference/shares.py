"""Shares that add to 1 along their last axis, as unconstrained numbers, of which there are as many.

All but the last are the shares' centred logarithms in an orthonormal basis. The last is spare, and has a standard
normal prior of its own, which changes no share's posterior.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Value


@functools.cache
def _basis(count: int) -> np.ndarray:
    """The reflection that swaps the last axis with the diagonal, and moves the others least; its last row is zero."""
    normal = np.full(count, count**-0.5) + np.eye(count)[-1]
    reflection = np.eye(count) - 2 * np.outer(normal, normal) / (normal @ normal)
    return reflection * (np.arange(count) < count - 1)[:, None]


def shares_of(x: Value) -> tuple[Value, Value]:
    """The shares, and terms whose sum is the log of the Jacobian."""
    count = x.shape[-1]
    logs = jax.nn.log_softmax((x[..., None] * _basis(count)).sum(-2))
    return jnp.exp(logs), logs + math.log(count) / (2 * count)


def log_prior_of_spare(x: Value) -> Value:
    return -(x[..., -1] ** 2 + math.log(2 * math.pi)).sum() / 2


def unconstrained(shares: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """The spare numbers are zero or, with `rng`, drawn from their prior."""
    x = np.log(shares) @ _basis(shares.shape[-1]).T
    if rng is not None:
        x[..., -1] = rng.standard_normal(x.shape[:-1])
    return x


def require_shares(values: Value, name: str) -> None:
    if np.ndim(values) == 0 or np.shape(values)[-1] < 2:
        raise ValueError(
            f"ss.dirichlet is a prior on several shares, but {name} is one number. Give it a list, or use ss.beta_dist."
        )
    totals = np.sum(values, -1)
    if np.any(values <= 0) or np.any(abs(totals - 1) > 1e-3):
        raise ValueError(
            f"{name} has an ss.dirichlet prior, so it must start as shares above 0 that add to 1, not to "
            f"{np.ravel(totals)[np.argmax(abs(totals - 1))]:g}. For factors whose mean is 1, multiply the shares by "
            "their number: 7 * ss.par([1 / 7] * 7, prior=ss.dirichlet(10))."
        )
