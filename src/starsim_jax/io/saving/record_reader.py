"""Making declarations again from their records."""

import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...errors import WAIVED, refuse, waiving
from ...inference.methods.choice import STATE_TYPES
from ...model.deliveries import Delivery
from ...model.modules import BoolState, FloatArr
from ...model.user_code.rebinding import class_with, compiler_of, unbound
from ...model.user_code.variables import is_own, read_now, wrapped_by
from ..remembered_calls import CALL, IS_LOADING
from .earlier_data import EarlierData
from .kinds import CALLED, PIECES, constants, diffrax_solver
from .migrations import READ_EARLIER, TEXT_TABLE, table_of_text
from .plain_values import ValueReader
from .record_writer import ALL_OPTIONS, Record, RecordWriter, initializer, is_savable
from .saved_code import fingerprint, with_weights

_CALLABLES: dict[str, Any] = dict(partial=functools.partial, method=types.MethodType, property=property)
_CALLABLES |= dict(staticmethod=staticmethod, classmethod=classmethod) | {TEXT_TABLE: table_of_text}


class RecordReader(ValueReader):
    """`supply` gives the user's object for the number of a record of code. `changed` names what differs from the
    file's and cannot be put back. `is_earlier` says that an earlier release made the work.
    `rereadings` says what is now read otherwise in its data.
    """

    def __init__(
        self,
        records: list[Record],
        arrays: Mapping[str, np.ndarray],
        supply: Callable[[int], Any],
        is_earlier: bool = False,
    ) -> None:
        super().__init__(arrays)
        self._records, self._supply, self.is_earlier = records, supply, is_earlier
        self._made: dict[int, Any] = {}
        self.changed: list[str] = []
        self.rereadings: list[str] = []
        self._waived: dict[int, list[Exception]] = {}
        # Code may read the very declaration that holds it, so what it reads is filled in afterwards.
        self._unfilled: list[tuple[Callable[[dict[str, Any]], None], Record]] = []
        # A disease's states are in the order that they were made in.
        for _, number in sorted((x["order"], number) for number, x in enumerate(records) if x["kind"] == "State"):
            self.other("object", number)

    def whole(self, saved: Any) -> Any:
        before = dict(self._made)
        try:
            value = self.read(saved)
            self._fill()
        except Exception:
            self._made, self._unfilled = before, []
            raise
        return value

    def copied(self, saved: Any, writer: RecordWriter, numbers: dict[int, int]) -> Any:
        """What could not be made for want of its code, written to another file as it stands in this one."""
        match saved:
            case {"object": int(number)} if number in self._made:
                return writer.write(self._made[number])
            case {"object": int(number)}:
                if number not in numbers:
                    numbers[number] = len(writer.records)
                    writer.records.append({})
                    writer.records[numbers[number]] = self.copied(self._records[number], writer, numbers)
                return {"object": numbers[number]}
            case {"file": str(name)} if name in self.arrays:
                return writer.write(self.arrays[name])
            case dict():
                return {key: self.copied(item, writer, numbers) for key, item in saved.items()}
        return [self.copied(item, writer, numbers) for item in saved] if isinstance(saved, list) else saved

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
            with waiving() as errors:
                self._made[body] = self._object(body, self._records[body])
            self._waived[body] = list(dict.fromkeys(errors))
            if errors and self._records[body]["kind"] in CALLED:
                vars(self._made[body])[WAIVED] = self._waived[body]
        # Whatever holds a part that is refused is refused too.
        for error in self._waived.get(body, ()):
            refuse(error)
        return self._made[body]

    def _object(self, number: int, record: Record) -> Any:
        if (kind := record["kind"]) == "code":
            return self._code(self._supply(number), record)
        if kind == "member":
            owner = self.read(record["of"])
            return (owner.results if isinstance(owner, Delivery) else owner.named_parts)[record["name"]]
        if kind == "diffrax":
            return diffrax_solver(record["name"])
        if kind == "instance":
            if not is_own(own := self.read(record["class"])) or not isinstance(own, type):
                raise TypeError(f"code= must give a class of your own, not {own!r}.")
            made: Any = object.__new__(own)
            self._unfilled.append((vars(made).update, record["attributes"]))
            return made
        if READ_EARLIER in record:
            for message in record[READ_EARLIER]:
                refuse(ValueError(message))
            return EarlierData(*self.read(record.get("args", [])), **self.fields(record["keywords"]))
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
            if ALL_OPTIONS not in record and CALL in vars(made) and vars(made)[CALL].spent is not None:
                vars(made)[CALL] = vars(made)[CALL]._replace(spent=None)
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
        if "weights" in record:
            return with_weights(given, self.read(record["weights"]), record["name"])
        read = read_now(own := wrapped_by(given) or given)
        for variable, saved in record.get("not saved", {}).items():
            if variable in read and fingerprint(read[variable]) != saved:
                self.changed.append(f"{variable}, which {record['name']} reads,")
        if "attributes" in record and isinstance(given, type):
            return class_with(given, self.read(record["bases"]), self.fields(record["attributes"]))
        if record.get("variables") and isinstance(own, types.FunctionType) and is_own(own):
            return self._function(own, record) if own is given else self._decorated(given, own, record)
        if "variables" not in record and record.get("fingerprint") not in (None, fingerprint(given)):
            self.changed.append(record["name"])
        return given

    def _function(self, given: types.FunctionType, record: Record) -> types.FunctionType:
        copy, bind = unbound(given)
        self._unfilled.append((bind, record["variables"]))
        return copy

    def _decorated(self, given: Any, inner: types.FunctionType, record: Record) -> Any:
        read, saved = read_now(inner), record["variables"]
        # Version 1 did not look into the modules within a module, or into the body of a class within a function.
        fewer = {name: x for name, x in read.items() if name in saved or (name.count(".") < 2 and not is_savable(x))}
        if record.get("fingerprint", "") in map(fingerprint, (read, fewer)):
            return given
        if compiled := compiler_of(given):
            return compiled(self._function(inner, record))
        self.changed.append(f"What {record['name']} reads")
        return given


class Rehearsal(RecordReader):
    """Reads what has just been written, with the very code that it was written from."""

    def __init__(self, writer: RecordWriter) -> None:
        super().__init__(writer.records, writer.arrays, writer.code.__getitem__)


def _add_attributes(declaration: Any, attributes: dict[str, Any]) -> None:
    """What the library's own `__init__` set has been checked, and stays."""
    vars(declaration).update(attributes | vars(declaration))
