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
    """An agent's time in some states: in its present `state`, or in the whole `set`; or its `progress`."""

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
    """A number that each agent carries, such as an antibody level.

    `ss.update` and a module's code can change it. As a member of a disease, its mean is a result. In `beta`, it is the
    infector's. One that nothing updates is a trait, which a compartmental solver that is named takes at its mean, with
    a note.

    Args:
        start: Its first value: a number, a distribution, or arithmetic on the agent's other values.
        name: Its name, unless its keyword in `ss.Disease` or `ss.People` gives one.

    Examples:
        >>> frailty = ss.attr(ss.gamma(mean=1, shape=4), name="frailty")
        >>> sim = ss.Sim(ss.SIR(rel_sus=frailty), n_agents=1000)
        >>> str(sim.init().solver)
        'abm'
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
    """Read a condition or a value for a person's mother.

    It is false, or 0, for those who were not born in the run. It needs agents.

    Args:
        value: A condition, some states or a value. With none, it is whether the person was born in the run.

    Returns:
        A condition or a value, as was given.

    Examples:
        >>> S, I = ss.states("S I")
        >>> hiv = ss.Disease(S >> I @ ss.peryear(0.2) * I, exposed=ss.mother(I), init_prev=0.1, name="hiv")
        >>> sim = ss.Sim([hiv, ss.Pregnancy()], start=2000, stop=2010)
        >>> str(sim.init().solver)
        'abm'
    """
    if value is None or isinstance(value, Condition | dict) or hasattr(type(value), "condition_of_states"):
        return Holds(Mother(as_expr(1.0) if value is None else as_condition(value)))
    return Mother(as_expr(value))
