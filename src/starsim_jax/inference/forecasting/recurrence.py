"""How a series' periods go on after its data end: by days, by calendar months, or by a fixed length of time."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...model.timeline import Timeline, date_of_year, decimal_year, is_date
from ...model.units import DAYS_IN, in_unit

# Lengths that differ by less than this share are the same, as those between times written to a few decimals are.
SAME_LENGTH = 0.02
# Only so many of the latest observations say how a series goes on.
_LATEST = 12
_DAY, _MONTH, _EPOCH = np.timedelta64(86400, "s"), np.timedelta64(1, "M"), np.datetime64(0, "s")


@dataclass(frozen=True)
class Calendar:
    """A scale on which a table's times are evenly spaced: the sim's own, days, or months.

    If it is of months, a date plus `shift` is the first instant of one.
    """

    timeline: Timeline
    is_dated: bool
    shift: np.timedelta64 | None = None

    @classmethod
    def of(cls, timeline: Timeline, has_dates: bool, times: np.ndarray) -> Calendar:
        calendar = cls(timeline, bool(timeline.origin) or (has_dates and timeline.unit == "year"))
        if not calendar.is_dated or len(times := np.unique(times)) < 2:
            return calendar
        dates = calendar._dates(times)
        following = dates[-2] + _DAY
        monthly = replace(calendar, shift=_DAY - (following - following.astype("datetime64[M]")))
        # A line list's first and last months may be cut short.
        is_whole = monthly.positions(times) % 1 == 0
        return monthly if is_whole[1:-1].all() and is_whole.sum() >= 2 else calendar

    @property
    def unit(self) -> float:
        """The usual length of one unit of the scale, in the sim's."""
        if not self.is_dated:
            return 1.0
        return DAYS_IN["day" if self.shift is None else "month"] / DAYS_IN[self.timeline.unit]

    @property
    def day(self) -> float:
        """A day's length on the scale."""
        return 1 / DAYS_IN[self.timeline.unit] / self.unit

    def _dates(self, times: np.ndarray) -> np.ndarray:
        if self.timeline.origin:
            return self.timeline.dates(times)
        dates = np.array([date_of_year(time) for time in times], "datetime64[ms]")
        return (dates + np.timedelta64(500, "ms")).astype("datetime64[s]")

    def positions(self, times: np.ndarray) -> np.ndarray:
        if not self.is_dated:
            return times
        if self.shift is None:
            return (self._dates(times) - _EPOCH) / _DAY
        dates = self._dates(times) + self.shift
        months = dates.astype("datetime64[M]")
        return months.astype(int) + (dates - months) / ((months + _MONTH).astype("datetime64[s]") - months)

    def times(self, positions: np.ndarray) -> np.ndarray:
        if not self.is_dated:
            return positions
        if self.shift is None:
            dates = np.round(positions * 86400).astype(int).astype("datetime64[s]")
        else:
            dates = np.round(positions).astype(int).astype("datetime64[M]").astype("datetime64[s]") - self.shift
        if self.timeline.origin:
            return (dates - np.datetime64(self.timeline.origin, "s")) / _DAY / DAYS_IN[self.timeline.unit]
        return np.array([decimal_year(date) for date in dates.tolist()])


def _like(lengths: np.ndarray, length: Any) -> np.ndarray:
    return abs(lengths - length) <= SAME_LENGTH * length


def _usual(lengths: np.ndarray, pick: Any) -> float | None:
    """The commonest length, of which `pick` settles a tie; or None if the lengths are irregular."""
    counts = _like(lengths, lengths[:, None]).sum(1)
    if counts.max() < len(lengths) / 3 or (counts.max() == 1 and len(lengths) > 2):
        return None
    return float(lengths[_like(lengths, pick(lengths[counts == counts.max()]))].mean())


def _are_on_some_days(gaps: np.ndarray, step: float, length: float, day: float) -> bool:
    """Whether samples are taken on a few days of each week, as on Mondays and Thursdays, which no step would meet."""
    days = np.round(gaps / day)
    if len(gaps) < 3 or length > day or step > 6.5 * day or not _like(gaps, days * day).all():
        return False
    return bool(np.mean(days % round(step / day) > 0) > 0.25)


@dataclass(frozen=True)
class Recurrence:
    """Periods of one `length` that end every `step`, one of them at `anchor`. All are on the calendar's scale.

    A state's periods have no length.
    """

    calendar: Calendar
    anchor: float
    length: float
    step: float

    @classmethod
    def of(cls, calendar: Calendar, starts: np.ndarray, ends: np.ndarray) -> Recurrence | None:
        """That of one group's observations, whose `step` is infinite if they do not show it; or None if irregular."""
        starts, ends = calendar.positions(starts[-_LATEST:]), calendar.positions(ends[-_LATEST:])
        if (length := _usual(ends - starts, np.max)) is None:
            return None
        ends = ends[_like(ends - starts, length)]
        step = _usual(np.diff(ends), np.min) if len(ends) > 1 else math.inf
        if length and (step is None or step > length) and np.any(_like(np.diff(ends), length)):
            # Periods that have followed one another are merely missing where they do not.
            step = length
        elif step and calendar.shift is None and _are_on_some_days(np.diff(ends), step, length, calendar.day):
            step = calendar.day
        return cls(calendar, float(ends[-1]), length, step or math.inf)

    @property
    def spacing(self) -> float:
        """The usual time from one period's end to the next."""
        return self.step * self.calendar.unit

    def _passed(self, time: float) -> int:
        """How many periods end after the anchor, up to a time."""
        position = float(self.calendar.positions(np.array([time]))[0])
        return math.floor((position - self.anchor) / self.step + 1e-4)

    def after(self, time: float, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The starts and the ends of the first `count` periods to end after a time."""
        ends = self.anchor + self.step * (self._passed(time) + np.arange(1, count + 1))
        return self.calendar.times(ends - self.length), self.calendar.times(ends)

    def count_in(self, horizon: Any, origin: float, name: str) -> int:
        """The number of periods in a length of time, or from the `origin` to a date."""
        timeline = self.calendar.timeline
        if is_date(horizon):
            last = self.calendar.positions(np.array([timeline.time_of(horizon, "The horizon")]))[0]
            count, slack = (last - self.anchor) / self.step - self._passed(origin), 1e-3
        else:
            count = in_unit(horizon, timeline.unit, "The horizon") / self.spacing
            # Months differ in length.
            slack = 0.1 if self.calendar.shift is not None else 1e-3 if self.calendar.is_dated else SAME_LENGTH
        if math.isfinite(count) and round(count) >= 1 and abs(count - round(count)) <= slack:
            return round(count)
        raise ValueError(
            f"The horizon is {count:.3g} of the periods of {name}, which are {self.spacing:.4g} {timeline.unit}s "
            f"apart. It must be a whole number of them, after {timeline.label(origin)}: {self._example()}. A bare "
            f"number is of {timeline.unit}s."
        )

    def _example(self) -> str:
        unit = self.calendar.timeline.unit
        if self.calendar.shift is not None:
            return f"for 4, give ss.months({4 * self.step:g})"
        if not round(weeks := self.spacing * DAYS_IN[unit] / 7, 6) % 1:
            return f"for 4, give ss.weeks({4 * weeks:g})"
        return f"for 4, give ss.{unit}s({4 * self.spacing:g})"
