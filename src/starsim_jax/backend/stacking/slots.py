"""The values of a jaxpr that is being run, each held alone or as a row of a stack."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..arrays import Value

# Fewer like things than this cost less one at a time than gathered.
MANY = 10

Item = TypeVar("Item")


@dataclass(eq=False, slots=True)
class Slot:
    """One value of a jaxpr.

    Attributes:
        value: The array, if it is held alone.
        stack: Otherwise, the array of which it is a row.
        row: Which row.
        kind: Equal for values that are computed alike.
    """

    value: Value = None
    stack: Value = None
    row: int = 0
    kind: Hashable = None

    def array(self) -> Value:
        if self.value is None:
            self.value = lax.index_in_dim(self.stack, self.row, keepdims=False)
        return self.value

    def take_from(self, other: Slot) -> None:
        self.value, self.stack, self.row = other.value, other.stack, other.row


def type_of(aval: Any) -> Hashable:
    """What values must share to be stacked."""
    return aval.shape, aval.dtype, getattr(aval, "manual_axis_type", None)


def positions_by(items: Iterable[Item], key: Callable[[Item], Hashable] = lambda item: item) -> list[list[int]]:
    """The positions of the items that have each key."""
    groups: dict[Hashable, list[int]] = {}
    for position, item in enumerate(items):
        groups.setdefault(key(item), []).append(position)
    return list(groups.values())


def rows_of(array: Value, rows: Sequence[int] | np.ndarray) -> Value:
    rows = np.asarray(rows, np.int32)
    if isinstance(array, np.ndarray):
        return array[rows]
    if (np.diff(rows) == 1).all():
        first = int(rows[:1].sum())
        return array if len(rows) == len(array) else lax.slice_in_dim(array, first, first + len(rows))
    return _gathered(array, rows[:, None])


def _gathered(array: Value, rows: Value) -> Value:
    """Some rows, whose numbers are shaped (rows, 1)."""
    axes = lax.GatherDimensionNumbers(tuple(range(1, array.ndim)), (0,), (0,))
    return lax.gather(array, rows, axes, (1, *array.shape[1:]), mode="promise_in_bounds")


def in_order(parts: Sequence[Value], positions: Sequence[Sequence[int] | np.ndarray]) -> Value:
    """One array from parts whose rows belong at these positions."""
    return rows_of(parts[0] if len(parts) == 1 else jnp.concatenate(parts), np.argsort(np.concatenate(positions)))


def stacked(slots: Sequence[Slot]) -> Value:
    """Values of one type, as the rows of an array."""
    groups = positions_by(slots, lambda x: isinstance(x.value, jax.Array) if x.stack is None else id(x.stack))
    return in_order([_stacked_from_one_source([slots[i] for i in group]) for group in groups], groups)


def _stacked_from_one_source(slots: Sequence[Slot]) -> Value:
    if slots[0].stack is not None:
        return rows_of(slots[0].stack, [slot.row for slot in slots])
    if not isinstance(slots[0].value, jax.Array):
        return np.stack([slot.value for slot in slots])
    rows = {slot: row for row, slot in enumerate(dict.fromkeys(slots))}
    return rows_of(jnp.stack([slot.value for slot in rows]), [rows[slot] for slot in slots])


def arrays_of(slots: Sequence[Slot]) -> list[Value]:
    """Each value as an array of its own.

    XLA compiles a kernel for each slice, but only one for gathers that differ in a number that it cannot see.
    """
    for group in positions_by(slots, lambda x: id(x.stack)):
        if len(group) >= MANY and (stack := slots[group[0]].stack) is not None and stack.size:
            flat, size = jnp.ravel(stack), stack.size // len(stack)
            within = lax.broadcasted_iota(np.int32, (size, 1), 0)
            for slot in (slots[position] for position in group):
                start = lax.optimization_barrier(np.int32(slot.row * size))
                slot.value = _gathered(flat, start + within).reshape(stack.shape[1:])
    return [slot.array() for slot in slots]


class Packing:
    """How some values cross into or out of a loop: many of one type as one array, and the others each alone."""

    def __init__(self, variables: Sequence[Any]) -> None:
        alike, self.size = positions_by(type_of(each.aval) for each in variables), len(variables)
        self.groups = sorted(
            each for group in alike for each in ([group] if len(group) >= MANY else [[i] for i in group])
        )

    def packed(self, slots: Sequence[Slot], axis: int = 0) -> list[Value]:
        groups = ([slots[position] for position in group] for group in self.groups)
        return [each[0].array() if len(each) == 1 else jnp.moveaxis(stacked(each), 0, axis) for each in groups]

    def unpacked(self, arrays: Sequence[Value], axis: int = 0) -> list[Slot]:
        slots = [Slot() for _ in range(self.size)]
        for group, array in zip(self.groups, arrays, strict=True):
            if len(group) == 1:
                slots[group[0]].value = array
            else:
                stack = jnp.moveaxis(array, axis, 0)
                for row, position in enumerate(group):
                    slots[position].stack, slots[position].row = stack, row
        return slots
