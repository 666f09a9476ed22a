"""A hash of what an object means, which is the same in every process. Python's own, and a pickle, are not."""

import dataclasses
import enum
import functools
import hashlib
import re
import types
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.extend import core

from ..backend.fused.lanes import opened
from ..errors import CapabilityError
from ..io.remembered_calls import CALL
from ..lowering.user_functions.jaxprs import Traced
from ..model.modules import Code
from ..model.transitions import State
from ..model.user_code.bytecode import usage_of
from ..model.user_code.rebinding import definition_of
from ..model.user_code.variables import PACKAGE, is_own, is_users, variables_of
from ..program.nodes import Node

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_ADDRESS = re.compile(r"0x[0-9a-f]+")
# Saved files hold digests, so what a user's code can reach keeps the module and the name that it was released with.
_RELEASED_AS = {
    "Disease": ("program.disease", "Disease"),
    "Fit": ("inference.fit", "Fit"),
    "Model": ("simulator.model", "Model"),
    "Options": ("settings", "Options"),
    "Pregnancy": ("program.pregnancy", "Pregnancy"),
    "SimData": ("results.data", "SimData"),
    "StateDefinition": ("model.modules", "Column"),
    "Table": ("model.tables.contents", "Table"),
    "jit": ("jitting", "jit"),
    "table": ("model.tables.options", "table"),
}


def digest(value: Any, restored: Mapping[int, Any] | None = None) -> str:
    """The SHA-256 of a value. `restored`, from a sim's `Snapshot`, has its code as it was when the sim was made."""
    return _Digests(restored or {}).of(value).hex()


class _Digests:
    def __init__(self, restored: Mapping[int, Any]) -> None:
        self._restored = restored
        # Each object is held, so that its id is not used again.
        self._known: dict[int, tuple[Any, bytes]] = {}

    def of(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return hashlib.sha256(repr(value).encode()).digest()
        value = self._restored.get(id(value), value)
        if id(value) not in self._known:
            self._known[id(value)] = value, b"a cycle"
            total = hashlib.sha256()
            if isinstance(value, np.ndarray) and not value.dtype.hasobject:
                total.update(f"{value.dtype}{value.shape}".encode())
                total.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            elif isinstance(value, set | frozenset):
                total.update(b"set" + b"".join(sorted(map(self.of, value))))
            else:
                for part in _parts(value):
                    total.update(self.of(part))
            self._known[id(value)] = value, total.digest()
        return self._known[id(value)][1]


def _parts(value: Any) -> list[Any]:
    match value:
        case Node():
            return ["node", value.op, value.data, value.shape, *value.args]
        case Traced():
            return [value.jaxpr, value.used]
        case core.Jaxpr() | core.ClosedJaxpr():
            return _jaxpr_parts(value)
        case jax.Array() if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return [jax.random.key_data(value)]
        case jax.Array() | np.generic():
            return [np.asarray(value)]
        case np.ndarray():
            return [value.tolist()]
        case enum.Enum():
            return [str(type(value)), value.name]
        case _ if fields := record_fields(type(value)):
            return [{name: getattr(value, name) for name in fields}]
        case tuple() | list():
            return [type(value).__name__, *value]
        case Mapping():
            return ["mapping", *(part for item in value.items() for part in item)]
        case type():
            return _class_parts(value)
        case types.FunctionType():
            return _function_parts(value)
        case types.CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable]
        case types.ModuleType():
            return [value.__name__]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case classmethod() | staticmethod():
            return [value.__func__]
        case property():
            return [value.fget, value.fset]
        case functools.cached_property():
            return [value.func]
    return _instance_parts(value)


def record_fields(kind: type) -> tuple[str, ...]:
    """The fields of a dataclass or named tuple of the program; none for any other class.

    These alone identify such a record, so its class can be moved or renamed and checkpoints still resume.
    """
    if not kind.__module__.startswith(f"{PACKAGE}.program."):
        return ()
    if dataclasses.is_dataclass(kind):
        return tuple(x.name for x in dataclasses.fields(kind) if x.compare)
    return getattr(kind, "_fields", ())


def _instance_parts(value: Any) -> list[Any]:
    kind = type(value)
    if callable(value) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if dataclasses.is_dataclass(value) and not is_users(kind.__module__):
        return [kind, {x.name: getattr(value, x.name, None) for x in dataclasses.fields(value) if x.compare}]
    if (isinstance(value, Code) or kind.__module__.partition(".")[0] == PACKAGE) and hasattr(value, "__dict__"):
        return [kind, {name: x for name, x in sorted(vars(value).items()) if not _is_incidental(value, name)}]
    try:
        reduced = value.__reduce_ex__(4)
    except TypeError as error:
        raise CapabilityError(
            f"The sim's code or keep= holds a {kind.__name__}, which cannot be compared between processes. Make it "
            "inside the function that uses it."
        ) from error
    return [reduced] if isinstance(reduced, str) else [*reduced[:3], *(list(x or ()) for x in reduced[3:5])]


def _is_incidental(owner: Any, name: str) -> bool:
    """Whether an attribute only records what else the process has done."""
    if "_lowered" in vars(owner):
        # A sim is its arguments, whether or not it has been run.
        return name != "pars"
    return (
        name in ("_scenario", CALL)
        or (name == "order" and isinstance(owner, State))
        or (name.startswith("_defined_") and not vars(owner)[name])
        or isinstance(getattr(type(owner), name, None), functools.cached_property)
    )


def _library_name(code: Any) -> list[Any]:
    """The module and the name of a class or a function that is not the user's."""
    if str(code.__module__).partition(".")[0] == PACKAGE and code.__qualname__ in _RELEASED_AS:
        module, name = _RELEASED_AS[code.__qualname__]
        return [f"{PACKAGE}.{module}", name]
    return [code.__module__, code.__qualname__]


def _class_parts(kind: type) -> list[Any]:
    if not is_users(kind.__module__):
        return _library_name(kind)
    # A restored class extends its original, with the old values.
    own = definition_of(kind)
    members = {
        name: member
        for name, member in sorted({**vars(own), **vars(kind)}.items())
        if isinstance(member, types.FunctionType)
        or not (name.startswith(("__", "_abc_")) or isinstance(member, types.MemberDescriptorType))
    }
    bases = {definition_of(base): base for base in kind.__bases__}
    return [own.__name__, tuple(bases.get(base, base) for base in own.__bases__), members]


def _function_parts(function: types.FunctionType) -> list[Any]:
    if not (is_own(function) or is_users(function.__module__) or "<" in function.__qualname__):
        return _library_name(function)
    code, read = function.__code__, variables_of(function)
    held = [function.__defaults__, function.__kwdefaults__, *map(read.get, code.co_freevars)]
    if not is_own(function):
        return [code.co_qualname, *held]
    names = sorted(read.keys() & usage_of(function).globals_read)
    return [code, names, *held, *map(read.get, names), _module_parts(read, [*code.co_freevars, *names])]


def _module_parts(read: Mapping[str, Any], paths: list[str], outer: tuple[Any, ...] = ()) -> list[Any]:
    """What is read from those of the variables that are the user's own modules, as in `settings.THRESHOLD`."""
    found = []
    for path in paths:
        if isinstance(module := read.get(path), types.ModuleType) and is_own(module) and module not in outer:
            members = sorted(name for name in read if name.rpartition(".")[0] == path)
            found += [[read[name] for name in members], _module_parts(read, members, (*outer, module))]
    return found


def _jaxpr_parts(given: Any) -> list[Any]:
    """Its text would leave out the values of arrays, and hold addresses."""
    jaxpr, constants = opened(given)
    numbers: dict[Any, int] = {}

    def atoms(variables: Any) -> list[Any]:
        return [
            np.asarray(x.val) if isinstance(x, core.Literal) else (numbers.setdefault(x, len(numbers)), str(x.aval))
            for x in variables
        ]

    parts = [[np.asarray(x) if hasattr(x, "val") else x for x in constants]]
    parts += [atoms(jaxpr.constvars), atoms(jaxpr.invars)]
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        settings = {key: _setting(name, value) for key, value in sorted(equation.params.items())}
        parts.append([name, settings, atoms(equation.invars), atoms(equation.outvars)])
    return [*parts, atoms(jaxpr.outvars)]


def _setting(primitive: str, value: Any) -> Any:
    if isinstance(value, tuple):
        return [_setting(primitive, each) for each in value]
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr | np.ndarray):
        return value
    if hasattr(value, "callback_func"):
        return value.callback_func
    # The rest of a custom derivative's settings are its rules, which a run does not use.
    return None if primitive.startswith("custom_") else _ADDRESS.sub("", str(value))
