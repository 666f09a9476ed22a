"""The renewal equation, as a disease."""

from numbers import Real
from typing import Any

from ..lowering.public_disease import Disease
from ..model.distributions import constant, lognormal
from ..model.parameters import par
from ..model.transitions import Transition, states
from ..model.units import days
from .keywords import completed, for_each_place, renewal_steps, with_members


class Renewal(Disease):
    """The renewal equation: each day's infections are `Rt` times the earlier ones, weighted by the generation time.

    People are susceptible (`S`), infected (`E`) until their generation time has passed, infectious (`I`) for that one
    day, and then removed (`R`). Its transitions are `infection`, `maturing` and `removal`.

    Those infected at the start are an epidemic under way, at the growth rate of the first `Rt`, and delayed outcomes
    report its earlier infections too. Unless you give their number, it is 10 in each place, and a fit estimates each.

    Args:
        Rt: The number whom one case would infect if everyone were susceptible: a number, a walk or any other trend.
        generation_time: The time from a person's infection to those that they cause: a distribution or a sum of them,
            a fixed time, or a list of the chances of 0, 1, 2, ... days, whose first is 0.
        depletion: Whether infection uses up the susceptible. With False, `total_pop` sets no limit.
        every: The length of the equation's step, and of the days above.
        **options: The keywords of `ss.Disease`, such as `init_n`. An outcome is a function of the members that it
            names: `cases=lambda infection: ss.outcome(0.3 * infection, delay=7)`.

    Examples:
        >>> flu = ss.library.Renewal(Rt=2, generation_time=[0, 0, 1], depletion=False, init_n=100)
        >>> infections = ss.Sim(flu, stop=10, verbose=0).run().results["infection"].values
        >>> round(float(infections[10] / infections[8]), 6)
        2.0
    """

    def __init__(
        self,
        Rt: Any,
        generation_time: Any,
        depletion: bool = True,
        every: Any = days(1),
        **options: Any,
    ) -> None:
        if options.get("R0") is not None and isinstance(Rt, Real) and Rt != 1:
            raise ValueError(f"Rt={Rt} would be ignored, since R0= sets the level of transmission. Give Rt=1.")
        S, E, I, R = states("S E I R")
        steps, period = renewal_steps(every, depletion), par(every, name="every")
        events = dict(
            infection=S >> E @ par(Rt, name="Rt") / period * I,
            maturing=Transition(E, I, dur=par(steps.dwell(generation_time), name="generation_time")),
            removal=Transition(I, R, dur=constant(period)),
        )
        # The median is 30, and a factor of 50 either way is two standard deviations.
        seeds = for_each_place(par(10.0, prior=lognormal(mean=220, std=1600)))
        options = with_members(completed(Renewal, options, init_n=seeds), events | dict(S=S, E=E, I=I, R=R))
        super().__init__(**events, renewal=steps, **options)
