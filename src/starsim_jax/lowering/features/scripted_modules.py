"""Where Python meets the program: values that it supplies, a disease's own `transmit()`, and seeds drawn by agent."""

from dataclasses import replace

import numpy as np

from ...errors import CapabilityError
from ...model.modules import Analyzer
from ...model.scenario import Scenario
from ...model.transitions import State
from ...program import agent_plan
from ...program.agent_nodes import ORDER, column, equal
from ...program.agent_plan import GONE
from ...program.nodes import ONE, Node, static, total
from ...program.program import Pulse
from ..context import Context
from ..deliveries.pulses import pulse_of
from ..expressions.compiler import Compiler
from ..survey.slots import Slot
from ..transitions.destinations import Destination, entering
from ..transitions.flows import FlowBuilder
from ..transitions.variants import Variant
from ..user_functions.host_callbacks import supplied


def opening_pulse(flows: FlowBuilder, disease_index: int, chances: dict[State, Node]) -> Pulse:
    disease, chance = flows.context.scenario.diseases[disease_index], total(chances.values())
    compiler = Compiler(flows.context, disease_index, Slot(disease.name, "", "init"), standing=disease.states[0])
    shares = {state: ONE if len(chances) == 1 else each.share_of(chance) for state, each in chances.items()}
    ends = [
        end
        for state, share in shares.items()
        for end in entering(compiler, Destination(share, None, state.name), state)
    ]
    pulse = pulse_of(
        flows, disease_index, f"start of {disease.name}", {disease.states[0]: chance}, {disease.states[0]: ends}
    )
    return replace(pulse, is_opening=True)


def transmitted(variant: Variant) -> Node:
    """What a disease's own `transmit()` gives: 1 for each agent that it infects, or the number in each group."""
    compiler = variant.compiler.at(variant.compiler.slot.owner, "transmit")
    if compiler.disease.strains:
        raise CapabilityError(
            f"{compiler.disease.family} has strains, so its transmit() could not say which it passes on."
        )
    return supplied(
        compiler, None, compiler.context.scenario.as_agents, np.zeros(compiler.context.shape(compiler.disease_index))
    )


def transmission_pulses(flows: FlowBuilder) -> list[Pulse]:
    """In compartments, `transmit()` is a move of that many at the start of each step."""
    context, pulses = flows.context, []
    for variant in (each for each in list(flows.variants) if each.is_scripted):
        compiler, name = variant.compiler, variant.label
        if len(variant.ends) > 1 or variant.branch or context.scenario.branching:
            text = f"the transmit() of {compiler.disease.name} is for a transition with several destinations"
            context.require_agents(f"module: {compiler.disease.name}", text, "give its rate as a function")
        if not context.scenario.as_agents:
            context.remarks.approximate(
                f"{name} is taken by transmit() once a step, at its start, so it is first order in dt"
            )
            assert compiler.standing is not None
            ends = {compiler.standing: variant.ends}
            pulse = pulse_of(flows, compiler.disease_index, f"{name}.", {compiler.standing: ONE}, ends, is_counted=True)
            tiers = static(np.zeros((len(compiler.disease.states), *context.shape(compiler.disease_index)), int))
            pulses.append(replace(pulse, limit=transmitted(variant), tiers=tiers, rounding="random"))
    return pulses


def orders_of(context: Context, disease_index: int) -> tuple[tuple[agent_plan.AgentDestination, ...], ...]:
    """For each state, the ends that take an agent to the state in its `ORDER`, or out of the sim."""
    disease, found = context.scenario.diseases[disease_index], []
    for source in disease.states:
        compiler = Compiler(context, disease_index, Slot(disease.name, "", ""), standing=source, reads_agents=True)
        ends = [agent_plan.AgentDestination(equal(ORDER, static(float(GONE))), GONE, None)]
        for index, dest in enumerate(disease.people if source.people else ()):
            for end in entering(compiler, Destination(equal(ORDER, static(float(index))), None, ""), dest):
                ends.append(
                    agent_plan.AgentDestination(end.share, GONE if end.dest is None else end.dest, None, end.shift)
                )
        found.append(tuple(ends))
    return tuple(found)


def scripted_factor(scenario: Scenario, disease_index: int, role: str) -> Node:
    """What code has done to each agent's `rel_sus` or `rel_trans`. Analyzers only read, so they cost nothing here."""
    may_write = any(not isinstance(module, Analyzer) for module in scenario.code)
    return column(f"{scenario.diseases[disease_index].name} {role}", ONE) if may_write else ONE
