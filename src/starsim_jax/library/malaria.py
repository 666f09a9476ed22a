"""Malaria, after Ross and Macdonald."""

from typing import Any

from ..lowering.public_disease import Disease
from ..model.distributions import constant
from ..model.parameters import par
from ..model.transitions import Transition, dead, outside, states
from ..model.units import days, perday
from .keywords import completed


class Malaria(Disease):
    """Malaria, after Ross and Macdonald: people (`S`, `I`) and mosquitoes (`Sm`, `Em`, `Im`).

    With m mosquitoes a person, a bites, chances b and c to and from people, death rate g, incubation n and recovery
    rate r, the classical R0 is m a^2 b c exp(-g n) / (g r) (Smith and others, PLoS Pathogens 8, 2012). `R0()` counts
    the passage through the mosquito as a generation, and so is its square root. The defaults are illustrative.

    Args:
        mosquitoes: The number of mosquitoes for each person.
        biting: The rate at which a mosquito bites people. The default is 0.3 a day.
        p_to_people: The chance that an infectious bite infects a person.
        p_to_mosquito: The chance that biting an infectious person infects a mosquito.
        mosquito_death: The mosquitoes' death rate. The default is 0.1 a day.
        incubation: The fixed time until a mosquito is infectious. The default is 10 days.
        dur_inf: The time for which a person is infectious. The default is a mean of 100 days.
        **options: The keywords of `ss.Disease`.

    Examples:
        >>> ss.library.Malaria(mosquitoes=5).states
        (S, I, Sm, Em, Im)
    """

    def __init__(
        self,
        mosquitoes: Any = 2.0,
        biting: Any = perday(0.3),
        p_to_people: Any = 0.5,
        p_to_mosquito: Any = 0.2,
        mosquito_death: Any = perday(0.1),
        incubation: Any = days(10),
        dur_inf: Any = days(100),
        **options: Any,
    ) -> None:
        (S, I), (Sm, Em, Im) = states("S I"), states("Sm Em Im", people=False)
        density, bites = par(mosquitoes, name="mosquitoes"), par(biting, name="biting")
        dying, people = par(mosquito_death, name="mosquito_death"), (S | I).n
        super().__init__(
            infection=S >> I @ (bites * par(p_to_people, name="p_to_people") * Im.n / people),
            recovery=Transition(I, S, dur=par(dur_inf, name="dur_inf")),
            emergence=outside >> Sm @ (density * dying * people),
            uptake=Sm >> Em @ (bites * par(p_to_mosquito, name="p_to_mosquito") * I),
            sporogony=Transition(Em, Im, dur=constant(par(incubation, name="incubation"))),
            **{f"death_{state.name}": Transition(state, dead, rate=dying) for state in (Sm, Em, Im)},
            **completed(Malaria, options, dict(Sm=density)),
        )
