"""Cholera in a water supply."""

from typing import Any

from ..lowering.public_disease import Disease
from ..model.parameters import par
from ..model.transitions import State, Transition, outside, states
from ..model.units import days, perday
from .keywords import completed


class Cholera(Disease):
    """Cholera: an SIR that people catch from the bacteria in water, `W`, and shed more of.

    The model and its defaults are those of Codeço (BMC Infectious Diseases 1:1, 2001). The hazard is `exposure * W / (W
    + half_dose)`, so R0 grows with the population of a place. By default it is 1.5 among 10,000, of whom 0.1% start
    infectious.

    Args:
        exposure: The rate of contact with the water. The default is 1 a day.
        half_dose: The cells per ml at which half of those contacts infect.
        shedding: The cells per ml that each case adds. The default is 10 a day.
        decay: The net rate at which the bacteria die. The default is 0.33 a day.
        dur_inf: The time infectious. The default is a mean of 5 days.
        **options: The keywords of `ss.Disease`.

    Examples:
        >>> round(ss.library.Cholera().R0(), 1)
        1.5
    """

    def __init__(
        self,
        exposure: Any = perday(1.0),
        half_dose: Any = 1e6,
        shedding: Any = perday(10.0),
        decay: Any = perday(0.33),
        dur_inf: Any = days(5),
        **options: Any,
    ) -> None:
        (S, I, R), W = states("S I R"), State("W", people=False)
        super().__init__(
            infection=S >> I @ (par(exposure, name="exposure") * W.n / (W.n + par(half_dose, name="half_dose"))),
            recovery=Transition(I, R, dur=par(dur_inf, name="dur_inf")),
            shed=outside >> W @ (par(shedding, name="shedding") * I.n),
            decayed=Transition(W, outside, rate=par(decay, name="decay")),
            **completed(Cholera, options, init_prev=0.001),
        )
