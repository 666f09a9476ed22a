"""Random keys, as the two 32-bit words that the solvers address their draws by."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .arrays import Value, is_traced


def checked_seed(seed: Any) -> int:
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise ValueError(f"rand_seed must be a whole number from 0 to 2^32 - 1, not {seed!r}.")
    return int(seed)


def key_words(key: Any) -> Value:
    """The two words of a JAX key, old or new, or of a whole number, which stands for `jax.random.key` of it."""
    if isinstance(key, int | np.integer):
        return np.array([0, checked_seed(key)], np.uint32)
    if not isinstance(key, jax.Array | np.ndarray) or jnp.issubdtype(key.dtype, jnp.inexact):
        raise TypeError(f"key= must be a JAX key, such as jax.random.key(0), or a whole number, not {key!r}.")
    is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if key.shape != (() if is_typed or key.dtype != np.uint32 or not key.ndim else (2,)):
        raise ValueError(
            f"key= must be one key, not an array of shape {key.shape}. For many, use jax.vmap or ss.parallel."
        )
    if not is_typed:
        return key if key.shape else jnp.stack([0, key]).astype(jnp.uint32) if is_traced(key) else key_words(int(key))
    words = jax.random.key_data(key)
    return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


def replicate_keys(key: Value, replicates: np.ndarray) -> Value:
    """The words of the key of each of these replicates. That of replicate 0 is `key` itself."""
    return key + (replicates[:, None] * [1, 0]).astype(np.uint32)


def derived_key(key: Value, *purposes: Value) -> Value:
    """The words of a key that is independent of `key`, and of those for other purposes, which are whole numbers."""
    return jax.random.key_data(functools.reduce(jax.random.fold_in, purposes, jax.random.wrap_key_data(key)))


def random_keys(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """The words of an array of independent keys."""
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)
