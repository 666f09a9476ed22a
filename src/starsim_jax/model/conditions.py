"""Conditions on people, for `who=`: `ss.person.age < 15`, joined with `&`, `|` and `~`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from .expressions import IS_IN_FUNCTION, Expr, as_expr, refuse_truth
from .user_code.bytecode import is_testing_truth
from .user_code.current_run import current_run


class Condition(Expr):
    """1 for the people who meet it and 0 for the rest."""

    def __and__(self, other: Any) -> Condition:
        return Joined("&", self, as_condition(other))

    def __or__(self, other: Any) -> Condition:
        return Joined("|", self, as_condition(other))

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> Condition:
        return Not(self)

    @property
    def uids(self) -> Any:
        """In a module's code, the agents who meet it now."""
        return current_run(".uids").value_of(self).uids

    def __bool__(self) -> bool:
        raise TypeError("Join conditions with &, | and ~, each in brackets: (person.age >= 15) & (person.age < 65).")


@dataclass(frozen=True, eq=False)
class Comparison(Condition):
    dimension: str
    symbol: str
    level: Any


@dataclass(frozen=True, eq=False)
class Joined(Condition):
    symbol: str
    left: Expr
    right: Expr


@dataclass(frozen=True, eq=False)
class Not(Condition):
    condition: Expr


@dataclass(frozen=True, eq=False)
class Holds(Condition):
    """A value that is 1 or 0, such as a comparison of counts."""

    value: Expr

    def __bool__(self) -> bool:
        self._needs_number()


class InState(Condition):
    """The condition of being in one of some states.

    `owner` names their disease, where several have the same states.
    """

    def __init__(self, members: tuple[Any, ...], owner: str | None = None) -> None:
        self.members, self.owner = members, owner


class Ever(Condition):
    """The people to whom an event has happened during the run."""

    def __init__(self, event: Any) -> None:
        self.event = event


@dataclass(frozen=True, eq=False)
class Compared(Condition):
    """A comparison of values, of which one is a person's own."""

    symbol: str
    left: Expr
    right: Expr


class Matched(Compared):
    """== or != between two expressions. A list that looks for one of them asks for its truth, and means identity."""

    def __bool__(self) -> bool:
        if IS_IN_FUNCTION.get():
            return super().__bool__()
        if is_testing_truth(sys._getframe(1)):
            refuse_truth("A condition", "Join conditions with &, | and ~, each in brackets")
        return (self.left is self.right) == (self.symbol == "==")


class Personal(Expr):
    """A value that can differ from one person to the next, and so can be compared to make a condition."""

    __hash__ = Expr.__hash__

    @staticmethod
    def comparison(symbol: str, left: Expr, right: Any) -> Condition:
        if isinstance(left, Coordinate) and not isinstance(right, Expr):
            return Comparison(left.dimension, *(("in", (right,)) if symbol == "==" else (symbol, right)))
        return Compared(symbol, left, as_expr(right))

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Expr):
            return Matched("==", self, other)
        return self.comparison("==", self, other) if isinstance(other, str | Real) else NotImplemented

    def __ne__(self, other: object) -> Any:
        if isinstance(other, Expr):
            return Matched("!=", self, other)
        return ~(self == other) if isinstance(other, str | Real) else NotImplemented

    def __and__(self, other: Any) -> Condition:
        return as_condition(self) & other

    def __or__(self, other: Any) -> Condition:
        return as_condition(self) | other

    def __invert__(self) -> Condition:
        return ~as_condition(self)


@dataclass(frozen=True, eq=False)
class Coordinate(Personal):
    """A property of `ss.person`: their level of a dimension, their age, or an attribute of that name."""

    dimension: str


class Person:
    """A person's own values, for conditions and rates: `ss.person`.

    It has `age`, `female`, `male` and `n_partners`, and each dimension and attribute by its name. Comparisons of them
    are conditions, which are joined with `&`, `|` and `~`, each in brackets.

    Examples:
        >>> sir = ss.SIR(beta=0.3, dur_inf=10, rel_sus=ss.person.age >= 15)
        >>> round(ss.Sim(sir, stratify=dict(age={0: 2000, 15: 8000})).sir.R0(), 2)
        2.4
    """

    def __repr__(self) -> str:
        return "ss.person"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return Comparison("sex", "in", (name,)) if name in ("female", "male") else Coordinate(name)


person = Person()


def as_condition(who: Any) -> Any:
    """A condition, a function that gives one, some states, or a dict of the levels wanted: `dict(risk='high')`."""
    if isinstance(who, list | tuple) and who:
        return functools.reduce(lambda a, b: Joined("|", a, b), map(as_condition, who))
    if isinstance(who, Expr) and hasattr(who, "condition_of_states"):
        return who.condition_of_states
    if isinstance(who, Mapping) and who:
        (name, wanted), *others = who.items()
        first = Comparison(name, "in", tuple(wanted) if isinstance(wanted, list | tuple | set) else (wanted,))
        return first & dict(others) if others else first
    if isinstance(who, Personal):
        return ~(who == 0)
    if isinstance(who, Condition) or callable(who):
        return as_expr(who)
    raise TypeError(f"Say who by a condition, such as ss.person.age < 15, dict(risk='high') or a state, not {who!r}.")
