"""Named parameters, with the bounds and priors that make them fittable."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..backend.arrays import Value, known_value, namespace
from ..errors import checked_options, require_name
from .distributions import Distribution, as_prior
from .expressions import Expr, Number, as_expr
from .units import Quantity, Unit


class Par(Expr):
    """A number or an array that can be overridden, differentiated and fitted. Make one with `ss.par`."""

    def __init__(
        self,
        value: Value,
        name: str | None = None,
        unit: Unit | None = None,
        bounds: tuple[Value, Value] | None = None,
        prior: Distribution | None = None,
        by: tuple[str, ...] = (),
        labels: tuple[tuple[str, ...], ...] = (),
        doc: str | None = None,
    ) -> None:
        self.value, self.name, self.unit, self.bounds, self.prior, self.by = value, name, unit, bounds, prior, by
        self.labels, self.doc = labels, doc

    def __repr__(self) -> str:
        return f"ss.par({self.value}, name={self.name!r})"

    @property
    def is_fitted(self) -> bool:
        return self.bounds is not None or self.prior is not None

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**vars(self), **changes})

    def redeclared(self, new: "Par", name: str) -> "Par":
        """This with the value, bounds and prior of `new`. If `new` has no value, what it lacks is kept."""
        if new.unit not in (None, self.unit) or new.by not in ((), self.by):
            raise ValueError(f"The new {name} has another unit or by= than the model's. Declare those in the model.")
        kept = self.replace(doc=new.doc or self.doc)
        if new.value is None:
            return kept.replace(bounds=new.bounds or self.bounds, prior=new.prior or self.prior)
        return kept.replace(value=fitted_to(np.shape(self.value), new.value, name), bounds=new.bounds, prior=new.prior)

    def check_start(self, name: str) -> None:
        value = known_value(self.value)
        if value is None or self.bounds is None:
            return
        low, high = self.bounds
        try:
            outside = ~((value >= low) & (value <= high))
        except ValueError:
            raise ValueError(f"The bounds of {name} do not match its shape, {value.shape}.") from None
        if outside.any():
            value, low, high = (np.broadcast_to(each, outside.shape)[outside][0] for each in (value, low, high))
            raise ValueError(
                f"{name} starts at {value:g}, outside its bounds [{low:g}, {high:g}]. "
                "Move the start inside them, or widen them."
            )


class PlacePar(Par):
    """A parameter with a value for each place if the sim has places, and otherwise one."""


class Innovations(Par):
    """The standard normal numbers behind a value that changes at random, such as a walk's steps.

    Their first axis is their own, in time, and any others are those of `by`.

    Attributes:
        spread: What multiplies them.
        time_unit: The unit in which any length of time in `spread` or `argument` is read.
        path: If an argument shapes their path, as a persistence does, the operation that takes them and it to that.
        argument: That argument.
        starts: When each piece of the path starts. The last so many numbers have no effect before the last so many.
    """

    def __init__(
        self,
        spread: Expr,
        time_unit: Unit,
        path: Any = None,
        argument: Expr | None = None,
        *,
        starts: tuple[float, ...] = (),
        **fields: Any,
    ) -> None:
        super().__init__(**fields)
        self.spread, self.time_unit, self.path, self.argument = spread, time_unit, path, argument
        self.starts = starts


def dimension_names(by: Any) -> tuple[str, ...]:
    """What `by=` names: nothing, one dimension or a list of them."""
    return (by,) if isinstance(by, str) else tuple(by or ())


@dataclass(frozen=True, eq=False)
class Named(Expr):
    """A value such as a time series, whose inline numbers take this name, these bounds and this prior."""

    value: Expr
    name: str | None
    bounds: Any = None
    prior: Distribution | None = None
    doc: str | None = None

    @property
    def levels(self) -> tuple[Expr, ...]:
        return (self.value,)


def fitted_to(shape: tuple[int, ...], value: Value, name: str) -> Value:
    """A parameter's value in its shape: as given, or one number for every element."""
    if np.shape(value) not in ((), shape):
        raise ValueError(f"{name} needs a value of shape {shape}, but was given one of shape {np.shape(value)}.")
    return value if np.shape(value) == shape else namespace(value).full(shape, value)


def plain_value(given: Any, unit: Unit | None, what: str) -> Value:
    """A number, or a quantity converted to a parameter's `unit`."""
    expr = as_expr(given)
    if isinstance(expr, Number):
        return expr.value
    if not (isinstance(expr, Quantity) and isinstance(expr.value, Number)):
        raise TypeError(f"{what} must be a number or an array.")
    return converted(expr.value.value, expr.unit, unit, what)


def converted(value: Value, given: Unit, unit: Unit | None, what: str) -> Value:
    if unit is None:
        raise ValueError(f"{what} is given in {given}, but has no unit of its own. Give a plain number.")
    if (given.kind == "duration") != (unit.kind == "duration"):
        raise ValueError(f"{what} is given in {given}, but is in {unit}: one is a duration, and the other a rate.")
    return given.convert(value, unit)


def read_bounds(bounds: Any, unit: Unit | None, name: str) -> tuple[Value, Value] | None:
    if bounds is None:
        return None
    if not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError(f"The bounds of {name} must be [low, high], not {bounds!r}.")
    low, high = (
        np.array(missing) if given is None else plain_value(given, unit, f"A bound of {name}")
        for given, missing in zip(bounds, (-math.inf, math.inf), strict=True)
    )
    if not np.all(low < high):
        raise ValueError(f"The bounds of {name} must be [low, high] with low below high, not [{low}, {high}].")
    return low, high


@checked_options("ss.par")
def par(
    value: Any, bounds: Any = None, prior: Any = None, by: Any = None, name: str | None = None, doc: str | None = None
) -> Any:
    """Declare a named parameter, which can be overridden, swept, differentiated and fitted.

    A fit estimates those that have bounds or a prior. A parameter keeps the unit of its value, so `ss.par(ss.weeks(2),
    bounds=[1, 4])` is in weeks throughout.

    Args:
        value: A number or an array, with or without a unit, at which a fit starts. For a time series, a distribution or
            the like, the parameter is its values or its mean.
        bounds: `[low, high]`, in the value's unit. None at either end is no bound.
        prior: A distribution: one of ours, or of NumPyro's.
        by: A dimension, or a list of them, for each of whose levels it has a value.
        name: Its name. By default it takes its keyword in `ss.Disease`, or the name of its slot, such as `beta` or
            `dur`.
        doc: What it is, in words, which `sim.describe()` shows.

    Returns:
        A value for any slot, which takes arithmetic.

    Examples:
        >>> beta = ss.par(0.3, bounds=[0, 2], name="spread", doc="Infections per case per day")
        >>> sorted(ss.Sim(ss.SIR(beta=beta)).model.pars)
        ['sir.dur_inf', 'sir.init_prev', 'sir.spread', 'total_pop']
    """
    label = name or "a parameter"
    if name is not None:
        require_name(name, "A parameter's")
    prior = None if prior is None else as_prior(prior, label)
    if not isinstance(doc, str | None):
        raise TypeError(f"doc= of {label} is text that says what it is, not {doc!r}.")
    expr, unit = as_expr(value), None
    if isinstance(expr, Quantity) and isinstance(expr.value, Number):
        unit, expr = expr.unit, expr.value
    if not isinstance(expr, Number):
        if by is not None:
            raise ValueError(f"by= of {label} needs a number or an array as the value.")
        return Named(expr, name, bounds, prior, doc)
    result = Par(expr.value, name, unit, read_bounds(bounds, unit, label), prior, dimension_names(by), expr.labels, doc)
    result.check_start(label)
    return result
