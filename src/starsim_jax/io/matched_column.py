"""A column of data, with the result that it was matched to."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..model.timeline import ON_POINT, Timeline
from ..model.units import in_unit
from ..program.program import Program, Readout
from .detection_limits import Censored, censored
from .periods import SINCE_PREVIOUS
from .simdata import SimData
from .tables import folded


@dataclass
class MatchedColumn:
    """A column and its result. `remarks` gathers what is to be said of how it was read."""

    data: SimData
    column: int
    program: Program
    readout: Readout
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

    def _own(self, option: Any) -> Any:
        """This column's part of an option that may be a dict by column."""
        if not isinstance(option, Mapping):
            return option
        given = {folded(str(name)): each for name, each in option.items()}
        return next((given[name] for name in map(folded, self.names) if name in given), None)

    @functools.cached_property
    def cells(self) -> Censored:
        return censored(self.data.table, self.column, self._own(self.data.detection_limit))

    @functools.cached_property
    def period(self) -> Any:
        """A length of time, `SINCE_PREVIOUS`, or None."""
        period = self._own(self.data.period)
        if period is None or (isinstance(period, str) and folded(period) == SINCE_PREVIOUS):
            return period and SINCE_PREVIOUS
        if not (length := in_unit(period, self.timeline.unit, "period=")) > 0:
            raise ValueError(f"period= must be a positive length of time, not {length:g}.")
        return length

    def where(self, row: int) -> str:
        return self.data.table.where(row, self.column)

    def differing(self, first: int, second: int) -> str | None:
        """The title of a column of labels in which two rows differ."""
        table = self.data.table
        others = (i for i in range(len(table.header)) if i not in self.data.time_columns and not table.has_counts(i))
        return next((table.header[i] for i in others if table.label(first, i) != table.label(second, i)), None)
