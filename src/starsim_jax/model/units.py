"""Durations and rates with a unit of time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ..backend.arrays import Value, namespace
from ..errors import checked_options, unknown
from .expressions import Expr, Number, Op, as_expr

DAYS_IN = {"day": 1.0, "week": 7.0, "month": 365.25 / 12, "year": 365.25}
Kind = Literal["duration", "rate", "chance"]
# The period of a chance that was given none.
STEP = "step"
NO_PERIOD = (
    "ss.prob(p) has no period of its own. Give it one, as in ss.probperday(p) or ss.prob(p, ss.weeks(1)); or, for a "
    "share, write the plain number."
)


def unit_name(unit: object) -> str:
    name = str(unit).strip().lower().removesuffix("s")
    if name not in DAYS_IN:
        raise ValueError(unknown("unit", unit, DAYS_IN))
    return name


def _days_in(period: str) -> float:
    length, _, name = period.rpartition(" ")
    return float(length or 1) * DAYS_IN[unit_name(name)]


@dataclass(frozen=True)
class Unit:
    """A duration in, a hazard per, or a chance per, some period. A chance's may be of any length: "10 days"."""

    kind: Kind
    period: str

    def __str__(self) -> str:
        return {"duration": "{}s", "rate": "per {}", "chance": "chance per {}"}[self.kind].format(self.period)

    def factor(self, period: str) -> float:
        """What takes a duration or a hazard in this unit to one in `period`."""
        if STEP in (self.period, period):
            raise ValueError(NO_PERIOD)
        ratio = _days_in(self.period) / _days_in(period)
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


_DOCS = {
    "duration": """Give a length of time in {period}s.

    A year is 365.25 days, and a month a twelfth of that. A parameter keeps the unit that it was declared in.

    Args:
        value: The number of {period}s: a number, an array, a parameter or a distribution.

    Returns:
        A duration, for any slot. After `@`, it is a dwell time.

    Examples:
        >>> ss.Sim(ss.SIR(dur_inf=ss.{period}s(2))).model.pars["sir.dur_inf"].item()  # In {period}s
        2.0
    """,
    "rate": """Give a hazard per {period}; or, as `ss.freqper{period}`, an expected count in a {period}.

    A parameter keeps the unit that it was declared in.

    Args:
        value: The rate: a number, an array, a parameter or a distribution.

    Returns:
        A rate, for any slot.

    Examples:
        >>> ss.Sim(ss.SIR(beta=ss.per{period}(0.5))).model.pars["sir.beta"].item()  # Per {period}
        0.5
    """,
    "chance": """Give the chance that something happens within a {period}.

    It stands for the hazard `-log(1 - value)` per {period}, which is what a factor or a modifier multiplies.

    Args:
        value: The chance, from 0 to 1: a number, an array or a parameter. Only agents in whole steps take 1.

    Returns:
        A rate, for any slot.

    Examples:
        >>> ss.Sim(ss.SIR(beta=ss.probper{period}(0.5))).model.pars["sir.beta"].item()  # Still a chance
        0.5
    """,
}


def _maker(kind: Kind, period: str) -> Callable[..., Quantity]:
    """Make the function that gives a value this unit, with its docstring."""

    def make(value: Any = 1.0) -> Quantity:
        expr = as_expr(value)
        if time_power(expr):
            raise ValueError(f"The value given in {Unit(kind, period)} already has a unit. Give a plain number.")
        return Quantity(expr, Unit(kind, period))

    make.__doc__ = _DOCS[kind].format(period=period)
    return make


days, weeks, months, years = (_maker("duration", period) for period in DAYS_IN)
perday, perweek, permonth, peryear = (_maker("rate", period) for period in DAYS_IN)
probperday, probperweek, probpermonth, probperyear = (_maker("chance", period) for period in DAYS_IN)
# An expected count per period converts between units exactly as a hazard does.
freqperday, freqperweek, freqpermonth, freqperyear = perday, perweek, permonth, peryear


@checked_options("ss.prob")
def prob(value: Any, unit: Any = None) -> Expr:
    """Give a chance, in a period or by itself.

    With no period, it is a plain share where it is the whole of a `p=`, a `coverage=` or the like. As a rate, alone or
    times states, it is the chance in one step, as in Starsim, and the sim's `dt` must be one `unit`. Any other use
    raises.

    Args:
        value: The chance, from 0 to 1. In a rate, it stands for the hazard `-log(1 - value)` per period.
        unit: The period: `"day"`, `"week"`, `"month"` or `"year"`, or a length such as `ss.days(10)`.

    Returns:
        A value for a rate or, with no period, for a share.

    Examples:
        >>> S, I, R = ss.states("S I R")
        >>> round(ss.Disease(S >> I @ 0.3 * I, I >> R @ ss.prob(0.5, ss.days(7))).R0(), 2)  # 0.3 * 7 / log(2)
        3.03
    """
    if unit is None or isinstance(unit, str):
        return _maker("chance", STEP if unit is None else unit_name(unit))(value)
    if not (isinstance(unit, Quantity) and unit.unit.kind == "duration" and isinstance(unit.value, Number)):
        raise TypeError(f"unit= of ss.prob is a period, such as 'year' or ss.days(7), not {unit!r}.")
    length = in_unit(unit, unit.unit.period, "unit= of ss.prob")
    if not length > 0:
        raise ValueError(f"unit= of ss.prob must be a positive length of time, not {length:g}.")
    return _maker("chance", unit.unit.period if length == 1 else f"{length:.15g} {unit.unit.period}s")(value)


def is_bare_chance(expr: Expr | None) -> bool:
    """Whether a value is `ss.prob(p)` by itself, or a parameter declared as that."""
    return getattr(expr, "unit", None) == Unit("chance", STEP)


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
