"""The primitives that only move elements about, or combine them, on NumPy arrays of registers."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .lane_registers import Emitter, Register

Registers = np.ndarray


def array_of(registers: Iterable[Register], shape: Sequence[int]) -> Registers:
    # Assigned one by one, since NumPy would try to read a JAX array as a sequence.
    flat = np.empty(math.prod(shape), object)
    for index, each in enumerate(registers):
        flat[index] = each
    return flat.reshape(shape)


def elementwise(function: Callable[..., Register], *arrays: Registers) -> Registers:
    """Apply a function to each element of arrays of registers.

    A result that would be the same as its neighbour's, as after broadcasting, is worked out once.
    """
    arrays, found = np.broadcast_arrays(*arrays), dict[tuple[int, ...], Register]()

    def one(*registers: Register) -> Register:
        if (key := tuple(map(id, registers))) not in found:
            found[key] = function(*registers)
        return found[key]

    return array_of(map(one, *(each.flat for each in arrays)), arrays[0].shape)


def _broadcast(x: Registers, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Registers:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _reshape(x: Registers, *, new_sizes: Any, dimensions: Any, **_: Any) -> Registers:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _slice(x: Registers, *, start_indices: Any, limit_indices: Any, strides: Any) -> Registers:
    where: Any = (*map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...)
    return x[where]


def _pad(x: Registers, filler: Registers, *, padding_config: Any) -> Registers:
    for axis, (low, high, between) in enumerate(padding_config):
        size = x.shape[axis]
        places = np.arange(low + high + size + between * max(size - 1, 0)) - low
        sources, rest = np.divmod(places, between + 1)
        fill = np.broadcast_to(filler, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        sources = np.where((rest == 0) & (sources >= 0) & (sources < size), sources, size)
        x = np.concatenate([x, fill], axis).take(sources, axis)
    return x


def _iota(*, dtype: Any, shape: Any, dimension: int, **_: Any) -> Registers:
    return array_of(np.indices(shape, dtype)[dimension].flat, shape)


def _unstack(x: Registers, *, axis: int) -> list[Registers]:
    return [np.moveaxis(x, axis, 0)[index, ...] for index in range(x.shape[axis])]


MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *x, dimension: np.concatenate(x, dimension),
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *x, axis: np.stack(x, axis),
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": _unstack,
    **dict.fromkeys(("copy", "stop_gradient", "stored", "unvmap_any"), lambda x, **_: x),
}
REDUCTIONS = {f"reduce_{name}": name for name in ("max", "min", "and", "or")} | {
    "reduce_sum": "add",
    "reduce_prod": "mul",
}


def _folded(emit: Emitter, name: str, registers: list[Register]) -> Register:
    """Reduce registers by one operation, in pairs, so that few operations wait on each other."""
    if len(registers) == 1:
        return registers[0]
    middle = len(registers) // 2
    return emit(name, _folded(emit, name, registers[:middle]), _folded(emit, name, registers[middle:]))


def reduced(emit: Emitter, name: str, x: Registers, axes: Sequence[int]) -> Registers:
    x = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
    shape = x.shape[: x.ndim - len(axes)]
    return array_of((_folded(emit, name, list(row)) for row in x.reshape(math.prod(shape), -1)), shape)


def product(emit: Emitter, a: Registers, b: Registers, *, dimension_numbers: Any, **_: Any) -> Registers:
    """`dot_general` on registers. Each sum is taken in turn, which the compiler makes into multiply-adds."""
    sides = []
    for x, contracted, batched in zip((a, b), *dimension_numbers, strict=True):
        free = [axis for axis in range(x.ndim) if axis not in (*contracted, *batched)]
        batch, own = ([x.shape[axis] for axis in axes] for axes in (batched, free))
        sides.append((x.transpose([*batched, *free, *contracted]).reshape(math.prod(batch), math.prod(own), -1), own))
    (left, rows), (right, columns) = sides
    terms = (map(functools.partial(emit, "mul"), x, y) for p, q in zip(left, right, strict=True) for x in p for y in q)
    return array_of(
        (functools.reduce(functools.partial(emit, "add"), each) for each in terms), [*batch, *rows, *columns]
    )


def running_sum(emit: Emitter, x: Registers, *, axis: int, reverse: bool) -> Registers:
    rows = _unstack(x, axis=axis)[:: -1 if reverse else 1]
    sums = itertools.accumulate(rows, functools.partial(elementwise, functools.partial(emit, "add")))
    return np.stack(list(sums)[:: -1 if reverse else 1], axis)


def window(emit: Emitter, x: Registers, *starts: Registers, slice_sizes: Sequence[int]) -> Registers:
    """A dynamic slice, moved inside the array where it would not fit, as XLA does."""
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if last := x.shape[axis] - size:
            first = emit.converted(start.flat[0], np.dtype(np.int32))
            first = emit("min", emit("max", first, np.int32(0)), np.int32(last))
            tables = np.lib.stride_tricks.sliding_window_view(x, last + 1, axis)
            x = array_of((emit.picked(list(row), first) for row in tables.reshape(-1, last + 1)), tables.shape[:-1])
    return x


def gather(
    emit: Emitter,
    x: Registers,
    indices: Registers,
    *,
    dimension_numbers: Any,
    slice_sizes: Any,
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Registers:
    numbers, zero, windows = dimension_numbers, array_of([np.int32(0)], ()), []
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    for at in np.ndindex(indices.shape[:-1]):
        starts = {axis: indices[(*at, place, ...)] for place, axis in enumerate(numbers.start_index_map)}
        pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
        own = starts | {axis: array_of([np.int32(at[place])], ()) for axis, place in pairs}
        found = window(emit, x, *(own.get(axis, zero) for axis in range(x.ndim)), slice_sizes=slice_sizes).squeeze(
            dropped
        )
        for axis, start in starts.items() if mode.name == "FILL_OR_DROP" else ():
            first = emit.converted(start.flat[0], np.dtype(np.int32))
            fits = emit(
                "and", emit("ge", first, np.int32(0)), emit("le", first, np.int32(x.shape[axis] - slice_sizes[axis]))
            )
            found = elementwise(functools.partial(emit, "select_n", fits, fill_value), found)
        windows.append(found)
    joined = np.stack(windows).reshape(indices.shape[:-1] + windows[0].shape)
    return np.moveaxis(joined, range(indices.ndim - 1, joined.ndim), numbers.offset_dims)
