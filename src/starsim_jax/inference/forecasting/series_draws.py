"""Draws of one result's observations, by period and group, beside the data that came before."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...results.observed import Aligned
from ..comparison import DataComparison

# The level of a group that is not divided by some dimension.
ALL = "all"


class Cells(NamedTuple):
    """Observations: the group and the period of each, and `values`, whose last axis they are."""

    group: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, aligned: Aligned) -> Cells:
        """The data. A suppressed count is NaN."""
        observed = aligned.observed
        values = np.where(observed.most > observed.values, np.nan, observed.values)
        return cls(np.asarray(observed.group), aligned.starts, np.asarray(observed.times), values)

    def only(self, chosen: np.ndarray) -> Cells:
        return Cells(*(each[..., chosen] for each in self))

    def summed(self, parts: list[list[int]]) -> Cells:
        """The sum of each list of groups, over the periods that all of them have."""
        found = []
        for total, groups in enumerate(parts):
            own = self.only(np.isin(self.group, groups))
            periods = np.round(own.ends, 6) + 1j * np.round(own.starts, 6)
            _, firsts, codes, counts = np.unique(periods, return_index=True, return_inverse=True, return_counts=True)
            sums = np.zeros((*own.values.shape[:-1], len(firsts)))
            np.add.at(sums.T, codes, own.values.T)
            cells = Cells(np.full(len(firsts), total), own.starts[firsts], own.ends[firsts], sums)
            found.append(cells.only(counts == len(groups)))
        return Cells(*(np.concatenate(each, axis=-1) for each in zip(*found, strict=True)))


def members_of(aligned: Aligned) -> list[list[int]]:
    """The model's groups in each of the data's. If the data have no groups, theirs is empty."""
    if (membership := aligned.observed.membership) is None:
        return [[]]
    return [each.tolist() for each in np.split(np.asarray(membership.cells), np.cumsum(membership.sizes)[:-1])]


def _levels(aligned: Aligned, by: list[str]) -> list[list[str]]:
    """From labels such as 'place Leeds, age 0-14'."""
    found = []
    for label in aligned.labels:
        starts = {name: at for name in by if (at := f", {label}".find(f", {name} ")) >= 0}
        ends = {name: min((x - 2 for x in starts.values() if x > at), default=None) for name, at in starts.items()}
        found.append([label[starts[x] + len(x) + 1 : ends[x]] if x in starts else ALL for x in by])
    return found


@dataclass(frozen=True, eq=False)
class SeriesDraws:
    """Draws of one result's observations.

    Attributes:
        result: The result's full name.
        name: Its short name.
        by: The dimensions that the data are by.
        levels: Each group's level of each of those.
        members: The model's groups in each, of `n_cells`. If the data have no groups, there are none.
        adds_up: Whether the groups have a sum, as counts do and ratios do not.
        spacing: For each group, the usual time from one period's end to the next.
        past: The data.
        drawn: The draws, in order of group and time, with `values` shaped (draws, cells).
    """

    result: str
    name: str
    by: list[str]
    levels: list[list[str]]
    members: list[list[int]]
    n_cells: int
    adds_up: bool
    spacing: np.ndarray
    past: Cells
    drawn: Cells

    @classmethod
    def of(cls, comparison: DataComparison, name: str, spacing: np.ndarray, drawn: Cells) -> SeriesDraws:
        aligned, readout = comparison.aligned, comparison.readout
        by = list(dict.fromkeys(name for source in aligned.sources for name in source.by))
        adds_up, levels = readout.formula is None or comparison.is_chance, _levels(aligned, by)
        members, n_cells = members_of(aligned), getattr(aligned.observed.membership, "n_cells", 0)
        return cls(readout.full_name, name, by, levels, members, n_cells, adds_up, spacing, Cells.of(aligned), drawn)

    def title(self, group: int) -> str:
        levels = ", ".join(f"{name} {level}" for name, level in zip(self.by, self.levels[group], strict=True))
        return f"{self.name} ({levels})" if levels else self.name

    def periods_after(self, time: float) -> np.ndarray:
        """For each cell, 1 if it is the first period to end after a time, 2 if the second, and 0 or less if before."""
        # Months differ in length by less than this share of one, and a day is a greater share of a week.
        periods = (self.drawn.ends - time) / self.spacing[self.drawn.group]
        return np.where(periods > 1e-6, np.maximum(np.ceil(periods - 0.1), 1), np.ceil(periods - 0.1)).astype(int)

    def parts_by(self, by: list[str]) -> dict[tuple[str, ...], list[int]]:
        """The groups that make up each combination of these dimensions' levels, with no one counted twice."""
        wholes: dict[tuple[str, ...], list[int]] = {}
        for group in sorted(np.unique(self.drawn.group).tolist(), key=lambda each: len(self.members[each])):
            wholes.setdefault(tuple(self.levels[group][self.by.index(name)] for name in by), []).append(group)
        for key, groups in wholes.items():
            parts, covered = list[int](), set[int]()
            for group in (x for x in groups if not covered.issuperset(self.members[x]) or not parts):
                # A group that overlaps smaller ones stands in for them.
                parts = [x for x in parts if not set(self.members[x]) <= set(self.members[group])] + [group]
                covered.update(self.members[group])
            if sum(len(self.members[each]) for each in parts) > len(covered):
                raise ValueError(f"The groups in the data of {self.name} overlap, so they cannot be added up.")
            wholes[key] = parts
        return dict(sorted(wholes.items(), key=lambda item: min(item[1])))

    def total(self, by: list[str]) -> SeriesDraws:
        """Summed, draw by draw, over every dimension but these."""
        by = [name for name in self.by if name in by]
        if by == self.by:
            return self
        if not self.adds_up:
            raise ValueError(f"{self.name} is a ratio, so its groups have no total. Leave it out, with results=.")
        wholes = self.parts_by(by)
        parts = list(wholes.values())
        drawn = self.drawn.summed(parts)
        if sum(len(parts[group]) for group in drawn.group) < np.isin(self.drawn.group, np.concatenate(parts)).sum():
            raise ValueError(f"The groups of {self.name} are observed over different periods, so they have no total.")
        return replace(
            self,
            by=by,
            levels=list(map(list, wholes)),
            members=[sorted(cell for group in groups for cell in self.members[group]) for groups in parts],
            spacing=self.spacing[[groups[0] for groups in parts]],
            past=self.past.summed(parts),
            drawn=drawn,
        )
