"""A loop under `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching

from ..arrays import Value
from ..fused.availability import is_accelerated
from .one_kernel import fits_one_kernel
from .primitive import Loop, kept, loop_p, replaced, shapes_of

# Up to this many tangents share one pass, where that pass is still one kernel.
_SHARED_TANGENTS = 16


def _each_lane(function: Callable[..., Any], batched: Any, shared: Any) -> Any:
    """Call `function(lane of batched, shared)` for every lane: in turn on a CPU, and at once on an accelerator."""
    if not is_accelerated():
        return jax.lax.map(lambda lane: function(lane, shared), batched)
    return jax.vmap(function, (0, None))(batched, shared)


def _batch(args: Sequence[Value], axes: Sequence[int | None], *, loop: Loop, keep: tuple[bool, ...]) -> Any:
    mapped = [index for index, axis in enumerate(axes) if axis is not None]
    args = replaced(args, mapped, [jnp.moveaxis(args[index], axes[index] or 0, 0) for index in mapped])
    lanes = len(args[mapped[0]])

    def function(*values: Value) -> list[Value]:
        return _each_lane(
            lambda x, rest: loop.evaluate(*replaced(rest, mapped, x)), [values[i] for i in mapped], values
        )

    def pullback(values: Sequence[Value], record: Sequence[Value], cotangents: Sequence[Value], moving: Any) -> Any:
        def one(lane: Any, rest: Sequence[Value]) -> Sequence[Value]:
            assert loop.pullback is not None
            return loop.pullback(replaced(rest, mapped, lane[0]), lane[1], lane[2], moving)

        pulled = _each_lane(one, ([values[index] for index in mapped], record, cotangents), values)
        return [each if index in mapped else each.sum(0) for index, each in zip(moving, pulled, strict=True)]

    def transpose(operands: Sequence[Value], tangents: Sequence[Value]) -> list[Value]:
        assert loop.transpose is not None
        known = [None if ad.is_undefined_primal(operand) else operand for operand in operands]
        pulled = jax.vmap(loop.transpose, (in_axes, 0))(known, tangents)
        return [each if each is None or index in mapped else each.sum(0) for index, each in enumerate(pulled)]

    in_axes = [None if axis is None else 0 for axis in axes]
    outputs = tuple(jax.ShapeDtypeStruct((lanes, *output.shape), output.dtype) for output in loop.outputs)
    rules = loop.pullback and pullback, loop.record, loop.is_forward, loop.transpose and transpose
    batch = Loop(function, shapes_of(args), *rules, known_outputs=outputs)
    is_of_tangents = loop.is_forward and min(mapped) >= len(args) - loop.tangents
    if loop.is_forward and is_accelerated():
        nested: dict[str, Any] = dict(lane=loop.lane or loop, mapped=(tuple(mapped), *loop.mapped))
        results = replace(batch, tangents=loop.tangents, values=loop.values, _pruned={}, **nested)(*args)
        # Each direction has a lane of its own. They all find the same values, which what follows should meet once.
        out_axes = [None if is_of_tangents and index < loop.values else 0 for index in range(len(results))]
        return kept([x[0] if axis is None else x for x, axis in zip(results, out_axes, strict=True)], keep), kept(
            out_axes, keep
        )
    if is_of_tangents and lanes <= _SHARED_TANGENTS:
        shared = Loop(jax.vmap(loop.evaluate, in_axes), batch.inputs, is_forward=True)
        batch = shared if fits_one_kernel(shared.traced.jaxpr) or not fits_one_kernel(loop.traced.jaxpr) else batch
    results = kept(batch(*args), keep)
    return results, [0] * len(results)


batching.primitive_batchers[loop_p] = _batch
