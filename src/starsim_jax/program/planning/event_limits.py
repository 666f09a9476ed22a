"""What `abm(step='events')` does not take."""

from collections.abc import Iterator

from ...errors import CapabilityError
from ...model.bins import Bins
from ...model.demography import birth
from ...model.histories import Carried
from ...model.mixing import MixingPools, Network
from ...model.transitions import Boundary, outside, stay
from ..agent_plan import AgentPlan
from ..compiling.context import Context
from ..nodes import walk
from ..own import is_personal
from ..program import Course, nodes_in
from ..survey.slots import transitions_of

_WITHIN_A_STEP = "which would change within a step, while the events hold it"


def _of_sim(context: Context) -> Iterator[tuple[object, str]]:
    scenario = context.scenario
    yield scenario.branching, "a branching process, whose agents are made as they are infected"
    yield scenario.mobility, f"movement between places, as it alters who meets whom, {_WITHIN_A_STEP}"
    for split in context.groups.splits:
        name = split.dimension.name
        yield split.states or split.who is not None, f"{name}, a dimension that only some have, {_WITHIN_A_STEP}"
    for event in (*scenario.demography, *(x for disease in scenario.diseases for x in disease.events.values())):
        yield getattr(event, "moves", None), f"the transfer {event.name}, a move between levels, {_WITHIN_A_STEP}"
    for network in scenario.networks:
        has_own = isinstance(network, MixingPools) or network.has_own_beta
        yield has_own, f"{network.name}, a route with transmission of its own, for which no bound is known"


def _of_declaration(context: Context, course: int) -> Iterator[tuple[object, str]]:
    scenario, disease = context.scenario, context.scenario.diseases[course]
    yield disease.strains, "strains, whose courses would have to be taken together"
    yield disease.people != disease.states, f"a state that is not people, {_WITHIN_A_STEP}"
    yield disease.transmits_by_code, "its own transmit(), which is called once a step"
    for slot, expr in context.slots.items():
        is_own = slot.module == disease.name
        yield is_own and expr.holds(Carried), f"the attribute or clock in the {slot}, {_WITHIN_A_STEP}"
        is_life_table = (
            is_own and slot.role == "rate" and slot.owner not in transitions_of(disease) and expr.holds(Bins)
        )
        yield is_life_table, f"the life table in the {slot}; give it to the sim, as ss.Deaths"
    causes = [x.cause for x in (*scenario.demography, *disease.events.values()) if isinstance(x, birth) and x.cause]
    for name, each in transitions_of(disease).items():
        is_birth = isinstance(each.source, Boundary) or any(each in cause.parts for cause in causes)
        yield is_birth, f"births or arrivals by the transition {name}; give them to the sim, as ss.birth(rate=)"
        yield each.move or each.increment, f"the move between levels in {name}, {_WITHIN_A_STEP}"
        yield each.min_stay is not None, f"the minimum stay of {name}; declare it as a state with ss.constant"
        yield stay in each.dests, f"ss.stay in {name}; lower its rate instead"
        yield outside in each.dests, f"migration out of the model in {name}; use ss.dead"
        targets = [(disease.family, name), *(context.slots.get((disease.name, name, "dur")) or each).walk()]  # type: ignore[call-overload]
        is_modified = each.dur is not None and any(target in context.modified for target in targets)
        yield is_modified, f"a modifier on the dwell time of {name}, which agents would have to draw again"
    for target, modifiers in context.modified.items():
        for modifier in modifiers:
            is_on_route = isinstance(target, Network) or modifier.networks
            yield is_on_route, f"{scenario.names[modifier]}, a modifier on a route; modify rel_sus or rel_trans instead"


def _of_plan(context: Context, plan: AgentPlan, course: int) -> Iterator[tuple[object, str]]:
    own, clocks = [x for x in plan.exits if x.course == course], {x.column for x in context.histories.values()}
    clocks |= {x.column for x in context.on_entry.values()} | set(context.attribute_columns.values())
    for exit in own:
        name = exit.name.partition(".")[2]
        yield (
            name in context.infections[course].transitions and not exit.contagions,
            (
                f"{name}, a transmission with no route, whose rate reads counts that change within the step; write "
                "beta * I, with a bare state"
            ),
        )
        yield any(x.course != course for x in exit.contagions), f"{name}, which is caught from another disease"
        yield clocks & set(walk(nodes_in(exit))), f"the attribute or clock that modifies {name}, {_WITHIN_A_STEP}"
        yield is_personal(*(end.share for end in exit.ends)), f"the shares of {name}, which differ between agents"
        betas = [source.beta.own for each in exit.contagions for source in each.sources]
        yield is_personal(*betas), f"a beta that differs between agents, in {name}; put that in rel_trans"


def refuse_beyond_events(context: Context, plan: AgentPlan, courses: tuple[Course, ...]) -> None:
    for course in (index for index, step in enumerate(plan.steps) if step == "events"):
        branches = is_personal(*(block.share for block in courses[course].blocks if block.share))
        limits = (*_of_sim(context), *_of_declaration(context, course), *_of_plan(context, plan, course))
        for _, what in (x for x in (*limits, (branches, "branches whose shares differ between agents")) if x[0]):
            raise CapabilityError(
                f"cannot run {courses[course].family!r} with abm(step='events').\n     It does not take {what}.\n"
                "     Options: use solver='abm' with a small dt, or give that module solver=ss.solvers.abm()."
            )
