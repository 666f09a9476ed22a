"""`ss.Disease`: the declaration, with what can be worked out from it without a run."""

import copy
import functools
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp

from ..backend.arrays import Value, is_traced
from ..backend.devices import refuse_fork
from ..errors import CapabilityError
from ..io.display import Card, Displayed, labelled, listed, printed
from ..model.disease import DiseaseDeclaration
from ..model.people import People
from ..model.scenario import Scenario
from ..model.timeline import Timeline
from ..model.transitions import Transition
from ..program.notes import NeedsAgentsError
from ..program.program import Program
from ..program.reproduction.next_generation import (
    at_start,
    basic_reproduction_number,
    reproduction_number,
    with_declared_R0,
)
from .descriptions.diagram import draw_diagram
from .descriptions.equations import equations
from .pipeline import Lowered, lower

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Disease(DiseaseDeclaration, Displayed):
    """A disease: its transitions, outcomes, derived results and named values.

    Each member is named by its keyword, and is then an attribute, as are the states. `pars.name`, `rel_sus` and
    `rel_trans` are targets for `ss.modify`. It can also be subclassed, with the members as class attributes, and may
    then have the methods of an `ss.Module`. These keywords are options, and not members:

    - `name`: by default, the states' names joined, in lowercase.
    - `init_prev` or `init_n`: a share or a number in the first infectious state, or a dict of them by state.
    - `init`: shares by state, as a dict or `ss.shares(...)`. Everyone else starts in the first state.
    - `R0`: scales transmission to give this basic reproduction number.
    - `rel_sus` and `rel_trans`: factors on catching and on passing on infection, such as `ss.by(age=[...])`.
    - `strains`: their names, or an `ss.Strains`.
    - `solver`: how its agents are moved, if not as the sim's are: `ss.solvers.abm(step=...)`.

    Args:
        *unnamed: Transitions, which take their own names or such as `S_to_I`; states that no transition has; or lists
            of these.
        **named: The options above, and members: transitions; `ss.birth`, `ss.death` and `ss.transfer`; `ss.outcome`;
            `ss.attr` and `ss.update`; expressions of states and flows, which become results; and numbers, which become
            parameters.

    Examples:
        >>> S, I, R = ss.states("S I R")
        >>> sir = ss.Disease(infection=S >> I @ 0.3 * I, recovery=I >> R @ ss.days(10), prevalence=I.frac, init_n=10)
        >>> sir
        Disease(sir: infection, recovery)
    """

    # The sim that this was last put in, whose mixing and unit `R0()` and `equations()` use.
    _scenario: Scenario | None = None

    def _card(self) -> Card:
        members = {"States": self.states, "Outcomes": list(self.outcomes), "Values": list(self.values)}
        members |= {"Strains": self.strains.names if self.strains else ()}
        rows = {
            name: {"from": str(event.source), "to": listed(event.dests)} if isinstance(event, Transition) else {}
            for name, event in self.events.items()
        }
        return Card(f"Disease {self.name}", labelled(members), rows)

    def in_scenario(self, scenario: Scenario) -> Self:
        bound = copy.copy(self)
        bound._scenario = scenario
        return bound

    def _alone(self) -> Scenario:
        people = None if self.is_disease else People()
        splits = people.splits((), set()) if people else ()
        return Scenario((self,), Timeline.build(0, None, None, None), splits=splits, people=people)

    def _lowered(self, needs_compartments: bool = True, may_branch: bool = False) -> tuple[Lowered, list[int]]:
        if not self.states:
            raise CapabilityError(f"{self.name} is written as code, and declares no states.")
        refuse_fork()
        scenario = self._scenario or self._alone()
        diseases = tuple(self if disease.name == self.name else disease for disease in scenario.diseases)
        scenario = replace(scenario, diseases=diseases, branching=scenario.branching and may_branch, until=None)
        scenario = replace(scenario, is_random=False)
        try:
            lowered = lower(scenario)
        except NeedsAgentsError as error:
            if needs_compartments:
                raise CapabilityError(f"{self.name} has no compartmental form: {error.reason.text}.") from None
            lowered = lower(replace(scenario, as_agents=True))
        return lowered, [index for index, each in enumerate(lowered.scenario.diseases) if each.family == self.name]

    def _require_declared(self, what: str) -> None:
        if self.transmits_by_code:
            raise CapabilityError(f"{self.name} transmits by code, which cannot be read for its {what}.")

    def equations(self) -> str:
        """Print the differential equations of one group, with parameters by name.

        Returns:
            The text that it printed.

        Examples:
            >>> text = ss.SIS().equations()
            dS/dt =  I / dur_inf - beta * S * I / N
            dI/dt =  beta * S * I / N - I / dur_inf
        """
        self._require_declared("equations")
        lowered, diseases = self._lowered(may_branch=True)
        return printed(equations(lowered, diseases[0]))

    def diagram(self) -> "Figure":
        """Draw the states, the transitions between them, and what drives infection.

        Returns:
            The Matplotlib figure.

        Examples:
            >>> figure = ss.SEIR().diagram()
        """
        lowered, diseases = self._lowered(needs_compartments=False)
        return draw_diagram(lowered, diseases[0])

    def R0(self) -> Any:
        """Work out the basic reproduction number, from the next-generation matrix.

        It has the mixing of the sim that the disease was last put in, if any, and is before any intervention. With
        strains, it is the largest of theirs.

        Returns:
            The number.

        Examples:
            >>> round(ss.SIR(beta=0.3, dur_inf=10).R0(), 2)
            3.0
        """
        self._require_declared("R0")
        lowered, diseases = self._lowered()
        values = [starting_numbers(lowered.program, index, lowered.values, lowered.constants)[0] for index in diseases]
        value = functools.reduce(jnp.maximum, values)
        if not is_traced(value) and math.isnan(value := float(value)):
            raise ValueError(
                f"R0 is not defined for {self.name}. It needs an infection whose rate is proportional to the number "
                "infectious while they are few, and a way out of every infected state."
            )
        return value


@functools.partial(jax.jit, static_argnums=(0, 1))
def starting_numbers(program: Program, index: int, pars: dict[str, Value], constants: tuple[Value, ...]) -> Value:
    """R0, and the reproduction number at the start."""
    env = with_declared_R0(program, program.bind(pars, constants))
    now = reproduction_number(program, index, at_start(program, dict(env)))
    return basic_reproduction_number(program, index, env), now
