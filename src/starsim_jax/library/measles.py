"""Measles before vaccination."""

from collections.abc import Mapping
from typing import Any

from ..lowering.public_disease import Disease
from ..model.demography import birth, death
from ..model.parameters import par
from ..model.transitions import Transition, states
from ..model.units import days, perday, peryear
from ..model.varying import seasonal
from .options import completed

_IMMUNE = 0.94


class Measles(Disease):
    """An SEIR with seasonal transmission, and births that balance deaths, near its endemic state.

    By default R0 is 17, with 8 days latent and 5 infectious (Keeling and Rohani, 2008). `imports` is a hazard of
    infection from elsewhere, without which a stochastic run in a small town soon dies out for good. Unless `init`
    is given, the share `immune` start in R, which leaves room for only a few seeds.
    """

    def __init__(
        self,
        beta: Any = perday(3.4),
        amplitude: Any = 0.12,
        dur_exp: Any = days(8),
        dur_inf: Any = days(5),
        birth_rate: Any = peryear(0.02),
        imports: Any = peryear(1e-4),
        immune: Any = _IMMUNE,
        **options: Any,
    ) -> None:
        starts = (options.get(role) for role in ("init_prev", "init_n"))
        is_given = "init" in options or any(isinstance(x, Mapping) and "R" in map(str, x) for x in starts)
        if is_given and not (isinstance(immune, float) and immune == _IMMUNE):
            raise ValueError("immune= would be ignored, since the start of R is given too. Put the share in init=.")
        S, E, I, R = states("S E I R")
        turnover = par(birth_rate, name="birth_rate")
        transmission = seasonal(par(beta, name="beta"), par(amplitude, name="amplitude"))
        super().__init__(
            infection=S >> E @ (transmission * I + par(imports, name="imports")),
            onset=Transition(E, I, dur=par(dur_exp, name="dur_exp")),
            recovery=Transition(I, R, dur=par(dur_inf, name="dur_inf")),
            births=birth(rate=turnover),
            deaths=death(rate=turnover),
            **completed(
                Measles, options, None if "init" in options else dict(R=immune), init_prev=dict(E=4e-4, I=2.5e-4)
            ),
        )
