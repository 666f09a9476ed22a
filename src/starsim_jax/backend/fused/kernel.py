"""The Pallas call: a scan over time for each lane, or a function of single numbers."""

import functools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from ...options import options
from ..arrays import Value
from . import memory
from .lane_registers import WIDTH, Emitter, KernelInput, Load, UnfusableError, realised, spread
from .lanes import Lanes, constants_of, flattened, opened, scan_layout, shaped
from .layouts import Registers, array_of

NAME = "fused_run"
# Past this many operations, a kernel takes longer to compile than it is likely to save.
MOST_OPERATIONS = 20_000
# The most numbers in one step's state or row, and in all the tables that a loop reads.
_MOST_REGISTERS, _MOST_READ = 800, 200_000
# A known array up to this size is written into the kernel. Any other input up to the next size is read only once.
_INLINE, _KEPT = 64, 4
_ATTEMPTS: ContextVar[list[str | None]] = ContextVar("attempts")


def _pallas(kernel: Callable[..., None], lanes: int, inputs: Sequence[Value], outputs: Sequence[Any], name: str) -> Any:
    """Call `kernel(lane, *refs)` by Pallas, on flat arrays. The lanes past the last do its work again."""
    from jax.experimental import pallas

    if not lanes:
        raise UnfusableError("it has no runs")
    if any(math.prod(each.shape) >= 2**31 for each in (*inputs, *outputs)):
        raise UnfusableError("its results are too large")

    def block(*refs: Any) -> None:
        lane = pallas.program_id(0).astype(np.int32) * np.int32(WIDTH) + lax.iota(np.int32, WIDTH)
        kernel(lax.min(lane, spread(np.int32(lanes - 1))), *refs)

    settings: dict[str, Any] = {"interpret": True}
    if options.fused != "interpret":
        from jax.experimental.pallas import triton  # type: ignore[attr-defined, unused-ignore]

        settings = {"compiler_params": triton.CompilerParams(num_warps=1, num_stages=1)}
    shapes = [jax.ShapeDtypeStruct((math.prod(each.shape),), _stored(each.dtype)) for each in outputs]
    call = pallas.pallas_call(block, shapes, grid=(-(-lanes // WIDTH),), name=name, **settings)
    flat = call(*(jnp.ravel(each).astype(_stored(each.dtype)) for each in inputs))
    return [x.reshape(wanted.shape).astype(wanted.dtype) for x, wanted in zip(flat, outputs, strict=True)]


def _stored(dtype: Any) -> Any:
    if dtype != np.bool_ and not memory.is_storable(dtype):
        raise UnfusableError(f"it holds numbers of the type {dtype}")
    return np.int32 if dtype == np.bool_ else dtype


def each_element(function: Callable[..., Value], *arrays: Value) -> Value:
    """A function of single numbers, which may hold loops, for every element of arrays of one shape."""

    def kernel(lane: Value, *refs: Any) -> None:
        inputs = [(array_of([memory.read(ref, lane)], ()), ref.dtype) for ref in refs[:-1]]
        memory.write(refs[-1], lane, realised(Lanes(Emitter(MOST_OPERATIONS)).each(function, *inputs).flat[0]))

    dtype = jax.eval_shape(function, *(jax.ShapeDtypeStruct((), each.dtype) for each in arrays)).dtype
    return _pallas(kernel, arrays[0].size, arrays, [jax.ShapeDtypeStruct(arrays[0].shape, dtype)], "draws")[0]


def _fused_scan(equation: Any, values: list[Value], is_mapped: list[bool], lanes: int) -> list[Value]:
    """Run a scan as one kernel, with a run in each lane.

    Arrays are stored with the lanes last, so that a warp reads and writes side by side.
    """
    (constants, carries), body = scan_layout(equation), equation.params["jaxpr"]
    avals, outputs, length = (
        *([x.aval for x in each] for each in (opened(body)[0].invars, opened(body)[0].outvars)),
        equation.params["length"],
    )
    if sum(x.size for x in outputs) > _MOST_REGISTERS or sum(x.size for x in avals) > _MOST_READ:
        raise UnfusableError("it is too large for one kernel")
    is_inline = [
        not isinstance(x, jax.core.Tracer)
        and index < constants + carries
        and avals[index].size <= _INLINE
        and not is_mapped[index]
        for index, x in enumerate(values)
    ]
    passed = [index for index, aval in enumerate(avals) if aval.size and not is_inline[index]]

    def kernel(lane: Value, *refs: Any) -> None:
        zero, machine = spread(np.int32(0)), Lanes(Emitter(MOST_OPERATIONS))
        sources = {
            index: KernelInput(ref, avals[index].dtype, *((lanes, lane) if is_mapped[index] else (1, zero)))
            for index, ref in zip(passed, refs, strict=False)
        }

        def whole(index: int) -> Registers:
            aval = avals[index]
            if index not in sources:
                return constants_of(values[index] if aval.size else np.zeros(aval.shape), aval.dtype)
            loads = [Load(sources[index], row) for row in range(aval.size)]
            return array_of(map(realised, loads) if aval.size <= _KEPT else loads, aval.shape)

        def row(index: int, step: Value) -> Registers:
            size = avals[index].size
            return array_of(
                (sources[index].read(spread(step * np.int32(size) + np.int32(x))) for x in range(size)),
                avals[index].shape,
            )

        def write(ref: Any, first: Value, array: Registers) -> None:
            for place, each in enumerate(array.flat):
                memory.write(ref, (first + np.int32(place)) * np.int32(lanes) + lane, realised(each).astype(ref.dtype))

        def one_step(step: Value, state: list[Value]) -> list[Value]:
            rows = [row(index, step) for index in range(constants + carries, len(avals))]
            found = machine.run(body, *fixed, *shaped(state, start), *rows)
            for ref, array in list(zip(refs[len(passed) :], found, strict=True))[carries:]:
                write(ref, step * np.int32(array.size), array)
            return flattened(found[:carries])

        fixed, start = list(map(whole, range(constants))), list(map(whole, range(constants, constants + carries)))
        end = shaped(lax.fori_loop(np.int32(0), np.int32(length), one_step, flattened(start)), start)
        for ref, array in zip(refs[len(passed) :], end, strict=False):
            write(ref, np.int32(0), array)

    inputs = [jnp.asarray(values[i], avals[i].dtype) for i in passed]
    inputs = [jnp.moveaxis(x, 0, -1) if is_mapped[i] else x for i, x in zip(passed, inputs, strict=True)]
    shapes = [jax.ShapeDtypeStruct((*each.aval.shape, lanes), each.aval.dtype) for each in equation.outvars]
    return [jnp.moveaxis(each, -1, 0) for each in _pallas(kernel, lanes, inputs, shapes, NAME)]


def in_lanes(
    jaxpr: Any, constants: Sequence[Value], args: Sequence[Value], is_mapped: Sequence[bool], lanes: int
) -> list[Value]:
    """The jaxpr under `vmap`, with each of its scans as one kernel where that can be."""
    known = {x: (value, False) for x, value in zip(jaxpr.constvars, constants, strict=True)}
    known |= dict(zip(jaxpr.invars, zip(args, is_mapped, strict=True), strict=True))

    def read(atom: Any) -> tuple[Value, bool]:
        return (atom.val, False) if isinstance(atom, core.Literal) else known[atom]

    for equation in jaxpr.eqns:
        values, mapped = [read(x)[0] for x in equation.invars], [read(x)[1] for x in equation.invars]
        outputs = _as_kernel(equation, values, mapped, lanes)
        is_batched = outputs is not None or any(mapped)
        if outputs is None:
            alone = functools.partial(_evaluated, jaxpr, equation)
            outputs = (jax.vmap(alone, tuple(0 if x else None for x in mapped)) if is_batched else alone)(*values)
        known |= {x: (value, is_batched) for x, value in zip(equation.outvars, outputs, strict=True)}
    return [
        x if is_batched else jnp.broadcast_to(x, (lanes, *jnp.shape(x))) for x, is_batched in map(read, jaxpr.outvars)
    ]


def _as_kernel(equation: Any, values: list[Value], mapped: list[bool], lanes: int) -> list[Value] | None:
    if (
        equation.primitive.name != "scan"
        or equation.params["reverse"]
        or not all(x.aval.size for x in equation.outvars)
    ):
        return None
    try:
        outputs, reason = _fused_scan(equation, values, mapped, lanes), None
    except UnfusableError as error:
        outputs, reason = None, str(error)
    _ATTEMPTS.get([]).append(reason)
    return outputs


def why_not_fused(lower: Callable[[], Any]) -> str | None:
    """Why a loop of the function that `lower()` lowers is not one kernel, or None if all are."""
    token = _ATTEMPTS.set(reasons := list[str | None]())
    try:
        lower()
    finally:
        _ATTEMPTS.reset(token)
    return next(filter(None, reasons), None) if reasons else "its loop is not of a kind that is fused"


def _evaluated(jaxpr: Any, equation: Any, *values: Value) -> list[Value]:
    inputs = [core.Var(each.aval) for each in equation.invars]
    outputs = [core.Var(each.aval) for each in equation.outvars]
    alone = equation.replace(invars=inputs, outvars=outputs)
    one = core.Jaxpr([], inputs, outputs, [alone], equation.effects, jaxpr.debug_info.with_unknown_names())
    return jax.core.eval_jaxpr(one, [], *values)
