"""The textbook models. Each value may be a number in the sim's unit, or anything else that its slot takes."""

from typing import Any

from ..lowering.public_disease import Disease
from ..model.parameters import par
from ..model.transitions import State, Transition, dead, states
from .options import BETA, checked_beta, completed


def _removal(source: State, dest: State, dur_inf: Any, p_death: Any) -> Transition:
    dests = dest if p_death is None else {dest: None, dead: par(p_death, name="p_death")}
    return Transition(source, dests, dur=par(dur_inf, name="dur_inf"))


class SIR(Disease):
    """Susceptible, infectious, recovered. A share `p_death` die instead of recovering. 1% start infectious."""

    def __init__(self, beta: Any = BETA, dur_inf: Any = 10.0, p_death: Any = None, **options: Any) -> None:
        S, I, R = states("S I R")
        super().__init__(
            infection=S >> I @ checked_beta(beta, options) * I,
            recovery=_removal(I, R, dur_inf, p_death),
            **completed(SIR, options),
        )


class SIS(Disease):
    """Susceptible, infectious, and susceptible again."""

    def __init__(self, beta: Any = BETA, dur_inf: Any = 10.0, p_death: Any = None, **options: Any) -> None:
        S, I = states("S I")
        super().__init__(
            infection=S >> I @ checked_beta(beta, options) * I,
            recovery=_removal(I, S, dur_inf, p_death),
            **completed(SIS, options),
        )


class SEIR(Disease):
    """An SIR with a latent period of `dur_exp`."""

    def __init__(
        self, beta: Any = BETA, dur_exp: Any = 5.0, dur_inf: Any = 10.0, p_death: Any = None, **options: Any
    ) -> None:
        S, E, I, R = states("S E I R")
        super().__init__(
            infection=S >> E @ checked_beta(beta, options) * I,
            onset=Transition(E, I, dur=par(dur_exp, name="dur_exp")),
            recovery=_removal(I, R, dur_inf, p_death),
            **completed(SEIR, options),
        )
