"""`reported_after=` of an outcome, which no run reads: only a fit does."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..backend.arrays import known_value
from . import families
from .delay_sums import delays_in
from .distributions import Distribution
from .expressions import Apply, Expr, Number, Op, optional_expr
from .parameters import Par
from .summed_family import require_summable
from .units import Quantity, time_power
from .varying import By, Stack

_EXAMPLE = "ss.lognormal(mean=ss.par(5, prior=...), std=3)"


def checked_reporting_delay(given: Any, dur: Any) -> Expr | None:
    if (delay := optional_expr(given)) is None:
        return None
    if dur is not None:
        raise ValueError("reported_after= is for counts of events, and an outcome with dur= is a number at one time.")
    if time_power(delay) < 0:
        raise ValueError("reported_after= of an outcome has a rate where a duration belongs. Give 1 / rate.")
    parts = delays_in(delay)
    kinds = list(map(_checked_family, parts))
    if len(parts) > 1:
        require_summable(kinds, "reported_after=")
    return delay


def _checked_family(delay: Expr) -> type[families.Family]:
    inner = delay.value if isinstance(delay, Quantity) else delay
    if isinstance(inner, Distribution):
        inner.require_complete("reported_after=")
        if inner.family.is_count or inner.family.cdf is families.Family.cdf:
            raise ValueError(
                f"reported_after= must be a fixed time, a continuous distribution or ss.choice, not {inner}."
            )
    parts = [part for each in (inner.args if isinstance(inner, Distribution) else [inner]) for part in each.walk()]
    if not all(isinstance(part, Number | Par | Quantity | Op | Apply | By | Stack) for part in parts):
        raise ValueError(
            "reported_after= must be a fixed time, a distribution or a sum of them, whose arguments are numbers or "
            f"parameters, and do not change during the run: {_EXAMPLE}."
        )
    lengths = inner.args[0] if isinstance(inner, Distribution) else inner
    lengths = lengths.value if isinstance(lengths, Quantity) else lengths
    if isinstance(lengths, Number | Par) and (value := known_value(lengths.value)) is not None and np.any(value < 0):
        raise ValueError(f"reported_after= cannot be negative, as {value} is: no report comes before its event.")
    return inner.family if isinstance(inner, Distribution) else families.Constant


def reporting_delays(diseases: Iterable[Any]) -> dict[str, Expr]:
    """The delays that the diseases' outcomes declare, by the full name of the result."""
    return {
        f"{disease.name}.{name}": outcome.reported_after
        for disease in diseases
        for name, outcome in disease.outcomes.items()
        if outcome.reported_after is not None
    }
