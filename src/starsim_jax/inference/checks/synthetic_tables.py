"""Simulated observations as data frames that read back with the periods and groups of the real ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...io.column_reader import ColumnReader
from ...io.csv_frames import guarded_frame
from ...io.periods import SINCE_PREVIOUS
from ...io.simdata import SimData
from ...io.tables import numbered
from ...io.tables.dates import DAY
from ...model.timeline import ON_POINT, Timeline
from ...program.names import short_names
from ...program.program import Program
from ..comparison import DataComparison, columns_in

if TYPE_CHECKING:
    import pandas as pd


class SimulatedCells(NamedTuple):
    """One result's simulated cells in one table: the row, the period and the value of each."""

    comparison: DataComparison
    rows: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    values: np.ndarray

    def only(self, chosen: np.ndarray) -> SimulatedCells:
        return SimulatedCells(
            self.comparison, self.rows[chosen], self.starts[chosen], self.ends[chosen], self.values[chosen]
        )


class FrameLayout(NamedTuple):
    """A frame's columns of time, the real row that each of its rows is like, and its rows for each result's cells."""

    times: dict[str, Any]
    rows: np.ndarray
    places: list[np.ndarray]


def time_columns(timeline: Timeline, times: np.ndarray) -> dict[str, Any]:
    """`t`, or `date`. Dates with hours have both, which marks them as the sim's own."""
    if not timeline.origin:
        return {"t": times}
    dates = timeline.dates(times)
    return {"date": dates} if (dates == dates.astype("datetime64[D]")).all() else {"date": dates, "t": times}


def _period_columns(firsts: np.ndarray, lasts: np.ndarray) -> dict[str, Any]:
    months = lasts.astype("datetime64[M]")
    if (lasts - firsts == 6 * DAY).all():
        return {"week_ending": lasts}
    if (firsts == months).all() and (lasts + DAY == months + 1).all():
        return {"month": lasts}
    return {"first_day": firsts, "last_day": lasts}


def frames_like(
    data: SimData, program: Program, series: Sequence[tuple[DataComparison, np.ndarray]]
) -> list[pd.DataFrame]:
    """A frame in place of one table, with these values for the observations that came from it.

    There are several only if no one table can state its periods, and none if nothing came from it.
    """
    columns = []
    for comparison, values in series:
        aligned = comparison.aligned
        own = np.isin(aligned.source, [i for i, each in enumerate(aligned.sources) if each.table is data.table])
        if own.any():
            cells = SimulatedCells(
                comparison, aligned.rows, aligned.starts, aligned.observed.times, aligned.as_cells(values)
            )
            columns.append(cells.only(own))
    return Writer(data, program).frames(columns) if columns else []


@dataclass(frozen=True)
class Writer:
    """Writes frames like one table. Only the reader knows what a layout means, so it is asked of each in turn."""

    data: SimData
    program: Program

    @property
    def timeline(self) -> Timeline:
        return self.program.timeline

    @property
    def slack(self) -> float:
        return 1e3 * ON_POINT * self.timeline.dt

    def frames(self, columns: list[SimulatedCells]) -> list[pd.DataFrame]:
        lengths = {self._title(x): self._period(x) for x in columns if x.comparison.readout.kind == "flow"}
        for layout in self._layouts(columns):
            frame = self._frame(layout, columns)
            # Options go along with a frame that its user reshapes, so it has them only where they are needed.
            for options in ({}, dict(period=lengths), dict(cumulative=False), dict(period=lengths, cumulative=False)):
                if self._reads_back(frame, options, layout, columns):
                    frame.attrs = options
                    return [frame]
        return [frame for cells in columns for frame in self._by_length(cells)]

    def _by_length(self, cells: SimulatedCells) -> Iterator[pd.DataFrame]:
        kinds = numbered(np.round((cells.ends - cells.starts) / self.slack))[1]
        for own in (cells.only(kinds == kind) for kind in np.unique(kinds)):
            frame = self._frame(
                FrameLayout(time_columns(self.timeline, own.ends), own.rows, [np.arange(len(own.rows))]), [own]
            )
            is_flow = own.comparison.readout.kind == "flow"
            frame.attrs = {"cumulative": False} | ({"period": self._period(own)} if is_flow else {})
            yield frame

    def _title(self, cells: SimulatedCells) -> str:
        return short_names(each.full_name for each in self.program.readouts)[cells.comparison.readout.full_name]

    def _period(self, cells: SimulatedCells) -> float | str:
        lengths = cells.ends - cells.starts
        return float(lengths[0]) if np.ptp(lengths) <= self.slack else SINCE_PREVIOUS

    def _dimensions(self) -> dict[str, int]:
        return self.data.dimension_columns([dimension.name for dimension in self.program.dimensions])

    def _groups(self) -> np.ndarray:
        table = self.data.table
        return numbered(np.zeros(len(table), int), *(table.columns[i].codes for i in self._dimensions().values()))[1]

    def _layouts(self, columns: list[SimulatedCells]) -> Iterator[FrameLayout]:
        """From the likest to the real table to the most explicit."""
        data, timeline, groups = self.data, self.timeline, self._groups()
        axis = data.on_axis(timeline)
        times, (first, last) = axis.row_times(), data.window(timeline)
        rows = np.flatnonzero((times >= first - self.slack) & (times <= last + self.slack))
        places, stated = [np.searchsorted(rows, cells.rows) for cells in columns], data.times.taken(rows)
        if axis.stated_periods() and not stated.are_instants:
            before, lasts = stated.before, stated.values
            yield FrameLayout({"year": lasts} if before is None else _period_columns(before + DAY, lasts), rows, places)
        yield FrameLayout(time_columns(timeline, times[rows]), rows, places)

        # An empty row marks where a group's first period begins.
        flows = [cells for cells in columns if cells.comparison.readout.kind == "flow"]
        openings = [cells.only(np.unique(groups[cells.rows], return_index=True)[1]) for cells in flows]
        like = np.concatenate([rows, *(cells.rows for cells in openings)])
        ends = np.concatenate([times[rows], *(cells.starts for cells in openings)])
        kept = np.union1d(np.arange(len(rows)), numbered(np.round(ends / self.slack), groups[like])[0])
        kept = kept[np.argsort(ends[kept], kind="stable")]
        yield FrameLayout(time_columns(timeline, ends[kept]), like[kept], [np.argsort(kept)[each] for each in places])

        if timeline.origin:
            like, ends = (np.concatenate([getattr(x, name) for x in columns]) for name in ("rows", "ends"))
            lasts, before = timeline.dates(ends), timeline.dates(np.concatenate([x.starts for x in columns]))
            firsts = np.minimum(before + DAY, lasts)
            _, kept, codes = np.unique(np.column_stack([lasts.view(int), firsts.view(int), like]), True, True, axis=0)
            places = np.split(codes.ravel(), np.cumsum([len(cells.rows) for cells in columns])[:-1])
            yield FrameLayout(_period_columns(firsts[kept], lasts[kept]), like[kept], places)

    def _frame(self, layout: FrameLayout, columns: list[SimulatedCells]) -> pd.DataFrame:
        import pandas as pd

        table, rows = self.data.table, layout.rows
        found = layout.times | {name: np.array(table.labels(i), object)[rows] for name, i in self._dimensions().items()}
        for cells, places in zip(columns, layout.places, strict=True):
            found[title := self._title(cells)] = np.full(len(rows), np.nan)
            found[title][places] = cells.values
            likelihood = cells.comparison.likelihood
            found |= {x: table.numbers(table.column(x))[rows] for x in (columns_in(likelihood) if likelihood else ())}
        return guarded_frame(pd.DataFrame(found))

    def _reads_back(
        self, frame: pd.DataFrame, options: dict[str, Any], layout: FrameLayout, columns: list[SimulatedCells]
    ) -> bool:
        groups = self._groups()[layout.rows]
        try:
            data = SimData(frame, **options)
            readers = [
                ColumnReader(data, data.table.column(self._title(x)), self.program, x.comparison.readout)
                for x in columns
            ]
            readings = [reader.read(0, groups) for reader in readers]
        except ValueError:
            return False
        for found, cells, places in zip(readings, columns, layout.places, strict=True):
            read, meant = found[np.argsort(found.rows)], cells.only(np.argsort(places))
            if (
                len(read) != len(places)
                or (abs(read.starts - meant.starts) + abs(read.ends - meant.ends) > self.slack).any()
            ):
                return False
        return True
