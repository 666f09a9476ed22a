"""A square matrix from a table, with the labels of its groups."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import refuse
from ..io.tables import CellType, Table, TypedColumn, folded, is_total, marks, numbered, option, read_table, words
from ..io.tables.bands import band_of, is_range, positions, refuse_date
from ..io.tables.coded_totals import margin_of

_ROW_GROUP = re.compile(r"\b(participants?|part|respondent|contactor|ego|from)\b")


def read_matrix(
    source: Any, options: Any, name: str, has_diagonal: bool = True
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Read a square matrix, and the labels of its groups if it has them.

    The table may have a header, a first column of labels, both or neither. Rows are put in the columns' order.
    """
    table = read_table(source, options, keep_index=True)
    if pairs := _as_pairs(table):
        return _from_pairs(pairs)
    if table.repeated:
        raise ValueError(f"repeated= was given, but the {name} is square, with one row for each group.")
    labels, size = None, len(table.header)
    is_bare = all(marks(title) or not (title or has_diagonal) for title in table.header)
    if table.header_line and size == len(table) + 1 and is_bare and not _has_codes(table):
        table = table.without_header()
    elif not (table.has_positional_header and size == len(table)):
        table, labels = _labelled(table, name)
    first = len(table.header) - len(table)
    if not has_diagonal:
        if labels:
            _refuse_margins(table, labels)
        zero, rows = TypedColumn.of_values([0]), np.arange(len(table))
        columns = [
            TypedColumn.joined([cells, zero]).taken(np.where(rows == column - first, -1, rows))
            for column, cells in enumerate(table.columns)
        ]
        table = replace(table, columns=columns)
    return np.column_stack([table.within(column) for column in range(first, len(table.header))]), labels


def _as_pairs(table: Table) -> Table | None:
    """The three columns of a table with a row for each entry, if it is one. A country's name may be beside them."""
    is_long = len(table) > max(len(table.header) + 1, 3)
    varying = [i for i in range(len(table.header)) if table.has_numbers(i) or len(table.levels(i)) > 1]
    for columns in (range(len(table.header)), varying) if len(table) > 3 else ():
        roles = [bool(_ROW_GROUP.search(words(table.header[i]))) for i in columns]
        if roles in ([True, False, False], [False, True, False]):
            return table.with_columns(columns)
    if is_long and len(varying) > 3 and any(roles):
        raise ValueError(
            f"{table.name} seems to have a row for each entry, which takes three columns: two groups and a value. It "
            f"has {table.header}. Choose the rows of one matrix with {option('where={column: value}')}, and any three "
            "columns with columns=."
        )
    return None


def _has_codes(table: Table) -> bool:
    """Whether an empty corner has codes beside and under it, and is not the start of an empty diagonal."""
    codes = table.header[1:]
    if table.header[0] or not all(map(str.isdecimal, codes)):
        return False
    if sorted(set(map(int, codes))) != sorted(table.columns[0].least[table.columns[0].codes]):
        return False
    # Distances are alike down and across too.
    is_empty = all(cells.are(CellType.MISSING)[row] for row, cells in enumerate(table.columns[1:]))
    return not is_empty or any(len(code) > 1 and code[0] == "0" for code in codes)


def _refuse_margins(table: Table, labels: tuple[str, ...]) -> None:
    values = np.nan_to_num([cells.least[cells.codes] for cells in table.columns[-len(labels) :]]).ravel()
    across, down = np.divmod(np.arange(len(values)), len(labels))
    for levels, cells in ((down, across), (across, down)):
        if (entry := margin_of(levels, cells, values)) is not None:
            refuse_margin(table.name, label := labels[levels[entry]], [label])


def refuse_margin(where: str, label: str, drop: Any) -> None:
    refuse(
        ValueError(
            f"{where}: the entries of {label!r} are the sums of all the others, so it is a total, which would count "
            f"twice. Leave it out with {option(f'drop={drop!r}')}."
        )
    )


def _labelled(table: Table, name: str) -> tuple[Table, tuple[str, ...]]:
    table = table.without_totals([0])
    table = table.with_columns(i for i, title in enumerate(table.header) if i == 0 or not is_total(title))
    first = len(table.header) - len(table)
    if first not in (0, 1) or not len(table) or (first == 0 and not table.has_numbers(0)):
        advice = f" Leave others out with {option('drop=[...]')}" + ", skiprows= or last_row=" * bool(table.header_line)
        raise ValueError(
            f"The {name} has {len(table)} rows under the {len(table.header)} columns {table.header} in "
            f"{table.name}. It must be square, apart from a header and a first column of labels.{advice}."
        )
    if first and table.is_numbers(0) and not table.has_numbers(last := len(table)):
        table = table.with_columns([last, *range(last)])
    columns = table.header[first:]
    rows = table.labels(0) if first else columns
    if any(map(is_range, (*rows, *columns))):
        for index, (row, column) in enumerate(zip(rows, columns, strict=True)):
            refuse_date(column, f"The header of {table.name}")
            refuse_date(row, table.where(index, 0))
    for key in (folded, _lower_bound):
        across, down = list(map(key, columns)), list(map(key, rows))
        if set(across) == set(down) and len(set(down)) == len(down):
            row_of = {label: row for row, label in enumerate(down)}
            return table.with_rows(row_of[label] for label in across), tuple(columns)
    for labels, others in ((rows, columns), (columns, rows)):
        if positions(others) == list(range(len(others))) and len(set(map(folded, labels))) == len(labels):
            return table, tuple(labels)
    index = next((i for i, x in enumerate(down) if x not in across or x in down[:i]), 0)
    raise ValueError(
        f"{table.where(index, 0)}: the rows and the columns of the {name} must have the same labels, each once, but "
        f"{rows[index]!r} is repeated or has no column. Correct it, or give {option('replace={label: other}')}."
    )


def _from_pairs(table: Table) -> tuple[np.ndarray, tuple[str, ...]]:
    """A matrix and its labels, from rows of: the group of the person who reports, the contact's, and the value."""
    ends = (0, 1) if _ROW_GROUP.search(words(table.header[0])) else (1, 0)
    table = table.without_totals(ends)
    for end in ends:
        table.require_filled(end)
    cells = TypedColumn.joined([table.columns[end] for end in ends])
    firsts, groups = numbered(cells.grouped(_lower_bound))
    labels, size = tuple(cells.label(cells.codes[row]) for row in firsts), len(firsts)
    entries = groups[: len(table)] * size + groups[len(table) :]
    values, given = table.merged(entries, [2], "two groups").within(2), entries[numbered(entries)[0]]
    if len(given) < size**2:
        row, column = divmod(int(np.setdiff1d(np.arange(len(given) + 1), given)[0]), size)
        raise ValueError(f"{table.name} has no row for {labels[row]!r} with {labels[column]!r}. Add one, even of 0.")
    return values[np.argsort(given)].reshape(size, size), labels


def _lower_bound(label: str) -> Any:
    return band.low if (band := band_of(label)) else folded(label)
