"""Reported quantities: flows that are weighted, delayed and scaled."""

from typing import Any

from ..errors import checked_options
from ..io.remembered_calls import remembered
from .expressions import Expr, NonLinearError, as_expr, linear_terms, optional_expr
from .transitions import Event
from .units import time_power


class outcome(Expr):
    """A weighted sum of transitions, such as `0.5 * infection`, as it is reported.

    `delay` is a fixed time or a distribution, and `scale` multiplies what is then reported. With `dur` the outcome
    is how many are in it at each time (beds in use), each staying that long; a number is an exponential's mean.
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
    ) -> None:
        self.flows, self.likelihood, self.name = as_expr(flows), likelihood, name
        self.delay, self.scale, self.dur = map(optional_expr, (delay, scale, dur))
        try:
            is_sum = all(event is not None for _, event in linear_terms(self.flows, Event))
        except NonLinearError:
            is_sum = False
        if not is_sum:
            raise ValueError(
                "ss.outcome takes a weighted sum of transitions, such as 0.5 * infection. For a function of states "
                "or of other outcomes, give the expression itself to ss.Disease: prevalence=I.frac."
            )
        for slot, value in (("delay", self.delay), ("dur", self.dur)):
            if value is not None and time_power(value) < 0:
                raise ValueError(f"{slot}= of an outcome has a rate where a duration belongs. Give 1 / rate.")
