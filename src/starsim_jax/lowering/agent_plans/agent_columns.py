"""Gathering the columns that agents keep, and what writes to them."""

from ...errors import CapabilityError
from ...model.transitions import Event
from ...program.agent_nodes import MOTHERS, ORDER
from ...program.agent_plan import AgentColumns, Exit
from ...program.nodes import Node
from ..context import Context
from ..expressions.compiler import Compiler
from ..expressions.history_nodes import attribute, dwell_lengths, entry_time, exact_age, has_ages, history_column
from ..features import branching
from ..survey.slots import Slot
from ..transitions.flows import FlowBuilder


def _for_python(context: Context) -> list[Node]:
    """Nobody knows what code will read, so everything is kept."""
    scenario, compiler = context.scenario, Compiler(context, 0, Slot("", "", ""))
    events: list[Event] = [
        *(x for disease in scenario.diseases for x in disease.declared_events.values()),
        *scenario.demography,
    ]
    events += [x for delivery in scenario.deliveries for x in (delivery, *delivery.results.values())]
    shared = [x for x in events if len({y.family for y in scenario.diseases if y.name_of(x)}) > 1]
    for event in (each for each in events if each not in shared):
        history_column(context, event, "times"), history_column(context, event, "last")
    if has_ages(context):
        exact_age(context)
    entered = [entry_time(context, disease_index) for disease_index in range(len(scenario.diseases))]
    return [ORDER, *entered, *(attribute(compiler, each) for each in context.survey.attributes)]


def agent_columns_of(flows: FlowBuilder, exits: list[Exit], has_mothers: bool) -> AgentColumns:
    context, scenario = flows.context, flows.context.scenario
    columns = [MOTHERS] * (has_mothers or context.carried.has_mothers)
    columns += [each.node for each in context.host_callbacks if each.node.op == "own"]
    if scenario.code or context.host_callbacks or context.by_tie or any(x.has_own_beta for x in scenario.networks):
        columns += _for_python(context)
    if scenario.aging and (
        (scenario.people and scenario.people.has_ages) or (scenario.census and scenario.census.ages)
    ):
        # Agents then leave an age group when their own age says.
        exact_age(context)
    for disease_index, state in context.carried.progressing:
        if not any((x.disease_index, x.source) == (disease_index, state) and x.dwell for x in exits):
            name = scenario.diseases[disease_index].states[state].name
            raise CapabilityError(
                f"{name}.progress needs a dwell time out of {name} that is drawn on entry, with dur=."
            )
    branching.check_histories(context, flows.reaching_uninfected)
    updates = [*flows.updates, *((event, update) for (event, _), update in context.carried.histories.items())]
    timed = {disease_index for disease_index, _ in context.carried.progressing}
    return AgentColumns(
        tuple((flow, update) for cause, update in updates for flow in flows.flows_of(cause)),
        tuple((flow, name) for cause, name in flows.calls for flow in flows.flows_of(cause)),
        tuple((disease_index, state, update) for (disease_index, state, _), update in context.carried.on_entry.items()),
        tuple(columns),
        tuple(dwell_lengths(context, i) if i in timed else None for i in range(len(scenario.diseases))),
        context.carried.age,
    )
