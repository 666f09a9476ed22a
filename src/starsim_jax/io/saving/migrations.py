"""From an earlier version of the format to the present one."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...model.reciprocal_ties import is_listed_both_ways
from ..tables import Table, TypedColumn, numbered
from ..tables.contents import ONCE_MISREAD
from .plain_values import ValueReader

TEXT_TABLE = "table of text"
# Marks the record of data that are read by the rules of versions 1 and 2. It holds what today's rules refuse them for.
READ_EARLIER = "read as in version 2"
_BOTH_WAYS = "A tie that is listed both ways counted twice, and a new run counts it once."


def migrated(manifest: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> tuple[dict[str, Any], list[str]]:
    """The manifest in the present version, and what only its records show that a new run will do otherwise."""
    if manifest["version"] < 3:
        _mark_tables(manifest["objects"])
        for walk in (record for record in manifest["objects"] if record["kind"] == "RandomWalk"):
            # A fit holds as many steps as its walk had.
            walk["keywords"]["steps_at_stop"] = False
    if manifest["version"] > 1:
        return manifest, []
    records, changes = manifest["objects"], []
    for record in records:
        keywords = record.get("keywords", {})
        if record["kind"] == "RandomWalk":
            # One walk served all places.
            keywords["shared"] = True
        elif record["kind"] == "Pregnancy":
            # These held whatever ages a table of fertility had.
            record["keywords"] = {"min_age": 15, "max_age": 50} | keywords
        elif record["kind"] == "StaticNet":
            for edges in _edges(keywords, records):
                if edges["is_directed"]:
                    # The second of a tie infected the first, however the ties were given.
                    keywords |= {"directed": True, "direction": "reverse"}
                elif is_listed_both_ways(np.reshape(ValueReader(arrays).read(edges["pairs"]), (-1, 2))):
                    changes.append(_BOTH_WAYS)
    return manifest, changes


def _mark_tables(records: list[Any]) -> None:
    """Tables were of text, and a sim's data were read by other rules."""
    for keywords in [record["keywords"] for record in records if record["kind"] == "Sim"]:
        data = keywords.get("data")
        if data is not None and not ("object" in data and records[data["object"]]["kind"] == "SimData"):
            keywords["data"] = {"object": len(records)}
            records.append({"kind": "SimData", "keywords": {"source": data}})
    for record in records:
        if record["kind"] == "Table":
            record["kind"] = TEXT_TABLE
        elif record["kind"] == "SimData":
            record[READ_EARLIER] = []


def table_of_text(name: str, header: list[str], rows: list[list[str]], lines: list[int], **others: Any) -> Table:
    """A table as the first two versions held it, with every cell as text."""
    others.pop("origins", None)
    decimal, columns = others.get("decimal", "."), []
    for cells in ([row[column] for row in rows] for column in range(len(header))):
        firsts, codes = numbered(cells)
        columns.append(TypedColumn.of_cells([cells[row] for row in firsts], decimal).taken(codes).with_zeros_noted())
    return Table(name, header, columns, np.array(lines, int), first_row=TypedColumn.of_cells(header, decimal), **others)


def _edges(keywords: dict[str, Any], records: list[Any]) -> Iterator[dict[str, Any]]:
    given = (keywords.get(name) for name in ("graph", "edges"))
    return (records[each["object"]]["keywords"] for each in given if isinstance(each, dict))


@contextlib.contextmanager
def noting_misreadings(is_wanted: bool) -> Iterator[list[str]]:
    """Collect the numbers in tables that the release of version 1 read with a zero on their end."""
    misread: list[str] = []
    token = ONCE_MISREAD.set(misread if is_wanted else None)
    try:
        yield misread
    finally:
        ONCE_MISREAD.reset(token)
