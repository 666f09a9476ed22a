"""When a series' counts became known: the day on which they were current, and what they were before."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..model.timeline import is_date
from ..model.units import DAYS_IN
from ..program.program import Program
from ..results.observed import Aligned
from .alignment import align
from .linelist import linelist
from .simdata import SimData
from .tables.dates import DAY
from .vintages import shown

# Each is read as a table of its own, and older ones say little of how counts are revised now.
_MOST_VINTAGES = 16
# From here on, a vintage's number is a label, such as the issue 202004.
_LEAST_LABEL = 1e5


class CaseDelays(NamedTuple):
    """For each case: its group in the data, its delay, and the longest that could have been seen, in days."""

    group: np.ndarray
    delay: np.ndarray
    longest: np.ndarray


class EarlierCounts(NamedTuple):
    """Each `value` is what an `observation` was, so many `days_ago`."""

    observation: np.ndarray
    days_ago: np.ndarray
    value: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[EarlierCounts]) -> EarlierCounts:
        none = cls(np.empty(0, int), np.empty(0), np.empty(0))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))


class ReportHistory:
    """What the tables of one series say of its reporting.

    Attributes:
        tables: The table of each of the series' sources.
    """

    def __init__(self, aligned: Aligned, tables: Sequence[SimData], program: Program) -> None:
        self.aligned, self._program, self._days = aligned, program, DAYS_IN[program.timeline.unit]
        self.tables = [next(x for x in tables if x.table is source.table) for source in aligned.sources]

    def _days_between(self, data: SimData, earlier: np.ndarray) -> np.ndarray:
        """From some times, written as the table's are, to the day on which it was current."""
        when, kind = data.current_on, data.times.kind
        if is_date(when) != (kind == "date") or not (is_date(when) or when < _LEAST_LABEL):
            raise ValueError(
                f"The vintages of {data.table.name}, such as {shown(when)}, are not written as its times are, so they "
                "do not say how long its counts have had to be reported. Write both as dates, or both as numbers."
            )
        if kind == "date":
            return (when.astype("datetime64[D]") - earlier.astype("datetime64[D]")) / DAY
        return (when - earlier) * DAYS_IN.get(kind, self._days)

    @functools.cached_property
    def _current_on(self) -> np.ndarray:
        """For each source, the day on which it was current, in days on the sim's axis."""
        aligned, days = self.aligned, np.zeros(len(self.tables))
        for index in np.unique(aligned.source):
            data, last = self.tables[index], np.flatnonzero(aligned.source == index)[-1]
            waited = self._days_between(data, data.times.values[aligned.rows[last]])
            days[index] = aligned.observed.times[last] * self._days + waited
        return days

    def ages(self, aligned: Aligned) -> tuple[np.ndarray, np.ndarray]:
        """For these observations or later ones: the days since each period ended, and its length in days."""
        ends = aligned.observed.times * self._days
        return np.round(self._current_on[aligned.source] - ends, 3), np.round(ends - aligned.starts * self._days, 3)

    def refuse_early_reports(self) -> None:
        _refuse_early(self.aligned, np.add(*self.ages(self.aligned)))

    def _lists(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For the cases of each line list that have a delay: their observations, their delays and the longest."""
        aligned = self.aligned
        for index, data in enumerate(self.tables):
            if isinstance(data, linelist) and (cases := data.delays_by_row()) is not None:
                own, of_row = np.flatnonzero(aligned.source == index), np.full(len(data.table), -1)
                of_row[aligned.rows[own]] = own
                observations, delays, longest = of_row[cases[0]], *cases[1:]
                yield observations[observations >= 0], delays[observations >= 0], longest[observations >= 0]

    @functools.cached_property
    def cases(self) -> CaseDelays | None:
        """The delays in the line lists, or None if there is none with `reported=`."""
        if not (lists := list(self._lists())):
            return None
        observations, delays, longest = map(np.concatenate, zip(*lists, strict=True))
        return CaseDelays(self.aligned.observed.group[observations], delays, longest)

    def earlier_lists(self, days: int) -> EarlierCounts:
        """The counts of the line lists on each of the last so many days, for periods that were recent then."""
        parts, (ages, lengths) = [], self.ages(self.aligned)
        for observations, delays, longest in self._lists():
            own = np.flatnonzero(np.isin(self.aligned.source, self.aligned.source[observations]) & (ages < 2 * days))
            for ago in range(1, days + 1):
                later = np.bincount(observations[longest - delays < ago], minlength=len(ages))
                begun = own[ages[own] + lengths[own] > ago]
                counts = (self.aligned.observed.values - later)[begun]
                parts.append(EarlierCounts(begun, np.full(len(begun), float(ago)), counts))
        return EarlierCounts.joined(parts)

    @property
    def has_vintages(self) -> bool:
        return any(data.has_vintages for data in self.tables)

    @functools.cached_property
    def earlier_vintages(self) -> EarlierCounts:
        """The counts in the latest vintages before the current one, of the periods and groups that this still has."""
        aligned, parts = self.aligned, []
        places = {key: index for index, key in enumerate(_keys(aligned))}
        for index, data in enumerate(self.tables):
            for earlier in data.earlier_vintages(_MOST_VINTAGES):
                # This column has been judged, and the first few rows of a wave may pass for a running total.
                earlier.cumulative = earlier.cumulative if any(x.is_running for x in aligned.sources) else False
                try:
                    series = align([earlier], self._program, None)
                # A vintage with one row for each group does not show how long its periods are.
                except ValueError:
                    continue
                for then in (each for each in series if each.observed.result == aligned.observed.result):
                    at = np.array([places.get(key, -1) for key in _keys(then)])
                    is_kept = (at >= 0) & (aligned.source[at] == index) & _is_whole(then) & _is_whole(aligned)[at]
                    ago = np.full(len(at), self._days_between(data, np.asarray(earlier.current_on)))
                    _refuse_early(then, self._current_on[index] - ago - then.starts * self._days)
                    parts.append(EarlierCounts(at[is_kept], ago[is_kept], then.observed.values[is_kept]))
        return EarlierCounts.joined(parts)


def _refuse_early(aligned: Aligned, days_since_start: np.ndarray) -> None:
    for index in np.flatnonzero((days_since_start < 1e-3) & (aligned.observed.values > 0))[:1]:
        raise ValueError(
            f"{aligned.where(index)} is a report before its events: its period begins after its vintage. Correct its "
            "date, or its as_of."
        )


def _keys(aligned: Aligned) -> Iterator[tuple[str, float, float]]:
    labels = [aligned.labels[group] for group in aligned.observed.group.tolist()]
    return zip(labels, *(np.round(x, 6).tolist() for x in (aligned.starts, aligned.observed.times)), strict=True)


def _is_whole(aligned: Aligned) -> np.ndarray:
    """Which observations are neither suppressed, nor a total less its parts."""
    is_whole = aligned.observed.most == aligned.observed.values
    is_whole[[total for total, _ in aligned.taken]] = False
    return is_whole
