"""What is worked out before any flow is built: the population, each function's expression, and the infections."""

import functools

import numpy as np

from ..model.expressions import Function
from ..model.transitions import require_rate
from ..model.units import time_power
from ..program.nodes import Varies
from .context import TINY, Context
from .expressions.compiler import Compiler
from .features.strains import strain_flows
from .population.group_sizes import read_weights
from .survey.infection_graph import find_infection
from .survey.slots import Slot
from .user_functions.expansion import directions, expand_functions
from .user_functions.function_views import arguments_of

# Unless n_agents= says otherwise, there is an agent for each person, up to this many.
MOST_DEFAULT_AGENTS = 1_000_000


def prepare(context: Context) -> None:
    read_weights(context)
    _read_population(context)
    _read_functions(context)
    _read_infections(context)
    context.groups = strain_flows.tied_to_states(context)


def _read_population(context: Context) -> None:
    compiler = Compiler(context, 0, Slot("", "", "total_pop"))
    assert compiler.expr is not None
    context.total_pop = compiler.array(compiler.expr)
    if context.total_pop.shape or context.total_pop.varies > Varies.NEVER:
        raise ValueError("total_pop must be one number. Give the sizes of groups in stratify=.")
    context.require(context.total_pop, "total_pop is {}. It must be a positive number.", low=TINY)
    context.agents = context.scenario.nodes.size or _default_agents(context)


def _default_agents(context: Context) -> int:
    people = context.number(context.total_pop)
    if people is None and context.scenario.as_agents:
        raise ValueError("The number of agents cannot follow a traced total_pop. Give n_agents=.")
    return 1 if people is None else max(round(min(float(np.nan_to_num(people)), MOST_DEFAULT_AGENTS)), 1)


def _read_functions(context: Context) -> None:
    diseases = context.scenario.diseases
    disease_indices = {disease.name: index for index, disease in enumerate(diseases)}
    homes = {x.module: x.diseases[0] for x in context.groups.deliveries} | disease_indices
    for slot, expr in context.slots.items():
        if any(isinstance(part, Function) and "uids" in arguments_of(part.function, slot) for part in expr.walk()):
            instead = "write it for groups, with sim.people.<dimension>"
            context.require_agents(f"function: {slot}", f"the function in the {slot} takes uids", instead)
    for slot, expr in context.slots.items():
        context.slots[slot] = expand_functions(Compiler(context, homes.get(slot.module, 0), slot), expr)
        # A function's unit is known only now.
        if slot.role in ("rate", "n_contacts"):
            require_rate(context.slots[slot], f"The {slot}")
        elif slot.role in ("dur", "delay", "result_delay") and time_power(context.slots[slot]) < 0:
            raise ValueError(f"The {slot} has a rate where a duration belongs. Give 1 / rate.")


def _read_infections(context: Context) -> None:
    diseases = context.scenario.diseases
    compilers = [Compiler(context, index, Slot(x.name, "", "rate")) for index, x in enumerate(diseases)]
    deliveries = context.scenario.deliveries
    context.infections = tuple(
        find_infection(disease, context.slots, deliveries, functools.partial(directions, compiler))
        for disease, compiler in zip(diseases, compilers, strict=True)
    )
