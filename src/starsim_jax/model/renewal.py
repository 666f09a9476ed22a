"""What makes a disease a renewal process: its period, and its generation time as a dwell time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .delay_sums import grows_with_a_draw
from .distributions import choice, constant
from .expressions import Expr, Number, as_expr
from .units import Quantity, in_unit

# Published tables of probabilities are rounded, and often cut short.
_ROUNDING = 0.01


@dataclass(frozen=True)
class RenewalSteps:
    """The option of a disease whose dwell times are whole periods, and whose seeds are an epidemic under way.

    Attributes:
        every: The period.
        depletion: Whether infection uses up the susceptible.
    """

    every: Any
    depletion: bool

    def __post_init__(self) -> None:
        if not 0 < (length := in_unit(self.every, "day", "every= of Renewal")) < np.inf:
            raise ValueError(f"every= of Renewal must be a positive length of time, not {length:g}.")
        if self.depletion not in (True, False):
            raise TypeError(f"depletion= of Renewal is True or False, not {self.depletion!r}.")

    def dwell(self, generation_time: Any) -> Expr:
        """A generation time as a distribution: itself, a fixed time, or one with the chances in a list."""
        given = as_expr(generation_time)
        if isinstance(given, Number) and np.ndim(given.value):
            return self._listed(np.asarray(given.value))
        return given if grows_with_a_draw(given) else constant(given)

    def _listed(self, chances: np.ndarray) -> Expr:
        if chances.ndim > 1 or not (np.all(chances >= 0) and abs(chances.sum() - 1) <= _ROUNDING):
            raise ValueError(
                "A list as generation_time= has the chance of 0, 1, 2, ... days, which must add to 1, not "
                f"{chances.sum():g}, with none below 0. For a time that differs by group, use ss.by."
            )
        if chances[0]:
            raise ValueError(
                f"A list as generation_time= starts at day 0, as in EpiEstim and EpiNow2, and has {chances[0]:g} "
                "there. Nobody infects on the day of their own infection: if your list starts at day 1, put 0 first."
            )
        periods, chances = np.flatnonzero(chances), chances[chances > 0] / chances.sum()
        if isinstance(self.every, Quantity):
            return Quantity(choice(periods * self.every.value.value, chances), self.every.unit)  # type: ignore[attr-defined]
        return choice(periods * float(self.every), chances)
