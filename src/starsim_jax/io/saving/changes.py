"""What a new run does otherwise than the release that wrote format version 1, for loading to say."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...errors import waiving
from ...inference.fitting import Fit
from ...lowering.inner_steps import accuracy_of
from ...model.bins import Bins
from ...model.conditions import Condition
from ...model.demography import birth
from ...model.expressions import Function
from ...model.mixing import Network
from ...model.partnerships import Partnerships
from ...model.schedules import has_rounds
from ...model.stratifying import refuse_options
from ...model.varying import By, Stack
from ...program.nodes import Varies, slower_parts, walk
from ...sim import Sim
from ...solvers import binomial, gillespie, tau
from ...solvers.solver_choice import named_solver

ENDED = "Its projections are new runs at the values that it found, and it cannot be resumed."
_RT = "Rt is now the mean of each place's own value, weighted by the infected, and not the eigenvalue."
# In the notes on seeds at the start, and on those that `ss.seed` brings in.
_SMALL_SEEDS = ("who are rounded to", "fewer people than an agent")


def differences(work: Any, sims: Sequence[Sim], misread: Sequence[str], known: Sequence[str]) -> tuple[list[str], bool]:
    """A sentence for each change that applies, and whether any alters a run or its comparison with data.

    Args:
        work: What was loaded.
        sims: Its sims.
        misread: The numbers in its tables that had a zero added.
        known: The sentences that its records have already called for.
    """
    in_runs = [*_of_tables(misread), *known, *(line for sim in sims for line in _of_runs(sim))]
    has_places = any(each.is_place for sim in sims for each in sim.lowered.program.dimensions)
    others = [
        *[_RT] * has_places,
        *(f"Rt now raises, since {why}." for sim in sims if (why := sim.lowered.program.hides_Rt)),
        *(line for sim in sims for line in _of_dimensions(sim)),
        *(_of_fit(work, bool(in_runs)) if isinstance(work, Fit) else ()),
    ]
    return list(dict.fromkeys(in_runs + others)), bool(in_runs)


def _of_tables(misread: Sequence[str]) -> Iterator[str]:
    for number in misread[:1]:
        yield (
            f"Its data had been misread: sums under ages= or repeated= gained a zero, so that {number} was taken as "
            f"{number}0. They are now read rightly, but a fit to them, or a run that used them, must be made again."
        )


def _of_dimensions(sim: Sim) -> Iterator[str]:
    """A file holds the dimensions that keywords became, so it runs as it did though its script would now raise."""
    program = sim.lowered.program
    with waiving() as errors:
        refuse_options({each.name: list(each.levels) for each in program.dimensions[program.added :]})
    for error in errors[:1]:
        yield f"A keyword seems to have been taken for a dimension, as it still is here. A script now raises: {error}"


def _of_fit(fit: Fit, has_changed: bool) -> Iterator[str]:
    posterior = fit._found.posterior
    if fit.arguments.only_named:
        yield "A new fit will also fit the likelihood's parameters that have bounds or a prior."
    has_priors = any(each.par.prior for each in posterior.space.unknowns)
    if has_priors and not (posterior.has_likelihood or fit.samples) and fit.arguments.settings.get("priors", True):
        yield "Its priors were ignored, for want of a likelihood, and a new fit raises."
    if has_changed:
        yield ENDED
    if has_changed and "key" in fit._found.outcome.stats and not fit.particles:
        yield "Its draws' keys no longer give the runs that matched the data, so its projections are not conditioned."


def _of_runs(sim: Sim) -> Iterator[str]:
    yield from _of_solver(sim)
    yield from _of_networks(sim)
    yield from _of_stays(sim)
    yield from _of_times(sim)
    yield from _of_deliveries(sim)
    yield from _of_code(sim)
    yield from _of_people(sim)
    yield from _of_chance(sim)


def _of_solver(sim: Sim) -> Iterator[str]:
    scenario, solver = sim.lowered.scenario, named_solver(sim.pars.solver)
    if sim.lowered.program.agents:
        if any(scenario.step_of(each) != "wholestep" for each in scenario.diseases):
            yield (
                "A new run moves agents in continuous time, with no lag from the step, and draws other numbers. Any "
                "chance of 1 along a tie now needs step='wholestep'."
            )
            if getattr(scenario.pregnancy, "fetal_agents", False):
                yield "A new run has each fetus born within a week of its delivery, and not a step after it."
        plan = sim.lowered.program.agents
        if "wholestep" in plan.steps and plan.life:
            yield "A new run draws deaths and transfers from the start of each whole step."
    elif isinstance(solver, tau) or (isinstance(solver, binomial) and solver.substeps is None):
        yield f"A new run by {solver} takes leaps that follow the epidemic, and so grows as fast as the exact process."
    elif isinstance(solver, gillespie) and any(
        each.varies > Varies.NEVER for each in slower_parts(sim.lowered.program.rates, Varies.WITH_COUNTS)
    ):
        yield "A new run by gillespie follows values in time within each step, and lands on their jumps."


def _of_networks(sim: Sim) -> Iterator[str]:
    lowered = sim.lowered
    if lowered.program.agents and any(isinstance(each, Partnerships) for each in lowered.scenario.networks):
        yield "A new run draws partners at random, from a steady start, and keeps their mean number through deaths."
    for target, modifiers in lowered.survey.modified.items():
        on_contacts = (
            each for each in modifiers if each.who is None and (each.networks or isinstance(target, Network))
        )
        if any(_differs_by_group(factor) for each in on_contacts for factor in (each.multiply, each.frac)):
            yield "A new run cuts a network's contacts both ways where its factor differs by group."


def _of_stays(sim: Sim) -> Iterator[str]:
    lowered = sim.lowered
    if -1 in lowered.stages.values():
        yield "A new run takes a dwell time as a mixture of stages, which is closer to it than Erlang stages were."
    if lowered.scenario.cohorts and not lowered.program.agents:
        yield "A new run ages people by cohorts, and not at a constant rate, and applies any p_maternal_death."
    plan = lowered.program.agents
    if plan and any(each.R0 is not None for each in lowered.program.diseases) and any(x.dwell for x in plan.exits):
        yield "A new run takes R0= from each dwell time's own distribution, where other exits race it."
    if (plan or lowered.scenario.cohorts) and lowered.scenario.aging and any(x.R0 for x in lowered.program.diseases):
        yield "A new run takes R0= from cases who leave an age group at its upper age, and not at a constant rate."
    if plan and any(x.progress_rate for x in plan.exits):
        yield "A new run serves the rest of a dwell time at a new pace when its mean changes."


def _of_times(sim: Sim) -> Iterator[str]:
    scenario, program = sim.lowered.scenario, sim.lowered.program.stepped
    if program.has_conveyors:
        yield "A new run has seeds serve all of each fixed delay, and follows it in steps that may be finer than dt."
    elif program.timeline.inner > 1:
        yield "A new run takes several steps within each dt, so that dates and delays keep their own time."
    if accuracy_of(scenario) == "written":
        return
    if program.movements:
        yield "A new run makes a register's moves at their dates, and not at the end of their steps."
    births = [*scenario.demography, *(x for each in scenario.diseases for x in each.events.values())]
    if any(isinstance(each, birth) and has_rounds(each.when) for each in births):
        yield "A new run has each round of births at its time, and not spread over a step."


def _of_deliveries(sim: Sim) -> Iterator[str]:
    scenario, program = sim.lowered.scenario, sim.lowered.program
    if any(each.follows for each in (*program.pulses, *program.stepped.pulses)):
        on_Rt = "" if program.hides_Rt else " Rt includes those deliveries."
        yield f"A new run delivers at each event's own time, and to all who pass through a routine's who=.{on_Rt}"
    if accuracy_of(scenario) != "written" and any(x.capacity and not has_rounds(x.when) for x in scenario.deliveries):
        yield "A new run spreads a capacity, or seeds, per unit time evenly through each step."


def _of_people(sim: Sim) -> Iterator[str]:
    lowered = sim.lowered
    scenario, census = lowered.scenario, lowered.scenario.census
    if census and census.splits:
        yield "Its population had been misread, by each dimension's totals alone. A new run keeps every cell."
    has_own_ages = scenario.people and scenario.people.has_ages
    if scenario.as_agents and census and census.ages and (census.ages.names or not has_own_ages):
        yield "A new run draws agents' ages from the bands of its population's table."
    numbers = (expr for slot, expr in lowered.slots.items() if slot.role == "init_n")
    if lowered.program.dimensions and any(each.holds((Bins, Stack)) for each in numbers):
        yield "A new run shares a number in init_n= between the groups that it covers, and does not give it to each."
    if lowered.groups.needs.unseen:
        yield "A new run tracks its diseases jointly, so that they are in the same people."
    if scenario.branching and any(slot.role == "value" for slot in lowered.slots):
        yield "A new run leaves the cases out of any derived result that adds up a branching process's population."
    if scenario.branching and (plan := lowered.program.agents):
        flows = lowered.program.flows
        if any(x.is_birth and flows[end.flow].is_common for x in plan.exits for end in x.ends if end.flow is not None):
            yield "A new run makes a case of each birth into the first state. Its agents had left those births out."
    if any(each.is_coupled for each in scenario.diseases):
        yield "A new run seeds each strain only in those whom no other protects."


def _of_chance(sim: Sim) -> Iterator[str]:
    program, solver = sim.lowered.program, named_solver(sim.pars.solver)
    if not (program.agents or (solver and solver.is_random)):
        return
    if program.dimensions[program.added :]:
        yield "A new run draws the groups that its seeds are in."
    if any(words in note.text for note in sim._remarks.notes for words in _SMALL_SEEDS):
        yield "A new run starts with at least one of each seed."
    if not program.agents and any(each.drawing for each in program.outcomes):
        yield "A new run draws its outcomes, which were expected values."


def _of_code(sim: Sim) -> Iterator[str]:
    if sim.scenario.snapshot and any(
        each.op in ("piece", "python") for each in walk(sim.lowered.program.stepped.rates)
    ):
        yield "A new run lands on any jumps in your functions of time, and follows plain Python through each step."
    if any(vaccine.fading for vaccine in sim.scenario.vaccines):
        yield "A new run reads a vaccine's waning function more finely than to the half step."


def _differs_by_group(factor: Any) -> bool:
    parts = () if factor is None else factor.walk()
    return any(isinstance(x, By | Bins | Function | Condition) or np.ndim(getattr(x, "value", 0)) for x in parts)
