"""Deliveries: who is given a product or moved, when, and how many can be."""

import difflib
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from ..errors import CapabilityError, checked_options, refuse, unknown
from ..io.remembered_calls import remembered
from .conditions import as_condition
from .expressions import Expr, Number, as_expr, optional_expr
from .histories import attr
from .products import Diagnostic, Treatment, Vaccine, as_flag, as_moves
from .schedules import On, as_when, has_rounds
from .transitions import Event, State, States, Transition

_OPTIONS = ("product", "who", "when", "coverage", "capacity", "disease", "name", "trace")
# What Starsim 3 calls them.
_OTHER_NAMES = dict(
    prob="coverage", eligibility="who", years="when", start_year="when", end_year="when", max_capacity="capacity"
)
_AS_CODE = ("step", "administer", "check_eligibility")


class capacity:
    """At most `n` people in each round or, without rounds, per unit time; in each place, if `n` is by place.

    The highest `priority` are served first, and equals pro rata. It is a value by group, such as `ss.person.age`, or
    a list of conditions from first to last; for agents, it may be any value of their own. With `queue`, those left
    over wait for as long as they meet `who`, and equals are served in the order that they came.
    """

    @remembered
    @checked_options("ss.capacity")
    def __init__(self, n: Any, priority: Any = None, queue: bool = False) -> None:
        self.n, self.priority, self.queue = as_expr(n), _ranks(priority), as_flag(queue, "queue= of ss.capacity")


def _ranks(priority: Any) -> Expr | None:
    if isinstance(priority, States | Mapping):
        return as_condition(priority)
    if not isinstance(priority, list | tuple):
        return optional_expr(priority)
    rank: Expr = Number(0.0)
    for position, who in enumerate(map(as_condition, reversed(priority)), 1):
        rank = rank + who * (position - rank)
    return rank


def names_of(given: Any) -> tuple[str, ...]:
    """The names of one part of a sim or several, each given as itself or by name."""
    items = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return tuple(dict.fromkeys(str(getattr(item, "name", item)) for item in items))


class Result(Event):
    """The part of a delivery with one result, such as the positive tests."""

    def __init__(self, delivery: "Delivery", name: str) -> None:
        self.delivery, self.name = delivery, name

    def __repr__(self) -> str:
        return f"{self.delivery!r}.{self.name}"


class Delivery(Event):
    """Gives people a `product`, or moves them: between states (`S >> V`), or levels (`dict(risk='low')`).

    In each round of `when`, or at each person's event, the share `coverage` of those in `who` are reached, as far as
    `capacity` allows. Otherwise each is asked once, at the moment that they come to meet `who`, so that share are
    reached in the end. A subclass may give any of these as class attributes, or as methods that take `sim` or `t`.

    With `trace`, a network or several or True for all, it goes to the contacts of those who had the event in `when`.
    After an event it needs no product: being traced or isolated is itself an event, which a modifier or another
    delivery can follow. With none, in rounds, it counts those in `who`: daily rounds give person-days.
    """

    default_name: ClassVar[str] = "delivery"
    kind: ClassVar[type | None] = None

    @remembered
    @checked_options("ss.Delivery")
    def __init__(
        self,
        product: Any = None,
        who: Any = None,
        when: Any = None,
        coverage: Any = None,
        capacity: Any = None,
        disease: Any = None,
        name: str | None = None,
        trace: Any = None,
    ) -> None:
        given = dict(zip(_OPTIONS, (product, who, when, coverage, capacity, disease, name, trace), strict=True))
        self._declare(**{key: getattr(self, key, None) if value is None else value for key, value in given.items()})

    def __init_subclass__(cls) -> None:
        if "default_name" not in vars(cls):
            cls.default_name = cls.__name__.lower()
        for method in (name for name in _AS_CODE if name in vars(cls)):
            raise CapabilityError(
                f"A delivery has no {method}() of its own. Give who, when or coverage as methods of `sim` or `uids`, "
                "or write an ss.Intervention."
            )
        for name in (name for name in vars(cls) if name not in _OPTIONS and not name.startswith("_")):
            if meant := _OTHER_NAMES.get(name) or next(
                iter(difflib.get_close_matches(name, _OPTIONS, cutoff=0.8)), None
            ):
                raise TypeError(f"Nothing would read {cls.__name__}.{name}. Did you mean {meant!r}?")

    def __repr__(self) -> str:
        return self.name or self.default_name

    def _declare(
        self, product: Any, who: Any, when: Any, coverage: Any, disease: Any, name: Any, **others: Any
    ) -> None:
        self.name, self.moves = name, as_moves(product)
        self.product: Any = dict(product) if isinstance(product, Mapping) else product
        self.who, self.when = None if who is None else as_condition(who), as_when(when, str(self))
        is_counting = who is not None and has_rounds(self.when)
        if product is not None or self.kind or not (others["trace"] or isinstance(self.when, On) or is_counting):
            self._check_product()
        self.moves = product.moves if isinstance(product, Treatment) else self.moves
        for move in self.moves:
            if len({x.destination for x in self.moves if x.source is move.source}) > 1:
                raise ValueError(f"{self} has two moves out of {move.source}. Give a delivery for each.")
            Transition(move.source, move.destination, when=0)
            if not move.source.people:
                raise ValueError(f"{self} reaches people, and {move.source} is not people. Modify its rates instead.")
        self.diseases = names_of(disease)
        # The networks that it traces along, of which none stands for all.
        trace = others["trace"]
        self.traced = None if trace is None or trace is False else () if trace is True else names_of(trace)
        if self.traced == () and trace is not True:
            refuse(ValueError(f"trace= of {self} is empty. Give networks, True for all of them, or leave it out."))
        if self.traced is not None and not isinstance(self.when, On):
            raise ValueError(f"{self} traces contacts, so say whose, by an event: when=ss.on(screening.positive).")
        self.coverage, most = optional_expr(coverage), others["capacity"]
        self.capacity = most if isinstance(most, capacity | None) else capacity(most)
        for value in (self.coverage, self.capacity and self.capacity.n):
            if isinstance(value, Number) and np.ndim(value.value):
                raise ValueError(
                    f"{self} has a list, which could be by group or by round. Give ss.by(age=[...]), or "
                    "ss.timeseries(times, values, step=True)."
                )
        found = (
            ("positive", "negative") if isinstance(product, Diagnostic) else ("cured",) * isinstance(product, Treatment)
        )
        self.results = {name: Result(self, name) for name in found}

    def _check_product(self) -> None:
        if self.kind and not isinstance(self.product, self.kind):
            raise TypeError(f"ss.{self.default_name} takes an ss.{self.kind.__name__}, not {self.product!r}.")
        is_product = isinstance(self.product, Vaccine | Diagnostic | Treatment | Seeds | Assignment)
        if not (is_product or self.moves or (isinstance(self.product, Mapping) and self.product)):
            raise TypeError(
                "ss.Delivery takes an ss.Vaccine, ss.Diagnostic or ss.Treatment, a move such as S >> V, or new "
                f"levels such as dict(risk='low'); not {self.product!r}. It needs none after an event, with "
                "when=ss.on(...); or to count those in who=, in rounds."
            )

    def __getattr__(self, name: str) -> Result:
        if "results" not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no {name!r}. Its __init__ must call super().__init__().")
        results = self.results
        if name not in results:
            raise AttributeError(unknown(f"result of ss.{type(self).__name__}:", name, results))
        return results[name]


class vaccinate(Delivery):
    """A delivery of an `ss.Vaccine`. Nobody who holds it is given it again."""

    kind = Vaccine


class screen(Delivery):
    """A delivery of an `ss.Diagnostic`, whose `.positive` and `.negative` are events."""

    kind = Diagnostic


class treat(Delivery):
    """A delivery of an `ss.Treatment`, by default to the infected. `.cured` is an event."""

    kind = Treatment


class Seeds:
    """What `ss.seed` delivers: infection, into one state and of one strain."""

    def __init__(self, state: State | str | None, strain: str | None) -> None:
        self.state, self.strain = state, strain


class seed(Delivery):
    """Infects `n` of the susceptible in each round of `when` or, without rounds, per unit time.

    They enter `state`, by default the one that `init_n` fills.
    """

    @remembered
    @checked_options("ss.seed")
    def __init__(
        self,
        n: Any,
        when: Any = None,
        who: Any = None,
        disease: Any = None,
        state: State | str | None = None,
        strain: str | None = None,
        name: str | None = None,
    ) -> None:
        if when is None:
            raise ValueError("ss.seed needs when=, such as when=30. For infections at the start, give init_n=.")
        super().__init__(Seeds(state, strain), who, when, None, n, disease, name)
        if isinstance(self.when, On):
            raise ValueError("ss.seed takes dates or a trigger. To move those who have an event, use ss.Delivery.")


class Assignment:
    """What `ss.update` delivers."""

    def __init__(self, target: attr | State, value: Expr) -> None:
        self.target, self.value = target, value


class update(Delivery):
    """Sets an `ss.attr` to `value`, for those in `who`: at the start of every step, or as `when` says.

    A distribution in the value is drawn anew each time. The target may instead be a state that is not people, which
    takes at the end of each step the value that was worked out at its start.
    """

    @remembered
    @checked_options("ss.update")
    def __init__(self, target: Any, value: Any, who: Any = None, when: Any = None, name: str | None = None) -> None:
        self.is_of_count = isinstance(target, State) and not target.people
        if not (self.is_of_count or isinstance(target, attr)):
            raise TypeError(f"ss.update sets an ss.attr, or a state that is not people; not {target!r}.")
        if self.is_of_count and not (who is None and when is None):
            raise ValueError(f"{target} is not people, so ss.update sets it in every step, with no who= or when=.")
        super().__init__(Assignment(target, as_expr(value)), who, when, name=name)


def as_delivery(transition: Transition) -> Delivery:
    """A transition that happens in rounds, or after an event."""
    return Delivery(transition.source >> transition.dests[0], transition.who, transition.when, transition.branch)
