"""A column of dates or of ranges of dates, in the usual spellings. One order of day, month and year serves it all."""

import contextlib
import datetime as dt
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .cells import DateRange, label_of
from .sources import option

DAY = np.timedelta64(1, "D")
_INSTANT = "datetime64[us]"
_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:size]: number for number, name in enumerate(_NAMES.split(), 1) for size in (3, 4, 9)}
_CLOCK = re.compile(
    r"(?:(?<=\d)t|,? (?:at )?|^)(\d\d?)(?:[:h](\d\d)(?::(\d\d(?:[.,]\d+)?))?|(?= ?[ap]\.?m\b))(?: ?([ap])\.?m\.?)?"
    # Any zone, by its name or its offset.
    rf"(?: ?(?!{'|'.join(MONTHS)})[a-z]{{1,4}}\b| ?[+-]\d\d?(?::?\d\d)?){{0,2}}(?=[ ,]|$)"
)
# The rarer forms of ISO 8601: a day of a numbered week, and hours with no colon.
_ISO = re.compile(r"\d{4}-w\d\d-\d|\d{8}t\d{2,6}z?|\d{4}-\d\d-\d\d[t ]\d\d")
# R puts an X before a title that starts with a digit.
_FILLER = re.compile(r"^x(?=\d)|\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\bof\b|'(?=\d\d$)")
_FIELDS = re.compile(r"[\s.,/-]*(\d+|[a-z]+)[\s.,/-]*")
_TO = re.compile(r" (?:-|to|through) | ?[\u2013\u2014~] ?|(?<=\d{4}-\d\d-\d\d)/")
# Formats of a date's fields, where M marks a month that was named. The first group can be read in only one way.
_CLEAR = ("%Y %m %d", "%d M%m %Y", "M%m %d %Y", "%Y M%m %d", "M%m %d %y")
_ORDERS = {
    "day": ("%d %m %Y", "%d %m %y", "%d M%m %y"),
    "month": ("%m %d %Y", "%m %d %y", "%d M%m %y"),
    "year": ("%y %m %d", "%y M%m %d"),
}


class BadDateError(ValueError):
    """`index` is the position of the cell at fault."""

    def __init__(self, index: Any, problem: str) -> None:
        super().__init__(problem)
        self.index = int(index)


def midnight(dates: np.ndarray) -> np.ndarray:
    return dates.astype("datetime64[D]").astype(dates.dtype)


def _split(text: str) -> tuple[list[str], float]:
    """A date's fields, and its time of day in seconds. Text that has anything else in it has no fields."""
    text, seconds = text.casefold(), 0.0
    if _ISO.fullmatch(text):
        with contextlib.suppress(ValueError):
            text = str(dt.datetime.fromisoformat(text.upper()))
    if clock := _CLOCK.search(text):
        hours, minutes = int(clock[1]) % 12 + 12 * (clock[4] == "p") if clock[4] else int(clock[1]), int(clock[2] or 0)
        if hours > 24 or minutes > 59:
            return [], 0.0
        seconds = 3600 * hours + 60 * minutes + float((clock[3] or "0").replace(",", "."))
        text = text[: clock.start()] + text[clock.end() :]
    text = _FILLER.sub("", text)
    if len(text) == 8 and text.isdecimal():
        return [text[:4], text[4:6], text[6:]], seconds
    fields = [] if _FIELDS.sub("", text) else _FIELDS.findall(text)
    return [f"M{MONTHS[field]}" if field in MONTHS else field for field in fields], seconds


def is_date(label: str) -> bool:
    """Whether a label has the form of a date, or of a range of them. Bare digits do not."""
    fields = [] if label.isdecimal() else ends[1] if (ends := _ends(label)) else _split(label)[0]
    sizes = sorted(len(field) for field in fields if field.isdecimal() or field[0] == "M")
    return len(fields) == len(sizes) == 3 and sizes[2] in (2, 3, 4) and not re.fullmatch(r"\d+(\D\d{3})+", label)


def read_dates(cells: Sequence[Any], dayfirst: bool | None, date_format: str | None) -> np.ndarray:
    """Distinct cells, in the order of their rows, as `datetime64`. None is missing."""
    dates = np.array([cell if isinstance(cell, dt.datetime) else None for cell in cells], _INSTANT)
    rows = np.flatnonzero(np.isnat(dates) & np.array([cell is not None for cell in cells], bool))
    labels = [label_of(cells[row]) for row in rows.tolist()]
    if not labels:
        return dates
    try:
        if date_format is None:
            fields, seconds = zip(*map(_split, labels), strict=True)
            days = _days(fields, labels, dayfirst)
            dates[rows] = days + (np.array(seconds) * 1e6).round().astype("timedelta64[us]")
        else:
            dates[rows] = _by_format(labels, date_format)
            for index in np.flatnonzero(np.isnat(dates[rows]))[:1]:
                raise BadDateError(index, f"{labels[index]!r} does not fit date_format={date_format!r}. Correct it.")
    except BadDateError as error:
        raise BadDateError(rows[error.index], str(error)) from None
    if date_format is None:
        is_text = np.zeros(len(cells), bool)
        is_text[rows] = [len(each[0]) < 4 for each in fields]
        _refuse_swapped(dates, is_text, cells)
    return dates


def _by_format(labels: list[str], date_format: str) -> np.ndarray:
    # The clock on the wall is kept, so an offset may change within the column.
    if date_format.endswith("%z"):
        labels, date_format = [re.sub(r"(Z|[+-]\d\d:?\d\d)$", "", label) for label in labels], date_format[:-2]
    try:
        return _parsed(labels, [date_format])
    except (ValueError, re.error) as error:
        raise BadDateError(0, f"date_format={date_format!r} cannot be used: {error}") from None


def full_year(two_digits: Any) -> Any:
    """The year that is at most ten years ahead: 68 is 1968."""
    latest = dt.date.today().year + 10
    return latest - (latest - two_digits) % 100


def _parsed(texts: Sequence[str], formats: Sequence[str]) -> np.ndarray:
    """NaT for what fits none of the formats."""
    import pandas as pd

    dates, given = np.full(len(texts), "NaT", _INSTANT), np.array(texts, object)
    for form in formats:
        if (is_left := np.isnat(dates)).any():
            found = pd.to_datetime(given[is_left], format=form, errors="coerce").tz_localize(None)
            if "%y" in form:
                found = found.where(found.year == full_year(found.year % 100), found - pd.DateOffset(years=100))
            dates[is_left] = found.to_numpy(_INSTANT)
    return dates


def _days(fields: Sequence[list[str]], labels: Sequence[str], dayfirst: bool | None) -> np.ndarray:
    """By the one order that fits every date whose own spelling leaves its order open."""
    texts = [" ".join(each) for each in fields]
    clear = _parsed(texts, _CLEAR)
    if not np.isnat(clear).any():
        return clear
    orders = list(_ORDERS) if dayfirst is None else ["day" if dayfirst else "month"]
    tried = {order: np.where(np.isnat(clear), _parsed(texts, _ORDERS[order]), clear) for order in orders}
    fitting = {order: days for order, days in tried.items() if not np.isnat(days).any()}
    if not fitting:
        index = int(np.isnat(min(tried.values(), key=lambda days: np.isnat(days).sum())).argmax())
        if re.fullmatch(r"\d{5}(\.\d+)?", labels[index]):
            problem = f"{labels[index]} looks like a spreadsheet's number for a date. Format the column as dates."
            raise BadDateError(index, problem)
        raise BadDateError(
            index,
            f"cannot read {labels[index]!r} as a date like the others. Write it as year-month-day, 2020-03-16, or "
            f"give {option('date_format=...')}.",
        )
    if len(fitting) > 1 and (year_first := fitting.pop("year", None)) is not None:
        index = int(np.isnat(clear).argmax())
        if _has_year_first(year_first, list(fitting.values()), index, labels[index]):
            return year_first
    days, *others = fitting.values()
    for index in np.flatnonzero(days != others[0])[:1] if others else ():
        raise BadDateError(
            index,
            f"{labels[index]!r} could have the day or the month first. Say which with {option('dayfirst=True')} or "
            "dayfirst=False.",
        )
    return days


def _has_year_first(first: np.ndarray, lasts: list[np.ndarray], index: int, label: str) -> bool:
    """For dates such as 20-03-01. The wrong order scatters them over the years, and mostly out of the rows' order."""

    def is_sorted(days: np.ndarray) -> bool:
        return bool((days[1:] >= days[:-1]).all() or (days[1:] <= days[:-1]).all())

    shortest, is_in_order = min(map(np.ptp, lasts)), any(map(is_sorted, lasts))
    if shortest < np.ptp(first) or any((days == first).all() for days in lasts):
        return False
    if len(first) > 3 and is_in_order != is_sorted(first) and (is_in_order or np.ptp(first) < shortest):
        return not is_in_order
    # Yearly and monthly figures are dated at a month's edge. Only a dash is usual after a year.
    is_at_edges = any((_day_of_month(days) == 1).all() or (_day_of_month(days + DAY) == 1).all() for days in lasts)
    if (is_at_edges and len(first) > 1) or (shortest == np.ptp(first) and not re.search(r"\d-\d", label)):
        return False
    mark = next((mark for mark in "-/." if mark in label), " ")
    form = mark.join(["%y", "%b" if re.search("[a-z]", label.casefold()) else "%m", "%d"])
    raise BadDateError(
        index,
        f"{label!r} could have the year first or last. Say which with {option('dayfirst=True')} or dayfirst=False if "
        f"it is last, or with date_format={form!r}.",
    )


def _day_of_month(dates: np.ndarray) -> np.ndarray:
    return (dates - dates.astype("datetime64[M]")) // DAY + 1


def _refuse_swapped(dates: np.ndarray, is_text: np.ndarray, cells: Sequence[Any]) -> None:
    """Refuse dates that a spreadsheet set to another country's order has misread.

    It converts the dates that are valid in its own order, wrongly, and leaves the rest as text. The sign is that the
    column spans less time with the converted ones swapped back.
    """
    converted = np.flatnonzero(~is_text & ~np.isnat(dates))
    if not (is_text.any() and len(converted)) or (_day_of_month(dates[is_text]) <= 12).any():
        return
    if (_day_of_month(dates[converted]) > 12).any():
        return
    back = dates.copy()
    back[converted] = [date.replace(month=date.day, day=date.month) for date in dates[converted].tolist()]
    first, last = np.nanmin(back), np.nanmax(back)
    if last - first < np.nanmax(dates) - np.nanmin(dates):
        example = cells[int(is_text.argmax())]
        index = converted[((dates[converted] < first) | (dates[converted] > last)).argmax()]
        raise BadDateError(
            index,
            f"{label_of(cells[index])} seems to have its day and month swapped, as a spreadsheet does when it converts "
            f"some dates and leaves others, such as {example!r}, as text. Enter those dates again.",
        )


def _ends(label: str) -> tuple[list[str], list[str]] | None:
    """The fields of a range's two dates. One may borrow from the other, as in 8-14 March 2020."""
    parts = _TO.split(label)
    parts = label.split("-") if len(parts) == 1 and label.count("-") == 1 else parts
    if len(parts) != 2:
        return None
    first, last = (_split(part)[0] for part in parts)
    if len(first) == len(last) == 2 and first[0][0] == "M":
        last = [first[0], *last]
    if len(last) != 3 or not 0 < len(first) <= 3 or (len(first) < 3 and len(last[0]) == 4):
        return None
    return first, last


def read_ranges(
    cells: Sequence[Any], dayfirst: bool | None, date_format: str | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """The instants at which each range begins and ends, if the first cell is one. A range holds both of its dates."""
    if all(isinstance(cell, DateRange) for cell in cells):
        ends = [(x.first, x.last + dt.timedelta(days=x.is_days)) for x in cells]
        return tuple(np.array(ends, _INSTANT).reshape(-1, 2).T)  # type: ignore[return-value]
    if not isinstance(cells[0], str) or not (_ends(cells[0]) or (date_format and len(_TO.split(cells[0])) == 2)):
        return None
    labels = list(map(label_of, cells))
    pairs: list[Any] = [_TO.split(label) if date_format else _ends(label) or () for label in labels]
    for index in (index for index, pair in enumerate(pairs) if len(pair) != 2):
        raise BadDateError(index, f"{labels[index]!r} is not a range of dates like the others. Give both of its ends.")
    try:
        if date_format:
            days = read_dates([end for pair in pairs for end in pair], None, date_format)
        else:
            fields = [end for first, last in pairs for end in (first + last[len(first) :], last)]
            days = _days(fields, np.repeat(labels, 2).tolist(), dayfirst)
    except BadDateError as error:
        raise BadDateError(error.index // 2, str(error)) from None
    firsts, lasts = days[::2].copy(), days[1::2]
    for index in np.flatnonzero(firsts > lasts).tolist():
        if date_format or len(pairs[index][0]) != 2:
            raise BadDateError(index, f"{labels[index]!r} ends before it begins. Write both dates in full.")
        # As in 29 Dec - 4 Jan 2021.
        firsts[index] = firsts[index].item().replace(year=firsts[index].item().year - 1)
    return firsts, lasts + DAY
