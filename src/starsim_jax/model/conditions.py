"""Conditions on people, for `who=`: `ss.person.age < 15`, joined with `&`, `|` and `~`."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .expressions import Expr, as_expr


class Condition(Expr):
    """1 for the people who meet it and 0 for the rest."""

    def __and__(self, other: Any) -> Condition:
        return Joined("&", self, as_condition(other))

    def __or__(self, other: Any) -> Condition:
        return Joined("|", self, as_condition(other))

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> Condition:
        return Not(self)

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
    """`owner` names their disease, where several have the same states."""

    def __init__(self, members: tuple[Any, ...], owner: str | None = None) -> None:
        self.members, self.owner = members, owner


class Ever(Condition):
    """The people to whom an event has happened during the run."""

    def __init__(self, event: Any) -> None:
        self.event = event


@dataclass(frozen=True, eq=False)
class Coordinate(Expr):
    """A person's level of a dimension, as a number."""

    dimension: str


class Property:
    """One dimension of `ss.person`, waiting to be compared."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __lt__(self, level: Any) -> Condition:
        return Comparison(self.name, "<", level)

    def __le__(self, level: Any) -> Condition:
        return Comparison(self.name, "<=", level)

    def __gt__(self, level: Any) -> Condition:
        return Comparison(self.name, ">", level)

    def __ge__(self, level: Any) -> Condition:
        return Comparison(self.name, ">=", level)

    def __eq__(self, level: Any) -> Condition:  # type: ignore[override]
        return Comparison(self.name, "in", (level,))

    def __ne__(self, level: Any) -> Condition:  # type: ignore[override]
        return ~(self == level)

    def __neg__(self) -> Expr:
        return -Coordinate(self.name)


class Person:
    def __getattr__(self, name: str) -> Property:
        if name.startswith("_"):
            raise AttributeError(name)
        return Property(name)


person = Person()


def as_condition(who: Any) -> Expr:
    """A condition, a function that gives one, some states, or a dict of the levels wanted: `dict(risk='high')`."""
    if isinstance(who, list | tuple) and who:
        return functools.reduce(lambda a, b: Joined("|", a, b), map(as_condition, who))
    if isinstance(who, Expr) and hasattr(who, "condition_of_states"):
        return who.condition_of_states
    if isinstance(who, Mapping) and who:
        (name, wanted), *others = who.items()
        first = Comparison(name, "in", tuple(wanted) if isinstance(wanted, list | tuple | set) else (wanted,))
        return first & dict(others) if others else first
    if isinstance(who, Condition) or callable(who):
        return as_expr(who)
    raise TypeError(f"Say who by a condition, such as ss.person.age < 15, dict(risk='high') or a state, not {who!r}.")
