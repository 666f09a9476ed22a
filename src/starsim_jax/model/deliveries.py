"""Deliveries: who is given a product or moved, when, and how many can be."""

import difflib
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from ..errors import checked_options, not_available, unknown
from .conditions import Coordinate, Property, as_condition
from .expressions import Expr, Number, as_expr, optional_expr
from .products import Diagnostic, Treatment, Vaccine, as_moves
from .schedules import On, as_when
from .transitions import Event, State, States, Transition

_OPTIONS = ("product", "who", "when", "coverage", "capacity", "disease", "name")
# What Starsim 3 calls them.
_OTHER_NAMES = dict(
    prob="coverage", eligibility="who", years="when", start_year="when", end_year="when", max_capacity="capacity"
)
_AS_CODE = ("step", "administer", "check_eligibility")


class capacity:
    """At most `n` people in each round or, without rounds, per unit time; in each place, if `n` is by place.

    The highest `priority` are served first, and equals pro rata. It is a value by group, such as `ss.person.age`, or
    a list of conditions from first to last.
    """

    @checked_options("ss.capacity", unavailable=("queue",))
    def __init__(self, n: Any, priority: Any = None) -> None:
        self.n, self.priority = as_expr(n), _ranks(priority)


def _ranks(priority: Any) -> Expr | None:
    if isinstance(priority, Property):
        return Coordinate(priority.name)
    if isinstance(priority, States | Mapping):
        return as_condition(priority)
    if not isinstance(priority, list | tuple):
        return optional_expr(priority)
    rank: Expr = Number(0.0)
    for position, who in enumerate(map(as_condition, reversed(priority)), 1):
        rank = rank + who * (position - rank)
    return rank


class Result(Event):
    """The part of a delivery with one result, such as the positive tests."""

    def __init__(self, delivery: "Delivery", name: str) -> None:
        self.delivery, self.name = delivery, name

    def __repr__(self) -> str:
        return f"{self.delivery!r}.{self.name}"

    def __or__(self, other: Any) -> Any:
        raise not_available("Combining events with |", "Give a delivery for each.")


class Delivery(Event):
    """Gives people a `product`, or moves them: between states (`S >> V`), or levels (`dict(risk='low')`).

    In each round of `when`, the share `coverage` of those in `who` are reached, as far as `capacity` allows. Without
    rounds, each is asked once as they come to meet `who`, so that share are reached in the end. A subclass may give
    any of these as class attributes, or as methods that take `sim` or `t`.
    """

    default_name: ClassVar[str] = "delivery"
    kind: ClassVar[type | None] = None

    @checked_options("ss.Delivery", unavailable=("trace",))
    def __init__(
        self,
        product: Any = None,
        who: Any = None,
        when: Any = None,
        coverage: Any = None,
        capacity: Any = None,
        disease: Any = None,
        name: str | None = None,
    ) -> None:
        given = dict(zip(_OPTIONS, (product, who, when, coverage, capacity, disease, name), strict=True))
        self._declare(**{key: getattr(self, key, None) if value is None else value for key, value in given.items()})

    def __init_subclass__(cls) -> None:
        if "default_name" not in vars(cls):
            cls.default_name = cls.__name__.lower()
        for method in (name for name in _AS_CODE if name in vars(cls)):
            raise not_available(f"A delivery's own {method}()", "Give who, when or coverage as methods of `sim`.")
        for name in (name for name in vars(cls) if name not in _OPTIONS and not name.startswith("_")):
            if meant := _OTHER_NAMES.get(name) or next(
                iter(difflib.get_close_matches(name, _OPTIONS, cutoff=0.8)), None
            ):
                raise TypeError(f"Nothing would read {cls.__name__}.{name}. Did you mean {meant!r}?")

    def __repr__(self) -> str:
        return self.name or self.default_name

    def _declare(self, product: Any, who: Any, when: Any, coverage: Any, disease: Any, name: Any, **limit: Any) -> None:
        self.name, self.moves = name, as_moves(product)
        self.product = dict(product) if isinstance(product, Mapping) else product
        self._check_product()
        self.moves = product.moves if isinstance(product, Treatment) else self.moves
        for move in self.moves:
            Transition(move.source, move.destination, when=0)
            if not move.source.people:
                raise ValueError(f"{self} reaches people, and {move.source} is not people. Modify its rates instead.")
        if isinstance(disease, list | tuple):
            raise not_available("One delivery for several diseases", "Give one for each.")
        self.disease: str | None = getattr(disease, "name", disease)
        self.who, self.when = None if who is None else as_condition(who), as_when(when, str(self))
        self.coverage, most = optional_expr(coverage), limit["capacity"]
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
        is_product = isinstance(self.product, Vaccine | Diagnostic | Treatment | Seeds)
        if not (is_product or self.moves or (isinstance(self.product, Mapping) and self.product)):
            raise TypeError(
                "ss.Delivery takes an ss.Vaccine, ss.Diagnostic or ss.Treatment, a move such as S >> V, or new "
                f"levels such as dict(risk='low'); not {self.product!r}."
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


def as_delivery(transition: Transition) -> Delivery:
    """A transition that happens in rounds, or after an event."""
    return Delivery(transition.source >> transition.dests[0], transition.who, transition.when, transition.branch)
