"""Where the rows of a table of data fall on a sim's axis of time."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ..errors import refuse
from ..model.timeline import Timeline, date_of_year
from ..model.units import DAYS_IN
from .tables import Table
from .tables.dates import DAY
from .time_columns import kind_of
from .times import RowTimes

_LAST = {"day": 31, "week": 52, "month": 12}


@dataclass(frozen=True, eq=False)
class RowsOnAxis:
    """The times of a table's rows, as one sim sees them.

    `aliased` has the names that `aliases=` gave a column, and `has_period` says whether `period=` was given.
    """

    table: Table
    times: RowTimes
    time_columns: list[int]
    aliased: Collection[str]
    has_period: bool
    timeline: Timeline

    def dates(self) -> np.ndarray | None:
        """Each row's time as a sim writes it, for which a date is the end of that day."""
        times = self.times
        if times.kind == "year" and self.timeline.origin:
            return _of_years(times.values)
        if times.kind != "date" or self._days_beside_dates() is not None:
            return None
        if (times.values == times.days).all() and not times.are_instants:
            return times.values
        if times.before is None and self._is_on_sims_clock():
            return times.values
        return self._shifted(times.values) if times.are_instants else times.days

    def _days_beside_dates(self) -> np.ndarray | None:
        """For a sim that has no dates, a column of days that keeps step with the table's."""
        table, times = self.table, self.times
        kinds = {kind_of(table.header[column]): column for column in self.time_columns}
        if "day" not in kinds or "month" in kinds or not table.is_numbers(kinds["day"]):
            return None
        if times.kind != "date" or times.before is not None or self.timeline.origin or self.timeline.unit == "year":
            return None
        days = table.numbers(kinds["day"])
        return days if np.ptp((times.days - times.days[0]) / DAY - days) == 0 else None

    def _shifted(self, instants: np.ndarray) -> np.ndarray:
        """The hours of a date lead up to the time that it stands for, unless the sim itself starts at an hour."""
        return instants if starts_at_an_hour(self.timeline) else instants - DAY

    def _is_on_sims_clock(self) -> bool:
        """Whether the stamps are the sim's own: it starts at an hour, or they are beside its `t`, as in `to_df()`."""
        table = self.table
        counts = [i for i in self.time_columns if kind_of(table.header[i]) == "t" and table.is_numbers(i)]
        if starts_at_an_hour(self.timeline) or not (counts and self.timeline.origin):
            return starts_at_an_hour(self.timeline)
        gaps = self.timeline.dates(table.numbers(counts[0])) - self.times.values
        return bool((abs(gaps) <= np.timedelta64(1, "s")).all())

    def row_times(self) -> np.ndarray:
        """Each row's time on a sim's axis."""
        if (dates := self.dates()) is not None:
            return self._of_dates(dates)
        kind, values = self.times.kind, self.times.values
        if (days := self._days_beside_dates()) is not None:
            kind, values = "day", days
        if (
            kind in _LAST
            and kind not in self.aliased
            and ((self.timeline.origin and kind != "day") or _wraps(values, kind))
        ):
            column = next(i for i in self.time_columns if kind_of(self.table.header[i]) == kind)
            whole, lacking = ("month", "columns year and month") if kind == "day" else ("year", "a column year")
            refuse(
                ValueError(
                    f"{self.table.where(0, column)}: {values[0]:g} could be a {kind} of the {whole}, or count from the "
                    f"sim's start. Add {lacking} or, if they count from the start, give "
                    f"ss.SimData(..., aliases=dict({kind}={self.table.header[column]!r}))."
                )
            )
        return values * (DAYS_IN.get(kind, DAYS_IN[self.timeline.unit]) / DAYS_IN[self.timeline.unit])

    def stated_periods(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Where each row's period begins and ends, if the time column names a week, a month, a year or a range."""
        times = self.times
        if times.before is not None:
            before = self._shifted(times.before) if times.are_instants else times.before
            if not (self.timeline.origin or times.are_instants):
                return self._end_of_day(before), self._end_of_day(times.values)
            return self._of_dates(before), self.row_times()
        if times.kind != "year" or self.has_period or ((times.values < 1000) | (times.values % 1 > 0)).any():
            return None
        if not self.timeline.origin:
            return self.row_times(), self.row_times() + self.timeline.year
        return self.row_times(), self._of_dates(_of_years(times.values + 1))

    def _end_of_day(self, dates: np.ndarray) -> np.ndarray:
        """On an axis of years, where 2020 is the first instant of 1 January."""
        return self._of_dates(dates + DAY)

    def _of_dates(self, dates: np.ndarray) -> np.ndarray:
        distinct, codes = np.unique(dates, return_inverse=True)
        return np.array([self.timeline.time_of(date, self.table.name) for date in distinct.tolist()])[codes]


def _wraps(values: np.ndarray, kind: str) -> bool:
    """Whether the numbers seem to pass the end of a year or a month, as in weeks 51, 52, 1, 2."""
    last, distinct = _LAST[kind], set(values.tolist())
    if kind == "day":
        is_in_turn = np.isin(np.diff(values), (0, 1, -27, -28, -29, -30)).all() and values[0] != 1
        return bool(is_in_turn and values.max() <= last and values.min() == 1 and len(distinct) < 28)
    return {1, last} <= distinct and values.max() <= last + 1 and len(distinct) < last


def _of_years(years: np.ndarray) -> np.ndarray:
    distinct, codes = np.unique(years, return_inverse=True)
    return np.array(list(map(date_of_year, distinct.tolist())), "datetime64[us]")[codes]


def starts_at_an_hour(timeline: Timeline) -> bool:
    return timeline.origin is not None and any(timeline.origin.timetuple()[3:6])
