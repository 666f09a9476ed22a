"""What a user's code reads from outside itself, kept as it was when a model was made of that code."""

import argparse
import collections
import contextlib
import copy
import functools
import sys
import sysconfig
import types
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..expressions import Apply, Expr, Function
from ..modules import Code
from .bytecode import Usage, usage_of
from .foreign_objects import Pickled, is_foreign, pickled

PACKAGE = __name__.partition(".")[0]
# What a function holds beside its globals and its closure.
HELD = ("__defaults__", "__kwdefaults__", "__wrapped__")

_PLAIN_BASES = ("abc", "collections.abc", "typing", "equinox.")
# Every sim would hold its own copy of anything larger or deeper.
_MOST_COPIED, _DEEPEST = 100_000, 6
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)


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


def variables_of(function: types.FunctionType) -> dict[str, Any]:
    """The globals that a function reads, its closure and its defaults, by name.

    What it may read from a module of the user's has a dotted name, such as `project.settings.THRESHOLD`.
    """
    usage, scope = usage_of(function), function.__globals__
    found = {name: scope[name] for name in usage.globals_read if name in scope}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            found[name] = cell.cell_contents
    found |= _in_modules(found, usage.names)
    return found | {name: value for name in HELD if (value := getattr(function, name, None))}


def _in_modules(variables: Mapping[str, Any], names: tuple[str, ...], outer: tuple[Any, ...] = ()) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for path, module in variables.items():
        if isinstance(module, types.ModuleType) and is_own(module) and module not in outer:
            members = {f"{path}.{name}": vars(module)[name] for name in names if name in vars(module)}
            found |= members | _in_modules(members, names, (*outer, module))
    return found


def class_members(own: type) -> dict[str, Any]:
    """What a class itself defines. `__init__` is not called again, so it is left out."""
    return {
        name: member
        for name, member in vars(own).items()
        if name in ("__call__", "__getitem__") or not name.startswith(("__", "_abc_"))
    }


def read_now(code: Any) -> dict[str, Any]:
    """The present variables of a user's function, or the attributes of their class or object."""
    if isinstance(code, types.FunctionType) and is_own(code):
        return variables_of(code)
    if isinstance(code, type):
        return class_members(code) if is_own(code) else {}
    return dict(vars(code)) if is_own_object(code) else {}


def items_of(value: Any) -> Mapping[Any, Any] | None:
    """The contents of a plain container, by key or position. None for anything else, or for a very long one."""
    items = vars(value) if type(value) in _NAMESPACES else value
    if not (isinstance(items, dict) or type(items) in (list, tuple)) or len(items) > _MOST_COPIED:
        return None
    return items if isinstance(items, dict) else dict(enumerate(items))


def with_items(container: Any, items: Mapping[Any, Any]) -> Any:
    """A container like this one, with other values in the same places."""
    if type(container) in _NAMESPACES:
        return type(container)(**items)
    if not isinstance(container, dict):
        return type(container)(items.values())
    made = copy.copy(container)
    for key in (key for key, item in items.items() if item is not container[key]):
        dict.__setitem__(made, key, items[key])
    return made


def _is_array(value: Any) -> bool:
    """A NumPy array, or a frame or series of pandas."""
    return isinstance(value, np.ndarray) or (type(value).__module__.startswith("pandas") and hasattr(value, "iloc"))


def _is_record(value: Any) -> bool:
    """An object of numbers that is copied whole: a spline, a labelled array, a deque, or the user's own with slots."""
    kind = type(value)
    is_slotted = is_own(kind) and bool(vars(kind).get("__slots__")) and not callable(value)
    return (
        is_slotted or kind is collections.deque or kind.__module__.startswith(("scipy.interpolate", "xarray.core.da"))
    )


def _is_opaque(value: Any) -> bool:
    """Whether it is an object, or a method of one, whose values are not followed as those of the user's code are."""
    owner = value.__self__ if isinstance(value, types.MethodType) else value
    return is_foreign(owner) and not (isinstance(owner, Code | Expr) or is_own_object(owner) or wrapped_by(owner))


def _numbers_in(value: Any, depth: int = 0) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray | np.generic | int | float | str):
        yield np.asarray(value)
    elif type(value).__module__.startswith("xarray.core.da"):
        yield from (np.asarray(x) for x in (*value.coords.values(), *getattr(value, "data_vars", {0: value}).values()))
    elif depth < _DEEPEST and (isinstance(value, dict | list | tuple) or _is_record(value)):
        parts = value.values() if isinstance(value, dict) else value
        for part in (
            parts if isinstance(value, dict | list | tuple | collections.deque) else [object.__getstate__(value)]
        ):
            yield from _numbers_in(part, depth + 1)


def checksum(array: Any) -> int:
    if _is_record(array):
        return hash(tuple(map(checksum, _numbers_in(array))))
    if not isinstance(array, np.ndarray):
        columns = [column for _, column in array.items()] if array.ndim > 1 else [array]
        return hash(tuple(checksum(np.asarray(each)) for each in (*array.axes, *columns)))
    return zlib.crc32(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())


class Reads:
    """The variables of the user's functions, and the attributes of their classes and objects, as they were.

    A loop or a notebook goes on to change them, while the sim's results are of the values that it was made with.

    Attributes:
        known: By id, each piece of code and copies of what it reads. The code is held, so its id is not used again.
        sums: By id, the checksum of each array that was too large to copy.
        pickles: By id, each object of another package as it was.
    """

    def __init__(self, roots: Iterable[Any] = ()) -> None:
        self.known: dict[int, tuple[Any, dict[str, Any]]] = {}
        self.sums: dict[int, int] = {}
        self.pickles: dict[int, Pickled] = {}
        self._originals: dict[int, tuple[Any, Any]] = {}
        for root in roots:
            self._kept(root)

    def __bool__(self) -> bool:
        return bool(self.known)

    def of(self, code: Any) -> dict[str, Any]:
        return self.known[id(code)][1] if id(code) in self.known else read_now(code)

    def original(self, kept: Any) -> Any:
        """The object that a value was copied from, or else the value itself."""
        return self._originals.get(id(kept), (kept, kept))[1]

    @property
    def originals(self) -> list[Any]:
        """Everything that the code reads, as the objects themselves."""
        values = (value for _, variables in self.known.values() for value in variables.values())
        return [*map(self.original, values), *(original for _, original in self._originals.values())]

    @property
    def usages(self) -> list[Usage]:
        """What each of the functions uses."""
        return [usage_of(code) for code, _ in self.known.values() if isinstance(code, types.FunctionType)]

    def _kept(self, value: Any, depth: int = 0) -> Any:
        """A copy that later changes do not reach. Any code in it is noted too."""
        made = value
        if type(value) in (int, float, str):
            return value
        if (items := items_of(value)) is not None and depth < _DEEPEST:
            made = with_items(value, {key: self._kept(item, depth + 1) for key, item in items.items()})
        elif isinstance(value, set | np.random.Generator):
            made = set(value) if isinstance(value, set) else copy.deepcopy(value)
        elif _is_array(value) and value.size <= _MOST_COPIED:
            made = value.copy()
        elif _is_array(value):
            self.sums[id(value)] = checksum(value)
        elif _is_record(value):
            made = self._kept_record(value)
        elif id(value) not in self.known and (within := code_within(value)) is not None:
            self.known[id(value)] = value, {}
            self.known[id(value)] = value, {name: self._kept(item) for name, item in read_now(value).items()}
            for item in within:
                self._kept(item, depth)
        if made is value and id(value) not in self.sums and _is_opaque(value) and (then := pickled(value)):
            self.pickles.setdefault(id(value), then)
        if made is not value:
            self._originals[id(made)] = made, value
        return made

    def _kept_record(self, value: Any) -> Any:
        self._kept(type(value))
        if sum(x.size for x in _numbers_in(value)) <= _MOST_COPIED:
            # It may hold something that cannot be copied, such as a file.
            with contextlib.suppress(TypeError):
                return copy.deepcopy(value)
        self.sums[id(value)] = checksum(value)
        return value


def code_within(value: Any) -> list[Any] | None:
    """The code that a wrapper, a class or a declaration holds. None for what is not code."""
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
    parts = value.walk() if isinstance(value, Expr) else ()
    functions = [part.function for part in parts if isinstance(part, Function | Apply)]
    return [*functions, *filter(is_own, [type(value), wrapped_by(value)])] or None
