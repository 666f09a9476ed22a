"""Observed data, as the user gives it."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import unknown
from ..model.calls import remembered
from ..model.tables import MISSING, folded, read_table
from ..model.timeline import Timeline, date_of_year
from ..model.units import DAYS_IN

TIME_COLUMNS = ("date", "year", "t", "time", "day")


class SimData:
    """Data to plot and fit: a CSV file, a data frame or a dict of columns.

    The time column is `date`, `year`, `t`, `time` or `day`. The others match results by name or through
    `aliases=dict(result='column')`, or are dimensions; with `ignore_extra`, the rest are left out. An alias may also
    name the time or a dimension. `period` is the length of time that each value of a flow counts, or a dict of them by
    column. The options `sep`, `decimal`, `dayfirst`, `encoding` and `skiprows` settle what a file leaves open.
    """

    @remembered
    def __init__(
        self,
        source: Any,
        aliases: Mapping[str, str] | None = None,
        ignore_extra: bool = False,
        period: Any = None,
        **read_options: Any,
    ) -> None:
        self.table, self.ignore_extra = read_table(source, **read_options), ignore_extra
        # A frame of synthetic data remembers the periods of the data that it stands in for.
        self.period = getattr(source, "attrs", {}).get("period") if period is None else period
        header = self.table.header
        if repeated := next((title for title in header if header.count(title) > 1), None):
            raise ValueError(f"{self.table.name} has two columns named {repeated!r}. Rename or remove one.")
        if not self.table.rows:
            raise ValueError(f"{self.table.name} has no rows.")
        self.aliases = {result: self.column(title) for result, title in (aliases or {}).items()}
        named = {index: folded(title) for index, title in enumerate(header) if index not in self.aliases.values()}
        named = {self.aliases.pop(name): name for name in TIME_COLUMNS if name in self.aliases} | named
        self.time_columns = [index for name in TIME_COLUMNS for index, title in named.items() if title == name]
        if not self.time_columns:
            raise ValueError(
                f"{self.table.name} has no time column. Name one {', '.join(TIME_COLUMNS[:-1])} or {TIME_COLUMNS[-1]}; "
                f"its columns are {', '.join(header)}."
            )
        column = self.time_columns[0]
        for row, cell in enumerate(self.table.text(column)):
            if cell.lower() in MISSING:
                raise ValueError(f"{self.table.where(row, column)} is empty. Every row needs a time.")
        self.time_name = named[column]
        is_dates = self.time_name == "date" or not self.table.is_numbers(column)
        self.times: Sequence[Any] = self.table.dates(column) if is_dates else self.table.numbers(column).tolist()

    def __repr__(self) -> str:
        return f"SimData({self.table.name}: {len(self.times)} rows of {', '.join(self.table.header)})"

    def column(self, title: str) -> int:
        header = self.table.header
        found = [i for i, each in enumerate(header) if each == title]
        found = found or [i for i, each in enumerate(header) if folded(each) == folded(title)]
        if len(found) != 1:
            raise ValueError(unknown(f"column of {self.table.name}:", title, header))
        return found[0]

    def dates(self, timeline: Timeline) -> list[dt.datetime] | None:
        if isinstance(self.times[0], dt.datetime):
            return list(self.times)
        return list(map(date_of_year, self.times)) if self.time_name == "year" and timeline.origin else None

    def on_axis(self, timeline: Timeline) -> np.ndarray:
        """Each row's time on a sim's axis."""
        if dates := self.dates(timeline):
            return np.array([timeline.time_of(date, self.table.name) for date in dates])
        return np.array(self.times) * (DAYS_IN.get(self.time_name, DAYS_IN[timeline.unit]) / DAYS_IN[timeline.unit])
