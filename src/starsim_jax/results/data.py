"""Observed data: reading it, and lining it up with a run's results."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import numpy as np

from ..arrays import Value
from ..errors import unknown
from ..model.tables import MISSING, read_table
from ..model.timeline import ON_POINT, Timeline, date_of_year
from ..model.units import DAYS_IN
from ..program.program import Program, Readout, resolve
from . import sampling
from .results import Results

TIME_COLUMNS = ("date", "year", "t", "time", "day")


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()


class SimData:
    """Data to plot and fit: a CSV file, a data frame or a dict of columns.

    The time column is `date`, `year`, `t`, `time` or `day`. The others match results by name or through
    `aliases=dict(result='column')`, or are dimensions; with `ignore_extra`, the rest are left out. The options `sep`,
    `decimal`, `dayfirst`, `encoding` and `skiprows` settle what a file leaves open.
    """

    def __init__(
        self, source: Any, aliases: Mapping[str, str] | None = None, ignore_extra: bool = False, **read_options: Any
    ) -> None:
        self.table, self.ignore_extra = read_table(source, **read_options), ignore_extra
        header = self.table.header
        if repeated := next((title for title in header if header.count(title) > 1), None):
            raise ValueError(f"{self.table.name} has two columns named {repeated!r}. Rename or remove one.")
        if not self.table.rows:
            raise ValueError(f"{self.table.name} has no rows.")
        self.aliases = {result: self.column(title) for result, title in (aliases or {}).items()}
        named = {index: _folded(title) for index, title in enumerate(header) if index not in self.aliases.values()}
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
        found = found or [i for i, each in enumerate(header) if _folded(each) == _folded(title)]
        if len(found) != 1:
            raise ValueError(unknown(f"column of {self.table.name}:", title, header))
        return found[0]

    def on_axis(self, timeline: Timeline) -> np.ndarray:
        """Each row's time on a sim's axis."""
        times = self.times
        if self.time_name == "year" and timeline.origin and not isinstance(times[0], dt.datetime):
            times = list(map(date_of_year, times))
        if isinstance(times[0], dt.datetime):
            return np.array([timeline.time_of(date, self.table.name) for date in times])
        return np.array(times) * DAYS_IN.get(self.time_name, DAYS_IN[timeline.unit]) / DAYS_IN[timeline.unit]


class Observed(eqx.Module):
    """The observations of one result. Each is of one of the groups that `membership` makes, over one period."""

    values: Value
    times: Value
    group: Value
    period: Value
    sampler: sampling.Sampler
    membership: Value
    result: str = eqx.field(static=True)

    def by_group(self, results: Results) -> Value:
        """The result at every time point, with the data's groups as its last axis."""
        return self._grouped(results[self.result])

    def _grouped(self, series: Any) -> Value:
        def grouped(part: Value) -> Value:
            flat = part.reshape((*series.t.shape, -1))
            return flat.sum(-1, keepdims=True) if self.membership is None else flat @ self.membership

        return series.combined(grouped, 1)

    def expected(self, results: Results) -> Value:
        """The model's value for each observation."""
        periods = np.arange(len(self.sampler.indices))
        return self._grouped(results[self.result].sampled(self.sampler, periods))[..., self.period, self.group]

    def over(self, results: Results, starts: np.ndarray, ends: np.ndarray) -> Value:
        """A flow's totals over other periods, with the data's groups as the last axis."""
        sampler = sampling.over_periods(results.program.timeline.points, starts, ends)
        return self._grouped(results[self.result].sampled(sampler, ends))


@dataclass(frozen=True, eq=False)
class Aligned:
    """One column of the data against its result. `rows` are the table's rows that hold the observations."""

    observed: Observed
    column: int
    rows: np.ndarray
    labels: list[str]
    starts: np.ndarray


def align(data: SimData, program: Program, reserved: Sequence[str] | None = ()) -> list[Aligned]:
    """Every column against its result. `reserved` columns are arguments of a likelihood; None passes over extras."""
    table, readouts = data.table, {readout.full_name: readout for readout in program.readouts}
    matched = {resolve(name, readouts, "result in aliases"): column for name, column in data.aliases.items()}
    dimensions = {_folded(dimension.name): axis for axis, dimension in enumerate(program.dimensions)}
    grouping: dict[int, int] = {}
    for column, title in enumerate(table.header):
        if column in (*data.time_columns, *matched.values()):
            continue
        if _folded(title) in dimensions:
            grouping[dimensions[_folded(title)]] = column
        elif (name := _result_named(title, readouts)) is not None and name not in matched:
            matched[name] = column
        elif not (data.ignore_extra or reserved is None or column in map(data.column, reserved) or not title):
            raise ValueError(
                f"The column {title!r} of {table.name} matches no result. {unknown('result', title, readouts)} "
                f"Map it with ss.SimData(..., aliases=dict(result={title!r})), or pass ignore_extra=True."
            )
    if not matched:
        others = [title for column, title in enumerate(table.header) if column not in data.time_columns] or [""]
        raise ValueError(
            f"No column of {table.name} matches a result. {unknown('result', others[-1], readouts)} "
            f"Map one with ss.SimData(..., aliases=dict(result={others[-1]!r}))."
        )
    times = data.on_axis(program.timeline)
    aligned = [_align(data, program, times, readouts[name], column, grouping) for name, column in matched.items()]
    if not any(aligned):
        raise ValueError(f"{table.name} holds no values to compare with the results.")
    return [each for each in aligned if each]


def _result_named(title: str, readouts: Mapping[str, Readout]) -> str | None:
    for same in (str, _folded):
        found = [name for name, readout in readouts.items() if same(title) in (same(name), same(readout.name))]
        if len(found) > 1 and title not in found:
            raise ValueError(f"The data column {title!r} could be {' or '.join(found)}. Say which with aliases=.")
        if found:
            return title if title in found else found[0]
    return None


def _align(
    data: SimData, program: Program, times: np.ndarray, readout: Readout, column: int, grouping: dict[int, int]
) -> Aligned | None:
    table, timeline = data.table, program.timeline
    values = table.numbers(column)
    rows = np.flatnonzero(~np.isnan(values))
    slack = 1e3 * ON_POINT * timeline.dt
    for row in rows[(times[rows] < timeline.start - slack) | (times[rows] > timeline.stop + slack)]:
        raise ValueError(
            f"{table.where(row, column)} is at {timeline.label(times[row])}, outside the simulated time, "
            f"{timeline.label(timeline.start)} to {timeline.label(timeline.stop)}. Move start or stop, or drop the row."
        )
    keys, labels, membership = _groups(data, program, readout, grouping)
    starts = times.copy()
    if readout.kind == "flow":
        for key in range(len(labels)):
            starts[keys == key] = _period_starts(data, times[keys == key], np.flatnonzero(keys == key), timeline)
        # A flow is 0 at the start by definition, so a 0 there says nothing.
        rows = rows[(times[rows] > timeline.start + slack) | (values[rows] != 0)]
        for row in rows[(starts[rows] < timeline.start - slack) | (times[rows] <= timeline.start + slack)]:
            earlier = timeline.label(min(starts[row], times[row] - timeline.dt))
            raise ValueError(
                f"{table.where(row, column)} is the total of {readout.name} from {earlier} to "
                f"{timeline.label(times[row])}, which begins outside the simulated time. Set start to {earlier} or "
                "earlier, or drop the row."
            )
    if not len(rows):
        return None
    rows = rows[np.lexsort((times[rows], keys[rows]))]
    for row in rows[1:][(np.diff(times[rows]) == 0) & (np.diff(keys[rows]) == 0)]:
        raise ValueError(
            f"{table.where(row, column)} repeats the time {timeline.label(times[row])}. Keep one row for each time"
            " and group; a column that tells the rows apart must be a dimension of the sim."
        )
    spans = np.clip(np.column_stack([starts[rows], times[rows]]), timeline.start, timeline.stop)
    periods, period = np.unique(spans, axis=0, return_inverse=True)
    points = timeline.points
    sampler = (
        sampling.over_periods(points, *periods.T)
        if readout.kind == "flow"
        else sampling.at_times(points, periods[:, 1])
    )
    observed = Observed(values[rows], times[rows], keys[rows], period.ravel(), sampler, membership, readout.full_name)
    return Aligned(observed, column, rows, labels, starts[rows])


def _groups(data: SimData, program: Program, readout: Readout, grouping: dict[int, int]) -> tuple[Any, list[str], Any]:
    """Each row's group, the groups' labels, and the matrix that sums the model's groups into them."""
    table = data.table
    if not grouping:
        return np.zeros(len(table.rows), int), [""], None
    shape = [len(program.dimensions[axis]) for axis in readout.axes]
    levels: dict[int, list[tuple[int, ...]]] = {}
    for axis, column in grouping.items():
        dimension, cells = program.dimensions[axis], table.text(column)
        if axis not in readout.axes:
            raise ValueError(f"{table.name} is by {dimension.name}, but the result {readout.full_name} is not.")
        found = {}
        for cell in dict.fromkeys(cells):
            try:
                found[cell] = tuple(dimension.matching(cell))
            except ValueError as error:
                if cell.casefold() not in ("all", "total"):
                    raise ValueError(f"{table.where(cells.index(cell), column)}: {error}") from None
                found[cell] = tuple(range(len(dimension)))
        covered = sorted({level for each in found.values() for level in each})
        if dimension.is_age and table.is_numbers(column) and len(covered) <= covered[-1] - covered[0]:
            raise ValueError(
                f"The ages in {table.name} skip some of the model's groups, {list(dimension.levels)}. If they are "
                "wider bands, write them as ranges, such as 15-64 and 65+."
            )
        levels[axis] = [found[cell] for cell in cells]
    cells_of_rows = list(zip(*levels.values(), strict=True))
    groups = {key: index for index, key in enumerate(sorted(set(cells_of_rows)))}
    membership, labels = np.zeros((*shape, len(groups))), []
    for key, index in groups.items():
        chosen = dict(zip(levels, key, strict=True))
        membership[
            (*np.ix_(*(chosen.get(axis, range(n)) for axis, n in zip(readout.axes, shape, strict=True))), index)
        ] = 1
        row = table.rows[cells_of_rows.index(key)]
        labels.append(", ".join(f"{program.dimensions[axis].name} {row[column]}" for axis, column in grouping.items()))
    return np.array([groups[key] for key in cells_of_rows]), labels, membership.reshape(-1, len(groups))


def _period_starts(data: SimData, times: np.ndarray, rows: np.ndarray, timeline: Timeline) -> np.ndarray:
    """Where the period that each row counts begins: one usual spacing back or, if there is none, at the last row."""
    ends, first, position = np.unique(times, return_index=True, return_inverse=True)
    previous = np.append(timeline.start, ends[:-1])
    if len(ends) == 1:
        return previous[position]
    dates = [data.times[row] for row in rows[first]]
    if data.time_name == "year" and timeline.origin and not isinstance(dates[0], dt.datetime):
        dates = list(map(date_of_year, dates))
    if isinstance(dates[0], dt.datetime) and (earlier := _months_before(dates)):
        return np.array([timeline.time_of(date, "") for date in earlier])[position]
    gaps = np.diff(ends)
    # Decimal years and other rounded times are only nearly regular.
    is_usual = gaps < 1.05 * gaps.min()
    multiples = gaps / gaps[is_usual].mean()
    if is_usual.mean() < 0.5 or (abs(multiples - np.round(multiples)) > 0.05).any():
        return previous[position]
    return np.where(np.append(False, is_usual), previous, ends - gaps[is_usual].mean())[position]


def _months_before(dates: list[dt.datetime]) -> list[dt.datetime] | None:
    """For dates a regular number of calendar months apart, each one's date that many months earlier."""
    from dateutil.relativedelta import relativedelta

    day = dt.timedelta(days=1)
    shift = day if all((date + day).day == 1 for date in dates) else 0 * day
    shifted = [date + shift for date in dates]
    gaps = np.diff([12 * date.year + date.month for date in shifted])
    if len({date.day for date in shifted}) > 1 or not gaps.min() or (gaps % gaps.min()).any():
        return None
    if (gaps == gaps.min()).mean() < 0.5:
        return None
    return [date - relativedelta(months=int(gaps.min())) - shift for date in shifted]
