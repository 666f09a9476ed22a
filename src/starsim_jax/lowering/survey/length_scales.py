"""How short a Gaussian process's length may be, and so how close its knots must lie."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from ...backend.arrays import known_value
from ...model.distributions import Foreign
from ...model.expressions import Expr, Number
from ...model.parameters import Par
from ...model.timeline import ON_POINT
from ...model.units import Quantity
from ...model.varying import By, Stack

# At a length of so many gaps, the cubics between the knots lack at most 4% of the variance. At twice that, 0.7%.
FEWEST_GAPS = 2
# The share of a prior that may lie below the length for which the knots are spaced.
_TAIL = 0.01
# Knots for a length that is less than the declared one by this factor would multiply the numbers to fit.
_WIDEST_RANGE = 32
# The lengths at which a prior is weighed. They are fixed, so that a fit's own values move no knot.
_GRID = 2.0 ** np.arange(-12, 16, 1 / 16)


def spacing_for(length: Expr, unit: str) -> float:
    """The time between knots that serves a length wherever it may be fitted."""
    declared, low = _least(length, unit, _value), shortest(length, unit, {})
    if not 0 < declared < math.inf:
        raise ValueError(f"length= of ss.gaussian_process must be a positive length of time, not {declared:g}.")
    if low < declared / _WIDEST_RANGE:
        raise ValueError(
            f"length= of ss.gaussian_process starts at {declared:g} {unit}s, but may be fitted as low as "
            f"{max(low, 0):.2g}, which would take very close knots. Give it a lower bound at the quickest change that "
            "the data could show, or give every=, the time between knots."
        )
    every = min(low, declared / 2) / FEWEST_GAPS
    # Knots on time points cost a solver nothing.
    return math.floor(every + ON_POINT) or every


def shortest(length: Expr, unit: str, redeclared: Mapping[Par, Par]) -> float:
    """The least that a length may be, with any of its parameters as they have been `redeclared`."""
    return _least(length, unit, lambda x, own: _lowest(redeclared.get(x, x), own))


def _least(expr: Expr, unit: str, of: Callable[[Any, str], Any]) -> float:
    """The least of an expression's numbers, in `unit`. `of` reads a part's numbers, given the unit that they are in."""
    match expr:
        case Par() | Number():
            own = getattr(expr, "unit", None)
            return float(np.min(of(expr, own.period if own else unit))) * (own.factor(unit) if own else 1.0)
        case Quantity(value, own):
            return _least(value, own.period, of) * own.factor(unit)
        case By(values=value):
            return _least(value, unit, of)
        case Stack(levels):
            return min(_least(each, unit, of) for each in levels)
    raise _no_number()


def _no_number() -> ValueError:
    return ValueError(
        "length= of ss.gaussian_process, or its prior, has no plain number by which to space the knots. Give every=, "
        "at half the shortest length or less."
    )


def _value(part: Par | Number, _: str) -> np.ndarray:
    if (known := known_value(part.value)) is None:
        raise _no_number()
    return known


def _argument(expr: Expr, unit: str) -> Any:
    match expr:
        case Number(value) | Foreign(value):
            return value
    return _least(expr, unit, _value)


def _lowest(par: Par | Number, unit: str) -> Any:
    """The value of a fixed parameter; or the lower bound of a fitted one, or a low quantile of its prior."""
    if not (isinstance(par, Par) and par.is_fitted):
        return _value(par, unit)
    low, high = (np.min(par.bounds[0]), np.max(par.bounds[1])) if par.bounds else (0.0, math.inf)
    if par.prior is None:
        return low
    arguments = {role: _argument(each, unit) for role, each in par.prior.arguments.items()}
    lengths = _GRID[(low <= _GRID) & (high >= _GRID)]
    with jax.ensure_compile_time_eval():
        prior = par.prior.family(**arguments)
        # The prior may differ between groups.
        rank = max(getattr(each, "ndim", 0) for each in (par.value, *arguments.values()))
        logs = np.asarray(prior.logpdf(lengths.reshape(-1, *[1] * rank)))
    masses = np.cumsum(np.nan_to_num(np.exp(logs.T)) * lengths, -1)
    below = int((masses < _TAIL * masses[..., -1:]).sum(-1).min())
    return lengths[below - 1] if below else low
