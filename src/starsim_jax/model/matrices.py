"""A square matrix from a table, with the labels of its groups."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .bands import band_of, is_range, refuse_date
from .tables import Table, folded, is_total, option, read_table

_NUMBERED = re.compile(r"(?:[vx]|col(?:umn)? ?)?(\d+)(?:\.0)?", re.IGNORECASE)


def positions(labels: Sequence[Any]) -> list[int] | None:
    """For labels that only count from 0 or 1, in any order, such as V1 and V2: the position that each names."""
    numbers = [int(match[1]) for label in labels if (match := _NUMBERED.fullmatch(str(label)))]
    first = min(numbers, default=0)
    is_counting = first < 2 and sorted(numbers) == list(range(first, first + len(labels)))
    return [number - first for number in numbers] if is_counting else None


def read_matrix(source: Any, options: Any, name: str) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """The table may have a header, a first column of labels, both or neither. Rows are put in the columns' order."""
    table = read_table(source, options, keep_index=True)
    if table.repeated:
        raise ValueError(f"repeated= was given, but the {name} is square, with one row for each group.")
    if table.has_positional_header:
        return _entries(table, 0), None
    if table.header_line and len(table.header) == len(table.rows) + 1 and all(map(table.is_number, table.header)):
        return _entries(table.without_header(), 0), None
    table = table.without_totals([0])
    table = table.with_columns(i for i, title in enumerate(table.header) if i == 0 or not is_total(title))
    first = len(table.header) - len(table.rows)
    if first not in (0, 1) or not table.rows or (first == 0 and not table.header[0]):
        advice = f" If its first row is not row {table.header_line}, give {option('skiprows=...')}."
        raise ValueError(
            f"The {name} has {len(table.rows)} rows under {len(table.header)} columns in {table.name}. It must be "
            f"square, apart from a header and a first column of labels.{advice * bool(table.header_line)}"
        )
    columns = table.header[first:]
    rows = table.text(0) if first else columns
    if any(map(is_range, (*rows, *columns))):
        for index, (row, column) in enumerate(zip(rows, columns, strict=True)):
            refuse_date(column, f"The header of {table.name}")
            refuse_date(row, table.where(index, 0))
    matrix = _entries(table, first)
    for key in (folded, _lower_bound):
        across, down = list(map(key, columns)), list(map(key, rows))
        if set(across) == set(down) and len(set(down)) == len(down):
            return matrix[[down.index(each) for each in across]], tuple(columns)
    for labels, others in ((rows, columns), (columns, rows)):
        if positions(others) == list(range(len(others))) and len(set(map(folded, labels))) == len(labels):
            return matrix, tuple(labels)
    across, down = list(map(_lower_bound, columns)), list(map(_lower_bound, rows))
    row = next((i for i, x in enumerate(down) if x not in across or x in down[:i]), 0)
    raise ValueError(
        f"{table.where(row, 0)}: the rows and the columns of the {name} must have the same labels, each once, but "
        f"{rows[row]!r} is repeated or has no column. Correct it, or give {option('replace={label: other}')}."
    )


def _lower_bound(label: str) -> Any:
    return band.low if (band := band_of(label)) else folded(label)


def _entries(table: Table, first: int) -> np.ndarray:
    return np.column_stack([table.within(column) for column in range(first, len(table.header))])
