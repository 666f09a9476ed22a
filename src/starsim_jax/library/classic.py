"""The textbook models. Each value may be a number in the sim's unit, or anything else that its slot takes."""

from typing import Any

from ..lowering.public_disease import Disease
from ..model.parameters import par
from ..model.transitions import State, Transition, dead, states
from .keywords import BETA, checked_beta, completed


def _removal(source: State, dest: State, dur_inf: Any, p_death: Any) -> Transition:
    dests = dest if p_death is None else {dest: None, dead: par(p_death, name="p_death")}
    return Transition(source, dests, dur=par(dur_inf, name="dur_inf"))


class SIR(Disease):
    """The textbook disease: susceptible (`S`), infectious (`I`) and recovered (`R`).

    Its transitions are `infection` and `recovery`, and by default 1% start infectious. Each value may be a number in
    the sim's unit, or anything else that its slot takes.

    Args:
        beta: The rate of transmission: per unit time or, with a network, per contact.
        dur_inf: The time infectious: a distribution, or the mean of an exponential.
        p_death: The share who die instead of recovering. By default nobody does.
        **options: The keywords of `ss.Disease`, such as `init_n` and `R0`.

    Examples:
        >>> round(ss.SIR(beta=0.3, dur_inf=10).R0(), 2)
        3.0
    """

    def __init__(self, beta: Any = BETA, dur_inf: Any = 10.0, p_death: Any = None, **options: Any) -> None:
        S, I, R = states("S I R")
        super().__init__(
            infection=S >> I @ checked_beta(beta, options) * I,
            recovery=_removal(I, R, dur_inf, p_death),
            **completed(SIR, options),
        )


class SIS(Disease):
    """The textbook disease with no immunity: susceptible (`S`), infectious (`I`), and susceptible again.

    Its transitions are `infection` and `recovery`, and by default 1% start infectious.

    Args:
        beta: The rate of transmission: per unit time or, with a network, per contact.
        dur_inf: The time infectious: a distribution, or the mean of an exponential.
        p_death: The share who die instead of recovering. By default nobody does.
        **options: The keywords of `ss.Disease`, such as `init_n` and `R0`.

    Examples:
        >>> ss.SIS(beta=0.2).states
        (S, I)
    """

    def __init__(self, beta: Any = BETA, dur_inf: Any = 10.0, p_death: Any = None, **options: Any) -> None:
        S, I = states("S I")
        super().__init__(
            infection=S >> I @ checked_beta(beta, options) * I,
            recovery=_removal(I, S, dur_inf, p_death),
            **completed(SIS, options),
        )


class SEIR(Disease):
    """An SIR with a latent period: susceptible (`S`), exposed (`E`), infectious (`I`) and recovered (`R`).

    Its transitions are `infection`, `onset` and `recovery`, and by default 1% start infectious.

    Args:
        beta: The rate of transmission: per unit time or, with a network, per contact.
        dur_exp: The time latent: a distribution, or the mean of an exponential.
        dur_inf: The time infectious, likewise.
        p_death: The share who die instead of recovering. By default nobody does.
        **options: The keywords of `ss.Disease`, such as `init_n` and `R0`.

    Examples:
        >>> ss.SEIR(dur_exp=ss.days(3), init_n=10)
        Disease(seir: infection, onset, recovery)
    """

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
