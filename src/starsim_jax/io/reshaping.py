"""Data with a column for each group or each time, brought to one row for each time and group."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .detection_limits import is_all_censored
from .tables import CellType, Table, TypedColumn, is_total, numbered, option, words
from .tables.bands import band_of, is_range, lower_bounds, refuse_codes, refuse_date, standard_title
from .tables.cells import label_of
from .tables.dates import DAY, BadDateError, read_dates
from .tables.limits import require_cells
from .time_columns import WEEK_EDGES, kind_of
from .times import is_time

ALL = "all"
_BREAK = re.compile(r"[\s_:,(]+")
_YEAR = re.compile(r"(1[5-9]|2[01])\d\d")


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
    labels = [i for i, title in enumerate(header) if standard_title(title) or not table.has_counts(i)]
    free = [i for i, title in enumerate(header) if title and i not in times and not standard_title(title)]
    if by not in (None, "age"):
        if result is None:
            raise ValueError(f"With by={by!r}, say which result the columns count: ss.SimData(..., result=).")
        counts = (i for i in free if i not in labels or is_all_censored(table.columns[i]))
        parts = {i: (result, header[i]) for i in counts if i not in named}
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


def _time_in(title: str) -> tuple[str, str] | None:
    """'w/c 02/03/2020' as its kind of week and its date. A bare time is of the kind 'date'."""
    if is_time(title):
        return "date", title
    match = re.fullmatch(r"(\D+) (\d.*)", title)
    return (kind, match[2]) if match and (kind := kind_of(match[1])) in WEEK_EDGES and is_time(match[2]) else None


def has_times_across(table: Table) -> bool:
    return sum(_time_in(title) is not None for title in table.header) > 1


def _kind_of_times(table: Table, found: dict[int, tuple[str, str]], keys: list[int]) -> str:
    """What the times across the top are, by their own titles, the corner beside them or the words above."""
    named = [kind for kind, _ in found.values()] + [kind_of(table.header[key]) for key in keys]
    if _are_within_weeks(table, [time for _, time in found.values()]):
        # Such words as 'for the week ending 8 March' then speak of the whole table.
        return next((kind for kind in named if kind in (*WEEK_EDGES, "first_day")), "date")
    phrases = re.findall(r"\b(?:w[ce]\b|w [ce]\b|week \w+|(?:iso|mmwr|epi) ?week)", words(table.caption))
    named += [kind_of(table.caption), *map(kind_of, phrases)]
    if re.search(r"\bepi ?week", words(" ".join([table.caption, *(table.header[key] for key in keys)]))):
        return "epiweek"
    return next((kind for kind in named if kind in (*WEEK_EDGES, "week", "mmwr_week", "month", "first_day")), "date")


def _are_within_weeks(table: Table, times: list[str]) -> bool:
    """Whether some of the times are dates less than a week apart."""
    try:
        dates = read_dates(times, table.dayfirst, table.date_format)
    except BadDateError:
        return False
    return bool((np.diff(np.unique(dates)) < 7 * DAY).any())


def with_times_down(table: Table, result: str | None) -> Table | None:
    """With a row for each time, if the table has a column for each. Without `result`, its rows name the series."""
    header = table.header
    found = {i: time for i, title in enumerate(header) if (time := _time_in(title))}
    if len(found) < 2:
        found = {i: ("year", title) for i, title in enumerate(header) if _YEAR.fullmatch(title)}
    if len(found) < 2:
        for first, _ in itertools.pairwise(title for title in header if re.fullmatch(r"[34]\d{4}", title)):
            raise ValueError(
                f"The header of {table.name}: {first} looks like a spreadsheet's number for a date. Format the row as "
                "dates."
            )
        return None
    times, keys = list(found), [i for i in range(len(header)) if i not in found]
    by = "year" if found[times[0]][0] == "year" else _kind_of_times(table, found, keys)
    first_row = table.first_row or TypedColumn.of_values(header)
    titles = first_row.cells[first_row.codes]
    # Where a title is more than its time, its own cell will not serve.
    stamps = {i: titles[i] if label_of(titles[i]) == time else time for i, (_, time) in found.items()}
    # The corner may say what the times are, or what the cells count, and not what is under it.
    renamed = list(header)
    for key in (key for key in keys if kind_of(header[key]) or not header[key]):
        renamed[key] = "age" if any(map(is_range, table.levels(key))) else "group"
    caption = " ".join([table.caption, *(header[key] for key in keys)])
    long = replace(table, header=renamed, caption=caption)
    long = long.stacked({i: (result or "value", stamps[i]) for i in times}, by, keys)
    if result:
        return long
    if len(keys) != 1 or table.has_numbers(keys[0]) or len(table.levels(keys[0])) < len(table):
        raise ValueError(
            f"{table.name} has a column for each time, from {header[times[0]]!r}. Say what its cells count, with "
            "ss.SimData(..., result=name)."
        )
    require_cells(len(long) * len(table), table.name)
    # Each series keeps its own rows, which are empty in the others, so that messages name the right cell.
    names, own = table.labels(keys[0]), np.tile(np.arange(len(table)), len(times))
    cells = TypedColumn.joined([long.columns[2], TypedColumn.of_values([None])])
    columns = [cells.taken(np.where(own == row, np.arange(len(long)), -1)) for row in range(len(table))]
    origins = [[header[i]] * (1 + len(names)) for i in times]
    return replace(long, header=[by, *names], columns=[long.columns[1], *columns], origins=origins)


def in_wider_bands(
    table: Table, times: np.ndarray, keys: np.ndarray, values: list[int], age: int, ages: Sequence[float]
) -> Table:
    """Bands of age summed into those that start at `ages`. A sum is missing if any of its parts is.

    `times` number the rows' times, `keys` tell the rows apart in all but age, and `values` are the columns to sum.
    """
    firsts, codes = numbered(table.columns[age].grouped(str))
    cells, bounds = [table.label(row, age) for row in firsts], sorted(ages)
    banded = [index for index, cell in enumerate(cells) if not is_total(cell)]
    refuse_codes(table.header[age], [cells[i] for i in banded], table.where(0, age))
    found, _ = lower_bounds([cells[i] for i in banded], lambda index: table.where(firsts[banded[index]], age))
    if not found or not set(bounds) <= set(found) or min(found) < bounds[0]:
        raise ValueError(
            f"{table.name} has bands from the ages {sorted(set(found))}, which do not fit into ages={bounds}. Each "
            "group must start where a band does."
        )
    lows = np.full(len(cells), -np.inf)
    lows[banded] = found
    table.merged(numbered(keys, lows[codes])[1], values, "time and age")
    ends = [f"-{high:g}" for high in bounds[1:]] + ["+"]
    labels = [ALL, *(f"{low:g}{end}" for low, end in zip(bounds, ends, strict=True))]
    wider = np.searchsorted(bounds, lows, "right")[codes]
    widths = np.bincount(np.searchsorted(bounds, [-np.inf, *set(found)], "right"))[wider]
    (heads, groups), at_times = numbered(keys, wider), numbered(times, wider)[1]
    is_whole = np.bincount(groups)[groups] == widths
    for row in np.flatnonzero(~is_whole & (np.bincount(at_times)[at_times] % widths == 0))[:1]:
        # Whole sets of bands at this time are split between groups, by a column that is no dimension.
        if len(numbered(lows[codes][at_times == at_times[row]])[0]) == widths[row]:
            raise ValueError(
                f"{table.where(row, age)} cannot be added to the other bands of its time, which differ from it in "
                f"another column. Leave out any column of notes with {option('drop=[title]')}."
            )
    summed = replace(table.with_cells(age, TypedColumn.of_values(labels).taken(wider)), repeated="sum")
    summed = summed.merged(groups, values, "")
    for column in values:
        least, most = (np.where(is_whole[heads], each, np.nan) for each in summed.bounds(column))
        summed = summed.with_cells(column, TypedColumn.of_numbers(least, most))
    return _with_sums_named(summed, table, wider, heads)


def _with_sums_named(summed: Table, table: Table, wider: np.ndarray, heads: np.ndarray) -> Table:
    """Where the bands were columns, a sum is known by the titles of the first and the last."""
    if table.origins is None or table.layers is None:
        return summed
    origins = []
    for band in range(wider.max() + 1):
        first, *_, last = (
            table.origins[layer] for layer in 2 * (np.unique(table.layers[wider == band]).tolist() or [0])
        )
        origins.append([a if a == b else f"{a} + ... + {b}" for a, b in zip(first, last, strict=True)])
    is_by_band = len(np.unique(table.layers)) == len(numbered(table.layers, wider)[0])
    return replace(summed, origins=origins, layers=wider[heads]) if is_by_band else summed


def one_band(table: Table, keys: np.ndarray, age: int) -> Table:
    """Without the column of age, where its one band is everyone. Totals are kept only of what has no bands.

    `keys` tell the rows apart in all but age.
    """
    is_total_row = table.columns[age].meets(ALL.__eq__)
    bands, totals = table.with_rows(~is_total_row), np.full(keys.max() + 1, -1)
    totals[keys[is_total_row]] = np.flatnonzero(is_total_row)
    blank = TypedColumn.of_numbers(np.array([np.nan]))
    for column, cells in enumerate(bands.columns):
        if (cells.types == CellType.MISSING).all():
            own = TypedColumn.joined([table.columns[column], blank]).taken(totals[keys[~is_total_row]])
            bands = bands.with_cells(column, own)
            if bands.origins is not None:
                title = table.titles_of(column)[0]
                origins = [[*titles[:column], title, *titles[column + 1 :]] for titles in bands.origins]
                bands = replace(bands, origins=origins)
    return bands.with_columns(column for column in range(len(table.header)) if column != age)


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
