"""Reported quantities: flows that are weighted, delayed and scaled.

The weight stands for under-reporting (ascertainment), or for a hospitalisation or infection fatality ratio. The delay
is a reporting delay, or the time to admission or death. `results/delays.py` applies it.
"""

from typing import Any

from ..errors import checked_options
from ..io.remembered_calls import remembered
from .expressions import Expr, NonLinearError, as_expr, linear_terms, optional_expr
from .reporting_delays import checked_reporting_delay
from .transitions import Event
from .units import time_power


class outcome(Expr):
    """A reported quantity, such as cases or beds in use: a share of some flows, after a delay.

    It is a member of a disease, and a result. A stochastic solver draws it.

    Args:
        flows: A weighted sum of transitions, such as `0.5 * infection`, or of other outcomes, whose events it follows.
        delay: The time from the event to its report, as a fixed time or a distribution. `a + b` is one after the other.
        scale: A factor on what is reported, taken at the time of the report, such as an effect of the weekday.
        dur: Makes it the number who are in it at each time, each of whom stays this long: a distribution, or the mean
            of an exponential, or a sum as in `delay`.
        likelihood: The distribution of its data about it, for `sim.fit()`.
        name: Its name in the results, unless its keyword in `ss.Disease` gives one.
        reported_after: The time from the date under which an event is counted until it appears in the data, as a fixed
            time or a distribution. A fit then allows for the recent counts being incomplete, and has `nowcast()`.
            The results stay complete.

    Examples:
        >>> S, I, R = ss.states("S I R")
        >>> infection = S >> I @ 0.3 * I
        >>> cases = ss.outcome(0.4 * infection, delay=ss.lognormal(mean=5, std=2))
        >>> sorted(ss.Sim(ss.Disease(infection=infection, recovery=I >> R @ 0.1, cases=cases, init_n=10)).model.pars)
        ['sir.beta', 'sir.delay', 'sir.delay_std', 'sir.init_n', 'sir.p', 'sir.rate', 'total_pop']
    """

    @remembered
    @checked_options("ss.outcome")
    def __init__(
        self,
        flows: Any,
        delay: Any = None,
        scale: Any = None,
        dur: Any = None,
        likelihood: Any = None,
        name: str | None = None,
        reported_after: Any = None,
    ) -> None:
        self.reported_after = checked_reporting_delay(reported_after, dur)
        self.flows, self.likelihood, self.name = as_expr(flows), likelihood, name
        self.delay, self.scale, self.dur = map(optional_expr, (delay, scale, dur))
        try:
            counted = [member for _, member in linear_terms(self.flows, (Event, outcome))]
        except NonLinearError:
            counted = [None]
        if any(member is None for member in counted):
            raise ValueError(
                "ss.outcome takes a weighted sum of transitions or outcomes, such as 0.5 * infection. For any other "
                "function of them or of states, give the expression itself to ss.Disease: prevalence=I.frac."
            )
        for first in (member for member in counted if isinstance(member, outcome)):
            first._require_events()
        for slot, value in (("delay", self.delay), ("dur", self.dur)):
            if value is not None and time_power(value) < 0:
                raise ValueError(f"{slot}= of an outcome has a rate where a duration belongs. Give 1 / rate.")

    def _require_events(self) -> None:
        """Refuse to be followed, unless it is plain which events there are to follow."""
        for option, why, instead in (
            ("dur", "is a number of people at a time, and not of events", "dur=8"),
            ("scale", "could stand for all its events, or only for those reported", "scale=weekday"),
        ):
            if getattr(self, option) is not None:
                raise ValueError(
                    f"An outcome with {option}= {why}, so no other can follow it. Declare it without {option}=, and "
                    f"let both follow that: ss.outcome(admitted, {instead}) and ss.outcome(0.2 * admitted, delay=9)."
                )
