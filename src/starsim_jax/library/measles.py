"""Measles before vaccination."""

from collections.abc import Mapping
from typing import Any

from ..lowering.public_disease import Disease
from ..model.demography import birth, death
from ..model.parameters import par
from ..model.transitions import Transition, states
from ..model.units import days, perday, peryear
from ..model.varying import seasonal
from .keywords import completed

_IMMUNE = 0.94


class Measles(Disease):
    """Measles before vaccination: a seasonal SEIR, with births that balance deaths, near its endemic state.

    By default R0 is 17, with 8 days latent and 5 infectious (Keeling and Rohani, 2008).

    Args:
        beta: The rate of transmission, as a mean over the year. The default is 3.4 a day.
        amplitude: The share by which `beta` rises and falls over the year.
        dur_exp: The time latent. The default is a mean of 8 days.
        dur_inf: The time infectious. The default is a mean of 5 days.
        birth_rate: The rate of births, and of deaths, for one person. The default is 0.02 a year.
        imports: A hazard of infection from elsewhere, without which a stochastic run in a small town soon dies out for
            good. The default is 0.0001 a year.
        immune: The share who start in `R`, unless `init` is given. It leaves room for only a few seeds.
        **options: The keywords of `ss.Disease`.

    Examples:
        >>> round(ss.library.Measles(amplitude=0).R0())
        17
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
