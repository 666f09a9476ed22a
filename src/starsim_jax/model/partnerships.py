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
    """Give the chance of infection in one act, as `beta` on a network of partnerships.

    `rel_sus`, `rel_trans`, vaccines and modifiers multiply its hazard, `-log(1 - p)`.

    Args:
        p: The chance, if it is the same each way. It has no unit.
        m2f: In place of `p`, the chance from a man to a woman.
        f2m: With `m2f`, the chance from a woman to a man.

    Returns:
        A value for `beta`.

    Examples:
        >>> sti = ss.SIS(beta=ss.peract(m2f=0.02, f2m=0.01), dur_inf=ss.years(1))
        >>> sim = ss.Sim(sti, networks=ss.SexualNet(), start=2000, stop=2010)
        >>> float(sim.model.pars["sis.beta_m2f"])
        0.02
    """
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
        """Give the chance of infection along each tie over one step. A subclass may override it.

        Args:
            disease_beta: The chance in one act.

        Returns:
            An array with a chance for each of `self.edges`. By default it is `1 - (1 - disease_beta) ** acts`.

        Examples:
            >>> class Capped(ss.SexualNet):
            ...     def net_beta(self, disease_beta):
            ...         return super().net_beta(disease_beta).clip(max=0.1)
            >>> network = Capped()
        """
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
    """A network of lasting ties, in which each person keeps a steady number of partners.

    A tie is replaced as it ends. Ties form within each place, and a run starts with them in their steady state. It
    needs agents.

    Args:
        n_contacts: The number of partners at a time. A distribution is drawn once for each person.
        dur: The length of a tie: a distribution, or the mean of an exponential. The default is a mean of a year.
        acts: The acts in a tie, per unit time; a distribution is drawn for each tie. With it, `beta` is for one act.
            Without, `beta` is the hazard along a tie.
        who: A condition on those who form new ties. The default is everyone.
        match: What partners are alike in: a dimension's name, or a value such as `"age"`, by whose rank they are
            matched.
        assortativity: The share of ties that are matched. The rest are at random. With `match`, the default is all.
        name: Its name in a dict of `beta`, and before its parameters'.

    Examples:
        >>> friends = ss.DegreeNet(n_contacts=4, dur=ss.months(6), name="friends")
        >>> sim = ss.Sim(ss.SIR(beta=dict(friends=0.05)), networks=friends, n_agents=1000)
        >>> float(sim.model.pars["friends.n_contacts"])
        4.0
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
    """A network of lasting partnerships between two sides, by default men and women.

    Ties form within each place, and a run starts with them in their steady state. `beta` is for one act: see
    `ss.peract`. It runs as agents; a compartmental solver that is named takes the partner-change approximation, with a
    note.

    Args:
        between: Two conditions, one for each side; or one, for partnerships within it.
        dur: The length of a partnership: a distribution, or the mean of an exponential. The default is a mean of 2
            years.
        acts: The acts in a partnership, per unit time; a distribution is drawn for each. The default is 80 a year.
        n_contacts: The mean number of partners at a time.
        concurrency: The most partners at a time, or True for no limit. The default is one.
        debut: The age in years at which people first seek partners. The default is 15, where the sim has ages.
        who: A condition on those who form new partnerships. The default is everyone.
        match: What partners are alike in: a dimension's name, or a value such as `"age"`, by whose rank they are
            matched.
        assortativity: The share of partnerships that are matched. The rest are at random. With `match`, the default is
            all.
        name: Its name in a dict of `beta`, and before its parameters'.

    Examples:
        >>> couples = ss.SexualNet(dur=ss.years(1), n_contacts=1.0, concurrency=3, match="age")
        >>> sim = ss.Sim(ss.SIS(beta=ss.peract(0.02)), networks=couples, people=ss.People(5000), start=2000, stop=2010)
        >>> float(sim.model.pars["sexualnet.acts"])  # A year, by default
        80.0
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
    """A network for vertical transmission, along which each mother can infect her child.

    She can before its birth, if fetuses are agents, and then while she breastfeeds it. `beta` is the hazard per unit
    time. The sim needs an `ss.Pregnancy`.

    Args:
        stage: `"prenatal"` or `"postnatal"`, for only that one. The default is both.
        name: Its name in a dict of `beta`. The default is the stage, or `maternalnet`.

    Examples:
        >>> ss.MaternalNet("postnatal").name
        'postnatal'
    """

    contacts = ONE

    @remembered
    @checked_options("ss.MaternalNet")
    def __init__(self, stage: str | None = None, name: str | None = None) -> None:
        if stage is not None and stage not in STAGES:
            raise ValueError(unknown("stage of ss.MaternalNet:", stage, STAGES))
        self.stage, self.name = stage, name or stage or "maternalnet"
