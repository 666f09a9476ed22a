"""The time of each row of data: a date, a number, or a week or month that the row counts."""

import datetime as dt
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .tables import Table, words

_WEEK = r"(week|wk)"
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
}
KINDS = tuple(_TITLES)
_WEEKS = ("week_ending", "week_starting", "iso_week", "mmwr_week", "week")
_YEAR_WEEK = re.compile(r"(?P<year>\d{4})[-_/. ]*(?P<w>w|wk|week)?[ ]?(?P<week>\d\d?)", re.IGNORECASE)
_WEEK_YEAR = re.compile(r"(?P<w>w|wk|week)? ?(?P<week>\d\d?)[-_/., ]+(?P<year>\d{4})", re.IGNORECASE)
# Under the title year, 2010-11 is a season.
_YEAR_MONTH = re.compile(r"\d{4}-\d\d|[^\W\d]+ \d{4}")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAY = dt.timedelta(days=1)


@dataclass(frozen=True)
class Times:
    """`values` are dates or numbers. For a week or a month, they are its last day, and `before` the day before it.

    A date stands for the end of its day, as a flow dated then is the total over that day.
    """

    kind: str
    values: list[Any]
    before: list[dt.datetime] | None = None


def kind_of(title: str) -> str | None:
    return next((kind for kind, pattern in _TITLES.items() if re.fullmatch(pattern, words(title))), None)


def is_other_date(title: str) -> bool:
    """Such as 'Report date'. A 'start date' begins a period of unknown length."""
    return "date" in (parts := words(title).split()) and not {"start", "begin", "from"} & set(parts)


def time_columns(table: Table, aliases: Mapping[str, int]) -> list[tuple[str, int]]:
    """Every column that tells the time, with its kind. Those that an alias names come first."""
    header = table.header
    found = [(kind, aliases[kind]) for kind in KINDS if kind in aliases]
    # A title that says which end of the week it is outranks an alias that only says it is the date.
    found = [(own if x == "date" and (own := kind_of(header[i]) or x) in _WEEKS[:4] else x, i) for x, i in found]
    free = [index for index in range(len(header)) if index not in aliases.values()]
    found += [(kind, index) for kind in KINDS for index in free if kind_of(header[index]) == kind]
    dates = [("date", index) for index in free if is_other_date(header[index]) and not kind_of(header[index])]
    if len(dates) == 1 and not {kind for kind, _ in found} - {"year", "month", "week"}:
        found += dates
    if not found:
        raise ValueError(
            f"{table.name} has no time column among {', '.join(header)}. Call one date, week ending, week starting, "
            "week, month, year, day or time, or name it with ss.SimData(..., aliases=dict(date=column))."
        )
    return found


def read_times(table: Table, aliases: Mapping[str, int]) -> Times:
    found = time_columns(table, aliases)
    columns = dict(reversed(found))
    kind = found[0][0] if found[0][1] in aliases.values() else _finest(table, columns)
    column = columns[kind]
    if len(rivals := [table.header[i] for x, i in found if x == kind]) > 1 and column not in aliases.values():
        raise ValueError(
            f"{table.name} has the columns {' and '.join(map(repr, rivals))}, and either could be its time. Say which "
            f"with ss.SimData(..., aliases=dict({kind}={rivals[0]!r}))."
        )
    table.require_filled(column, "Every row needs a time.")
    cells = table.text(column)
    if kind in ("week_ending", "week_starting"):
        return _weeks([date + 6 * _DAY * (kind == "week_starting") for date in table.dates(column)])
    if kind in _WEEKS or _has_weeks(cells):
        return _numbered_weeks(table, kind, column, columns.get("year"))
    if kind == "month" and table.is_numbers(column) and "year" not in columns and max(map(len, cells)) < 4:
        return Times(kind, table.numbers(column).tolist())
    if kind == "month" or (kind != "year" and all(map(_YEAR_MONTH.fullmatch, cells))):
        return _months(table, column, columns.get("year"))
    if kind == "day" and {"year", "month"} <= set(columns) and table.is_numbers(column):
        years, months = table.within(columns["year"], 1, 9999), table.text(columns["month"])
        days = table.numbers(column)
        dates = _each(table, column, "a day", lambda i: dt.datetime(int(years[i]), _month(months[i]), int(days[i])))
        return Times("date", dates)
    if kind == "date" or not table.is_number(cells[0]):
        return Times("date", table.dates(column))
    return Times(kind, table.numbers(column, may_be_empty=False).tolist())


def _finest(table: Table, columns: Mapping[str, int]) -> str:
    """The kind of column that tells the rows apart best, and says most of which days they count."""
    for kind in (kind for kind in _WEEKS if kind in columns):
        cells = table.text(columns[kind])
        is_clear = kind in _WEEKS[:2] or _has_weeks(cells) or (kind != "week" and "year" in columns)
        finer = next((table.text(columns[each]) for each in ("date", "day") if each in columns), cells)
        if is_clear and len(set(zip(finer, cells, strict=True))) == len(set(cells)):
            return kind
    dated = ["day"] * ("month" in columns) + ["iso_week", "mmwr_week", "week", "month", "year"]
    return next(kind for kind in ("date", *dated * ("year" in columns), *KINDS) if kind in columns)


def _has_weeks(cells: list[str]) -> bool:
    match = _YEAR_WEEK.fullmatch(cells[0]) or _WEEK_YEAR.fullmatch(cells[0])
    return bool(match and match["w"])


def _each(table: Table, column: int, what: str, read: Callable[[int], dt.datetime]) -> list[dt.datetime]:
    dates = []
    for row in range(len(table.rows)):
        try:
            dates.append(read(row))
        except (ValueError, OverflowError):
            raise ValueError(
                f"{table.where(row, column)}: cannot read {table.rows[row][column]!r} as {what}. Correct it."
                f"{table.note_advice(row)}"
            ) from None
    return dates


def _weeks(last_days: list[dt.datetime]) -> Times:
    return Times("date", last_days, [date - 7 * _DAY for date in last_days])


def _numbered_weeks(table: Table, kind: str, column: int, year: int | None) -> Times:
    cells, title = table.text(column), table.header[column]
    settle = f"Say which with ss.SimData(..., aliases=dict({{}}={title!r})) or {{}}={title!r}."
    numbers = [re.fullmatch(r"(?:w|wk|week)? ?(\d{1,3})", cell, re.IGNORECASE) for cell in cells]
    if numbers[0] and year is None:
        if kind != "week":
            raise ValueError(f"{table.where(0, column)}: {cells[0]!r} needs its year. Add a column, or write 2020-W05.")
        counts = table.with_text(column, (x[1] if x else cell for x, cell in zip(numbers, cells, strict=True)))
        return Times("week", counts.numbers(column).tolist())
    if numbers[0] and year is not None:
        table.require_filled(year)
        cells = [f"{x}-{y[1] if y else '?'}" for x, y in zip(table.text(year), numbers, strict=True)]
    matches = [_YEAR_WEEK.fullmatch(cell) or _WEEK_YEAR.fullmatch(cell) for cell in cells]
    if not matches[0] and kind == "week":
        raise ValueError(
            f"{table.where(0, column)}: {cells[0]!r} could be the week's first day or its last. "
            + settle.format("week_starting", "week_ending")
        )
    if kind not in ("iso_week", "mmwr_week") and not (matches[0] and (matches[0]["w"] or "").lower() == "w"):
        raise ValueError(
            f"{table.where(0, column)}: {table.rows[0][column]!r} could be an ISO week, from Monday, or an MMWR week, "
            f"from Sunday. {settle.format('iso_week', 'mmwr_week')}"
        )

    def last_day(row: int) -> dt.datetime:
        if not (match := matches[row]):
            raise ValueError
        year, week = int(match["year"]), int(match["week"])
        # In both systems, week 1 is the one with 4 January in it, and a week's year is that of its fourth day.
        january = dt.datetime(year, 1, 4)
        first = january + (7 * (week - 1) - (january.weekday() + (kind == "mmwr_week")) % 7) * _DAY
        if (first + 3 * _DAY).year != year:
            raise ValueError
        return first + 6 * _DAY

    return _weeks(_each(table, column, "a week of its year, like 2020-W05", last_day))


def _month(cell: str) -> int:
    return int(cell) if cell.isdecimal() else _MONTHS.index(cell[:3].lower()) + 1


def _months(table: Table, column: int, year: int | None) -> Times:
    cells = table.text(column)

    def first_day(row: int) -> dt.datetime:
        parts = re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=^\d{4})M?(?=\d\d$)", "-", cells[row]))
        parts += [table.rows[row][year]] if year is not None and len(parts) == 1 else []
        month, whole = sorted(parts, key=lambda part: part.isdecimal() and len(part) == 4)
        if len(whole) != 4:
            raise ValueError
        return dt.datetime(int(whole), _month(month), 1)

    # A spreadsheet keeps a month as its first day.
    if len(re.findall(r"\d+|[^\W\d]+", cells[0])) > 2 and "M" not in cells[0][4:5]:
        firsts = [dt.datetime(date.year, date.month, 1) for date in table.dates(column)]
    else:
        firsts = _each(table, column, "a month, like 2020-03", first_day)
    return Times("date", [(x + 31 * _DAY).replace(day=1) - _DAY for x in firsts], [x - _DAY for x in firsts])
