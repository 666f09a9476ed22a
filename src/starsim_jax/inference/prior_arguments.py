"""The arguments of priors and likelihoods, which are expressions over parameters and data but not over the run."""

import operator
from collections.abc import Callable, Sequence

import jax.numpy as jnp

from ..backend.arrays import Value
from ..model.distributions import Column, Foreign
from ..model.expressions import Apply, Expr, Number, Op
from ..model.parameters import Named, Par, converted
from ..model.units import Quantity, Unit
from ..model.varying import By, Stack

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow}
Reader = Callable[[Par | Column | By, Value], Value]


def value_of(expr: Expr, read: Reader, unit: Unit | None) -> Value:
    """An argument's value, in `unit` if it has one of its own.

    `read(part, values)` gives that of a parameter or a column, or lays out the `values` of an `ss.by`.
    """

    def in_unit(value: Value, given: Unit | None) -> Value:
        return value if given is None else converted(value, given, unit, "An argument of a prior or a likelihood")

    match expr:
        case Number(value) | Foreign(value):
            return value
        case Par():
            return in_unit(read(expr, None), expr.unit)
        case Column():
            return read(expr, None)
        case By(values=values):
            return read(expr, value_of(values, read, unit))
        case Stack(levels):
            return jnp.stack([value_of(level, read, unit) for level in levels])
        case Named(value, bounds=None, prior=None):
            return value_of(value, read, unit)
        case Quantity(value, given):
            return in_unit(value_of(value, read, given), given)
        case Op(symbol, left, right):
            return _OPERATORS[symbol](value_of(left, read, unit), value_of(right, read, unit))
        case Apply(function, args):
            return function(*(value_of(arg, read, unit) for arg in args))
    raise ValueError(
        "The arguments of a prior or a likelihood are numbers, parameters and data columns, with arithmetic or "
        "ss.apply. Put anything that depends on time or on the run in an ss.outcome."
    )


def laid_out(values: Value, own: Sequence[str], wanted: Sequence[str]) -> Value:
    """Values with an axis for each of their `own` dimensions, to broadcast against those with the `wanted` ones."""
    ordered = jnp.transpose(values, [own.index(name) for name in wanted if name in own])
    return jnp.expand_dims(ordered, [axis for axis, name in enumerate(wanted) if name not in own])


def parameters_in(expr: Expr) -> list[Par]:
    return [part for part in expr.walk() if isinstance(part, Par)]
