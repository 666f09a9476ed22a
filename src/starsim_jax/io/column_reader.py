"""One column of data as a series: the period, the group and the value of each observation."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from ..errors import refuse
from ..model.timeline import ON_POINT, Timeline
from ..model.units import DAYS_IN, in_unit
from ..program.nodes import walk
from ..program.program import EVERYONE, Program, Readout
from .periods import SINCE_PREVIOUS, Spacing, days_in_title, weekly_reports
from .running_totals import are_backlogs, differences, says_cumulative, surprising_falls
from .simdata import SimData
from .tables import KEEP_ONE, folded, option
from .vintages import shown


@dataclass(frozen=True)
class Readings:
    """Observations as parallel arrays. `least` and `most` differ for a suppressed count."""

    source: np.ndarray
    rows: np.ndarray
    groups: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    least: np.ndarray
    most: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Any) -> "Readings":
        return Readings(*(getattr(self, each.name)[chosen] for each in fields(self)))

    @classmethod
    def joined(cls, parts: list["Readings"]) -> "Readings":
        """In order of group, and then of time."""
        whole = cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))
        return whole[np.lexsort((whole.ends, whole.groups))]

    def by_group(self) -> list[slice]:
        """Where each group is, if they are in order."""
        edges = np.flatnonzero(np.diff(self.groups, prepend=-1, append=-1)).tolist()
        return list(map(slice, edges[:-1], edges[1:]))


@dataclass
class ColumnReader:
    """Reads one column as the observations of a result. Reading sets the last three attributes."""

    data: SimData
    column: int
    program: Program
    readout: Readout
    is_running: bool = False
    count: int = 0
    remarks: list[str] = field(default_factory=list)

    @property
    def timeline(self) -> Timeline:
        return self.program.timeline

    @property
    def slack(self) -> float:
        return 1e3 * ON_POINT * self.timeline.dt

    @functools.cached_property
    def names(self) -> list[str]:
        """What an option may call this column."""
        table, readout = self.data.table, self.readout
        return [readout.full_name, readout.name, table.header[self.column], *table.titles_of(self.column)]

    def where(self, row: int) -> str:
        return self.data.table.where(row, self.column)

    def read(self, source: int, groups: np.ndarray) -> Readings:
        """In order of group and time. `groups` has that of each row of the table."""
        data, is_flow = self.data, self.readout.kind == "flow"
        times = data.on_axis(self.timeline)
        stated = data.stated_periods(self.timeline) if is_flow else None
        starts, ends = stated or (times.copy(), times)
        rows = np.arange(len(times))
        every = Readings(np.full(len(rows), source), rows, groups, starts, ends, *data.table.bounds(self.column))
        # Of two rows at one time, the filled one is first.
        every = every[np.lexsort((np.isnan(every.least), ends, groups))]
        found = every[~np.isnan(every.least)]
        first, last = data.window(self.timeline)
        is_wanted = (times >= first - self.slack) & (times <= last + self.slack)
        self._refuse_repeats(found[is_wanted[found.rows]])
        if data.as_of is not None:
            self.remarks.append(f"as of {shown(data.as_of)}")
        if self._is_said_to_run:
            if is_flow:
                found = self._differences(found, is_wanted)
            else:
                self.require_accumulating()
        elif is_flow:
            if self._is_said_to_run is None:
                # A few rows of a running total may pass for counts, and all of them for a wave's.
                for judged in (found, found[is_wanted[found.rows]])[: 1 + (not is_wanted.all())]:
                    self._refuse_running(judged)
            found = self._in_periods(every, is_wanted, is_stated=stated is not None)
            if self.period is None:
                (self._refuse_nested if stated else self._refuse_longer)(found)
        found = found[is_wanted[found.rows]]
        if is_flow and self.period is None and data.may_report_weekly and self.readout.formula is None:
            found = self._with_weeks_whole(found)
        self._refuse_outside(found)
        found = self._from_start(found) if is_flow else found
        self.count = len(found)
        return found

    def _differing(self, first: int, second: int) -> str | None:
        """The title of a column of labels in which two rows differ."""
        table = self.data.table
        others = (i for i in range(len(table.header)) if i not in self.data.time_columns and not table.has_counts(i))
        return next((table.header[i] for i in others if table.label(first, i) != table.label(second, i)), None)

    def _refuse_repeats(self, found: Readings) -> None:
        table = self.data.table
        for index in np.flatnonzero((np.diff(found.ends) == 0) & (np.diff(found.groups) == 0))[:1]:
            first, row = found.rows[index : index + 2]
            advice = KEEP_ONE
            if title := self._differing(first, row):
                advice = (
                    f"The rows differ in {title!r}. Make that a dimension of the sim, choose rows with "
                    f"{option(f'where={{{title!r}: value}}')}, or add them up with drop=[{title!r}] and repeated='sum'."
                )
            time = self.timeline.label(found.ends[index])
            raise ValueError(f"{self.where(row)} repeats the time {time} of row {table.lines[first]}. {advice}")

    def _refuse_outside(self, found: Readings) -> None:
        timeline = self.timeline
        is_outside = (found.ends < timeline.start - self.slack) | (found.ends > timeline.stop + self.slack)
        for index in np.flatnonzero(is_outside)[:1]:
            row, time = found.rows[index], timeline.label(found.ends[index])
            if self.data.times.are_instants:
                time = f"{shown(self.data.times.values[row])}, where a sim's dates stand for the ends of their days"
            refuse(
                ValueError(
                    f"{self.where(row)} is at {time}, outside the simulated time, {timeline.label(timeline.start)} to "
                    f"{timeline.label(timeline.stop)}. Move the sim's start or stop, or leave such rows out with "
                    "ss.SimData(..., start=, stop=)."
                )
            )

    def _from_start(self, found: Readings) -> Readings:
        timeline = self.timeline
        # A flow is 0 at the start by definition, so a 0 there says nothing.
        found = found[(found.ends > timeline.start + self.slack) | (found.most != 0)]
        if unknown := int(np.isnan(found.starts).sum()):
            self.remarks.append(
                f"{unknown:,} first value{'s' * (unknown > 1)} left out, as irregular rows do not show when the first "
                "period began (an empty row there would)"
            )
            found = found[~np.isnan(found.starts)]
        is_early = (found.starts < timeline.start - self.slack) | (found.ends <= timeline.start + self.slack)
        for index in np.flatnonzero(is_early)[:1]:
            earlier = timeline.label(min(found.starts[index], found.ends[index] - timeline.dt))
            error = ValueError(
                f"{self.where(found.rows[index])} is the total of {self.readout.name} from {earlier} to "
                f"{timeline.label(found.ends[index])}, which begins outside the simulated time. Set start to {earlier} "
                "or earlier, or leave the row out with ss.SimData(..., start=)."
            )
            refuse(error)
        return found

    @functools.cached_property
    def period(self) -> Any:
        """A length of time, `SINCE_PREVIOUS`, or None."""
        period = self.data.period
        if isinstance(period, Mapping):
            given = {folded(str(name)): each for name, each in period.items()}
            period = next((given[name] for name in map(folded, self.names) if name in given), None)
        if period is None or (isinstance(period, str) and folded(period) == SINCE_PREVIOUS):
            return period and SINCE_PREVIOUS
        if not (length := in_unit(period, self.timeline.unit, "period=")) > 0:
            raise ValueError(f"period= must be a positive length of time, not {length:g}.")
        return length

    def _in_periods(self, every: Readings, is_wanted: np.ndarray, is_stated: bool) -> Readings:
        """The filled rows, each with the start of its period."""
        if self.period not in (None, SINCE_PREVIOUS):
            every.starts[:] = every.ends - self.period
        elif self.period or not is_stated:
            times, firsts = np.unique(every.ends, return_index=True)
            dates = self.data.dates(self.timeline)
            spacing = self.data.spacing(self.timeline, times, None if dates is None else dates[every.rows[firsts]])
            for own in every.by_group():
                every.starts[own] = self._spaced(spacing, every[own], is_wanted)
        return every[~np.isnan(every.least) & is_wanted[every.rows]]

    def _refuse_nested(self, found: Readings) -> None:
        """Refuse weeks beside the months that they are in. Periods of one length may roll."""
        lengths, table = found.ends - found.starts, self.data.table
        is_shared = (np.diff(found.groups) == 0) & (found.starts[1:] < found.ends[:-1] - self.slack)
        for index in np.flatnonzero(is_shared & (abs(np.diff(lengths)) > self.slack))[:1]:
            first, row = found.rows[index : index + 2]
            title = self._differing(first, row) or "column"
            refuse(
                ValueError(
                    f"{self.where(row)} counts some of the same days as row {table.lines[first]}. Keep the rows of one "
                    f"kind of period, with {option(f'where={{{title!r}: value}}')}."
                )
            )

    def _refuse_longer(self, found: Readings) -> None:
        """Refuse periods that only the spacing gave, where a title or a frame's index speaks of others."""
        data, days = self.data, (found.ends - found.starts) * DAYS_IN[self.timeline.unit]
        if data.table.is_resampled and not data.has_alias("date"):
            title = data.table.header[data.time_columns[0]]
            refuse(
                ValueError(
                    f"The times of {data.table.name} could begin their periods, as those of pandas' resample do, or "
                    f"end them. Say which: ss.SimData(..., aliases=dict(first_day={title!r})) or date={title!r}."
                )
            )
        for title in self.names[2:] if (days > 0).any() else ():
            if (length := days_in_title(title)) and length > 1.5 * np.nanmedian(days):
                refuse(
                    ValueError(
                        f"The column {title!r} of {data.table.name} seems to count more days than lie between its "
                        f"rows. Say how many: ss.SimData(..., period=ss.days({length}))."
                    )
                )

    def _with_weeks_whole(self, found: Readings) -> Readings:
        """A weekly report that stands after six daily zeros, as the total of all seven."""
        day = 1 / DAYS_IN[self.timeline.unit]
        reports, partial = weekly_reports(found.starts, found.ends, found.groups, found.most, day)
        if not len(reports):
            return found
        self.remarks.append(f"{len(reports):,} values after six days of 0 read as their weeks' totals")
        if len(partial):
            self.remarks.append(f"{len(partial):,} day{'s' * (len(partial) > 1)} of partial weeks left out")
        found.starts[reports] = found.starts[reports - 6]
        return found[np.delete(np.arange(len(found)), np.append(reports[:, None] - np.arange(1, 7), partial))]

    def _spaced(self, spacing: Spacing, own: Readings, is_wanted: np.ndarray) -> np.ndarray:
        """The starts of one group's periods."""
        starts, is_filled = np.full(len(own), np.nan), ~np.isnan(own.least)
        if not (is_filled & is_wanted[own.rows]).any():
            return starts
        if self.period:
            # Only an empty row before the first value marks a start.
            is_filled[max(is_filled.argmax() - 1, 0)] = True
            starts[is_filled] = spacing.since_previous(own.ends[is_filled])
            return starts
        # What lies outside the window does not decide its spacing, but for the row before it.
        inside = np.flatnonzero(is_wanted[own.rows])
        near = np.arange(max(inside[0] - 1, 0), inside[-1] + 1)
        ends, firsts, codes = np.unique(own.ends[near], return_index=True, return_inverse=True)
        values, rows = ((own.least + own.most) / 2)[near][firsts], own.rows[near][firsts]
        starts[near] = spacing.starts(ends, values, lambda index: self.where(rows[index]))[codes]
        return starts

    @functools.cached_property
    def _is_said_to_run(self) -> bool | None:
        """Whether `cumulative=`, or else the title, calls the column a running total. None if neither says."""
        given = self.data.cumulative
        if isinstance(given, bool):
            return given and self.readout.kind == "flow"
        for name in (name for name in given or () if folded(name) in map(folded, self.names)):
            return bool(given[name])
        return any(map(says_cumulative, self.names[2:])) or None

    def require_accumulating(self) -> None:
        """Running totals are compared with a state as they stand, which is right only if nobody leaves it."""
        counts = {node.data for node in walk(self.readout.parts) if node.op == "count"}
        for disease_index, state in counts if len(counts) == 1 else ():
            leaving = (
                x
                for x in self.program.flows
                if (x.disease_index, x.source) == (disease_index, state) and not x.is_common
            )
            is_left = any(flow.dest not in (state, EVERYONE) and not flow.is_gauge for flow in leaving)
            if is_left and self.readout.name == self.program.diseases[disease_index].states[state]:
                refuse(
                    ValueError(
                        f"{self.where(0)} is a running total, but {self.readout.name} is the number in a "
                        "state that people leave. Match it with the flow into that state, by aliases=; or, if it is no "
                        "running total, give cumulative=False."
                    )
                )

    def _differences(self, found: Readings, is_wanted: np.ndarray) -> Readings:
        """The counts between running totals. Each group's first total is only where its counts begin."""
        self.is_running, title = True, self.data.table.header[self.column]
        if self.period not in (None, SINCE_PREVIOUS):
            refuse(
                ValueError(
                    f"The column {title!r} of {self.data.table.name} holds running totals, whose periods lie between "
                    "its rows, so period= does not apply. Give period= as a dict of the other columns, or leave it out."
                )
            )
        is_inside, is_same = is_wanted[found.rows], np.diff(found.groups) == 0
        found = found[is_inside | np.append(is_inside[1:] & is_same, False)]
        for index in np.flatnonzero(found.most > found.least)[:1]:
            raise ValueError(
                f"{self.where(found.rows[index])} is a suppressed running total, so the counts on both sides of it are "
                f"not known. Leave it out with {option('replace={cell: None}')}, and they are counted together."
            )
        found, is_joined = self._without_newcomers(found)
        falls = np.flatnonzero((np.diff(found.least) < 0) & (np.diff(found.groups) == 0))
        for index in falls[:1] if self.data.corrections is None else ():
            refuse(
                ValueError(
                    f"{self.where(found.rows[index + 1])}: the running total falls from {found.least[index]:,.10g} to "
                    f"{found.least[index + 1]:,.10g}{f', the first of {len(falls):,} falls' * (len(falls) > 1)}. Say "
                    "what a fall means: ss.SimData(..., corrections='earlier') takes it off the counts before it, "
                    "'later' off those after it, and 'missing' leaves out that period."
                )
            )
        parts = [found[:0]]
        for own, is_known in ((found[part], ~is_joined[part]) for part in found.by_group()):
            before, after, counts = differences(own.least, self.data.corrections)
            before, after, counts = (each[is_known[after]] for each in (before, after, counts))
            later = own[after]
            parts.append(Readings(later.source, later.rows, later.groups, own.ends[before], later.ends, counts, counts))
        base = sum(found.least[part.start] for part in found.by_group())
        self.remarks.append(f"differences of running totals, after the first {base:,.10g}")
        if len(falls):
            self.remarks.append(
                f"{len(falls):,} fall{'s' * (len(falls) > 1)}, by corrections={self.data.corrections!r}"
            )
        if len(found) and len(found) == len(found.by_group()):
            refuse(
                ValueError(
                    f"{self.where(found.rows[0])} is a running total with no other to take from it. Add an earlier "
                    "row, even of 0; or, if it counts from the sim's start, give cumulative=False."
                )
            )
        return Readings.joined(parts)

    def _without_newcomers(self, found: Readings) -> tuple[Readings, np.ndarray]:
        """Sums of running totals without the steps that a part makes by joining or leaving, and where those were."""
        is_joined = np.zeros(len(found), bool)
        if self.data.rows_summed is None:
            return found, is_joined
        times, sizes, smallest = self.data.rows_summed
        at, totals = np.searchsorted(times, self.data.times.keys[0][found.rows]), found.least.copy()
        sizes, least = sizes[at], smallest[self.data.table.header[self.column]][at]
        for own in found.by_group():
            steps = np.diff(totals[own])
            is_joined[own][1:] = are_backlogs(steps, np.diff(sizes[own]), least[own][1:])
            totals[own][1:] -= np.cumsum(steps * is_joined[own][1:])
        if is_joined.any():
            self.remarks.append(f"{is_joined.sum():,} left out, where a summed group joins or leaves")
        return replace(found, least=totals, most=totals), is_joined

    def _refuse_running(self, found: Readings) -> None:
        """Refuse a flow that nothing calls a running total, but that looks like one."""
        if len(found) < 2:
            return
        series, table = [found.most[part] for part in found.by_group()], self.data.table
        never_falls = all((np.diff(values) >= 0).all() for values in series) and np.ptp(found.most) > 0
        if never_falls and says_cumulative(table.caption):
            reason = "never falls, under a heading that speaks of running totals"
        elif surprise := surprising_falls(series):
            falls, expected = surprise
            reason = f"keeps rising, with {falls:,} falls where counts of that size would have about {expected:,.0f}"
        else:
            return
        title = table.header[self.column]
        refuse(
            ValueError(
                f"The column {title!r} of {table.name} {reason}, so it could be a running total. Say which: "
                f"ss.SimData(..., cumulative={{{title!r}: True}}) or False. "
                "cumulative=True says it of every flow."
            )
        )
