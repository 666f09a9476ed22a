"""Values that differ between groups or change in time."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import checked_options, refuse
from .bins import read_bins
from .expressions import Expr, as_expr
from .timeline import is_date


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
    """Give a value for each level of a dimension, or a table of values by bins.

    Args:
        *table: A dict of columns, a data frame or a file. It has a column `value`, and one for each of `age`, `sex`,
            `year` or a dimension, in which numbers are lower bounds. A table whose bins split the sim's groups needs
            agents.
        **values: With no table, one dimension by its name, with a list in the order of its levels or a dict by level.
            With a table, the options of `ss.table`.

    Returns:
        A value for any slot.

    Examples:
        >>> sir = ss.SIR(beta=0.3, dur_inf=10, rel_sus=ss.by(age=[0.5, 1]))
        >>> round(ss.Sim(sir, stratify=dict(age={0: 2000, 15: 8000})).sir.R0(), 2)
        2.7
        >>> risk = ss.by(dict(age=["0-14", "15-64", "65+"], value=[0.01, 0.05, 0.2]))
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
def timeseries(times: Any, values: Any = None, step: bool = False) -> Expr:
    """Give a value that changes in time, from its values at some times.

    The first and last values hold beyond the ends.

    Args:
        times: Rising times: numbers in the sim's unit, dates or parameters. Or, with no `values`, a dict or a pandas
            series of values by time.
        values: The value at each time.
        step: Whether each value is held until the next time. By default they are joined by straight lines.

    Returns:
        A value for any slot.

    Examples:
        >>> beta = ss.timeseries({0: 0.3, 30: 0.1}, step=True)
        >>> ss.Sim(ss.SIR(beta=beta)).model.pars["sir.beta"].tolist()
        [0.3, 0.1]
    """
    if isinstance(step, str):
        refuse(TypeError(f"step= of ss.timeseries is True, to hold each value, or False; not {step!r}."))
    if values is None:
        if not hasattr(times, "items") or getattr(times, "ndim", 1) != 1 or not len(times):
            raise TypeError("ss.timeseries takes times and values, or a dict: ss.timeseries({0: 0.3, 30: 0.1}).")
        times, values = map(list, zip(*times.items(), strict=True))
    elif isinstance(times, Mapping):
        raise TypeError("ss.timeseries has its values in the dict. To hold each until the next, give step=True.")
    return TimeSeries(as_list(times), as_list(values), bool(step))


@checked_options("ss.seasonal")
def seasonal(mean: Any, amplitude: Any, peak: Any = 0.0) -> Expr:
    """Give a value that follows a yearly cosine: `mean * (1 + amplitude * cos(2 * pi * (t - peak) / year))`.

    Args:
        mean: Its mean over a year.
        amplitude: The share by which it rises and falls about the mean.
        peak: When it is highest: a date, or the time since 1 January.

    Returns:
        A value for any slot.

    Examples:
        >>> sorted(ss.Sim(ss.SIR(beta=ss.seasonal(0.3, amplitude=0.2, peak=ss.days(15)))).model.pars)
        ['sir.beta', 'sir.beta_amplitude', 'sir.beta_peak', 'sir.dur_inf', 'sir.init_prev', 'total_pop']
    """
    return Seasonal(as_expr(mean), as_expr(amplitude), as_time(peak))


@checked_options("ss.periodic")
def periodic(values: Any, period: Any = None, at: Any = None) -> Expr:
    """Give a value that repeats in steps, such as by day of the week.

    Periods count from time 0, which is the start if that is a date. A period of a year counts from 1 January.

    Args:
        values: The value of each step.
        period: The time after which they repeat. The default is one unit of time for each value.
        at: The time into the period at which each value starts. By default they share it equally.

    Returns:
        A value for any slot.

    Examples:
        >>> weekdays = ss.periodic([0.3, 0.1], period=7, at=[0, 5])
        >>> ss.Sim(ss.SIR(beta=weekdays)).model.pars["sir.beta"].tolist()
        [0.3, 0.1]
    """
    return Periodic(as_list(values), None if period is None else as_expr(period), None if at is None else as_list(at))


@checked_options("ss.noise")
def noise(std: Any) -> Expr:
    """Give gamma white noise, to multiply a rate by.

    In each step it is one draw of mean 1 and variance `std**2 / dt`, for each place. It needs a stochastic solver: a
    named `"ode"` takes its mean, with a note.

    Args:
        std: Its intensity, in the square root of the sim's unit of time.

    Returns:
        A factor for a rate. One noise in two rates is one draw.

    Examples:
        >>> sorted(ss.Sim(ss.SIR(beta=0.3 * ss.noise(0.5)), solver="binomial").model.pars)
        ['sir.beta', 'sir.beta_noise', 'sir.dur_inf', 'sir.init_prev', 'total_pop']
    """
    return Noise(as_expr(std))
