"""Which columns of a table tell the time, going by their titles and their cells."""

import re
from collections.abc import Mapping

import numpy as np

from ..errors import refuse
from .tables import CellType, Table, camel_words, numbered, words
from .tables.dates import DAY, is_date, midnight

_WEEK = r"(week|wk)"
_EDGE = r"((period|reporting period|interval) ?)?({0})( ?date)?|date ?({0})|({0}) of (the )?period"
_TITLES = {
    "date": "date",
    "year": "((iso|mmwr|epi|calendar) ?)?year",
    "t": "t",
    "time": "time",
    "day": "day",
    "week_ending": rf"(?!weekend$)(.* )?{_WEEK} ?end(ing|ed)?( ?date)?( .*)?|w e|end of (the )?week|week to",
    "week_starting": rf"(.* )?{_WEEK} ?(start(ing)?|begin(ning)?|commencing)( ?date)?( .*)?|w c|start of week|week of",
    "iso_week": rf"(year ?)?iso ?(year ?)?{_WEEK}( (no|number))?|year ?week iso",
    "mmwr_week": rf"(mmwr|cdc) ?(year ?)?{_WEEK}( (no|number))?",
    "week": rf"((year|epi|epidemiological|calendar|report|reporting) ?)?{_WEEK}( ?(no|num|number|of year))?",
    "month": "(year ?)?month",
    "quarter": "(year ?)?quarter",
    "first_day": _EDGE.format("start|begin|from|first day"),
    "last_day": _EDGE.format("end|to|last day"),
}
KINDS = tuple(_TITLES)
WEEK_EDGES = ("week_ending", "week_starting")
WEEKS = (*WEEK_EDGES, "iso_week", "mmwr_week", "week")
EDGES = ("first_day", "last_day")
# Columns that agencies add beside a date, for sorting and for pivot tables.
_CALENDAR = {"year", "quarter", "month", "week", "day"}
_PUBLISHED = re.compile("updat|releas|publi|extract|download|revis|refresh|created|modified")


def kind_of(title: str) -> str | None:
    return next((kind for kind, pattern in _TITLES.items() if re.fullmatch(pattern, words(title))), None)


def is_other_date(title: str) -> bool:
    """Such as 'Report date'. A 'start date' begins a period of unknown length."""
    parts = camel_words(title).split()
    return bool({"date", "datetime", "timestamp"} & set(parts)) and not {"start", "begin", "from"} & set(parts)


def holds_dates(table: Table, column: int) -> bool:
    cells = table.columns[column]
    entries = np.flatnonzero(cells.types != CellType.MISSING)[:20]
    return 2 * sum(cells.types[i] == CellType.DATE or is_date(cells.label(i)) for i in entries) > len(entries)


def time_columns(table: Table, aliases: Mapping[str, int]) -> list[tuple[str, int]]:
    """Every column that tells the time, with its kind. Those that an alias names come first."""
    header = table.header
    found = [(kind, aliases[kind]) for kind in KINDS if kind in aliases]
    # A title that says which end of its period it is outranks an alias that only says it is the date.
    telling = (*WEEKS[:4], "first_day")
    found = [(own if x == "date" and (own := kind_of(header[i]) or x) in telling else x, i) for x, i in found]
    is_named, free = bool(found), [index for index in range(len(header)) if index not in aliases.values()]
    kinds = {index: kind_of(header[index]) for index in free}
    edges = [(x, i) for x in EDGES for i in free if kinds[i] == x and holds_dates(table, i)]
    if sorted(kind for kind, _ in (*found, *edges) if kind in EDGES) == list(EDGES):
        found += edges
    found += [(kind, index) for kind in KINDS for index in free if kinds[index] == kind and kind not in EDGES]
    # A column of times of day tells no time without a date.
    given = {kind for kind, index in found if kind != "time" or not holds_hours(table, index)}
    if given <= _CALENDAR and not is_named:
        others = [i for i in free if kinds[i] in (None, "last_day")]
        found += [("date", index) for index in _other_dates(table, others, [index for _, index in found])]
    return found or [(kind, index) for kind, index in edges if kind == "first_day"]


def holds_hours(table: Table, column: int) -> bool:
    return all(re.fullmatch(r"\d\d?:\d\d(:\d\d)?|", label) for label in table.levels(column))


def _other_dates(table: Table, free: list[int], calendar: list[int]) -> list[int]:
    """The real dates, which beat any numbers of days or months, unless they are one date for the whole table."""
    is_constant = all(len(table.levels(column)) < 2 for column in calendar)
    free = [column for column in free if not calendar or is_constant or len(table.levels(column)) > 1]
    free = [column for column in free if not (calendar and _PUBLISHED.search(words(table.header[column])))]
    titled = [column for column in free if is_other_date(table.header[column])]
    # A frame's index is written with no title.
    titled = titled or [
        i for i in free if words(table.header[i]) in ("", "index", "unnamed 0") and holds_dates(table, i)
    ]
    titled = [column for column in titled if holds_dates(table, column)] or titled
    if titled := [column for column in titled if not calendar or _dates_the_rows(table, column, calendar)]:
        return titled
    for column in (x for x in free if holds_dates(table, x) and _dates_the_rows(table, x, calendar)):
        # Under a title of unknown meaning, a weekly date could be at either end of its week.
        is_range = table.ranges(column) is not None
        if is_range or (np.diff(np.unique(midnight(table.dates(column)))) == DAY).any():
            return [column]
        if any(kind_of(table.header[each]) == "day" for each in calendar):
            title = table.header[column]
            refuse(
                ValueError(
                    f"{table.name} has dates under {title!r}, and a column of days too. Say which is its time: "
                    f"ss.SimData(..., aliases=dict(date={title!r})), or week_starting={title!r}, or day=column."
                )
            )
    return []


def _dates_the_rows(table: Table, column: int, calendar: list[int]) -> bool:
    """Whether a column could be the rows' own dates, and not those of a note or an update, or 'Cases to date'."""
    cells, kinds = table.columns[column], {kind_of(table.header[each]): each for each in calendar}
    is_filled = ~cells.are(CellType.MISSING)
    is_counts = table.is_numbers(column) and not all(len(label) in (0, 5, 8) for label in cells.labels)
    if is_counts or 2 * is_filled.sum() <= len(table):
        return False
    if "day" in kinds:
        dates = cells.codes[is_filled]
        return len(numbered(dates, table.columns[kinds["day"]].codes[is_filled])[0]) == len(np.unique(dates))
    if "year" not in kinds or not table.is_numbers(kinds["year"]):
        return True
    # A season or a fiscal year runs into the next.
    written = [re.search(r"(?<!\d)(19|20)\d\d(?!\d)", label) for label in cells.labels]
    years = np.array([float(match[0]) if match else np.nan for match in written])[cells.codes]
    beside = table.columns[kinds["year"]].least[table.columns[kinds["year"]].codes]
    return 2 * ((beside >= 1000) & (abs(years - beside) >= 2)).sum() < len(table)
