"""Random numbers by address: each is a hash of a key, a step, what is drawn and for whom.

The hash is SplitMix64 (Steele, Lea and Flood, 2014), whose n-th output needs none before it. These functions use
operators alone, so NumPy, Numba and JAX all run them, on unsigned 64-bit integers.
"""

import hashlib
from typing import Any

import numpy as np

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_12, _27, _30, _31, _32 = map(np.uint64, (12, 27, 30, 31, 32))


def scrambled(state: Any) -> Any:
    state = (state ^ (state >> _30)) * _FIRST
    state = (state ^ (state >> _27)) * _SECOND
    return state ^ (state >> _31)


def child(seed: Any, index: Any) -> Any:
    """Output number `index` of the stream that `seed` starts. It may seed a stream in its turn."""
    return scrambled(seed + GOLDEN * index + GOLDEN)


def joined(high: Any, low: Any) -> Any:
    return (high << _32) | low


def moment_seed(key: Any, step: Any, part: Any, turn: Any) -> Any:
    """The seed of one turn of draws in one part of a step."""
    return child(child(scrambled(key), joined(step, part)), turn)


def uniform(bits: Any) -> Any:
    """A number strictly between 0 and 1, whose complement is exact too."""
    return ((bits >> _12) + 0.5) * 2.0**-52


def address(name: str) -> np.ndarray:
    """A name as two 32-bit words. Unlike `hash`, it is the same in every process."""
    return np.frombuffer(hashlib.blake2b(name.encode(), digest_size=8).digest(), "<u4")
