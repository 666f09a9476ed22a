"""Cholera in a water supply."""

from typing import Any

from ..lowering.public_disease import Disease
from ..model.parameters import par
from ..model.transitions import State, Transition, outside, states
from ..model.units import days, perday
from .options import completed


class Cholera(Disease):
    """People catch it from the bacteria in water, `W`, and shed more (Codeço, BMC Infectious Diseases 1:1, 2001).

    The hazard is `exposure * W / (W + half_dose)`, with W in cells per ml. Each case adds `shedding` to it, so R0 grows
    with the population of a place. The defaults are that paper's, and give R0 = 1.5 among 10,000.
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
