"""Operations with many operands or many results, done on whole stacks: joins, splits, and long sums and products."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..arrays import Value
from .slots import MANY, Slot, in_order, positions_by, rows_of, stacked, type_of

# For each associative primitive, its function of two arrays and its reduction.
ASSOCIATIVE: dict[str, tuple[Callable[..., Value], Callable[..., Value]]] = {
    "add": (jnp.add, functools.partial(jnp.sum, promote_integers=False)),
    "mul": (jnp.multiply, functools.partial(jnp.prod, promote_integers=False)),
    "max": (jnp.maximum, jnp.max),
    "min": (jnp.minimum, jnp.min),
    "and": (jnp.bitwise_and, jnp.bitwise_and.reduce),
    "or": (jnp.bitwise_or, jnp.bitwise_or.reduce),
}


def reduced(name: str, terms: Sequence[Slot]) -> Value:
    """The sum, or the like, of many terms."""
    (combine, reduce), parts = ASSOCIATIVE[name], []
    for group in positions_by(terms, lambda term: term.kind):
        alike = [terms[position] for position in group]
        parts += [reduce(stacked(alike), axis=0)] if len(alike) >= MANY else [term.array() for term in alike]
    return functools.reduce(combine, parts)


def _spans(sizes: Sequence[int], group: Sequence[int]) -> np.ndarray:
    """The rows of the whole that some of its parts cover. They are of one size."""
    return (np.cumsum([0, *sizes])[group, None] + np.arange(sizes[group[0]])).ravel()


def _concatenate(equation: Any, operands: Sequence[Slot]) -> list[Slot]:
    axis = equation.params["dimension"]
    sizes = [each.aval.shape[axis] for each in equation.invars]
    groups = positions_by(zip(sizes, (slot.kind for slot in operands), strict=True))
    parts = [jnp.moveaxis(stacked([operands[i] for i in group]), axis + 1, 1) for group in groups]
    parts = [part.reshape((part.shape[0] * part.shape[1], *part.shape[2:])) for part in parts]
    return [Slot(value=jnp.moveaxis(in_order(parts, [_spans(sizes, group) for group in groups]), 0, axis))]


def _split(equation: Any, operands: Sequence[Slot]) -> list[Slot]:
    axis, sizes = equation.params["axis"], equation.params["sizes"]
    whole, results = jnp.moveaxis(operands[0].array(), axis, 0), [Slot() for _ in sizes]
    for group in positions_by(type_of(each.aval) for each in equation.outvars):
        parts = rows_of(whole, _spans(sizes, group)).reshape((len(group), sizes[group[0]], *whole.shape[1:]))
        parts = jnp.moveaxis(parts, 1, axis + 1)
        for row, position in enumerate(group):
            results[position].stack, results[position].row = parts, row
    return results


def _stack(equation: Any, operands: Sequence[Slot]) -> list[Slot]:
    return [Slot(value=jnp.moveaxis(stacked(operands), 0, equation.params["axis"]))]


def _unstack(equation: Any, operands: Sequence[Slot]) -> list[Slot]:
    stack = jnp.moveaxis(operands[0].array(), equation.params["axis"], 0)
    return [Slot(stack=stack, row=row) for row in range(len(stack))]


WIDE = {"concatenate": _concatenate, "split": _split, "stack": _stack, "unstack": _unstack}
