"""Mothers and children: births after an event, fetuses, and the ties that carry vertical transmission.

`ss.Pregnancy`, in `public_pregnancy.py`, declares its states and transitions as any disease does. This lowers the rest.
`add_births` adds the flows of births, which `group_births` or `agent_births` then describe to the solver, and
`request_steps` asks for the inner steps that they need. `is_born` keeps fetuses from contacts and deaths, and
`maternal_route` joins them to their mothers. `share_left` is for the agents who start midway through.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...model.conditions import InState, person
from ...model.demography import birth
from ...model.expressions import Expr
from ...model.histories import mother
from ...model.partnerships import MaternalNet
from ...model.transitions import Event
from ...model.units import DAYS_IN
from ...program import agent_plan
from ...program.agent_nodes import NOW, column
from ...program.agent_plan import AgentBirths, ColumnUpdate, ContactRoute, Exit, PartnershipPlan
from ...program.nodes import ONE, ZERO, Node, operation, static, total, walk
from ...program.plan_parts import factor_of
from ...program.program import Flow, GroupBirths, Program
from ..context import Context
from ..dwell_times.agent_dwells import refuse_personal
from ..expressions.compiler import Compiled, Compiler, Mean
from ..expressions.history_nodes import exact_age, partners_column
from ..inner_steps import STEPS_FOR_HELD
from ..survey.slots import Slot
from ..transitions.destinations import Destination, Key, entering, marked
from ..transitions.flow_collector import FlowCollector
from .partner_change import role_of

# Steps in the time between a mother's births, where they are put anywhere in a step.
_STEPS_PER_BIRTH = {"tolerance": 500, "contract": 100, "written": 0}


@dataclass(frozen=True)
class BirthFlows:
    """A birth's flows in each disease, of which agents have one, and the weights of the groups born into."""

    event: birth
    compiler: Compiler
    flows: dict[int, tuple[int, ...]]
    weights: dict[int, Node]

    @property
    def name(self) -> str:
        return ".".join(self.compiler.slot[:2])


def add_births(flows: FlowCollector, event: birth, slot: Slot, key: Key) -> BirthFlows:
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
    return BirthFlows(event, Compiler(context, cause, slot, reads_agents=True), made, weights)


def group_births(flows: FlowCollector, births: BirthFlows, reported: Mapping[Key, Node]) -> GroupBirths:
    """For compartments. `reported` holds the number of each event in a step."""
    compiler, groups = births.compiler, flows.context.groups
    mothers = total(reported[key] for key in flows.keys_of(births.event.cause))
    certain = [
        x for x, each in enumerate(groups.dimensions) if each.is_age or x < len(groups.added) or x in groups.tied
    ]
    each = compiler.given() * compiler.at(compiler.slot.owner, "who").who()
    return GroupBirths(
        births.name, mothers, each, tuple(births.weights.values()), tuple(certain), tuple(births.flows.values())
    )


def agent_births(flows: FlowCollector, births: BirthFlows) -> AgentBirths:
    """For agents. The number is noted at the event, while the mother is still in the state that it takes her from.

    It adds up over a step, which may be long enough to hold two such events.
    """
    compiler, name = births.compiler, births.name
    ((disease_index, made),) = births.flows.items()
    number, each = column(f"{name} number", ZERO), compiler.given() * compiler.at(compiler.slot.owner, "who").who()
    flows.updates.append((births.event.cause, ColumnUpdate(number, number + each, str(compiler.slot))))
    flows.calls.append((births.event.cause, name))
    flows.updates += _fetal_ages(compiler, births.event)
    ends = tuple(agent_plan.AgentDestination(flows.flows[i].rate, flows.flows[i].dest or 0, i) for i in made)
    return AgentBirths(
        name,
        factor_of(compiler.slot, number),
        Exit(name, disease_index, None, "", ends, is_birth=True),
        births.weights[disease_index],
    )


def request_steps(context: Context, program: Program) -> None:
    """Compartments add children at the end of the step in which they are born, so it must be short."""
    inner = context.inner
    for births in program.births:
        inner.at_most(7 * (1 / DAYS_IN[context.timeline.unit]))
        counters = (program.counters[node.data] for node in walk([births.mothers]) if node.op == "counter")
        for flow in (program.flows[node.data] for node in walk(counters) if node.op == "flow"):
            rate = context.number(flow.rate) if flow.timing == "hazard" and flow.chain is None else None
            if rate is not None and 0 < rate.max() < math.inf:
                inner.at_most(1 / float(rate.max()) / _STEPS_PER_BIRTH[inner.accuracy])
            elif flow.timing == "hazard":
                inner.follows(STEPS_FOR_HELD[inner.accuracy])


def share_left(compiler: Compiler, dwell: Expr) -> Node | None:
    """For agents, the factor on a dwell time that some start midway through; or None if nobody does."""
    served, context = compiler.at(str(compiler.standing), "midway"), compiler.context
    if served.expr is None:
        return None
    share, half = served.value(served.expr), ZERO
    if context.scenario.step_of(compiler.disease) == "wholestep":
        # The start is half a step after the middle of the step that seeds count as entering in.
        half = static(context.timeline.dt / 2) / compiler.value(Mean(dwell))
    return operation("where", share, ONE - share + half, ONE)


def _is_unborn(compiler: Compiler) -> Node:
    pregnancy = compiler.context.scenario.pregnancy
    if not (pregnancy and pregnancy.fetal_agents):
        return ZERO
    return replace(compiler, standing=None).value(InState((pregnancy.fetus,), pregnancy.name))


def is_born(compiler: Compiler) -> Node:
    """1 for everyone but the fetuses, who meet nobody and do not die as others do."""
    return ONE - _is_unborn(compiler)


def _fetal_ages(compiler: Compiler, event: Event) -> list[tuple[Event, ColumnUpdate]]:
    """If this birth makes fetuses, what dates each one's birth: when it is due, and then when it happens."""
    context, pregnancy = compiler.context, compiler.context.scenario.pregnancy
    if not (pregnancy and pregnancy.fetal_agents and event is pregnancy.fetuses):
        return []
    exact_age(context)
    gestation = compiler.at("delivery", "dur")
    assert context.carried.age is not None and gestation.expr is not None
    due = NOW + gestation.value(Mean(gestation.expr)) * static(1 / context.timeline.dt)
    return [
        (event, ColumnUpdate(context.carried.age, due, "")),
        (pregnancy.births, ColumnUpdate(context.carried.age, NOW, "")),
    ]


def maternal_route(compiler: Compiler, network: MaternalNet, route: ContactRoute) -> tuple[ContactRoute, Node]:
    """The route along each child's tie to its mother, and a factor that is 1 while that can infect the child."""
    compiler, pregnancy = role_of(compiler, network, "who"), compiler.context.scenario.pregnancy
    if pregnancy is None or (network.stage == "prenatal" and not pregnancy.fetal_agents):
        raise ValueError(
            f"{network.name} needs ss.Pregnancy({'fetal_agents=True' * (pregnancy is not None)}) in the sim."
        )
    unborn, year = _is_unborn(compiler), static(compiler.context.timeline.year)
    is_fed = compiler.value(person.age * Compiled(year) < mother(pregnancy.feeding))
    lasts = unborn if network.stage == "prenatal" else operation("maximum", unborn, is_fed)
    ties = PartnershipPlan(partners_column(network.name), 1.0, factor_of(compiler.slot, lasts))
    factor = ONE - unborn if network.stage == "postnatal" else ONE
    if compiler.context.inner.is_allowed:
        # A tie is cut only at the end of a step, so it must stop transmitting at the delivery, or at weaning.
        factor = ZERO if network.stage == "prenatal" else (ONE - unborn) * is_fed
        if network.stage != "postnatal" and pregnancy.fetal_agents:
            factor += unborn * compiler.value(mother(InState((pregnancy.P,), pregnancy.name)))
    return replace(route, kind="maternal", partnerships=ties), factor
