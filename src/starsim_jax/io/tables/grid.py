"""The cells of a file or a frame, before it is known where the table is or what type each has."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .cells import Cell, as_cell, label_of
from .limits import require_cells


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def span(self) -> int:
        """The number of cells up to the last that is filled."""
        return max(index for index, cell in enumerate(self.cells, 1) if cell)


@dataclass(frozen=True, eq=False)
class Grid:
    """Rows of cells. Indexing gives one as labels, by which to judge whether it is a title, data or a note.

    Attributes:
        cells: The distinct cells, of which the first is empty.
        codes: Their positions, shaped (rows, columns).
        lines: Each row's number in the file.
        lengths: How many cells each row had.
    """

    cells: list[Cell]
    codes: np.ndarray
    lines: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of_rows(cls, rows: Iterable[tuple[int, Sequence[Any]]], name: str) -> "Grid":
        """From each row's number and values."""
        positions: dict[Any, int] = defaultdict(itertools.count(1).__next__, {"": 0})
        flat, lines, lengths = array("i"), array("q"), array("q")
        for line, values in rows:
            flat.extend(map(positions.__getitem__, values))
            lines.append(line)
            lengths.append(len(values))
        width = max(lengths, default=0) or 1
        require_cells(len(lines) * width, name)
        codes = np.zeros((len(lines), width), np.int32)
        codes[np.arange(width) < np.array(lengths)[:, None]] = flat
        return cls(list(positions), codes, np.array(lines), np.array(lengths)).mapped(as_cell)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: int) -> Row:
        codes = self.codes[index, : self.lengths[index]].tolist()
        return Row(int(self.lines[index]), [label_of(self.cells[code]) for code in codes])

    def mapped(self, change: Callable[[Any], Cell]) -> "Grid":
        """With each cell changed, and without the rows that are then empty."""
        positions: dict[Cell, int] = {"": 0}
        moved = np.array([positions.setdefault(change(cell), len(positions)) for cell in self.cells], np.int32)
        codes = moved[self.codes]
        return replace(self, cells=list(positions), codes=codes).with_rows(codes.any(1))

    def with_rows(self, is_kept: np.ndarray) -> "Grid":
        if is_kept.all():
            return self
        return Grid(self.cells, self.codes[is_kept], self.lines[is_kept], self.lengths[is_kept])
