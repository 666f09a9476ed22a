"""A table that has been read: typed columns, which know where in their file each cell was."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...errors import refuse, unknown, use_of_earlier_work
from .cells import UNCALCULATED, CellType, as_cell, folded, is_total, label_of, marks, readings
from .columns import TypedColumn, numbered
from .dates import BadDateError, read_dates, read_ranges
from .lenient_dates import lenient_dates
from .limits import require_cells
from .sources import option

# While a file of format version 1 is opened, the sums to which its release added a zero.
ONCE_MISREAD: ContextVar[list[str] | None] = ContextVar("once misread", default=None)
KEEP_ONE = (
    f"Keep one, choose rows with {option('where={column: value}')}, or combine them with "
    f"{option('repeated=' + repr('sum'))}, 'mean', 'first' or 'last'."
)
_NUMERALS = (CellType.NUMBER, CellType.UNCLEAR)


@dataclass(frozen=True, eq=False)
class Table:
    """Typed columns under their titles.

    Attributes:
        name: What messages call it.
        header: The columns' titles.
        columns: Their cells.
        lines: Each row's number in the file.
        decimal: The decimal mark, or None where nothing settled it.
        dayfirst, date_format, repeated: The options of `ss.table`.
        has_positional_header: Whether the titles are only the columns' positions.
        header_line: The header's number in the file, or 0 if it was not read from one.
        caption: What is said of the whole table: the text above the header, and the labels that `where=` chose.
        is_resampled: Whether its times are a frame's index of bins, other than days, that pandas names by their starts.
        first_row: The header's own cells, which may turn out to be data.
        positions: Each column's position in the file, from 0.
        origins: Once columns have been stacked, the former titles of each layer of rows.
        layers: Each row's layer.
    """

    name: str
    header: list[str]
    columns: list[TypedColumn]
    lines: np.ndarray
    decimal: str | None = "."
    dayfirst: bool | None = None
    date_format: str | None = None
    repeated: str | None = None
    has_positional_header: bool = False
    header_line: int = 0
    caption: str = ""
    is_resampled: bool = False
    first_row: TypedColumn | None = None
    positions: list[int] | None = None
    origins: list[list[str]] | None = None
    layers: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int, column: int) -> str:
        titles = self.header if self.origins is None or self.layers is None else self.origins[self.layers[row]]
        return f"{self.name}, row {self.lines[row]}, column {titles[column]!r}"

    def titles_of(self, column: int) -> list[str]:
        """The titles in the file of what a column holds."""
        if self.origins is None or self.layers is None:
            return [self.header[column]]
        layers = np.unique(self.layers[~self.columns[column].are(CellType.MISSING)])
        return list(dict.fromkeys(self.origins[layer][column] for layer in layers)) or [self.header[column]]

    def column(self, title: Any) -> int:
        """A column by its title or else, given a whole number, by its position in the file."""
        cell = as_cell(title)
        if isinstance(cell, int) and cell in (self.positions or ()) and self._is_header_data:
            return (self.positions or []).index(cell)
        found = [i for i, each in enumerate(self.header) if each == label_of(cell)]
        found = found or [i for i, each in enumerate(self.header) if folded(each) == folded(label_of(cell))]
        if len(found) > 1:
            raise ValueError(f"{self.name} has two columns named {title!r}. Rename or remove one.")
        if not found and isinstance(cell, int) and cell in (self.positions or ()):
            return (self.positions or []).index(cell)
        if not found:
            raise ValueError(unknown(f"column of {self.name}:", title, self.header))
        return found[0]

    @property
    def _is_header_data(self) -> bool:
        """Whether the file's first row is all numbers, and so has no titles to go by."""
        return bool(self.header_line) and all(map(marks, self.header))

    def label(self, row: int, column: int) -> str:
        return self.columns[column].label(self.columns[column].codes[row])

    def row(self, row: int) -> list[str]:
        return [self.label(row, column) for column in range(len(self.header))]

    def labels(self, column: int) -> list[str]:
        """Each row's cell, as a name."""
        return np.array(self.columns[column].labels, object)[self.columns[column].codes].tolist()

    def levels(self, column: int) -> list[str]:
        """The distinct names in a column."""
        return list(dict.fromkeys(self.columns[column].labels))

    def is_numbers(self, column: int) -> bool:
        return not self.columns[column].has(CellType.SUPPRESSED, CellType.DATE, CellType.TEXT)

    def has_numbers(self, column: int) -> bool:
        return self.columns[column].has(*_NUMERALS)

    def has_counts(self, column: int) -> bool:
        """Whether it has numbers, or nothing but suppressed counts."""
        cells = self.columns[column]
        return cells.has(*_NUMERALS) or (cells.has(CellType.SUPPRESSED) and not cells.has(CellType.TEXT))

    def require_filled(self, column: int, remedy: str = "Fill it in, or take the row out.") -> None:
        for row in np.flatnonzero(self.columns[column].are(CellType.MISSING))[:1]:
            raise ValueError(f"{self.where(row, column)} is missing. {remedy}{self.note_advice(row)}")

    def note_advice(self, row: int) -> str:
        """For a row that may be a note, or the start of another table."""
        cells = [cell for cell in self.row(row) if cell]
        is_data = len(cells) > 1 and any(map(marks, cells))
        if not self.header_line or self.lines[row] == self.lines[0] or self.origins or is_data:
            return ""
        return f" If the table ends above it, give {option(f'last_row={self.lines[row] - 1}')}."

    def numbers(self, column: int, may_be_empty: bool = True) -> np.ndarray:
        """A column as floats, with NaN for a missing value."""
        if not may_be_empty:
            self.require_filled(column)
        self._require(column, may_be_empty, CellType.NUMBER)
        return self.columns[column].least[self.columns[column].codes]

    def bounds(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that each cell could be. They differ where a count is suppressed."""
        self._require(column, True, CellType.NUMBER, CellType.SUPPRESSED)
        cells = self.columns[column]
        return cells.least[cells.codes], cells.most[cells.codes]

    def within(self, column: int, least: float = 0.0, most: float = math.inf) -> np.ndarray:
        """A column that must be full of numbers in a range."""
        values = self.numbers(column, may_be_empty=False)
        for row in np.flatnonzero((values < least) | (values > most))[:1]:
            wanted = "zero or more" if (least, most) == (0, math.inf) else f"from {least:g} to {most:g}"
            raise ValueError(f"{self.where(row, column)}: {self.label(row, column)!r} must be a number, {wanted}.")
        return values

    def _require(self, column: int, may_be_empty: bool, *types: CellType) -> None:
        for row in np.flatnonzero(~self.columns[column].are(CellType.MISSING, *types))[:1]:
            cell = self.label(row, column)
            if len(found := readings(cell, self.decimal)) > 1:
                raise ValueError(
                    f"{self.where(row, column)}: {cell!r} could be {min(found):g} or {max(found):g}. "
                    f"Say which with {option('decimal=' + repr('.'))} or decimal=','."
                )
            if cell == UNCALCULATED:
                advice = ". Open the workbook in a spreadsheet, calculate it, and save it."
            elif marks(cell) and not found:
                other = option(f"decimal={marks(cell)!r}")
                advice = f" with the decimal mark {self.decimal!r}. Correct it, or give {other}."
            else:
                value = "None" if may_be_empty else "number"
                advice = f". Correct it, or say what it stands for: {option(f'replace={{{cell!r}: {value}}}')}"
                others = "a number, or a suppressed count such as '<5'," if len(types) > 1 else "a number"
                advice += f" makes it missing, and {others} may take the place of None." if may_be_empty else "."
            raise ValueError(f"{self.where(row, column)}: {cell!r} is not a number{advice}{self.note_advice(row)}")

    def dates(self, column: int) -> np.ndarray:
        """A column as `datetime64`, with NaT for a missing value."""
        try:
            with self._dating(column) as (cells, codes):
                return read_dates(cells, self.dayfirst, self.date_format)[codes]
        except ValueError as error:
            if not use_of_earlier_work():
                raise
            refuse(error)
            return lenient_dates(self.labels(column), self.dayfirst)

    def ranges(self, column: int) -> tuple[np.ndarray, np.ndarray] | None:
        """If a column holds ranges of dates: the instants at which each begins and ends."""
        with self._dating(column) as (cells, codes):
            ends = read_ranges(cells, self.dayfirst, self.date_format)
        return None if ends is None else (ends[0][codes], ends[1][codes])

    @contextmanager
    def _dating(self, column: int) -> Iterator[tuple[list[Any], np.ndarray]]:
        """A column's distinct cells, in the order of its rows, and each row's position among them."""
        own = self.columns[column]
        firsts, codes = numbered(own.codes)
        entries = own.codes[firsts]
        cells = own.cells[entries].astype(object)
        cells[own.types[entries] == CellType.MISSING] = None
        try:
            yield cells.tolist(), codes
        except BadDateError as error:
            row = firsts[error.index]
            raise ValueError(f"{self.where(row, column)}: {error}{self.note_advice(row)}") from None

    def without_header(self) -> "Table":
        """With the header as a row of data too."""
        first = self.first_row or TypedColumn.of_values(self.header)
        columns = [TypedColumn.joined([first.taken(np.array([i])), x]) for i, x in enumerate(self.columns)]
        return replace(self, columns=columns, lines=np.append(self.header_line, self.lines))

    def with_rows(self, rows: Iterable[int] | np.ndarray) -> "Table":
        """With the rows at these positions, or those that a mask marks."""
        rows = rows if isinstance(rows, np.ndarray) else np.fromiter(rows, int)
        if rows.dtype == bool and rows.all():
            return self
        layers = None if self.layers is None else self.layers[rows]
        return replace(self, columns=[x.taken(rows) for x in self.columns], lines=self.lines[rows], layers=layers)

    def with_columns(self, columns: Iterable[int]) -> "Table":
        kept = list(columns)
        if kept == list(range(len(self.header))):
            return self
        return replace(
            self,
            header=[self.header[i] for i in kept],
            columns=[self.columns[i] for i in kept],
            first_row=self.first_row and self.first_row.taken(np.array(kept, int)),
            positions=self.positions and [self.positions[i] for i in kept],
            origins=self.origins and [[titles[i] for i in kept] for titles in self.origins],
        )

    def with_cells(self, column: int, cells: TypedColumn) -> "Table":
        return replace(self, columns=[*self.columns[:column], cells, *self.columns[column + 1 :]])

    def without_totals(self, columns: Iterable[int]) -> "Table":
        """Without the rows that one of these columns calls a total, unless it calls every row so."""
        kept = np.ones(len(self), bool)
        for cells in (self.columns[column] for column in columns if self.columns[column].has(CellType.TEXT)):
            if not all(is_total(label) for label in cells.labels if label):
                kept &= ~cells.meets(is_total)
        return self.with_rows(kept)

    def stacked(self, parts: Mapping[int, tuple[str, Any]], by: str, keys: Sequence[int]) -> "Table":
        """From a column for each group to a row for each. `parts` has each column's quantity and group.

        `keys` are repeated in every row, and the new column `by` holds the groups.
        """
        quantities = list(dict.fromkeys(quantity for quantity, _ in parts.values()))
        by_group: dict[Any, list[dict[str, int]]] = {}
        for column, (quantity, group) in parts.items():
            layer = next((each for each in by_group.setdefault(group, []) if quantity not in each), None)
            if layer is None:
                by_group[group].append(layer := {})
            layer[quantity] = column
        groups, layers = zip(*((group, x) for group, each in by_group.items() for x in each), strict=True)
        require_cells(len(layers) * len(self) * (len(keys) + 1 + len(quantities)), f"{self.name}, in long form,")
        in_layer, rows = np.divmod(np.arange(len(layers) * len(self)), max(len(self), 1))
        blank = TypedColumn.of_numbers(np.full(len(self), np.nan))
        columns = [self.columns[key].taken(rows) for key in keys] + [TypedColumn.of_values(groups).taken(in_layer)]
        for name in quantities:
            columns.append(TypedColumn.joined([self.columns[x[name]] if name in x else blank for x in layers]))
        titles, origins = [self.header[key] for key in keys], []
        for layer in layers:
            former = [self.header[layer[name]] if name in layer else name for name in quantities]
            origins.append([*titles, self.header[min(layer.values())], *former])
        stacked = replace(self, header=[*titles, by, *quantities], columns=columns, lines=self.lines[rows])
        return replace(stacked, first_row=None, positions=None, origins=origins, layers=in_layer)

    def merged(self, keys: Any, columns: Sequence[int], what: str) -> "Table":
        """One row for each key, by the rule `repeated`. A sum or a mean with a missing part is missing.

        Args:
            keys: Each row's key, as an array of numbers or a list.
            columns: The columns of values.
            what: What the keys are, for a message.
        """
        firsts, groups = numbered(keys)
        if len(firsts) == len(self):
            return self
        sizes = np.bincount(groups)
        if self.repeated is None:
            first, second, *_ = self.lines[groups == (sizes > 1).argmax()]
            raise ValueError(f"{self.name}, row {second}, repeats the {what} of row {first}. {KEEP_ONE}")
        if self.repeated == "last":
            np.maximum.at(firsts, groups, np.arange(len(self)))
        table = self.with_rows(firsts)
        for column in columns if self.repeated in ("sum", "mean") else ():
            divisor = sizes if self.repeated == "mean" else 1
            least, most = (np.bincount(groups, each) / divisor for each in self.bounds(column))
            table = table.with_cells(column, TypedColumn.of_numbers(least, most))
            if self.decimal is None and (misread := ONCE_MISREAD.get()) is not None:
                misread += [f"{x:.0f}" for x in least[(least % 1 == 0) & (least != 0) & (abs(least) < 1e16)][:1]]
        return table
