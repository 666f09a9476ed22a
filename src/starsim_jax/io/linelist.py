"""`ss.linelist`: a row for each case, counted by period and group."""

from __future__ import annotations

import copy
import math
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from ..model.dimensions import Dimension
from ..model.timeline import Timeline
from ..program.names import resolve
from ..program.program import Program
from .case_days import CaseDays
from .case_levels import CaseLevels, dimension_for, is_age, levels_of
from .cases import Cases, read_cases
from .csv_frames import guarded_frame
from .display import Card, listed
from .periods import SINCE_PREVIOUS
from .remembered_calls import remembered, stand_in
from .simdata import SimData
from .tables import Table, TypedColumn, check_options, numbered, table
from .tables.sources import OPTIONS
from .vintages import as_time

if TYPE_CHECKING:
    import pandas as pd

# By each sim's dimensions. Kept apart from the list, so that using it leaves its fingerprint as it was.
_COUNTED: WeakKeyDictionary[linelist, dict[tuple[tuple[Dimension, ...], bool], linelist]] = WeakKeyDictionary()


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
            periods that are still incomplete are left out of a fit, unless the outcome has `reported_after=`.
        **read_options: Those of `ss.table`.

    Attributes:
        notes: What was left out, and why.

    Examples:
        >>> cases = ss.linelist(dict(onset=["2014-05-18", "2014-05-20", "2014-05-20"]), "infection")
        >>> sim = ss.Sim(ss.SIR(), start="2014-05-04", data=cases)
    """

    # A saved file is to hold nothing else of the people, such as the names of those who were dropped.
    spent_options = OPTIONS

    # The last day that is lined up with a sim.
    _last = math.inf
    # Whether a fit allows for the reports that are still to come.
    _is_corrected = False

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
        self._when = when = CaseDays(cases, every, start, stop, as_of)
        self._dimensions: tuple[Dimension | None, ...] = (None,) * len(cases.groups)
        # The groups are a sim's, so until there is one the table has only the sums.
        sums = self._table([], self._counts([]))
        aliases = {title: title for title in sums.header}
        super().__init__(sums, aliases, period=None if when.is_dated else SINCE_PREVIOUS, cumulative=False)
        self.as_of = None if when.known_on is None else as_time(when.written(np.array(when.known_on))[()], "as_of")
        self.current_on = self.as_of
        self._count_missing(self._levels(when.is_counted), [])

    def window(self, timeline: Timeline) -> tuple[float, float]:
        return -math.inf, self._when.time_of(self._last, timeline) if self._last < math.inf else math.inf

    def without_incomplete(self) -> linelist:
        """The same counts, without the periods that are still being reported."""
        when = self._when
        if self._is_corrected:
            return self
        if when.lasts[0] > when.last_compared:
            raise ValueError(
                f"All the counts of {self._cases.table.name} are incomplete, as those after "
                f"{when.shown(when.last_compared)} are still being reported. Give ss.linelist a shorter every= or a "
                "later as_of=; or, to fit them as they stand, stop=."
            )
        shorter = copy.copy(self)
        shorter._last = when.last_compared
        return shorter

    def last_time(self, timeline: Timeline) -> float:
        when = self._when
        return max(when.time_of(when.lasts[-1], timeline), timeline.start)

    def _levels(self, rows: np.ndarray) -> list[CaseLevels]:
        pairs = zip(self._cases.groups, self._dimensions, strict=True)
        return [levels_of(self._cases, groups, rows, dimension, self._ages) for groups, dimension in pairs]

    def _count_missing(self, levels: list[CaseLevels], counted_by: list[CaseLevels]) -> None:
        """Note the cases with no date or no group, which are taken to be missing at random."""
        when = self._when
        notes = when.notes + ([] if self._is_corrected else when.notes_on_incomplete)
        for groups, each in zip(self._cases.groups, levels, strict=True):
            is_blank = when.is_counted.copy()
            is_blank[is_blank] = each.codes < 0
            notes += [*when.note(is_blank, f"with no {self._cases.table.header[groups.column]!r}", "left out")]
            notes += each.notes
        has_groups = np.all([each.codes >= 0 for each in counted_by], 0)
        self.share_counted = when.share_dated * float(has_groups.mean() if has_groups.size else 1)
        if self.share_counted < 1:
            notes.append(
                f"so the counts are compared with {100 * self.share_counted:.4g}% of the model's {self._result}"
            )
        self.notes = notes

    def _cells(self, levels: list[CaseLevels]) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
        """The shape of the counts, which of the counted cases have every group, and the flat index of each of those."""
        when = self._when
        shape = (len(when.firsts), *(len(each.labels) for each in levels))
        when.require_room(math.prod(shape), "periods and groups")
        periods = np.searchsorted(when.lasts, when.days[when.is_counted])
        codes = np.array([periods, *(each.codes for each in levels)])
        is_placed = np.asarray((codes >= 0).all(0))
        return shape, is_placed, np.ravel_multi_index(tuple(codes[:, is_placed]), shape) if all(shape) else periods[:0]

    def _counts(self, levels: list[CaseLevels]) -> np.ndarray:
        """With an axis for the periods, and one for each column of groups."""
        shape, _, cells = self._cells(levels)
        return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)

    def delays_by_row(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """For each case with a delay, in a sim's groups: its row of the counts, its delay, and the longest possible."""
        when = self._when
        if when.delays is None or when.known_on is None:
            return None
        shape, is_placed, cells = self._cells(self._levels(when.is_counted))
        days, delays = (each[when.is_counted][is_placed] for each in (when.days, when.delays))
        rows, has_delay = cells + len(self.table) - math.prod(shape), delays >= 0
        return rows[has_delay], delays[has_delay], when.known_on - days[has_delay]

    def _table(self, levels: list[CaseLevels], counts: np.ndarray) -> Table:
        when = self._when
        times = {"first_day": when.firsts, "last_day": when.lasts}
        if not when.is_dated:
            # An empty row marks where the first period begins.
            times = {"day": np.append(when.firsts[0] - 1, when.lasts)}
            counts = np.concatenate([np.full((1, *counts.shape[1:]), np.nan), counts])
        periods, *codes = np.indices(counts.shape).reshape(counts.ndim, -1)
        columns = [TypedColumn.of_values(when.written(days).tolist()).taken(periods) for days in times.values()]
        columns += [TypedColumn.of_values(x.labels).taken(own) for x, own in zip(levels, codes, strict=True)]
        header, cases = [*times, *(each.name for each in levels), self._result], self._cases
        return Table(
            f"the counts of {self._cases.table.name}",
            header,
            [*columns, TypedColumn.of_numbers(counts.ravel().astype(float))],
            np.arange(1, counts.size + 1),
            # The counts are known by the column that was counted.
            origins=[[*header[:-1], cases.table.header[cases.date]]],
            layers=np.zeros(counts.size, int),
        )

    def in_groups_of(self, program: Program, corrected: Container[str] = ()) -> linelist:
        """The same cases, counted in a sim's own groups. The `corrected` results are those with `reported_after=`."""
        when = self._when
        readouts, cases = {readout.full_name: readout for readout in program.readouts}, self._cases
        if readouts[result := resolve(self._result, readouts, "result= of ss.linelist:")].kind != "flow":
            raise ValueError(
                f"{cases.table.name} counts new cases, but {self._result} is not a flow. Give result= a transition, an "
                "outcome or another count over time."
            )
        when.refuse_outside(program.timeline)
        dimensions = tuple(dimension_for(cases.table, groups, program.dimensions) for groups in cases.groups)
        for dimension in (each for each in dimensions if dimensions.count(each) > 1):
            raise ValueError(f"Two columns in by= of {cases.table.name} are the sim's {dimension.name}. Keep one.")
        if (key := (dimensions, result in corrected)) not in (known := _COUNTED.setdefault(self, {})):
            counted = copy.copy(self)
            counted._dimensions, counted._is_corrected = key
            levels = counted._levels(when.is_counted)
            grouped = self._table(levels, self._counts(levels))
            counted._titles = {title: title for title in grouped.header}
            counted._count_missing(levels, levels)
            counted._take(grouped)
            known[key] = counted
        return known[key]

    def _columns(self) -> dict[str, np.ndarray]:
        when = self._when
        levels = self._levels(when.is_counted)
        counts = self._counts(levels)
        periods, *codes = np.indices(counts.shape).reshape(counts.ndim, -1)
        times = {"first_day": when.firsts, "last_day": when.lasts}
        if (when.firsts == when.lasts).all():
            times = {"date" if when.is_dated else "day": when.lasts}
        columns = {title: when.written(days)[periods] for title, days in times.items()}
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

        when = self._when
        if when.delays is None or when.known_on is None:
            raise AttributeError("Delays need the day on which each case became known: ss.linelist(..., reported=).")
        rows = when.is_known & (when.delays >= 0)
        days, delays, levels = when.days[rows], when.delays[rows], self._levels(rows)
        keys = [days, *(each.codes for each in levels), delays]
        firsts, codes = numbered(*keys)
        order = np.lexsort([key[firsts] for key in reversed(keys)])
        firsts, counts = firsts[order], np.bincount(codes)[order]
        columns = {"date" if when.is_dated else "day": when.written(days[firsts])}
        columns |= {x.name: np.array([*x.labels, None], object)[x.codes[firsts]] for x in levels}
        columns |= {"delay": delays[firsts].astype(int), "max_delay": (when.known_on - days[firsts]).astype(int)}
        return guarded_frame(pd.DataFrame(columns | {"count": counts}))

    def _facts(self) -> list[str]:
        when = self._when
        table = self._cases.table
        return [
            f"{when.is_counted.sum():,} cases of {table.name}",
            f"{self._result} by {listed([table.header[0], *(table.header[x.column] for x in self._cases.groups)])}",
            f"{len(when.firsts):,} periods from {when.shown(when.firsts[0])} to {when.shown(when.lasts[-1])}",
            *([] if when.known_on is None else [f"as of {when.shown(when.known_on)}"]),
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
