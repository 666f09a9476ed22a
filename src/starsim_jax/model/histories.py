"""What each agent carries: attributes, clocks, what has happened to it, and its mother."""

from dataclasses import dataclass
from typing import Any, Literal

from ..errors import checked_options
from ..io.remembered_calls import remembered
from .conditions import Condition, Holds, Personal, as_condition
from .expressions import Expr, as_expr


class Carried(Personal):
    """A value that an agent carries. In a rate of infection, it is the infector's."""


class Clock(Carried):
    """A length of time in the sim's unit."""

    is_clock = True


class TimeIn(Clock):
    """For those in some states, the time in their present `state`, or in the whole `set`; or their `progress`."""

    def __init__(self, members: tuple[Any, ...], kind: Literal["state", "set", "progress"], owner: str | None) -> None:
        self.members, self.kind, self.owner = members, kind, owner


class Since(Clock):
    """The time since an event last happened, or first did. It is infinite if it never has."""

    def __init__(self, event: Any, is_first: bool = False) -> None:
        self.event, self.is_first = event, is_first


class Times(Carried):
    """How often an event has happened."""

    def __init__(self, event: Any) -> None:
        self.event = event


class attr(Carried):
    """A number for each agent, which begins as `start`: a number, a distribution, or arithmetic on its other values.

    `ss.update` and a module's code can change it. As a member of a disease, its mean is a result.
    """

    @remembered
    @checked_options("ss.attr")
    def __init__(self, start: Any = 0.0, name: str | None = None) -> None:
        if name is not None and not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"An attribute's name must be a word, such as 'cd4', not {name!r}.")
        self.start, self.name = as_expr(start), name

    def __repr__(self) -> str:
        return f"ss.attr(name={self.name!r})"


@dataclass(frozen=True, eq=False)
class Mother(Personal):
    value: Expr


def mother(value: Any = None) -> Any:
    """A condition or a value, read for a person's mother. It is 0 for those not born in the run.

    With no argument, it is whether they were.
    """
    if value is None or isinstance(value, Condition | dict) or hasattr(type(value), "condition_of_states"):
        return Holds(Mother(as_expr(1.0) if value is None else as_condition(value)))
    return Mother(as_expr(value))
