"""Dates as format versions 1 and 2 had them read, cell by cell and with any year last. Only saved files need this."""

import datetime as dt
import re
from collections.abc import Sequence

import numpy as np

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+)?|\d{8}|\d{4}-W\d\d-\d")
_YEAR_LAST = re.compile(r"(?<![\d./:-])(\d{1,2})(?:[./-] ?| )(\d{1,2})(?:[./-] ?| )(\d{4}|\d{2})(?![\d:])")


def lenient_dates(labels: Sequence[str], dayfirst: bool | None) -> np.ndarray:
    """As `datetime64`. It raises a `ValueError` for a label that is no date."""
    distinct = list(dict.fromkeys(labels))
    pairs = [(int(match[1]), int(match[2])) for match in map(_YEAR_LAST.search, distinct) if match]
    if dayfirst is None:
        dayfirst = sum(first > 12 for first, _ in pairs) >= sum(second > 12 for _, second in pairs)
    dates = {label: _date(label, dayfirst) for label in distinct}
    return np.array([dates[label] for label in labels], "datetime64[us]")


def _date(label: str, dayfirst: bool) -> dt.datetime:
    from dateutil import parser

    if _ISO.fullmatch(label):
        return dt.datetime.fromisoformat(label)
    date = parser.parse(label, dayfirst=dayfirst and bool(_YEAR_LAST.search(label)), ignoretz=True)
    is_next_century = date.year > dt.date.today().year + 10 and str(date.year) not in label
    return date.replace(year=date.year - 100) if is_next_century else date
