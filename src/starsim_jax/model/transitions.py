"""States, and the transitions between them. Each builds the other: `S >> I @ rate`."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import numpy as np

from ..backend.arrays import known_value
from ..errors import Wrapped, checked_options, refuse, require_name, whole_number
from ..io.remembered_calls import remembered
from .conditions import Condition, Ever, Holds, InState, as_condition
from .delay_sums import delays_in, grows_with_a_draw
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
        return _arrow(self, target)


def _arrow(source: Any, target: Any) -> Any:
    return Arrow(source, target.destination) @ target.value if isinstance(target, Target) else Arrow(source, target)


class Boundary(Endpoint):
    """An end of a transition that is not a state.

    `ss.unborn` is where births come from, and they enter the youngest age group. `ss.outside` is where immigrants come
    from and emigrants go, and `ss.dead` is where deaths go. The rate of an inflow is a total per unit time. `ss.stay`
    is no move, as one destination of a split.

    Examples:
        >>> S, I = ss.states("S I")
        >>> ss.unborn >> S @ 10, I >> ss.dead @ 0.01
        (unborn >> S, I >> dead)
    """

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
        if isinstance(other, Arrow | Transition):
            raise TypeError("`>>` binds more tightly than `|`, so put the states in brackets: (I | A) >> R @ rate.")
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
        return _arrow(self, target)

    def __matmul__(self, value: Any) -> Target:
        raise TypeError("A transition ends in one state, or splits by shares: ss.Transition(E, {I: 0.6, A: None}).")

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


class Parents(Count):
    """Everyone in one's own place, as the factor that makes a total of a birth rate for one person."""


class State(Endpoint, States):
    """A compartment of a disease.

    Bare in a rate, a state is the share of one's contacts who are in it, so `beta * I` is the force of infection. `I.n`
    is the number in one's own place, `I.frac` the share there, and `I.total` the number over all places. `E | I` is a
    set of states, and a state or a set serves as a condition in `who=`. For agents, `I.time_in` is the time in the
    state, `(E | I).time` the time in the set, and `I.progress` the share of the dwell time that has passed.

    Args:
        name: Its name in the results. It has no dot.
        people: False makes it a plain count in each place, such as of bacteria or mosquitoes, which is left out of the
            population. By default it is people.
        rel_sus: A factor on how readily those in it catch infection. The default is 1.
        rel_trans: A factor on how readily those in it pass infection on. The default is 1.
        infected: Whether it counts as infected. By default it does if it lies on the way from an infection to a state
            that the infection's rate reads.

    Examples:
        >>> S, I, R = ss.State("S"), ss.State("I", rel_trans=0.5), ss.State("R")
        >>> round(ss.Disease(S >> I @ 0.4 * I, I >> R @ 0.1).R0(), 2)
        2.0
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


@checked_options("ss.states")
def _refuse_names(*given: Any) -> NoReturn:
    shown = ", ".join(map(repr, given))
    raise TypeError(f"ss.states takes their names, in one string or a list: ss.states('S E I R'); not {shown}.")


def _names_in_one_argument(function: Wrapped) -> Wrapped:
    """Say how `ss.states` takes its names, where Python would only count the arguments."""

    @functools.wraps(function)
    def checked(*args: Any, **options: Any) -> Any:
        if any(isinstance(each, str) for each in args[1:]):
            _refuse_names(*args)
        return function(*args, **options)

    return cast(Wrapped, checked)


@_names_in_one_argument
def states(names: Any, people: bool | None = None) -> tuple[State, ...]:
    """Make several states at once.

    Everyone who is not placed elsewhere starts in the state that was made first.

    Args:
        names: One string, with spaces or commas between the names, or a list of them.
        people: False makes each a plain count in each place, such as of mosquitoes. By default they are people.

    Returns:
        A tuple with an `ss.State` for each name.

    Examples:
        >>> ss.states("S I R")
        (S, I, R)
    """
    if not isinstance(names, Iterable) or isinstance(people, str):
        _refuse_names(*((names, people) if isinstance(people, str) else (names,)))
    names = names.replace(",", " ").split() if isinstance(names, str) else list(names)
    return tuple(State(name, people) for name in names)


@dataclass(frozen=True)
class Arrow:
    """A transition that has no rate yet: `S >> I`."""

    source: Any
    destination: Any

    def __bool__(self) -> bool:
        refuse_truth("A transition", "Give several as a list")
        return True

    def __rshift__(self, _: Any) -> NoReturn:
        raise TypeError("A transition is one move. Give each its own rate: S >> I @ beta * I, I >> R @ gamma.")

    def __matmul__(self, value: Any) -> Transition:
        expr = as_expr(value)
        # A sum of lengths of time is refused as a dwell time, and must not pass for a rate.
        is_duration = any(map(dwell_distribution, delays_in(expr))) and time_power(expr) >= 0
        is_duration &= dwell_distribution(expr) is not None or not expr.holds((States, Count))
        is_duration |= time_power(expr) > 0 and not expr.holds((States, Count))
        if is_duration:
            return Transition(self.source, self.destination, dur=expr)
        is_rate = isinstance(self.source, Boundary) or time_power(expr) < 0 or expr.holds((States, Count, Event))
        if not is_rate and grows_with_a_draw(expr):
            ends = f"{self.source}, {self.destination}"
            refuse(
                ValueError(
                    f"{self.source} >> {self.destination} has arithmetic on a distribution after @, which could be a "
                    f"dwell time or each person's own rate. Say which: ss.Transition({ends}, dur=...) or rate=."
                )
            )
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

    @property
    def declared(self) -> Event:
        """The object by which the user refers to it."""
        return self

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


class FromEach(AnyOf):
    """A transition out of several states, `(I | A) >> R @ rate`, held as one transition out of each."""

    events: tuple[Transition, ...]

    def __init__(self, events: tuple[Transition, ...], name: str | None = None) -> None:
        self.events, self.name = events, name

    @property
    def default_name(self) -> str:
        return "_".join([*(each.source.name for each in self.events[:-1]), self.events[-1].default_name])


def _from_each(source: States, *args: Any, **options: Any) -> FromEach:
    first = Transition(source.members[0], *args, **options)
    # They hold the same expressions, so that an inline number is one parameter.
    shared = {x: getattr(first, x) for x in ("rate", "dur", "stages", "min_stay", "who", "when", "move", "increment")}
    dests = dict(zip(first.dests, first.shares, strict=True))
    if len(dests) < len(first.dests):
        raise ValueError(f"{first} has one destination twice. Give it once, with the sum of its shares.")
    made = (Transition(x, dests, p=first.branch, per_strain=first.per_strain, **shared) for x in source.members)
    return FromEach(tuple(made), first.name)


def with_summed_parts(expr: Expr) -> Expr:
    """An expression in which each transition out of several states is the sum of its parts' counts."""
    if isinstance(expr, FromEach):
        return functools.reduce(operator.add, expr.events)
    return expr.map_children(with_summed_parts) if expr.holds(FromEach) else expr


class Transition(Event):
    """A move of people from one state to another, at a rate or after a dwell time.

    `S >> I @ x` is short for it: `x` is the dwell time if it is a duration or a distribution, and otherwise the rate.
    In arithmetic, a transition stands for its count. Its `.ever` is the people to whom it has happened and, for agents,
    `.n_times` is how often and `.since` how long ago.

    Args:
        source: A state; or `ss.unborn` or `ss.outside`, for an inflow. A set such as `I | A` makes one transition out
            of each, with the same parameters. Each has its own result, such as `recovery_I`, and `recovery` is their
            sum. A move from one of those states to another starts the dwell time again.
        dest: A state, `ss.dead` or `ss.outside`. For a split on leaving, a dict of shares in which None is the rest, or
            a list with the shares in `p`. `ss.stay` in a split is no move.
        rate: The hazard for one person, per unit time. For an inflow it is the total.
        dur: The dwell time, in place of `rate`: a distribution, or the mean of an exponential. With 0, people pass
            straight through.
        p: The shares of a list of destinations. With one destination, it is the share who take this branch, which is
            chosen as they enter `source`. With rounds or an event as `when`, and no rate, it is the share who move
            then.
        stages: The number of Erlang stages for `dur`. By default they are chosen to fit its distribution.
        min_stay: The time that a person must have spent in `source` before it acts on them.
        who: A condition on the people to whom it can happen. The default is everyone.
        when: The span in which it acts, as an `ss.schedule`, an `ss.trigger` or a condition; or, with no rate, rounds
            or an event. The default is always.
        name: Its name in the results, unless its keyword in `ss.Disease` gives one. The default is such as `S_to_I`.
        move: The level that it takes people to, by dimension: `dict(risk="high")`, or `dict(risk=("low", "high"))` for
            those at one level only.
        increment: A dimension in which it takes people up one level. They stop at the last.
        per_strain: Whether it clears each strain that a person carries apart, so that only the last takes them to
            `dest`.

    Examples:
        >>> S, I, A, R = ss.states("S I A R")
        >>> disease = ss.Disease(
        ...     infection=ss.Transition(S, {I: 0.6, A: None}, rate=0.5 * (I + 0.5 * A)),
        ...     recovery=(I | A) >> R @ ss.days(5),
        ... )
        >>> round(disease.R0(), 2)
        2.0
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

    def __new__(cls, source: Any = None, *args: Any, **options: Any) -> Any:
        is_several = cls is Transition and isinstance(source, States) and not isinstance(source, State)
        return _from_each(source, *args, **options) if is_several else super().__new__(cls)

    def __repr__(self) -> str:
        return self.name or f"{self.source} >> {' | '.join(map(str, self.dests))}"

    @property
    def default_name(self) -> str:
        return "_".join([self.source.name, "to", *(dest.name for dest in self.dests)])

    def _check_ends(self) -> None:
        for end in (self.source, *self.dests):
            if not isinstance(end, Endpoint):
                raise TypeError(f"A transition runs between states made by ss.states(), and ends in one, not {end!r}.")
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


class BirthInflow(Transition):
    """The transition out of `ss.unborn` that stands for an `ss.birth` into a state other than the first."""

    birth: Event

    @property
    def declared(self) -> Event:
        return self.birth


# Python would otherwise show the arguments of __new__ as those of the class.
Transition.__new__.__wrapped__ = Transition.__init__  # type: ignore[attr-defined]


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
