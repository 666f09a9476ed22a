"""Values that differ between groups or change in time."""

import datetime as dt
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import checked_options, refuse
from .bins import read_bins
from .expressions import Expr, as_expr
from .timeline import is_date
from .units import Quantity


@dataclass(frozen=True, eq=False)
class Stack(Expr):
    """A list whose items are not all plain numbers."""

    levels: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class By(Expr):
    """One value for each level of a dimension: in the levels' order, or in that of `labels`."""

    dimension: str
    values: Expr
    labels: tuple[Any, ...] | None = None

    @property
    def levels(self) -> tuple[Expr, ...]:
        return (self.values,)


@dataclass(frozen=True, eq=False)
class Date(Expr):
    date: Any


@dataclass(frozen=True, eq=False)
class TimeSeries(Expr):
    times: Expr
    values: Expr
    step: bool

    @property
    def levels(self) -> tuple[Expr, ...]:
        return (self.values,)


@dataclass(frozen=True, eq=False)
class Seasonal(Expr):
    mean: Expr
    amplitude: Expr
    peak: Expr

    @property
    def levels(self) -> tuple[Expr, ...]:
        return (self.mean,)


@dataclass(frozen=True, eq=False)
class Periodic(Expr):
    values: Expr
    period: Expr | None
    at: Expr | None

    @property
    def levels(self) -> tuple[Expr, ...]:
        return (self.values,)


@dataclass(frozen=True, eq=False)
class RandomWalk(Expr):
    """`steps` holds the standard normal steps; it is made once the length of the run is known."""

    start: Expr
    std: Expr
    every: Expr
    name: str | None
    steps: Expr | None = None
    shared: bool = False

    @property
    def levels(self) -> tuple[Expr, ...]:
        return (self.start,)


@dataclass(frozen=True, eq=False)
class Noise(Expr):
    std: Expr


def as_time(value: Any) -> Expr:
    return Date(value) if is_date(value) else as_expr(value)


def as_list(values: Any) -> Expr:
    """A sequence of numbers, dates or expressions as one expression."""
    if hasattr(values, "to_numpy") and values.to_numpy().dtype.kind not in "iuf":
        values = values.to_numpy()
    if isinstance(values, np.ndarray) and values.dtype.kind in "MOU":
        values = list(values)
    if isinstance(values, list | tuple) and any(
        isinstance(item, Expr | str | dt.date | np.datetime64) or callable(item) for item in values
    ):
        return Stack(tuple(map(as_time, values)))
    return as_expr(values)


def by(*table: Any, **values: Any) -> Expr:
    """A value for each level of a dimension: `ss.by(age=[0.5, 1, 2])` or `ss.by(risk=dict(low=1, high=3))`.

    Or a table by bins: a dict of columns, a data frame or a file, with a column `value` and one for each property
    that it is by. Numbers in those are lower bounds: `ss.by(dict(age=[0, 15], value=[0, 0.1]))`.
    """
    if table:
        return read_bins(*table, **values)
    if len(values) != 1:
        raise ValueError("ss.by takes one dimension, as in ss.by(age=[...]). Multiply or nest several.")
    ((dimension, given),) = values.items()
    is_labelled = hasattr(given, "items") and type(getattr(given, "index", None)).__name__ != "RangeIndex"
    if is_labelled:
        labels, items = zip(*given.items(), strict=True)
        return By(dimension, as_list(items), labels)
    return By(dimension, as_list(given))


@checked_options("ss.timeseries")
def timeseries(times: Any, values: Any, step: bool = False) -> Expr:
    """`values` at `times` (numbers, dates or parameters), joined by straight lines or, with `step`, held."""
    if isinstance(step, str):
        refuse(TypeError(f"step= of ss.timeseries is True, to hold each value, or False; not {step!r}."))
    return TimeSeries(as_list(times), as_list(values), bool(step))


@checked_options("ss.seasonal")
def seasonal(mean: Any, amplitude: Any, peak: Any = 0.0) -> Expr:
    """`mean * (1 + amplitude * cosine)` over a year. `peak` is a date, or the time since 1 January."""
    return Seasonal(as_expr(mean), as_expr(amplitude), as_time(peak))


@checked_options("ss.periodic")
def periodic(values: Any, period: Any = None, at: Any = None) -> Expr:
    """Steps that repeat. Each value starts at its offset `at` into the period; by default they share it equally.

    The default period is one unit for each value. Periods count from time 0 (the start, if that is a date), but a
    period of a year counts from 1 January.
    """
    return Periodic(as_list(values), None if period is None else as_expr(period), None if at is None else as_list(at))


@checked_options("ss.random_walk")
def random_walk(start: Any, std: Any, every: Any = 1.0, name: str | None = None, shared: bool = False) -> Expr:
    """A value to be fitted, whose logarithm takes a normal step of size `std` at intervals of `every`.

    If `start` or `std` differs by place, each place takes steps of its own, unless they are `shared`.
    """
    every = as_expr(every)
    if isinstance(every, Quantity) and every.unit.kind != "duration":
        raise ValueError("every= of ss.random_walk is a length of time, such as ss.weeks(1).")
    return RandomWalk(as_expr(start), as_expr(std), every, name, shared=bool(shared))


@checked_options("ss.noise")
def noise(std: Any) -> Expr:
    """Gamma white noise to multiply a rate by: in each step, a draw of mean 1 and variance `std^2 / dt`."""
    return Noise(as_expr(std))
