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
    """A limit on how many people a delivery can reach, and the order in which it serves them.

    Args:
        n: The most people in each round or, without rounds, per unit time. If it is by place, it is for each place.
        priority: A value by group, such as `ss.person.age`, of which the highest goes first; or a list of conditions
            from first to last. For agents, it may be any value of their own. Equals, and by default everyone, are
            served pro rata.
        queue: Whether those left over wait for as long as they meet `who`, with equals served in the order that they
            came. A queue needs agents.

    Examples:
        >>> rollout = ss.vaccinate(ss.Vaccine(0.8), capacity=ss.capacity(1000, priority=ss.person.age))
        >>> sim = ss.Sim(ss.SIR(), stratify=dict(age={0: 2e4, 65: 5e3}), interventions=rollout)
        >>> float(sim.model.pars["vaccinate.capacity"])
        1000.0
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
    """An intervention that gives people a product, or moves them.

    Its result `reached` counts them, and it is an event that others can follow. A subclass may give any argument as a
    class attribute, or as a method that takes `sim` or `t`.

    Args:
        product: An `ss.Vaccine`, an `ss.Diagnostic` or an `ss.Treatment`; a move between states, such as `S >> V`, or a
            list of them; or new levels, such as `dict(risk="low")`. After an event it needs none: being traced or
            isolated is itself an event, which a modifier can follow. With none, in rounds, it counts those in `who`, so
            daily rounds give person-days.
        who: A condition on the eligible. The default is everyone.
        when: Rounds, or an event for each person. With a span, and by default, it is a routine: each person is asked
            once, as they come to meet `who`.
        coverage: The share of the eligible who are reached: in each round, at the event, or in the end. It has no unit.
            The default is all.
        capacity: An `ss.capacity`, or its `n`. By default there is no limit.
        disease: The disease that the product is for, or a list of them. It is needed if the sim has several.
        name: Its name in the results. The default is that of its class, in lowercase.
        trace: For contact tracing: a network, a list of them, or True for all. It then goes to the contacts of those
            who had the event in `when`, which needs agents.

    Examples:
        >>> sir = ss.SIR(beta=0, init_n=0)
        >>> campaign = ss.Delivery(sir.S >> sir.R, when=5, coverage=0.4, name="campaign")
        >>> sim = ss.Sim(sir, interventions=campaign, total_pop=1000, stop=10, verbose=0).run()
        >>> round(float(sim.results.campaign.reached.values.sum()))
        400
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
    """A delivery of a vaccine.

    Nobody who holds the vaccine is given it again. Its result `reached` counts the doses.

    Args:
        product: An `ss.Vaccine`.
        who: A condition on the eligible. The default is everyone.
        when: Rounds, or an event for each person. With a span, and by default, each person is asked once, as they come
            to meet `who`.
        coverage: The share of the eligible who are reached. The default is all.
        capacity: An `ss.capacity`, or its `n`. By default there is no limit.
        disease: The disease that it protects against, or a list of them. It is needed if the sim has several.
        name: Its name in the results. The default is `vaccinate`.
        trace: A network, a list of them, or True for all. It then goes to the contacts of those who had the event in
            `when`, as in ring vaccination.

    Examples:
        >>> campaign = ss.vaccinate(ss.Vaccine(efficacy=0.8), when=[30, 60], coverage=0.4)
        >>> float(ss.Sim(ss.SIR(), interventions=campaign).model.pars["vaccinate.coverage"])
        0.4
    """

    kind = Vaccine


class screen(Delivery):
    """A delivery of a test.

    Its `.positive` and `.negative` are results, and events that others can follow.

    Args:
        product: An `ss.Diagnostic`.
        who: A condition on the eligible. The default is everyone.
        when: Rounds, or an event for each person. With a span, and by default, each person is asked once, as they come
            to meet `who`.
        coverage: The share of the eligible who are tested. The default is all.
        capacity: An `ss.capacity`, or its `n`. By default there is no limit.
        disease: The disease that it tests for. It is needed if the sim has several.
        name: Its name in the results. The default is `screen`.
        trace: A network, a list of them, or True for all. It then goes to the contacts of those who had the event in
            `when`.

    Examples:
        >>> ss.screen(ss.Diagnostic(sensitivity=0.9), when=ss.schedule(every=7), coverage=0.2, name="survey").positive
        survey.positive
    """

    kind = Diagnostic


class treat(Delivery):
    """A delivery of a treatment.

    Its `.cured` is a result, and an event that others can follow.

    Args:
        product: An `ss.Treatment`.
        who: A condition on the eligible. The default is the infected.
        when: Rounds, or an event for each person. With a span, and by default, each person is asked once, as they come
            to meet `who`.
        coverage: The share of the eligible who are treated. The default is all.
        capacity: An `ss.capacity`, or its `n`. By default there is no limit.
        disease: The disease that it treats, or a list of them. It is needed if the sim has several.
        name: Its name in the results. The default is `treat`.
        trace: A network, a list of them, or True for all. It then goes to the contacts of those who had the event in
            `when`.

    Examples:
        >>> test = ss.screen(ss.Diagnostic(sensitivity=0.9), when=ss.schedule(every=7))
        >>> ss.treat(ss.Treatment(cure=0.8), when=ss.on(test.positive), capacity=50).cured
        treat.cured
    """

    kind = Treatment


class Seeds:
    """What `ss.seed` delivers: infection, into one state and of one strain."""

    def __init__(self, state: State | str | None, strain: str | None) -> None:
        self.state, self.strain = state, strain


class seed(Delivery):
    """An intervention that brings in infections during a run.

    For infections at the start, give `init_n=` to the disease.

    Args:
        n: The number of the susceptible who are infected in each round or, without rounds, per unit time.
        when: Times, an `ss.schedule` or an `ss.trigger`. It must be given.
        who: A condition on those who can be infected. The default is all of the susceptible.
        disease: The disease. It is needed if the sim has several.
        state: The state that they enter. The default is the one that `init_n` fills.
        strain: The strain that they catch. By default they are split between the strains.
        name: Its name in the results. The default is `seed`.

    Examples:
        >>> sim = ss.Sim(ss.SIR(init_n=0), interventions=ss.seed(5, when=30))
        >>> float(sim.model.pars["seed.n"])
        5.0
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
    """A rule that sets each agent's attribute, as a member of a disease or an intervention.

    Args:
        target: An `ss.attr`. Or a state that is not people, which takes at the end of each step the value that was
            worked out at its start, with no `who` or `when`.
        value: The new value. A distribution in it is drawn anew each time.
        who: A condition on the agents. The default is everyone.
        when: Rounds, an event for each person, or a span. The default is the start of every step.
        name: Its name. The default is its keyword in a disease, or `update`.

    Examples:
        >>> S, I = ss.states("S I")
        >>> antibody, infection = ss.attr(0.0), S >> I @ 0.3 * I
        >>> boost = ss.update(antibody, antibody + 1, when=ss.on(infection))
        >>> ss.Disease(infection=infection, antibody=antibody, boost=boost).boost is boost
        True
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
