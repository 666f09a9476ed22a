"""Other packages' objects that a user's code reads, such as a fitted regression or a graph, kept as their pickles."""

import functools
import io
import pickle
import random
import sys
import types
from typing import Any, NamedTuple

import numpy as np

# These cannot change, are followed in another way, or are meant to move on. A copy holds the very same ones.
_SHARED = (type, types.FunctionType, types.ModuleType, np.random.Generator, np.random.RandomState, random.Random)
_SHARED_PACKAGES = {__name__.partition(".")[0], "jax", "jaxlib", "equinox"}
# The rest of Python's own objects, as files, queues and iterators, are what code writes to or uses up. So are plots.
_LEFT_ALONE = (sys.stdlib_module_names - {"array", "collections", "configparser"}) | {"matplotlib", *_SHARED_PACKAGES}
# Each sim pickles the object, and does so again whenever it is lowered.
_MOST_BYTES, _MOST_PARTS = 2**24, 200_000


class Pickled(NamedTuple):
    """An object as it was: its pickle, and the parts of it that were `shared` and not copied."""

    text: bytes
    shared: list[Any]

    def matches(self, value: Any) -> bool:
        now = pickled(value)
        return now is not None and now.text == self.text and [*map(id, now.shared)] == [*map(id, self.shared)]

    def restored(self) -> Any:
        return _Unpickler(self).load()


def _package(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]


class _Pickler(pickle.Pickler):
    def __init__(self) -> None:
        self.file, self.shared, self._parts = io.BytesIO(), list[Any](), 0
        super().__init__(self.file)

    def persistent_id(self, value: Any) -> int | None:
        self._parts += 1
        coming = value.nbytes if isinstance(value, np.ndarray) else 0
        if self._parts > _MOST_PARTS or self.file.tell() + coming > _MOST_BYTES:
            raise pickle.PicklingError("It is too large.")
        if not isinstance(value, _SHARED) and _package(value) not in _SHARED_PACKAGES:
            return None
        self.shared.append(value)
        return len(self.shared) - 1

    def reducer_override(self, value: Any) -> Any:
        """A cached property that has since been asked for, as a graph's `nodes` is, changes nothing."""
        kind, held = type(value), getattr(value, "__dict__", ())
        cached = {x for x in held if isinstance(getattr(kind, str(x), None), functools.cached_property)}
        reduced: Any = value.__reduce_ex__(pickle.DEFAULT_PROTOCOL) if cached else ()
        if len(reduced) < 3 or not isinstance(reduced[2], dict):
            return NotImplemented
        return *reduced[:2], {name: x for name, x in reduced[2].items() if name not in cached}, *reduced[3:]


class _Unpickler(pickle.Unpickler):
    def __init__(self, source: Pickled) -> None:
        super().__init__(io.BytesIO(source.text))
        self._shared = source.shared

    def persistent_load(self, number: int) -> Any:
        return self._shared[number]


def is_foreign(value: Any) -> bool:
    """Whether it is an object that may hold values, and may be changed in place."""
    return not isinstance(value, (*_SHARED, np.generic)) and _package(value) not in _LEFT_ALONE


def pickled(value: Any) -> Pickled | None:
    """The object as it is now, or None if it is too large or does not pickle."""
    pickler = _Pickler()
    try:
        pickler.dump(value)
    except Exception:
        # Each package has its own error for what it cannot pickle.
        return None
    return Pickled(pickler.file.getvalue(), pickler.shared)
