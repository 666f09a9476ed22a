"""A JAX primitive that holds a jaxpr until it is compiled, and only then stacks its like operations.

By then JAX has dropped the results that nobody reads, which it could not take out of a stack. Derivatives and batches
of it are the same primitive, on the transformed jaxpr.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir
from jax.interpreters import partial_eval as pe

from ..arrays import Value
from ..loops.primitive import float_indices, kept, replaced
from .like_operations import run
from .slots import Slot, arrays_of

stacked_p = Primitive("stacked")
stacked_p.multiple_results = True


def with_like_operations_stacked(function: Callable[..., Any], *args: Any, forward: bool) -> Any:
    """`function(*args)`, for pytrees of arrays. With `forward`, no reverse derivative will be asked for."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    jaxpr, constants, leaves = closed.jaxpr, list(closed.consts), jax.tree.leaves(args)
    if closed.effects:
        outputs = jax.core.eval_jaxpr(jaxpr, constants, *leaves)
    else:
        # Constants are operands, so that what compiles the whole can pass those that hold dates as arguments.
        info = jaxpr.debug_info.with_unknown_names()
        opened = Jaxpr([], [*jaxpr.constvars, *jaxpr.invars], jaxpr.outvars, jaxpr.eqns, jaxpr.effects, info)
        outputs = stacked_p.bind(*constants, *leaves, jaxpr=opened, forward=forward)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _evaluate(jaxpr: Any, *args: Value) -> list[Value]:
    return jax.core.eval_jaxpr(jaxpr, [], *args)


def _drop_unread(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    # The arguments of this rule differ between versions of JAX.
    equation = next(each for each in rest if isinstance(each, JaxprEqn))
    jaxpr, is_read = pe.dce_jaxpr(equation.params["jaxpr"], used)
    pruned = equation.replace(
        invars=kept(equation.invars, is_read),
        outvars=kept(equation.outvars, used),
        params={**equation.params, "jaxpr": jaxpr},
    )
    return list(is_read), pruned if any(used) else None


def _batch(args: Sequence[Value], axes: Sequence[int | None], *, jaxpr: Any, forward: bool) -> Any:
    is_batched: list[bool] = []

    def one(*values: Value) -> list[Value]:
        outputs = _evaluate(jaxpr, *values)
        is_batched[:] = [getattr(each, "batch_dim", None) is not None for each in outputs]
        return outputs

    def batch(*values: Value) -> list[Value]:
        # What is the same for the whole batch, such as the number of the step, stays one value.
        outputs = jax.vmap(one, tuple(axes))(*values)
        return [each if differs else each[0] for each, differs in zip(outputs, is_batched, strict=True)]

    outputs = with_like_operations_stacked(batch, *args, forward=forward)
    return outputs, [0 if differs else None for differs in is_batched]


def _jvp(args: Sequence[Value], tangents: Sequence[Value], *, jaxpr: Any, forward: bool) -> Any:
    moving = [index for index, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    directions, floats = [tangents[index] for index in moving], float_indices([x.aval for x in jaxpr.outvars])
    stacked = functools.partial(with_like_operations_stacked, forward=forward)

    def of_moving(values: Sequence[Value], *changed: Value) -> tuple[list[Value], list[Value]]:
        outputs = _evaluate(jaxpr, *replaced(values, moving, changed))
        return [outputs[index] for index in floats], outputs

    def with_tangents(values: Sequence[Value], directions: list[Value]) -> Any:
        return jax.jvp(functools.partial(of_moving, values), [values[i] for i in moving], directions, has_aux=True)[1:]

    def with_linear_map(values: Sequence[Value]) -> Any:
        return jax.linearize(functools.partial(of_moving, values), *(values[i] for i in moving), has_aux=True)[1:]

    if forward:
        output_tangents, outputs = stacked(with_tangents, list(args), directions)
    else:
        linear, outputs = stacked(with_linear_map, list(args))
        output_tangents = stacked(lambda linear, directions: linear(*directions), linear, directions)
    zeros = [ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs]
    return outputs, replaced(zeros, floats, output_tangents)


def _transpose(cotangents: Sequence[Value], *operands: Value, jaxpr: Any, forward: bool) -> list[Value]:
    is_given = [not isinstance(each, ad.Zero) for each in cotangents]
    pruned = pe.dce_jaxpr(jaxpr, is_given, instantiate=True)[0]
    linear = [index for index, each in enumerate(operands) if ad.is_undefined_primal(each)]

    def pulled_back(known: list[Value], given: list[Value]) -> Any:
        like = [ad.zeros_like_aval(operands[index].aval) for index in linear]
        return jax.linear_transpose(lambda *x: _evaluate(pruned, *replaced(known, linear, x)), *like)(given)

    known = replaced(operands, linear, [None] * len(linear))
    pulled = with_like_operations_stacked(pulled_back, known, kept(cotangents, is_given), forward=forward)
    return replaced([None] * len(operands), linear, pulled)


def _compiled(*args: Value, jaxpr: Any, forward: bool) -> list[Value]:
    return list(map(jnp.asarray, arrays_of(run(jaxpr, [Slot(each) for each in args]))))


stacked_p.def_impl(lambda *args, jaxpr, forward: _evaluate(jaxpr, *args))
stacked_p.def_abstract_eval(lambda *_, jaxpr, forward: [each.aval for each in jaxpr.outvars])
pe.dce_rules[stacked_p] = _drop_unread
batching.primitive_batchers[stacked_p] = _batch
ad.primitive_jvps[stacked_p] = _jvp
ad.primitive_transposes[stacked_p] = _transpose
mlir.register_lowering(stacked_p, mlir.lower_fun(_compiled, multiple_results=True))
