"""The rows of a line list: the columns that are used, and each case's days."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .tables import CellType, Source, Table, TypedColumn, camel_words, folded, option, read_table, words
from .tables.bands import standard_title
from .tables.cells import as_cell, label_of
from .tables.dates import is_date
from .tables.selecting import selected
from .tables.sources import items_in
from .time_columns import holds_dates, is_other_date, kind_of

_UNKNOWN = re.compile(r"unknown|unk|missing|unspecified|not (known|stated|recorded|reported|available)|[-?]+")
_COUNTS = re.compile(r"n|counts?|freq(uency)?|(n |new |number of )?(cases|deaths)|case counts?")
_USUAL_TITLE = re.compile(r"(case |patient )?id|name|onset|reported|district|region|outcome")
# Numbers from here on are a spreadsheet's dates, or dates without their dashes.
_MOST_DAYS = 20_000
_MOST_BLANK, _FEW = 0.25, 5


@dataclass(frozen=True, eq=False)
class CaseGroups:
    """A column that puts cases into groups, and what `where=` and `drop=` did to it.

    Attributes:
        column: Its position.
        dimension: The dimension that it is, if that was said.
        is_chosen: Whether `where=` names its labels.
        dropped: The labels that `drop=` names.
        emptied: The labels that lost all their rows, if no label lost only some.
    """

    column: int
    dimension: str | None
    is_chosen: bool
    dropped: TypedColumn
    emptied: TypedColumn


@dataclass(frozen=True, eq=False)
class Cases:
    """All that is kept of a line list, in memory and in a saved file. `date` and `reported` are columns of `table`."""

    table: Table
    date: int
    reported: int | None
    groups: list[CaseGroups]


def is_age_title(title: str) -> bool:
    return standard_title(title) == "age" or "age" in camel_words(title).split()


def blank_entries(cells: TypedColumn) -> np.ndarray:
    """Which of a column's entries are empty, or say that the value is not known."""
    is_blank, texts = cells.types == CellType.MISSING, np.flatnonzero(cells.types == CellType.TEXT)
    is_blank[texts] = [bool(_UNKNOWN.fullmatch(folded(cell))) for cell in cells.cells[texts]]
    return is_blank


def read_cases(source: Source, date: Any, reported: Any, by: Any) -> Cases:
    if source.repeated:
        raise ValueError("repeated= is for tables of counts. In a line list, every row is a case.")
    wanted = list(by.items()) if isinstance(by, Mapping) else [(None, title) for title in items_in(by)]
    named = {folded(x) for x in (date, reported, *source.where, *(x for _, x in wanted)) if isinstance(x, str)}

    def is_title(cell: str) -> bool:
        is_usual = _USUAL_TITLE.fullmatch(words(cell)) or kind_of(cell) or standard_title(cell)
        return bool(folded(cell) in named or is_usual or is_other_date(cell))

    whole = read_table(replace(source, where={}, drop=None, columns=None), None, is_title, is_list=True)
    # Files that were joined repeat the header.
    whole = whole.with_rows(~_repeats_header(whole))
    for title in filter(is_date, whole.header if whole.header_line else ()):
        raise ValueError(
            f"{whole.name}, row {whole.header_line}, has the date {title!r}, so it seems to be a case and not the "
            f"header. Add a header, or give {option('header=[title, ...]')}."
        )
    chosen = selected(whole, source, is_personal=True)
    if not len(chosen):
        raise ValueError(f"{whole.name} has no rows{' that where= and drop= keep' * bool(len(whole))}.")
    reports = None if reported is None else whole.column(reported)
    dates = _date_column(chosen, whole, reports) if date is None else whole.column(date)
    if dates == reports:
        raise ValueError(
            f"date= and reported= are both {whole.header[dates]!r}. To count by the date of report, give date= alone."
        )
    _refuse_days_of_months(chosen, whole, dates)
    columns = [whole.column(title) for _, title in wanted]
    used = [dates, *([] if reports is None else [reports]), *columns]
    for column in (column for column in columns if used.count(column) > 1):
        raise ValueError(f"by= has the column {whole.header[column]!r}, which is already in use. Give it once.")
    _refuse_counts(chosen, [whole.header[column] for column in used])
    is_kept, groups = np.isin(whole.lines, chosen.lines), []
    for (name, _), column in zip(wanted, columns, strict=True):
        is_age = name == "age" or (name is None and is_age_title(whole.header[column]))
        if is_age:
            _require_years(chosen, whole.header[column])
        is_chosen = column in map(whole.column, source.where)
        drop = source.drop
        if isinstance(drop, Mapping):
            drop = [x for title, values in drop.items() if whole.column(title) == column for x in items_in(values)]
        else:
            drop = [x for x in items_in(drop) if not _is_elsewhere(whole, column, x)]
        emptied = _emptied(whole.columns[column], is_kept, is_age and not is_chosen)
        groups.append(CaseGroups(used.index(column), name, is_chosen, TypedColumn.of_cells(_cells(drop)), emptied))
    table = replace(whole.with_columns(used).with_rows(is_kept), caption="", first_row=None)
    return Cases(table, 0, None if reports is None else 1, groups)


def _cells(values: Any) -> list[Any]:
    return [as_cell(value) for value in items_in(values)]


def _is_elsewhere(table: Table, column: int, value: Any) -> bool:
    """Whether a label is in other columns only, as a person's name is."""
    label = folded(label_of(as_cell(value)))
    found = [i for i, cells in enumerate(table.columns) if label in map(folded, cells.labels)]
    return bool(found) and column not in found


def _repeats_header(table: Table) -> np.ndarray:
    is_repeat = np.full(len(table), bool(table.header_line))
    for title, cells in zip(table.header, table.columns, strict=True):
        if is_repeat.any():
            is_repeat &= (cells.cells.astype(object) == title)[cells.codes]
    return is_repeat


def _date_column(chosen: Table, whole: Table, reports: int | None) -> int:
    taken = None if reports is None else whole.header[reports]
    free = {i: x for i, x in enumerate(chosen.header) if x != taken and not re.search(r"birth|\bdob\b", words(x))}
    found = [
        title
        for column, title in free.items()
        if holds_dates(chosen, column) or (is_other_date(title) and (chosen.columns[column].least >= _MOST_DAYS).any())
    ]
    found = found or [title for title in free.values() if kind_of(title) == "day"]
    if len(found) != 1:
        has = f"dates under {' and '.join(map(repr, found))}" if found else f"no dates of cases among {chosen.header}"
        example = repr(found[0]) if found else "column"
        raise ValueError(f"{whole.name} has {has}. Say which column to count by: ss.linelist(..., date={example}).")
    return whole.column(found[0])


def _refuse_days_of_months(chosen: Table, whole: Table, dates: int) -> None:
    if whole.is_numbers(dates) and not (whole.columns[dates].least > 31).any():
        for title in (title for title in chosen.header if "month" in words(title).split() and not is_age_title(title)):
            raise ValueError(
                f"{whole.where(0, dates)} could be a day of the month under {title!r}. Write each date in one cell or, "
                f"if the days count from the sim's start, give {option(f'drop=[{title!r}]')}."
            )


def _refuse_counts(table: Table, used: list[str]) -> None:
    for column, title in enumerate(table.header):
        if title not in used and _COUNTS.fullmatch(words(title)) and table.is_numbers(column):
            numbers = table.columns[column].least[table.columns[column].codes]
            is_serial = words(title) == "n" and (np.diff(numbers) > 0).all()
            for row in () if is_serial else np.flatnonzero(numbers > 1)[:1]:
                raise ValueError(
                    f"{table.where(row, column)} is {numbers[row]:g}, so a row may be several cases. Read a table of "
                    f"counts with ss.SimData or, if each row is one case, give {option(f'drop=[{title!r}]')}."
                )


def _require_years(table: Table, title: str) -> None:
    remedy = "Give by= a column of ages in years"
    if re.search(r"\b(month|week|day)s?\b", words(title)):
        raise ValueError(f"The ages in {table.name}, column {title!r}, seem not to be in years. {remedy}.")
    for column, other in enumerate(table.header):
        if re.fullmatch(r"age ?units?", words(other)) and "year" not in words(title):
            for row in np.flatnonzero(table.columns[column].meets(lambda x: x[:1].lower() in ("m", "w", "d")))[:1]:
                raise ValueError(
                    f"{table.where(row, column)} says that the age is in {table.label(row, column)!r}. {remedy} or, if "
                    f"{title!r} is one, give {option(f'drop=[{other!r}]')}."
                )


def _emptied(cells: TypedColumn, is_kept: np.ndarray, is_scale: bool) -> TypedColumn:
    """The labels of the rows that were left out, if that parted the labels in two, as a province does its districts.

    Numbers on a scale are parted only if none of those left out lies among the rest.
    """
    none = TypedColumn.of_cells([])
    if is_kept.all():
        return none
    is_filled = ~blank_entries(cells)[cells.codes]
    kept, gone = (np.unique(cells.codes[is_filled & rows]) for rows in (is_kept, ~is_kept))
    kept_numbers = cells.least[kept][cells.types[kept] == CellType.NUMBER]
    if is_scale and len(kept_numbers):
        is_mixed = ((cells.least[gone] >= kept_numbers.min()) & (cells.least[gone] <= kept_numbers.max())).any()
        if is_mixed:
            return none
    return none if np.isin(gone, kept).any() else TypedColumn.of_cells(_cells(cells.cells[gone].tolist()))


def days_in(table: Table, column: int) -> tuple[np.ndarray, bool | None]:
    """Each row's day, or NaN; and whether they are dates, counted from 1970, or None if all are missing."""
    cells, days = table.columns[column], np.full(len(table), np.nan)
    is_filled = ~blank_entries(cells)[cells.codes]
    if not is_filled.any():
        return days, None
    filled = table.with_columns([column]).with_rows(is_filled)
    own = filled.columns[0]
    if own.has(CellType.DATE, CellType.TEXT) or table.date_format or (own.least >= _MOST_DAYS).all():
        days[is_filled] = filled.dates(0).astype("datetime64[D]").astype(int)
        return days, True
    numbers = filled.numbers(0)
    if re.search("week|month|year", words(table.header[column])) or (abs(numbers - 2000) <= 100).all():
        raise ValueError(
            f"{filled.where(0, 0)}: {label_of(own.cells[own.codes[0]])} seems not to be a number of days. A line list "
            "needs a date or a day for each case."
        )
    # On a sim's axis, day 4 is the time from 3 to 4.
    days[is_filled] = np.ceil(numbers)
    return days, False


def are_too_many(is_blank: np.ndarray) -> bool:
    """Whether the cases with no date, or no group, are too many to take as missing at random."""
    return bool(is_blank.sum() > max(_MOST_BLANK * len(is_blank), _FEW))
