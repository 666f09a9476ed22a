"""Plain values as JSON: numbers, text, dates, containers, arrays and frames. Large arrays are files beside it."""

import collections
import datetime as dt
import decimal
import functools
import math
import os
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ...backend.arrays import is_traced
from ...errors import CapabilityError
from ...model.user_code.variables import is_own
from ...program.names import FitOnlyName

_MOST_INLINE = 32
_TYPES: dict[str, Any] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "counter": collections.Counter,
    "path": Path,
    "decimal": decimal.Decimal,
    "fit_only": FitOnlyName,
}
_FACTORIES = {each.__name__: each for each in (int, float, list, set, dict)}
# Any other mapping may be more than its items, as `os.environ` is.
_DICTS = (dict, collections.OrderedDict, types.MappingProxyType)


class NotPlainError(Exception):
    pass


def _is_pandas(value: Any, name: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], name))


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _is_plain_tuple(value: Any) -> bool:
    """Whether it is a named tuple of the user's, with no methods of theirs."""
    kind = type(value)
    return kind.__bases__ == (tuple,) and is_own(kind) and not any(map(is_own, vars(kind).values()))


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, module="__main__")


class ValueWriter:
    """Anything that JSON has no form for becomes an object with one key, which names its type."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._files: dict[int, str] = {}

    def other(self, value: Any) -> Any:
        raise NotPlainError

    def write(self, value: Any) -> Any:
        if type(value) in (str, int):
            return value
        if "pandas" in sys.modules and any(value is getattr(sys.modules["pandas"], x) for x in ("NA", "NaT")):
            return None
        if is_traced(value):
            raise CapabilityError("A sim cannot be saved inside jit, vmap or grad, where its numbers are not known.")
        if _is_key(value):
            return {"key": [self.write(jax.random.key_data(value)), str(jax.random.key_impl(value))]}
        match value:
            case np.generic():
                return {"scalar": self.write(np.asarray(value))}
            case FitOnlyName():
                return {"fit_only": str(value)}
            case None | bool() | int() | str():
                return value
            case float():
                return value if math.isfinite(value) else {"float": str(value)}
            case np.ndarray():
                return self._array(np.asarray(value))
            case jax.Array():
                return {"jax": [self._array(np.asarray(value)), value.weak_type]}
            case list():
                return [self.write(item) for item in value]
            case tuple() if not hasattr(value, "_fields"):
                return {"tuple": self.write(list(value))}
            case tuple() if _is_plain_tuple(value):
                return {"named": [type(value).__name__, self.fields(value._asdict())]}  # type: ignore[attr-defined]
            case set() | frozenset():
                return {"set" if isinstance(value, set) else "frozenset": self.write(sorted(value, key=repr))}
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case Mapping() if type(value) in _DICTS:
                is_named = all(type(key) is str for key in value)
                return {"dict": self.fields(value) if is_named else self.write(list(map(list, value.items())))}
            case dt.date():
                return {"datetime" if isinstance(value, dt.datetime) else "date": value.isoformat()}
            case dt.timedelta():
                return {"seconds": value.total_seconds()}
        return self._working_value(value)

    def _working_value(self, value: Any) -> Any:
        """What a user's code keeps its settings and its tallies in."""
        match value:
            case os.PathLike():
                return {"path": os.fsdecode(value)}
            case decimal.Decimal():
                return {"decimal": str(value)}
            case types.SimpleNamespace():
                return {"namespace": self.fields(vars(value))}
            case collections.Counter():
                return {"counter": self.write(dict(value))}
            case collections.defaultdict() if value.default_factory in _FACTORIES.values():
                return {"defaultdict": [value.default_factory.__name__, self.write(dict(value))]}  # type: ignore[union-attr]
            case collections.deque():
                return {"deque": [self.write(list(value)), value.maxlen]}
            case np.random.Generator() if type(value.bit_generator) is np.random.PCG64:
                return {"generator": self.write(value.bit_generator.state)}
        return self._table(value)

    def fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.write(value) for name, value in values.items()}

    def _table(self, value: Any) -> Any:
        if _is_pandas(value, "Index"):
            is_plain = _is_pandas(value, "RangeIndex")
            labels = range(value.start, value.stop, value.step) if is_plain else value.to_numpy()
            return {"index": self.write([labels, list(value.names)])}
        if _is_pandas(value, "Series"):
            return {"series": self.write([value.to_numpy(), value.index, value.name])}
        if _is_pandas(value, "DataFrame"):
            # Synthetic data say in `attrs` how they are to be read.
            attrs = {name: value.attrs[name] for name in ("period", "cumulative") if name in value.attrs}
            return {"frame": self.write([[x.to_numpy() for _, x in value.items()], value.index, value.columns, attrs])}
        if _is_pandas(value, "Interval"):
            return {"interval": self.write([value.left, value.right, value.closed])}
        if _is_pandas(value, "Period"):
            return {"period": self.write([value.start_time, value.freqstr])}
        if hasattr(type(value), "tocoo"):
            entries = value.tocoo()
            return {"sparse": self.write([entries.data, entries.row, entries.col, entries.shape])}
        return self.other(value)

    def _array(self, array: np.ndarray) -> Any:
        if array.ndim and len(array) > 1 and not array.strides[0]:
            return {"repeat": [self._array(array[0, ...]), len(array)]}
        if array.dtype.hasobject or (array.size <= _MOST_INLINE and array.dtype.kind in "biuf"):
            return {"array": [array.dtype.name, list(array.shape), self.write(array.ravel().tolist())]}
        self.arrays[name := self._files.setdefault(id(array), f"arrays/{len(self.arrays)}.npy")] = array
        return {"file": name}


class ValueReader:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = arrays

    def other(self, tag: str, body: Any) -> Any:
        raise KeyError(tag)

    def read(self, saved: Any) -> Any:
        if isinstance(saved, list):
            return [self.read(item) for item in saved]
        if not isinstance(saved, dict):
            return saved
        ((tag, body),) = saved.items()
        match tag:
            case "float":
                return float(body)
            case "scalar":
                return self.read(body)[()]
            case _ if tag in _TYPES:
                return _TYPES[tag](self.read(body))
            case "jax":
                return _on_device(*self.read(body))
            case "named":
                return _named_tuple(body[0], tuple(body[1]))(**self.fields(body[1]))
            case "namespace":
                return types.SimpleNamespace(**self.fields(body))
            case "defaultdict":
                return collections.defaultdict(_FACTORIES[body[0]], self.read(body[1]))
            case "deque":
                return collections.deque(*self.read(body))
            case "generator":
                generator = np.random.Generator(np.random.PCG64())
                generator.bit_generator.state = self.read(body)
                return generator
            case "range":
                return range(*body)
            case "dict":
                return self.fields(body) if isinstance(body, dict) else dict(self.read(body))
            case "date" | "datetime":
                return getattr(dt, tag).fromisoformat(body)
            case "seconds":
                return dt.timedelta(seconds=body)
            case "file":
                return self.arrays[body]
            case "array":
                return np.fromiter(self.read(body[2]), body[0]).reshape(body[1])
            case "repeat":
                row = self.read(body[0])
                return np.broadcast_to(row, (body[1], *row.shape))
            case "key":
                return jax.random.wrap_key_data(self.read(body[0]), impl=body[1])
            case "sparse":
                from scipy import sparse

                data, rows, columns, shape = self.read(body)
                return sparse.coo_array((data, (rows, columns)), shape)
            case "index" | "series" | "frame" | "interval" | "period":
                return _from_pandas(tag, *self.read(body))
        return self.other(tag, body)

    def fields(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.read(value) for name, value in saved.items()}


def _on_device(array: np.ndarray, is_weak: bool) -> jax.Array:
    if not is_weak:
        return jax.device_put(array)
    # JAX makes a weakly typed array only from a Python number, or in the likeness of one.
    like = jax.numpy.asarray(array.dtype.type().item())
    return jax.vmap(lambda value: jax.lax.full_like(like, value))(array.ravel()).reshape(array.shape)


def _from_pandas(tag: str, values: Any, *labels: Any) -> Any:
    import pandas as pd

    if tag == "index":
        names = labels[0]
        return pd.MultiIndex.from_tuples(values, names=names) if len(names) > 1 else pd.Index(values, name=names[0])
    if tag == "series":
        return pd.Series(values, labels[0], name=labels[1])
    if tag != "frame":
        return (pd.Interval if tag == "interval" else pd.Period)(values, *labels)
    frame = pd.DataFrame(dict(enumerate(values)), labels[0]).set_axis(labels[1], axis=1)
    frame.attrs = labels[2]
    return frame
