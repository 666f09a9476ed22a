"""Helpers for values that may be NumPy arrays, JAX arrays or tracers."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ..errors import CapabilityError

try:
    from jax.experimental.xla_metadata import xla_metadata_call as xla_metadata_call  # type: ignore[attr-defined, unused-ignore]
except ImportError:
    from jax.experimental.scheduling_groups import xla_metadata_call as xla_metadata_call  # type: ignore[no-redef, unused-ignore]

Value: TypeAlias = Any


def namespace(*values: Value) -> ModuleType:
    """The array module for these values: `jax.numpy` if any is a JAX array, and otherwise NumPy.

    An eager JAX operation compiles on first use, which would slow every `Sim`.
    """
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def is_traced(value: Value) -> bool:
    return isinstance(value, jax.core.Tracer)


def known_value(value: Value) -> np.ndarray | None:
    """The numbers in a value, or None under `jit` or `vmap`, where there are none yet."""
    if is_traced(value):
        value = jax.lax.stop_gradient(value)
    return None if is_traced(value) else np.asarray(value)


def as_floats(value: Value) -> Value:
    """A private copy of the value as floats; tracers, and lists that hold them, stay traced."""
    if any(is_traced(leaf) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value, dtype=float)
    return np.array(value, dtype=float)


def share_of(part: Value, whole: Value) -> Value:
    """`part / whole`, taken as 0 where the whole is empty, with a finite gradient there."""
    xp = namespace(part, whole)
    return part * xp.where(whole == 0, 0.0, 1 / xp.where(whole == 0, 1.0, whole))


def not_negative(value: Value) -> Value:
    """The value, or 0 where it is negative. Unlike `maximum`, this keeps the whole gradient at exactly zero."""
    return namespace(value).where(value < 0, 0.0, value)


def clipped_at_zero(value: Value) -> Value:
    """A count or a flow without its rounding errors below zero. It is really zero, so it keeps its whole gradient."""
    return value - jax.lax.stop_gradient(jnp.minimum(value, 0))


def nan_unless(ok: Value, values: Value) -> Value:
    """The values where `ok` holds, and NaN elsewhere.

    Multiplying makes the gradient NaN too, and not a plausible zero. XLA would drop it for values of 0 or 1.
    """
    return values * jnp.where(ok, 1.0, jnp.nan) + jnp.where(ok, 0.0, jnp.nan)


@jax.custom_jvp
def tangent_of(value: Value) -> Value:
    """Zero, with the derivatives of `value`, which under `jit` is not worked out unless they are."""
    # Plain zeros would not be batched under `vmap`, as their derivatives are. XLA drops the branch that is not taken.
    return jax.lax.select(False, value, jnp.zeros_like(value))


tangent_of.defjvp(lambda primals, tangents: (tangent_of(*primals), tangents[0]))


def without_gradient(reason: str) -> Callable[[Value], Value]:
    """An identity that raises when differentiated, where JAX would return a zero that is not the truth."""
    identity = jax.custom_jvp(lambda value: value)

    def refuse(primals: tuple[Value], tangents: tuple[Value]) -> tuple[Value, Value]:
        if not isinstance(tangents[0], SymbolicZero):
            raise CapabilityError(reason)
        return primals[0], tangents[0]

    identity.defjvp(refuse, symbolic_zeros=True)
    return lambda value: identity(value) if is_traced(value) else value


def is_differentiated(value: Value) -> bool:
    """Whether the innermost transformation takes a derivative in this value."""
    probe, seen = jax.custom_jvp(lambda value: value), []

    def note(primals: tuple[Value], tangents: tuple[Value]) -> tuple[Value, Value]:
        seen.append(not isinstance(tangents[0], SymbolicZero))
        return primals[0], tangents[0]

    if is_traced(value):
        probe.defjvp(note, symbolic_zeros=True)
        probe(value)
    return any(seen)


def varying_like(tree: Any, sources: Any) -> Any:
    """Inside `shard_map`, `tree` typed as varying over every device axis that any of `sources` does."""
    axes = frozenset().union(*(jax.typeof(each).manual_axis_type.varying for each in jax.tree.leaves(sources)))

    def cast(value: Value) -> Value:
        missing = tuple(axes - jax.typeof(value).manual_axis_type.varying)
        return jax.lax.pcast(value, missing, to="varying") if missing else value

    return jax.tree.map(cast, tree) if axes else tree
