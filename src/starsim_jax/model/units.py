"""Durations and rates with a unit of time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ..backend.arrays import Value, namespace
from ..errors import unknown
from .expressions import Expr, Number, Op, as_expr

DAYS_IN = {"day": 1.0, "week": 7.0, "month": 365.25 / 12, "year": 365.25}
Kind = Literal["duration", "rate", "chance"]


def unit_name(unit: object) -> str:
    name = str(unit).strip().lower().removesuffix("s")
    if name not in DAYS_IN:
        raise ValueError(unknown("unit", unit, DAYS_IN))
    return name


@dataclass(frozen=True)
class Unit:
    """A duration in, a hazard per, or a chance per, some period."""

    kind: Kind
    period: str

    def __str__(self) -> str:
        return {"duration": "{}s", "rate": "per {}", "chance": "chance per {}"}[self.kind].format(self.period)

    def factor(self, period: str) -> float:
        """What takes a duration or a hazard in this unit to one in `period`."""
        ratio = DAYS_IN[self.period] / DAYS_IN[period]
        return ratio if self.kind == "duration" else 1 / ratio

    def convert(self, value: Value, target: "Unit") -> Value:
        if self == target:
            return value
        xp = namespace(value)
        value = (-xp.log1p(-value) if self.kind == "chance" else value) * self.factor(target.period)
        return -xp.expm1(-value) if target.kind == "chance" else value


@dataclass(frozen=True, eq=False)
class Quantity(Expr):
    """A value with a unit, such as `ss.days(5)`."""

    value: Expr
    unit: Unit

    def __mul__(self, other: Any) -> Expr:
        other = as_expr(other)
        if isinstance(self.value, Number) and isinstance(other, Number) and self.unit.kind != "chance":
            return Quantity(Number(self.value.value * other.value), self.unit)
        return Op("*", self, other)

    def __rmul__(self, other: Any) -> Expr:
        return self * other


def _maker(kind: Kind, period: str) -> Callable[..., Quantity]:
    def make(value: Any = 1.0) -> Quantity:
        expr = as_expr(value)
        if time_power(expr):
            raise ValueError(f"The value given in {Unit(kind, period)} already has a unit. Give a plain number.")
        return Quantity(expr, Unit(kind, period))

    make.__doc__ = f"A value in the unit '{Unit(kind, period)}'."
    return make


days, weeks, months, years = (_maker("duration", period) for period in DAYS_IN)
perday, perweek, permonth, peryear = (_maker("rate", period) for period in DAYS_IN)
probperday, probperweek, probpermonth, probperyear = (_maker("chance", period) for period in DAYS_IN)
# An expected count per period converts between units exactly as a hazard does.
freqperday, freqperweek, freqpermonth, freqperyear = perday, perweek, permonth, peryear


def time_power(expr: Expr) -> int:
    """1 for a duration, -1 for a rate, and 0 where no unit says which."""
    unit = getattr(expr, "unit", None)
    if isinstance(unit, Unit):
        return 1 if unit.kind == "duration" else -1
    if isinstance(expr, Op):
        left, right = time_power(expr.left), time_power(expr.right)
        if expr.symbol in ("+", "-") and left * right < 0:
            raise ValueError("A duration and a rate cannot be added. Write 1 / duration for its rate.")
        if expr.symbol == "/" and right > left and any(hasattr(type(x), "is_clock") for x in expr.left.walk()):
            return left
        return {"*": left + right, "/": left - right, "**": 0}.get(expr.symbol, left or right)
    return next((power for part in getattr(expr, "levels", ()) if (power := time_power(part))), 0)


def in_unit(value: Any, unit: str, what: str) -> float:
    """A fixed length of time, such as `dt`, in the sim's unit."""
    factor = 1.0
    if isinstance(value, Quantity) and value.unit.kind == "duration" and isinstance(value.value, Number):
        value, factor = value.value.value, value.unit.factor(unit)
    elif isinstance(value, Number):
        value = value.value
    try:
        return float(value) * factor
    except (TypeError, ValueError):
        raise TypeError(f"{what} must be a fixed number or duration, such as 7 or ss.days(7).") from None
