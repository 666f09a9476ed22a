"""The rows and columns that `where=`, `drop=` and `columns=` keep."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import refuse, unknown
from .bands import standard_title
from .cells import CellType, as_cell, folded, label_of, typed, words
from .contents import Table
from .options import Source, listed, option

# Titles under which numbers name a time or a group, and count nothing.
_KEY = re.compile(
    r"(\w+ )?(year|quarter|month|week|day|date|time|t|season|period|code|id|fips|level|group|region|state|county|"
    r"district|area|from|to|source|target|origin|destination)|(iso|mmwr|epi)(year|week)"
)


def has_labels(table: Table, column: int) -> bool:
    """Whether a column names times or groups, going by its title or else by most of its cells."""
    title, types = table.header[column], table.columns[column].types
    if standard_title(title) or _KEY.fullmatch(words(title)) or not (title or column):
        return True
    return 2 * np.isin(types, (CellType.TEXT, CellType.DATE)).sum() >= (types != CellType.MISSING).sum()


def selected(table: Table, source: Source) -> Table:
    settled = []
    for title, values in source.where.items():
        column = table.column(title)
        found = [_matching(table, column, value) for value in listed(values)]
        for value in (value for value, rows in zip(listed(values), found, strict=True) if not rows.any()):
            raise ValueError(unknown(f"value in the column {title!r} of {table.name}:", value, table.levels(column)))
        table = table.with_rows(np.any([*found, np.zeros(len(table), bool)], 0))
        settled += [column] * (len(found) == 1)
    titles, dropped = list(map(folded, table.header)), set()
    if isinstance(source.drop, Mapping):
        for title, value in ((title, x) for title, values in source.drop.items() for x in listed(values)):
            table = table.with_rows(~_matching(table, table.column(title), value))
    else:
        for value in listed(source.drop):
            dropped.add(name := folded(label_of(as_cell(value))))
            table = table.with_rows(~_labelled(table, value, is_title=name in titles))
    kept = [column for column, title in enumerate(titles) if column not in settled and title not in dropped]
    if source.columns is not None:
        kept = [table.column(title) for title in listed(source.columns)]
    if source.repeated:
        # Rows that a column called totals must not be added to their parts once it is gone.
        table = table.without_totals(set(range(len(titles))) - set(kept))
    return table.with_columns(kept)


def _matching(table: Table, column: int, value: Any) -> np.ndarray:
    """The rows that have a label in any letter case, or a number in any spelling."""
    cell, cells = as_cell(value), table.columns[column]
    name = folded(label_of(cell))
    found = cells.meets(lambda label: folded(label) == name)
    return (
        found | (cells.are(CellType.NUMBER) & (cells.least == cell)[cells.codes])
        if isinstance(cell, int | float)
        else found
    )


def _labelled(table: Table, value: Any, is_title: bool) -> np.ndarray:
    """The rows that have a label. What looks like a count is a label only in a column of labels."""
    is_count = typed(as_cell(value), ".")[0] in (CellType.NUMBER, CellType.UNCLEAR, CellType.SUPPRESSED)
    # A title labels rows only as a matrix has it, in the first column.
    columns = [i for i in range(1 if is_title else len(table.header)) if is_count or not table.is_numbers(i)]
    found = {column: rows for column in columns if (rows := _matching(table, column, value)).any()}
    labelled = {i: rows for i, rows in found.items() if is_title or not is_count or has_labels(table, i)}
    if found and not labelled:
        column, rows = next(iter(found.items()))
        refuse(
            ValueError(
                f"{table.where(int(rows.argmax()), column)}: {value!r} could be a count there, and drop= leaves out "
                f"labels. If it is one, give {option(f'drop={{{table.header[column]!r}: {value!r}}}')}."
            )
        )
    return np.any([*labelled.values(), np.zeros(len(table), bool)], 0)
