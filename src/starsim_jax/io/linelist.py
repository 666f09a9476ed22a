"""`ss.linelist`: a row for each case, counted by period and group."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from ..errors import unknown
from ..model.dimensions import Dimension
from ..model.timeline import ON_POINT, Timeline, is_date
from ..model.units import DAYS_IN, in_unit
from ..options import require_memory
from ..program.names import resolve
from ..program.program import Program
from .case_levels import CaseLevels, dimension_for, is_age, levels_of
from .cases import Cases, days_in, read_cases
from .csv_frames import guarded_frame
from .display import Card, listed
from .periods import SINCE_PREVIOUS
from .remembered_calls import remembered, stand_in
from .simdata import SimData
from .tables import Table, TypedColumn, check_options, numbered, table, words
from .tables.sources import OPTIONS
from .vintages import as_time

if TYPE_CHECKING:
    import pandas as pd

# Day 0, 1 January 1970, was a Thursday.
_WEEKDAYS = {"week": 4, "iso_week": 4, "mmwr_week": 3}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
# A few cases are mistyped if they are further from the rest than this many days, and than the rest's own span.
_FAR, _LEAST_CASES = 180, 20
_LONGEST = 100 * 365
# A day's count is taken as whole once this share of its cases is reported.
_COMPLETE = 0.95
# Floats held for each count, from counting to lining up with a sim.
_FOR_A_COUNT = 100
# By each sim's dimensions. Kept apart from the list, so that using it leaves its fingerprint as it was.
_COUNTED: WeakKeyDictionary[linelist, dict[tuple[Dimension, ...], linelist]] = WeakKeyDictionary()


class linelist(SimData):
    """A table with a row for each case, counted into data to plot and fit. A period with no case is 0.

    Args:
        source: A file's path, a data frame, a dict of columns, or an `ss.table` of one.
        result: The flow that the cases are counts of.
        date: The column of dates, or of numbers of days, to count by. It may be left out if only one holds dates.
        reported: The column of the days on which the cases became known.
        by: The column of groups, a list of them, or a dict of column by dimension. Ages are in years, or bands.
        every: 'day', 'week' (from Monday), 'mmwr_week' (from Sunday), 'month', 'quarter', 'year', or a length of whole
            days. The first and the last period may be shorter, and are compared over the days that they have.
        as_of: The day on which the list was current. With `reported`, the cases reported later are left out.
        ages: The lower bounds of the groups of age. By default, the sim's own.
        start: The first day to count. By default, that of the first case.
        stop: The last day to count. By default `as_of`, or else that of the last case; and then, with `reported`, the
            periods that are still incomplete are not compared with a sim.
        **read_options: Those of `ss.table`.

    Attributes:
        notes: What was left out, and why.

    Examples:
        >>> cases = ss.linelist(dict(onset=["2014-05-18", "2014-05-20", "2014-05-20"]), "infection")
        >>> sim = ss.Sim(ss.SIR(), start="2014-05-04", data=cases)
    """

    # A saved file is to hold nothing else of the people, such as the names of those who were dropped.
    spent_options = OPTIONS

    @remembered
    def __init__(
        self,
        source: Any,
        result: str = "cases",
        date: str | int | None = None,
        reported: str | int | None = None,
        by: str | int | Sequence[str | int] | Mapping[str, str | int] | None = None,
        every: Any = "day",
        as_of: Any = None,
        ages: Sequence[float] | None = None,
        start: Any = None,
        stop: Any = None,
        **read_options: Any,
    ) -> None:
        check_options(read_options, linelist, "ss.linelist")
        if not (isinstance(result, str) and result):
            raise TypeError(f"result= is the name of the flow that the cases are counts of, not {result!r}.")
        cases = source if isinstance(source, Cases) else read_cases(table(source, **read_options), date, reported, by)
        stand_in(source, cases)
        self._cases, self._result, self._ages = cases, result, _checked_ages(ages, cases)
        self._days, is_dated = days_in(cases.table, cases.date)
        if is_dated is None:
            raise ValueError(f"{cases.table.name}, column {cases.table.header[cases.date]!r}, has no dates.")
        self._is_dated, self._notes_on_days = is_dated, list[str]()
        first, last, known_on = self._day(start, "start"), self._day(stop, "stop"), self._day(as_of, "as_of")
        is_known = self._known(known_on) & (self._days >= (-np.inf if first is None else first))
        is_stop_chosen = last is not None and (known_on is None or last <= known_on)
        last = min((day for day in (last, known_on) if day is not None), default=None)
        self._is_known, self._is_counted = is_known, is_known & (self._days <= (np.inf if last is None else last))
        first, last = self._span(first, last)
        self._require_room(last - first + 1, "days")
        self._firsts = _first_days(every, first, last, is_dated)
        self._lasts = np.append(self._firsts[1:] - 1, last)
        self._last_compared = self._before_incomplete(is_stop_chosen)
        self._dimensions: tuple[Dimension | None, ...] = (None,) * len(cases.groups)
        # The groups are a sim's, so until there is one the table has only the sums.
        sums = self._table([], self._counts([]))
        aliases = {title: title for title in sums.header}
        super().__init__(sums, aliases, period=None if is_dated else SINCE_PREVIOUS, cumulative=False)
        self.as_of = None if self._known_on is None else as_time(self._written(np.array(self._known_on))[()], "as_of")
        self.notes = self._notes(self._levels(self._is_counted))

    def _day(self, when: Any, name: str) -> int | None:
        if when is None:
            return None
        time = as_time(when, name)
        if is_date(time) != self._is_dated or not (self._is_dated or time % 1 == 0):
            wanted = "a date" if self._is_dated else "a whole number of days"
            raise ValueError(f"{name}= must be {wanted}, to go with {self._cases.table.name}, not {when!r}.")
        return int(time.astype("datetime64[D]").astype(int) if self._is_dated else time)

    def _written(self, days: np.ndarray) -> np.ndarray:
        return days.astype(int).astype("datetime64[D]") if self._is_dated else days.astype(int)

    def _shown(self, day: float) -> str:
        return f"{'day ' * (not self._is_dated)}{self._written(np.array(day))}"

    def _note(self, rows: np.ndarray, what: str, outcome: str) -> list[str]:
        if not (count := int(rows.sum())):
            return []
        table = self._cases.table
        first = f"{'the first in ' * (count > 1)}row {table.lines[rows.argmax()]}"
        return [f"{count:,} case{'s' * (count > 1)} of {table.name} {what} ({first}): {outcome}"]

    def _known(self, as_of: int | None) -> np.ndarray:
        """Which cases were known on `as_of`."""
        (table, date, reported), days = (self._cases.table, self._cases.date, self._cases.reported), self._days
        self._known_on, self._delays, is_known = as_of, None, np.ones(len(days), bool)
        if reported is None:
            for row in np.flatnonzero(days > as_of)[:1] if as_of is not None else ():
                raise ValueError(
                    f"{table.where(row, date)} is after as_of=, so the list was not current then. Say when each case "
                    "became known, with reported=; or, only to end the counts there, give stop=."
                )
        else:
            reports, is_dated = days_in(table, reported)
            if is_dated != self._is_dated:
                wanted = "dates" if self._is_dated else "numbers of days"
                raise ValueError(f"{table.name}, column {table.header[reported]!r}, must hold {wanted} for reported=.")
            # A case's date cannot have been known before it came.
            learnt, title = np.fmax(days, reports), repr(table.header[reported])
            latest, is_unreported = int(np.nanmax(learnt)), np.isnan(reports)
            self._known_on, self._delays = latest if as_of is None else as_of, reports - days
            is_current = latest <= self._known_on
            is_known = is_known if is_current else ~is_unreported & (learnt <= self._known_on)
            outcome = "counted, but not among the delays"
            self._notes_on_days += self._note(
                is_unreported & (days <= self._known_on),
                f"with no {title}",
                outcome
                if is_current
                else f"left out, as nothing shows what was known on {self._shown(self._known_on)}",
            )
            self._notes_on_days += self._note(
                is_known & (reports < days), f"with {title} before {table.header[date]!r}", outcome
            )
        self._notes_on_days += self._note(is_known & np.isnan(days), f"with no {table.header[date]!r}", "left out")
        return is_known

    def _span(self, first: int | None, last: int | None) -> tuple[int, int]:
        """The first and the last day. One that is not given is a case's, unless that is far from the others."""
        days, name = np.sort(self._days[self._is_counted]), self._cases.table.name
        if first is not None and last is not None:
            if first > last:
                raise ValueError(f"start= is after {self._shown(last)}, where stop= or as_of= ends the counts.")
            return first, last
        if not len(days):
            raise ValueError(f"{name} has no case within start=, stop= and as_of=. To count zeros, give both ends.")
        few = max(len(days) // 100, 1)
        reach = min(max(days[-few - 1] - days[few], _FAR), _LONGEST) if len(days) >= _LEAST_CASES else _LONGEST
        for index in np.flatnonzero(np.diff(days) > reach):
            is_early = 2 * (index + 1) <= len(days)
            if (first if is_early else last) is None:
                row = int((self._is_counted & (self._days == days[index + (not is_early)])).argmax())
                raise ValueError(
                    f"{self._cases.table.where(row, self._cases.date)}: {self._shown(self._days[row])} is "
                    f"{days[index + 1] - days[index]:,.0f} days {'before' if is_early else 'after'} the other cases, "
                    "and all those days would count as 0. Correct it, or say where the counts "
                    f"{'begin, with start' if is_early else 'end, with stop'}=."
                )
        return int(days[0]) if first is None else first, int(days[-1]) if last is None else last

    def _require_room(self, count: int, what: str) -> None:
        rows, table = np.flatnonzero(self._is_counted), self._cases.table
        ends = rows[[self._days[rows].argmin(), self._days[rows].argmax()]] if len(rows) else ()
        span = " to ".join(f"{self._shown(self._days[row])} in row {table.lines[row]}" for row in ends)
        require_memory(
            count * _FOR_A_COUNT,
            f"Counting {table.name}{f', from {span},' * bool(span)} in {count:,} {what}",
            "Correct any wrong date, give start=, stop=, a longer every= or fewer columns in by=",
        )

    def _before_incomplete(self, is_stop_chosen: bool) -> float:
        """The last day to compare with a sim. Counts that are still growing would make a rise look like a fall."""
        if self._delays is None or self._known_on is None:
            return math.inf
        rows = self._is_known & (self._delays >= 0)
        wait = _days_until_complete(self._delays[rows], self._known_on - self._days[rows])
        if self._lasts[-1] <= (complete := self._known_on - wait):
            return math.inf
        outcome = "stop= keeps them in" if is_stop_chosen else "they are not compared with a sim, unless stop= is given"
        self._notes_on_days.append(
            f"the counts of {self._cases.table.name} after {self._shown(complete)} are incomplete, as it takes {wait} "
            f"day{'s' * (wait > 1)} for {_COMPLETE:.0%} of the cases to be reported; {outcome}"
        )
        return math.inf if is_stop_chosen else complete

    def _time_of(self, day: float, timeline: Timeline) -> float:
        if self._is_dated:
            return timeline.time_of(self._written(np.array(day))[()], self._cases.table.name)
        return day / DAYS_IN[timeline.unit]

    def window(self, timeline: Timeline) -> tuple[float, float]:
        return -math.inf, math.inf if self._last_compared == math.inf else self._time_of(self._last_compared, timeline)

    def last_time(self, timeline: Timeline) -> float:
        return max(self._time_of(self._lasts[-1], timeline), timeline.start)

    def _levels(self, rows: np.ndarray) -> list[CaseLevels]:
        pairs = zip(self._cases.groups, self._dimensions, strict=True)
        return [levels_of(self._cases, groups, rows, dimension, self._ages) for groups, dimension in pairs]

    def _notes(self, levels: list[CaseLevels]) -> list[str]:
        notes = list(self._notes_on_days)
        for groups, each in zip(self._cases.groups, levels, strict=True):
            is_blank = self._is_counted.copy()
            is_blank[is_blank] = each.codes < 0
            notes += [*self._note(is_blank, f"with no {self._cases.table.header[groups.column]!r}", "left out")]
            notes += each.notes
        return notes

    def _counts(self, levels: list[CaseLevels]) -> np.ndarray:
        """With an axis for the periods, and one for each column of groups."""
        shape = (len(self._firsts), *(len(each.labels) for each in levels))
        self._require_room(math.prod(shape), "periods and groups")
        periods = np.searchsorted(self._lasts, self._days[self._is_counted])
        codes = np.array([periods, *(each.codes for each in levels)])
        cells = np.ravel_multi_index(tuple(codes[:, (codes >= 0).all(0)]), shape) if all(shape) else periods[:0]
        return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)

    def _table(self, levels: list[CaseLevels], counts: np.ndarray) -> Table:
        times = {"first_day": self._firsts, "last_day": self._lasts}
        if not self._is_dated:
            # An empty row marks where the first period begins.
            times = {"day": np.append(self._firsts[0] - 1, self._lasts)}
            counts = np.concatenate([np.full((1, *counts.shape[1:]), np.nan), counts])
        periods, *codes = np.indices(counts.shape).reshape(counts.ndim, -1)
        columns = [TypedColumn.of_values(self._written(days).tolist()).taken(periods) for days in times.values()]
        columns += [TypedColumn.of_values(x.labels).taken(own) for x, own in zip(levels, codes, strict=True)]
        return Table(
            f"the counts of {self._cases.table.name}",
            [*times, *(each.name for each in levels), self._result],
            [*columns, TypedColumn.of_numbers(counts.ravel().astype(float))],
            np.arange(1, counts.size + 1),
        )

    def in_groups_of(self, program: Program) -> linelist:
        """The same cases, counted in a sim's own groups."""
        readouts, cases = {readout.full_name: readout for readout in program.readouts}, self._cases
        if readouts[resolve(self._result, readouts, "result= of ss.linelist:")].kind != "flow":
            raise ValueError(
                f"{cases.table.name} counts new cases, but {self._result} is not a flow. Give result= a transition, an "
                "outcome or another count over time."
            )
        self._refuse_outside(program.timeline)
        if self._lasts[0] > self._last_compared:
            raise ValueError(
                f"All the counts of {cases.table.name} are incomplete, as those after "
                f"{self._shown(self._last_compared)} are still being reported. Give ss.linelist a shorter every= or a "
                "later as_of=; or, to compare them as they stand, stop=."
            )
        dimensions = tuple(dimension_for(cases.table, groups, program.dimensions) for groups in cases.groups)
        for dimension in (each for each in dimensions if dimensions.count(each) > 1):
            raise ValueError(f"Two columns in by= of {cases.table.name} are the sim's {dimension.name}. Keep one.")
        if dimensions not in (known := _COUNTED.setdefault(self, {})):
            counted = copy.copy(self)
            counted._dimensions = dimensions
            levels = counted._levels(self._is_counted)
            grouped = self._table(levels, self._counts(levels))
            counted._titles, counted.notes = {title: title for title in grouped.header}, self._notes(levels)
            counted._take(grouped)
            known[dimensions] = counted
        return known[dimensions]

    def _refuse_outside(self, timeline: Timeline) -> None:
        name, first, last = self._cases.table.name, self._firsts[0], self._lasts[-1]
        # A flow is 0 at the start by definition, so a 0 there says nothing.
        is_idle = first == self._lasts[0] and not (self._days[self._is_counted] == first).any()
        begins, ends = self._time_of(first - 1 + is_idle, timeline), self._time_of(last, timeline)
        if begins < timeline.start - 1e3 * ON_POINT * timeline.dt:
            raise ValueError(
                f"The counts of {name} begin with {self._shown(first)}, and a sim starts at the end of a day. Start it "
                f"on {self._shown(first - 1)} or earlier, or give ss.linelist a later start=."
            )
        if ends > timeline.stop + 1e3 * ON_POINT * timeline.dt:
            raise ValueError(
                f"The counts of {name} go on to {self._shown(last)}, but the sim stops at "
                f"{timeline.label(timeline.stop)}. Move its stop, or give ss.linelist an earlier stop=."
            )

    def _columns(self) -> dict[str, np.ndarray]:
        levels = self._levels(self._is_counted)
        counts = self._counts(levels)
        periods, *codes = np.indices(counts.shape).reshape(counts.ndim, -1)
        times = {"first_day": self._firsts, "last_day": self._lasts}
        if (self._firsts == self._lasts).all():
            times = {"date" if self._is_dated else "day": self._lasts}
        columns = {title: self._written(days)[periods] for title, days in times.items()}
        columns |= {x.name: np.array(x.labels, object)[own] for x, own in zip(levels, codes, strict=True)}
        return columns | {self._result: counts.ravel()}

    def to_df(self) -> pd.DataFrame:
        """The counts as a data frame.

        Returns:
            A row for each period and group. Those of `sim.data` are in the sim's groups.

        Examples:
            >>> ss.linelist(dict(onset=["2014-05-18", "2014-05-20", "2014-05-20"])).to_df()["cases"].tolist()
            [1, 0, 2]
        """
        import pandas as pd

        return guarded_frame(pd.DataFrame(self._columns()))

    @property
    def delays(self) -> pd.DataFrame:
        """The delays in reporting, of the cases from `start` on that were known on `as_of`, or on the last report.

        A row has a `date`, any groups, a `delay` in days, and its `count` of cases. `max_delay` is the longest that
        could have been seen for that date, at which an estimate of the delay's distribution must truncate it.
        """
        import pandas as pd

        if self._delays is None or self._known_on is None:
            raise AttributeError("Delays need the day on which each case became known: ss.linelist(..., reported=).")
        rows = self._is_known & (self._delays >= 0)
        days, delays, levels = self._days[rows], self._delays[rows], self._levels(rows)
        keys = [days, *(each.codes for each in levels), delays]
        firsts, codes = numbered(*keys)
        order = np.lexsort([key[firsts] for key in reversed(keys)])
        firsts, counts = firsts[order], np.bincount(codes)[order]
        columns = {"date" if self._is_dated else "day": self._written(days[firsts])}
        columns |= {x.name: np.array([*x.labels, None], object)[x.codes[firsts]] for x in levels}
        columns |= {"delay": delays[firsts].astype(int), "max_delay": (self._known_on - days[firsts]).astype(int)}
        return guarded_frame(pd.DataFrame(columns | {"count": counts}))

    def _facts(self) -> list[str]:
        table = self._cases.table
        return [
            f"{self._is_counted.sum():,} cases of {table.name}",
            f"{self._result} by {listed([table.header[0], *(table.header[x.column] for x in self._cases.groups)])}",
            f"{len(self._firsts):,} periods from {self._shown(self._firsts[0])} to {self._shown(self._lasts[-1])}",
            *([] if self._known_on is None else [f"as of {self._shown(self._known_on)}"]),
        ]

    def __repr__(self) -> str:
        return "\n".join([f"linelist({'; '.join(self._facts())})", *(f"note: {note}" for note in self.notes)])

    def _card(self) -> Card:
        title, *facts = self._facts()
        return Card(title, facts, notes=self.notes)


def _checked_ages(ages: Sequence[float] | None, cases: Cases) -> list[float] | None:
    if ages is None:
        return None
    bounds = np.asarray(ages)
    if bounds.dtype.kind not in "iuf" or bounds.ndim != 1 or not len(bounds) or not (np.diff(bounds) > 0).all():
        raise ValueError(f"ages= must be lower bounds in rising order, such as [0, 15, 65], not {ages!r}.")
    if not any(is_age(cases.table, groups) for groups in cases.groups):
        raise ValueError("ages= was given, but by= has no ages. Name their column: by=dict(age=column).")
    return bounds.tolist()


def _days_until_complete(delays: np.ndarray, longest: np.ndarray) -> int:
    """The delay by which nearly all cases are reported. `longest` is the most that each case's could have been.

    Long delays are missed among recent cases, so this is the product-limit estimate for right-truncated data.
    """
    distinct, counts = np.unique(delays, return_counts=True)
    at_risk = counts.cumsum() - np.searchsorted(np.sort(longest), distinct)
    # A long delay among the first two or three cases says little of the rest.
    shares = 1 - counts / np.maximum(at_risk, min(_LEAST_CASES, len(delays)))
    reported = np.append(np.cumprod(shares[:0:-1])[::-1], 1.0)
    return int(distinct[(reported >= _COMPLETE).argmax()]) if len(delays) else 0


def _first_days(every: Any, first: int, last: int, is_dated: bool) -> np.ndarray:
    """The day on which each period begins. Lengths, and weeks of numbered days, count from the first day."""
    days, name = np.arange(first, last + 1), "_".join(words(every).split()) if isinstance(every, str) else None
    if name is None or name == "day" or (name == "week" and not is_dated):
        length = in_unit(every, "day", "every=") if name is None else DAYS_IN[name]
        if not (1 <= length < math.inf and abs(length - round(length)) < 1e-9):
            raise ValueError(f"every= must be a whole number of days, or a name such as 'month', not {length:g} days.")
        return days[:: round(length)]
    if name not in (*_WEEKDAYS, *_MONTHS):
        raise ValueError(unknown("value of every=", every, ["day", *_WEEKDAYS, *_MONTHS]))
    if not is_dated:
        raise ValueError(f"every={every!r} needs dates, and the cases have numbers of days. Give a length, such as 7.")
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(int)
    periods = (days - _WEEKDAYS[name]) // 7 if name in _WEEKDAYS else months // _MONTHS[name]
    return days[np.append(True, np.diff(periods) > 0)]
