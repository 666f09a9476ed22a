"""Arithmetic on the pieces of a model: what `beta * (I + 0.5 * A)` builds."""

from __future__ import annotations

import dataclasses
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, NoReturn, Self

import jax.numpy as jnp

from ..backend.arrays import Value, as_floats
from ..errors import refuse
from ..io.remembered_calls import as_call

_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"}

_DEEPEST_SUM = 48

_COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}


# True while a user's function is called with symbols, where `if symbol:` would take one branch whatever the number.
IS_IN_FUNCTION = ContextVar("is in function", default=False)


class NeedsNumberError(TypeError):
    """Raised when Python asks for the number of an expression, which has none until a run."""


def refuse_truth(what: str, instead: str) -> None:
    """Refuse `and`, `or`, `not` or `if` on a declaration in a user's code. It is called from `__bool__`.

    Python's `a or b` would give `a` and drop `b`, whatever the run holds. The library's own code asks only whether an
    optional part was given, and may.
    """
    if sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] != __name__.partition(".")[0]:
        text = f"{what} is neither true nor false, so `and`, `or`, `not` and `if` cannot be used on it."
        refuse(TypeError(f"{text} {instead}. To ask whether one was given, use `is None`."))


class Expr:
    """A value in a model, kept as a tree until the sim is built."""

    # False for states, events and distributions, which the library's own code tests and compares as objects.
    is_numeric: ClassVar[bool] = True

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        """Makes `array * expr` an expression, and `np.exp(expr)` the same function of JAX."""
        if ufunc.__name__ in _SYMBOLS and method == "__call__":
            return Op(_SYMBOLS[ufunc.__name__], *map(as_expr, args))
        if ufunc.__name__ in _COMPARISONS and method == "__call__":
            return as_expr(args[0])._compared(_COMPARISONS[ufunc.__name__], args[1])
        if method != "__call__" or options or "dd->?" in ufunc.types or not hasattr(jnp, ufunc.__name__):
            self._needs_number()
        return apply(getattr(jnp, ufunc.__name__), *args)

    def __add__(self, other: Any) -> Expr:
        return Op("+", _shallow(self), as_expr(other))

    def __radd__(self, other: Any) -> Expr:
        # The built-in sum() starts from 0.
        return self if type(other) is int and other == 0 else Op("+", as_expr(other), self)

    def __sub__(self, other: Any) -> Expr:
        return Op("-", self, as_expr(other))

    def __rsub__(self, other: Any) -> Expr:
        return Op("-", as_expr(other), self)

    def __mul__(self, other: Any) -> Expr:
        return Op("*", self, as_expr(other))

    def __rmul__(self, other: Any) -> Expr:
        return Op("*", as_expr(other), self)

    def __truediv__(self, other: Any) -> Expr:
        return Op("/", self, as_expr(other))

    def __rtruediv__(self, other: Any) -> Expr:
        return Op("/", ONE if type(other) is int and other == 1 else as_expr(other), self)

    def __pow__(self, other: Any) -> Expr:
        return Op("**", self, as_expr(other))

    def __rpow__(self, other: Any) -> Expr:
        return Op("**", as_expr(other), self)

    def __neg__(self) -> Expr:
        return Op("-", ZERO, self)

    def __rmatmul__(self, destination: Any) -> Target:
        return Target(destination, self)

    def _needs_number(self, *_: Any, **__: Any) -> NoReturn:
        raise NeedsNumberError(
            "A state, count or parameter has no number until the sim runs, so it cannot be compared or "
            "converted here. Use ss.apply(function, value), or a function of `self` or `sim`."
        )

    __float__ = __int__ = __array__ = _needs_number

    def _compared(self, symbol: str, other: Any) -> Any:
        """Only a person's own values can be compared. They say how."""
        for part in (*self.walk(), *(other.walk() if isinstance(other, Expr) else ())):
            if comparison := getattr(type(part), "comparison", None):
                return comparison(symbol, self, other)
        self._needs_number()

    def __bool__(self) -> bool:
        if IS_IN_FUNCTION.get() and self.is_numeric:
            self._needs_number()
        if self.is_numeric:
            refuse_truth(
                "A count, a parameter or an expression", "Use ss.apply(function, value), or a function of `self`"
            )
        return True

    def __eq__(self, other: object) -> Any:
        """Against a number this is a comparison, never a plain False. Parts of a model are equal by identity."""
        if isinstance(other, Real):
            return self._compared("==", other)
        if IS_IN_FUNCTION.get() and self.is_numeric and isinstance(other, Expr) and other.is_numeric:
            self._needs_number()
        return NotImplemented

    def __ne__(self, other: object) -> Any:
        is_equal = self.__eq__(other)
        return is_equal if is_equal is NotImplemented else ~is_equal

    __hash__ = object.__hash__

    def __lt__(self, other: Any) -> Any:
        return self._compared("<", other)

    def __le__(self, other: Any) -> Any:
        return self._compared("<=", other)

    def __gt__(self, other: Any) -> Any:
        return self._compared(">", other)

    def __ge__(self, other: Any) -> Any:
        return self._compared(">=", other)

    __repr__ = as_call

    def __deepcopy__(self, _: Any) -> Self:
        """Parts of a model are known by identity, so a module's copy must hold the same ones."""
        return self

    def _branches(self) -> Iterator[tuple[str, Any]]:
        for name in getattr(self, "__dataclass_fields__", ()):
            value = getattr(self, name)
            if isinstance(value, Expr) or (isinstance(value, tuple) and value and isinstance(value[0], Expr)):
                yield name, value

    def children(self) -> Iterator[Expr]:
        for _, value in self._branches():
            yield from value if isinstance(value, tuple) else (value,)

    def walk(self) -> Iterator[Expr]:
        """This expression and everything under it."""
        yield self
        for child in self.children():
            yield from child.walk()

    def holds(self, kind: type | tuple[type, ...]) -> bool:
        return any(isinstance(part, kind) for part in self.walk())

    def map_children(self, change: Callable[[Expr], Expr]) -> Self:
        """A copy with `change` applied to each child; a leaf is returned as it is."""
        changes = {
            name: tuple(map(change, value)) if isinstance(value, tuple) else change(value)
            for name, value in self._branches()
        }
        return dataclasses.replace(self, **changes) if changes else self  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class Number(Expr):
    """A number, an array or a tracer, written inline. `labels` are those of a pandas series or frame."""

    value: Value
    labels: tuple[tuple[str, ...], ...] = dataclasses.field(default=(), kw_only=True)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return "ZERO" if self is ZERO else "ONE" if self is ONE else super().__reduce_ex__(protocol)


ZERO, ONE = Number(0.0), Number(1.0)


@dataclass(frozen=True, eq=False)
class Op(Expr):
    symbol: str
    left: Expr
    right: Expr


def _shallow(expr: Expr) -> Expr:
    """The same, but regrouped if it is a long running sum, which would be too deep for what recurses on it."""

    def is_sum(part: Any) -> bool:
        return type(part) is Op and part.symbol == "+"

    def terms(part: Any) -> list[Expr]:
        return terms(part.left) + terms(part.right) if is_sum(part) else [part]

    def by_halves(parts: list[Expr]) -> Expr:
        half = len(parts) // 2
        return Op("+", by_halves(parts[:half]), by_halves(parts[half:])) if half else parts[0]

    first: Any = expr
    for _ in range(_DEEPEST_SUM):
        if not is_sum(first):
            return expr
        first = first.left
    return by_halves(terms(expr))


@dataclass(frozen=True, eq=False)
class ByNetwork(Expr):
    """A value for each network, written as a dict by the networks' names."""

    names: tuple[str, ...]
    values: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Function(Expr):
    """A user's function of `sim`, `self` or `t`."""

    function: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """A JAX function of other expressions."""

    function: Callable[..., Any]
    args: tuple[Expr, ...]

    def __reduce_ex__(self, protocol: Any) -> Any:
        name = importable_name(self.function)
        return (_apply_named, (name, self.args)) if name else super().__reduce_ex__(protocol)


def importable_name(function: Callable[..., Any]) -> str | None:
    """The name under which another process finds a function. Pickle cannot find those of `jax.numpy` itself."""
    name = getattr(function, "__name__", "")
    modules = ("jax.numpy", "jax.nn", getattr(function, "__module__", None) or "")
    return next((f"{x}:{name}" for x in modules if getattr(sys.modules.get(x), name, None) is function), None)


def _apply_named(name: str, args: tuple[Expr, ...]) -> Apply:
    return Apply(pkgutil.resolve_name(name), args)


@dataclass(frozen=True)
class Target:
    """Half of a transition: a destination and its rate.

    `I @ rate`, waiting for its source. It takes arithmetic because `@` binds as tightly as `*`.
    """

    destination: Any
    value: Any

    __array_ufunc__ = None

    def __mul__(self, other: Any) -> Target:
        return Target(self.destination, as_expr(self.value) * other)

    def __truediv__(self, other: Any) -> Target:
        return Target(self.destination, as_expr(other).__rtruediv__(self.value))

    def __add__(self, other: Any) -> Target:
        return Target(self.destination, as_expr(self.value) + other)

    def __sub__(self, other: Any) -> Target:
        return Target(self.destination, as_expr(self.value) - other)


def apply(function: Callable[..., Any], *args: Any) -> Expr:
    """Apply a JAX function to parameters, counts or other values.

    NumPy's own element-wise functions, such as `np.exp`, need no wrapping.

    Args:
        function: A function of arrays, written with JAX.
        *args: Its arguments: numbers, parameters, counts such as `I.n`, or expressions of them.

    Returns:
        A value for any slot.

    Examples:
        >>> import jax.numpy as jnp
        >>> beta = ss.apply(jnp.exp, ss.par(-1.0, name="log_beta"))
        >>> round(ss.SIR(beta=beta, dur_inf=10).R0(), 2)
        3.68
    """
    if not callable(function):
        raise TypeError(f"ss.apply() takes a function first, not {function!r}.")
    return Apply(function, tuple(map(as_expr, args)))


def as_expr(value: Any) -> Expr:
    """What a user put in a slot, as an expression."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, Mapping):
        return ByNetwork(tuple(map(str, value)), tuple(map(as_expr, value.values())))
    if callable(value):
        return Function(value)
    if not isinstance(value, str) and value is not None:
        try:
            return Number(as_floats(value), labels=labels_of(value))
        except (TypeError, ValueError):
            pass
    raise TypeError(f"Expected a number, a parameter, an expression or a function, not {value!r}.")


def labels_of(value: Any) -> tuple[tuple[str, ...], ...]:
    """For each axis of a pandas series or frame, its labels as text; or none, if they only count or are dates."""
    axes = value.axes if hasattr(type(value), "axes") else ()
    return tuple(() if type(x).__name__ in ("RangeIndex", "DatetimeIndex") else tuple(map(str, x)) for x in axes)


def optional_expr(value: Any) -> Expr | None:
    return None if value is None else as_expr(value)


def factors(expr: Expr, power: int = 1) -> list[tuple[Expr, int]]:
    """The factors of a product, each with the power 1 or -1."""
    if isinstance(expr, Op) and expr.symbol in ("*", "/"):
        return factors(expr.left, power) + factors(expr.right, power if expr.symbol == "*" else -power)
    return [] if expr is ONE else [(expr, power)]


def product(parts: list[tuple[Expr, int]]) -> Expr:
    """The inverse of `factors`."""
    result: Expr = ONE
    for part, power in parts:
        result = part if result is ONE and power > 0 else Op("*" if power > 0 else "/", result, part)
    return result


class NonLinearError(ValueError):
    """An expression is not a weighted sum of what was looked for."""


def linear_terms(expr: Expr, kind: type | tuple[type, ...]) -> list[tuple[Expr, Any]]:
    """`expr` as a sum of (weight, variable of that kind); the variable is None in a term that has none."""
    if isinstance(expr, kind):
        return [(ONE, expr)]
    if not expr.holds(kind):
        return [(expr, None)]
    if isinstance(expr, Op) and expr.symbol in ("+", "-"):
        left = [] if expr.left is ZERO else linear_terms(expr.left, kind)
        return left + [(w if expr.symbol == "+" else -w, v) for w, v in linear_terms(expr.right, kind)]
    parts = factors(expr)
    inner = [(part, power) for part, power in parts if part.holds(kind)]
    if len(inner) > 1 or inner[0][0] is expr or inner[0][1] < 0:
        raise NonLinearError
    outer = [(part, power) for part, power in parts if not part.holds(kind)]
    return [(product(outer + factors(weight)), variable) for weight, variable in linear_terms(inner[0][0], kind)]
