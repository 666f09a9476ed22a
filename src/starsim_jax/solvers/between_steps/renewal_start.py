"""The start of a renewal process: its seeds are an epidemic that has been growing steadily."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...backend.arrays import Value, share_of
from ...program.dwell_times.generation_times import ByPeriod, chances_of, growth_per_period
from ...program.dynamics import amount_of, blocks_of, by_place, placed, stacked, state_counts, sum_of
from ...program.leaves import count_node
from ...program.nodes import Environment, Varies, evaluate
from ...program.program import Outcome, PeriodicConveyor, Program
from ...program.shapes import ByCompartment, ByGroup, ByStep
from ..base import BEFORE_START, Solver
from ..stochastic.held_values import at_moment, counted
from ..stochastic.random_solver import sampler_between_steps

# The blocks of a renewal process.
SUSCEPTIBLE, WAITING, INFECTIOUS, REMOVED = range(4)
# Steady growth is taken at a reproduction number within this factor of 1.
_MOST_R = 100.0
# An epidemic that is falling was at most this many times larger, so that long stays hold a finite number.
_MOST_EARLIER = 20.0


class SteadyGrowth(NamedTuple):
    """An epidemic at the start.

    Attributes:
        rate: Its growth rate per period.
        R: Its reproduction number.
        shares: Those of its cases who are infectious, and then those in each later slot of the conveyor.
        seeds: Its cases.
    """

    rate: ByGroup
    R: ByGroup
    shares: ByPeriod
    seeds: ByGroup


def renewals(program: Program) -> dict[int, PeriodicConveyor]:
    """The conveyor of the generation time, by the number of each disease that is a renewal process."""
    found = {i: x.blocks[WAITING].conveyor for i, x in enumerate(program.diseases) if len(x.blocks) > WAITING}
    return {index: conveyor for index, conveyor in found.items() if isinstance(conveyor, PeriodicConveyor)}


def _before_interventions(program: Program, env: Environment) -> Environment:
    leaves = {node: value for node, value in env.items() if node.varies == Varies.NEVER and not node.args}
    return at_moment(program, leaves, 0, 0.0) | {node: jnp.zeros(node.shape) for node in program.nodes("intervention")}


def _infections(program: Program, index: int, env: Environment, counts: list[ByCompartment]) -> dict[int, ByGroup]:
    disease, now = program.diseases[index], env | state_counts(program, counts)
    own = {i: x for i, x in enumerate(program.flows) if x.disease_index == index and x.infects and x.timing == "hazard"}
    return {i: amount_of(disease, x, evaluate(x.rate, now), blocks_of(disease, counts[index])) for i, x in own.items()}


def _at_start(program: Program, env: Environment) -> list[ByCompartment]:
    return [
        placed(each, [env[count_node(index, state, each.shape)] for state in range(len(each.states))], dict(env))
        for index, each in enumerate(program.diseases)
    ]


def steady_growth(program: Program, index: int, env: Environment) -> SteadyGrowth:
    """`env` holds each state's initial count. Each place grows as it would if all had the same share infectious."""
    disease, conveyor, counts = program.diseases[index], renewals(program)[index], _at_start(program, env)
    held, people = _before_interventions(program, env), counts[index].sum(0)

    def caused(own: ByCompartment) -> ByGroup:
        return sum_of(_infections(program, index, held, [*counts[:index], own, *counts[index + 1 :]]).values())

    more = placed(disease, [people if state == INFECTIOUS else None for state in range(len(disease.states))], held)
    rise = jax.jvp(caused, (counts[index],), (more,))[1] * conveyor.steps * program.timeline.dt
    R = jnp.clip(share_of(by_place(program, rise), by_place(program, people)), 1 / _MOST_R, _MOST_R)
    chances, staying = chances_of(jnp.asarray(evaluate(conveyor.leaving, held)))
    rate = growth_per_period(R, chances)
    ages = np.arange(len(chances)).reshape((-1,) + (1,) * len(disease.shape))
    # Those infected in the last period count as 1, and so the infectious as `exp(rate) / R`.
    weights = jnp.where(ages == 0, 1 / R, staying * jnp.exp(jnp.minimum(-rate * ages, 60.0)))
    seeds = sum_of(env[count_node(index, state, disease.shape)] for state in (WAITING, INFECTIOUS))
    return SteadyGrowth(rate, R, weights / weights.sum(0), seeds)


def with_steady_seeds(solver: Solver, program: Program, env: Environment, state: Any) -> Any:
    """A solver's first state, with the seeds of each renewal process spread over their ages of infection."""
    for index in renewals(program):
        disease, blocks = program.diseases[index], blocks_of(program.diseases[index], state.counts[index])
        sampler = sampler_between_steps(solver, state, BEFORE_START, f"{disease.name} ages of infection")
        seeds = blocks[WAITING].sum(0) + blocks[INFECTIOUS].sum(0)
        by_age, none = seeds * steady_growth(program, index, env).shares, jnp.zeros_like(seeds[None])
        if sampler is not None:
            # The infectious are the rest, so that no error of rounding loses anyone.
            later = sampler.rounded("seeds", by_age[1:])
            by_age = jnp.concatenate([seeds[None] - later.sum(0), later])
        blocks[WAITING] = jnp.concatenate([none, by_age[1:], none, none])
        blocks[INFECTIOUS] = jnp.concatenate([by_age[:1], none, none])
        state = state._replace(counts=(*state.counts[:index], stacked(disease, blocks), *state.counts[index + 1 :]))
        if sampler is not None:
            state = state._replace(log_chance=state.log_chance + sampler.log_chance)
    return state


def _reach(program: Program, outcome: Outcome) -> int:
    """How many steps before the start an outcome reports, through any chain."""
    before = max((_reach(program, program.outcomes[source]) for source, _ in outcome.sources), default=0)
    return before + sum(each.earlier for each in outcome.delays + outcome.stays)


def earlier_totals(solver: Solver, program: Program, env: Environment, state: Any) -> tuple[tuple[ByStep, ...], Value]:
    """The counters' totals in the steps before the start, and the log chance of drawing them."""
    steps = max(_reach(program, outcome) for outcome in program.outcomes)
    held, events, log_chance = _before_interventions(program, env), dict[int, ByStep](), jnp.zeros(())
    for index, conveyor in renewals(program).items():
        disease, steady, counts = program.diseases[index], steady_growth(program, index, env), _at_start(program, env)
        infectious = steady.seeds * steady.shares[0]
        blocks = blocks_of(disease, counts[index])
        blocks[WAITING], blocks[INFECTIOUS] = (
            jnp.zeros_like(blocks[i]).at[0].set(x)
            for i, x in ((WAITING, steady.seeds - infectious), (INFECTIOUS, infectious))
        )
        counts[index] = stacked(disease, blocks)
        each_step = {i: x * program.timeline.dt for i, x in _infections(program, index, held, counts).items()}
        for i, flow in enumerate(program.flows):
            if flow.disease_index == index and flow.timing == "release":
                each_step[i] = infectious / conveyor.steps * (jnp.exp(steady.rate) if flow.source == WAITING else 1.0)
        ago = (np.arange(steps - 1, -1, -1) // conveyor.steps + 1).reshape((-1,) + (1,) * len(disease.shape))
        size = jnp.exp(jnp.minimum(-steady.rate * ago, np.log(_MOST_EARLIER)))
        for i, amount in each_step.items():
            events[i], name = amount * size, f"{disease.name} earlier {program.flows[i].name}"
            if (sampler := sampler_between_steps(solver, state, BEFORE_START, name)) is not None:
                # So many trials make a binomial a Poisson.
                trials = lax.stop_gradient(jnp.ceil(1000 * events[i]) + 1000)
                events[i] = sampler.named(name, trials, events[i] / trials)
                log_chance += sampler.log_chance
    now = at_moment(program, held, 0, 0.5) | state_counts(program, state.counts)
    return jax.vmap(lambda each: counted(program, now, each, program.timeline.dt))(events), log_chance
