"""The time of each row of data: a date, a number, or a week, month or other period that the row counts."""

import datetime as dt
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import refuse
from .tables import Table, marks, numbered, option, words
from .tables.dates import DAY, MONTHS, full_year, is_date, midnight
from .time_columns import EDGES, KINDS, WEEK_EDGES, WEEKS, holds_hours, time_columns

_YEAR_WEEK = re.compile(r"(?P<year>\d{4})[-_/. ]*(?P<w>w|wk|week|s|se|kw)?[ ]?(?P<week>\d\d?)", re.IGNORECASE)
_WEEK_YEAR = re.compile(r"(?P<w>w|wk|week|se|kw)? ?(?P<week>\d\d?)[-_/., ]+(?P<year>\d{4})", re.IGNORECASE)
# Under the title year, 2010-11 is a season.
_YEAR_MONTH = re.compile(rf"\d{{4}}-\d\d|({'|'.join(MONTHS)})\.?[ -]\d{{4}}", re.IGNORECASE)
_QUARTER = re.compile(r"(?:(\d{4})[-_/ ]?)?q([1-4])(?:[-_/ ]+(\d{4}))?", re.IGNORECASE)


@dataclass(frozen=True)
class RowTimes:
    """Each row's time. A date stands for the end of its day, as a flow dated then is the total over that day.

    Attributes:
        kind: 'date', or the kind of column whose numbers they are.
        values: Numbers, or `datetime64`. For a period that the table names, its last day.
        before: For such a period, the day before its first.
        are_instants: Whether they are readings of a clock, on which the end of a date is the next one's midnight.
    """

    kind: str
    values: np.ndarray
    before: np.ndarray | None = None
    are_instants: bool = False

    def taken(self, rows: np.ndarray) -> "RowTimes":
        return replace(self, values=self.values[rows], before=None if self.before is None else self.before[rows])

    @property
    def days(self) -> np.ndarray:
        """The dates without their hours. Numbers are as they were."""
        return midnight(self.values) if self.kind == "date" else self.values

    @property
    def keys(self) -> list[np.ndarray]:
        """What tells one time from another."""
        return [self.values if self.are_instants else self.days, *([] if self.before is None else [self.before])]


def is_time(label: str) -> bool:
    """Whether a label is a date, a range of them, or a week, month or quarter with its year."""
    is_quarter = (match := _QUARTER.fullmatch(label)) and (match[1] or match[3])
    return bool(is_date(label) or has_week(label) or _YEAR_MONTH.fullmatch(label) or is_quarter)


def read_times(table: Table, aliases: Mapping[str, int]) -> RowTimes:
    found = time_columns(table, aliases)
    if not found:
        raise ValueError(
            f"{table.name} has no time column among {', '.join(table.header)}. Call one date, week ending, week "
            "starting, week, month, year, day or time; or name it with ss.SimData(..., aliases=dict(date=column)), "
            "with first_day in place of date if each row's period begins then."
        )
    firsts, codes = numbered(*(table.columns[column].codes for _, column in found))
    # A million rows have a few thousand times.
    return times_in(table.with_rows(firsts), found, list(aliases.values())).taken(codes)


def times_in(table: Table, found: list[tuple[str, int]], named: list[int]) -> RowTimes:
    """From the columns that `time_columns` found. `named` are those that have an alias."""
    columns = dict(reversed(found))
    kind = found[0][0] if found[0][1] in named else finest_kind(table, columns)
    column = columns[kind]
    if len(rivals := [table.header[i] for x, i in found if x == kind]) > 1 and column not in named:
        raise ValueError(
            f"{table.name} has the columns {' and '.join(map(repr, rivals))}, and either could be its time. Say which "
            f"with ss.SimData(..., aliases=dict({kind}={rivals[0]!r}))."
        )
    if table.header_line and is_date(table.header[column]) and table.origins is None:
        raise ValueError(
            f"{table.name}, row {table.header_line}, has a date where a title should be. If the file has no header, "
            f"give {option('header=False')}."
        )
    table.require_filled(column, "Every row needs a time.")
    cells = table.labels(column)
    if kind in EDGES:
        return _between_columns(table, columns)
    if (ranges := table.ranges(column)) is not None:
        return _of_periods(table, kind, column, *ranges)
    if kind in WEEK_EDGES:
        return _weeks(midnight(table.dates(column)) + 6 * DAY * (kind == "week_starting"))
    if kind in WEEKS or has_week(cells[0]):
        return _numbered_weeks(table, kind, column, columns.get("year"))
    if kind == "quarter" or _QUARTER.fullmatch(cells[0]):
        return _quarters(table, column, columns.get("year"))
    if kind == "month" and table.is_numbers(column) and "year" not in columns and max(map(len, cells)) < 4:
        return RowTimes(kind, table.numbers(column))
    if kind == "month" or (kind != "year" and all(map(_is_month, cells))):
        return _months(table, column, columns.get("year"))
    if kind == "day" and "month" in columns and table.is_numbers(column):
        return _days_of_months(table, column, columns, is_named=column in named)
    if kind == "date" or not marks(cells[0]):
        return _dates(table, column, columns, is_named=column in named)
    return RowTimes(kind, table.numbers(column, may_be_empty=False))


def finest_kind(table: Table, columns: Mapping[str, int]) -> str:
    """The kind of column that tells the rows apart best, and says most of which days they count."""
    finer = next((table.labels(columns[each]) for each in ("date", "day") if each in columns), None)

    def tells_apart(cells: list[Any]) -> bool:
        return len(set(zip(finer or cells, cells, strict=True))) == len(set(cells))

    if set(columns) == {"first_day"}:
        return "first_day"
    if "last_day" in columns and tells_apart(table.labels(columns["last_day"])):
        return "last_day"
    for kind in (kind for kind in WEEKS if kind in columns):
        cells = table.labels(columns[kind])
        if (kind in WEEK_EDGES or has_week(cells[0]) or (kind != "week" and "year" in columns)) and tells_apart(cells):
            return kind
    dated = ["day"] * ("month" in columns) + ["iso_week", "mmwr_week", "week", "month", "quarter", "year"]
    return next(kind for kind in ("date", *dated * ("year" in columns), *KINDS) if kind in columns)


def has_week(cell: str) -> bool:
    match = _YEAR_WEEK.fullmatch(cell) or _WEEK_YEAR.fullmatch(cell)
    return bool(match and match["w"])


def _each(table: Table, column: int, what: str, read: Callable[[int], dt.datetime]) -> np.ndarray:
    dates = []
    for row in range(len(table)):
        try:
            dates.append(read(row))
        except (ValueError, OverflowError, KeyError):
            raise ValueError(
                f"{table.where(row, column)}: cannot read {table.label(row, column)!r} as {what}. Correct it."
                f"{table.note_advice(row)}"
            ) from None
    return np.array(dates, "datetime64[us]")


def _dates(table: Table, column: int, columns: Mapping[str, int], is_named: bool) -> RowTimes:
    dates = table.dates(column)
    if "time" in columns and holds_hours(table, columns["time"]):
        clocks = ([*map(int, filter(None, label.split(":"))), 0, 0, 0] for label in table.labels(columns["time"]))
        dates = dates + np.array([3600 * x[0] + 60 * x[1] + x[2] for x in clocks], "timedelta64[s]")
    is_firsts = (dates == dates.astype("datetime64[M]")).all() and len(set(dates)) > 1
    for kind, months in (("month", 1), ("quarter", 3)):
        # Beside a column of months, the first of a month stands for all of it.
        if is_firsts and kind in columns:
            return _calendar_months(dates, months)
    for week in [columns[kind] for kind in WEEKS[2:] if kind in columns][: not is_named]:
        _refuse_first_days(table, column, dates, week)
    return RowTimes("date", dates)


def _refuse_first_days(table: Table, column: int, dates: np.ndarray, week: int) -> None:
    """Refuse weekly dates that could open the weeks numbered beside them."""
    weekdays = {date.weekday() for date in dates.tolist()}
    if len(set(dates)) < 2 or weekdays not in ({0}, {6}) or not table.is_numbers(week):
        return
    # A week's fourth day is in the week of that number in both systems, or nearly.
    own = np.array([(date + dt.timedelta(3)).isocalendar().week for date in dates.tolist()])
    if 2 * (abs(own - table.numbers(week) % 100) <= (weekdays == {6})).sum() > len(own):
        refuse(
            ValueError(
                f"{table.where(0, column)}: {table.label(0, column)!r} could be the first day of the week beside it, "
                f"or its last. {_settle(table.header[column], 'week_starting', 'week_ending')}"
            )
        )


def _between_columns(table: Table, columns: Mapping[str, int]) -> RowTimes:
    if "first_day" not in columns:
        return RowTimes("date", table.dates(columns["last_day"]))
    if "last_day" not in columns:
        return _from_first_days(table, columns["first_day"])
    for kind in EDGES:
        table.require_filled(columns[kind], "Every row needs both ends of its period.")
    firsts, lasts = (table.dates(columns[kind]) for kind in EDGES)
    for row in np.flatnonzero(firsts > lasts)[:1]:
        raise ValueError(f"{table.where(row, columns['last_day'])} is before its period begins. Correct it.")
    # A period that ends at 23:59 is of whole days too.
    is_days = (firsts == midnight(firsts)).all()
    return _ranges(table, columns["last_day"], firsts, midnight(lasts) + DAY if is_days else lasts)


def _from_first_days(table: Table, column: int) -> RowTimes:
    """Periods that begin on their dates, and are as long as the dates' regular spacing."""
    firsts = midnight(table.dates(column))
    distinct = np.unique(firsts)
    is_months = len(distinct) > 1 and (distinct == distinct.astype("datetime64[M]")).all()
    gaps = np.diff(distinct.astype("datetime64[M]" if is_months else "datetime64[D]")).astype(int)
    if not len(gaps) or (gaps % gaps.min()).any() or 2 * (gaps == gaps.min()).sum() < len(gaps):
        raise ValueError(
            f"{table.where(0, column)} begins a period, but the rows are not regular enough to show how long it is. "
            f"Add a column end date, or give ss.SimData(..., aliases=dict(week_starting={table.header[column]!r}))."
        )
    length = int(gaps.min())
    return (
        _calendar_months(firsts, length) if is_months else RowTimes("date", firsts + (length - 1) * DAY, firsts - DAY)
    )


def _ranges(table: Table, column: int, starts: np.ndarray, ends: np.ndarray) -> RowTimes:
    """From the instants at which periods begin and end."""
    if (starts != midnight(starts)).any() or (ends != midnight(ends)).any():
        return RowTimes("date", ends, starts, are_instants=True)
    is_long = ends - starts > DAY
    is_shared = is_long & np.isin(ends - DAY, starts[is_long]) & ~np.isin(ends, starts)
    for row in np.flatnonzero(is_shared)[:1]:
        raise ValueError(
            f"{table.where(row, column)}: this period ends on the day on which another begins, so it is not clear "
            "which counts that day. Write each period's first and last days."
        )
    return RowTimes("date", ends - DAY, starts - DAY)


def _of_periods(table: Table, kind: str, column: int, starts: np.ndarray, ends: np.ndarray) -> RowTimes:
    """Periods of one day are only dates, and those of a year under that title only years."""
    years = starts.astype("datetime64[Y]")
    if kind == "year" and (starts == years).all() and (ends == years + np.timedelta64(1, "Y")).all():
        return RowTimes(kind, years.astype(int) + 1970.0)
    if (starts == midnight(starts)).all() and (ends - starts == DAY).all():
        return RowTimes("date", starts)
    return _ranges(table, column, starts, ends)


def _weeks(last_days: np.ndarray) -> RowTimes:
    return RowTimes("date", last_days, last_days - 7 * DAY)


def _numbered_weeks(table: Table, kind: str, column: int, year: int | None) -> RowTimes:
    cells, title = table.labels(column), table.header[column]
    numbers = [re.fullmatch(r"(?:w|wk|week)? ?(\d{1,3})", cell, re.IGNORECASE) for cell in cells]
    if numbers[0] and year is None:
        if kind != "week":
            raise ValueError(f"{table.where(0, column)}: {cells[0]!r} needs its year. Add a column, or write 2020-W05.")
        counts = [float(x[1]) for x in numbers if x]
        return RowTimes("week", np.array(counts) if len(counts) == len(cells) else table.numbers(column))
    if numbers[0] and year is not None:
        table.require_filled(year)
        cells = [f"{x}-{y[1] if y else '?'}" for x, y in zip(table.labels(year), numbers, strict=True)]
    matches = [_YEAR_WEEK.fullmatch(cell) or _WEEK_YEAR.fullmatch(cell) for cell in cells]
    if not matches[0] and kind == "week":
        raise ValueError(
            f"{table.where(0, column)}: {cells[0]!r} could be the week's first day or its last. "
            + _settle(title, "week_starting", "week_ending")
        )
    if kind not in ("iso_week", "mmwr_week"):
        error = ValueError(
            f"{table.where(0, column)}: {table.label(0, column)!r} could be an ISO week, from Monday, or an MMWR week, "
            f"from Sunday. {_settle(title, 'iso_week', 'mmwr_week')}"
        )
        if not (matches[0] and (matches[0]["w"] or "").lower() == "w"):
            raise error
        # The W is ISO's notation, but agencies write their epidemiological weeks with it too.
        if words(title).startswith("epi"):
            refuse(error)

    def last_day(row: int) -> dt.datetime:
        if not (match := matches[row]):
            raise ValueError
        year, week = int(match["year"]), int(match["week"])
        # In both systems, week 1 is the one with 4 January in it, and a week's year is that of its fourth day.
        january = dt.datetime(year, 1, 4)
        first = january + dt.timedelta(7 * (week - 1) - (january.weekday() + (kind == "mmwr_week")) % 7)
        if (first + dt.timedelta(3)).year != year:
            raise ValueError
        return first + dt.timedelta(6)

    return _weeks(_each(table, column, "a week of its year, like 2020-W05", last_day))


def _settle(title: str, kind: str, other: str) -> str:
    return f"Say which with ss.SimData(..., aliases=dict({kind}={title!r})) or {other}={title!r}."


def _is_month(cell: str) -> bool:
    """Three letters name a month in many languages."""
    return bool(_YEAR_MONTH.fullmatch(cell) or (re.fullmatch(r"[^\W\d]+ \d{4}", cell) and cell[:3].lower() in MONTHS))


def _month(cell: str) -> int:
    return int(cell) if cell.isdecimal() else MONTHS[cell[:3].lower()]


def _calendar_months(firsts: np.ndarray, count: int = 1) -> RowTimes:
    months = firsts.astype("datetime64[M]")
    return RowTimes(
        "date", (months + np.timedelta64(count, "M")).astype(firsts.dtype) - DAY, months.astype(firsts.dtype) - DAY
    )


def _months(table: Table, column: int, year: int | None) -> RowTimes:
    cells = table.labels(column)

    def first_day(row: int) -> dt.datetime:
        parts = re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=^\d{4})M?(?=\d\d$)", "-", cells[row]))
        parts += [table.label(row, year)] if year is not None and len(parts) == 1 else []
        if len(parts) == 2 and parts[0].isalpha() and len(parts[1]) == 2:
            # As a spreadsheet shows a month: Jan-20.
            parts[1] = str(full_year(int(parts[1])))
        month, whole = sorted(parts, key=lambda part: part.isdecimal() and len(part) == 4)
        if len(whole) != 4:
            raise ValueError
        return dt.datetime(int(whole), _month(month), 1)

    # A spreadsheet keeps a month as its first day.
    if table.date_format or (len(re.findall(r"\d+|[^\W\d]+", cells[0])) > 2 and "M" not in cells[0][4:5]):
        return _calendar_months(table.dates(column))
    return _calendar_months(_each(table, column, "a month, like 2020-03", first_day))


def _quarters(table: Table, column: int, year: int | None) -> RowTimes:
    def first_day(row: int) -> dt.datetime:
        cell = table.label(row, column)
        match = _QUARTER.fullmatch(f"q{cell}" if cell.isdecimal() else cell)
        if not match or not (whole := match[1] or match[3] or (year is not None and table.label(row, year))):
            raise ValueError
        return dt.datetime(int(whole), 3 * int(match[2]) - 2, 1)

    return _calendar_months(_each(table, column, "a quarter of its year, like 2020Q1", first_day), 3)


def _days_of_months(table: Table, column: int, columns: Mapping[str, int], is_named: bool) -> RowTimes:
    days, months = table.numbers(column), table.labels(columns["month"])
    if "year" in columns:
        years = table.within(columns["year"], 1, 9999)
        dates = _each(table, column, "a day", lambda i: dt.datetime(int(years[i]), _month(months[i]), int(days[i])))
        return RowTimes("date", dates)
    if all(map(_YEAR_MONTH.fullmatch, months)) and not is_named and days.max() <= 31:
        before = _months(table, columns["month"], None).before
        return RowTimes("date", before + days.astype(int) * DAY)  # type: ignore[operator]
    if not is_named and days.max() <= 31:
        refuse(
            ValueError(
                f"{table.where(0, column)}: {days[0]:g} could be a day of the month beside it, whose year is not "
                "given. Add a column year or, if the days count from the sim's start, give "
                f"ss.SimData(..., aliases=dict(day={table.header[column]!r}))."
            )
        )
    return RowTimes("day", days)
