"""From any source to a `Table`, with the options applied."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...calls import IS_LOADING, stand_in
from ...errors import unknown
from .cells import Stored, as_cell, decimal_mark, folded, is_missing
from .contents import Table
from .layout import Row, find_table
from .options import OPTIONS, Source, listed, table
from .text_files import text_rows
from .workbooks import SUFFIXES, workbook_rows


def is_table(given: Any) -> bool:
    """A dict may be a table too, but some calls give it another meaning."""
    return isinstance(given, str | os.PathLike | Source | Table) or hasattr(given, "columns")


def read_table(
    given: Any,
    options: Mapping[str, Any] | None = None,
    is_title: Callable[[str], bool] | None = None,
    is_list: bool = False,
    keep_index: bool = False,
) -> Table:
    """A path, a data frame or a dict of columns, or an `ss.table` of one.

    `is_title` and `is_list` help to find the table in a file. With `keep_index`, a frame's index is a column.
    """
    source = table(given, **(options or {}))
    if isinstance(source.data, Table):
        return source.data
    found = _selected(_read(source, is_title, is_list, keep_index), source)
    # A saved file is not to hold the rows and columns that were left out.
    if isinstance(given, str | os.PathLike | Source) or source.where or source.drop or source.columns is not None:
        stand_in(given, found)
    return found


def check_options(options: Mapping[str, Any], owner: type, title: str) -> None:
    """For a call that takes the reader's options beside its own."""
    for name in (name for name in options if name not in OPTIONS):
        known = [*list(inspect.signature(owner).parameters)[:-1], *OPTIONS]
        raise TypeError(unknown(f"option of {title}", name, known))


def _read(source: Source, is_title: Callable[[str], bool] | None, is_list: bool, keep_index: bool) -> Table:
    usual = None
    if isinstance(source.data, str | os.PathLike):
        if IS_LOADING.get():
            raise ValueError(f"The saved file names another file, {source.data}, where it should hold that table.")
        path = Path(source.data).expanduser()
        if path.suffix.lower() in SUFFIXES:
            (rows, name), sep = workbook_rows(path, source), None
        else:
            _refuse(source, f"{path.name} is not a workbook", "sheet")
            (rows, sep), name = text_rows(path, source), path.name
        rows = [Row(row.line, _replaced(row.cells, source)) for row in rows] if source.replace else rows
        found = find_table([row for row in rows if any(row.cells)], name, is_title, is_list)
        # Where commas part the cells, they are seldom decimal marks too.
        usual = "." if sep in (",", " ") else None
        for row in (row for row, cells in enumerate(found.rows) if sep == " " and not all(cells)):
            raise ValueError(f"{name}, row {found.lines[row]}, lacks a cell, and spaces do not show which. Write NA.")
    else:
        _refuse(source, "the data are not a file", "sheet", "skiprows", "last_row")
        found = _from_memory(source, keep_index)
    found = found.with_rows(row for row, cells in enumerate(found.rows) if not all(map(is_missing, cells)))
    decimal = source.decimal or decimal_mark(cell for row in (found.header, *found.rows) for cell in row) or usual
    header, *body = (
        [cell.written(decimal) if isinstance(cell, Stored) else cell for cell in row]
        for row in (found.header, *found.rows)
    )
    return replace(found, header=header, rows=body, decimal=decimal, dayfirst=source.dayfirst, repeated=source.repeated)


def _refuse(source: Source, reason: str, *options: str) -> None:
    for name in (name for name in options if getattr(source, name) != getattr(Source, name)):
        raise ValueError(f"{name}= was given, but {reason}.")


def _replaced(cells: list[str], source: Source) -> list[str]:
    if not source.replace:
        return cells
    new = {as_cell(old): as_cell(value) for old, value in source.replace.items()}
    return [new.get(cell, cell) for cell in cells]


def _selected(found: Table, source: Source) -> Table:
    """The rows and columns that `where`, `drop` and `columns` keep."""

    def spellings(values: Any) -> set[str]:
        return {folded(as_cell(value)) for value in listed(values)}

    settled = []
    for title, values in source.where.items():
        column, wanted = found.column(title), spellings(values)
        cells = found.text(column)
        for value in sorted(wanted - set(map(folded, cells)))[:1]:
            raise ValueError(unknown(f"value in the column {title!r} of {found.name}:", value, cells))
        found = found.with_rows(row for row, cell in enumerate(cells) if folded(cell) in wanted)
        settled += [column] * (len(wanted) == 1)
    dropped, titles = spellings(source.drop), list(map(folded, found.header))
    # A title labels rows only as a matrix has it, in the first column. Elsewhere, 2019 may be a count.
    labels = dropped - set(titles)
    if dropped:
        rows = ([folded(cell) for cell in cells] for cells in found.rows)
        found = found.with_rows(i for i, x in enumerate(rows) if x[0] not in dropped and labels.isdisjoint(x))
    kept = [column for column, title in enumerate(titles) if column not in settled and title not in dropped]
    if source.columns is not None:
        kept = [found.column(as_cell(title)) for title in listed(source.columns)]
    if source.repeated:
        # Rows that a column called totals must not be added to their parts once it is gone.
        found = found.without_totals(set(range(len(titles))) - set(kept))
    return found.with_columns(kept)


def _from_memory(source: Source, keep_index: bool) -> Table:
    data = source.data
    header, columns = (list(data), list(data.values())) if isinstance(data, Mapping) else _of_frame(data, keep_index)
    if any(np.ndim(column) != 1 or len(column) != len(columns[0]) for column in columns):
        raise ValueError(f"The columns {header} must be lists of one length.")
    # A list that mixes text and numbers would become all text in an array.
    values = (column if isinstance(column, list | tuple) else np.asarray(column) for column in columns)
    rows = [_replaced(list(map(as_cell, row)), source) for row in zip(*values, strict=True)]
    is_positional = all(type(title) is int for title in header) and header == list(range(len(header)))
    titles = _replaced(list(map(as_cell, header)), source)
    return Table("the data", titles, rows, list(range(1, len(rows) + 1)), has_positional_header=is_positional)


def _of_frame(source: Any, keep_index: bool) -> tuple[list[Any], list[Any]]:
    """A data frame's titles and columns. Its index is a column if it has a name or dates, or with `keep_index`."""
    import pandas as pd

    if not isinstance(source, pd.DataFrame | pd.Series):
        raise TypeError(f"Expected a file's path, a data frame or a dict of columns, not {type(source).__name__}.")
    frame = pd.DataFrame(source)
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None:
        frame = frame.rename_axis("date")
    has_labels = keep_index and not isinstance(frame.index, pd.RangeIndex)
    if has_labels or any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    return frame.columns.tolist(), [column for _, column in frame.items()]
