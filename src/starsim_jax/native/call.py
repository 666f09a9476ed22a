"""A JAX primitive that calls a kernel. Under `vmap`, the whole batch is still one call."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from ..arrays import Value, varying_like
from .loading import TARGET, load


@dataclass(frozen=True)
class Kernel:
    """`grain` is how many lanes are worth a thread. `portable` does one lane's work in JAX, for accelerators."""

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


@_in_float64
def _in_jax(kernel: Kernel, *args: Value) -> Sequence[Value]:
    assert kernel.portable is not None
    lanes = kernel.shapes(args)[0].shape[:1]
    return [jax.vmap(kernel.portable)(*(jnp.broadcast_to(arg, lanes + arg.shape[1:]) for arg in args))]


@functools.partial(jax.jit, static_argnames="kernel")
def _bound(*args: Value, kernel: Kernel) -> list[Value]:
    return native_p.bind(*args, kernel=kernel)


def _eager(*args: Value, kernel: Kernel) -> list[Value]:
    with jax.disable_jit(False):
        return _bound(*args, kernel=kernel)


def on_accelerator(*args: Value, kernel: Kernel) -> list[Value]:
    if kernel.portable is not None:
        return _in_jax(*args, kernel=kernel)

    def on_host(*values: Value) -> list[Value]:
        return jax.jit(on_cpu, static_argnames="kernel")(*jax.device_put(values, jax.devices("cpu")[0]), kernel=kernel)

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


native_p.def_impl(_eager)
native_p.def_abstract_eval(_abstract)
batching.primitive_batchers[native_p] = _batch
mlir.register_lowering(native_p, mlir.lower_fun(on_cpu, multiple_results=True), platform="cpu")
mlir.register_lowering(native_p, mlir.lower_fun(on_accelerator, multiple_results=True))
