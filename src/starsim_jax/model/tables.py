"""The one reader of tables: a CSV file as people save it, or a data frame."""

import csv
import datetime as dt
import io
import math
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import checked_options
from ..settings import require_memory

MISSING = {"", "na", "n/a", "nan", "nat", "null", "none", "<na>", "#n/a", "-", "."}
_SPACING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_NUMERIC_DATE = re.compile(r"(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d{2})(?!\d)")
# Bytes held for each byte of a file, once it is Python strings.
_EXPANSION = 40
# In a list, a name may start with a hash.
_COMMENT, _LIST_COMMENT = re.compile("#"), re.compile(r"#+(\s|$)")
_MOST_TITLES = 20


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}(\{thousands}\d{{3}})+)"
    return re.compile(rf"[+-]?({whole}(\{decimal}\d*)?|\{decimal}\d+)([eE][+-]?\d+)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def _tidy_number(cell: str) -> str:
    return _SPACING.sub("", cell.replace("\u2212", "-"))


def _marks(cell: str) -> set[str]:
    """The decimal marks under which a cell is a number."""
    return {mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(_tidy_number(cell))}


def _to_float(cell: str, decimal: str) -> float:
    return float(_tidy_number(cell).replace("," if decimal == "." else ".", "").replace(decimal, "."))


@dataclass(frozen=True)
class Table:
    """Cells as text, with the line that each row came from. `decimal` is None where nothing settles it."""

    name: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    decimal: str | None
    dayfirst: bool | None = None
    has_positional_header: bool = False
    header_line: int = 0

    @property
    def header_is_numbers(self) -> bool:
        return all(map(_marks, self.header))

    def without_header(self) -> "Table":
        return replace(self, rows=[self.header, *self.rows], lines=[self.header_line, *self.lines])

    def where(self, row: int, column: int) -> str:
        return f"{self.name}, row {self.lines[row]}, column {self.header[column]!r}"

    def text(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def is_number(self, cell: str) -> bool:
        return bool(_marks(cell))

    def is_numbers(self, column: int) -> bool:
        return all(_marks(cell) for cell in self.text(column) if cell.lower() not in MISSING)

    def numbers(self, column: int, may_be_empty: bool = True) -> np.ndarray:
        """A column as floats, with NaN for a missing value."""
        remedy = "Correct it, or leave it empty." if may_be_empty else "Correct it."
        return np.array(
            [self._number(cell, row, column, remedy) for row, cell in enumerate(self.text(column))], dtype=float
        )

    def _number(self, cell: str, row: int, column: int, remedy: str) -> float:
        if cell.lower() in MISSING:
            return math.nan
        readings = {_to_float(cell, mark) for mark in _marks(cell) if self.decimal in (None, mark)}
        if len(readings) > 1:
            raise ValueError(
                f"{self.where(row, column)}: {cell!r} could be {min(readings):g} or {max(readings):g}. "
                "Say which with decimal='.' or decimal=','."
            )
        if not readings or not math.isfinite(reading := readings.pop()):
            raise ValueError(f"{self.where(row, column)}: {cell!r} is not a number. {remedy}")
        return reading

    def dates(self, column: int) -> list[dt.datetime]:
        """A column of dates. Whether the day or the month comes first is settled once, for the whole column."""
        cells = self.text(column)
        found = [(row, match) for row, cell in enumerate(cells) if (match := _NUMERIC_DATE.match(cell))]
        dayfirst = self.dayfirst
        if dayfirst is None and any(int(match[1]) > 12 for _, match in found):
            dayfirst = True
        elif dayfirst is None and not any(int(match[2]) > 12 for _, match in found):
            for row, match in found:
                if int(match[1]) != int(match[2]):
                    raise ValueError(
                        f"{self.where(row, column)}: {cells[row]!r} could have the day or the month first. "
                        "Say which with dayfirst=True or dayfirst=False."
                    )
        return [self._date(cell, bool(dayfirst), row, column) for row, cell in enumerate(cells)]

    def _date(self, cell: str, dayfirst: bool, row: int, column: int) -> dt.datetime:
        from dateutil import parser

        try:
            if re.fullmatch(r"\d{4}-\d\d-\d\d(T[\d:.]+)?|\d{8}", cell):
                return dt.datetime.fromisoformat(cell)
            match = _NUMERIC_DATE.match(cell)
            if match and int(match[2 if dayfirst else 1]) > 12:
                raise ValueError
            # Two defaults expose a part that the cell leaves out, which the parser would otherwise make up.
            date, other = (
                parser.parse(cell, dayfirst=dayfirst and bool(match), ignoretz=True, default=default)
                for default in (dt.datetime(2000, 1, 1), dt.datetime(2004, 3, 3))
            )
            if date != other:
                raise ValueError
            # A two-digit year is never in the future: '78' is 1978.
            is_next_century = date.year > dt.date.today().year and str(date.year) not in cell
            return date.replace(year=date.year - 100) if is_next_century else date
        except (ValueError, OverflowError):
            raise ValueError(
                f"{self.where(row, column)}: cannot read {cell!r} as a date like the others. "
                "Write it as year-month-day: 2020-03-16."
            ) from None


@checked_options("the table reader")
def read_table(
    source: Any,
    sep: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str = "utf-8-sig",
    skiprows: int = 0,
    keep_index: bool = False,
    is_header: Callable[[list[str]], bool] | None = None,
) -> Table:
    """A file, a data frame or a dict of columns. The options settle what the contents leave open.

    With `is_header`, the file is a list, whose rows need hold no number and may be split by spaces. If no row passes
    that test, the first stands as the header.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal= must be '.' or ',', not {decimal!r}.")
    if not isinstance(source, str | os.PathLike):
        return _from_memory(source, decimal or ".", dayfirst, keep_index)
    path = Path(source)
    require_memory(path.stat().st_size * _EXPANSION / 8, f"Reading {path.name}", "Keep only the columns needed")
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeError:
        raise ValueError(f"{path.name} is not {encoding} text. Save it as 'CSV UTF-8', or give encoding=.") from None
    if "\0" in text:
        raise ValueError(f"{path.name} is not {encoding} text. Save it as 'CSV UTF-8', or give encoding=.")
    comment = _LIST_COMMENT if is_header else _COMMENT
    candidates = {mark: _split(text, mark, skiprows, comment, path.name) for mark in ([sep] if sep else "\t;|,")}
    spaced = _split(text, " ", skiprows, comment, path.name) if is_header and not sep else []
    sep = max(candidates, key=lambda mark: _fit(candidates[mark]))
    found = candidates[sep] if 2 * _fit(candidates[sep]) >= _fit(spaced) else spaced
    top, end = _list_span(found, is_header, path.name) if is_header else _table_span(found, path.name)
    lines, header, rows = _body(found[top:end], path.name)
    decimal = decimal or _decimal_mark([header, *rows], sep)
    return Table(path.name, header, rows, lines, decimal, dayfirst, header_line=found[top][0])


def _split(text: str, sep: str, skiprows: int, comment: re.Pattern[str], name: str) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, each with its line number."""
    reader = csv.reader(io.StringIO(text), delimiter=sep, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise ValueError(f"{name}, row {reader.line_num}: {error}.") from None
    return [(line, row) for line, row in rows if line > skiprows and any(row) and not comment.match(row[0])]


def _fit(rows: list[tuple[int, list[str]]]) -> int:
    """How many rows a separator splits into the same number of cells."""
    return max(Counter(len(row) for _, row in rows if len(row) > 1).values(), default=0)


def _list_span(rows: list[tuple[int, list[str]]], is_header: Callable[[list[str]], bool], name: str) -> tuple[int, int]:
    """Only a line of several words in one cell can be a note below; anything else may be a row with a cell missing."""
    top = next((i for i, (_, row) in enumerate(rows[:_MOST_TITLES]) if is_header(row)), None)
    top = next((i for i, (_, row) in enumerate(rows) if sum(map(bool, row)) > 1), None) if top is None else top
    if top is None:
        raise ValueError(f"{name} holds no list: it needs rows of at least two cells.")
    end = len(rows)
    while sum(map(bool, rows[end - 1][1])) == 1 and len(rows[end - 1][1][0].split()) > 2:
        end -= 1
    return top, end


def _table_span(rows: list[tuple[int, list[str]]], name: str) -> tuple[int, int]:
    """Where the header is and the rows end, without titles above or notes below."""
    wide = [i for i, (_, row) in enumerate(rows) if sum(map(bool, row)) > 1]
    numeric = [i for i in wide[1:] if any(map(_marks, rows[i][1]))]
    if not numeric:
        raise ValueError(f"{name} holds no table: it needs a header, and rows of at least two cells under it.")
    filled = [sum(map(bool, row)) for _, row in rows]
    # A title has fewer cells than the header under it, which may have an empty corner.
    top = next(i for i in wide if filled[i] >= max(filled[i : numeric[0] + 1]) - 1 and not _is_title(rows, i))
    end = len(rows)
    while filled[end - 1] == 1 and not rows[end - 1][1][0][:1].isdigit() and rows[end - 1][1][0]:
        end -= 1
    return top, end


def _body(rows: list[tuple[int, list[str]]], name: str) -> tuple[list[int], list[str], list[list[str]]]:
    """The header and the rows under it, without empty columns."""
    header, body = rows[0][1], rows[1:]
    for line, row in body:
        if any(row[len(header) :]):
            raise ValueError(
                f"{name}, row {line} has more cells than the header's {len(header)}. Check its separators."
            )
    cells = [(row + [""] * len(header))[: len(header)] for _, row in body]
    used = [i for i, title in enumerate(header) if title or any(row[i] for row in cells)]
    return [line for line, _ in body], [header[i] for i in used], [[row[i] for i in used] for row in cells]


def _is_title(rows: list[tuple[int, list[str]]], index: int) -> bool:
    """Whether the next row has no digits in it, so that it, or one below it, is the header."""
    following = rows[index + 1][1] if index + 1 < len(rows) else []
    titles = [cell for cell in following if cell]
    return len(set(titles) - MISSING) == len(titles) > 1 and not any(
        cell[:1].isdigit() or _marks(cell) for cell in following
    )


def _decimal_mark(rows: list[list[str]], sep: str) -> str | None:
    evidence = Counter(marks.pop() for row in rows for cell in row if len(marks := _marks(cell)) == 1)
    if evidence:
        return evidence.most_common(1)[0][0]
    return "." if sep == "," else None


def _from_memory(source: Any, decimal: str, dayfirst: bool | None, keep_index: bool) -> Table:
    header, columns = (
        (list(source), list(source.values())) if isinstance(source, dict) else _of_frame(source, keep_index)
    )
    if any(np.ndim(column) != 1 or len(column) != len(columns[0]) for column in columns):
        raise ValueError(f"The columns {header} must be lists of one length.")

    def cell(value: Any) -> str:
        return str(value).strip() if isinstance(value, str) or decimal == "." else str(value).replace(".", ",")

    rows = [(i + 1, list(map(cell, row))) for i, row in enumerate(zip(*map(np.asarray, columns), strict=True))]
    rows = [(line, row) for line, row in rows if any(each.lower() not in MISSING for each in row)]
    is_positional = all(type(title) is int for title in header) and header == list(range(len(header)))
    titles, lines = [str(title).strip() for title in header], [line for line, _ in rows]
    return Table("the data", titles, [row for _, row in rows], lines, decimal, dayfirst, is_positional)


def _of_frame(source: Any, keep_index: bool) -> tuple[list[Any], list[Any]]:
    """A data frame's titles and columns. Its index is a column if it has a name or dates, or with `keep_index`."""
    import pandas as pd

    if not isinstance(source, pd.DataFrame | pd.Series):
        raise TypeError(f"Expected a CSV file's path, a data frame or a dict of columns, not {type(source).__name__}.")
    frame = pd.DataFrame(source)
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None:
        frame = frame.rename_axis("date")
    has_labels = keep_index and not any(isinstance(each, pd.RangeIndex) for each in frame.axes)
    if has_labels or any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    return frame.columns.tolist(), [column for _, column in frame.items()]
