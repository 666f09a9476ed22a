"""Births, deaths and moves between groups. They act on people whatever their disease state."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..errors import Wrapped, checked_options, refuse
from ..io.remembered_calls import remembered
from .bins import Bins
from .conditions import Condition, Personal, as_condition
from .expressions import Function, Number, as_expr
from .parameters import Par
from .schedules import On, as_span, as_when, has_rounds
from .transitions import Event, State, States, require_rate
from .varying import By, Periodic, TimeSeries


def _state_first(as_keywords: Callable[[States, dict[str, Any]], dict[str, Any]]) -> Callable[[Wrapped], Wrapped]:
    """Let a state come before the other arguments. The call is remembered, and so saved, with it as a keyword."""

    def decorate(remembered_init: Any) -> Any:
        @functools.wraps(remembered_init.init)
        def init(self: Any, /, *args: Any, **options: Any) -> None:
            if args and isinstance(args[0], States):
                args, options = args[1:], options | as_keywords(args[0], options)
            remembered_init.init(self, *args, **options)

        return remembered_init._replace(init=init)

    return decorate


def _born_into(state: States, options: dict[str, Any]) -> dict[str, Any]:
    if options.get("into") is not None:
        raise TypeError("ss.birth takes the newborns' state once: first, or as into=.")
    return dict(into=state)


def _dying_from(states: States, options: dict[str, Any]) -> dict[str, Any]:
    for state in (state for state in states.members if not state.people):
        raise ValueError(f"ss.death is of people, and {state} is not people. Write {state} >> ss.dead @ rate.")
    return dict(who=states if options.get("who") is None else states & options["who"])


class Demography(Event):
    name: str
    default_name: str

    def __init__(self, rate: Any, who: Any, name: str | None, when: Any = None) -> None:
        self.rate, self.name = as_expr(rate), name or self.default_name
        self.who = None if who is None else as_condition(who)
        self.when = as_when(when, self.name)
        if not (isinstance(self, birth) and self.is_total and (has_rounds(self.when) or isinstance(self.when, On))):
            as_span(self.when, f"The rate of {self.name}", "For a share that moves at once, use ss.Delivery.")
        require_rate(self.rate, self.name)


class birth(Demography):
    """Births of people, under every solver.

    They enter the youngest age group, and by default the first state. Put it in a sim or in a disease. A state may come
    before the other arguments: `ss.birth(S, rate=mu)` is `ss.birth(rate=mu, into=S)`.

    Args:
        rate: Births for one person, per unit time.
        n: In place of `rate`, the births in all, per unit time. With rounds as `when`, it is the number in each. With
            an event, it is the number for each person who has that event, and by default 1.
        who: A condition on those who give birth, beside `rate` or an event. The default is everyone.
        name: Its name in the results. The default is `births`.
        when: A span of time; or, beside `n`, rounds or an event. The default is always.
        into: The state that they enter. Unless births follow an event, any but the first needs them to be in that
            state's disease, at one rate for everyone. They are then the transition `ss.unborn >> into`.

    Examples:
        >>> sim = ss.Sim([ss.SIR(), ss.birth(n=10)], total_pop=1000, stop=20, verbose=0).run()
        >>> round(float(sim.results["births"].values.sum()))
        200
    """

    default_name = "births"

    @_state_first(_born_into)
    @remembered
    @checked_options("ss.birth")
    def __init__(
        self,
        rate: Any = None,
        n: Any = None,
        who: Any = None,
        name: str | None = None,
        when: Any = None,
        into: Any = None,
    ) -> None:
        when, self.into = as_when(when, "ss.birth"), into
        self.cause: Any = when.event if isinstance(when, On) else None
        if self.cause is not None and (rate is not None or when.delay is not None):
            raise ValueError("A birth after an event takes n=, the children for each, and no rate= or delay=.")
        if into is not None and not (isinstance(into, State) and into.people):
            raise ValueError("ss.birth goes into one state of people. For any other, write ss.outside >> W @ total.")
        n = 1.0 if self.cause is not None and n is None else n
        if (rate is None) == (n is None):
            raise ValueError("ss.birth needs either rate= (per person) or n= (a total per unit time), and not both.")
        if n is not None and who is not None and self.cause is None:
            raise ValueError("who= of ss.birth says who gives birth, so it goes with rate=, not n=.")
        self.is_total = n is not None
        super().__init__(n if self.is_total else rate, who, name, when)

    @property
    def is_same_for_all(self) -> bool:
        """Whether it is a rate that is sure not to differ between groups."""
        arrays = [x for x in self.rate.walk() if isinstance(x, Number | Par) and np.ndim(x.value)]
        in_time = [x for each in self.rate.walk() if isinstance(each, TimeSeries | Periodic) for x in each.children()]
        by_group = [x for x in arrays if np.ndim(x.value) > 1 or not any(x is y for y in in_time)]
        by_group += [x for x in self.rate.walk() if isinstance(x, Par) and x.by]
        may_differ = self.rate.holds((By, Bins, Personal, Condition, Function))
        return not (by_group or may_differ or self.who is not None or has_rounds(self.when))


class death(Demography):
    """Deaths of people, under every solver.

    Put it in a sim or in a disease. States may come before the other arguments: `ss.death(I, rate=x)` is `ss.death(x,
    who=I)`.

    Args:
        rate: The hazard for one person, per unit time.
        who: A condition on those who can die of it. The default is everyone, in every state.
        name: Its name in the results. The default is `deaths`.
        when: The span in which it acts. The default is always.

    Examples:
        >>> sir = ss.SIR(beta=0.3, dur_inf=10)
        >>> sim = ss.Sim([sir, ss.death(sir.I, rate=0.05)])
        >>> round(sim.sir.R0(), 2)
        2.0
    """

    default_name = "deaths"

    @_state_first(_dying_from)
    @remembered
    @checked_options("ss.death")
    def __init__(self, rate: Any, who: Any = None, name: str | None = None, when: Any = None) -> None:
        super().__init__(rate, who, name, when)


class transfer(Demography):
    """Moves of people between the levels of a dimension, whatever their state.

    Args:
        moves: The level that they leave and the one that they enter, by dimension: `dict(risk=("low", "high"))`.
        rate: The hazard for one person, per unit time.
        who: A condition on those who can move. The default is everyone.
        name: Its name in the results. The default is such as `low_to_high`.
        when: The span in which it acts. The default is always.

    Examples:
        >>> ss.transfer(dict(risk=("low", "high")), rate=ss.peryear(0.1)).name
        'low_to_high'
    """

    @remembered
    @checked_options("ss.transfer")
    def __init__(
        self, moves: Mapping[str, Any], rate: Any, who: Any = None, name: str | None = None, when: Any = None
    ) -> None:
        pairs = moves.values() if isinstance(moves, Mapping) else ()
        if not pairs or any(not isinstance(pair, tuple | list) or len(pair) != 2 for pair in pairs):
            raise ValueError(f"ss.transfer takes (from, to) by dimension: dict(risk=('low', 'high')), not {moves!r}.")
        for name in (name for name, (old, new) in moves.items() if isinstance(old, str | int | float) and old == new):
            # Every dimension must change for anyone to move.
            refuse(
                ValueError(f"ss.transfer goes from one level of {name} to the same, so nobody would move. Use who=.")
            )
        self.moves = dict(moves)
        self.default_name = "_".join(f"{old}_to_{new}" for old, new in pairs).replace(".", "_")
        super().__init__(rate, who, name, when)
