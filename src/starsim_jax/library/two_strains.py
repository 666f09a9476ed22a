"""Two strains that compete for the susceptible."""

from typing import Any

from ..lowering.public_disease import Disease
from ..model.parameters import par
from ..model.strains import Strains, immunity
from ..model.transitions import Transition, states
from ..model.units import days, perday
from ..model.varying import by
from .keywords import completed

_CROSS_IMMUNITY, _VARIANT_SHARE = 0.7, 0.05


class TwoStrains(Disease):
    """An SIRS in which a fitter `variant` competes with a `resident` strain.

    The recovered are immune to the strain that they last had, and partly protected from the other.

    Args:
        beta: The rate of transmission of each strain. The defaults are 0.3 and 0.4 a day.
        dur_inf: The time infectious. The default is a mean of 5 days.
        dur_immunity: The time immune. The default is a mean of 180 days.
        cross_immunity: The share by which having had one strain lowers the hazard of the other.
        variant_share: The share of the seeds who have the variant.
        **options: The keywords of `ss.Disease`.

    Examples:
        >>> round(ss.library.TwoStrains().R0(), 2)  # That of the variant
        2.0
    """

    def __init__(
        self,
        beta: Any = perday([0.3, 0.4]),
        dur_inf: Any = days(5),
        dur_immunity: Any = days(180),
        cross_immunity: Any = _CROSS_IMMUNITY,
        variant_share: Any = _VARIANT_SHARE,
        **options: Any,
    ) -> None:
        if "strains" in options and not (cross_immunity is _CROSS_IMMUNITY and variant_share is _VARIANT_SHARE):
            raise ValueError(
                "With strains=, cross_immunity= and variant_share= would be ignored. Put them in ss.Strains."
            )
        S, I, R = states("S I R")
        protection, share = par(cross_immunity, name="cross_immunity"), par(variant_share, name="variant_share")
        strains = Strains("resident variant", immunity=immunity(R, protection), fractions=[1 - share, share])
        super().__init__(
            infection=S >> I @ (par(by(strain=beta), name="beta") * I),
            recovery=Transition(I, R, dur=par(dur_inf, name="dur_inf")),
            waning=Transition(R, S, dur=par(dur_immunity, name="dur_immunity")),
            **completed(TwoStrains, {"strains": strains} | options),
        )
