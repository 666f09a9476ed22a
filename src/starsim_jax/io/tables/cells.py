"""One cell of text: a title, a missing value, a total or a number."""

import datetime as dt
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

UNCALCULATED = "(a formula with no saved value)"
# While a file of format version 1 is opened, the numbers to which its release added a zero that changed them.
ONCE_MISREAD: ContextVar[list[str] | None] = ContextVar("once misread", default=None)
# A dash is not among these, because official statistics use it for zero.
_MISSING = {"", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "#n/a", "."}
_TOTAL = re.compile(r"(grand |sub ?)?totals?( \w+)?|sum|overall|all( ages| persons| people)?|both( sexes)?|persons")
_SPACING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
# Invisible marks are left out, and full-width letters and digits become ordinary ones.
_PLAIN = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060")) | {x: x - 0xFEE0 for x in range(0xFF01, 0xFF5F)}


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    # The last form groups by lakhs: 12,34,567.
    whole = rf"(\d+|[1-9]\d{{0,2}}(\{thousands}\d{{3}})+|[1-9]\d?(,\d\d)+\{thousands}\d{{3}})"
    return re.compile(rf"[+-]?({whole}(\{decimal}\d*)?|\{decimal}\d+)([eE][+-]?\d+)?(\s?%)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


class Stored(str):
    """A fraction that was stored as a number, so that its point is a decimal point whatever the text around it has."""

    def written(self, decimal: str | None) -> str:
        if decimal is None and len(marks(self)) > 1:
            if (misread := ONCE_MISREAD.get()) is not None and float(f"{self}0") != float(self):
                misread.append(str(self))
            # A fourth decimal tells 1.234 from a thousand and more.
            return re.sub(r"\.\d+", r"\g<0>0", self)
        return str(self).replace(".", decimal or ".")


def as_cell(value: Any) -> str:
    """Any value of a workbook, a data frame or an option, as text."""
    if isinstance(value, str):
        is_plain = value.isascii() and value.isprintable()
        return " ".join((value if is_plain else unicodedata.normalize("NFC", value.translate(_PLAIN))).split())
    if isinstance(value, dt.date | np.datetime64):
        return re.sub(r"[T ]00:00(:00(\.0+)?)?$", "", str(value))
    text = "" if value is None else str(value).removesuffix(".0")
    return Stored(text) if "." in text else text


def folded(name: str) -> str:
    """A name, without the differences of letter case and spacing that people do not mean."""
    return " ".join(name.replace("_", " ").split()).casefold()


def words(title: str) -> str:
    """A title's words alone, in lower case."""
    return " ".join(re.findall(r"[^\W_]+", title)).casefold()


def is_missing(cell: str) -> bool:
    """Na, Nan and Nat are names."""
    return cell.lower() in _MISSING and cell not in ("Na", "Nan", "Nat")


def is_total(label: str) -> bool:
    return bool(_TOTAL.fullmatch(words(label)))


def _tidy(cell: str) -> str:
    return _SPACING.sub("", cell.replace("\u2212", "-"))


def marks(cell: str) -> str:
    """The decimal marks under which a cell is a number."""
    if cell.isdecimal():
        return ".,"
    tidy = _tidy(cell)
    return "".join(mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(tidy))


def to_float(cell: str, decimal: str) -> float:
    plain = _tidy(cell).replace("," if decimal == "." else ".", "").replace(decimal, ".")
    return float(plain[:-1]) / 100 if plain.endswith("%") else float(plain)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the cells need which can be read in only one way."""
    written = (cell for cell in cells if ("," in cell or "." in cell) and not isinstance(cell, Stored))
    votes = Counter(map(marks, written))
    return None if votes["."] == votes[","] else max(".,", key=votes.__getitem__)
