"""Data by group, brought to one row for each time and group."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from .tables import Table, is_missing, is_total, option
from .tables.bands import band_of, is_range, lower_bounds, refuse_date, standard_title

ALL = "all"
_BREAK = re.compile(r"[\s_:,(]+")


def split_title(title: str) -> tuple[str, str] | None:
    """'Cases 0-4' as its quantity and its band of age, or its total. A bare band has no quantity."""
    for start, end in [(0, 0), *(match.span() for match in _BREAK.finditer(title))]:
        group = title[end:].removesuffix(")") if "(" in title[start:end] else title[end:]
        if is_range(group) or (is_total(group) and (start or len(group.split()) == 1 or "ages" in group.lower())):
            return title[:start], group
    if is_total(title):
        return title.split(maxsplit=1)[-1], ALL
    return None


def in_long_form(table: Table, times: Sequence[int], named: Sequence[int], result: str | None, by: str | None) -> Table:
    """The table with a row for each group, if it has a column for each. `named` are the columns that aliases name."""
    header = table.header
    labels = [i for i, title in enumerate(header) if standard_title(title) or not table.has_numbers(i)]
    free = [i for i, title in enumerate(header) if title and i not in times and not standard_title(title)]
    if by not in (None, "age"):
        if result is None:
            raise ValueError(f"With by={by!r}, say which result the columns count: ss.SimData(..., result=).")
        parts = {i: (result, header[i]) for i in free if i not in (*labels, *named)}
    else:
        parts = _by_age(table, [i for i in free if result or by or i not in named], result, by is not None)
    if not parts:
        if result or by:
            raise ValueError(f"result= and by= are for a column for each group, but {table.name} has {header}.")
        return table
    keys = [i for i in range(len(header)) if i not in parts and (i in times or i in labels)]
    parts = {i: (quantity, ALL if is_total(group) else group) for i, (quantity, group) in parts.items()}
    parts |= {i: (header[i], ALL) for i in range(len(header)) if i not in parts and i not in keys}
    return table.stacked(parts, by or "age", keys)


def _by_age(table: Table, columns: list[int], result: str | None, is_asked: bool) -> dict[int, tuple[str, str]]:
    header, parts = table.header, {}
    for column in columns:
        found = split_title(header[column]) or (("", header[column]) if band_of(header[column]) else None)
        # A title such as cases_0_14 may be the name of a result.
        if found and (is_asked or result or not header[column].isidentifier() or is_total(found[1])):
            parts[column] = (found[0] or result or "", found[1])
    quantities = {quantity for quantity, group in parts.values() if quantity and not is_total(group)}
    if len(quantities) == 1:
        (only,) = quantities
        parts = {i: (quantity or only * is_total(group), group) for i, (quantity, group) in parts.items()}
        parts = {i: (result or x if x.casefold() == only.casefold() else x, y) for i, (x, y) in parts.items()}
        quantities = {result or only}
    elif quantities and result:
        raise ValueError(f"The columns of {table.name} count {' and '.join(sorted(quantities))}. Leave out result=.")
    for column in columns if quantities or result else ():
        refuse_date(header[column], f"The header of {table.name}")
    spellings = {quantity.casefold(): quantity for quantity in quantities}
    return {i: (spellings[x.casefold()], group) for i, (x, group) in parts.items() if x.casefold() in spellings}


def in_wider_bands(table: Table, keys: Sequence[tuple[Any, ...]], values: list[int], age: int, ages: Any) -> Table:
    """Bands of age summed into those that start at `ages`. A sum is missing if any of its parts is.

    `keys` start with the time and tell the rows apart in all but age, and `values` are the columns to sum.
    """
    cells, bounds = table.text(age), sorted(ages)
    banded = [row for row, cell in enumerate(cells) if not is_total(cell)]
    found, _ = lower_bounds([cells[row] for row in banded], lambda index: table.where(banded[index], age))
    if not found or not set(bounds) <= set(found) or min(found) < bounds[0]:
        raise ValueError(
            f"{table.name} has bands from the ages {sorted(set(found))}, which do not fit into ages={bounds}. Each "
            "group must start where a band does."
        )
    lows = dict(zip(banded, found, strict=True))
    table.merged([(key, lows.get(row)) for row, key in enumerate(keys)], values, "time and age")
    ends = [f"-{high:g}" for high in bounds[1:]] + ["+"]
    wider = {low: [f"{x:g}{end}" for x, end in zip(bounds, ends, strict=True) if x <= low][-1] for low in set(found)}
    labels = [wider[lows[row]] if row in lows else ALL for row in range(len(cells))]
    groups = list(zip(keys, labels, strict=True))
    sizes, widths = Counter(groups), Counter([*wider.values(), ALL])
    at_times = Counter((key[0], label) for key, label in groups)
    for row, (key, label) in enumerate(groups):
        if sizes[key, label] < widths[label] and at_times[key[0], label] % widths[label] == 0:
            raise ValueError(
                f"{table.where(row, age)} cannot be added to the other bands of its time, which differ from it in "
                f"another column. Leave out any column of notes with {option('drop=[title]')}."
            )
    for column in values:
        table.numbers(column)
    summed = replace(table.with_text(age, labels), repeated="sum", origins=None).merged(groups, values, "")
    is_whole = [size == widths[label] for (_, label), size in sizes.items()]
    for column in values:
        summed = summed.with_text(column, (x if y else "" for x, y in zip(summed.text(column), is_whole, strict=True)))
    return summed


def one_band(table: Table, times: Sequence[Hashable], age: int) -> Table:
    """Without the column of age, where its one band is everyone. Totals are kept only of what has no bands."""
    others = [column for column in range(len(table.header)) if column != age]
    labels = [column for column in others if not table.has_numbers(column)]
    keys = [(time, *(row[i] for i in labels)) for time, row in zip(times, table.rows, strict=True)]
    bands = table.with_rows(row for row, cells in enumerate(table.rows) if cells[age] != ALL)
    totals = {key: cells for key, cells in zip(keys, table.rows, strict=True) if cells[age] == ALL}
    own = [key for key, cells in zip(keys, table.rows, strict=True) if cells[age] != ALL]
    for column in (column for column in others if all(map(is_missing, bands.text(column)))):
        bands = bands.with_text(column, (totals[key][column] if key in totals else "" for key in own))
    return bands.with_columns(others)


def advice_on_groups(title: str, levels: dict[str, list[str]]) -> str | None:
    """What to do about a column that matches no result, if it seems to be of groups. `levels` are by dimension."""
    if standard_title(title) == "age":
        return "The sim has no ages, so stratify it, or add the bands up with ss.SimData(..., ages=[0])."
    if is_range(title):
        return "If each column is a band of age, say what they count: ss.SimData(..., result=name)."
    if (found := split_title(title)) and not is_total(found[1]):
        return "If each column is a band of age, give ss.SimData(..., by='age')."
    for name in (name for name, each in levels.items() if title.casefold() in each):
        return f"If each column is a level of {name}, give ss.SimData(..., result=name, by={name!r})."
    return None


def advice_on_level(cell: str, levels: Sequence[Any] | None) -> str:
    """What to do about a label that is none of a dimension's. `levels` are those of age, if it is age."""
    if levels is not None and band_of(cell):
        return f"If the data's bands are finer, add them up with ss.SimData(..., ages={list(levels)})."
    return f"Correct it, or give {option(f'replace={{{cell!r}: level}}')} or drop=[{cell!r}]."
