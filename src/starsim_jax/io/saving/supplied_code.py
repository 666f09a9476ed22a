"""Matching what the user passes as `code=` to the code that a file asks for."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

from .record_writer import Record, RecordWriter
from .saved_code import outline

AS_GIVEN = "Saved results are as they were, but Rt, projections and new runs use what you gave."


class MissingCodeError(ValueError):
    pass


def _unnumbered(name: str) -> str:
    return re.sub(r" \d+$", "", name)


class Supplied:
    """`code` is a function, a class, anything that holds some, or a list of those; or a dict of them by saved name."""

    def __init__(self, path: object, records: list[Record], code: Any) -> None:
        self._path, self._records = path, records
        self._wanted = {number: x for number, x in enumerate(records) if x["kind"] == "code"}
        self._named = dict(code) if isinstance(code, Mapping) else {}
        # Writing it out finds the functions within a sim, a class or a closure.
        finder = RecordWriter()
        finder.write(list(code.values()) if isinstance(code, Mapping) else code)
        self._offered = {finder.records[number]["name"]: each for number, each in finder.code.items()}
        self._warned: set[str] = set()

    def _match(self, record: Record) -> Any:
        name = record["name"]
        if name in self._named:
            return self._named[name]
        alike = {x: y for x, y in self._offered.items() if _unnumbered(x) == _unnumbered(name)}
        same = {x: y for x, y in alike.items() if outline(y) == record["outline"]}
        rivals = {x["name"] for x in self._wanted.values() if _unnumbered(x["name"]) == _unnumbered(name)}
        if len(same) == 1 and (record["outline"] or len(rivals) == 1):
            return next(iter(same.values()))
        # What cannot be told apart goes by its order, but only if there are as many as before.
        return (same or alike).get(name) if len(alike) == len(rivals) and (same or len(alike) == 1) else None

    def __call__(self, number: int) -> Any:
        record = self._records[number]
        if (found := self._match(record)) is None:
            missing = {x["name"]: x["used in"] for x in self._wanted.values() if self._match(x) is None}
            # A class brings its own methods, and a function those that it calls.
            listing = [f"  {name!r}, in {where}" for name, where in missing.items() if where not in missing]
            raise MissingCodeError(
                f"{self._path} needs your own code, which a file never holds:\n"
                + "\n".join(listing or [f"  {record['name']!r}"])
                + "\nPass the functions and classes, or a sim made with them: ss.load(path, code=[...]). Or give them "
                f"by these names: code={{{record['name']!r}: ...}}."
            )
        if record["outline"] not in (None, outline(found)) and record["name"] not in self._warned:
            self._warned.add(record["name"])
            warnings.warn(
                f"{record['name']} is not the code that {self._path} was saved with. {AS_GIVEN}",
                stacklevel=2,
            )
        return found
