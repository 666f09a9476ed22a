"""Births after an event: each delivery, say, gives children."""

from dataclasses import dataclass

from ...model.demography import birth
from ...program import agent_plan
from ...program.agent_nodes import column
from ...program.agent_plan import AgentBirths, Exit, Stamp
from ...program.nodes import ONE, ZERO, Node, total
from ...program.plan_parts import factor_of
from ...program.program import Flow, GroupBirths
from ..dwell_times.agent_dwells import refuse_personal
from ..expressions.compiler import Compiler
from ..readouts.readout_builder import ReadoutBuilder
from ..survey.slots import Slot
from ..transitions.destinations import Destination, Key, entering, marked
from ..transitions.flows import FlowBuilder
from .mothers import fetal_ages


@dataclass(frozen=True)
class Delivering:
    """A birth's flows in each disease, of which agents have one, and the weights of the groups born into."""

    event: birth
    compiler: Compiler
    flows: dict[int, tuple[int, ...]]
    weights: dict[int, Node]

    @property
    def name(self) -> str:
        return ".".join(self.compiler.slot[:2])


def add_births(flows: FlowBuilder, event: birth, slot: Slot, key: Key) -> Delivering:
    context, scenario, groups = flows.context, flows.context.scenario, flows.context.groups
    assert event.cause is not None
    if len(event.cause.parts) > 1:
        context.require_agents(f"module: {key[1]}", f"{key[1]} follow any of several events", "give a birth for each")
    cause = flows.counted_in[flows.keys_of(event.cause.parts[0])[0]][0]
    home = cause if event.into is None else context.disease_index_of(event.into, cause, slot)
    flows.declare(key, home)
    made, weights = {}, {}
    # Diseases tracked jointly have one array of counts, which stands where their host does.
    joint = groups.needs.joint
    kept = [x for x in range(len(scenario.diseases)) if x not in joint or x == groups.host]
    for disease_index in [home] if scenario.as_agents else [home if {x, home} <= joint else x for x in kept]:
        compiler = Compiler(context, disease_index, slot)
        dest = event.into if disease_index == home and event.into else compiler.disease.states[0]
        ends = entering(compiler, marked(compiler, Destination(ONE, None, dest.name), event, key), dest)
        refuse_personal(f"state that {key[1]} enter", *(end.share for end in ends))
        flow = Flow(disease_index, None, None, ONE, name=".".join(key), timing="pulse")
        made[disease_index] = tuple(flows.add_end(flow, end, disease_index == home) for end in ends)
        everywhere = (
            groups.along(groups.places[0], [1.0] * context.shape(disease_index)[groups.places[0]])
            if groups.places
            else ONE
        )
        weights[disease_index] = flows.spread(disease_index, everywhere, ONE, is_birth=True)
    return Delivering(event, Compiler(context, cause, slot, reads_agents=True), made, weights)


def group_births(readouts: ReadoutBuilder, flows: FlowBuilder, births: Delivering) -> GroupBirths:
    """For compartments."""
    compiler, groups = births.compiler, flows.context.groups
    mothers = total(readouts.reported[key] for key in flows.keys_of(births.event.cause))
    certain = [
        x for x, each in enumerate(groups.dimensions) if each.is_age or x < len(groups.added) or x in groups.tied
    ]
    each = compiler.given() * compiler.at(compiler.slot.owner, "who").who()
    return GroupBirths(
        births.name, mothers, each, tuple(births.weights.values()), tuple(certain), tuple(births.flows.values())
    )


def agent_births(flows: FlowBuilder, births: Delivering) -> AgentBirths:
    """For agents. The number is noted at the event, while the mother is still in the state that it takes her from.

    It adds up over a step, which may be long enough to hold two such events.
    """
    compiler, name = births.compiler, births.name
    ((disease_index, made),) = births.flows.items()
    number, each = column(f"{name} number", ZERO), compiler.given() * compiler.at(compiler.slot.owner, "who").who()
    flows.stamps.append((births.event.cause, Stamp(number, number + each, str(compiler.slot))))
    flows.calls.append((births.event.cause, name))
    flows.stamps += fetal_ages(compiler, births.event)
    ends = tuple(agent_plan.AgentDestination(flows.flows[i].rate, flows.flows[i].dest or 0, i) for i in made)
    return AgentBirths(
        name,
        factor_of(compiler.slot, number),
        Exit(name, disease_index, None, "", ends, is_birth=True),
        births.weights[disease_index],
    )
