"""Observed data, as the user gives it."""

from __future__ import annotations

import copy
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import unknown
from ..model.timeline import Timeline, is_date
from ..model.units import DAYS_IN
from .csv_frames import guarded_frame
from .detection_limits import checked_limit, is_measured, titles_in
from .display import Card, Displayed, listed
from .periods import Spacing
from .remembered_calls import remembered
from .reshaping import has_times_across, in_long_form, in_wider_bands, one_band, split_title, with_times_down
from .rows_on_axis import RowsOnAxis, starts_at_an_hour
from .running_totals import CORRECTIONS
from .tables import CellType, Table, check_options, folded, is_total, numbered, read_table
from .tables.bands import band_of, standard_title
from .tables.dates import DAY
from .time_columns import KINDS, holds_dates, is_other_date, kind_of, time_columns
from .times import read_times
from .vintages import as_time, is_vintage_title, rows_as_of, shown, vintages_in

if TYPE_CHECKING:
    import pandas as pd


def _is_title(cell: str) -> bool:
    return bool(kind_of(cell) or is_other_date(cell) or standard_title(cell) or split_title(cell))


def _numbers_vintages(table: Table, column: int) -> bool:
    """Such as the issues 202004 and 20200402."""
    is_dated = all(re.fullmatch(r"(19|20)\d\d(\d\d){1,2}", label) for label in table.levels(column))
    return table.is_numbers(column) and (is_dated or folded(table.header[column]) == "as of")


def _by_title(option: Any, table: Table) -> Any:
    """An option that may be a dict by column, with titles in place of any positions."""
    if not isinstance(option, Mapping):
        return option
    return {x if isinstance(x, str) else table.header[table.column(x)]: value for x, value in option.items()}


class SimData(Displayed):
    """A table of data to plot and fit, with how to read it.

    One column is the time: `date`, `week ending`, `week starting`, `week`, `month`, `year`, `t`, `time` or `day`. The
    others match results by name, or are dimensions.

    Args:
        source: A file's path, a data frame, a dict of columns, or an `ss.table` of one.
        aliases: The column for a result, a dimension or a kind of time, by title or by position from 0.
        ignore_extra: Whether to leave out the columns that match nothing.
        period: The length of time that each value of a flow counts, or 'since previous'; or a dict of them by column.
        result: What the cells count, where there is a column for each group or for each time.
        by: The dimension that has a column for each group, if it is not age.
        ages: The lower bounds of wider bands, into which the data's are summed.
        cumulative: Whether flows are given as running totals: True, False, the columns that are, or a dict of
            True or False by column. Where it does not say, their titles do.
        corrections: What a fall in a running total means. 'earlier' takes it off the counts before it, 'later' off
            those after it, and 'missing' leaves out that period.
        as_of: The day on which the table was current. It picks the rows of an `as_of` column; by default, the latest.
        start: The first time to use.
        stop: The last time to use.
        detection_limit: The least that can be measured: a number, the title of a column, or a dict of them by series.
            A value at or under it, such as 0, and a cell such as `ND` or `<LOD`, is known only to be below it.
        **read_options: Those of `ss.table`.

    Examples:
        >>> table = {"Week ending": ["2020-04-04", "2020-04-11"], "Confirmed": [31, 44]}
        >>> data = ss.SimData(table, aliases=dict(infection="Confirmed"))
        >>> print(ss.Sim(ss.SIR(), start="2020-03-01", data=data).data)
        infection: 'Confirmed' in the data; 2020-03-29 to 2020-04-11; weekly; everyone; total 75
    """

    spent_options: tuple[str, ...] = ()
    spacing, rows_on_axis = Spacing, RowsOnAxis
    # Whether a value among daily zeros may be the total of a week.
    may_report_weekly = True
    # If `repeated=` added rows up: each time, how many rows it had, and by title the least of their values.
    rows_summed: tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]] | None = None

    # The part of its result that the table's counts hold.
    share_counted = 1.0
    # The vintage that was the latest on `as_of`, or else that day itself.
    current_on: Any = None
    # For a table of vintages: its attributes before one was picked, and `ages=`.
    _unpicked: tuple[dict[str, Any], Sequence[float] | None] | None = None
    detection_limit: Any = None

    @remembered
    def __init__(
        self,
        source: Any,
        aliases: Mapping[str, str | int] | None = None,
        ignore_extra: bool = False,
        period: Any = None,
        result: str | None = None,
        by: str | None = None,
        ages: Sequence[float] | None = None,
        cumulative: bool | str | Sequence[str | int] | Mapping[str | int, bool] | None = None,
        corrections: str | None = None,
        as_of: Any = None,
        start: Any = None,
        stop: Any = None,
        detection_limit: Any = None,
        **read_options: Any,
    ) -> None:
        check_options(read_options, SimData, "ss.SimData")
        if corrections not in (None, *CORRECTIONS):
            raise ValueError(unknown("value of corrections=", corrections, CORRECTIONS))
        if not isinstance(cumulative, bool | str | list | tuple | set | Mapping | None):
            raise TypeError(f"cumulative= is True, False, or the columns that are running totals, not {cumulative!r}.")
        self.ignore_extra, self.corrections, self.start, self.stop = ignore_extra, corrections, start, stop
        self.as_of = None if as_of is None else as_time(as_of, "as_of")
        # A frame of synthetic data remembers how the data that it stands in for were read.
        period = getattr(source, "attrs", {}).get("period") if period is None else period
        cumulative = getattr(source, "attrs", {}).get("cumulative") if cumulative is None else cumulative
        if not isinstance(cumulative, bool | Mapping | None):
            cumulative = dict.fromkeys([cumulative] if isinstance(cumulative, str) else cumulative, True)
        # Rows that were left out, for a sim to tell of.
        self.notes: list[str] = []
        # The titles of the columns whose values were added up or averaged.
        self.combined: list[str] = []
        named = {folded(title) for title in (aliases or {}).values() if isinstance(title, str)}
        table = read_table(source, read_options, lambda x: folded(x) in named or _is_title(x))
        self.period, self.cumulative = _by_title(period, table), _by_title(cumulative, table)
        self.detection_limit = _by_title(checked_limit(detection_limit), table)
        if detection_limit is not None and (table.repeated in ("sum", "mean") or ages is not None):
            raise ValueError(
                "detection_limit= is the limit of one measurement, so it does not hold for the sums and means that "
                "repeated= and ages= make. Combine the rows yourself, or keep one with repeated='first'."
            )
        self._take(self._in_long_form(self._with_aliases(table, aliases or {}), result, by))
        if "as_of" in self.aliases:
            self._unpicked = {"table": self.table, "_titles": dict(self._titles)}, ages
        self._take_current(ages)

    def _take_current(self, ages: Sequence[float] | None) -> None:
        self._pick_vintage()
        if self.table.repeated == "sum":
            self._note_summed()
        if self.table.repeated:
            keys, self.combined = self._keys(), [self.table.header[column] for column in self._value_columns()]
            self._take(self.table.merged(keys, self._value_columns(), "time"), self.times.are_instants)
        if ages is not None:
            self._widen(ages)

    def _note_summed(self) -> None:
        times, codes, sizes = np.unique(self.times.keys[0], return_inverse=True, return_counts=True)
        smallest = {title: np.full(len(times), np.inf) for title in self.table.header}
        for title, cells in zip(self.table.header, self.table.columns, strict=True):
            np.fmin.at(smallest[title], codes, cells.least[cells.codes])
        self.rows_summed = times, sizes, smallest

    def _with_aliases(self, table: Table, aliases: Mapping[str, Any]) -> Table:
        """Note each alias by its title, which outlasts any reshaping. A column that has none is given one."""
        self._titles, header = {}, list(table.header)
        for name, title in aliases.items():
            if not isinstance(title, str):
                column = table.column(title)
                title = header[column] = header[column] or f"column {title}"
            self._titles[name] = title
        return replace(table, header=header)

    def _in_long_form(self, table: Table, result: str | None, by: str | None) -> Table:
        columns = {folded(title): column for column, title in enumerate(table.header)}
        # An alias may also name what is a column only once the table is in long form.
        known = {name: columns[folded(title)] for name, title in self._titles.items() if folded(title) in columns}
        is_down = any(not has_times_across(table) or holds_dates(table, i) for _, i in time_columns(table, known))
        if not is_down and (long := with_times_down(table, result)) is not None:
            if by is not None and by not in self._titles and standard_title(by) not in map(standard_title, long.header):
                raise ValueError(f"{table.name} has a row for each group. Name their column: aliases=dict({by}=title).")
            return long
        known |= {kind: table.column(title) for kind, title in self._titles.items() if kind in KINDS}
        times = [column for _, column in time_columns(table, known | self._vintage(table, known))]
        for column in (column for column in times if table.columns[column].has(CellType.TEXT)):
            table = table.with_rows(~table.columns[column].meets(is_total))
        if not len(table):
            raise ValueError(f"{table.name} has no rows.")
        fixed = [*times, *self._vintage(table, known).values(), *map(table.column, titles_in(self.detection_limit))]
        return in_long_form(table, fixed, list(known.values()), result, by)

    def _vintage(self, table: Table, aliases: Mapping[str, int]) -> dict[str, int]:
        """The column of vintages, as an alias, unless it is all that tells the time."""
        if "as_of" in aliases:
            return {"as_of": aliases["as_of"]}
        for column, title in enumerate(table.header):
            is_dated = is_vintage_title(title) and (holds_dates(table, column) or _numbers_vintages(table, column))
            if is_dated and column not in aliases.values() and time_columns(table, {**aliases, "as_of": column}):
                return {"as_of": column}
        return {}

    def _take(self, table: Table, are_instants: bool | None = None) -> None:
        """Make this the table, and find its times. `are_instants` is for one whose hours are already understood."""
        for title in filter(None, table.header):
            table.column(title)
        aliases = {name: table.column(title) for name, title in self._titles.items()}
        aliases |= self._vintage(table, aliases)
        self.table, self.times = table, read_times(table, aliases)
        self.time_columns = [column for _, column in time_columns(table, aliases)]
        self.aliases = {name: column for name, column in aliases.items() if name not in KINDS}
        if self.times.kind == "date" and self.times.before is None:
            self.times = replace(self.times, are_instants=self._has_hours() if are_instants is None else are_instants)

    def _has_hours(self) -> bool:
        """Whether some group has several time stamps in a day."""
        stamps, days = self.times.values, self.times.days
        if (stamps == days).all():
            return False
        labels = self._labels()
        exact = numbered(stamps, *labels)[1]
        if self.table.repeated and np.bincount(exact).min() == 1:
            # Rows that are to be combined were each stamped when it was sent.
            return False
        return exact.max() > numbered(days, *labels)[1].max()

    def _value_columns(self) -> list[int]:
        table = self.table
        named = {column for name, column in self.aliases.items() if standard_title(name) or name == "as_of"}
        rest = [i for i, title in enumerate(table.header) if title and i not in (*self.time_columns, *named)]
        return [i for i in rest if table.has_counts(i) and not self._holds_codes(i)]

    def _holds_codes(self, column: int) -> bool:
        """Whether a column's numbers name groups: by its title, or as 01 and 02 do."""
        cells = self.table.columns[column].cells[:500]
        has_zeros = any(isinstance(cell, str) and re.fullmatch(r"0\d+", cell) for cell in cells)
        return has_zeros or bool(standard_title(self.table.header[column]))

    def _labels(self, without: int | None = None) -> list[np.ndarray]:
        """The group of each row, by each column that is neither a time nor a value."""
        table, others = self.table, (*self.time_columns, *self._value_columns(), without)
        columns = [table.columns[i] for i, title in enumerate(table.header) if title and i not in others]
        return [column.grouped(lambda label: band_of(label) or folded(label)) for column in columns]

    def _keys(self, without: int | None = None) -> np.ndarray:
        """A number for each row, which is the same for those of one time and group."""
        return numbered(*self.times.keys, *self._labels(without))[1]

    def _pick_vintage(self) -> None:
        table, column = self.table, self.aliases.get("as_of")
        self.current_on = self.as_of
        if column is not None:
            rows, latest = rows_as_of(table, column, self._keys(without=column), self.times.values, self.as_of)
            self._titles.pop("as_of", None)
            self.as_of, self.current_on = latest if self.as_of is None else self.as_of, latest
            self._take(table.with_rows(rows).with_columns(i for i in range(len(table.header)) if i != column))
        elif self.as_of is not None:
            if is_date(self.as_of) != (self.times.kind == "date"):
                raise ValueError(f"as_of= must be a {'number' if is_date(self.as_of) else 'date'}, as the data's are.")
            firsts = self.times.days if self.times.before is None else self.times.before + DAY
            for row in np.flatnonzero(firsts > self.as_of)[:1]:
                raise ValueError(
                    f"{table.where(row, self.time_columns[0])} is after as_of={shown(self.as_of)!r}, so the table was "
                    "not current then, and it has no column as_of to say what was. To end it there, give stop=."
                )

    @property
    def has_vintages(self) -> bool:
        return self._unpicked is not None and self.current_on is not None

    def earlier_vintages(self, most: int) -> Iterator[SimData]:
        """The table as it was on each of the last days before its current vintage, from the same first time on."""
        if self._unpicked is None or self.current_on is None:
            return
        every, (unpicked, ages) = copy.copy(self), self._unpicked
        vars(every).update(unpicked)
        every._take(every.table)
        days, today = vintages_in(every.table, every.aliases["as_of"], self.current_on), self.current_on
        if is_date(today):
            days, today = days.astype("datetime64[D]"), today.astype("datetime64[D]")
        is_kept = (days < today) & (every.times.values >= self.times.values.min())
        if is_kept.any():
            every._take(every.table.with_rows(is_kept))
        for day in np.unique(days[is_kept])[-most:]:
            earlier = copy.copy(every)
            earlier._titles, earlier.as_of = dict(every._titles), as_time(day, "as_of")
            earlier._take_current(ages)
            yield earlier

    def _widen(self, ages: Sequence[float]) -> None:
        if (age := self.dimension_columns(["age"]).get("age")) is None:
            raise ValueError(f"ages= was given, but {self.table.name} has no ages among {self.table.header}.")
        values, are_instants = self._value_columns(), self.times.are_instants
        self.combined, times = [self.table.header[column] for column in values], numbered(*self.times.keys)[1]
        self._take(in_wider_bands(self.table, times, self._keys(without=age), values, age, ages), are_instants)
        if len(ages) == 1:
            # The sim may have no ages.
            table = one_band(self.table, self._keys(without=age), age)
            self._titles.pop("age", None)
            self._take(table, are_instants)

    def __repr__(self) -> str:
        return f"SimData({self.table.name}: {len(self.table):,} rows of {listed(self.table.header)})"

    def _card(self) -> Card:
        table, count = self.table, len(self.table)
        ends = sorted({*range(count)[:3], *range(count)[-3:]})
        rows = {str(row + 1): dict(zip(table.header, table.row(row), strict=True)) for row in ends}
        facts = ["The first three and the last three" * (count > 6)]
        return Card(f"{count:,} rows of {table.name}", facts, rows, self.notes)

    def to_df(self) -> pd.DataFrame:
        """The table as it was read.

        Returns:
            A row for each time and group. A suppressed count is a `pandas.Interval`, and a censored measurement
            keeps its text.

        Examples:
            >>> ss.SimData(dict(day=[7, 14], cases=[31, 44])).to_df().shape
            (2, 2)
        """
        import pandas as pd

        table, columns, values = self.table, {}, self._value_columns()
        for column, (title, cells) in enumerate(zip(table.header, table.columns, strict=True)):
            if title and table.is_numbers(column):
                columns[title] = table.numbers(column)
            elif column in values and is_measured(cells):
                labels = np.array(table.labels(column), object)
                columns[title] = np.where(
                    cells.are(CellType.NUMBER, CellType.MISSING), cells.least[cells.codes], labels
                )
            elif column in values and not cells.has(CellType.TEXT, CellType.DATE):
                columns[title] = (bounds := table.bounds(column))[0].astype(object)
                for row in np.flatnonzero(bounds[1] > bounds[0]):
                    columns[title][row] = pd.Interval(bounds[0][row], bounds[1][row], "both")
            elif title:
                columns[title] = np.array(table.labels(column), object)
        return guarded_frame(pd.DataFrame(columns))

    def has_alias(self, name: str) -> bool:
        return name in self._titles

    def dimension_columns(self, names: Collection[str]) -> dict[str, int]:
        """The column of each of these dimensions that the data are by."""
        found = {name: self.aliases[name] for name in names if name in self.aliases}
        taken = (*self.time_columns, *self.aliases.values())
        free = {column: title for column, title in enumerate(self.table.header) if column not in taken}
        for spelt in (folded, lambda title: standard_title(title) or folded(title)):
            for name in (name for name in names if name not in found):
                columns = [i for i, x in free.items() if spelt(x) == spelt(name) and i not in found.values()]
                found |= {name: columns[0]} if columns else {}
        return found

    def on_axis(self, timeline: Timeline) -> RowsOnAxis:
        """Where the rows fall on a sim's axis."""
        has_period = self.period is not None
        return self.rows_on_axis(self.table, self.times, self.time_columns, self._titles, has_period, timeline)

    def window(self, timeline: Timeline) -> tuple[float, float]:
        """The first and the last time to use, on a sim's axis."""
        first, last = -np.inf, np.inf
        if self.start is not None:
            # All the hours of the first date are wanted.
            hours = self.times.are_instants and is_date(self.start) and not starts_at_an_hour(timeline)
            first = timeline.time_of(self.start, "start= of the data") - hours / DAYS_IN[timeline.unit]
        if self.stop is not None:
            last = timeline.time_of(self.stop, "stop= of the data")
        return first, last

    def last_time(self, timeline: Timeline) -> float:
        """The time up to which a sim must run."""
        axis = self.on_axis(timeline)
        ends, last = (axis.stated_periods() or [axis.row_times()])[-1], self.window(timeline)[1]
        return float(ends[axis.row_times() <= last + 1e-9].max(initial=timeline.start))
