"""Births, deaths and moves between groups. They act on people whatever their disease state."""

from collections.abc import Mapping
from typing import Any

from ..errors import checked_options, refuse
from ..io.remembered_calls import remembered
from .conditions import as_condition
from .expressions import as_expr
from .schedules import On, as_span, as_when, has_rounds
from .transitions import Event, State, require_rate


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
    """Births into the first state and the youngest age group: a `rate` per person, or `n` per unit time in all.

    With rounds as `when`, `n` are born at the time of each round. With an event, each person in `who` who
    has it has `n` children, by default one, who start in the state `into`.
    """

    default_name = "births"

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
        if into is not None and not (self.cause is not None and isinstance(into, State) and into.people):
            raise ValueError(
                "into= of ss.birth is a state of people, for births after an event. Or write ss.unborn >> M."
            )
        n = 1.0 if self.cause is not None and n is None else n
        if (rate is None) == (n is None):
            raise ValueError("ss.birth needs either rate= (per person) or n= (a total per unit time), and not both.")
        if n is not None and who is not None and self.cause is None:
            raise ValueError("who= of ss.birth says who gives birth, so it goes with rate=, not n=.")
        self.is_total = n is not None
        super().__init__(n if self.is_total else rate, who, name, when)


class death(Demography):
    """Deaths from every state, at a `rate` per person."""

    default_name = "deaths"

    @remembered
    @checked_options("ss.death")
    def __init__(self, rate: Any, who: Any = None, name: str | None = None, when: Any = None) -> None:
        super().__init__(rate, who, name, when)


class transfer(Demography):
    """Moves between levels, at a `rate` per person: `ss.transfer(dict(risk=('low', 'high')), rate=0.1)`."""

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
