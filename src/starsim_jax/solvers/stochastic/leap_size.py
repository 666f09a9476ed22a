"""How long a leap may be, from the rates as they stand. The limits are what meets the accuracy contract."""

import functools
import math
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ...backend.arrays import Value, share_of
from ...program.dynamics import (
    add_flows,
    amount_in,
    blocks_of,
    by_place,
    disease_change,
    over_stages,
    people_in,
    state_counts,
    sum_of,
)
from ...program.nodes import Environment, Varies, evaluate, slower_parts, tabulate, walk
from ...program.program import Cases, Flow, Program
from ...program.reactions import drawn_flows, reactions_by_kind
from ...program.shapes import ByCompartment, ByGroup, Scalar, StepNumber
from ...program.time_leaves import at_times
from ..base import Counts
from ..between_steps.continuous_counts import continuous_flows, with_continuous
from .feedback import moves_per_person
from .held_values import middles, parts_of_step, varies_smoothly
from .large_steps import A_CERTAINTY, exit_rates

# In one leap: the infections that a case causes, and the total rate out of a compartment times the length.
MOST_INFECTIONS, MOST_TURNOVER = 0.15, 0.3
# Leaps in a fixed infectious period. Nobody recovers within one, so nothing offsets its error in the infections.
_IN_A_DELAY = 24
# A nonlinear exit from a state that infects is right only to first order for the last few people in it.
_TURNOVER_OF_FEW, _FEW = 0.02, 10
# What does not drive an epidemic may shorten a leap by this factor at most. It is then late by half of such a leap.
_MOST_REFINEMENT = 256
# A rate that jumps at some count has no slope there, so the leaps that it may ask of a step are capped.
_MOST_AT_A_THRESHOLD = 2**14
# The share of a step over which a slope is taken.
_MOMENT = 1e-3
# Over a leap, a value in time may be this far off its mean at the middle, and change by this share.
_MIDPOINT_ERROR, _MOST_CHANGE = 5e-4, 0.25


def _largest(rates: Iterable[Value], dt: float) -> Scalar:
    """The largest rate * dt. A certainty is taken at once, and a bad rate is for the draw to find."""
    changes = (jnp.asarray(rate * dt, float) for rate in rates)
    return functools.reduce(jnp.maximum, (jnp.where(x < A_CERTAINTY, x, 0.0).max() for x in changes), jnp.zeros(()))


def _is_nonlinear(flow: Flow) -> bool:
    return flow.rate.varies == Varies.WITH_COUNTS


def _infections_per_case(
    program: Program, cases: Cases, held: Environment, env: Environment, counts: Counts
) -> tuple[ByGroup, Bool[Array, "*groups"]]:
    """By place, the rate at which a case infects, and whether there are any.

    A case that is latent, or about to be imported, may transmit within the leap, and so counts as infectious.
    """
    index = next(node.data[0] for node in walk(cases.carriers) if node.op == "count")
    disease, added = program.diseases[index], tuple(range(program.added))
    arriving = {
        i: x
        for i, x in drawn_flows(program).items()
        if (x.disease_index == index and x.dest in disease.infected and x.source not in disease.infected)
        or not set(cases.carriers).isdisjoint(walk([x.rate]))
    }
    by_group = sum_of(evaluate(carrier.args[0], env) for carrier in cases.carriers)
    infected, people = by_place(program, by_group), people_in(disease, counts[index]).sum(added, keepdims=True)
    one_case = share_of(people, by_place(program, people)) / math.prod(by_group.shape[: program.added])
    by_group += one_case * ((infected < 1) & (amount_in(program, env, arriving) > 0))
    trial = held | state_counts(program, counts) | dict.fromkeys(cases.carriers, by_group)
    add_flows(program, trial, counts)
    nonlinear, cases_now = [i for i, flow in arriving.items() if _is_nonlinear(flow)], jnp.maximum(infected, 1)
    per_case = amount_in(program, trial, nonlinear) / cases_now
    if program.has_continuous_counts:
        # While a reservoir fills, infections are few but gather pace: at the square of the rate of growth.
        moment = _MOMENT * program.timeline.dt
        later = held | state_counts(program, soon := _with_continuous_after(program, env, counts, moment))
        add_flows(program, later, soon)
        rise = (amount_in(program, later, nonlinear) - amount_in(program, env, nonlinear)) / moment
        per_case = jnp.maximum(per_case, jnp.sqrt(abs(rise) / cases_now))
    return per_case, infected >= 1


def _with_continuous_after(program: Program, env: Environment, counts: Counts, moment: float) -> list[ByCompartment]:
    continuous_counts = {}
    for index, disease in enumerate(program.diseases):
        if flows := [program.flows[i] for i in continuous_flows(program, index)]:
            continuous_counts[index] = counts[index] + moment * disease_change(disease, flows, env, counts[index])[0]
    return with_continuous(program, counts, continuous_counts)


def leaps_per_step(program: Program, held: Environment, counts: Counts, stretch: Scalar) -> Scalar:
    """How many leaps a whole step would need, at these counts and the values in time in `held`.

    `stretch` is the share of the step between the jumps of values that come before and after this moment.
    """
    counts, driving, others = lax.stop_gradient(counts), list[Value](), list[Value]()
    env = held | state_counts(program, counts)
    add_flows(program, env, counts)
    for cases in (cases for cases in program.cases if cases.carriers):
        per_case, has_cases = _infections_per_case(program, cases, held, env, counts)
        driving.append(per_case * has_cases / MOST_INFECTIONS)
        others.append(per_case / MOST_INFECTIONS)
    for i, flow in drawn_flows(program).items():
        if flow.source is None and _is_nonlinear(flow) and not flow.infects:
            people = by_place(program, people_in(program.diseases[flow.disease_index], counts[flow.disease_index]))
            others.append(amount_in(program, env, [i]) / jnp.maximum(people, 1) / MOST_INFECTIONS)
    totals = iter(exit_rates(program))
    for index, disease in enumerate(program.diseases):
        nonlinear = reactions_by_kind(program, index, True).exits
        for block, people, reactions in zip(disease.blocks, blocks_of(disease, counts[index]), nonlinear, strict=True):
            people, turnover = over_stages(disease, people), evaluate(next(totals), env) / MOST_TURNOVER
            others.append(turnover * (people > 0) if reactions else turnover)
            if block.state in disease.infectious:
                driving.append(turnover * (people > 0))
                if block.conveyor is not None:
                    others.append(_IN_A_DELAY * (people > 0) / evaluate(block.conveyor.mean, env))
                are_few = (people > 0) & (people < _FEW)
                others += [evaluate(reaction.rate, env) * are_few / _TURNOVER_OF_FEW for reaction in reactions]
        continuous = (program.flows[i] for i in continuous_flows(program, index))
        exits = (flow for flow in continuous if flow.source is not None and flow.timing == "hazard")
        others += [evaluate(flow.rate, env) / MOST_TURNOVER for flow in exits]
    most = _MOST_REFINEMENT * jnp.maximum(_largest(driving, program.timeline.dt), 1 / stretch)
    needed = jnp.minimum(_largest(others, program.timeline.dt), most)
    slopes = moves_per_person(program, held, env, counts, program.timeline.dt / jnp.maximum(needed, 1))
    steepest = _largest(slopes, program.timeline.dt) / MOST_INFECTIONS
    return lax.stop_gradient(jnp.maximum(needed, jnp.minimum(steepest, _MOST_AT_A_THRESHOLD)))


def leaps_to_follow_time(program: Program, env: Environment, step: StepNumber) -> Float[Value, ""]:
    """How many leaps a step needs for the values that change smoothly in it to be read at their middles."""
    smooth = [node for node in slower_parts(program.movers, Varies.WITH_COUNTS) if varies_smoothly([node])]
    if not smooth:
        return np.zeros(())
    parts, needed = parts_of_step(program.timeline), jnp.zeros(())
    for values in tabulate(smooth, env, at_times(program, env, middles(program, step, 1, parts))):
        values = jnp.nan_to_num(share_of(values, abs(values).max(0)).astype(float))
        bending, rising = (abs(jnp.diff(values, order, 0)).max() for order in (2, 1))
        needed = jnp.maximum(
            needed, parts * jnp.maximum(jnp.sqrt(bending / 24 / _MIDPOINT_ERROR), rising / _MOST_CHANGE)
        )
    return lax.stop_gradient(jnp.minimum(needed, 4 * parts))
