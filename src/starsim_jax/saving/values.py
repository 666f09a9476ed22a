"""Plain values as JSON: numbers, text, dates, containers, arrays and frames. Large arrays are files beside it."""

import datetime as dt
import math
import os
import sys
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ..arrays import is_traced
from ..errors import CapabilityError

_MOST_INLINE = 32
_CONTAINERS = {"tuple": tuple, "set": frozenset}


class NotPlainError(Exception):
    pass


def _is_pandas(value: Any, name: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], name))


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


class ValueWriter:
    """Anything that JSON has no form for becomes an object with one key, which names its type."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def other(self, value: Any) -> Any:
        raise NotPlainError

    def write(self, value: Any) -> Any:
        if is_traced(value):
            raise CapabilityError("A sim cannot be saved inside jit, vmap or grad, where its numbers are not known.")
        if _is_key(value):
            return {"key": [self.write(jax.random.key_data(value)), str(jax.random.key_impl(value))]}
        match value:
            case np.generic():
                return {"scalar": self.write(np.asarray(value))}
            case None | bool() | int() | str():
                return value
            case float():
                return value if math.isfinite(value) else {"float": str(value)}
            case np.ndarray() | jax.Array():
                return self._array(np.asarray(value))
            case list():
                return [self.write(item) for item in value]
            case tuple() if not hasattr(value, "_fields"):
                return {"tuple": self.write(list(value))}
            case set() | frozenset():
                return {"set": self.write(sorted(value, key=repr))}
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case Mapping() if all(type(key) is str for key in value):
                return {"dict": self.fields(value)}
            case Mapping():
                return {"dict": [self.write([key, item]) for key, item in value.items()]}
            case dt.date():
                return {"datetime" if isinstance(value, dt.datetime) else "date": value.isoformat()}
            case dt.timedelta():
                return {"seconds": value.total_seconds()}
            case os.PathLike():
                return os.fsdecode(value)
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
            return {"frame": self.write([[x.to_numpy() for _, x in value.items()], value.index, value.columns])}
        if "pandas" in sys.modules and value is sys.modules["pandas"].NA:
            return None
        if hasattr(type(value), "tocoo"):
            entries = value.tocoo()
            return {"sparse": self.write([entries.data, entries.row, entries.col, entries.shape])}
        return self.other(value)

    def _array(self, array: np.ndarray) -> Any:
        if array.ndim and len(array) > 1 and not array.strides[0]:
            return {"repeat": [self._array(array[0, ...]), len(array)]}
        if array.dtype.hasobject or (array.size <= _MOST_INLINE and array.dtype.kind in "biuf"):
            return {"array": [array.dtype.name, list(array.shape), self.write(array.ravel().tolist())]}
        self.arrays[name := f"arrays/{len(self.arrays)}.npy"] = array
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
            case "tuple" | "set":
                return _CONTAINERS[tag](self.read(body))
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
            case "index" | "series" | "frame":
                return _from_pandas(tag, *self.read(body))
        return self.other(tag, body)

    def fields(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.read(value) for name, value in saved.items()}


def _from_pandas(tag: str, values: Any, *labels: Any) -> Any:
    import pandas as pd

    if tag == "index":
        names = labels[0]
        return pd.MultiIndex.from_tuples(values, names=names) if len(names) > 1 else pd.Index(values, name=names[0])
    if tag == "series":
        return pd.Series(values, labels[0], name=labels[1])
    return pd.DataFrame(dict(enumerate(values)), labels[0]).set_axis(labels[1], axis=1)
