"""The textbook models. Each value may be a number in the sim's unit, or anything else that its slot takes."""

from numbers import Real
from typing import Any

from ..model.parameters import par
from ..model.transitions import State, Transition, dead, states
from ..program.disease import Disease
from .options import completed

_BETA = 0.3


def _beta(beta: Any, options: dict[str, Any]) -> Any:
    if isinstance(beta, Real) and beta not in (_BETA, 1) and options.get("R0") is not None:
        raise ValueError(f"beta={beta} would be ignored, since R0= sets the level of transmission. Give one of them.")
    return beta


def _removal(source: State, dest: State, dur_inf: Any, p_death: Any) -> Transition:
    dests = dest if p_death is None else {dest: None, dead: par(p_death, name="p_death")}
    return Transition(source, dests, dur=par(dur_inf, name="dur_inf"))


class SIR(Disease):
    """Susceptible, infectious, recovered. A share `p_death` die instead of recovering. 1% start infectious."""

    def __init__(self, beta: Any = _BETA, dur_inf: Any = 10.0, p_death: Any = None, **options: Any) -> None:
        S, I, R = states("S I R")
        super().__init__(
            infection=S >> I @ _beta(beta, options) * I,
            recovery=_removal(I, R, dur_inf, p_death),
            **completed(SIR, options),
        )


class SIS(Disease):
    """Susceptible, infectious, and susceptible again."""

    def __init__(self, beta: Any = _BETA, dur_inf: Any = 10.0, p_death: Any = None, **options: Any) -> None:
        S, I = states("S I")
        super().__init__(
            infection=S >> I @ _beta(beta, options) * I,
            recovery=_removal(I, S, dur_inf, p_death),
            **completed(SIS, options),
        )


class SEIR(Disease):
    """An SIR with a latent period of `dur_exp`."""

    def __init__(
        self, beta: Any = _BETA, dur_exp: Any = 5.0, dur_inf: Any = 10.0, p_death: Any = None, **options: Any
    ) -> None:
        S, E, I, R = states("S E I R")
        super().__init__(
            infection=S >> E @ _beta(beta, options) * I,
            onset=Transition(E, I, dur=par(dur_exp, name="dur_exp")),
            recovery=_removal(I, R, dur_inf, p_death),
            **completed(SEIR, options),
        )
