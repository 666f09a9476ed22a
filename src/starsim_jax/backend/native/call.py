"""A JAX primitive that calls a kernel. Under `vmap`, the whole batch is still one call."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from ..arrays import Value, varying_like
from ..fused.availability import can_fuse
from ..fused.kernel import each_element
from ..fused.lane_registers import UnfusableError
from ..fused.lanes import RULES, Lanes
from ..fused.layouts import Registers, elementwise
from . import portable
from .loading import TARGET, load


@dataclass(frozen=True)
class Kernel:
    """`grain` is how many lanes are worth a thread. `portable` makes one draw in JAX, from its seed and its values."""

    name: str
    outputs: tuple[jax.ShapeDtypeStruct, ...]
    grain: int = 1
    portable: Callable[..., Value] | None = None

    def __call__(self, *args: Value) -> list[Value]:
        lanes = [jnp.asarray(arg)[None] for arg in args]
        return [output[0] for output in native_p.bind(*varying_like(lanes, lanes), kernel=self)]

    def shapes(self, args: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
        lanes = np.broadcast_shapes(*(arg.shape[:1] for arg in args))
        return [jax.ShapeDtypeStruct(lanes + output.shape, output.dtype) for output in self.outputs]


native_p = Primitive("native")
native_p.multiple_results = True


def _wide(dtype: Any) -> Any:
    return np.float64 if jnp.issubdtype(dtype, jnp.floating) else dtype


def _in_float64(function: Callable[..., Sequence[Value]]) -> Callable[..., list[Value]]:
    """Kernels are exact only in float64, whatever the precision of the model."""

    def widened(*args: Value, kernel: Kernel) -> list[Value]:
        with jax.enable_x64(True):
            outputs = function(kernel, *(arg.astype(_wide(arg.dtype)) for arg in args))
            return [output.astype(wanted.dtype) for output, wanted in zip(outputs, kernel.outputs, strict=True)]

    return widened


@_in_float64
def on_cpu(kernel: Kernel, *args: Value) -> Sequence[Value]:
    outputs = [jax.ShapeDtypeStruct(each.shape, _wide(each.dtype)) for each in kernel.shapes(args)]
    return jax.ffi.ffi_call(TARGET, outputs)(*args, grain=np.int32(kernel.grain), kernel=np.int32(load(kernel.name)))


def _seeds(lanes: int, columns: int, *streams: Value) -> Value:
    return jax.vmap(functools.partial(portable.seeds, columns=columns))(
        *(jnp.broadcast_to(x, (lanes, *x.shape[1:])) for x in streams)
    )


def _in_jax(is_fused: bool, kernel: Kernel, *args: Value) -> Sequence[Value]:
    """As array code, each turn of a sampler's loops would wait for the host. As a kernel, none does."""
    assert kernel.portable is not None
    shape = kernel.shapes(args)[0].shape
    arrays = jnp.broadcast_arrays(_seeds(shape[0], shape[2], *args[:3]), *args[3:])
    return [
        each_element(kernel.portable, *arrays)
        if is_fused and math.prod(shape)
        else jnp.vectorize(kernel.portable)(*arrays)
    ]


def _in_lane(lanes: Lanes, *args: Registers, kernel: Kernel) -> list[Registers]:
    """The draws of a run that is itself a lane of a fused kernel."""
    if kernel.portable is None:
        raise UnfusableError("it calls native code")
    count, _, columns = kernel.shapes(args)[0].shape
    streams = [jax.ShapeDtypeStruct(each.shape, np.uint32) for each in args[:3]]
    (seeds,) = lanes.run(jax.make_jaxpr(functools.partial(_seeds, count, columns))(*streams), *args[:3])
    wide = [
        (elementwise(lambda x: lanes.emit.converted(x, np.dtype(np.float64)), each), np.float64) for each in args[3:]
    ]
    draws = lanes.each(kernel.portable, (seeds, np.uint64), *wide)
    return [elementwise(lambda x: lanes.emit.converted(x, kernel.outputs[0].dtype), draws)]


@functools.partial(jax.jit, static_argnames="kernel")
def _bound(*args: Value, kernel: Kernel) -> list[Value]:
    return native_p.bind(*args, kernel=kernel)


def _eager(*args: Value, kernel: Kernel) -> list[Value]:
    with jax.disable_jit(False):
        return _bound(*args, kernel=kernel)


def on_accelerator(*args: Value, kernel: Kernel, is_fused: bool = False) -> list[Value]:
    if kernel.portable is not None:
        return _in_float64(functools.partial(_in_jax, is_fused))(*args, kernel=kernel)

    def on_host(*values: Value) -> list[Value]:
        return jax.jit(on_cpu, static_argnames="kernel")(
            *jax.device_put(values, jax.local_devices(backend="cpu")[0]), kernel=kernel
        )

    return jax.pure_callback(on_host, kernel.shapes(args), *args)


def _abstract(*avals: Any, kernel: Kernel) -> list[Any]:
    unsharded = avals[0].sharding.update(spec=jax.P())
    return [
        avals[0].update(shape=x.shape, dtype=x.dtype, weak_type=False, sharding=unsharded) for x in kernel.shapes(avals)
    ]


def _batch(args: Sequence[Value], axes: Sequence[int | None], *, kernel: Kernel) -> tuple[list[Value], list[int]]:
    args = [arg[None] if axis is None else jnp.moveaxis(arg, axis, 0) for arg, axis in zip(args, axes, strict=True)]
    both = np.broadcast_shapes(*(arg.shape[:2] for arg in args))

    def flat(arg: Value) -> Value:
        if arg.shape[:2] == (1, 1):
            return arg[0]
        return jnp.broadcast_to(arg, both + arg.shape[2:]).reshape((both[0] * both[1], *arg.shape[2:]))

    outputs = native_p.bind(*map(flat, args), kernel=kernel)
    return [output.reshape(both + output.shape[1:]) for output in outputs], [0] * len(outputs)


def _lowering(is_cpu: bool, context: Any, *args: Any, kernel: Kernel) -> Any:
    is_fused = kernel.portable is not None and can_fuse(context)
    function = on_cpu if is_cpu and not is_fused else functools.partial(on_accelerator, is_fused=is_fused)
    # Pallas reads the precision as it lowers a kernel, and not only as it traces one.
    with jax.enable_x64(is_fused or jax.config.jax_enable_x64):  # type: ignore[attr-defined]
        return mlir.lower_fun(function, multiple_results=True)(context, *args, kernel=kernel)


native_p.def_impl(_eager)
native_p.def_abstract_eval(_abstract)
batching.primitive_batchers[native_p] = _batch
mlir.register_lowering(native_p, functools.partial(_lowering, True), platform="cpu")
mlir.register_lowering(native_p, functools.partial(_lowering, False))
RULES[native_p.name] = _in_lane
