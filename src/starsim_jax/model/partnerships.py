"""Networks whose ties last, and then end: partnerships, and mothers with their children."""

import math
from dataclasses import dataclass
from typing import Any

from ..errors import checked_options, unknown, whole_number
from ..io.remembered_calls import remembered
from .conditions import Coordinate, as_condition, person
from .distributions import uniform
from .expressions import ONE, Expr, as_expr, optional_expr
from .mixing import Network
from .transitions import require_rate
from .units import freqperyear, time_power, years

STAGES = ("prenatal", "postnatal")


@dataclass(frozen=True, eq=False)
class PerAct(Expr):
    """The hazard of one act, from its chance. With two, they are to a woman and to a man."""

    levels: tuple[Expr, ...]


@checked_options("ss.peract")
def peract(p: Any = None, m2f: Any = None, f2m: Any = None) -> Expr:
    """The chance of infection in one act: the same each way, or from a man to a woman and from a woman to a man."""
    if (p is None) == (m2f is None) or (m2f is None) != (f2m is None):
        raise ValueError("ss.peract takes one chance, or both m2f= and f2m=.")
    chances = tuple(as_expr(each) for each in (p, m2f, f2m) if each is not None)
    if any(map(time_power, chances)):
        raise ValueError("ss.peract takes chances, which have no unit of time. The network's acts= has that.")
    return PerAct(chances)


class DynamicNetwork(Network):
    """A network whose ties each agent keeps. A subclass may give each tie's chance in a step, by `net_beta`."""

    has_ties = True

    @property
    def roles(self) -> dict[str, Any]:
        return {}

    @property
    def has_own_beta(self) -> bool:
        return type(self).net_beta is not DynamicNetwork.net_beta

    def net_beta(self, disease_beta: Any) -> Any:
        """The chance of infection over one step along each of `self.edges`, from the chance in one act."""
        return 1 - (1 - disease_beta) ** self.edges.acts  # type: ignore[attr-defined]


class Partnerships(DynamicNetwork):
    """What `ss.DegreeNet` and `ss.SexualNet` share. `most` is the limit on partners at a time, if it is one number."""

    sides: tuple[Expr, ...] = ()
    most: float | None = None

    def __init__(
        self, n_contacts: Any, dur: Any, acts: Any, who: Any, match: Any, assortativity: Any, name: str
    ) -> None:
        self.n_contacts, self.dur, self.acts, self.name = as_expr(n_contacts), as_expr(dur), optional_expr(acts), name
        self.contacts, self.who = ONE if self.acts is None else self.acts, None if who is None else as_condition(who)
        self.match = Coordinate(match) if isinstance(match, str) else optional_expr(match)
        if match is None and assortativity is not None:
            raise ValueError(f"assortativity= of {name} needs what partners are matched by: match='age'.")
        self.assortativity = None if match is None else as_expr(1.0 if assortativity is None else assortativity)
        self.rounding = uniform()
        require_rate(self.contacts, f"acts of {name}")
        if time_power(self.n_contacts):
            raise ValueError(f"n_contacts of {name} is the number of partners at a time, so it has no unit.")

    @property
    def roles(self) -> dict[str, Any]:
        roles = {role: getattr(self, role) for role in ("n_contacts", "dur", "acts", "who", "match", "assortativity")}
        return roles | dict(zip(("source", "target"), self.sides, strict=False))


class DegreeNet(Partnerships):
    """Each person in `who` keeps `n_contacts` partners, and replaces each as it ends, after `dur`.

    A distribution as `n_contacts` is drawn once for each person. With `acts`, `beta` is for one act. The share
    `assortativity` of ties join people who are alike in `match`, and the rest are at random.
    """

    @remembered
    @checked_options("ss.DegreeNet")
    def __init__(
        self,
        n_contacts: Any = 2.0,
        dur: Any = None,
        acts: Any = None,
        who: Any = None,
        match: Any = None,
        assortativity: Any = None,
        name: str = "degreenet",
    ) -> None:
        super().__init__(n_contacts, years(1.0) if dur is None else dur, acts, who, match, assortativity, name)


class SexualNet(Partnerships):
    """Partnerships `between` two sides, by default men and women; or, given one condition, within it.

    Each lasts `dur`, and has `acts` per unit time. People have a mean of `n_contacts` partners at a time: one at most,
    unless `concurrency` is a higher limit, or True for none. Where the sim has ages, they start at `debut`, by default
    15. `who`, `match` and `assortativity` are as in `ss.DegreeNet`.
    """

    @remembered
    @checked_options("ss.SexualNet")
    def __init__(
        self,
        between: Any = None,
        dur: Any = None,
        acts: Any = None,
        n_contacts: Any = 0.8,
        concurrency: bool | int = False,
        debut: Any = None,
        who: Any = None,
        match: Any = None,
        assortativity: Any = None,
        name: str = "sexualnet",
    ) -> None:
        dur, acts = years(2.0) if dur is None else dur, freqperyear(80.0) if acts is None else acts
        super().__init__(n_contacts, dur, acts, who, match, assortativity, name)
        sides = ("male", "female") if between is None else between if isinstance(between, tuple | list) else (between,)
        if len(sides) not in (1, 2):
            raise ValueError(f"between= of {name} takes two sides, or one condition for ties within it.")
        self.sides = tuple(as_condition(dict(sex=side) if isinstance(side, str) else side) for side in sides)
        self.needs_sexes = any(getattr(part, "dimension", None) == "sex" for side in self.sides for part in side.walk())
        self.most = math.inf if concurrency is True else whole_number(concurrency or 1, f"concurrency= of {name}")
        self.has_debut, self.adults = debut is not None, person.age >= (15 if debut is None else debut)

    @property
    def roles(self) -> dict[str, Any]:
        return super().roles | {"debut": self.adults}


class MaternalNet(DynamicNetwork):
    """Each mother can infect her child: before its birth, if fetuses are agents, and then while she breastfeeds it.

    `stage` keeps one of 'prenatal' and 'postnatal'. `beta` is the hazard per unit time.
    """

    contacts = ONE

    @remembered
    @checked_options("ss.MaternalNet")
    def __init__(self, stage: str | None = None, name: str | None = None) -> None:
        if stage is not None and stage not in STAGES:
            raise ValueError(unknown("stage of ss.MaternalNet:", stage, STAGES))
        self.stage, self.name = stage, name or stage or "maternalnet"
