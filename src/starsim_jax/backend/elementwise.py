"""Cheaper reverse derivatives of functions that work on each element alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from .arrays import Value
from .stored import stored

# LLVM writes out a loop of lone logarithms in full, up to about this many, which then takes a second to compile.
_MOST_UNROLLED = 256


def elementwise(function: Callable[..., Value]) -> Callable[..., Value]:
    """The function, with its partial derivatives worked out beside its value.

    In reverse mode it would keep every intermediate array, and make a sum for each use of a scalar argument.
    """

    def rule(primals: tuple[Value, ...], tangents: tuple[Value, ...]) -> tuple[Value, Value]:
        value, changes = function(*primals), []
        # With arguments of their own, the derivatives share no logarithm with the value, so none is alone in a loop.
        primals = tuple(stored(each) if 1 < jnp.size(each) <= _MOST_UNROLLED else each for each in primals)
        for index, (primal, tangent) in enumerate(zip(primals, tangents, strict=True)):
            if not isinstance(tangent, SymbolicZero):
                alone = lambda each, index=index: function(*primals[:index], each, *primals[index + 1 :])  # noqa: E731
                changes.append(stored(jax.jvp(alone, (primal,), (jnp.ones_like(primal),))[1]) * tangent)
        return value, sum(changes[1:], changes[0])

    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped
