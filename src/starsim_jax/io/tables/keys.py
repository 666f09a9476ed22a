"""The columns that tell a table's rows apart, as opposed to those that count something."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .bands import standard_title
from .cells import CellType, folded, words
from .columns import TypedColumn
from .contents import Table
from .dates import is_date

_TIME = re.compile(r"(\w+ )?(year|quarter|month|week|day|date|time|t|season|period)|(iso|mmwr|epi)(year|week)")
# Titles under which numbers name a group, and count nothing.
_GROUP = re.compile(
    r"(\w+ )?(code|id|fips|level|group|region|state|county|district|area|from|to|source|target|origin|destination)"
)


def has_labels(table: Table, column: int) -> bool:
    """Whether a column names times or groups, going by its title or else by most of its cells."""
    title, types = table.header[column], table.columns[column].types
    if (
        standard_title(title)
        or _TIME.fullmatch(words(title))
        or _GROUP.fullmatch(words(title))
        or not (title or column)
    ):
        return True
    return 2 * np.isin(types, (CellType.TEXT, CellType.DATE)).sum() >= (types != CellType.MISSING).sum()


def is_time(table: Table, column: int) -> bool:
    is_titled = _TIME.fullmatch(words(table.header[column]))
    return bool(is_titled or table.columns[column].has(CellType.DATE) or is_date(table.label(0, column)))


def codes_in(cells: TypedColumn) -> bool:
    """Whether a column's numbers each have as many rows, and several, as codes that are crossed with others do."""
    rows = np.bincount(cells.codes)
    return bool(1 < rows.min() == rows.max() and not (cells.least % 1 > 0).any())


@dataclass(frozen=True, eq=False)
class Key:
    """A grouping of rows: each one's number from 0, and how many numbers there are."""

    codes: np.ndarray
    count: int

    @classmethod
    def of(cls, cells: TypedColumn) -> "Key":
        """By label, in any letter case."""
        return cls.numbering(cells.grouped(folded) if cells.has(CellType.TEXT) else cells.codes)

    @classmethod
    def numbering(cls, numbers: np.ndarray) -> "Key":
        """By whole numbers of zero or more."""
        # Counting takes a tenth of the time of sorting.
        if numbers.max(initial=0) > 8 * len(numbers):
            levels, codes = np.unique(numbers, return_inverse=True)
            return cls(codes, len(levels))
        is_used = np.bincount(numbers) > 0
        return cls((is_used.cumsum() - 1)[numbers], int(is_used.sum()))

    @classmethod
    def joint(cls, keys: Iterable["Key"], rows: int) -> "Key":
        return functools.reduce(cls.by, keys, cls(np.zeros(rows, int), 1))

    def by(self, other: "Key") -> "Key":
        """By both."""
        return other if self.count == 1 else self.numbering(self.codes * other.count + other.codes)

    def determines(self, other: "Key") -> bool:
        """Whether rows that are together here are together in the other."""
        return self.count >= other.count and bool((other.codes[self.firsts][self.codes] == other.codes).all())

    @functools.cached_property
    def firsts(self) -> np.ndarray:
        """The first row with each number."""
        firsts = np.full(self.count, len(self.codes))
        np.minimum.at(firsts, self.codes, np.arange(len(self.codes)))
        return firsts

    def in_order(self) -> "Key":
        """Numbered in the order of the rows."""
        return Key(np.argsort(np.argsort(self.firsts))[self.codes], self.count)
