"""States, and the transitions between them. Each builds the other: `S >> I @ rate`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend.arrays import known_value
from ..errors import checked_options, require_name, whole_number
from ..io.remembered_calls import remembered
from .conditions import Condition, Ever, Holds, InState, as_condition
from .distributions import Distribution
from .expressions import Expr, Number, Target, apply, as_expr, optional_expr, refuse_truth
from .histories import Since, TimeIn, Times
from .parameters import Named
from .schedules import On, as_span, as_when, has_rounds
from .units import Quantity, time_power

_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}


class Endpoint:
    """What a transition can start or end at."""

    name: str

    def __repr__(self) -> str:
        return self.name

    def __matmul__(self, value: Any) -> Target:
        return Target(self, value)

    def __rshift__(self, target: Any) -> Any:
        return Arrow(self, target.destination) @ target.value if isinstance(target, Target) else Arrow(self, target)


class Boundary(Endpoint):
    """Outside the population: where inflows come from and outflows go."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> str:
        """Each is known by identity."""
        return self.name


unborn, dead, outside, stay = map(Boundary, ("unborn", "dead", "outside", "stay"))


class States(Expr):
    """One state or several. Bare in a rate, it is the share of one's contacts who are in it."""

    is_numeric = False

    def __init__(self, members: tuple[State, ...]) -> None:
        self.members = members

    def __bool__(self) -> bool:
        refuse_truth("A state", "Join states as E | I, and conditions with &, | and ~. For a count, write I.n > 0")
        return True

    def __or__(self, other: Any) -> Any:
        if not isinstance(other, States):
            return self.condition_of_states | other
        return States(tuple(dict.fromkeys(self.members + other.members)))

    def __and__(self, other: Any) -> Condition:
        return self.condition_of_states & other

    def __invert__(self) -> Condition:
        return ~self.condition_of_states

    @property
    def condition_of_states(self) -> InState:
        return InState(self.members)

    @property
    def time_in(self) -> Expr:
        """The time since a person entered the one of these that they are in, and 0 for everyone else."""
        return TimeIn(self.members, "state", self.condition_of_states.owner)

    @property
    def time(self) -> Expr:
        """The same, but moves between these states do not start it again."""
        return TimeIn(self.members, "set", self.condition_of_states.owner)

    @property
    def progress(self) -> Expr:
        """The share that has passed of the dwell time that a person drew on entry."""
        return TimeIn(self.members, "progress", self.condition_of_states.owner)

    @property
    def uids(self) -> Any:
        """In a module's code, the agents who are in it now."""
        return self.condition_of_states.uids

    def __rshift__(self, target: Any) -> Any:
        raise TypeError("A transition starts from one state. Write one for each, or use ss.death(rate=) for them all.")

    @property
    def n(self) -> Count:
        """How many are in it, in one's own place."""
        return Count(self.members, "n")

    @property
    def frac(self) -> Count:
        """The share of the people in one's own place who are in it."""
        return Count(self.members, "frac")

    @property
    def total(self) -> Count:
        """How many are in it, over all places."""
        return Count(self.members, "total")


class Count(Expr):
    def __init__(self, members: tuple[State, ...], kind: str, owner: str | None = None) -> None:
        self.members, self.kind, self.owner = members, kind, owner

    def _compared(self, symbol: str, other: Any) -> Condition:
        return Holds(apply(_OPERATORS[symbol], self, other))


class State(Endpoint, States):
    """A compartment of people. `rel_sus` and `rel_trans` scale how readily they catch and pass on infection.

    With `people=False` it is a plain count in each place, such as of bacteria or mosquitoes.
    """

    _made = itertools.count()

    @remembered
    @checked_options("ss.State")
    def __init__(
        self,
        name: str,
        people: bool | None = None,
        rel_sus: Any = None,
        rel_trans: Any = None,
        infected: bool | None = None,
    ) -> None:
        require_name(name, "A state's")
        self.people, self.is_surely_people = people is None or bool(people), bool(people)
        if not self.people and not (rel_sus is None and rel_trans is None):
            raise ValueError(f"{name} is not people, so it has no rel_sus or rel_trans. Put the factor in the rate.")
        self.name, self.infected, self.order = name, infected, next(State._made)
        self.rel_sus, self.rel_trans = optional_expr(rel_sus), optional_expr(rel_trans)
        self.members = (self,)


def states(names: Any, people: bool | None = None) -> tuple[State, ...]:
    """Several states at once: `S, I, R = ss.states('S I R')`. Everyone starts in the first."""
    names = names.replace(",", " ").split() if isinstance(names, str) else list(names)
    return tuple(State(name, people) for name in names)


@dataclass(frozen=True)
class Arrow:
    """`S >> I`, still without its rate."""

    source: Any
    destination: Any

    def __bool__(self) -> bool:
        refuse_truth("A transition", "Give several as a list")
        return True

    def __matmul__(self, value: Any) -> Transition:
        expr = as_expr(value)
        is_duration = dwell_distribution(expr) is not None and time_power(expr) >= 0
        is_duration |= time_power(expr) > 0 and not expr.holds((States, Count))
        if is_duration:
            return Transition(self.source, self.destination, dur=expr)
        return Transition(self.source, self.destination, rate=expr)


def dwell_distribution(expr: Expr) -> Distribution | None:
    """The distribution that an expression is, under any name or unit."""
    while isinstance(expr, Named | Quantity):
        expr = expr.value
    return expr if isinstance(expr, Distribution) else None


class Event(Expr):
    """Something that moves people, and is counted. In arithmetic it stands for that count."""

    name: str | None
    is_numeric = False

    def __bool__(self) -> bool:
        refuse_truth("A transition or a delivery", "Join events as a | b, or add their counts as a + b")
        return True

    @property
    def ever(self) -> Condition:
        """The people to whom it has happened."""
        return Ever(self)

    @property
    def n_times(self) -> Expr:
        """How often it has happened to a person."""
        return Times(self)

    @property
    def since(self) -> Expr:
        """The time since it last happened to a person, which is infinite if it never has."""
        return Since(self)

    @property
    def parts(self) -> tuple[Event, ...]:
        return (self,)

    def __or__(self, other: Any) -> AnyOf:
        if not isinstance(other, Event):
            raise TypeError(f"An event joins another with |, not {other!r}. For a condition, use its .ever or .since.")
        return AnyOf(tuple(dict.fromkeys(self.parts + other.parts)))


class AnyOf(Event):
    """Any of several events: `a.positive | b.positive`."""

    def __init__(self, events: tuple[Event, ...]) -> None:
        self.events, self.name = events, None

    def __repr__(self) -> str:
        return " | ".join(map(repr, self.events))

    @property
    def parts(self) -> tuple[Event, ...]:
        return self.events

    @property
    def ever(self) -> Condition:
        return as_condition([event.ever for event in self.events])


class Transition(Event):
    """A move from `source` to `dest`, at a hazard `rate` or after a dwell time `dur`.

    `dest` may be a list with shares `p`, or a dict of shares in which None is the rest. Transitions out of one state
    that each have a single `p` are branches, chosen on entry. With `dur=0`, people pass straight through.

    It acts only on those who have been in the state for `min_stay`. It also takes them to the levels in `move`, and
    up one level of the dimension `increment`. With rounds or an event as `when`, and no rate, `p` of them move then.
    """

    @remembered
    @checked_options("ss.Transition")
    def __init__(
        self,
        source: Any,
        dest: Any,
        rate: Any = None,
        dur: Any = None,
        p: Any = None,
        stages: int | None = None,
        min_stay: Any = None,
        who: Any = None,
        when: Any = None,
        name: str | None = None,
        move: Mapping[str, Any] | None = None,
        increment: str | None = None,
        per_strain: bool = False,
    ) -> None:
        self.source, self.name = source, name
        self.dests, self.shares, self.branch = _destinations(dest, p)
        self._check_ends()
        self.rate, self.dur = optional_expr(rate), optional_expr(dur)
        self.stages = None if stages is None else whole_number(stages, f"stages= of {self}")
        self.who = None if who is None else as_condition(who)
        self.min_stay, self.per_strain = optional_expr(min_stay), per_strain
        if not isinstance(move or {}, Mapping):
            raise TypeError(f"move= of {self} takes the new level by dimension: dict(risk='high'), not {move!r}.")
        self.move = dict(move or {})
        self.increment = (increment,) if isinstance(increment, str) else tuple(increment or ())
        self.when = as_when(when, str(self))
        self.is_pulse = rate is None and dur is None and (has_rounds(self.when) or isinstance(self.when, On))
        self.is_instant = self.dur is not None and _is_zero(self.dur)
        if self.is_pulse:
            self._check_pulse()
        else:
            as_span(self.when, f"The rate of {self}", "For a share that moves at once, give p= and no rate.")
            self._check_timing()

    def __repr__(self) -> str:
        return self.name or f"{self.source} >> {' | '.join(map(str, self.dests))}"

    @property
    def default_name(self) -> str:
        return "_".join([self.source.name, "to", *(dest.name for dest in self.dests)])

    def _check_ends(self) -> None:
        for end in (self.source, *self.dests):
            if not isinstance(end, Endpoint):
                raise TypeError(f"A transition runs between single states made by ss.states(), not {end!r}.")
        if self.source in (dead, stay) or unborn in self.dests:
            raise ValueError(f"{self}: people come from ss.unborn or ss.outside, and go to ss.dead or ss.outside.")
        if isinstance(self.source, Boundary) and not all(isinstance(dest, State) for dest in self.dests):
            raise ValueError(f"{self}: an inflow must end in a state.")

        if len({end.people for end in (self.source, *self.dests) if isinstance(end, State)}) > 1:
            raise ValueError(
                f"{self} joins people and a state that is not people. Let the rates read each other instead: "
                "ss.outside >> W @ shedding * I.n."
            )

    def _check_pulse(self) -> None:
        others = self.min_stay is not None or self.stages or self.move or self.increment or self.per_strain
        if others or len(self.dests) > 1 or not isinstance(self.source, State):
            raise ValueError(f"{self} happens at once, so it takes one state to another, with only p= and who=.")

    def _check_timing(self) -> None:
        if self.min_stay is not None and (isinstance(self.source, Boundary) or time_power(self.min_stay) < 0):
            raise ValueError(f"min_stay= of {self} must be a length of time, in a state that people leave.")
        if self.is_instant and any(each is not None for each in (self.who, self.when, self.min_stay, self.stages)):
            raise ValueError(f"{self} has dur=0, so everyone takes it at once. It cannot have who=, when= or stages.")
        if (self.rate is None) == (self.dur is None):
            raise ValueError(f"{self} needs either rate= (a hazard) or dur= (a dwell time), and not both.")
        if self.rate is not None:
            require_rate(self.rate, str(self))
            if self.stages is not None:
                raise ValueError(f"{self}: stages= divides a dwell time. Give dur= in place of rate=.")
        elif self.dur is not None and time_power(self.dur) < 0:
            raise ValueError(f"{self} has a rate where a duration belongs. Give it as rate=, or give dur=1 / rate.")
        if isinstance(self.source, Boundary) and (self.dur is not None or self.branch is not None):
            raise ValueError(f"{self} is an inflow, so it takes a rate: a total per unit time.")


def _is_zero(dur: Expr) -> bool:
    distribution = dwell_distribution(dur)
    dur = distribution.args[0] if distribution and distribution.family.name == "constant" else dur
    dur = dur.value if isinstance(dur, Quantity) else dur
    return isinstance(dur, Number) and (known := known_value(dur.value)) is not None and not known.any()


def require_rate(expr: Expr, owner: str) -> None:
    if time_power(expr) > 0:
        raise ValueError(
            f"{owner} has a duration where a rate belongs. Write 1 / duration, a rate such as ss.perday(0.2), "
            "or, for a dwell time, dur=."
        )


def _destinations(dest: Any, p: Any) -> tuple[tuple[Any, ...], tuple[Expr | None, ...], Expr | None]:
    """The destinations, their shares (None is the rest), and the share of a branch chosen on entry."""
    if isinstance(dest, Mapping):
        dests, shares, branch = tuple(dest), list(dest.values()), p
    elif isinstance(dest, list | tuple):
        dests, branch = tuple(dest), None
        p = list(p) if isinstance(p, list | tuple) or (not isinstance(p, Expr) and np.ndim(p)) else [p]
        shares = p + [None] * (len(p) == len(dests) - 1)
    else:
        dests, shares, branch = (dest,), [None], p
    if not dests or len(shares) != len(dests) or sum(share is None for share in shares) > 1:
        raise ValueError(f"The split into {list(dests)} needs a share for each, in p=. One may be None, for the rest.")
    branch = optional_expr(branch)
    if isinstance(branch, Number) and np.ndim(branch.value):
        raise ValueError(f"p= of the transition to {dest} has several shares, but there is one destination.")
    return dests, tuple(map(optional_expr, shares)), branch
