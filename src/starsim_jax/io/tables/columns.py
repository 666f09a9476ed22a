"""A typed column, which holds each of its distinct cells once."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .cells import Cell, CellType, as_cell, label_of, least_suppressed, typed


def numbered(*keys: Any) -> tuple[np.ndarray, np.ndarray]:
    """The first row with each distinct combination of keys, in the rows' order, and each row's position among those.

    A key is an array of numbers or dates, or a list of anything hashable.
    """
    combined: Any = 0
    for key in keys:
        if not isinstance(key, np.ndarray):
            positions: dict[Hashable, int] = {}
            key = np.array([positions.setdefault(each, len(positions)) for each in key], int)
        levels, codes = np.unique(key, return_inverse=True)
        _, firsts, combined = np.unique(combined * len(levels) + codes, return_index=True, return_inverse=True)
    return np.sort(firsts), np.argsort(np.argsort(firsts))[combined]


@dataclass(frozen=True, eq=False)
class TypedColumn:
    """A column's cells, with the type and the number that each was given when its table was read.

    Attributes:
        cells: The entries as they were written or stored.
        types: Each entry's `CellType`.
        least: Each entry's number, or NaN. For a suppressed count, the least that it could be.
        most: The same, but for a suppressed count the most.
        codes: Each row's entry. Every entry has a row.
        prints_zeros: Whether the column had a 0 when it was read, so that its suppressed counts are not 0.
    """

    cells: np.ndarray
    types: np.ndarray
    least: np.ndarray
    most: np.ndarray
    codes: np.ndarray
    prints_zeros: bool = False

    @classmethod
    def of_cells(cls, cells: Sequence[Cell], decimal: str | None = ".") -> "TypedColumn":
        """With a row for each cell."""
        found = np.fromiter((typed(cell, decimal) for cell in cells), "i1,f8", len(cells))
        types, most = found["f0"].copy(), found["f1"].copy()
        least, suppressed = most.copy(), np.flatnonzero(types == CellType.SUPPRESSED)
        least[suppressed] = [least_suppressed(cells[index]) for index in suppressed.tolist()]
        return cls(np.fromiter(cells, object, len(cells)), types, least, most, np.arange(len(cells)))

    @classmethod
    def of_values(cls, values: Iterable[Any]) -> "TypedColumn":
        """From any values, such as labels or dates."""
        cells = list(map(as_cell, values))
        firsts, codes = numbered(cells)
        return replace(cls.of_cells([cells[row] for row in firsts]), codes=codes)

    @classmethod
    def of_numbers(cls, least: np.ndarray, most: np.ndarray | None = None) -> "TypedColumn":
        """From an array in which NaN is missing. Where `most` is more, the count is known only within the two."""
        firsts, codes = numbered(least) if most is None else numbered(least, most)
        cells = least[firsts]
        most = (cells if most is None else most[firsts]).astype(float)
        conditions = [np.isnan(most), np.isinf(most), most > cells]
        types = np.select(conditions, [CellType.MISSING, CellType.UNCLEAR, CellType.SUPPRESSED], CellType.NUMBER)
        return cls(cells, types.astype(np.int8), cells.astype(float), most, codes)

    @classmethod
    def joined(cls, parts: Sequence["TypedColumn"]) -> "TypedColumn":
        """One under another."""
        starts = np.cumsum([0, *(len(part.cells) for part in parts)])
        kind = None if len({part.cells.dtype for part in parts}) == 1 else object
        column = cls(
            np.concatenate([part.cells for part in parts], dtype=kind),
            np.concatenate([part.types for part in parts]),
            np.concatenate([part.least for part in parts]),
            np.concatenate([part.most for part in parts]),
            np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=False)]),
        )
        return column.with_zeros_noted(any(part.prints_zeros for part in parts))

    def with_zeros_noted(self, elsewhere: bool = False) -> "TypedColumn":
        """Where zeros are printed, here or `elsewhere`, a suppressed count is at least 1."""
        if not (elsewhere or (self.most[self.types == CellType.NUMBER] == 0).any()):
            return self
        least = np.where(self.types == CellType.SUPPRESSED, np.clip(1, self.least, self.most), self.least)
        return replace(self, least=least, prints_zeros=True)

    def taken(self, rows: np.ndarray) -> "TypedColumn":
        """With these rows, and nothing of the others."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        parts = (each[used] for each in (self.cells, self.types, self.least, self.most))
        return TypedColumn(*parts, codes.astype(np.int32), self.prints_zeros)  # type: ignore[call-arg]

    def has(self, *types: CellType) -> bool:
        return bool(np.isin(self.types, types).any())

    def are(self, *types: CellType) -> np.ndarray:
        """Which rows are of one of these types."""
        return np.isin(self.types, types)[self.codes]

    def label(self, entry: int) -> str:
        cell = self.cells[entry]
        if isinstance(cell, str) or self.types[entry] not in (CellType.MISSING, CellType.SUPPRESSED):
            return label_of(cell)
        return "" if self.types[entry] == CellType.MISSING else f"{self.least[entry]:g} to {self.most[entry]:g}"

    @property
    def labels(self) -> list[str]:
        """Each entry as a name."""
        return list(map(self.label, range(len(self.cells))))

    def meets(self, test: Callable[[str], Any]) -> np.ndarray:
        """Which rows have a label that passes a test."""
        return np.array([bool(test(label)) for label in self.labels], bool)[self.codes]

    def grouped(self, key: Callable[[str], Hashable]) -> np.ndarray:
        """A number for each row, which is the same where `key` of their labels is."""
        return numbered(list(map(key, self.labels)))[1][self.codes]
