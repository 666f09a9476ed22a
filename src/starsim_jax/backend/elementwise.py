"""Cheaper reverse derivatives of functions that work on each element alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from .arrays import Value


def elementwise(function: Callable[..., Value]) -> Callable[..., Value]:
    """The function, with its partial derivatives worked out beside its value.

    In reverse mode it would keep every intermediate array, and make a sum for each use of a scalar argument.
    """

    def rule(primals: tuple[Value, ...], tangents: tuple[Value, ...]) -> tuple[Value, Value]:
        value, changes = function(*primals), []
        for index, (primal, tangent) in enumerate(zip(primals, tangents, strict=True)):
            if not isinstance(tangent, SymbolicZero):
                alone = lambda each, index=index: function(*primals[:index], each, *primals[index + 1 :])  # noqa: E731
                changes.append(jax.jvp(alone, (primal,), (jnp.ones_like(primal),))[1] * tangent)
        return value, sum(changes[1:], changes[0])

    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped
