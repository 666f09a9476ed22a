"""`ss.Disease`: the declaration, with what can be worked out from it without a run."""

import copy
import functools
import math
from dataclasses import replace
from typing import Any, Self

import jax

from ..arrays import Value, is_traced
from ..model.disease import DiseaseDeclaration
from ..model.scenario import Scenario
from ..model.timeline import Timeline
from .equations import equations, printed
from .lowering import Lowered, lower
from .program import Program
from .reproduction import at_start, basic_reproduction_number, reproduction_number, with_declared_R0


class Disease(DiseaseDeclaration):
    """A disease, from transitions, outcomes, derived results and named values, each named by its keyword.

    It can also be subclassed, with the members as class attributes. The other keywords are:

    - `name`: by default, the states' names joined, in lowercase;
    - `init_prev` or `init_n`: a share or a number in the first infectious state, or a dict of them by state;
    - `init`: shares by state, as a dict or `ss.shares(...)`; everyone else starts in the first state;
    - `R0`: scales transmission to give this basic reproduction number;
    - `rel_sus` and `rel_trans`: factors on catching and on passing on infection, such as `ss.by(age=[...])`.
    """

    # The sim that this was last put in, whose mixing and unit `R0()` and `equations()` use.
    _scenario: Scenario | None = None

    def in_scenario(self, scenario: Scenario) -> Self:
        bound = copy.copy(self)
        bound._scenario = scenario
        return bound

    def _lowered(self) -> tuple[Lowered, int]:
        scenario = self._scenario or Scenario((self,), Timeline.build(0, None, None, None))
        index = [disease.name for disease in scenario.diseases].index(self.name)
        return lower(
            replace(scenario, diseases=(*scenario.diseases[:index], self, *scenario.diseases[index + 1 :]))
        ), index

    def equations(self) -> str:
        """Print, and return, the ODE system of one group, with parameters by name."""
        return printed(equations(*self._lowered()))

    def R0(self) -> Any:
        """The basic reproduction number, with the mixing of the sim that the disease was last put in, if any."""
        lowered, index = self._lowered()
        value = starting_numbers(lowered.program, index, lowered.values, lowered.constants)[0]
        if not is_traced(value) and math.isnan(value := float(value)):
            raise ValueError(
                f"R0 is not defined for {self.name}. It needs an infection whose rate is proportional to the number "
                "infectious while they are few, and a way out of every infected state."
            )
        return value


@functools.partial(jax.jit, static_argnums=(0, 1))
def starting_numbers(program: Program, index: int, pars: dict[str, Value], constants: tuple[Value, ...]) -> Value:
    """R0, and the reproduction number at the start."""
    known = with_declared_R0(program, program.bind(pars, constants))
    now = reproduction_number(program, index, at_start(program, dict(known)))
    return basic_reproduction_number(program, index, known), now
