"""Where in a file's rows the table is: under any titles, and above any notes."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .cells import is_count, is_missing, is_total, marks
from .dates import is_date
from .grid import Grid, Row
from .sources import option

_MOST_TITLES = 50
_LEAD_IN = re.compile(r"[^\W\d][\w ]{1,24}:(\s|$)|(foot)?notes?$|sources?$", re.IGNORECASE)
_NUMERALS = re.compile(r"\d+")
_FOOTNOTE = re.compile(r"[*#\u2020\u2021\u00a9\u00b9\u00b2\u00b3]|\[[\w ]+\]|\(\w\)|\w[.)]\s")


class TableBounds(NamedTuple):
    """Where a table is in a grid. `top` is the header's row, or None if there is none."""

    top: int | None
    header: list[str]
    body: np.ndarray
    caption: str


def find_table(
    grid: Grid, name: str, is_title: Callable[[str], bool] | None, is_list: bool, has_header: bool = True
) -> TableBounds:
    """`is_title` knows some titles that the header may have. The rows of a list need hold no number."""
    rows = [grid[index] for index in range(min(len(grid), 10 * _MOST_TITLES))]
    wide = [index for index, row in enumerate(rows) if len(row.filled) > 1]
    if not wide and not (is_list and is_title and any(is_title(row.filled[0]) for row in rows)):
        raise ValueError(f"{name} holds no table: it needs a header, and rows of at least two cells under it.")
    if not has_header:
        body = np.arange(wide[0] if wide else 0, len(grid))
        return TableBounds(None, [], body[: _end(grid, body, is_list)], "")
    if not wide:
        assert is_title is not None
        top = max(index for index, row in enumerate(rows[:_MOST_TITLES]) if not index or is_title(row.filled[0]))
    else:
        top = _header_row(rows, wide, name, is_title, is_list)
    header, body = rows[top].cells, np.arange(top + 1, len(grid))
    if not (is_list or any(map(marks, header[:1]))):
        # Files that were joined repeat the header.
        body = body[(grid.codes[top + 1 :] != grid.codes[top]).any(1)]
    if top and rows[top - 1].line == rows[top].line - 1:
        header = _joined(rows[top - 1], header)
    body = body[: _end(grid, body, is_list)]
    for row in body[grid.codes[body, len(header) :].any(1)][:1]:
        raise ValueError(
            f"{name}, row {grid.lines[row]} has more cells than the {len(header)} of the header, in row "
            f"{rows[top].line}. Check its separators or, if the header is further down, give {option('skiprows=...')}."
        )
    return TableBounds(top, header, body, " ".join(cell for row in rows[:top] for cell in row.filled))


def _header_row(
    rows: list[Row], wide: list[int], name: str, is_title: Callable[[str], bool] | None, is_list: bool
) -> int:
    first = rows[wide[0]]
    if wide[0] and len(first.cells) == 2 and is_count(first.cells[1]) and not marks(first.cells[0]):
        # pandas writes a series with nothing over its index.
        above = rows[wide[0] - 1]
        if above.line == first.line - 1 and len(above.cells) == 2 and not above.cells[0]:
            return wide[0] - 1
    top = None if is_list else _row_of_dates(rows, wide)
    top = _known_header(rows, wide, is_title, is_list) if is_title and top is None else top
    top = (wide[0] if is_list else _above_numbers(rows, wide)) if top is None else top
    for row in rows[:top]:
        if len(row.filled) > 1 and all(cell[0].isdigit() for cell in row.filled):
            raise ValueError(
                f"{name}, row {row.line}, holds data above what seems to be the header, in row {rows[top].line}. Say "
                f"where the table is with {option(f'skiprows={rows[top].line - 1}')} or last_row={rows[top].line - 1}."
            )
    return top


def _row_of_dates(rows: list[Row], wide: list[int]) -> int | None:
    """A row that ends in several dates, over one that has numbers there."""
    for index, below in itertools.pairwise(wide[:_MOST_TITLES]):
        span = rows[index].span
        under = rows[below].cells[span - 2 : span]
        if span > 2 and all(map(is_date, rows[index].cells[span - 2 : span])) and under and all(map(is_count, under)):
            return index
    return None


def _known_header(rows: list[Row], wide: list[int], is_title: Callable[[str], bool], is_list: bool) -> int | None:
    """The row with most known titles. A pair such as 'Year, 2020' is the header only if nothing else is."""

    def merit(index: int) -> tuple[bool, int, int]:
        cells = rows[index].filled
        is_pair = cells[0].endswith(":") or (len(cells) == 2 and cells[1][0].isdigit())
        return not is_pair, sum(map(is_title, cells)), len(cells)

    def is_header(row: Row) -> bool:
        first, *_, last = row.filled
        # A label may look like a title, but then its row ends in a number.
        is_data = bool(marks(last)) and (first[0].isdigit() or is_total(first) or not is_title(first))
        # As a title, <5 never follows a time, and is repeated only along with other bands.
        later = [cell for cell in row.filled[1:] if is_title(cell)]
        is_data |= all(map(is_count, later)) and len(set(later)) < len(later)
        is_data |= is_count(last) and (first[0].isdigit() or is_date(first))
        if sum(map(is_title, row.filled)) < 1 + is_list or is_data:
            return False
        titles = [column for column, cell in enumerate(row.cells) if cell and is_title(cell)]
        return not (is_list and are_names(row.cells, titles, (rows[index].cells for index in wide)))

    return max((index for index in wide[:_MOST_TITLES] if is_header(rows[index])), key=merit, default=None)


def are_names(cells: list[str], columns: Sequence[int], rows: Iterable[list[str]]) -> bool:
    """Whether cells that could be titles, such as P1 and P2, are like the names in those columns of other rows."""
    names = {row[column] for row in rows if row != cells for column in columns if column < len(row)}
    forms = {_NUMERALS.sub("0", name) for name in names}
    return all(_NUMERALS.sub("0", cells[x]) in forms for x in columns) or any(cells[x] in names for x in columns)


def _above_numbers(rows: list[Row], wide: list[int]) -> int:
    """The row above the first that is mostly numbers, if it is as wide; or that row itself."""
    cells = {i: [cell for cell in rows[i].filled if cell != "-" and not is_missing(cell)] for i in wide}
    # Alone among titles, <5 is a band of age.
    is_label = {i: len([*filter(is_count, cells[i])]) < 2 and not rows[i].filled[0][0].isdigit() for i in wide}
    numbers = {i: [bool(marks(cell) if is_label[i] else is_count(cell)) for cell in cells[i]] for i in wide}
    numeric = [i for i in wide if any(numbers[i]) and 2 * sum(numbers[i]) >= len(numbers[i])]
    if not numeric:
        return wide[0]
    spans = Counter(rows[index].span for index in numeric)
    usual = max(spans, key=lambda span: (spans[span], span))
    first = next(i for i in numeric if rows[i].span >= usual or all(x[0].isdigit() for x in rows[i].filled))
    above = max((index for index in wide if index < first), default=None)
    has_corner = not rows[first].cells[next(i for i, cell in enumerate(rows[numeric[-1]].cells) if cell)]
    return first if above is None or has_corner or rows[above].span < rows[first].span else above


def _joined(above: Row, header: list[str]) -> list[str]:
    """A header of two rows. The upper one has the titles that the lower lacks, and tells apart those it repeats."""
    upper = (above.cells + [""] * len(header))[: len(header)]
    counts, joined, group = Counter(header), [], ""
    is_grouped = len(above.filled) > 1 and any(title and count > 1 for title, count in counts.items())
    for over, title in zip(upper, header, strict=True):
        group = over or group
        if not title:
            joined.append(over if len(above.filled) > 1 else "")
        else:
            joined.append(f"{group} {title}".strip() if is_grouped and counts[title] > 1 else title)
    return joined


def _end(grid: Grid, body: np.ndarray, is_list: bool) -> int:
    """How many rows come before the notes. Where it is not clear, a row is data, and is refused if it is wrong."""
    end = len(body)
    while end > 1 and _may_be_note(grid[body[end - 1]], grid[body[0]], is_list):
        end -= 1
    for index in range(end, len(body)):
        row = grid[body[index]]
        text, is_apart = " ".join(row.filled), row.line > grid.lines[body[index - 1]] + 1
        length, is_marked = len(text.split()), _LEAD_IN.match(text) or _FOOTNOTE.match(text)
        is_prose = (length > 5 and len(row.filled) == 1) or (length > 2 and (len(row.cells) == 1 or text.endswith(".")))
        if is_marked or is_prose or (is_apart and length > 1):
            return index
    return len(body)


def _may_be_note(row: Row, first: Row, is_list: bool) -> bool:
    cells = row.filled
    if len(cells) == 1:
        return not (is_missing(cells[0]) or is_date(cells[0])) and any(map(str.isalpha, cells[0]))
    if _LEAD_IN.match(cells[0]) and not _LEAD_IN.match(first.filled[0]):
        return True
    is_numbered = len(cells) == 2 and len(cells[0]) < 4 and len(cells[1].split()) > 3
    is_sentence = len(" ".join(cells).split()) > 4 and not any(x[0].isdigit() or is_missing(x) for x in cells[1:])
    return not is_list and (is_numbered or is_sentence)
