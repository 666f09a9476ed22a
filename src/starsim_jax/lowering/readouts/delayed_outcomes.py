"""Outcomes: counted flows that are weighted, delayed, scaled and perhaps held."""

import functools
import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import starmap

import numpy as np

from ...errors import CapabilityError
from ...model import families
from ...model.expressions import linear_terms
from ...model.transitions import Event
from ...model.units import DAYS_IN
from ...model.varying import TimeSeries
from ...program.agent_plan import Report
from ...program.leaves import counter_node, drawn_node, outcome_node
from ...program.nodes import ONE, ZERO, Node, Varies, operation, static, total, walk
from ...program.outcome_timing import is_constant, is_discrete, legendre_terms
from ...program.program import EVERYONE, Check, Delay, Flow, Outcome, Readout
from ...program.thinning import Drawing, Thinning, fraction_of
from ...program.time_leaves import phase_in_step
from ..context import TINY, Context
from ..dwell_times.agent_dwells import duration_distribution, refuse_personal
from ..dwell_times.erlang_stages import scaled_distribution
from ..expressions.compiler import Compiler
from ..features import renewal
from ..survey.slots import Slot
from .readout_builder import ReadoutBuilder

# A delay reaches back over the whole run if that has at most this many steps, and otherwise at least this far.
_LAGS = 512
_LOST = 1e-6
# Inner steps are chosen for this extra variance in a count, relative to its mean. Other values may give twice that.
_MOST_EXTRA_VARIANCE = 0.05


def add_outcome(readouts: ReadoutBuilder, compiler: Compiler, name: str) -> None:
    context, flows = readouts.context, compiler.at(name, "flows")
    shape, timeline, scenario = context.shape(compiler.disease_index), context.timeline, context.scenario
    assert flows.expr is not None
    # A transition that is named twice has one weight, so that each of its events is drawn once.
    weight_of: dict[Node, Node] = {}
    for weight, event in linear_terms(flows.expr, Event):
        node, counted = flows.value(weight), readouts.in_groups(readouts.counted[readouts.key(event, flows)], flows)
        context.require_not_negative(node, Slot(compiler.slot.module, name, "weight"))
        weight_of[counted] = weight_of.get(counted, ZERO) + node
    terms = [(weight, counted) for counted, weight in weight_of.items()]
    readouts.axes[compiler.slot.module, name] = readouts.shown(flows, flows.expr)
    events = [readouts.flows[x.data] for x in walk(weight_of) if x.op == "flow"]
    is_whole = not any(_is_continuous(context, flow) for flow in events)
    is_drawn = is_whole and f"{compiler.slot.module}.{name}" not in scenario.expected_outcomes
    if is_drawn and scenario.as_agents:
        _add_drawn(readouts, compiler, name, terms)
        return
    rate = total(weight * events for weight, events in terms)
    kept = _most_kept(weight_of.values()) if is_drawn and scenario.is_random else ZERO
    delay = _delay(compiler.at(name, "delay"), families.Constant, kept)
    stay = _delay(compiler.at(name, "dur"), families.Exponential, kept)
    factor = ONE
    if delay or stay:
        if len(terms) == 1 and not scenario.is_random and is_constant(terms[0][0]):
            factor, rate = terms[0]
        is_long = timeline.dt * DAYS_IN[timeline.unit] > 1.001
        weights = legendre_terms(phase_in_step(timeline), 8 if is_long else 4, static)
        scale = _scale(compiler.at(name, "scale"), is_averaged=stay is None)
    else:
        weights, scale = [compiler.at(name, "scale").given()], ONE
        terms = [(weight * weights[0], events) for weight, events in terms]
    moments = tuple(readouts.counter(rate * weight, shape) for weight in weights)
    outcome = Outcome(moments, shape, delay, stay, stay is not None, weight=factor)
    if is_drawn and scenario.is_random:
        # As under agents, a scale thins reports again, and multiplies the number in a stay.
        thinning, scale = (ONE, scale) if stay else (scale, ONE)
        outcome = replace(outcome, drawing=_drawing(readouts, outcome, terms, thinning))
    _report(readouts, compiler, name, outcome, scale)


def _drawing(readouts: ReadoutBuilder, outcome: Outcome, terms: list[tuple[Node, Node]], scale: Node) -> Drawing:
    def counted(rate: Node) -> Node:
        return counter_node(readouts.counter(rate, outcome.shape), outcome.shape)

    def thinning(weight: Node, events: Node) -> Thinning:
        if is_constant(weight):
            return Thinning.of(counted(events), weight)
        rates = Thinning.of(events, weight)
        return Thinning(counted(rates.certain), counted(rates.chances), counted(rates.squares))

    chances = [*(weight for weight, _ in terms), scale]
    for delay in (each for each in (outcome.delay, outcome.stay) if each and is_discrete(each)):
        lengths, *shares = delay.args
        chances += [_lengths(lengths, delay.scale) / static(readouts.context.timeline.dt), *shares]
    fractions = tuple(fraction_of(chance) for chance in chances if chance.op != "static")
    return Drawing(tuple(starmap(thinning, terms)), scale, fractions)


def _lengths(values: Node, scale: Node) -> Node:
    return values.reshape((math.prod(values.shape), 1)) * scale.reshape((math.prod(scale.shape),))


def _most_kept(weights: Iterable[Node]) -> Node:
    largest = (ONE if weight.varies else operation("largest", weight) for weight in weights)
    return operation("minimum", functools.reduce(functools.partial(operation, "maximum"), largest), ONE)


def _limit_timing_noise(context: Context, lengths: Node | None, std: Node, kept: Node) -> None:
    """A drawn delay gives each event a time within its step afresh, which repeats the noise of their true times.

    That adds up to `kept / 2` to the variance of one step's count, relative to its mean. It adds nothing for fixed
    `lengths` that are whole steps, and little for a delay that is wider than a step.
    """
    inner, steps = context.inner, max(map(float, context.at_bounds(kept)), default=1.0) / 2 / _MOST_EXTRA_VARIANCE
    if not 1 < steps < math.inf:
        return
    values = context.at_bounds(lengths) if lengths else []
    if lengths and len(values) == 1:
        inner.landed.append(lengths)
        inner.lands_on(inner.timeline.start + values[0])
    elif lengths or not (spreads := context.at_bounds(std)) or any(x.min() < inner.timeline.dt / 2 for x in spreads):
        inner.at_most(inner.timeline.dt / steps)


def _require_little_noise(compiler: Compiler, lengths: Node | None, std: Node, kept: Node) -> None:
    """Fail a run whose values add more of that noise than its inner steps were chosen for."""
    context, timeline, most = compiler.context, compiler.context.timeline, 2 * _MOST_EXTRA_VARIANCE
    if kept is ZERO or not context.inner.is_allowed or 0.5 / timeline.inner <= most:
        return
    if lengths:
        part = fraction_of(lengths / static(timeline.dt))
        extra = static(2.0) * part * (ONE - part)
    else:
        extra = static(0.5) * operation("at_least", static(0.499 * timeline.dt), std)
    extra = operation("largest", extra) * kept / static(float(timeline.inner))
    if (declared := context.number(extra)) is None or not np.isfinite(declared):
        return
    problem = (
        f"At these values, the {compiler.slot} is too sharp for the model's steps: it would add a share of {{}} to the "
        "variance of each count. Give the outcome's parameters bounds, or declare the values, with sim.new(pars=...)."
    )
    check = Check(extra, 0.0, 1.001 * max(most, float(declared)), problem)
    context.require(check.value, check.problem, check.low, check.high)
    context.inner.limits.append(check)


def _is_continuous(context: Context, flow: Flow) -> bool:
    """Whether any of a flow is of counts that are not agents."""
    states, continuous = context.scenario.diseases[flow.disease_index].states, context.continuous(flow.disease_index)
    return any(state.people for state in continuous) if flow.state == EVERYONE else states[flow.state] in continuous


def _add_drawn(readouts: ReadoutBuilder, compiler: Compiler, name: str, terms: list[tuple[Node, Node]]) -> None:
    shape, scale = readouts.context.shape(compiler.disease_index), compiler.at(name, "scale").given()
    delay, stay = (
        duration_distribution(slot, slot.expr, is_fixed=slot.slot.role == "delay") if slot.expr else None
        for slot in (compiler.at(name, "delay"), compiler.at(name, "dur"))
    )
    refuse_personal(f"scale of the outcome {name}", scale)
    flows = tuple((x.data, weight) for weight, events in terms for x in walk([events]) if x.op == "flow")
    counter = readouts.counter(drawn_node(len(readouts.reports), shape), shape)
    readouts.reports.append(Report(f"{compiler.slot.module}.{name}", flows, delay, stay, ONE if stay else scale))
    _report(readouts, compiler, name, Outcome((counter,), shape, is_level=stay is not None), scale if stay else ONE)


def _report(readouts: ReadoutBuilder, compiler: Compiler, name: str, reported: Outcome, scale: Node) -> None:
    node = outcome_node(len(readouts.outcomes), reported.shape) * scale
    readouts.outcomes.append(replace(reported, name=f"{compiler.slot.module}.{name}"))
    readouts.reported[compiler.slot.module, name] = node
    axes = readouts.axes[compiler.slot.module, name]
    readouts.add(Readout(compiler.slot.module, name, "state" if reported.is_level else "flow", axes, (node,)))


def _scale(compiler: Compiler, is_averaged: bool) -> Node:
    """The factor on a delayed outcome, which is read once for each step."""
    scale, timeline = compiler.given(), compiler.context.timeline
    changes = [compiler.context.number(node.args[0]) for node in walk([scale]) if node.op == "piece"]
    times = np.concatenate([np.empty(0), *(each for each in changes if each is not None)])
    is_on_points = np.isin(times[(times > timeline.start) & (times < timeline.stop)], timeline.points).all()
    if is_averaged and not is_on_points and not compiler.context.inner.is_allowed:
        raise CapabilityError(
            f"The {compiler.slot} changes between time points, but a delayed outcome is scaled once a step. "
            "Use a dt that puts a time point at each change."
        )
    reason = f"The {compiler.slot} is read once a step, so it has no gradient in the dates of its changes."
    for part in compiler.expr.walk() if compiler.expr else ():
        if isinstance(part, TimeSeries) and part.step:
            scale = operation("beside", scale, operation("refuse_gradient", compiler.array(part.times), data=reason))
    return scale


def _delay(compiler: Compiler, family: type[families.Family], kept: Node) -> Delay | None:
    """`kept` is the largest share of the events that each draw a length of their own."""
    if compiler.expr is None:
        return None
    context, timeline = compiler.context, compiler.context.timeline
    distribution, scale = scaled_distribution(compiler, compiler.expr)
    names: tuple[str, ...] = ("mean",)
    args: tuple[Node, ...] = (scale,)
    mean, variance = scale, ZERO if family is families.Constant else scale * scale
    if distribution is None:
        scale = ONE
    else:
        family, names, args = distribution.family, distribution.names, compiler.arguments(distribution)
        mean = scale * compiler.moment(distribution, "mean")
        variance = scale * scale * compiler.moment(distribution, "variance")
    is_discrete = family in (families.Constant, families.Choice)
    if family.is_count or max(mean.varies, variance.varies) > Varies.NEVER:
        raise ValueError(
            f"The {compiler.slot} must be a fixed time, a continuous distribution or ss.choice, "
            "and cannot change during the run."
        )
    least = "zero or more" if is_discrete else "above zero"
    problem = f"The {compiler.slot} is {{}}. It must be a finite length of time, {least}."
    context.require(args[0] * scale if is_discrete else mean, problem, low=0.0 if is_discrete else TINY)
    std = operation("power", variance, static(0.5))
    lengths = _lengths(args[0], scale) if is_discrete else None
    _limit_timing_noise(context, lengths, std, kept)
    _require_little_noise(compiler, lengths, std, kept)
    steps = timeline.steps + renewal.steps_before(context, compiler.disease_index)
    lags = steps + 1
    reach = [value.max() for value in context.at_bounds(mean + std * static(50.0))]
    if lags > _LAGS and reach and np.isfinite(reach).all():
        lags = min(lags, max(_LAGS, math.ceil(2 * max(reach) / timeline.dt)))
    if lags <= steps:
        last = static((lags - 1) * timeline.dt)
        beyond = operation("beyond", last / scale, *args, data=(family, names), shape=mean.shape)
        problem = (
            f"A share of {{}} of the {compiler.slot} is longer than the {lags - 1} steps that the model was built "
            "for. Give its parameters bounds that cover these values."
        )
        context.require(beyond, problem, low=-_LOST, high=_LOST)
    return Delay(family, names, args, scale, lags)
