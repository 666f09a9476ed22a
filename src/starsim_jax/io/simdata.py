"""Observed data, as the user gives it."""

from __future__ import annotations

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..calls import remembered
from ..display import Card, Displayed, listed
from ..model.timeline import Timeline, date_of_year
from ..model.units import DAYS_IN
from ..results.frames import guarded_frame
from .reshaping import in_long_form, in_wider_bands, one_band, split_title
from .tables import Table, check_options, folded, is_total, read_table
from .tables.bands import band_of, standard_title
from .times import KINDS, is_other_date, kind_of, read_times, time_columns

if TYPE_CHECKING:
    import pandas as pd


def _is_title(cell: str) -> bool:
    return bool(kind_of(cell) or is_other_date(cell) or standard_title(cell) or split_title(cell))


def _wraps(values: list[float], kind: str) -> bool:
    """Whether the numbers seem to pass the end of a year, as in weeks 51, 52, 1, 2."""
    last = 52 if kind == "week" else 12
    return {1, last} <= set(values) and max(values) <= last + 1 and len(set(values)) < last


class SimData(Displayed):
    """Data to plot and fit: a CSV, TSV or Excel file, a data frame or a dict of columns.

    The time column is `date`, `week ending`, `week starting`, `week`, `month`, `year`, `t`, `time` or `day`. The others
    match results by name or through `aliases=dict(result='column')`, or are dimensions; with `ignore_extra`, the rest
    are left out. An alias may also name the time or a dimension. `period` is the length of time that each value of a
    flow counts, or a dict of them by column.

    Where there is a column for each group, `result` is what they count, and `by` their dimension, if it is not age.
    `ages` are the lower bounds of wider bands into which the data's are summed. Other options are those of `ss.table`.
    """

    @remembered
    def __init__(
        self,
        source: Any,
        aliases: Mapping[str, str] | None = None,
        ignore_extra: bool = False,
        period: Any = None,
        result: str | None = None,
        by: str | None = None,
        ages: Sequence[float] | None = None,
        **read_options: Any,
    ) -> None:
        check_options(read_options, SimData, "ss.SimData")
        self._titles, self.ignore_extra = dict(aliases or {}), ignore_extra
        # A frame of synthetic data remembers the periods of the data that it stands in for.
        self.period = getattr(source, "attrs", {}).get("period") if period is None else period
        named = {folded(title) for title in self._titles.values()}
        table = read_table(source, read_options, lambda x: folded(x) in named or _is_title(x))
        columns = {folded(title): column for column, title in enumerate(table.header)}
        # An alias may also name what is a column only once the table is in long form.
        known = {name: columns[folded(title)] for name, title in self._titles.items() if folded(title) in columns}
        clock = {kind: table.column(title) for kind, title in self._titles.items() if kind in KINDS}
        times = [column for _, column in time_columns(table, known | clock)]
        is_sum = [any(is_total(row[column]) for column in times) for row in table.rows]
        table = table.with_rows(row for row, is_left_out in enumerate(is_sum) if not is_left_out)
        if not table.rows:
            raise ValueError(f"{table.name} has no rows.")
        self._take(in_long_form(table, times, list(known.values()), result, by))
        # The titles of the columns whose values were added up or averaged.
        self.combined: list[str] = []
        if table.repeated:
            keys, values = self._keys()
            self._take(self.table.merged(keys, values, "time"))
        if ages is not None:
            self._widen(ages)

    def _columns(self, table: Table) -> dict[str, int]:
        return {name: table.column(title) for name, title in self._titles.items()}

    def _take(self, table: Table) -> None:
        for title in filter(None, table.header):
            table.column(title)
        self.table, aliases = table, self._columns(table)
        self.time_columns = [column for _, column in time_columns(table, aliases)]
        self._times = read_times(table, aliases)
        self.aliases = {name: column for name, column in aliases.items() if name not in KINDS}

    def _keys(self, without: int | None = None) -> tuple[list[Any], list[int]]:
        """What tells each row from the others, and the columns of values."""
        table, named = self.table, {column for name, column in self.aliases.items() if standard_title(name)}
        rest = [i for i, title in enumerate(table.header) if title and i not in (*self.time_columns, without)]
        values = [i for i in rest if table.has_numbers(i) and i not in named and not standard_title(table.header[i])]
        self.combined = [table.header[column] for column in values]
        labels = ([band_of(x) or folded(x) for x in table.text(i)] for i in rest if i not in values)
        return list(zip(self._times.values, *labels, strict=True)), values

    def _widen(self, ages: Sequence[float]) -> None:
        if (age := self.dimension_columns(["age"]).get("age")) is None:
            raise ValueError(f"ages= was given, but {self.table.name} has no ages among {self.table.header}.")
        table = in_wider_bands(self.table, *self._keys(without=age), age, ages)
        if len(ages) == 1:
            # The sim may have no ages.
            table = one_band(table, read_times(table, self._columns(table)).values, age)
            self._titles.pop("age", None)
        self._take(table)

    def __repr__(self) -> str:
        return f"SimData({self.table.name}: {len(self.table.rows)} rows of {listed(self.table.header)})"

    def _card(self) -> Card:
        table, count = self.table, len(self.table.rows)
        ends = sorted({*range(count)[:3], *range(count)[-3:]})
        rows = {str(row + 1): dict(zip(table.header, table.rows[row], strict=True)) for row in ends}
        return Card(f"{count:,} rows of {table.name}", ["The first three and the last three" * (count > 6)], rows)

    def to_df(self) -> pd.DataFrame:
        """The table as it was read, with a row for each time and group."""
        import pandas as pd

        table = self.table
        titled = [(i, title) for i, title in enumerate(table.header) if title]
        columns = {title: table.numbers(i) if table.is_numbers(i) else table.text(i) for i, title in titled}
        return guarded_frame(pd.DataFrame(columns))

    def column(self, title: str) -> int:
        return self.table.column(title)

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

    def dates(self, timeline: Timeline) -> list[dt.datetime] | None:
        kind, values = self._times.kind, self._times.values
        if kind == "date":
            return values
        return list(map(date_of_year, values)) if kind == "year" and timeline.origin else None

    def on_axis(self, timeline: Timeline) -> np.ndarray:
        """Each row's time on a sim's axis."""
        if dates := self.dates(timeline):
            return self._of_dates(dates, timeline)
        kind, values = self._times.kind, self._times.values
        if kind in ("week", "month") and kind not in self._titles and (timeline.origin or _wraps(values, kind)):
            column = next(i for i in self.time_columns if kind_of(self.table.header[i]) == kind)
            raise ValueError(
                f"{self.table.where(0, column)}: {values[0]:g} could be a {kind} of the year, or count from the sim's "
                f"start. Add a column year or, if they count from the start, give "
                f"ss.SimData(..., aliases=dict({kind}={self.table.header[column]!r}))."
            )
        return np.array(values) * (DAYS_IN.get(kind, DAYS_IN[timeline.unit]) / DAYS_IN[timeline.unit])

    def stated_periods(self, timeline: Timeline) -> tuple[np.ndarray, np.ndarray] | None:
        """Where each row's week, month or calendar year begins and ends, if the time column names one."""
        kind, values = self._times.kind, self._times.values
        if self._times.before:
            return self._of_dates(self._times.before, timeline), self.on_axis(timeline)
        if kind != "year" or self.period is not None or not all(year >= 1000 and year % 1 == 0 for year in values):
            return None
        if not timeline.origin:
            return self.on_axis(timeline), self.on_axis(timeline) + timeline.year
        return self.on_axis(timeline), self._of_dates([date_of_year(year + 1) for year in values], timeline)

    def period_column(self) -> dict[str, list[Any]]:
        """A time column that names the same weeks, months or years as these data do."""
        values, before = self._times.values, self._times.before
        if before is None:
            return {"year": values}
        return {"week_ending" if (values[0] - before[0]).days == 7 else "month": values}

    def last_time(self, timeline: Timeline) -> float:
        """The time up to which a sim must run."""
        return float((self.stated_periods(timeline) or [self.on_axis(timeline)])[-1].max())

    def _of_dates(self, dates: list[dt.datetime], timeline: Timeline) -> np.ndarray:
        times = {date: timeline.time_of(date, self.table.name) for date in dict.fromkeys(dates)}
        return np.array([times[date] for date in dates])
