"""One column of data as a series: the period, the group and the value of each observation."""

from dataclasses import dataclass

import numpy as np

from ..errors import refuse
from .cumulative_columns import counts_between, is_said_to_run, refuse_running, require_accumulating
from .flow_periods import from_start, in_periods, refuse_longer, refuse_nested, with_weeks_whole
from .matched_column import MatchedColumn
from .readings import Readings
from .tables import KEEP_ONE, option
from .vintages import shown


@dataclass
class ColumnReader(MatchedColumn):
    """Reads one column as the observations of a result. Reading sets the fields below, and `remarks`."""

    is_running: bool = False
    is_by_spacing: bool = False
    count: int = 0

    def read(self, source: int, groups: np.ndarray) -> Readings:
        """In order of group and time. `groups` has that of each row of the table."""
        data, is_flow = self.data, self.readout.kind == "flow"
        axis = data.on_axis(self.timeline)
        times = axis.row_times()
        stated = axis.stated_periods() if is_flow else None
        starts, ends = stated or (times.copy(), times)
        rows = np.arange(len(times))
        # A cell with no upper limit is judged as one just over its lower.
        least, most = self.cells.least, np.where(np.isinf(self.cells.most), self.cells.least + 1, self.cells.most)
        every = Readings(np.full(len(rows), source), rows, groups, starts, ends, least, most)
        # Of two rows at one time, the filled one is first.
        every = every[np.lexsort((np.isnan(every.least), ends, groups))]
        found = every[~np.isnan(every.least)]
        first, last = data.window(self.timeline)
        is_wanted = (times >= first - self.slack) & (times <= last + self.slack)
        self._refuse_repeats(found[is_wanted[found.rows]])
        if data.as_of is not None:
            self.remarks.append(f"as of {shown(data.as_of)}")
        if is_cumulative := is_said_to_run(self):
            if is_flow:
                self.is_running, found = True, counts_between(self, found, is_wanted)
            else:
                require_accumulating(self)
        elif is_flow:
            if is_cumulative is None:
                # A few rows of a running total may pass for counts, and all of them for a wave's.
                for judged in (found, found[is_wanted[found.rows]])[: 1 + (not is_wanted.all())]:
                    refuse_running(self, judged)
            found = in_periods(self, every, is_wanted, is_stated=stated is not None)
            if self.period is None:
                self.is_by_spacing = stated is None
                (refuse_nested if stated else refuse_longer)(self, found)
        found = found[is_wanted[found.rows]]
        if is_flow and self.period is None and data.may_report_weekly and self.readout.formula is None:
            found = with_weeks_whole(self, found)
        self._refuse_outside(found)
        found = from_start(self, found) if is_flow else found
        self.count = len(found)
        return found

    def _refuse_repeats(self, found: Readings) -> None:
        table = self.data.table
        for index in np.flatnonzero((np.diff(found.ends) == 0) & (np.diff(found.groups) == 0))[:1]:
            first, row = found.rows[index : index + 2]
            advice = KEEP_ONE
            if title := self.differing(first, row):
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
