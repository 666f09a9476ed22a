"""Which columns of a file or a data frame hold ties: their two ends, their weights, and the times of a log."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import unknown
from ..io import tables
from ..io.remembered_calls import IS_LOADING
from ..io.tables import Source, Table, are_names, is_missing, marks, option, read_table, words
from ..io.tables.archives import unpacked
from ..io.tables.sources import items_in
from .contact_logs import distinct_rows, may_end_with_times, may_start_with_times

_ENDS = (
    *(("source", "target"), ("from", "to"), ("p1", "p2"), ("i", "j"), ("u", "v"), ("src", "dst"), ("ego", "alter")),
    *(("node1", "node2"), ("id1", "id2"), ("person1", "person2"), ("usera", "userb"), ("sender", "receiver")),
    *(("sourceid", "targetid"), ("fromid", "toid"), ("fromnodeid", "tonodeid")),
)
_WEIGHTS = ("weight", "weights", "w")
_LAST_TIMES = ("end", "stop", "terminus")
_TIMES = ("t", "time", "timestamp", "ts", "unixts", "timestep", "date", "datetime", "day", "week", "start", "onset")
# How a column of Gephi's, or one of flags, says that a tie is undirected, and that it is directed.
_WAYS = ({"undirected", "false"}, {"directed", "true"})
_COMMENTS = re.compile(rb"(?:\xef\xbb\xbf)?((?:(?:%|#+[ \t\r\n])[^\n]*\n?){0,1000})")
_SUMMING = "repeated='sum'"


class TieTable(NamedTuple):
    """A table, and its columns by their roles. `times` numbers each row's time, if it is a log."""

    table: Table
    ends: tuple[int, ...]
    weight: int | None
    times: np.ndarray | None
    is_directed: bool


def read_ties(source: Source, weights: Any, directed: bool | None, label: str) -> TieTable:
    """Read a table of ties, and find its columns' roles. `weights` and `directed` are those of `ss.StaticNet`."""
    if source.repeated not in (None, "sum"):
        raise ValueError(f"A repeated tie counts again, so repeated={source.repeated!r} does not apply to {label}.")
    comments = _comments(source)
    table, titles = _titled(source, comments)
    says_directed = any(re.match(r"% *asym\b|# *Directed\b", line) for line in comments)
    is_directed = says_directed if directed is None else directed
    weight = next((titles.index(title) for title in _WEIGHTS if title in titles), None)
    if isinstance(weights, str):
        if _titles([weights])[0] not in titles:
            raise ValueError(unknown(f"column of {table.name}:", weights, table.header))
        weight = titles.index(_titles([weights])[0])
    times = [i for i, title in enumerate(titles) if title in (*_TIMES, *_LAST_TIMES) and i != weight]
    others = [i for i in range(len(titles)) if i not in times and (table.header[i] or source.header is True)]
    if len(others) < 2 and titles[:2] in (["start", "end"], ["start", "stop"]):
        times, others = [], list(range(len(titles)))
    ends, is_chosen = _end_columns(titles), source.columns is not None
    if len(others) == 3 and weight is None and ends in (None, tuple(others[:2])):
        if not any(titles):
            weight = 2 if is_chosen else _third_column(table, weights)
        elif is_chosen and table.has_numbers(others[2]):
            weight = others[2]
    if ends is None and others[2:] != [weight] * (weight is not None):
        raise _unclear(table, titles)
    ends, weight = ends or tuple(others[:2]), weight if weights is None or isinstance(weights, str) else None
    if len(ends) < 2:
        raise _unclear(table, titles)
    if is_directed and ends[0] > ends[1] and is_chosen:
        raise ValueError(
            f"columns= puts {table.header[ends[1]]!r} first in {label}, but by their titles {table.header[ends[0]]!r} "
            "is. Name them in that order, and say which infects the other with direction=."
        )
    if any(titles):
        _refuse_unread_columns(table, (*ends, *times, weight), weights is None, is_directed)
    if table.header_line and not len(table):
        raise ValueError(f"{table.name} has a header but no ties.")
    for end in ends:
        table.require_filled(end)
    return TieTable(table, ends, weight, _times(table, times, weight is None and weights is None), is_directed)


def unread_numbers(whose: str, title: Any) -> ValueError:
    return ValueError(
        f"{whose} has numbers under {title!r}, which may be the ties' weights. Give weights={title!r}, or "
        "weights=False for ties that are all alike."
    )


def _titles(header: Iterable[str]) -> list[str]:
    return [words(title).replace(" ", "") for title in header]


def _end_columns(titles: list[str]) -> tuple[int, ...] | None:
    return next((tuple(map(titles.index, pair)) for pair in _ENDS if set(pair) <= set(titles)), None)


def _comments(source: Source) -> list[str]:
    """The lines with which SNAP, KONECT and `numpy.savetxt` begin a file, and say what is in it."""
    if not isinstance(source.data, str | os.PathLike) or IS_LOADING.get():
        return []
    contents, name, _ = unpacked(Path(source.data).expanduser(), source.member)
    found = _COMMENTS.match(contents)
    lines = found[1].decode(errors="replace").splitlines()[source.skiprows :] if found else []
    if any(line.startswith("%%MatrixMarket") for line in lines):
        raise ValueError(f"{name} is in the Matrix Market format. Give the matrix that scipy.io.mmread makes of it.")
    if any(re.match(r"% *bip\b", line) for line in lines):
        raise ValueError(
            f"{name} says that it is bipartite, so one id means different nodes in its two columns. Renumber one of "
            "them, and take that line out."
        )
    return lines


def _titled(source: Source, comments: list[str]) -> tuple[Table, list[str]]:
    """The table and its titles, which are empty if it has none."""
    # A first row of ids must not be taken for the titles that columns= names.
    by_position = [x for x in items_in(source.columns) if isinstance(x, int | np.integer)]
    by_position = by_position if len(by_position) == len(items_in(source.columns)) else []
    options = dict(skiprows=source.skiprows + len(comments), columns=None if by_position else source.columns)
    known = {title for pair in _ENDS for title in pair}
    table = read_table(tables.table(source, **options), None, lambda cell: _titles([cell])[0] in known, is_list=True)
    if table.header_line:
        table = _with_true_header(table)
    if table.has_positional_header and comments:
        titles = re.findall(r"\w+", comments[-1])
        if table.positions == list(range(len(titles))) and _end_columns(_titles(titles)):
            table = replace(table, header=titles, has_positional_header=False)
    if by_position:
        table = table.with_columns(map(table.column, by_position))
    return table, [""] * len(table.header) if table.has_positional_header else _titles(table.header)


def _with_true_header(table: Table) -> Table:
    """The table with its header put right.

    The first row becomes a tie if it is one. Otherwise the copies of it that joined files have are dropped.
    """
    is_copy = np.all([x.meets(title.__eq__) for x, title in zip(table.columns, table.header, strict=True)], 0)
    body, ends = table.with_rows(~is_copy), _end_columns(_titles(table.header))
    if ends is not None:
        names = (name for end in ends if not body.is_numbers(end) for name in body.levels(end))
        if not are_names(table.header, ends, ([name] * len(table.header) for name in names)):
            return body
    if _has_header(body, is_known=ends is not None, recurs=bool(is_copy.any())):
        return body
    header = list(map(str, table.positions or range(len(table.header))))
    return replace(table.without_header(), header=header, has_positional_header=True)


def _has_header(table: Table, is_known: bool, recurs: bool) -> bool:
    """A first row of names is a tie if one of them comes up again, and titles if the rest are numbers.

    One that `is_known` as titles, such as node1 and node2, may be either though they come up again.
    """
    if any(marks(title) for title in table.header):
        return False
    if len(table) and any(map(table.is_numbers, range(len(table.header)))):
        return True
    names = {name for column in range(min(len(table.header), 2)) for name in table.levels(column)}
    if not is_known and (recurs or names.intersection(table.header[:2])):
        return False
    raise ValueError(
        f"The first row of {table.name}, {table.header}, could be titles or a tie. Put source,target above the ties, "
        f"or give {option('header=False')} if it is a tie."
    )


def _naming(table: Table, *titles: str) -> str:
    """How to give titles to a table that has none."""
    header = [*titles, *[""] * (len(table.header) - len(titles))]
    return f"header={header}" if table.lines.size and table.name != "the data" else f"the columns the names {header}"


def _third_column(table: Table, weights: Any) -> int:
    """The weights among three untitled columns, unless these could be a log."""
    if len(table) and may_start_with_times(table):
        log = ("time", "i", "j")
    elif len(table) and weights is None and may_end_with_times(table):
        log = ("i", "j", "time")
    else:
        return 2
    raise ValueError(
        f"{table.name} has no titles, and rows such as {table.row(0)} could be a log of contacts, `{' '.join(log)}`. "
        f"If so, give {_naming(table, *log)} and {_SUMMING}, which weights each tie by its number of rows. If they "
        f"are `i j weight`, give {_naming(table, 'i', 'j', 'weight')}."
    )


def _unclear(table: Table, titles: list[str]) -> ValueError:
    if any(titles) or len(titles) < 4 or not len(table):
        return ValueError(
            f"{table.name} has the columns {table.header}, and it is not clear which hold the ties. Name the two ends "
            f"and any weights, in that order, with {option('columns=[...]')}; or call them source, target and weight."
        )
    return ValueError(
        f"{table.name} has no titles, and it is not clear which of {table.row(0)} hold the ties. For a log of "
        f"contacts, give {_SUMMING}, which weights each tie by its rows, and {_naming(table, 'time', 'i', 'j')} "
        f"(SocioPatterns) or {_naming(table, 'i', 'j', 'weight', 'time')} (KONECT). Otherwise, give the positions of "
        "the two ends and any weights, as columns=[0, 1, 2]."
    )


def _times(table: Table, columns: list[int], counts_rows: bool) -> np.ndarray | None:
    """A number for each row's time, if the table has times. Several must be summed, and that must be asked for."""
    for column in columns:
        title = table.header[column]
        if table.repeated is None and sum(not is_missing(x) for x in table.levels(column)) > 1:
            raise ValueError(
                f"{table.name} has the column {title!r}, but every tie of a static network stands for the whole run. "
                f"Give {_SUMMING} to weight each tie by its rows at all times, or choose one time with "
                f"{option(f'where={{{title!r}: ...}}')}. If the column is how long they met, give weights={title!r}."
            )
        if table.repeated and counts_rows and _titles([title])[0] in _LAST_TIMES:
            raise ValueError(
                f"{table.name} has the column {title!r}, so its contacts may differ in length. Add their lengths as a "
                "column weight, or give weights=False to count each row as one."
            )
    return distinct_rows(table, *columns) if columns else None


def _refuse_unread_columns(table: Table, read: tuple[int | None, ...], guesses: bool, is_directed: bool) -> None:
    """Refuse an unread column that would make it another network. Notes may be passed over.

    `guesses` is about weights.
    """
    for column, (title, name) in enumerate(zip(table.header, _titles(table.header), strict=True)):
        # pandas writes its index with no title, and reads that back as "Unnamed: 0".
        if column in read or not title or title.startswith("Unnamed: "):
            continue
        has = f"{table.name} has the column {title!r}"
        if name in ("type", "directed") and _WAYS[not is_directed] & set(map(str.casefold, table.levels(column))):
            raise ValueError(
                f"{has}, by which some ties are {'un' * is_directed}directed. A network is directed if it is given "
                f"direction=. Read each kind as a network of its own, with {option(f'where={{{title!r}: ...}}')}."
            )
        if guesses and name not in ("directed", "id") and table.has_numbers(column) and table.is_numbers(column):
            if read[-1] is None:
                raise unread_numbers(table.name, title)
            raise ValueError(
                f"{has}, of numbers, beside the weights in {table.header[read[-1]]!r}. A tie has only a weight, so "
                f"say which that is: weights={table.header[read[-1]]!r}."
            )
