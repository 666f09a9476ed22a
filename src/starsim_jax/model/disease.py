"""A disease: its transitions, outcomes and derived results, and who starts where."""

import copy
import difflib
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Self

from ..errors import CapabilityError, require_name, unknown, unknown_option
from ..io.remembered_calls import remembered
from .conditions import Condition, Personal
from .deliveries import update
from .demography import Demography, birth
from .dimensions import Split, read_splits
from .expressions import Expr, Number, Target, as_expr
from .modules import Code
from .outcomes import outcome
from .parameters import Par
from .renewal import RenewalSteps
from .strains import Strains
from .stratifying import refuse_options
from .transitions import (
    Arrow,
    BirthInflow,
    Boundary,
    Count,
    Event,
    FromEach,
    Parents,
    State,
    States,
    Transition,
    unborn,
)
from .units import Quantity
from .user_code.bytecode import is_discarded

OPTIONS = ("name", "init_prev", "init_n", "init", "R0", "rel_sus", "rel_trans", "strains", "solver")
# As class attributes, these would hide the method or the property of the same name.
_HIDING = ("R0", "rel_sus", "rel_trans")


@dataclass(frozen=True)
class Shares:
    weights: Mapping[str, Any]


def shares(**weights: Any) -> Shares:
    """Give the states' starting shares as weights, which are normalised to add to 1.

    Each weight can then be fitted freely.

    Args:
        **weights: A number or a parameter for each state, by the state's name.

    Returns:
        A value for `init=` of a disease.

    Examples:
        >>> sim = ss.Sim(ss.SIR(init=ss.shares(S=6, I=1, R=3)), total_pop=1000, stop=1, verbose=0).run()
        >>> round(float(sim.results["R"].values[0]))
        300
    """
    return Shares(weights)


@dataclass(frozen=True)
class Reference:
    """A parameter of a disease, or its `rel_sus` or `rel_trans`, as the target of `ss.modify`."""

    disease: str
    name: str

    def __repr__(self) -> str:
        return f"{self.disease}.{self.name}"


class _Parameters:
    """What `disease.pars` is: a `Reference` for any name.

    Inline numbers get their names only in a sim, so a name is checked there.
    """

    def __init__(self, disease: str) -> None:
        self._disease: str
        vars(self)["_disease"] = disease

    def __repr__(self) -> str:
        return f"{self._disease}.pars"

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"A declared parameter cannot be set. Use ss.Sim(pars=dict({name}=...)) or sim.new(pars=); in a paused "
            f"run, set sim.live.{self._disease}.pars.{name}."
        )

    __setitem__ = __setattr__

    def __getattr__(self, name: str) -> Reference:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Reference:
        return Reference(self._disease, name)


class DiseaseDeclaration(Code):
    """What `ss.Disease` declares. See that class."""

    # False for a module that has states and transitions but is no disease, and so is never the one that is meant.
    is_disease = True
    # For a state whose people start part of the way through its dwell time, the share of it that each has served.
    midway: Mapping[State, Expr] = MappingProxyType({})
    # If it is only for some dates: the first, the last, and the argument that chose them.
    holds_between: tuple[str, str, str] | None = None

    def __init_subclass__(cls) -> None:
        for name in _HIDING:
            if name in vars(cls) and not (name == "R0" and callable(vars(cls)[name])):
                setattr(cls, f"_declared_{name}", vars(cls)[name])
                delattr(cls, name)

    @remembered
    def __init__(self, *unnamed: Any, **named: Any) -> None:
        given = {**self._class_members(), **named}
        self.options = {option: given.pop(option, None) for option in OPTIONS}
        if isinstance(given.get("renewal"), RenewalSteps):
            self.options["renewal"] = given.pop("renewal")
        self.events: dict[str, Transition | Demography] = {}
        self.outcomes: dict[str, outcome] = {}
        self.values: dict[str, Expr] = {}
        self.updates: dict[str, update] = {}
        self.splits: tuple[Split, ...] = ()
        self._listed: list[State] = []
        self.loose_numbers: list[str] = []
        for member in (each for item in unnamed for each in (item if isinstance(item, list | tuple) else [item])):
            self._add(None, member)
        for name, member in given.items():
            self._add(name, member)
        self.states = self._find_states()
        self.events = {name: self._as_inflow(event) for name, event in self.events.items()}
        self.name = (
            self.options["name"] or ("".join(state.name for state in self.states) or type(self).__name__).lower()
        )
        require_name(self.name, "A disease's")
        self._check_names()
        if self.states:
            self._check_people()
        for option in () if self.states else (x for x in OPTIONS if x != "name" and self.options[x] is not None):
            raise CapabilityError(
                f"{option}= is for a disease with declared states, and {self.name} has none, so it would be ignored. "
                "Declare its states and transitions, which may have a step() beside them; or write this as code too."
            )
        self.strains: Strains | None = self.options["strains"]
        if not isinstance(self.strains, Strains | None):
            self.strains = Strains(self.strains)
        self.has_members = self.strains is not None and self.strains.have_own_courses(self.states, self.name)
        # A strain with a course of its own is a disease, with the name of the declared one as its `family`.
        self.family: str = self.name
        self.strain: int | None = None

    def __repr__(self) -> str:
        return f"Disease({self.name}: {', '.join(self.events)})"

    def __deepcopy__(self, _: Any) -> Self:
        return self

    @property
    def has_code(self) -> bool:
        hooks = ("init_post", "step", "update_results", "finalize")
        is_defined = any(self._defined(what) for what in ("states", "results"))
        return (
            is_defined or self.transmits_by_code or any(getattr(type(self), x) is not getattr(Code, x) for x in hooks)
        )

    @property
    def transmits_by_code(self) -> bool:
        return hasattr(type(self), "transmit")

    @property
    def is_coupled(self) -> bool:
        """Whether its strains have courses of their own, and affect each other."""
        return bool(self.has_members and self.strains and (self.strains.shared or self.strains.immunity))

    @property
    def shared_states(self) -> tuple[State, ...]:
        return (self.strains.shared or ()) if self.has_members and self.strains else ()

    def __getattr__(self, name: str) -> Any:
        members = {} if name.startswith("_") or "states" not in vars(self) else self.members
        if name not in members:
            raise AttributeError(unknown("member of the disease", name, members))
        return members[name]

    @property
    def members(self) -> dict[str, Any]:
        return {
            **{state.name: state for state in self.states},
            **self.declared_events,
            **self.outcomes,
            **self.values,
            **self.updates,
        }

    @property
    def declared_events(self) -> dict[str, Event]:
        return {name: event.declared for name, event in self.events.items()}

    def name_of(self, member: object) -> str | None:
        """The name of one of its events or outcomes, or None for anything else."""
        members = (*self.events.items(), *self.declared_events.items(), *self.outcomes.items())
        return next((name for name, each in members if each is member), None)

    @property
    def from_each(self) -> dict[str, FromEach]:
        """Its transitions out of several states, whose parts are among its `events`."""
        return {name: value for name, value in self.values.items() if isinstance(value, FromEach)}

    @property
    def people(self) -> tuple[State, ...]:
        return tuple(state for state in self.states if state.people)

    @property
    def pars(self) -> _Parameters:
        """Its parameters, as targets of `ss.modify`: `sir.pars.beta`."""
        return _Parameters(self.name)

    @property
    def rel_sus(self) -> Reference:
        return Reference(self.name, "rel_sus")

    @property
    def rel_trans(self) -> Reference:
        return Reference(self.name, "rel_trans")

    def side_by_side(self) -> list[Self]:
        """This disease or, if its strains are independent, one for each. The first has the births and deaths."""
        if not (self.has_members and self.strains):
            return [self]
        members = [copy.copy(self) for _ in self.strains.names]
        for index, (member, name) in enumerate(zip(members, self.strains.names, strict=True)):
            member.name, member.strain = f"{self.name}_{name}", index
            member.events = {k: x for k, x in self.events.items() if not index or isinstance(x, Transition)}
        return members

    def state(self, name: Any, where: str) -> State:
        for state in self.states:
            if name is state or name == state.name:
                return state
        raise ValueError(unknown(f"state in {where} of {self.name}:", name, [state.name for state in self.states]))

    def stratify(self, **dimensions: Any) -> Self:
        """Make a copy with dimensions that only this disease has.

        The disease itself is not changed, so a call whose result is not kept raises.

        Args:
            **dimensions: Each dimension's levels, as a list, or as a dict with their sizes or shares. `age` takes lower
                bounds in years. `rel_sus`, `rel_trans` or `beta` takes the lower bounds of bins for the distribution
                given as that. Two keywords are not dimensions: `states=` gives the new ones only to some states, and
                `who=` only to some people.

        Returns:
            The copy.

        Examples:
            >>> sir = ss.SIR(dur_inf=ss.by(severity=[5, 15]))
            >>> sir = sir.stratify(severity=dict(mild=0.9, severe=0.1), states=sir.I)
            >>> round(sir.R0(), 2)
            1.8
        """
        refuse_options(dimensions)
        changed = copy.copy(self)
        changed.splits = self.splits + read_splits(dimensions)
        if is_discarded(sys._getframe(1)):
            raise ValueError(
                f"stratify() returns a copy of {self.name}, which this line does not keep. Write "
                f"{self.name} = {self.name}.stratify(...) before making the sim, or use sim.stratify(...)."
            )
        return changed

    def _class_members(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for base in reversed(type(self).__mro__):
            if base.__module__.startswith("starsim_jax.") or base is object:
                continue
            for name, value in vars(base).items():
                name = name.removeprefix("_declared_")
                is_member = isinstance(value, Expr | Arrow | Target) or name in OPTIONS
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
        if name in self.events or name in self.outcomes or name in self.values or name in self.updates:
            raise ValueError(f"Two members of the disease are named {name!r}. Name them apart, by keyword.")
        if isinstance(member, Transition | Demography):
            if member in self.events.values():
                raise ValueError(f"The transition {name!r} is in the disease twice.")
            self.events[name] = member
        elif isinstance(member, FromEach):
            # A saved disease lists the parts before their whole.
            for part in (part for part in member.events if part not in self.events.values()):
                self._add(f"{name}_{part.source.name}", part)
            self.values[name] = member
        elif isinstance(member, update):
            self.updates[name] = member
        elif isinstance(member, outcome):
            self.outcomes[name] = member
        else:
            self.values[name] = self._value(name, member)
            if isinstance(member.value if isinstance(member, Quantity) else as_expr(member), Number):
                self.loose_numbers.append(name)

    def _as_inflow(self, event: Transition | Demography) -> Transition | Demography:
        """Births enter the first state, so those into another are an inflow from `ss.unborn`."""
        if not isinstance(event, birth) or event.cause is not None or event.into in (None, self.states[0]):
            return event
        if not event.is_same_for_all or self.options["strains"] is not None:
            raise ValueError(
                f"Births into {event.into}, which is not the first state, take one rate for everyone, with no who=, "
                f"rounds or strains. Write the total instead: ss.unborn >> {event.into} @ births."
            )
        rate = event.rate if event.is_total else event.rate * Parents(self.people, "n")
        inflow = BirthInflow(unborn, event.into, rate=rate, when=event.when)
        inflow.birth = event
        return inflow

    def _value(self, name: str, member: Any) -> Expr:
        is_plain = not isinstance(member, Expr) and not callable(member)
        if is_plain and difflib.get_close_matches(name, OPTIONS, cutoff=0.75):
            raise TypeError(unknown_option("ss.Disease", name, OPTIONS))
        try:
            expr = as_expr(member)
        except TypeError:
            raise TypeError(unknown_option("ss.Disease", name, OPTIONS)) from None
        if expr.holds(Event) and expr.holds(States):
            raise ValueError(f"{name} multiplies a transition by a state. Drop the brackets: S >> I @ beta * I.")
        return Par(expr.value, name, labels=expr.labels) if isinstance(expr, Number) else expr

    def _find_states(self) -> tuple[State, ...]:
        transitions = [event for event in self.events.values() if isinstance(event, Transition)]
        ends = [end for transition in transitions for end in (transition.source, *transition.dests)]
        ends += [event.into for event in self.events.values() if isinstance(event, birth) and event.cause is None]
        found = {end for end in ends + self._listed if isinstance(end, State)}
        if not found and type(self).step is not Code.step and not (self.outcomes or self.values):
            return ()
        if not found:
            raise ValueError("A disease needs at least one transition: ss.Disease(infection=S >> I @ beta * I).")
        if not any(state.people for state in found):
            raise ValueError(
                "A disease needs a state of people. Leave out people=False, or list one: ss.Disease(S, ...)."
            )
        return tuple(sorted(found, key=lambda state: (not state.people, state.order)))

    def _check_people(self) -> None:
        """A count that fills from outside, that people never enter and that their rates read, is not people."""
        transitions = [event for event in self.events.values() if isinstance(event, Transition)]
        ends = [{end for end in (each.source, *each.dests) if isinstance(end, State)} for each in transitions]
        linked = _linked(self.states[0], ends)
        rates = [each.rate for each, own in zip(transitions, ends, strict=True) if own & linked and each.rate]
        read = {state for rate in rates for part in rate.walk() if isinstance(part, Count) for state in part.members}
        for state in (x for x in self.people if x in read - linked and not x.is_surely_people):
            apart = _linked(state, ends)
            if any(isinstance(each.source, Boundary) and apart & set(each.dests) for each in transitions):
                raise ValueError(
                    f"{state.name} fills from outside and nobody in {self.name} ever enters it, yet it would count as "
                    f"people. For a reservoir or a vector, write ss.State({state.name!r}, people=False); if it is "
                    "people, say people=True."
                )

    def _check_names(self) -> None:
        names = [*(state.name for state in self.states), *self.events, *self.outcomes, *self.values]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"{self.name} has two states or members named {repeated!r}. Give each its own name.")
        if "Rt" in names:
            raise ValueError(f"{self.name} has a member named 'Rt', which is the name of its reproduction number.")


def _linked(state: State, links: list[set[State]]) -> set[State]:
    found = {state}
    while more := set().union(*(link for link in links if link & found)) - found:
        found |= more
    return found


def is_result(expr: Expr) -> bool:
    """Whether a member reads the run, as opposed to naming a value."""
    return expr.holds((States, Count, Event, outcome, Personal, Condition))
