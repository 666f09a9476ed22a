"""A column of dates, in the usual spellings."""

import datetime as dt
import re
from collections.abc import Callable

from .options import option

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+)?|\d{8}|\d{4}-W\d\d-\d")
_YEAR_LAST = re.compile(r"(?<![\d./:-])(\d{1,2})(?:[./-] ?| )(\d{1,2})(?:[./-] ?| )(\d{4}|\d{2})(?![\d:])")


def read_dates(cells: list[str], dayfirst: bool | None, where: Callable[[int], str]) -> list[dt.datetime]:
    """Whether the day or the month comes first is settled once, for the whole column."""
    rows: dict[str, int] = {}
    for row, cell in enumerate(cells):
        rows.setdefault(cell, row)
    parts = {cell: (int(match[1]), int(match[2])) for cell in rows if (match := _YEAR_LAST.search(cell))}
    if dayfirst is None and any(max(each) > 12 for each in parts.values()):
        dayfirst = sum(first > 12 for first, _ in parts.values()) >= sum(second > 12 for _, second in parts.values())
    dates = {}
    for cell, row in rows.items():
        if dayfirst is None and len(set(parts.get(cell, ()))) > 1:
            raise ValueError(
                f"{where(row)}: {cell!r} could have the day or the month first. "
                f"Say which with {option('dayfirst=True')} or dayfirst=False."
            )
        try:
            dates[cell] = _date(cell, bool(dayfirst))
        except (ValueError, OverflowError):
            problem = f"cannot read {cell!r} as a date like the others. Write it as year-month-day: 2020-03-16."
            if re.fullmatch(r"\d{5}(\.\d+)?", cell):
                problem = f"{cell} looks like a spreadsheet's number for a date. Format the column as dates."
            raise ValueError(f"{where(row)}: {problem}") from None
    if swapped := _swapped(dates, parts):
        raise ValueError(
            f"{where(rows[swapped])}: {swapped} seems to have its day and month swapped, as a spreadsheet does when it "
            f"converts some dates and leaves others, such as {next(iter(parts))!r}, as text. Enter those dates again."
        )
    return [dates[cell] for cell in cells]


def _date(cell: str, dayfirst: bool) -> dt.datetime:
    from dateutil import parser

    if _ISO.fullmatch(cell):
        return dt.datetime.fromisoformat(cell)
    match = _YEAR_LAST.search(cell)
    if re.fullmatch(r"\d+(\.\d+)?", cell) or (match and int(match[2 if dayfirst else 1]) > 12):
        raise ValueError
    # Two defaults expose a part that the cell leaves out, which the parser would otherwise make up.
    date, other = (
        parser.parse(cell, dayfirst=dayfirst and bool(match), ignoretz=True, default=default)
        for default in (dt.datetime(2000, 1, 1), dt.datetime(2004, 3, 3))
    )
    if date != other:
        raise ValueError
    # A two-digit year is at most ten years ahead: '68' is 1968.
    is_next_century = date.year > dt.date.today().year + 10 and str(date.year) not in cell
    return date.replace(year=date.year - 100) if is_next_century else date


def _swapped(dates: dict[str, dt.datetime], parts: dict[str, tuple[int, int]]) -> str | None:
    """A date that a spreadsheet set to another country's order has misread.

    It converts the dates that are valid in its own order, wrongly, and leaves the rest as text. The sign is that the
    column spans less time with the converted ones swapped back.
    """
    converted = {cell: date for cell, date in dates.items() if cell not in parts}
    if not parts or not converted or any(max(each) <= 12 for each in parts.values()):
        return None
    if any(date.day > 12 or not _ISO.fullmatch(cell) for cell, date in converted.items()):
        return None
    back = dates | {cell: date.replace(month=date.day, day=date.month) for cell, date in converted.items()}
    first, last = min(back.values()), max(back.values())
    if last - first >= max(dates.values()) - min(dates.values()):
        return None
    return next(cell for cell, date in converted.items() if not first <= date <= last)
