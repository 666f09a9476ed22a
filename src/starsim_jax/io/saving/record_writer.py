"""Declarations as a list of records, each of which is a call that makes one again."""

import functools
import inspect
import types
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx

from ...errors import WAIVED
from ...inference.methods.choice import STATE_TYPES
from ...lowering.public_disease import Disease
from ...lowering.public_pregnancy import Pregnancy
from ...model.deliveries import Result
from ...model.disease import OPTIONS
from ...model.edges import Edges
from ...model.modules import Code
from ...model.parameters import Innovations
from ...model.transitions import State, Transition
from ...model.user_code.rebinding import definition_of, own_bases
from ...model.user_code.variables import Reads, class_members, is_own, is_own_object, wrapped_by
from ...sim import Sim
from ...sim_arguments import parts_in
from ..remembered_calls import CALL
from ..tables import Table
from .earlier_data import EarlierData
from .kinds import CALLED, PIECES, constants, diffrax_solver, fields_of, kind_of
from .migrations import READ_EARLIER
from .plain_values import NotPlainError, ValueWriter
from .saved_code import fingerprint, name_of, outline, weights_of

Record = dict[str, Any]
# Marks a table that was read with no options but those in its record.
ALL_OPTIONS = "all options"
_WRAPPERS = (property, staticmethod, classmethod, functools.partial, types.MethodType)
_STATES = {kind: name for name, kind in STATE_TYPES.items()}


class Unsupplied(ABC):
    """Stands in for code that only further work needs, and that was not passed to `ss.load`."""

    @abstractmethod
    def written(self, writer: "RecordWriter") -> Any:
        """Its records, copied from the file that it came from."""


class _Trial(ValueWriter):
    def other(self, value: Any) -> None:
        inner = [getattr(value, name, None) for name in ("fget", "__func__", "func") if isinstance(value, _WRAPPERS)]
        is_code = any(isinstance(x, types.FunctionType) and is_own(x) for x in (value, wrapped_by(value), *inner))
        is_declared = isinstance(value, Result) or kind_of(value) not in (None, "Sim")
        if not (is_code or is_declared or is_own_object(value) or isinstance(value, eqx.Module)):
            raise NotPlainError


def is_savable(value: Any) -> bool:
    """Whether a value that code reads is data, a declaration or more of the user's code; and not, say, an import."""
    try:
        _Trial().write(value)
    except (NotPlainError, RecursionError):
        return False
    return True


def own_attributes(declaration: Any) -> dict[str, Any]:
    """Those that a user's subclass set on it."""
    call, kind = vars(declaration).get(CALL), type(declaration)
    return {
        name: value
        for name, value in vars(declaration).items()
        if not (name in (CALL, WAIVED, "_scenario", *(call.made if call else ())) or name.startswith("_defined_"))
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    }


class RecordWriter(ValueWriter):
    """An object is written once, and then referred to by its place in `records`, since a model knows its parts by
    identity. `code` holds the user's objects that loading will ask for, by the same numbers.
    """

    def __init__(self) -> None:
        super().__init__()
        self.records: list[Record] = []
        self.code: dict[int, Any] = {}
        self._constants = {id(value): name for name, value in reversed(constants().items())}
        # Each object is held, so that its id is not used again.
        self._numbers: dict[int, tuple[int, Any]] = {}
        self._owners: dict[int, tuple[Pregnancy, str]] = {}
        self._names: dict[Any, str] = {}
        self._uses = Counter[str]()
        self._where = ["the sim"]
        self._reads = Reads()
        # Each sim that has been written, and its place.
        self.sims: list[tuple[Sim, Any]] = []

    def sim(self, sim: Sim) -> Any:
        """A sim, with the values that its code read when it was made."""
        if (reads := sim.lowered.scenario.snapshot) or self._reads:
            # Another scenario may have read other values through the same function.
            self._numbers = {key: x for key, x in self._numbers.items() if isinstance(x[1], Edges | Table)}
        self._reads = reads
        self.sims.append((sim, self.write(sim)))
        return self.sims[-1][1]

    def placed(self, value: Any, where: str) -> Any:
        """`where` tells the user which function a file asks for."""
        self._where.append(where)
        try:
            return self.write(value)
        finally:
            self._where.pop()

    def note_owners(self, sims: Iterable[Sim]) -> None:
        """A pregnancy makes its own states and events, so others must get them from it."""
        for given in (x for sim in sims for argument in vars(sim.pars).values() for x in parts_in(argument)):
            for name, member in given.named_parts.items() if isinstance(given, Pregnancy) else ():
                self._owners.setdefault(id(member), (given, name))

    def other(self, value: Any) -> Any:
        if id(value) in self._constants:
            return {"constant": self._constants[id(value)]}
        if isinstance(value, Unsupplied):
            return value.written(self)
        if type(value) in _STATES:
            return {"state": [_STATES[type(value)], self.fields(value._asdict())]}
        identity = vars(value)[CALL] if isinstance(value, Pregnancy) else value
        if id(identity) not in self._numbers:
            number = len(self.records)
            self._numbers[id(identity)] = number, identity
            self.records.append({})
            self.records[number] = self._record(value, number)
        return {"object": self._numbers[id(identity)][0]}

    def _record(self, value: Any, number: int) -> Record:
        if id(value) in self._owners or isinstance(value, Result):
            owner, name = self._owners.get(id(value)) or (value.delivery, value.name)
            return {"kind": "member", "of": self.write(owner), "name": name}
        # A trend's steps are met only in pars=, which takes no more from them than from any parameter.
        if (kind := "Par" if isinstance(value, Innovations) else kind_of(value)) in PIECES:
            return {"kind": kind, "keywords": {x: self.write(getattr(value, x)) for x in fields_of(kind)}}
        if kind is not None:
            return self._declaration(value, kind)
        match value:
            case functools.partial():
                return {"kind": "partial", "args": self.write([value.func, *value.args])} | self._named(value.keywords)
            case types.MethodType() if is_own(value.__func__):
                return {"kind": "method", "args": self.write([value.__func__, value.__self__])}
            case property():
                return {"kind": "property", "args": self.write([value.fget, value.fset])}
            case staticmethod() | classmethod():
                return {"kind": type(value).__name__, "args": self.write([value.__func__])}
            case _ if type(value).__module__.startswith("diffrax.") and _has_defaults(value):
                return {"kind": "diffrax", "name": type(value).__name__}
            case _ if is_own_object(value):
                attributes = self._attributes(value, self._reads.of(value))
                return {"kind": "instance", "class": self.write(type(value)), "attributes": attributes}
        self.code[number] = value
        return self._code(value)

    def _named(self, keywords: Mapping[str, Any], owner: str | None = None) -> Record:
        return {"keywords": {x: self.placed(y, f"{x}= of {owner or self._where[-1]}") for x, y in keywords.items()}}

    def _declaration(self, value: Any, kind: str) -> Record:
        record: Record = {"kind": kind}
        attributes = own_attributes(value) if is_own(type(value)) or isinstance(value, Code) else {}
        if isinstance(value, Disease) and not isinstance(value, Pregnancy):
            # By its members, so that a ready-made model is saved whole, and not as its defaults of the day.
            members = {**value.declared_events, **value.outcomes, **value.values, **value.updates}
            options = {name: x for name, x in (value.options | {"name": value.name}).items() if x is not None}
            record |= {"args": self.write(list(value.states))} | self._named(members | options, value.name)
        elif call := vars(value).get(CALL):
            args, keywords = _by_keyword(CALLED[kind], call.args, call.keywords)
            owner = repr(value) if isinstance(value, Transition) else f"ss.{kind}"
            record |= ({"args": self.write(args)} if args else {}) | self._named(keywords, owner)
            record |= {ALL_OPTIONS: True} if call.spent == {} else {}
        if isinstance(value, EarlierData):
            record[READ_EARLIER] = list(map(str, vars(value).get(WAIVED, ())))
        if isinstance(value, State):
            record["order"] = value.order
        if isinstance(value, Disease) and value.splits:
            record["dimensions"] = self.write(value.splits)
        if is_own(type(value)) and (attributes or not _only_declares(value)):
            record["class"] = self.placed(type(value), f"a subclass of ss.{kind}")
        if attributes:
            record["attributes"] = self._attributes(value, attributes)
        if isinstance(value, Code) and any(map(value._defined, ("pars", "states", "results"))):
            states = [[x.name, x.default, x.kind is bool] for x in value._defined("states").values()]
            record["defines"] = self.write([value._defined("pars"), states, list(value._defined("results"))])
        return record

    def _attributes(self, owner: Any, attributes: Mapping[str, Any]) -> Record:
        """One that cannot be saved, such as an open file, is asked for by its name."""
        written = {}
        for attribute, value in attributes.items():
            name = f"{type(owner).__name__}.{attribute}"
            if not (is_savable(value) or inspect.isroutine(value) or isinstance(value, type)):
                self._names.setdefault(id(value), name)
            written[attribute] = self.placed(value, name)
        return written

    def _code(self, code: Any) -> Record:
        read = self._reads.of(own) if is_own(own := wrapped_by(code) or code) else {}
        others = {x: fingerprint(value) for x, value in read.items() if not is_savable(value)}
        changing = {x: found for x, found in others.items() if found}
        name = self._name(code, *changing.values())
        record: Record = {"kind": "code", "name": name, "used in": self._where[-1], "outline": outline(code)}
        if not is_own(own):
            if weights := weights_of(code):
                return record | {"weights": self.write(weights)}
            # An optax optimiser is a tuple of functions, which differ with each version of optax.
            return record | {"fingerprint": None if isinstance(code, tuple) else fingerprint(code)}
        restored = {x: self.placed(value, name) for x, value in read.items() if x not in others}
        record["not saved"] = changing
        if isinstance(code, type):
            return record | {"attributes": restored, "bases": self.placed(own_bases(code), name)}
        whole = {} if own is code else {"fingerprint": fingerprint(read)}
        return record | {"variables": restored} | whole

    def _name(self, code: Any, *fingerprints: str) -> str:
        """Closures of one definition share a name, as the file holds what they differ in. Others are numbered."""
        definition = (definition_of(code), *fingerprints) if fingerprints else definition_of(code)
        if definition not in self._names:
            name = name_of(code)
            self._uses[name] += 1
            self._names[definition] = name if self._uses[name] == 1 else f"{name} {self._uses[name]}"
        return self._names[definition]


def _has_defaults(solver: Any) -> bool:
    try:
        return bool(solver == diffrax_solver(type(solver).__name__))
    except (KeyError, TypeError):
        return False


def _only_declares(value: Any) -> bool:
    """Whether the class of a disease has nothing that its members and options do not already say."""
    said = {*value.members, *OPTIONS} if isinstance(value, Disease) and not isinstance(value, Pregnancy) else set()
    names = (name for base in filter(is_own, type(value).__mro__) for name in class_members(base))
    return bool(said) and all(name.removeprefix("_declared_") in said for name in names)


def initializer(kind: type) -> Any:
    """The `__init__` whose call a declaration of this kind keeps."""
    own = (vars(base).get("__init__") for base in kind.__mro__)
    return next((init for init in own if hasattr(init, "is_remembered")), None)


def _by_keyword(kind: type, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Arguments by name where they can be, which reads better and outlasts a change of order."""
    slots = list(inspect.signature(initializer(kind)).parameters.values())[1 : len(args) + 1]
    if len(slots) < len(args) or any(slot.kind != slot.POSITIONAL_OR_KEYWORD for slot in slots):
        return list(args), dict(keywords)
    return [], {slot.name: value for slot, value in zip(slots, args, strict=True)} | dict(keywords)
