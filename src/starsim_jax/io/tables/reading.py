"""From any source to a `Table`. This is where each cell gets its type."""

import inspect
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import unknown
from ..remembered_calls import IS_LOADING, stand_in
from .archives import unpacked
from .cells import Cell, CellType, as_cell, label_of, marks
from .columns import TypedColumn
from .contents import Table
from .frames import as_written, distinct_values, frame_columns, is_resampled, parquet_frame
from .grid import Grid
from .limits import require_cells
from .selecting import selected
from .sources import OPTIONS, Source, option, table
from .table_bounds import TableBounds, find_table
from .text_files import text_grid
from .workbooks import SUFFIXES, workbook_grid

_OF_LAYOUT = ("sheet", "skiprows", "last_row", "header")


def is_table(given: Any) -> bool:
    """A dict may be a table too, but some calls give it another meaning."""
    return isinstance(given, str | os.PathLike | Source) or hasattr(given, "columns")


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
    if isinstance(source.data, str | os.PathLike):
        found = _of_file(source, is_title, is_list, keep_index)
    else:
        _refuse(source, "the data are not a file", *_OF_LAYOUT, "member")
        found = _of_frame(source.data, "the data", source, keep_index)
    is_filled = np.zeros(len(found), bool)
    for column in found.columns:
        is_filled |= ~column.are(CellType.MISSING)
    columns = [column.with_zeros_noted() for column in found.columns]
    caption = " ".join([found.caption, *(x for x in source.where.values() if isinstance(x, str))]).strip()
    found = replace(found, dayfirst=source.dayfirst, date_format=source.date_format, repeated=source.repeated)
    found = replace(found, columns=columns, caption=caption)
    found = selected(found.with_rows(is_filled), source)
    # A saved file is not to hold the rows and columns that were left out.
    if isinstance(given, str | os.PathLike | Source) or source.where or source.drop or source.columns is not None:
        stand_in(given, found)
    return found


def check_options(options: Mapping[str, Any], owner: type, title: str) -> None:
    """For a call that takes the reader's options beside its own."""
    for name in (name for name in options if name not in OPTIONS):
        known = [*list(inspect.signature(owner).parameters)[:-1], *OPTIONS]
        raise TypeError(unknown(f"option of {title}", name, known))


def _refuse(source: Source, reason: str, *options: str) -> None:
    for name in (name for name in options if getattr(source, name) != getattr(Source, name)):
        raise ValueError(f"{name}= was given, but {reason}.")


def _replacing(source: Source) -> Callable[[Cell], Cell]:
    new = {
        label_of(as_cell(old)): as_cell(value)
        for old, value in source.replace.items()
        if not isinstance(value, Mapping)
    }
    return lambda cell: new.get(label_of(cell), cell) if new else cell


def _decimal_mark(counted: Iterable[tuple[Cell, int]]) -> str | None:
    """The mark that most of the cells need which can be read in only one way."""
    votes: Counter[str] = Counter()
    for cell, count in counted:
        if count and isinstance(cell, str) and ("," in cell or "." in cell):
            votes[marks(cell)] += count
    return None if votes["."] == votes[","] else max(".,", key=votes.__getitem__)


def _of_file(source: Source, is_title: Callable[[str], bool] | None, is_list: bool, keep_index: bool) -> Table:
    if IS_LOADING.get():
        raise ValueError(f"The saved file names another file, {source.data}, where it should hold that table.")
    contents, name, suffix = unpacked(Path(source.data).expanduser(), source.member)
    if suffix in (".parquet", ".pq"):
        _refuse(source, f"{name} is a Parquet file", *_OF_LAYOUT, "sep", "encoding")
        return _of_frame(parquet_frame(contents, name), name, source, keep_index)
    if suffix in SUFFIXES:
        (grid, name), sep = workbook_grid(contents, name, suffix, source), None
    else:
        _refuse(source, f"{name} is not a workbook", "sheet")
        grid, sep = text_grid(contents, name, source)
    grid = grid.mapped(_replacing(source)) if source.replace else grid
    bounds = find_table(grid, name, is_title, is_list, has_header=source.header is True)
    # Where commas part the cells, they are seldom decimal marks too.
    found = _of_grid(grid, bounds, name, source, "." if sep in (",", " ") else None)
    if sep == " ":
        for row in np.flatnonzero(~grid.codes[bounds.body][:, found.positions].all(1))[:1]:
            raise ValueError(f"{name}, row {found.lines[row]}, lacks a cell, and spaces do not show which. Write NA.")
    return found


def _of_grid(grid: Grid, bounds: TableBounds, name: str, source: Source, usual_mark: str | None) -> Table:
    top, header, body, caption = bounds
    codes = grid.codes[body]
    if top is None:
        width = int(np.flatnonzero(codes.any(0)).max()) + 1
        header = [label_of(as_cell(title)) for title in source.header or range(width)]
        if len(header) != width:
            raise ValueError(f"{name} has {width} columns, but {option('header=[...]')} has {len(header)} titles.")
    counts = np.bincount(np.append(codes, grid.codes[top or 0] * (top is not None)), minlength=len(grid.cells))
    decimal = source.decimal or _decimal_mark(zip(grid.cells, counts.tolist(), strict=True)) or usual_mark
    cells = TypedColumn.of_cells(grid.cells, decimal)
    kept = [i for i, title in enumerate(header) if title or codes[:, i].any()]
    return Table(
        name,
        [header[i] for i in kept],
        [cells.taken(codes[:, i]) for i in kept],
        grid.lines[body],
        decimal,
        has_positional_header=source.header is False,
        header_line=0 if top is None else int(grid.lines[top]),
        caption=caption,
        first_row=None if top is None else cells.taken(grid.codes[top, kept]),
        positions=kept,
    )


def _of_frame(data: Any, name: str, source: Source, keep_index: bool) -> Table:
    (titles, given), replaced = frame_columns(data, keep_index), _replacing(source)
    count = len(given[0]) if given else 0
    require_cells(count * len(given), name)
    columns: list[TypedColumn | None] = [None] * len(given)
    others: dict[int, tuple[Sequence[Cell], np.ndarray]] = {}
    for index, column in enumerate(given):
        dtype = getattr(column, "dtype", None)
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf" and not source.replace:
            columns[index] = TypedColumn.of_numbers(as_written(np.asarray(column)))
        else:
            values, codes = distinct_values(column)
            others[index] = [replaced(as_cell(value)) for value in values], codes
    first_row = [replaced(as_cell(title)) for title in titles]
    counted = (pair for cells, codes in others.values() for pair in zip(cells, np.bincount(codes), strict=True))
    decimal = source.decimal or _decimal_mark(counted)
    for index, (cells, codes) in others.items():
        columns[index] = replace(TypedColumn.of_cells(cells, decimal), codes=codes)
    return Table(
        name,
        list(map(label_of, first_row)),
        [column for column in columns if column is not None],
        np.arange(1, count + 1),
        decimal,
        has_positional_header=all(type(title) is int for title in titles) and titles == list(range(len(titles))),
        caption=str(getattr(getattr(data, "columns", None), "name", None) or ""),
        is_resampled=is_resampled(data),
        first_row=TypedColumn.of_cells(first_row, decimal),
        positions=list(range(len(titles))),
    )
