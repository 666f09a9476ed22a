"""`sim.data`: a sim's tables, and what was read from them."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..model.timeline import Timeline
from ..model.units import DAYS_IN
from ..program.names import short_names
from ..program.program import Program
from ..results import plots
from ..results.observed import Aligned
from .alignment import align
from .csv_frames import guarded_frame
from .display import Card, Displayed, number
from .linelist import linelist
from .remembered_calls import stand_in
from .simdata import SimData

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_NAMED_PERIODS = {1.0: "daily", 7.0: "weekly"}
_MOST_NAMES = 4


def read_tables(given: Any) -> tuple[SimData, ...]:
    """What `data=` takes: one table, a list of them, or another sim's data."""
    if isinstance(given, Dataset):
        stand_in(given, given.given)
        return given.given
    if isinstance(given, list | tuple):
        if not given:
            raise ValueError("data= was given an empty list. Give it tables, or leave it out.")
        return tuple(table for each in given for table in read_tables(each))
    return (given if isinstance(given, SimData) else SimData(given),)


class Summary(NamedTuple):
    """What one column gave one result, in words."""

    result: str
    source: str
    span: str
    period: str
    groups: str
    total: str
    remarks: str

    def __str__(self) -> str:
        return f"{self.result}: {'; '.join(filter(None, self[1:]))}"


def summaries(aligned: Sequence[Aligned], program: Program) -> list[Summary]:
    """One for each column of each table that is compared with a result."""
    kinds, timeline, found = {each.full_name: each.kind for each in program.readouts}, program.timeline, []
    short = short_names(kinds)
    for each in aligned:
        observed, is_flow = each.observed, kinds[each.observed.result] == "flow"
        for index in np.unique(each.source):
            source, own = each.sources[index], each.source == index
            titles, groups = source.table.titles_of(source.column), np.unique(observed.group[own])
            starts, ends, least = each.starts[own], observed.times[own], observed.values[own]
            most = observed.most[own]
            amounts = dict.fromkeys(number(x.sum() if is_flow else x.max()) for x in (least, most))
            suppressed = [f"{(most > least).sum():,} suppressed"] * bool((most > least).any())
            is_next = np.diff(observed.group[own]) == 0
            summary = Summary(
                short[observed.result],
                f"{_few([repr(title) for title in titles], 'columns')} in {source.table.name}",
                _span(timeline, starts.min(), ends.max(), is_flow),
                _period(timeline, ends - starts if is_flow else np.diff(ends)[is_next], is_flow),
                _groups([each.labels[group] for group in groups], source.by),
                f"{'total' if is_flow else 'highest'} {' to '.join(amounts)}",
                "; ".join([*suppressed, *source.remarks]),
            )
            found.append(summary)
    return found


def _few(names: list[str], what: str) -> str:
    return ", ".join(names) if len(names) <= _MOST_NAMES else f"{len(names):,} {what}, {names[0]} to {names[-1]},"


def _span(timeline: Timeline, first: float, last: float, is_flow: bool) -> str:
    """A dated flow's span begins with the first day that it counts."""
    day = 1 / DAYS_IN[timeline.unit]
    first += day * bool(is_flow and timeline.origin and last - first >= day and not round(first / day, 6) % 1)
    return " to ".join(dict.fromkeys(map(timeline.label, (first, last))))


def _period(timeline: Timeline, lengths: np.ndarray, is_flow: bool) -> str:
    if not len(lengths):
        return ""
    ends = list(dict.fromkeys(float(f"{x:.4g}") for x in (lengths.min(), lengths.max())))
    days = [round(end * DAYS_IN[timeline.unit], 1) for end in ends]
    if len(ends) == 1 and days[0] in _NAMED_PERIODS:
        return _NAMED_PERIODS[days[0]]
    text = f"{' to '.join(f'{end:g}' for end in ends)} {timeline.unit}{'s' * (ends != [1])}"
    return f"periods of {text}" if is_flow else f"every {text}"


def _groups(labels: list[str], by: tuple[str, ...]) -> str:
    if not by:
        return "everyone"
    if len(by) > 1 or len(labels) > 2 * _MOST_NAMES:
        return f"{len(labels):,} groups by {' and '.join(by)}"
    return f"{by[0]} {', '.join(label.removeprefix(f'{by[0]} ') for label in labels)}"


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Displayed):
    """A sim's data. It prints a line for each series: its source column, span, period, groups and total.

    Attributes:
        given: Each table, as an `ss.SimData`.
    """

    given: tuple[SimData, ...]
    _program: Callable[[], Program]
    # The results that have `reported_after=`.
    _corrected: Callable[[], Container[str]] = tuple

    @property
    def tables(self) -> tuple[SimData, ...]:
        """Each table, with a line list counted in the sim's own groups."""
        return tuple(
            x.in_groups_of(self._program(), self._corrected()) if isinstance(x, linelist) else x for x in self.given
        )

    @property
    def fitted_tables(self) -> tuple[SimData, ...]:
        """The same, without the counts of a line list that are still being reported, unless a fit allows for that."""
        return tuple(x.without_incomplete() if isinstance(x, linelist) else x for x in self.tables)

    def _aligned(self) -> list[Aligned]:
        return align(self.tables, self._program(), reserved=None)

    @property
    def notes(self) -> list[str]:
        """What was left out of the tables as they were read."""
        return [note for table in self.tables for note in table.notes]

    def _unused(self, aligned: Sequence[Aligned]) -> list[str]:
        """A line for each table that has columns which no result took."""
        lines, names = [], [dimension.name for dimension in self._program().dimensions]
        for data in self.tables:
            used = [x.column for each in aligned for x in each.sources if x.table is data.table]
            used += [*data.time_columns, *data.dimension_columns(names).values()]
            if others := [repr(title) for i, title in enumerate(data.table.header) if title and i not in used]:
                lines.append(f"matching no result: {_few(others, 'columns')} in {data.table.name}")
        return lines

    def __repr__(self) -> str:
        try:
            aligned = self._aligned()
        except ValueError as error:
            return "\n".join([*map(repr, self.given), f"These do not line up with the sim. {error}"])
        lines = [*map(str, summaries(aligned, self._program())), *self._unused(aligned)]
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])

    def _card(self) -> Card:
        aligned, rows = self._aligned(), dict[str, Any]()
        for each in summaries(aligned, self._program()):
            name = each.result if each.result not in rows else f"{each.result} ({len(rows) + 1})"
            rows[name] = {field: text for field, text in each._asdict().items() if text and field != "result"}
        return Card(f"Data: {len(rows)} series", self._unused(aligned), rows, self.notes)

    def to_df(self) -> pd.DataFrame:
        """The data as they were read, with a row for each time and group. Several tables are put one under another."""
        import pandas as pd

        frames = [table.to_df() for table in self.tables]
        return frames[0] if len(frames) == 1 else guarded_frame(pd.concat(frames, ignore_index=True))

    def plot(self) -> Figure:
        """Draw each series as it was read, with a colour for each group."""
        return plots.plot_data(self._aligned(), self._program())
