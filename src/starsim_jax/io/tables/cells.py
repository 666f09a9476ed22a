"""One cell: a title, a missing value, a total, a number or a suppressed count."""

import datetime as dt
import decimal
import enum
import math
import re
import unicodedata
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

UNCALCULATED = "(a formula with no saved value)"
# A dash is not among these, because official statistics use it for zero.
_MISSING = {"", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "#n/a", "."}
_TOTAL = re.compile(r"(grand |sub ?)?totals?( \w+)?|sum|overall|all( ages| persons| people)?|both( sexes)?|persons")
_SPACING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_SUPPRESSED = re.compile(r"(?:(?P<below><|less than|fewer than)|<=|\u2264) ?(?P<limit>[1-9]\d{0,2})", re.IGNORECASE)
# As `to_df()` writes a suppressed count.
_INTERVAL = re.compile(r"\[(?P<least>\d+)\.0, (?P<most>\d+)\.0\]")
# Most fractions, which cannot be mistaken for thousands.
_FRACTION = re.compile(r"\d+\.(\d\d?|\d{4,})")
# Invisible marks are left out, and full-width letters and digits become ordinary ones.
_PLAIN = dict.fromkeys(map(ord, "\0\ufeff\u200b\u200e\u200f\u2060")) | {x: x - 0xFEE0 for x in range(0xFF01, 0xFF5F)}


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    # The last form groups by lakhs: 12,34,567.
    whole = rf"(\d+|[1-9]\d{{0,2}}(\{thousands}\d{{3}})+|[1-9]\d?(,\d\d)+\{thousands}\d{{3}})"
    return re.compile(rf"[+-]?({whole}(\{decimal}\d*)?|\{decimal}\d+)([eE][+-]?\d+)?(\s?%)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


class CellType(enum.IntEnum):
    MISSING = 0
    NUMBER = 1
    # Digits that the table's decimal mark does not settle, or does not fit.
    UNCLEAR = 2
    # A count that is known only within bounds. Written as <5, it may also be a band of age.
    SUPPRESSED = 3
    DATE = 4
    TEXT = 5


@dataclass(frozen=True)
class DateRange:
    """A period of pandas: its first day and its last or, if it is not of whole days, the instants at its ends."""

    first: dt.datetime
    last: dt.datetime
    is_days: bool = True


Cell = str | int | float | dt.datetime | DateRange


def as_cell(value: Any) -> Cell:
    """Any value of a file, a data frame or an option, as the plain value that it stands for. Missing is ''."""
    if isinstance(value, str):
        is_plain = value.isascii() and value.isprintable()
        return " ".join((value if is_plain else unicodedata.normalize("NFC", value.translate(_PLAIN))).split())
    if isinstance(value, bool | np.bool_ | np.timedelta64):
        return str(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real | decimal.Decimal):
        return "" if math.isnan(value) else float(value)
    if value is None or str(value) in ("NaT", "<NA>"):
        return ""
    if isinstance(value, np.datetime64):
        # A month or a year is not its first day.
        return str(value) if np.datetime_data(value.dtype)[0] in ("M", "Y") else value.astype("datetime64[us]").item()
    if isinstance(value, dt.date):
        # The clock on the wall is kept, and its zone left out.
        return dt.datetime(*value.timetuple()[:6], getattr(value, "microsecond", 0))
    if hasattr(value, "end_time"):
        return _date_range(value.start_time, value.end_time.ceil("s"), "left")
    if isinstance(getattr(value, "right", None), dt.date):
        return _date_range(value.left, value.right, value.closed)
    return value if isinstance(value, DateRange) else as_cell(str(value))


def _date_range(left: dt.datetime, right: dt.datetime, closed: str) -> DateRange:
    first, last = (dt.datetime(*each.timetuple()[:6]) for each in (left, right))
    if first.time() != dt.time() or last.time() != dt.time():
        return DateRange(first, last, is_days=False)
    day = dt.timedelta(days=1)
    return DateRange(first + day * (closed in ("right", "neither")), last - day * (closed in ("left", "neither")))


def label_of(cell: Any) -> str:
    """A cell as a name: for a title, a group or a message."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, DateRange):
        return f"{label_of(cell.first)} to {label_of(cell.last)}"
    return str(cell).removesuffix(" 00:00:00" if isinstance(cell, dt.datetime) else ".0")


def folded(name: str) -> str:
    """A name, without the differences of letter case and spacing that people do not mean."""
    return " ".join(name.replace("_", " ").split()).casefold()


def words(title: str) -> str:
    """A title's words alone, in lower case."""
    return " ".join(re.findall(r"[^\W_]+", title)).casefold()


def camel_words(title: str) -> str:
    """The same, with words that only their capitals part, as in `cumCases`, taken apart."""
    return words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title))


def is_missing(cell: str) -> bool:
    """Na, Nan and Nat are names."""
    return cell.lower() in _MISSING and cell not in ("Na", "Nan", "Nat")


def is_total(label: str) -> bool:
    return bool(_TOTAL.fullmatch(words(label)))


def _tidy(cell: str) -> str:
    return _SPACING.sub("", cell.replace("\u2212", "-"))


def marks(cell: str) -> str:
    """The decimal marks under which text is a number."""
    if cell.isdecimal():
        return ".,"
    if _FRACTION.fullmatch(cell):
        return "."
    tidy = _tidy(cell)
    return "".join(mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(tidy))


def is_count(cell: str) -> bool:
    """Whether text is a number or a suppressed count."""
    return bool(marks(cell) or _SUPPRESSED.fullmatch(cell) or _INTERVAL.fullmatch(cell))


def least_suppressed(cell: Any) -> int:
    """The least that a suppressed count could be, going by its text alone."""
    return int(match["least"]) if (match := _INTERVAL.fullmatch(cell)) else 0


def readings(cell: str, decimal: str | None) -> set[float]:
    """The numbers that text could be, under a decimal mark or under either."""
    found = set()
    for mark in (mark for mark in marks(cell) if decimal in (None, mark)):
        plain = _tidy(cell).replace("," if mark == "." else ".", "").replace(mark, ".")
        found.add(float(plain[:-1]) / 100 if plain.endswith("%") else float(plain))
    return found


def typed(cell: Cell, decimal: str | None) -> tuple[CellType, float]:
    """A cell's type, and its number: for a suppressed count, the most that it could be."""
    if isinstance(cell, dt.datetime | DateRange):
        return CellType.DATE, math.nan
    if not isinstance(cell, str) or cell.isdecimal() or (decimal != "," and _FRACTION.fullmatch(cell)):
        found = {float(cell)}
    elif is_missing(cell):
        return CellType.MISSING, math.nan
    elif match := _SUPPRESSED.fullmatch(cell):
        return CellType.SUPPRESSED, int(match["limit"]) - bool(match["below"])
    elif (match := _INTERVAL.fullmatch(cell)) and int(match["least"]) < int(match["most"]):
        return CellType.SUPPRESSED, int(match["most"])
    elif not marks(cell):
        return CellType.TEXT, math.nan
    else:
        found = readings(cell, decimal)
    is_clear = len(found) == 1 and math.isfinite(number := found.pop())
    return (CellType.NUMBER, number) if is_clear else (CellType.UNCLEAR, math.nan)
