"""Case data as format versions 1 and 2 had them read, which is how a file's results and draws came about."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import waiving
from ..periods import Spacing
from ..remembered_calls import remembered
from ..reshaping import in_long_form
from ..rows_on_axis import RowsOnAxis
from ..simdata import SimData
from ..tables import Table, folded, is_total, marks, words
from ..tables.bands import standard_title
from ..tables.dates import DAY
from ..tables.lenient_dates import lenient_dates
from ..time_columns import KINDS, WEEK_EDGES, kind_of
from ..times import RowTimes, finest_kind, has_week, times_in

_KINDS = tuple(kind for kind in KINDS if kind not in ("quarter", "first_day", "last_day"))
_YEAR_MONTH = re.compile(r"\d{4}-\d\d|[^\W\d]+ \d{4}")


class _Spacing(Spacing):
    def starts(self, ends: np.ndarray, values: np.ndarray, where: Callable[[int], str]) -> np.ndarray:
        """One usual spacing back, whatever the gaps; or else the row before, and for the first the sim's start."""
        if len(ends) > 1 and (starts := self._regular(ends)) is not None:
            return starts
        starts, is_filled = np.append(self.timeline.start, ends[:-1]), ~np.isnan(values)
        if 3 <= is_filled.sum() < len(ends) and (own := self._regular(ends[is_filled])) is not None:
            starts[is_filled] = own
        return starts


class _RowsOnAxis(RowsOnAxis):
    def _shifted(self, instants: np.ndarray) -> np.ndarray:
        return instants

    def _end_of_day(self, dates: np.ndarray) -> np.ndarray:
        return self._of_dates(dates)

    def row_times(self) -> np.ndarray:
        with waiving():
            return super().row_times()


class EarlierData(SimData):
    """It knows no running totals, vintages, quarters or ranges, and takes time stamps as they stand."""

    spacing, rows_on_axis = _Spacing, _RowsOnAxis
    may_report_weekly = False

    @remembered
    def __init__(self, source: Any, **options: Any) -> None:
        # What is refused today is found by reading the table as today.
        with waiving():
            super().__init__(_with_periods_as_text(source), cumulative=False, **options)

    def _in_long_form(self, table: Table, result: str | None, by: str | None) -> Table:
        columns = {folded(title): column for column, title in enumerate(table.header)}
        known = {name: columns[folded(title)] for name, title in self._titles.items() if folded(title) in columns}
        times = [column for _, column in _time_columns(table, known)]
        for column in times:
            table = table.with_rows(~table.columns[column].meets(is_total))
        return in_long_form(table, times, list(known.values()), result, by)

    def _take(self, table: Table, are_instants: bool | None = None) -> None:
        aliases = {name: table.column(title) for name, title in self._titles.items()}
        found = _time_columns(table, aliases)
        self.table, self.time_columns = table, [column for _, column in found]
        self.aliases = {name: column for name, column in aliases.items() if name not in _KINDS}
        times = _times(table, found, list(aliases.values()))
        self.times = replace(times, are_instants=bool((times.values != times.days).any()))

    def _holds_codes(self, column: int) -> bool:
        return bool(standard_title(self.table.header[column]))


def _with_periods_as_text(source: Any) -> Any:
    """A period of pandas was read by its name, a title in several rows as its tuple, and no index of periods."""
    import pandas as pd

    def as_text(column: Any) -> Any:
        return list(map(str, column)) if any(isinstance(cell, pd.Period) for cell in column) else column

    if isinstance(source, Mapping):
        return {title: as_text(column) for title, column in source.items()}
    if not isinstance(source, pd.DataFrame | pd.Series):
        return source
    frame = pd.DataFrame(source).copy()
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    elif isinstance(frame.index, pd.PeriodIndex):
        frame = frame.reset_index(drop=True)
    for index, (_, column) in enumerate(list(frame.items())):
        frame.isetitem(index, as_text(column))
    frame.columns = [str(title) if isinstance(title, tuple) else title for title in frame.columns]
    frame.attrs = source.attrs
    return frame


def _time_columns(table: Table, aliases: Mapping[str, int]) -> list[tuple[str, int]]:
    """By their titles alone. Another date was the time only if it was the one, and no column was of days."""
    header = table.header
    found = [(kind, aliases[kind]) for kind in _KINDS if kind in aliases]
    weeks = (*WEEK_EDGES, "iso_week", "mmwr_week")
    found = [(own if x == "date" and (own := kind_of(header[i]) or x) in weeks else x, i) for x, i in found]
    free = {i: kind_of(title) for i, title in enumerate(header) if i not in aliases.values()}
    found += [(kind, i) for kind in _KINDS for i in free if free[i] == kind]
    titles = {i: set(words(header[i]).split()) for i in free if free[i] not in _KINDS}
    dates = [("date", i) for i, own in titles.items() if "date" in own and not own & {"start", "begin", "from"}]
    if len(dates) == 1 and {kind for kind, _ in found} <= {"year", "month", "week"}:
        found += dates
    if not found:
        raise ValueError(f"{table.name} has no time column.")
    return found


def _times(table: Table, found: list[tuple[str, int]], named: list[int]) -> RowTimes:
    columns = dict(reversed(found))
    kind = found[0][0] if found[0][1] in named else finest_kind(table, columns)
    cells = table.labels(columns[kind])
    if kind in WEEK_EDGES:
        ends = lenient_dates(cells, table.dayfirst) + 6 * DAY * (kind == "week_starting")
        return RowTimes("date", ends, ends - 7 * DAY)
    if kind in ("date", "year", "t", "time", "day") and not has_week(cells[0]):
        if kind != "year" and all(map(_YEAR_MONTH.fullmatch, cells)):
            return times_in(table, [("month", columns[kind])], [columns[kind]])
        if kind == "date" or not marks(cells[0]):
            return RowTimes("date", lenient_dates(cells, table.dayfirst))
        if kind == "day" and not {"year", "month"} <= set(columns):
            return RowTimes(kind, table.numbers(columns[kind]))
    return times_in(table, found, named)
