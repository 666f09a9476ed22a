"""Strains of one disease, and the protection that each gives against the others."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from ..errors import checked_options, unknown, whole_number
from ..io.remembered_calls import remembered
from .expressions import Expr, as_expr
from .transitions import State, States
from .varying import as_list

STRAIN = "strain"
# Each strain has flows of its own, and each set carried is a group.
MOST_STRAINS, MOST_SETS = 64, 1024


def _states(given: Any, option: str) -> tuple[State, ...]:
    items = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(item, States) for item in items):
        raise TypeError(f"{option} takes a state, or several, not {given!r}.")
    return tuple(state for item in items for state in item.members)


class immunity:
    """The protection that having had one strain gives against another, for `ss.Strains`.

    Args:
        due_to: The state, or the states, whose people can be infected again.
        protection: The share by which their hazard is lowered. It is a matrix, from the row's strain, which they last
            had, against the column's; or one number, against every other strain.

    Examples:
        >>> S, I, R = ss.states("S I R")
        >>> ss.Strains("old new", immunity=ss.immunity(due_to=R, protection=[[1.0, 0.4], [0.8, 1.0]])).names
        ('old', 'new')
    """

    @remembered
    @checked_options("ss.immunity")
    def __init__(self, due_to: Any, protection: Any) -> None:
        self.due_to, self.protection = _states(due_to, "due_to= of ss.immunity"), as_expr(protection)


class Strains:
    """The strains of a disease, for its `strains=`.

    Its values may then differ by strain, as in `ss.by(strain=[0.3, 0.4])`.

    Args:
        names: One string, with spaces or commas between the names, or a list. There may be up to 64.
        shared: The states that the strains share. By default they share all, and `strain` is a dimension of the
            results. With `[]`, each has a course of its own. With some, a person is in one of those by one strain, and
            the others' courses end. Courses of their own that affect each other need agents.
        immunity: An `ss.immunity`, or a list of them. By default, whoever carries a strain is wholly protected from the
            others until they are susceptible again; and courses of their own do not affect each other.
        max_strains: The most that a person can carry at once, where all states are shared. With 1, a new strain
            replaces the old.
        fractions: How the seeds and any importation are split between the strains, as a list or a dict by name. By
            default they are equal.

    Examples:
        >>> strains = ss.Strains("old new", fractions=[0.99, 0.01])
        >>> round(ss.SIR(beta=ss.by(strain=[0.3, 0.4]), dur_inf=5, strains=strains).R0(), 2)  # That of the fittest
        2.0
    """

    @remembered
    @checked_options("ss.Strains")
    def __init__(
        self, names: Any, shared: Any = True, immunity: Any = None, max_strains: int = 1, fractions: Any = None
    ) -> None:
        self.names = tuple(names.replace(",", " ").split() if isinstance(names, str) else map(str, names))
        if not 0 < len(set(self.names)) == len(self.names) <= MOST_STRAINS or set("".join(self.names)) & set(".+"):
            raise ValueError(f"Strains need 1 to {MOST_STRAINS} different names, with no '.' or '+': not {names!r}.")
        self.shared = None if shared is True or shared is None else _states(shared or [], "shared= of ss.Strains")
        self.immunity = tuple(immunity if isinstance(immunity, list | tuple) else filter(None, [immunity]))
        if not all(hasattr(each, "due_to") for each in self.immunity):
            raise TypeError("immunity= takes ss.immunity(due_to=R, protection=matrix), or a list of them.")
        due_to = [state for each in self.immunity for state in each.due_to]
        for state in (state for state in due_to if due_to.count(state) > 1):
            raise ValueError(f"immunity= gives the protection due to {state} twice. Give each state once.")
        self.max_strains = min(whole_number(max_strains, "max_strains="), len(self.names))
        if (sets := sum(math.comb(len(self.names), n + 1) for n in range(self.max_strains))) > MOST_SETS:
            raise ValueError(f"There would be {sets:,} sets of strains, of at most {MOST_SETS:,}. Lower max_strains=.")
        if isinstance(fractions, Mapping):
            for name in set(fractions) - set(self.names):
                raise ValueError(unknown("strain in fractions=:", name, self.names))
            fractions = [fractions.get(name, 0.0) for name in self.names]
        self.fractions: Expr | None = None if fractions is None else as_list(fractions)

    @property
    def sets(self) -> list[frozenset[int]]:
        """What a person can carry, the single strains first."""
        strains = range(len(self.names))
        return [frozenset(x) for n in range(self.max_strains) for x in itertools.combinations(strains, n + 1)]

    def have_own_courses(self, states: tuple[State, ...], disease: str) -> bool:
        if self.shared is None or set(states) <= set(self.shared):
            return False
        for state in (x for x in self.shared if x not in states[1:] or not x.people):
            raise ValueError(
                f"The strains of {disease} cannot share {state.name}. Those with courses of their own can share any "
                "of its states of people but the first."
            )
        if self.max_strains > 1:
            raise ValueError(f"The strains of {disease} have courses of their own, so max_strains= cannot limit them.")
        return True
