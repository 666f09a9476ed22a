"""Tau leaps: the default binomial's, at half their length."""

from dataclasses import dataclass, field

from ..errors import checked_options
from .stochastic.adaptive_leaps import cross_in_leaps
from .stochastic.leaping import Leaping, LeapState, Step
from .stochastic.random_moves import Mode


@dataclass(frozen=True, init=False)
class tau(Leaping):
    """The tau-leaping solver: close to exact, at a cost that does not grow with the number of events.

    Its leaps are half as long as the default binomial's substeps, and so have a quarter of their error.

    Examples:
        >>> sim = ss.Sim(ss.SIR(), solver=ss.solvers.tau()).run()
    """

    name = "tau"
    mode: Mode = field(repr=False)

    @checked_options("ss.solvers.tau")
    def __init__(self) -> None:
        vars(self).update(mode=Mode.SAMPLED)

    def cross(self, step: Step, state: LeapState) -> LeapState:
        return cross_in_leaps(step, state, 2.0)
