"""A disease: its transitions, outcomes and derived results, and who starts where."""

import copy
import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from ..errors import not_available, unknown
from .demography import Demography
from .dimensions import Split, read_splits
from .expressions import Expr, Number, Target, as_expr
from .outcomes import outcome
from .parameters import Par
from .transitions import Arrow, Count, Event, State, States, Transition
from .units import Quantity

OPTIONS = ("name", "init_prev", "init_n", "init", "R0", "rel_sus", "rel_trans")
UNAVAILABLE = ("strains", "solver")


@dataclass(frozen=True)
class Shares:
    weights: Mapping[str, Any]


def shares(**weights: Any) -> Shares:
    """Initial shares by state, normalised to add to 1, so that each can be fitted freely."""
    return Shares(weights)


class DiseaseDeclaration:
    """What `ss.Disease` declares. See that class."""

    def __init_subclass__(cls) -> None:
        # As a class attribute, R0 would hide the method of that name.
        if "R0" in vars(cls) and not callable(cls.R0):  # type: ignore[attr-defined]
            cls._declared_R0 = cls.R0  # type: ignore[attr-defined]
            del cls.R0  # type: ignore[attr-defined]

    def __init__(self, *unnamed: Any, **named: Any) -> None:
        given = {**self._class_members(), **named}
        for option in UNAVAILABLE:
            if given.pop(option, None) is not None:
                raise not_available(f"ss.Disease({option}=)")
        self.options = {option: given.pop(option, None) for option in OPTIONS}
        self.events: dict[str, Transition | Demography] = {}
        self.outcomes: dict[str, outcome] = {}
        self.values: dict[str, Expr] = {}
        self.splits: tuple[Split, ...] = ()
        self._listed: list[State] = []
        self.loose_numbers: list[str] = []
        for member in (each for item in unnamed for each in (item if isinstance(item, list | tuple) else [item])):
            self._add(None, member)
        for name, member in given.items():
            self._add(name, member)
        self.states = self._find_states()
        self.name = self.options["name"] or "".join(state.name for state in self.states).lower()
        if not isinstance(self.name, str) or "." in self.name:
            raise ValueError(f"A disease's name must be text without a dot, not {self.name!r}.")
        self._check_names()

    def __repr__(self) -> str:
        return f"Disease({self.name}: {', '.join(self.events)})"

    def __getattr__(self, name: str) -> Any:
        members = {} if name.startswith("_") or "states" not in vars(self) else self.members
        if name not in members:
            raise AttributeError(unknown("member of the disease", name, members))
        return members[name]

    @property
    def members(self) -> dict[str, Any]:
        return {**{state.name: state for state in self.states}, **self.events, **self.outcomes, **self.values}

    def state(self, name: Any, where: str) -> State:
        for state in self.states:
            if name is state or name == state.name:
                return state
        raise ValueError(unknown(f"state in {where} of {self.name}:", name, [state.name for state in self.states]))

    def stratify(self, **dimensions: Any) -> Self:
        """A copy with dimensions that only this disease has."""
        changed = copy.copy(self)
        changed.splits = self.splits + read_splits(dimensions)
        return changed

    def _class_members(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for base in reversed(type(self).__mro__):
            if base.__module__.startswith("starsim_jax.") or base is object:
                continue
            for name, value in vars(base).items():
                name = "R0" if name == "_declared_R0" else name
                if name in ("step", "transmit"):
                    raise not_available(f"A disease's own {name}()", "Declare it with transitions.")
                is_member = isinstance(value, Expr | Arrow | Target) or name in OPTIONS + UNAVAILABLE
                if is_member and not name.startswith("_"):
                    found[name] = value
        return found

    def _add(self, keyword: str | None, member: Any) -> None:
        label = keyword or "A member"
        if isinstance(member, Arrow | Target):
            raise ValueError(f"{label} is an unfinished transition. Write it whole: S >> I @ beta * I.")
        if isinstance(member, State) and keyword in (None, member.name):
            self._listed.append(member)
            return
        name = keyword or getattr(member, "name", None) or getattr(member, "default_name", None)
        if name is None:
            raise ValueError(f"Give the member {member!r} by a keyword, which names it.")
        if name in self.events or name in self.outcomes or name in self.values:
            raise ValueError(f"Two members of the disease are named {name!r}. Name them apart, by keyword.")
        if isinstance(member, Transition | Demography):
            if member in self.events.values():
                raise ValueError(f"The transition {name!r} is in the disease twice.")
            self.events[name] = member
        elif isinstance(member, outcome):
            self.outcomes[name] = member
        else:
            self.values[name] = self._value(name, member)
            if isinstance(member.value if isinstance(member, Quantity) else as_expr(member), Number):
                self.loose_numbers.append(name)

    def _value(self, name: str, member: Any) -> Expr:
        is_plain = not isinstance(member, Expr) and not callable(member)
        if is_plain and difflib.get_close_matches(name, OPTIONS, cutoff=0.75):
            raise TypeError(unknown("option of ss.Disease", name, OPTIONS))
        try:
            expr = as_expr(member)
        except TypeError:
            raise TypeError(unknown("option of ss.Disease", name, OPTIONS)) from None
        if expr.holds(Event) and expr.holds(States):
            raise ValueError(f"{name} multiplies a transition by a state. Drop the brackets: S >> I @ beta * I.")
        return Par(expr.value, name) if isinstance(expr, Number) else expr

    def _find_states(self) -> tuple[State, ...]:
        transitions = [event for event in self.events.values() if isinstance(event, Transition)]
        ends = [end for transition in transitions for end in (transition.source, *transition.dests)]
        found = {end for end in ends + self._listed if isinstance(end, State)}
        if not found:
            raise ValueError("A disease needs at least one transition: ss.Disease(infection=S >> I @ beta * I).")
        return tuple(sorted(found, key=lambda state: state.order))

    def _check_names(self) -> None:
        names = [*(state.name for state in self.states), *self.events, *self.outcomes, *self.values]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"{self.name} has two states or members named {repeated!r}. Give each its own name.")
        if "Rt" in names:
            raise ValueError(f"{self.name} has a member named 'Rt', which is the name of its reproduction number.")


def is_result(expr: Expr) -> bool:
    """Whether a member reads the run, as opposed to naming a value."""
    return expr.holds((States, Count, Event, outcome))
