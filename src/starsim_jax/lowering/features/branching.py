"""Branching processes, in which cases are too few to use up the uninfected.

`without_depletion` rewrites the flows. A population that an expression adds up leaves out the cases. Under agents,
only the cases are agents, each infection spawns one, and the uninfected are real numbers.
"""

import math
from collections.abc import Container, Iterable
from dataclasses import replace

import numpy as np

from ...errors import CapabilityError
from ...model.deliveries import Result, Seeds
from ...model.expressions import ONE, Expr, NonLinearError, Op, linear_terms
from ...model.schedules import On
from ...model.transitions import Count, Event, State, States, Transition
from ...program.agent_nodes import is_personal
from ...program.agent_plan import Exit
from ...program.nodes import total
from ...program.program import EVERYONE, Flow, Program, nodes_in
from ..context import Context
from ..expressions.base_compiler import BaseCompiler
from ..survey.added_dimensions import ResolvedDelivery, owners_of


def without_depletion(context: Context, flows: list[Flow], births_after_events: list[str]) -> list[Flow]:
    """The flows, such that infection takes nobody from the uninfected side, and nobody returns to it."""
    flows = [_without_depletion(context, flow) for flow in flows]
    _refuse_unsupported(context, births_after_events)
    return flows


def _crossing(context: Context, flow: Flow) -> tuple[State, State] | None:
    """A flow's source and destination, if one is uninfected and the other a case."""
    if flow.source in (None, EVERYONE) or flow.dest in (None, EVERYONE):
        return None
    states = context.scenario.diseases[flow.disease_index].states
    source, dest = states[flow.source or 0], states[flow.dest or 0]
    uninfected = context.infections[flow.disease_index].uninfected
    return (source, dest) if (source in uninfected) != (dest in uninfected) else None


def leaves_model(context: Context, flow: Flow) -> bool:
    """Whether a flow would return cases to the uninfected, and so takes them out of the model instead."""
    ends = _crossing(context, flow) if context.scenario.branching else None
    return ends is not None and ends[1] in context.infections[flow.disease_index].uninfected


def _without_depletion(context: Context, flow: Flow) -> Flow:
    if (ends := _crossing(context, flow)) is None:
        return flow
    source, dest = ends
    if leaves_model(context, flow):
        context.remarks.caution(f"in a branching process, those who would return to {dest.name} leave the model")
        return replace(flow, dest=None, shift=())
    if flow.timing == "pulse":
        return flow
    if flow.block is not None or flow.chain is not None:
        raise CapabilityError(f"In a branching process, {flow.event} must be a plain rate, with no p= or stages.")
    return replace(flow, source=None, rate=flow.rate * context.counts(flow.disease_index, [source]), spares_source=True)


def _refuse_unsupported(context: Context, births_after_events: list[str]) -> None:
    scenario = context.scenario
    for resolved in (x for x in context.groups.deliveries if scenario.as_agents and x.delivery.capacity is not None):
        raise CapabilityError(f"A branching process of agents cannot run {resolved.label}, which counts its people.")
    for name in births_after_events:
        raise CapabilityError(f"A branching process has no births after an event, such as {name}.")
    has_ties = any(each.has_ties for each in scenario.networks)
    has_several = len(scenario.diseases) > 1 or scenario.diseases[0].strains
    if scenario.as_agents and (has_ties or has_several or scenario.registers or scenario.n_agents or scenario.code):
        raise CapabilityError(
            "A branching process of agents takes one disease, with no strains, network of ties, register, code or "
            "n_agents=. Use an ss.MixingPool, or solver='gillespie'."
        )
    if context.groups.needs.joint:
        raise CapabilityError("A branching process cannot track diseases jointly. Run each alone.")


# Expressions. The uninfected still count everyone, so a population that added the cases would count those twice.


def _applies(compiler: BaseCompiler) -> bool:
    context = compiler.context
    return bool(context.scenario.branching and context.infections and compiler.slot.role != "value")


def _uninfected(compiler: BaseCompiler, count: Count) -> list[State]:
    context = compiler.context
    owners = (context.disease_index_of(x, compiler.disease_index, compiler.slot, count.owner) for x in count.members)
    return [x for x, owner in zip(count.members, owners, strict=True) if x in context.infections[owner].uninfected]


def counted_states(compiler: BaseCompiler, count: Count) -> Iterable[State]:
    """The states that a count adds up: only the uninfected, if it has both those and cases."""
    return (_applies(compiler) and _uninfected(compiler, count)) or count.members


def arithmetic_without_cases(compiler: BaseCompiler, expr: Op) -> Expr:
    """`expr`, less the cases if it adds up a population or divides by one."""
    if not _applies(compiler):
        return expr
    if (people := _sum_without_cases(compiler, expr, is_divisor=False)) is not expr or expr.symbol != "/":
        return people
    divisor = _sum_without_cases(compiler, expr.right, is_divisor=True)
    return expr if divisor is expr.right else replace(expr, right=divisor)


def _sum_without_cases(compiler: BaseCompiler, expr: Expr, is_divisor: bool) -> Expr:
    """Only a divisor may weigh its terms and still be a population."""
    try:
        terms = linear_terms(expr, Count)
    except NonLinearError:
        return expr
    kept = [(weight, count) for weight, count in terms if count is None or _uninfected(compiler, count)]
    is_population = is_divisor or all(weight is ONE for weight, _ in terms)
    if not is_population or len(kept) == len(terms) or all(count is None for _, count in kept):
        return expr
    first, *rest = (weight if count is None else weight * count for weight, count in kept)
    return sum(rest, first)


def refuse_hidden_population(compiler: BaseCompiler, args: Iterable[Expr]) -> None:
    """Cases cannot be taken out of a sum that a user's function makes of its arguments."""
    is_rate = _applies(compiler) and compiler.slot.role == "rate"
    if is_rate and len({bool(_uninfected(compiler, arg)) for arg in args if isinstance(arg, Count)}) > 1:
        raise CapabilityError(
            f"The function in the {compiler.slot} reads both the uninfected and the cases, so in a branching "
            "process it could add up a population that grows with the cases. Use sim.people.n for the "
            "population, or write the rate as arithmetic on states, outside a function."
        )


def result_without_cases(compiler: BaseCompiler, expr: Expr) -> Expr:
    """A derived result, in which a plain sum of all the uninfected and some cases is the uninfected alone."""
    if not compiler.context.scenario.branching:
        return expr
    uninfected = [
        x for x in compiler.disease.people if x in compiler.context.infections[compiler.disease_index].uninfected
    ]
    try:
        terms = linear_terms(expr, (Count, States))
    except NonLinearError:
        terms = []
    counts = [x for weight, x in terms if weight is ONE and isinstance(x, Count | States)]
    kinds = {(getattr(x, "kind", "n"), getattr(x, "owner", None)) for x in counts}
    members = {state for x in counts for state in x.members}
    if len(counts) == len(terms) and len(kinds) == 1 and set(uninfected) < members and all(x.people for x in members):
        return Count(tuple(uninfected), *kinds.pop())
    return expr.map_children(lambda child: result_without_cases(compiler, child))


# Agents.


def with_cases_as_agents(program: Program, context: Context) -> Program:
    """The program, starting with an agent for each case, and logging who infects whom."""
    if program.agents is None:
        return program
    disease = program.diseases[0]
    cases = (x for state, x in enumerate(disease.initial) if state not in disease.continuous)
    seeds = total(x.sum(range(len(disease.shape))) for x in cases)
    if (number := context.number(seeds)) is None:
        raise ValueError("A branching process of agents cannot start from a traced number of cases.")
    agents = math.floor(float(np.nan_to_num(number).sum()) + 0.5 + 1e-6)
    problem = f"The run starts with {{}} cases, but its agents were made for {agents}. Use sim.new(pars=...)."
    context.require(seeds, problem, agents - 0.5 - 1e-6, agents + 0.5 - 2e-6)
    plan = replace(program.agents, agents=agents, has_log=True)
    return replace(program, agents=plan, checks=tuple(context.checks.values()))


def spawning(exit: Exit, flows: Iterable[Flow], label: str) -> list[Exit]:
    """An infection of the uninfected, whose rate is that of a whole group, as exits that each make a new agent."""
    if not all(flow.spares_source for flow in flows):
        raise CapabilityError(f"In a branching process of agents, every end of {label} must be a case.")
    if is_personal(*nodes_in((exit.rate, *(each.susceptibility for each in exit.contagions)))):
        raise CapabilityError(f"The uninfected of a branching process are not agents. Bin the trait in {label}.")
    imported = [replace(exit, name=f"{exit.name} ", source=None, contagions=())] if exit.rate else []
    return [*imported, replace(exit, rate=None, spawns=True)]


def check_reach(
    context: Context, resolved: ResolvedDelivery, states: list[State], reaching_uninfected: set[Event]
) -> None:
    """Note a delivery to these states that reaches the uninfected, and refuse it if it must know them one by one."""
    product, when = resolved.delivery.product, resolved.delivery.when
    if not (context.scenario.branching and context.scenario.as_agents):
        return
    if not context.infections[0].uninfected & set(states):
        return
    if isinstance(when, On) and not any(_befalls_uninfected(context, x, reaching_uninfected) for x in when.event.parts):
        return
    is_delayed = getattr(product, "result_delay", None) is not None or getattr(product, "is_timed", False)
    if resolved.needs_follow_up or is_delayed:
        _refuse_following_uninfected(f'"{resolved.label}" reaches them, and keeps a time for each person')
    if not isinstance(product, Seeds):
        reaching_uninfected.add(resolved.event)


def check_histories(context: Context, reaching_uninfected: Container[Event]) -> None:
    """A new case is a new agent, who would have forgotten what happened to them before."""
    for event, _ in context.carried.histories if context.scenario.branching else ():
        if _befalls_uninfected(context, event, reaching_uninfected):
            name = owners_of(context.scenario, context.groups.deliveries, event)[0]
            _refuse_following_uninfected(f'.since or .n_times is read of "{name}", which can happen to them')


def _befalls_uninfected(context: Context, event: Event, reaching_uninfected: Container[Event]) -> bool:
    """Whether it can happen to someone who does not thereby become a case."""
    cause = event.delivery if isinstance(event, Result) else event
    if any(resolved.event is cause for resolved in context.groups.deliveries):
        return cause in reaching_uninfected
    if not isinstance(cause, Transition):
        return True
    uninfected = context.infections[0].uninfected
    is_from_them = cause.source in uninfected or not isinstance(cause.source, State)
    return is_from_them and any(dest in uninfected for dest in cause.dests)


def _refuse_following_uninfected(what: str) -> None:
    raise CapabilityError(
        f"The uninfected of a branching process are not agents, so nothing can follow each of them, but {what}. "
        "Keep it to the cases, with who=, or leave out branching=."
    )
