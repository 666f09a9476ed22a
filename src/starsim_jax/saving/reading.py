"""Making declarations again from their records."""

import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..inference.methods.choice import STATE_TYPES
from ..model.calls import IS_LOADING
from ..model.deliveries import Delivery
from ..model.modules import BoolState, FloatArr
from .code import unbound, with_weights
from .kinds import CALLED, PIECES, constants
from .values import ValueReader
from .writing import Record, initializer

_CALLABLES: dict[str, Any] = {"partial": functools.partial, "method": types.MethodType, "property": property}


class Reader(ValueReader):
    """`supply` gives the user's object for the number of a record of code."""

    def __init__(self, records: list[Record], arrays: Mapping[str, np.ndarray], supply: Callable[[int], Any]) -> None:
        super().__init__(arrays)
        self._records, self._supply = records, supply
        self._made: dict[int, Any] = {}
        # Code may read the very declaration that holds it, so what it reads is filled in afterwards.
        self._unfilled: list[tuple[Callable[[dict[str, Any]], None], Record]] = []
        # A disease's states are in the order that they were made in.
        for _, number in sorted((x["order"], number) for number, x in enumerate(records) if x["kind"] == "State"):
            self.other("object", number)

    def whole(self, saved: Any) -> Any:
        value = self.read(saved)
        self._fill()
        return value

    def _fill(self) -> None:
        while self._unfilled:
            bind, saved = self._unfilled.pop()
            bind(self.fields(saved))

    def other(self, tag: str, body: Any) -> Any:
        if tag == "constant":
            return constants()[body]
        if tag == "state":
            return STATE_TYPES[body[0]](**self.fields(body[1]))
        if tag != "object":
            raise KeyError(tag)
        if body not in self._made:
            self._made[body] = self._object(body, self._records[body])
        return self._made[body]

    def _object(self, number: int, record: Record) -> Any:
        if (kind := record["kind"]) == "code":
            return self._code(self._supply(number), record)
        if kind == "member":
            owner = self.read(record["of"])
            return (owner.results if isinstance(owner, Delivery) else owner.named_parts)[record["name"]]
        if kind in CALLED:
            return self._declaration(number, record)
        return (_CALLABLES | PIECES)[kind](
            *self.read(record.get("args", [])), **self.fields(record.get("keywords", {}))
        )

    def _declaration(self, number: int, record: Record) -> Any:
        kind = CALLED[record["kind"]]
        own = self.read(record["class"]) if "class" in record else kind
        if not (isinstance(own, type) and issubclass(own, kind)):
            raise TypeError(f"code= must give a subclass of ss.{record['kind']}, not {own!r}.")
        # It exists before its arguments do, as one of them may be its own method.
        made: Any = object.__new__(own)
        self._made[number] = made
        if "keywords" in record:
            args, keywords = self.read(record.get("args", [])), self.fields(record["keywords"])
            if record["kind"] == "Sim":
                self._fill()
            token = IS_LOADING.set(True)
            try:
                initializer(kind)(made, *args, **keywords)
            finally:
                IS_LOADING.reset(token)
        if "dimensions" in record:
            made.splits = self.read(record["dimensions"])
        if "attributes" in record:
            self._unfilled.append((functools.partial(_add_attributes, made), record["attributes"]))
        if "defines" in record:
            pars, states, results = self.read(record["defines"])
            made.define_pars(**pars)
            made.define_states(*((BoolState if is_bool else FloatArr)(name, x) for name, x, is_bool in states))
            made.define_results(*results)
        return made

    def _code(self, given: Any, record: Record) -> Any:
        if record.get("variables") and isinstance(given, types.FunctionType):
            given, bind = unbound(given)
            self._unfilled.append((bind, record["variables"]))
        elif record.get("attributes") and isinstance(given, type):
            given = type(given.__name__, (given,), {"__module__": given.__module__} | self.fields(record["attributes"]))
        elif "weights" in record:
            given = with_weights(given, self.read(record["weights"]), record["name"])
        return given


def _add_attributes(declaration: Any, attributes: dict[str, Any]) -> None:
    """What the library's own `__init__` set has been checked, and stays."""
    vars(declaration).update(attributes | vars(declaration))
