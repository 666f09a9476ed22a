"""The observations that a forecast is of: where the data end, and the periods and groups that follow."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...io.groups import groups_in
from ...io.simdata import SimData
from ...model.timeline import Timeline, is_date
from ...program.program import Program
from ...results.observed import Aligned, Observed, sampled_periods
from ..comparison import DataComparison, columns_in
from ..fit_target import Fittable
from .recurrence import SAME_LENGTH, Calendar, Recurrence
from .series_draws import members_of

LEAVE_OUT = "To forecast only the other series, name them in results=."


def _as_of(table: SimData, timeline: Timeline) -> float | None:
    is_current = is_date(table.as_of) and timeline.origin and table.stop is None
    return timeline.time_of(table.as_of, "as_of=") if is_current else None


def end_of_data(sim: Fittable, comparisons: list[DataComparison]) -> tuple[float, float]:
    """The time at which the data end, and that at which they were current, which may be later.

    A period that had passed by then is no part of the future, though it may be empty or still incomplete.
    """
    assert sim.data is not None
    timeline = sim.lowered.program.timeline
    end = known = max(float(each.aligned.observed.times.max()) for each in comparisons)
    for table in (each for each in sim.data.tables if each.as_of is not None):
        as_of = _as_of(table, timeline)
        end = max(end, min(table.last_time(timeline), math.inf if as_of is None else as_of))
        known = max(known, end, end if as_of is None else as_of)
    return end, known


class FutureCells(NamedTuple):
    """One series' future observations. `last` is the latest real one of each one's group."""

    comparison: DataComparison
    tables: list[SimData]
    recurrences: dict[int, Recurrence]
    last: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @property
    def group(self) -> np.ndarray:
        return np.asarray(self.comparison.aligned.observed.group)[self.last]

    @property
    def spacing(self) -> np.ndarray:
        groups = range(len(self.comparison.aligned.labels))
        return np.array([self.recurrences[x].spacing if x in self.recurrences else np.nan for x in groups])

    def in_run(self, fitted: Program, timeline: Timeline) -> DataComparison:
        """The comparison of these observations with a run on this `timeline`. They are as if fully reported."""
        aligned = self.comparison.aligned
        past, source = aligned.observed, aligned.source[self.last]
        # Cases with no date or no group will be missing from later data too.
        shares = np.array([table.share_counted for table in self.tables])[source]
        period, sampler = sampled_periods(timeline, self.comparison.readout.kind, self.starts, self.ends)
        observed = Observed(
            values=np.zeros(len(source)),
            widths=None,
            times=self.ends,
            group=self.group,
            period=period,
            sampler=sampler,
            membership=past.membership,
            shares=shares if (shares < 1).any() else None,
            result=past.result,
            dimensions=past.dimensions,
        )
        future = Aligned(observed, aligned.sources, source, self._rows(fitted), aligned.labels, self.starts)
        return replace(self.comparison, aligned=future)

    def _rows(self, program: Program) -> np.ndarray:
        """Each observation's row in its table, from which the likelihood reads its columns."""
        comparison, aligned = self.comparison, self.comparison.aligned
        rows, titles = aligned.rows[self.last], columns_in(comparison.likelihood) if comparison.likelihood else []
        for index, data in enumerate(self.tables if titles else ()):
            names, axis = [each.name for each in program.dimensions], data.on_axis(program.timeline)
            grouping = {names.index(name): column for name, column in data.dimension_columns(names).items()}
            (groups,) = groups_in([(data.table, grouping)], program, comparison.readout)[0]
            ends = ((comparison.readout.kind == "flow" and axis.stated_periods()) or [axis.row_times()])[-1]
            for cell in np.flatnonzero(aligned.source[self.last] == index):
                slack = SAME_LENGTH * self.recurrences[self.group[cell]].spacing
                is_own = (groups == groups[rows[cell]]) & (abs(ends - self.ends[cell]) <= slack)
                for title in titles:
                    is_own &= ~np.isnan(data.table.numbers(data.table.column(title)))
                    if not is_own.any():
                        label = aligned.labels[self.group[cell]]
                        raise ValueError(
                            f"The likelihood of {comparison.readout.name} reads {title!r}, which {data.table.name} "
                            f"does not have for {program.timeline.label(self.ends[cell])}{label and ' and '}{label}. "
                            f"Give the table a row for each period of the forecast, with {title!r} and an empty "
                            f"{data.table.header[aligned.sources[index].column]!r}. {LEAVE_OUT}"
                        )
                rows[cell] = is_own.argmax()
        return rows


def _groups_to_forecast(aligned: Aligned) -> list[int]:
    """Not what was left of a total while some of its parts were missing."""
    group, members = np.asarray(aligned.observed.group), members_of(aligned)
    given = np.unique(np.delete(group, [total for total, _ in aligned.taken])).tolist()
    parts = [x for x in given if not any(set(members[y]) < set(members[x]) for y in given)] if aligned.taken else []
    covered = {cell for each in parts for cell in members[each]}
    return [x for x in np.unique(group).tolist() if x in given or covered.isdisjoint(members[x])]


def _recurrences(comparison: DataComparison, tables: list[SimData], timeline: Timeline) -> dict[int, Recurrence]:
    aligned, found, sources = comparison.aligned, dict[int, Recurrence | None](), dict[int, int]()
    group, ends = np.asarray(aligned.observed.group), np.asarray(aligned.observed.times)
    starts = aligned.starts if comparison.readout.kind == "flow" else ends
    calendars = [
        Calendar.of(timeline, table.times.kind == "date", np.append(starts[is_own], ends[is_own]))
        for index, table in enumerate(tables)
        for is_own in [aligned.source == index]
    ]
    for each in _groups_to_forecast(aligned):
        sources[each] = source = aligned.source[group == each][-1]
        is_own = (group == each) & (aligned.source == source)
        found[each] = Recurrence.of(calendars[source], starts[is_own], ends[is_own])
    recurrences = {}
    for each, own in found.items():
        # A group with many empty cells keeps the spacing of those beside it.
        beside = [x for i, x in found.items() if own and x and sources[i] == sources[each] and x.length == own.length]
        step = min((x.step for x in beside), default=math.inf)
        if own is None or (step == math.inf and not own.length):
            label = aligned.labels[each]
            raise ValueError(
                f"The data of {comparison.readout.name}{label and ' for '}{label} are too few or too irregular to show "
                f"when the next will come. For the model's own values, use fit.project(). {LEAVE_OUT}"
            )
        recurrences[each] = replace(own, step=own.length if step == math.inf else step)
    return recurrences


def future_cells(sim: Fittable, comparison: DataComparison, origin: float, horizon: Any) -> FutureCells:
    """The periods within the `horizon` that end after the `origin`, for each of the data's groups."""
    assert sim.data is not None
    aligned, given = comparison.aligned, sim.data.fitted_tables
    tables = [next(each for each in given if each.table is source.table) for source in aligned.sources]
    recurrences = _recurrences(comparison, tables, sim.lowered.program.timeline)
    periods = [x.after(origin, x.count_in(horizon, origin, comparison.readout.name)) for x in recurrences.values()]
    last = [np.flatnonzero(aligned.observed.group == group)[-1] for group in recurrences]
    starts, ends = map(np.concatenate, zip(*periods, strict=True))
    return FutureCells(comparison, tables, recurrences, np.repeat(last, [len(x) for _, x in periods]), starts, ends)
