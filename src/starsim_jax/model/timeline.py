"""The time axis of a sim, and how dates map onto it."""

from __future__ import annotations

import datetime
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from .expressions import Number
from .units import DAYS_IN, Quantity, Unit, in_unit, unit_name

DEFAULT_LENGTH = 100
# Times this close to a time point, in steps, are on it.
ON_POINT = 1e-6
# On a dated axis, a bare number this close to the year of the start could be meant as a year.
_NEAR_YEARS = 100
DAY = datetime.timedelta(days=1)
# What a solver promises: the ODE's tolerance, the contract of the random solvers, or its steps as they are written.
Accuracy = Literal["tolerance", "contract", "written"]


def is_date(value: Any) -> bool:
    return isinstance(value, str | datetime.date | np.datetime64)


def as_datetime(value: Any) -> datetime.datetime:
    try:
        return datetime.datetime.fromisoformat(str(value).strip()[:26]).replace(tzinfo=None)
    except ValueError:
        raise ValueError(f"Cannot read {value!r} as a date. Write it as year-month-day: '2020-03-16'.") from None


def decimal_year(date: datetime.datetime) -> float:
    first = datetime.datetime(date.year, 1, 1)
    return date.year + (date - first) / (first.replace(year=date.year + 1) - first)


def date_of_year(year: float) -> datetime.datetime:
    first = datetime.datetime(math.floor(year), 1, 1)
    return first + (year % 1) * (first.replace(year=first.year + 1) - first)


@dataclass(frozen=True)
class Timeline:
    """A time axis: `steps` steps of `dt` units from `start`. With an `origin`, times are units since that date.

    The first `unrecorded` steps are a burn-in, before the start that the user gave. A solver's axis may have several
    `inner` steps to each of the `declared` axis, at whose time points the results are recorded. If the declared steps
    of a burn-in are longer than it by a `surplus`, the solver's axis leaves out the first `skipped` inner steps.
    """

    start: float
    dt: float
    steps: int
    unit: str
    origin: datetime.datetime | None = None
    unrecorded: int = 0
    surplus: float = field(default=0.0, repr=False)
    inner: int = field(default=1, repr=False)
    coarse: Timeline | None = field(default=None, repr=False)

    @classmethod
    def build(cls, start: Any, stop: Any, step: Any, unit: Any, reach_stop: bool = False) -> Timeline:
        """The axis for a sim's arguments. It ends at or before `stop`, or at or after it with `reach_stop`."""
        if unit is None:
            unit = "year" if isinstance(start, Real) and float(start) >= 1000 else "day"
        unit = unit_name(unit)
        length = 1.0 if step is None else in_unit(step, unit, "dt")
        if not 0 < length < math.inf:
            raise ValueError(f"dt must be a positive length of time, not {length:g}.")
        origin = as_datetime(start) if is_date(start) else None
        axis = cls(0.0 if origin else in_unit(start, unit, "start"), length, 0, unit, origin)
        end = axis.start + max(DEFAULT_LENGTH, length) if stop is None else axis._time_of(stop, "stop")
        if origin and end > origin.year and not reach_stop:
            axis.refuse_years([stop], "stop")
        count = (end - axis.start) / length
        if not 1 - ON_POINT <= count < math.inf:
            raise ValueError(f"stop ({stop}) must be at least one step (dt = {length:g}) after start ({start}).")
        steps = math.ceil(count - ON_POINT) if reach_stop else math.floor(count + ON_POINT)
        return cls(axis.start, length, steps, unit, origin)

    def with_burn_in(self, length: Any) -> Timeline:
        time = 0.0 if length is None else in_unit(length, self.unit, "burn_in")
        if not 0 <= time < math.inf:
            raise ValueError(f"burn_in must be a length of time, zero or more, not {time:g}.")
        steps = math.ceil(time / self.dt - ON_POINT)
        start, surplus = self.start - steps * self.dt, steps * self.dt - time
        surplus = surplus if surplus > ON_POINT * self.dt else 0.0
        return replace(self, start=start, steps=self.steps + steps, unrecorded=steps, surplus=surplus)

    def refined(self, inner: int) -> Timeline:
        """This axis, with each step cut into `inner` equal ones."""
        if inner == 1:
            return self
        dt = self.dt / inner
        skipped = min(round(self.surplus / dt), inner - 1)
        steps, unrecorded = self.steps * inner - skipped, self.unrecorded * inner - skipped
        return Timeline(self.start + skipped * dt, dt, steps, self.unit, self.origin, unrecorded, 0.0, inner, self)

    @property
    def declared(self) -> Timeline:
        return self.coarse or self

    @property
    def skipped(self) -> int:
        return self.declared.steps * self.inner - self.steps

    def inner_step(self, step: Any) -> Any:
        """The number of the inner step that starts a declared one. It is negative if that is skipped."""
        return step * self.inner - self.skipped

    def declared_step(self, step: Any) -> Any:
        """The number of the declared step that an inner one is in."""
        return (step + self.skipped) // self.inner

    def is_declared(self, point: Any) -> Any:
        """Whether an inner time point is a declared one, or the first."""
        return ((point + self.skipped) % self.inner == 0) | (point == 0)

    @property
    def given_start(self) -> float:
        return self.declared.start + self.declared.unrecorded * self.declared.dt

    @property
    def stop(self) -> float:
        return self.declared.start + self.declared.steps * self.declared.dt

    @property
    def points(self) -> np.ndarray:
        return self.start + self.dt * np.arange(self.steps + 1)

    @property
    def year(self) -> float:
        """The length of a year."""
        return DAYS_IN["year"] / DAYS_IN[self.unit]

    @property
    def year_at_zero(self) -> float:
        return decimal_year(self.origin) if self.origin else 0.0

    @property
    def new_year(self) -> float:
        """The time of a 1 January, from which yearly cycles are measured."""
        return self.time_of(datetime.date(self.origin.year, 1, 1), "") if self.origin else 0.0

    @property
    def span(self) -> Quantity:
        """The time from the start to the stop."""
        return Quantity(Number(self.stop - self.given_start), Unit("duration", self.unit))

    def refuse_years(self, whens: Iterable[Any], what: str) -> None:
        """On a dated axis, bare numbers are units since the start. Raise if all of them could be calendar years."""
        numbers = [float(when) for when in whens if isinstance(when, Real)]
        if self.origin and numbers and all(abs(x - self.origin.year) <= _NEAR_YEARS for x in numbers):
            raise ValueError(
                f"{what} has the number {numbers[0]:g}, which could be a year, or that many {self.unit}s after the "
                f"start. Write it as a date, '{numbers[0]:.0f}-01-01', or as ss.{self.unit}s({numbers[0]:g})."
            )

    def time_of(self, when: Any, what: str) -> float:
        """A number, a date, or a duration since the start, as a time on this axis."""
        return float(self.times_of([when], what)[0])

    def times_of(self, whens: Collection[Any], what: str) -> np.ndarray:
        self.refuse_years(whens, what)
        return np.array([self._time_of(when, what) for when in whens])

    def _time_of(self, when: Any, what: str) -> float:
        if not is_date(when):
            since = self.given_start if isinstance(when, Quantity) else 0.0
            return since + in_unit(when, self.unit, what)
        date = as_datetime(when)
        if self.origin:
            return (date - self.origin) / DAY / DAYS_IN[self.unit]
        if self.unit == "year" and self.start >= 1:
            return decimal_year(date)
        raise ValueError(
            f"{what} has the date {date:%Y-%m-%d}, but the sim's start is the number {self.start:g}. "
            "Give the sim a date as its start=."
        )

    def dates(self, times: Any) -> np.ndarray:
        seconds = np.round(np.asarray(times, dtype=float) * DAYS_IN[self.unit] * 86400)
        return np.datetime64(self.origin, "s") + seconds.astype("timedelta64[s]")

    def label(self, time: float) -> str:
        """A time as the user would write it."""
        return str(self.dates(time)).removesuffix("T00:00:00") if self.origin else f"{time:g}"
