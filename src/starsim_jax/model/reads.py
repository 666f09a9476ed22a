"""What a user's code reads from outside itself, kept as it was when a model was made of that code."""

import copy
import dis
import functools
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .modules import Code

PACKAGE = __name__.partition(".")[0]
# What a function holds beside its globals and its closure.
HELD = ("__defaults__", "__kwdefaults__", "__wrapped__")

_PLAIN_BASES = ("abc", "collections.abc", "typing", "equinox.")
# Every sim would hold its own copy of anything larger or deeper.
_MOST_COPIED, _DEEPEST = 100_000, 6


@functools.cache
def is_users(module: str | None) -> bool:
    """Whether a module is one that the user may edit, rather than part of Python or of an installed package."""
    if module == "__main__" or module not in sys.modules:
        return True
    path = getattr(sys.modules[module], "__file__", None)
    if path is None or module.partition(".")[0] == PACKAGE:
        return False
    return not (path.startswith(sysconfig.get_path("stdlib")) or "site-packages" in path or "dist-packages" in path)


def is_own(code: Any) -> bool:
    """Whether a function, a class or a Python module is the user's, and not a package's."""
    if isinstance(code, types.FunctionType):
        return is_users(code.__globals__.get("__name__"))
    if isinstance(code, types.ModuleType):
        return is_users(code.__name__)
    return isinstance(code, type) and is_users(code.__module__)


def wrapped_by(code: Any) -> types.FunctionType | None:
    """The user's function within a package's decorator, such as `jax.jit`."""
    while callable(code) and not is_own(code) and (inner := getattr(code, "__wrapped__", None)):
        if isinstance(code := inner, types.FunctionType) and is_own(code):
            return code
    return None


def is_own_object(value: Any) -> bool:
    """Whether it is no more than a class of the user's and some attributes."""
    bases = type(value).__mro__
    is_plain = all(is_own(x) or x.__module__.startswith(_PLAIN_BASES) for x in bases[:-1])
    return is_own(bases[0]) and is_plain and not any(vars(x).get("__slots__") for x in bases)


def instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    for each in dis.get_instructions(code):
        yield from instructions(each.argval) if isinstance(each.argval, types.CodeType) else [each]


def _variables(function: types.FunctionType) -> dict[str, Any]:
    """What it reads from a module of the user's has a dotted name, such as `settings.THRESHOLD`."""
    named = [each for each in instructions(function.__code__) if each.opcode in dis.hasname]
    scope = function.__globals__
    found = {x.argval: scope[x.argval] for x in named if x.opname == "LOAD_GLOBAL" and x.argval in scope}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            found[name] = cell.cell_contents
    for name, module in list(found.items()):
        if isinstance(module, types.ModuleType) and is_own(module):
            found |= {f"{name}.{x.argval}": vars(module)[x.argval] for x in named if x.argval in vars(module)}
    return found | {name: value for name in HELD if (value := getattr(function, name, None))}


def class_members(own: type) -> dict[str, Any]:
    """What a class itself defines. `__init__` is not called again, so it is left out."""
    return {
        name: member
        for name, member in vars(own).items()
        if name in ("__call__", "__getitem__") or not name.startswith(("__", "_abc_"))
    }


def _read_now(code: Any) -> dict[str, Any]:
    if isinstance(code, types.FunctionType) and is_own(code):
        return _variables(code)
    if isinstance(code, type):
        return class_members(code) if is_own(code) else {}
    return dict(vars(code)) if is_own_object(code) else {}


class Reads:
    """The variables of the user's functions, and the attributes of their classes and objects, as they were.

    A loop or a notebook goes on to change them, while the sim's results are of the values that it was made with.
    """

    def __init__(self, roots: Iterable[Any] = ()) -> None:
        # Each object is held, so that its id is not used again.
        self._known: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._container(list(roots), 0)

    def __bool__(self) -> bool:
        return bool(self._known)

    def __deepcopy__(self, _: Any) -> "Reads":
        return self

    def __reduce__(self) -> Any:
        return Reads, ()

    def renew(self, roots: Iterable[Any]) -> None:
        """For code that Python calls, which reads the values that there are when each run starts."""
        self._known |= Reads(roots)._known

    def of(self, code: Any) -> dict[str, Any]:
        return self._known[id(code)][1] if id(code) in self._known else _read_now(code)

    def _kept(self, value: Any, depth: int = 0) -> Any:
        """A copy that later changes do not reach. Any code in it is noted too."""
        if type(value) in (list, tuple, dict, types.SimpleNamespace):
            return self._container(value, depth + 1) if depth < _DEEPEST else value
        if isinstance(value, set):
            return set(value)
        if isinstance(value, np.random.Generator):
            return copy.deepcopy(value)
        if isinstance(value, np.ndarray):
            return value.copy() if value.size <= _MOST_COPIED else value
        if id(value) not in self._known and (within := _code_within(value)) is not None:
            self._known[id(value)] = value, {}
            if read := _read_now(value):
                self._known[id(value)] = value, self._container(read, 0)
            self._container(within, depth)
        return value

    def _container(self, value: Any, depth: int) -> Any:
        if isinstance(value, types.SimpleNamespace):
            return types.SimpleNamespace(**self._container(vars(value), depth))
        if len(value) > _MOST_COPIED:
            return value
        if isinstance(value, dict):
            return {key: self._kept(item, depth) for key, item in value.items()}
        return type(value)(self._kept(item, depth) for item in value)


def _code_within(value: Any) -> list[Any] | None:
    """None for what is not code."""
    match value:
        case type():
            return list(value.__bases__) if is_own(value) else None
        case types.FunctionType() if is_own(value):
            return []
        case functools.partial():
            return [value.func, *value.args, *value.keywords.values()]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case Code():
            return [type(value), *vars(value).values()]
    return list(filter(is_own, [type(value), wrapped_by(value)])) or None
