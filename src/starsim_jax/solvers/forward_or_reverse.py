"""Choosing between forward and reverse mode by how many numbers are being differentiated."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from ..backend.arrays import Value, varying_like
from ..backend.fused.availability import is_accelerated
from ..backend.loops import Flat, replaced
from ..options import options
from ..program.program import Program
from .base import Solver

_MOST_DIRECTIONS, _SMALL_MODEL = 32, 100


def most_forward(solver: Solver, program: Program) -> int:
    """The most numbers that are differentiated in forward mode, beyond which reverse mode is used.

    In a fused kernel, which reverse mode cannot use, each direction is only one more lane.
    """
    return _MOST_DIRECTIONS if may_be_fused(solver, program) else solver.most_forward


def may_be_fused(solver: Solver, program: Program) -> bool:
    """Whether a run may be one lane of a fused kernel."""
    return bool(options.fused) and is_accelerated() and program.compartments <= _SMALL_MODEL and not solver.is_native


def with_best_derivative(
    run: Callable[[Any, bool], Any], inputs: Any, few: int, plain: Callable[[Any, bool], Any] | None = None
) -> Any:
    """Run a function, with its derivative in forward or reverse mode, whichever is the cheaper.

    `run(inputs, forward=True)`. If more than `few` numbers are perturbed, `forward=False` is differentiated.

    Where nothing is differentiated, any `plain` is run in its place.
    """
    leaves, structure = jax.tree.flatten(inputs)

    def flat(run: Callable[[Any, bool], Any], forward: bool) -> Flat:
        def function(*values: Value) -> Any:
            outputs = run(jax.tree.unflatten(structure, values), forward)
            return varying_like(jax.tree.map(_batch_first, outputs), values)

        return function

    return _by_jacobian(flat(run, True), flat(run, False), few, plain and flat(plain, True))(*leaves)


def _batch_first(value: Value) -> Value:
    """An identity whose output is batched along its first axis.

    Under `vmap`, JAX takes a function and its custom derivative to batch each output along the same axis.
    """
    return lax.squeeze(lax.expand_dims(value, [0]), [0]) if jnp.ndim(value) else value


def _by_jacobian(forward: Flat, otherwise: Flat | None = None, few: int = 0, plain: Flat | None = None) -> Flat:
    function = jax.custom_jvp(plain or forward)

    def rule(values: Sequence[Value], tangents: Sequence[Value]) -> tuple[Any, Any]:
        moving = [index for index, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
        directions = [tangents[index] for index in moving]
        if otherwise is not None and not 0 < sum(direction.size for direction in directions) <= few:
            start = [values[index] for index in moving]
            return jax.jvp(lambda *changed: otherwise(*replaced(values, moving, changed)), start, directions)
        # The Jacobian is differentiated in the same way, so that any order and mix of modes works.
        outputs, columns = _by_jacobian(lambda *at: _jacobian(forward, at, moving))(*values)
        weights = jnp.concatenate([direction.ravel() for direction in directions])

        def combined(output: Value, column: Value) -> Value:
            if column is None:
                return SymbolicZero(jax.typeof(output).to_tangent_aval())
            return (weights.reshape((-1,) + (1,) * output.ndim) * column).sum(0)

        leaves, structure = jax.tree.flatten(outputs)
        return outputs, jax.tree.unflatten(structure, list(map(combined, leaves, columns)))

    function.defjvp(rule, symbolic_zeros=True)
    return function


def _jacobian(function: Flat, values: Sequence[Value], moving: list[int]) -> tuple[Any, list[Value]]:
    """The outputs, and for each of their arrays its derivatives along a new first axis."""
    start, unravel = ravel_pytree([values[index] for index in moving])

    def floats(point: Value) -> tuple[list[Value], Any]:
        outputs = function(*replaced(values, moving, unravel(point)))
        return [x if jnp.issubdtype(x.dtype, jnp.floating) else None for x in jax.tree.leaves(outputs)], outputs

    def column(direction: Value) -> tuple[Any, list[Value]]:
        _, tangents, outputs = jax.jvp(floats, (start,), (direction,), has_aux=True)
        return outputs, tangents

    if start.size == 1:
        outputs, tangents = column(jnp.ones_like(start))
        return outputs, jax.tree.map(lambda tangent: tangent[None], tangents)
    outputs, columns = jax.vmap(column)(varying_like(jnp.eye(start.size, dtype=start.dtype), start))
    return jax.tree.map(lambda output: output[0], outputs), columns
