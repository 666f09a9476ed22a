"""The rows and columns that `where=`, `drop=` and `columns=` keep."""

import difflib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import refuse, unknown
from .bands import standard_title
from .cells import CellType, as_cell, folded, label_of, typed
from .coded_totals import without_coded_totals
from .columns import TypedColumn
from .contents import Table
from .keys import codes_in, has_labels, is_time
from .sources import Source, items_in, option


def selected(table: Table, source: Source, is_personal: bool = False) -> Table:
    """If each row `is_personal`, a message does not list the values of a column that tells people apart."""
    for title, codes in source.replace.items():
        table = _decoded(table, title, codes) if isinstance(codes, Mapping) else table
    settled = []
    for title, values in source.where.items():
        column = table.column(title)
        found = [_matching(table, column, value) for value in items_in(values)]
        for value in (value for value, rows in zip(items_in(values), found, strict=True) if not rows.any()):
            kind, levels = f"value in the column {title!r} of {table.name}:", table.levels(column)
            is_private = is_personal and 2 * len(levels) > len(table)
            raise ValueError(f"Unknown {kind} {value!r}." if is_private else unknown(kind, value, levels))
        table = table.with_rows(np.any([*found, np.zeros(len(table), bool)], 0))
        settled += [column] * (len(found) == 1)
    titles, dropped = list(map(folded, table.header)), set()
    if isinstance(source.drop, Mapping):
        for title, value in ((title, x) for title, values in source.drop.items() for x in items_in(values)):
            table = table.with_rows(~_matching(table, table.column(title), value))
    else:
        for value in items_in(source.drop):
            dropped.add(name := folded(label_of(as_cell(value))))
            table = table.with_rows(~_labelled(table, value, is_title=name in titles))
    kept = [column for column, title in enumerate(titles) if column not in settled and title not in dropped]
    if source.columns is not None:
        kept = [table.column(title) for title in items_in(source.columns)]
    if source.repeated:
        # Rows that a column called totals must not be added to their parts once it is gone.
        table = table.without_totals(set(range(len(titles))) - set(kept))
        if source.repeated in ("sum", "mean") and len(table):
            table = _without_sums(table, kept, len({*kept, *settled}) < len(titles), source)
    return table.with_columns(kept)


def _decoded(table: Table, title: Any, codes: Mapping[Any, Any]) -> Table:
    """With new values in one column, for `replace={title: {old: new}}`."""
    column = table.column(title)
    old, rows = table.columns[column], np.arange(len(table))
    for index, code in enumerate(codes):
        rows[_matching(table, column, code)] = len(table) + index
    new = TypedColumn.of_cells(list(map(as_cell, codes.values())), table.decimal)
    return table.with_cells(column, TypedColumn.joined([old, new]).taken(rows).with_zeros_noted())


def _without_sums(table: Table, kept: list[int], has_dropped: bool, source: Source) -> Table:
    """Without the totals under a code or a name in the columns that go, and in those of codes, which are added over."""
    counts = [i for i in kept if table.has_counts(i) and not has_labels(table, i)]
    values = [i for i in counts if not codes_in(table.columns[i])] or counts
    numbers = (i for i in kept if i not in values and table.is_numbers(i) and not standard_title(table.header[i]))
    codes = [i for i in numbers if codes_in(table.columns[i]) and not is_time(table, i)]
    if not (has_dropped or codes):
        return table
    named = {table.column(title): items_in(labels) for title, labels in source.where.items()}
    otherwise = "If it is a group like the others, list them all in where=."
    return without_coded_totals(table, values, set(kept) - {*values, *codes}, named, otherwise)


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


def _refuse_misspelt(table: Table, name: str) -> None:
    """A label may be absent from one week's file, but one that is nearly there is a slip."""
    texts = (table.levels(i)[:2000] for i, cells in enumerate(table.columns) if cells.has(CellType.TEXT))
    known = {folded(label): label for labels in (table.header, *texts) for label in labels}
    for near in difflib.get_close_matches(folded(name), known, 1, cutoff=0.9) if not re.search(r"\d", name) else ():
        refuse(ValueError(f"drop= names {name!r}, which {table.name} does not have. Did you mean {known[near]!r}?"))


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
    if not (found or is_title or is_count):
        _refuse_misspelt(table, label_of(as_cell(value)))
    return np.any([*labelled.values(), np.zeros(len(table), bool)], 0)
