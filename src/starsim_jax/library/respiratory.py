"""A respiratory virus whose severity rises with age."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from ..lowering.public_disease import Disease
from ..model.distributions import erlang
from ..model.parameters import par
from ..model.transitions import Transition, dead, states
from ..model.units import days
from .keywords import completed

AGES = MappingProxyType({0: 0.23, 20: 0.33, 45: 0.25, 65: 0.19})


def admission_by_age(sim: Any) -> Any:
    return np.minimum(0.002 * np.exp(0.06 * sim.people.age), 0.5)


def fatality_by_age(sim: Any) -> Any:
    return np.minimum(0.01 * np.exp(0.04 * sim.people.age), 0.5)


class Respiratory(Disease):
    """A respiratory virus by age, with asymptomatic cases and hospital care.

    People are latent (`E`), asymptomatic (`A`) or ill (`I`), and perhaps in hospital (`H`), where some die. The
    asymptomatic transmit half as readily. The defaults are illustrative, and are not those of any one virus. By default
    0.1% start latent.

    Args:
        R0: The basic reproduction number, which holds under any contact matrix.
        ages: Its age groups, as sizes or shares by lower bound; or None, to use the sim's. By default they start at 0,
            20, 45 and 65.
        p_symptoms: The share who fall ill.
        p_hospital: The share of the ill who are admitted. By default it rises with age.
        p_death: The share of those admitted who die. By default it rises with age.
        dur_exp: The mean time latent, in two Erlang stages. The default is 3 days.
        dur_inf: The mean time infectious, in two Erlang stages. The default is 5 days.
        dur_hospital: The time in hospital. The default is a mean of 8 days.
        **options: The keywords of `ss.Disease`.

    Examples:
        >>> ss.library.Respiratory(R0=1.8).states
        (S, E, A, I, H, R)
    """

    def __init__(
        self,
        R0: Any = 2.5,
        ages: Mapping[Any, float] | None = AGES,
        p_symptoms: Any = 0.6,
        p_hospital: Any = admission_by_age,
        p_death: Any = fatality_by_age,
        dur_exp: Any = days(3),
        dur_inf: Any = days(5),
        dur_hospital: Any = days(8),
        **options: Any,
    ) -> None:
        S, E, A, I, H, R = states("S E A I H R")
        infectious = erlang(2, par(dur_inf, name="dur_inf"))
        ill, admitted = par(p_symptoms, name="p_symptoms"), par(p_hospital, name="p_hospital")
        stay, fatal = par(dur_hospital, name="dur_hospital"), par(p_death, name="p_death")
        super().__init__(
            infection=S >> E @ (I + par(0.5, name="rel_trans_asymptomatic") * A),
            onset=Transition(E, {I: ill, A: None}, dur=erlang(2, par(dur_exp, name="dur_exp"))),
            clearance=Transition(A, R, dur=infectious),
            admission=Transition(I, H, dur=infectious, p=admitted),
            recovery=Transition(I, R, dur=infectious, p=1 - admitted),
            death=Transition(H, dead, dur=stay, p=fatal),
            discharge=Transition(H, R, dur=stay, p=1 - fatal),
            R0=R0,
            **completed(Respiratory, options, init_prev=dict(E=0.001)),
        )
        self.splits = self.splits if ages is None else self.stratify(age=ages).splits
