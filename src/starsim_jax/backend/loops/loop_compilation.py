"""Compiling a loop: as one CPU kernel, as the lanes of a fused kernel on a GPU, or as plain array code."""

from __future__ import annotations

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir

from ..arrays import Value
from ..fused.availability import can_fuse
from ..fused.kernel import in_lanes
from .one_kernel import as_one_kernel, fits_one_kernel
from .primitive import Loop, kept, loop_p


def _is_partitioned(context: Any) -> bool:
    """Whether XLA may split the loop between devices, which it cannot do inside one kernel."""
    devices = context.module_context.axis_context
    if hasattr(devices, "manual_axes"):
        return set(devices.manual_axes) != set(devices.mesh.axis_names)
    return getattr(devices, "num_devices", 1) > 1


def _fused(loop: Loop, keep: tuple[bool, ...], *args: Value) -> list[Value]:
    """Run a batch of loops as a fused kernel. However many batches are nested, their runs are one row of lanes."""
    lane, depth = loop.lane or loop, len(loop.mapped)
    sizes = kept(loop.outputs, keep)[0].shape[:depth]

    def in_a_row(index: int, value: Value) -> Value:
        value = jnp.expand_dims(value, [axis for axis, mapped in enumerate(loop.mapped) if index not in mapped])
        return jnp.broadcast_to(value, sizes + value.shape[depth:]).reshape((math.prod(sizes), *value.shape[depth:]))

    is_mapped = [any(index in mapped for mapped in loop.mapped) for index in range(len(args))]
    values = [in_a_row(index, value) if is_mapped[index] else value for index, value in enumerate(args)]
    outputs = in_lanes(lane.pruned(keep), lane.traced.consts, values, is_mapped, math.prod(sizes))
    return [each.reshape(sizes + each.shape[1:]) for each in outputs]


def _lowering(is_cpu: bool, context: Any, *args: Any, loop: Loop, keep: tuple[bool, ...]) -> Any:
    if loop.is_forward and can_fuse(context):
        avals = (
            [jax.core.ShapedArray(x.shape, x.dtype) for x in each] for each in (context.avals_in, context.avals_out)
        )
        # The samplers in a kernel work in float64, whatever the precision of the model.
        with jax.enable_x64(True):
            fused = mlir.lower_fun(functools.partial(_fused, loop, keep), multiple_results=True)
            return fused(context.replace(avals_in=next(avals), avals_out=next(avals)), *args)
    jaxpr = loop.pruned(keep)
    function = functools.partial(jax.core.eval_jaxpr, jaxpr, loop.traced.consts)
    is_whole = is_cpu and not _is_partitioned(context) and fits_one_kernel(jaxpr)
    whole = functools.partial(as_one_kernel, function) if is_whole else function
    plain = context.replace(avals_in=[var.aval for var in jaxpr.invars], avals_out=[var.aval for var in jaxpr.outvars])
    return mlir.lower_fun(lambda *values: whole(*values), multiple_results=True)(plain, *args)


mlir.register_lowering(loop_p, functools.partial(_lowering, False))
mlir.register_lowering(loop_p, functools.partial(_lowering, True), platform="cpu")
