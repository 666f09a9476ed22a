"""A time that notes each decision that Python takes on it. Between two times with the same notes, none changes."""

import math
import operator
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ...model.user_code.variables import Reads

_ROUNDINGS = ("floor", "ceil", "rint", "trunc", "sign", "floor_divide", "heaviside")
_SEARCHES = {"interp": (1, 0), "searchsorted": (0, 1), "digitize": (1, 0)}

_HOURS = {"datetime", "hour", "Timestamp", "Timedelta", "timedelta64", "to_timedelta", "time"}


def may_hide_pulses(function: Any) -> bool:
    """Whether it may take decisions that are not noted: on what `math` or `float` gave, on hours, or within SciPy."""
    reads = Reads([function])
    sources = (x.__name__ if isinstance(x, types.ModuleType) else getattr(x, "__module__", "") for x in reads.originals)
    packages = {str(x).partition(".")[0] for x in sources} & {"math", "scipy"}
    names = {name for usage in reads.usages for name in usage.strings} | packages
    decides = any(usage.compares for usage in reads.usages) or names & {"max", "min", "int", "floor", "round"}
    return bool(names & {"scipy", *_HOURS} or (decides and names & {"math", "float"}))


class WatchedTime(np.float64):
    """A number that comes from the time. What is worked out from it by `math` or in an array is not followed."""

    notes: list[Hashable]

    @classmethod
    def of(cls, value: Any, notes: list[Hashable]) -> Any:
        if not isinstance(value, float):
            return value
        watched = cls(value)
        watched.notes = notes
        return watched

    def noted(self, decision: Any) -> Any:
        if isinstance(decision, np.ndarray | np.generic | int | float):
            self.notes.append(np.asarray(decision).tobytes() if isinstance(decision, np.ndarray) else decision)
        return decision

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        plain = list(map(_plain, args))
        result = getattr(ufunc, method)(*plain, **options)
        if ufunc.__name__ in _ROUNDINGS or getattr(result, "dtype", None) == bool:  # noqa: E721
            return self.noted(result)
        if isinstance(result, np.ndarray | float):
            if ufunc.__name__ in ("remainder", "fmod"):
                self.noted(np.floor_divide(*plain))
            elif ufunc.__name__ in ("maximum", "minimum", "absolute", "fabs", "square", "tanh"):
                self.noted(np.greater(plain[0], plain[1] if len(plain) > 1 else 0))
        return self.of(result, self.notes)

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        plain = list(map(_plain, args))
        result = function(*plain, **{name: _plain(value) for name, value in options.items()})
        if (positions := _SEARCHES.get(function.__name__)) and len(plain) > 1:
            self.noted(np.searchsorted(*(plain[index] for index in positions)))
        elif function.__name__ == "clip" and isinstance(result, float):
            self.noted(np.sign(result - plain[0]))
        return self.of(result, self.notes)

    def __abs__(self) -> Any:
        self.noted(float(self) > 0)
        return self.of(abs(float(self)), self.notes)

    def __neg__(self) -> Any:
        return self.of(-float(self), self.notes)

    def __round__(self, digits: Any = None) -> Any:
        return self.noted(round(float(self), digits))

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __repr__(self) -> str:
        return repr(float(self))

    __hash__ = np.float64.__hash__


def _plain(value: Any) -> Any:
    return float(value) if isinstance(value, WatchedTime) else value


def _arithmetic(function: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[[WatchedTime, Any], Any]:
    def method(self: WatchedTime, other: Any) -> Any:
        a, b = (_plain(other), float(self)) if is_reflected else (float(self), _plain(other))
        result = function(a, b)
        if function is operator.floordiv:
            return self.noted(result)
        if isinstance(result, float) and function in (operator.mod, operator.pow):
            self.noted(a // b if function is operator.mod else a > 0)
        return self.of(result, self.notes)

    return method


def _decision(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: WatchedTime, *others: Any) -> Any:
        result = function(float(self), *map(_plain, others))
        if function in (operator.eq, operator.ne) and isinstance(others[0], int | float):
            self.noted(float(self) >= _plain(others[0]))
        return self.noted(result)

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(WatchedTime, f"__{_name}__", _arithmetic(getattr(operator, _name), False))
    setattr(WatchedTime, f"__r{_name}__", _arithmetic(getattr(operator, _name), True))
for _function in (*(getattr(operator, x) for x in ("lt", "le", "gt", "ge", "eq", "ne")), int, bool):
    setattr(WatchedTime, f"__{_function.__name__}__", _decision(_function))
for _function in (math.floor, math.ceil, math.trunc):
    setattr(WatchedTime, f"__{_function.__name__}__", _decision(_function))
