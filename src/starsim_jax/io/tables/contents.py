"""A table that has been read: its cells as text, and its columns as numbers or dates."""

import datetime as dt
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...errors import unknown
from .cells import UNCALCULATED, Stored, folded, is_missing, is_total, marks, to_float
from .dates import read_dates
from .options import option


@dataclass(frozen=True)
class Table:
    """`lines` are the rows' numbers in the file. `decimal` is None where nothing settles it.

    `caption` is the text above the header. Once columns have been stacked, `origins` has each row's former titles.
    """

    name: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    decimal: str | None = "."
    dayfirst: bool | None = None
    repeated: str | None = None
    has_positional_header: bool = False
    header_line: int = 0
    caption: str = ""
    origins: list[list[str]] | None = None

    def where(self, row: int, column: int) -> str:
        titles = self.header if self.origins is None else self.origins[row]
        return f"{self.name}, row {self.lines[row]}, column {titles[column]!r}"

    def column(self, title: str) -> int:
        found = [i for i, each in enumerate(self.header) if each == title]
        found = found or [i for i, each in enumerate(self.header) if folded(each) == folded(str(title))]
        if len(found) > 1:
            raise ValueError(f"{self.name} has two columns named {title!r}. Rename or remove one.")
        if not found:
            raise ValueError(unknown(f"column of {self.name}:", title, self.header))
        return found[0]

    def text(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def is_number(self, cell: str) -> bool:
        return bool(marks(cell))

    def is_numbers(self, column: int) -> bool:
        return all(marks(cell) or is_missing(cell) for cell in set(self.text(column)))

    def has_numbers(self, column: int) -> bool:
        return any(map(marks, self.text(column)))

    def require_filled(self, column: int, remedy: str = "Fill it in, or take the row out.") -> None:
        for row in (row for row, cells in enumerate(self.rows) if is_missing(cells[column])):
            raise ValueError(f"{self.where(row, column)} is missing. {remedy}{self.note_advice(row)}")

    def note_advice(self, row: int) -> str:
        """For a row that may be a note, or the start of another table."""
        cells = [cell for cell in self.rows[row] if cell]
        if not (row and self.header_line) or self.origins or (len(cells) > 1 and any(map(marks, cells))):
            return ""
        return f" If the table ends above it, give {option(f'last_row={self.lines[row] - 1}')}."

    def numbers(self, column: int, may_be_empty: bool = True) -> np.ndarray:
        """A column as floats, with NaN for a missing value."""
        if not may_be_empty:
            self.require_filled(column)
        known: dict[str, float] = {}
        for row, cell in enumerate(cells := self.text(column)):
            if cell not in known:
                known[cell] = self._number(row, column, may_be_empty)
        return np.array([known[cell] for cell in cells], dtype=float)

    def within(self, column: int, least: float = 0.0, most: float = math.inf) -> np.ndarray:
        """A column that must be full of numbers in a range."""
        values = self.numbers(column, may_be_empty=False)
        for row in np.flatnonzero((values < least) | (values > most))[:1]:
            wanted = "zero or more" if (least, most) == (0, math.inf) else f"from {least:g} to {most:g}"
            raise ValueError(f"{self.where(row, column)}: {self.rows[row][column]!r} must be a number, {wanted}.")
        return values

    def _number(self, row: int, column: int, may_be_empty: bool) -> float:
        cell = self.rows[row][column]
        if is_missing(cell):
            return math.nan
        readings = {to_float(cell, mark) for mark in marks(cell) if self.decimal in (None, mark)}
        if len(readings) > 1:
            raise ValueError(
                f"{self.where(row, column)}: {cell!r} could be {min(readings):g} or {max(readings):g}. "
                f"Say which with {option('decimal=' + repr('.'))} or decimal=','."
            )
        if readings and math.isfinite(reading := readings.pop()):
            return reading
        if cell == UNCALCULATED:
            advice = ". Open the workbook in a spreadsheet, calculate it, and save it."
        elif marks(cell) and self.decimal not in (None, *marks(cell)):
            other = option(f"decimal={marks(cell)!r}")
            advice = f" with the decimal mark {self.decimal!r}. Correct it, or give {other}."
        else:
            value = "None" if may_be_empty else "number"
            advice = f". Correct it, or say what it stands for: {option(f'replace={{{cell!r}: {value}}}')}"
            advice += " makes it missing, and a number may take the place of None." if may_be_empty else "."
        raise ValueError(f"{self.where(row, column)}: {cell!r} is not a number{advice}{self.note_advice(row)}")

    def dates(self, column: int) -> list[dt.datetime]:
        try:
            return read_dates(self.text(column), self.dayfirst, lambda row: self.where(row, column))
        except ValueError as error:
            rows = (row for row in range(len(self.rows)) if str(error).startswith(self.where(row, column)))
            raise ValueError(f"{error}{self.note_advice(next(rows, 0))}") from None

    def cell(self, value: float) -> str:
        """A number, as this table would write it."""
        return "" if math.isnan(value) else Stored(repr(float(value)).removesuffix(".0")).written(self.decimal)

    def without_header(self) -> "Table":
        return replace(self, rows=[self.header, *self.rows], lines=[self.header_line, *self.lines])

    def with_rows(self, rows: Iterable[int]) -> "Table":
        rows = list(rows)
        origins = self.origins and [self.origins[row] for row in rows]
        return replace(self, rows=[self.rows[i] for i in rows], lines=[self.lines[i] for i in rows], origins=origins)

    def with_columns(self, columns: Iterable[int]) -> "Table":
        columns = list(columns)
        if columns == list(range(len(self.header))):
            return self
        header, *rows = ([row[i] for i in columns] for row in (self.header, *self.rows))
        origins = self.origins and [[titles[i] for i in columns] for titles in self.origins]
        return replace(self, header=header, rows=rows, origins=origins)

    def with_text(self, column: int, cells: Iterable[str]) -> "Table":
        rows = [[*row[:column], cell, *row[column + 1 :]] for row, cell in zip(self.rows, cells, strict=True)]
        return replace(self, rows=rows)

    def without_totals(self, columns: Iterable[int]) -> "Table":
        """Without the rows that one of these columns calls a total, unless it calls every row so."""
        kept = np.ones(len(self.rows), bool)
        for cells in map(self.text, columns):
            totals = set(filter(is_total, set(cells)))
            kept &= [cell not in totals for cell in cells] if totals and totals != set(cells) - {""} else True
        return self if kept.all() else self.with_rows(np.flatnonzero(kept))

    def stacked(self, parts: Mapping[int, tuple[str, str]], by: str, keys: Sequence[int]) -> "Table":
        """From a column for each group to a row for each. `parts` has each column's quantity and group.

        `keys` are repeated in every row, and the new column `by` holds the groups.
        """
        quantities = list(dict.fromkeys(quantity for quantity, _ in parts.values()))
        layers: list[tuple[str, dict[str, int]]] = []
        for column, (quantity, group) in parts.items():
            layer = next((each for name, each in layers if name == group and quantity not in each), None)
            if layer is None:
                layers.append((group, layer := {}))
            layer[quantity] = column
        titles, rows, origins = [self.header[key] for key in keys], [], []
        for group, layer in layers:
            sources = [layer.get(quantity) for quantity in quantities]
            former = [self.header[layer[x]] if x in layer else x for x in quantities]
            origins += [[*titles, self.header[min(layer.values())], *former]] * len(self.rows)
            rows += [[*(x[i] for i in keys), group, *("" if i is None else x[i] for i in sources)] for x in self.rows]
        header = [*titles, by, *quantities]
        return replace(self, header=header, rows=rows, lines=self.lines * len(layers), origins=origins)

    def merged(self, keys: Sequence[Hashable], columns: Sequence[int], what: str) -> "Table":
        """One row for each key, by the rule `repeated`. A sum or a mean with a missing part is missing."""
        groups: dict[Hashable, list[int]] = {}
        for row, key in enumerate(keys):
            groups.setdefault(key, []).append(row)
        if len(groups) == len(self.rows):
            return self
        if self.repeated is None:
            first, second, *_ = next(rows for rows in groups.values() if len(rows) > 1)
            raise ValueError(
                f"{self.name}, row {self.lines[second]}, repeats the {what} of row {self.lines[first]}. {KEEP_ONE}"
            )
        table = self.with_rows(rows[-1 if self.repeated == "last" else 0] for rows in groups.values())
        for column in columns if self.repeated in ("sum", "mean") else ():
            values, combine = self.numbers(column), np.sum if self.repeated == "sum" else np.mean
            table = table.with_text(column, (self.cell(combine(values[rows])) for rows in groups.values()))
        return table


KEEP_ONE = (
    f"Keep one, choose rows with {option('where={column: value}')}, or combine them with "
    f"{option('repeated=' + repr('sum'))}, 'mean', 'first' or 'last'."
)
