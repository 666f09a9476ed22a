"""`ss.Pregnancy`: a module of declared states, with a smaller form for the compartmental solvers."""

import itertools
import math
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..errors import CapabilityError, checked_options, refuse
from ..io.remembered_calls import remembered
from ..model.bins import Bins, read_bins
from ..model.conditions import person
from ..model.deliveries import update
from ..model.demography import birth
from ..model.distributions import constant, uniform
from ..model.expressions import Expr, Number, apply, as_expr
from ..model.histories import attr, mother
from ..model.parameters import par
from ..model.people import is_bins, named_unless_chosen, yearly_rate
from ..model.schedules import EVERY_STEP, on
from ..model.transitions import State, Transition, dead, dwell_distribution, states
from ..model.units import weeks, years
from .expressions.compiler import Mean
from .public_disease import Disease

_LEFT_OUT = (
    "pregnancy is taken as compartments, with no fetuses, links between mothers and children, or breastfeeding; and "
    "losses are miscarriages or stillbirths in the shares that a steady number of conceptions would give"
)
# The ages at which women conceive by default, and those that a table of fertility may widen them to.
_USUAL_AGES, _POSSIBLE_AGES = (15, 50), (10, 65)


class Pregnancy(Disease):
    """A module of conception, loss, delivery and breastfeeding.

    Women go from the state `NP` to `P` by `conception`, and back by `delivery`, `abortion`, `miscarriage` or
    `stillbirth`. It runs as agents; a compartmental solver that is named runs a smaller form, with a note.

    Args:
        fertility_rate: Conceptions a year for 1,000 women who are not pregnant: a number, or a table by age and year. A
            rate with a unit is for one woman.
        dur_pregnancy: The time to delivery: a fixed time or a distribution. The default is 40 weeks.
        abortion_rate: The hazard of `abortion` while pregnant, per unit time.
        loss_rate: The hazard of losing a pregnancy, per unit time.
        loss_threshold: The gestation before which a loss is a `miscarriage`, and after which a `stillbirth`. The
            default is 28 weeks.
        maternal_death_rate: The hazard of `maternal_death` while pregnant, per unit time.
        p_maternal_death: The share who die at delivery. By default none do.
        n_children: The `births` for each delivery.
        dur_breastfeeding: The time for which a mother is `lactating`. The default is a year.
        min_age: The age in years from which women conceive. The default is 15, or lower if a table of fertility has a
            rate for a band below that.
        max_age: The age up to which they do. The default is 50, or likewise higher.
        burnin: Whether the run starts with as many pregnant as there will be, at every stage.
        fetal_agents: Whether a child is an agent from conception, in the state `F`.
        rate_units: What a plain `fertility_rate` is multiplied by to be for one woman: by default 0.001.
        name: Its name in the results.

    Examples:
        >>> ss.Pregnancy(fertility_rate=150, loss_rate=ss.peryear(0.1)).states
        (NP, P)
    """

    is_disease = False
    is_pregnancy = True
    compartmental_note = _LEFT_OUT

    @remembered
    @checked_options("ss.Pregnancy")
    def __init__(
        self,
        fertility_rate: Any = 100.0,
        dur_pregnancy: Any = None,
        abortion_rate: Any = 0.0,
        loss_rate: Any = 0.0,
        loss_threshold: Any = None,
        maternal_death_rate: Any = 0.0,
        p_maternal_death: Any = None,
        n_children: Any = 1.0,
        dur_breastfeeding: Any = None,
        min_age: float | None = None,
        max_age: float | None = None,
        burnin: bool = True,
        fetal_agents: bool = False,
        rate_units: float | None = None,
        name: str = "pregnancy",
    ) -> None:
        NP, P = states("NP P")
        gestation = as_expr(weeks(40.0) if dur_pregnancy is None else dur_pregnancy)
        gestation = gestation if dwell_distribution(gestation) else constant(gestation)
        table = _for_all_ages(fertility_rate)
        fertility = yearly_rate(table, rate_units, "fertility_rate= of ss.Pregnancy")
        min_age, max_age = _fertile_ages(table, min_age, max_age)
        self._fertile = person.female & (person.age >= min_age) & (person.age < max_age)
        self._fertility, self._gestation = (
            named_unless_chosen(fertility, "fertility_rate"),
            par(gestation, name="dur_pregnancy"),
        )
        self._loss, self._burnin, self.fetal_agents = par(loss_rate, name="loss_rate"), burnin, fetal_agents
        self._threshold = par(weeks(28.0) if loss_threshold is None else loss_threshold, name="loss_threshold")
        abortion, dying = par(abortion_rate, name="abortion_rate"), par(maternal_death_rate, name="maternal_death_rate")
        self._ending, mean = self._loss + abortion + dying, Mean(self._gestation)
        conception, delivery = (
            Transition(NP, P, self._fertility, who=self._fertile),
            Transition(P, NP, dur=self._gestation),
        )
        self._shared = dict(
            conception=conception,
            delivery=delivery,
            abortion=Transition(P, NP, abortion),
            maternal_death=Transition(P, dead, dying),
        )
        # Of those pregnant at the start, more are early on, as some of the others have lost theirs.
        served = attr(apply(_share_served, uniform(), self._ending * mean), "gestation_at_start") * (
            conception.n_times == 0
        )
        self.midway = {P: served} if burnin else {}
        is_early = P.time_in + (served * mean if burnin else 0.0) < self._threshold
        losses = dict(
            miscarriage=Transition(P, NP, self._loss, who=is_early),
            stillbirth=Transition(P, NP, self._loss, who=~is_early),
        )
        self.feeding = attr(years(1.0) if dur_breastfeeding is None else dur_breastfeeding, "dur_breastfeeding")
        self._births = birth(when=delivery, n=par(n_children, name="n_children"))
        others: dict[str, Any] = dict(births=self._births, lactating=delivery.since < self.feeding)
        if p_maternal_death is not None:
            self._shared["death_at_delivery"] = Transition(
                NP, dead, p=par(p_maternal_death, name="p_maternal_death"), when=on(delivery)
            )
        if fetal_agents:
            others |= self._fetuses(NP, P, conception, delivery)
        super().__init__(**self._shared, **losses, **others, name=name, init_prev=self._at_start())

    @property
    def named_parts(self) -> dict[str, Any]:
        """All that it made which another declaration could read."""
        return self.members | {"feeding": self.feeding}

    def _fetuses(self, NP: State, P: State, conception: Transition, delivery: Transition) -> dict[str, Any]:
        """A fetus is born, or lost, at the start of the inner step after its mother's pregnancy ends."""
        self.fetus = State("F")
        # Those who start pregnant get their fetuses in the first step, though a few have delivered by then.
        is_noted, has_delivered = attr(0.0, "is_noted_pregnant"), delivery.n_times > 0
        noting = update(is_noted, 1.0, who=(P | has_delivered) & (conception.n_times == 0) & (is_noted == 0))
        conceived = birth(
            when=conception | noting if self._burnin else conception, n=self._births.rate, into=self.fetus
        )
        is_delivered = (mother(delivery.since) <= self.fetus.time_in) | mother(
            has_delivered & (conception.n_times == 0)
        )
        is_lost = ~is_delivered & (~mother(P) | (mother(conception.since) < self.fetus.time_in))
        return dict(
            **dict(pregnant_at_start=noting) if self._burnin else {},
            fetuses=conceived,
            births=Transition(self.fetus, NP, who=is_delivered, when=EVERY_STEP),
            fetal_loss=Transition(self.fetus, dead, who=is_lost, when=EVERY_STEP),
        )

    def _at_start(self) -> dict[str, Expr] | None:
        """A woman is pregnant for the mean gestation, less what its risks take, for each wait to conceive."""
        if not self._burnin:
            return None
        mean = Mean(self._gestation)
        odds = self._fertility * mean * apply(_share_survived, self._ending * mean)
        return dict(P=self._fertile * odds / (1 + odds))

    def compartmental_form(self, sim: Any) -> Disease:
        if self.fetal_agents:
            raise CapabilityError(
                f"cannot run {self.name!r} as compartments.\n     It has fetal_agents=True, and a compartmental run "
                "has no links between mothers and children.\n"
                "     Options: use solver='abm', or leave out fetal_agents=."
            )
        NP, P = self.states[:2]
        mean = Mean(self._gestation)
        limit = np.minimum(self._threshold / mean, 1.0)
        early = (
            limit * apply(_share_survived, self._ending * mean * limit) / apply(_share_survived, self._ending * mean)
        )
        losses = dict(
            miscarriage=Transition(P, NP, self._loss * early), stillbirth=Transition(P, NP, self._loss * (1 - early))
        )
        form = _Compartments(**self._shared, **losses, births=self._births, name=self.name, init_prev=self._at_start())
        form.midway = dict.fromkeys(self.midway, Number(0.0))
        return form


class _Compartments(Disease):
    is_disease = False


def _for_all_ages(given: Any) -> Any:
    """A table of fertility, with none outside its bands of age."""
    table = read_bins(given) if is_bins(given) else given
    if not isinstance(table, Bins) or "age" not in dict(table.keys):
        return table
    before, after = (0.0,) * (dict(table.keys)["age"][0] > 0), (table.end,) * (table.end is not None)
    padding = [(len(before), len(after)) if name == "age" else (0, 0) for name, _ in table.keys]
    keys = tuple((name, (*before, *labels, *after) if name == "age" else labels) for name, labels in table.keys)
    return replace(table, keys=keys, values=Number(np.pad(table.values.value, padding)), end=None)


def _fertile_ages(table: Any, min_age: float | None, max_age: float | None) -> tuple[float, float]:
    """Those given, or else the usual ones, widened so that no band of the table with a rate is left out."""
    low, high = (usual if x is None else x for x, usual in zip((min_age, max_age), _USUAL_AGES, strict=True))
    if isinstance(table, Bins) and "age" in (keys := dict(table.keys)):
        rates = np.moveaxis(np.asarray(table.values.value), list(keys).index("age"), 0)
        for (start, end), rate in zip(itertools.pairwise([*keys["age"], math.inf]), rates, strict=True):
            is_young, is_old = min_age is None and end <= _USUAL_AGES[0], max_age is None and start >= _USUAL_AGES[1]
            if not (rate.any() and (is_young or is_old)):
                continue
            if start >= _POSSIBLE_AGES[0] and end <= _POSSIBLE_AGES[1]:
                low, high = min(low, start) if is_young else low, max(high, end) if is_old else high
            else:
                name = "min_age" if is_young else "max_age"
                problem = f"fertility_rate= of ss.Pregnancy has a rate for the ages from {start:g} to {end:g}."
                refuse(ValueError(f"{problem} Say which of them conceive, with {name}=."))
    if all(isinstance(each, int | float) for each in (low, high)) and not low < high:
        refuse(ValueError(f"ss.Pregnancy needs min_age below max_age, not {low} and {high}."))
    return low, high


def _share_survived(risk: Any) -> Any:
    return -jnp.expm1(-(risk + 1e-9)) / (risk + 1e-9)


def _share_served(u: Any, risk: Any) -> Any:
    return -jnp.log1p(u * jnp.expm1(-(risk + 1e-6))) / (risk + 1e-6)
