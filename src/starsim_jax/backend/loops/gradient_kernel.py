"""Compiling a small function's whole gradient as one CPU kernel.

A fit's gradient is some hundreds of small operations. XLA's runtime would dispatch each, and pass them between
threads, which takes longer than their arithmetic.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.extend import core
from jax.interpreters import partial_eval as pe

from ..arrays import Value
from ..fused.availability import is_accelerated
from .loop_calls import one_loop
from .one_kernel import fits_one_kernel
from .primitive import replaced, shapes_of


def with_gradient_kernel(function: Callable[[Value, Any], Value]) -> Callable[[Value, Any], Value]:
    """A scalar `function(x, data)` whose gradient in `x` is one kernel, if it can be. It must not close over tracers.

    Any other derivative is that of the function as it was.
    """
    if is_accelerated():
        return function
    plain = jax.jit(jax.value_and_grad(function))
    both = jax.custom_jvp(jax.jit(functools.partial(_as_kernel, plain)))
    both.defjvp(functools.partial(_jvp, plain), symbolic_zeros=True)

    def rule(primals: tuple[Value, Any], tangents: tuple[Value, Any]) -> tuple[Value, Value]:
        if not all(isinstance(each, SymbolicZero) for each in jax.tree.leaves(tangents[1])):
            return _jvp(function, primals, tangents)
        value, gradient = both(*primals)
        return value, (gradient * tangents[0]).sum()

    whole = jax.custom_jvp(function)
    whole.defjvp(rule, symbolic_zeros=True)
    return whole


def _jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """`jax.jvp`, in only those arrays whose tangents are not symbolic zeros."""
    (values, structure), directions = jax.tree.flatten(primals), jax.tree.leaves(tangents)
    moving = [index for index, each in enumerate(directions) if not isinstance(each, SymbolicZero)]

    def of_moving(*changed: Value) -> Any:
        return function(*jax.tree.unflatten(structure, replaced(values, moving, changed)))

    return jax.jvp(of_moving, [values[index] for index in moving], [directions[index] for index in moving])


def _as_kernel(jitted: Any, *args: Any) -> tuple[Value, Value]:
    leaves, structure = jax.tree.flatten(args)
    closed = jitted.trace(*jax.tree.unflatten(structure, shapes_of(leaves))).jaxpr
    jaxpr = _without_scatters(pe.dce_jaxpr(closed.jaxpr, [True, True], instantiate=True)[0])
    if not fits_one_kernel(jaxpr):
        return jitted(*args)
    value, gradient = one_loop(functools.partial(jax.core.eval_jaxpr, jaxpr, closed.consts), *leaves)
    return value, gradient


def _without_scatters(jaxpr: Any) -> Any:
    """With a loop for each scatter of rows, which is the derivative of picking them, and would need a library."""

    def rewritten(equation: Any) -> Any:
        if equation.primitive.name == "jit":
            inner = equation.params["jaxpr"]
            inner = core.ClosedJaxpr(_without_scatters(inner.jaxpr), inner.consts)
            return equation.replace(params=equation.params | {"jaxpr": inner})
        if equation.primitive.name != "scatter-add" or equation.invars[1].aval.ndim != 2:
            return equation
        axes, mode = equation.params["dimension_numbers"], equation.params["mode"]
        if 0 in axes.update_window_dims or axes.operand_batching_dims:
            return equation
        axes = axes._replace(update_window_dims=tuple(axis - 1 for axis in axes.update_window_dims))

        def add(sums: Value, row: tuple[Value, ...]) -> tuple[Value, None]:
            return lax.scatter_add(sums, row[0], row[1], axes, mode=mode), None

        def by_row(sums: Value, *rows: Value) -> Value:
            return lax.scan(add, sums, rows)[0]

        (call,) = jax.make_jaxpr(jax.jit(by_row))(*shapes_of([var.aval for var in equation.invars])).eqns
        return call.replace(invars=equation.invars, outvars=equation.outvars)

    return jaxpr.replace(eqns=list(map(rewritten, jaxpr.eqns)))
