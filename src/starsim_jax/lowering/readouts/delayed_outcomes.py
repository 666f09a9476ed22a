"""Outcomes: counted flows that are weighted, delayed, scaled and perhaps held."""

import functools
import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np

from ...errors import CapabilityError
from ...model import families
from ...model.delay_sums import delays_in
from ...model.expressions import Expr, linear_terms
from ...model.outcomes import outcome
from ...model.transitions import Event
from ...model.units import DAYS_IN
from ...model.varying import TimeSeries
from ...program.agent_plan import AgentDistribution, Report
from ...program.leaves import counter_node, drawn_node, outcome_node
from ...program.nodes import ONE, ZERO, Node, Varies, operation, static, total, walk
from ...program.outcome_timing import is_constant, is_discrete, legendre_terms
from ...program.program import EVERYONE, Check, Delay, Flow, Outcome, Readout
from ...program.thinning import Drawing, Thinning, fraction_of
from ...program.time_leaves import phase_in_step
from ..context import Context
from ..dwell_times.agent_dwells import duration_distribution, refuse_personal
from ..expressions.compiler import Compiler
from ..features import renewal
from ..survey.slots import Slot
from .delay_lengths import Length, lengths_in
from .readout_builder import ReadoutBuilder

# A delay reaches back over the whole run if that has at most this many steps, and otherwise at least this far.
_LAGS = 512
_LOST = 1e-6
# Inner steps are chosen for this extra variance in a count, relative to its mean. Other values may give twice that.
_MOST_EXTRA_VARIANCE = 0.05


def add_outcome(readouts: ReadoutBuilder, compiler: Compiler, name: str) -> None:
    module, scenario = compiler.slot.module, readouts.context.scenario
    is_random = scenario.is_random or scenario.as_agents
    is_drawn = (
        is_random and _is_whole(readouts, compiler, name) and f"{module}.{name}" not in scenario.expected_outcomes
    )
    # Draws are shared with the outcomes that follow. Expected values are not, as a result's may take short cuts.
    others = (_sources(readouts, compiler, other) for other in compiler.disease.outcomes)
    if is_drawn and any(name in sources for sources in others):
        index, scale = _followed(readouts, compiler, name, True), ONE
    else:
        index, scale = _lower(readouts, compiler, name, is_drawn, is_followed=False)
    if is_drawn and scenario.as_agents:
        shape = readouts.context.shape(compiler.disease_index)
        counter, is_level = readouts.counter(drawn_node(index, shape), shape), bool(readouts.reports[index].stays)
        index = len(readouts.outcomes)
        readouts.outcomes.append(Outcome((counter,), shape, is_level=is_level, name=f"{module}.{name}"))
    reported = readouts.outcomes[index]
    node = readouts.reported[module, name] = outcome_node(index, reported.shape) * scale
    readouts.add(Readout(module, name, "state" if reported.is_level else "flow", readouts.axes[module, name], (node,)))


def _weights(compiler: Compiler, name: str, kind: type) -> list[tuple[Expr, Any]]:
    """The transitions that an outcome counts, or else the outcomes that it follows, each with its weight."""
    flows = compiler.at(name, "flows").expr
    assert flows is not None
    return [(weight, member) for weight, member in linear_terms(flows, (Event, outcome)) if isinstance(member, kind)]


def _sources(readouts: ReadoutBuilder, compiler: Compiler, name: str) -> dict[str, Expr]:
    """The outcomes that one follows, by name, each with its share."""
    flows, shares = compiler.at(name, "flows"), dict[str, Expr]()
    for share, member in _weights(compiler, name, outcome):
        module, source = readouts.key(member, flows)
        if module != compiler.slot.module:
            raise ValueError(f"The outcome {name} follows {source}, of {module}. Declare a chain in one disease.")
        shares[source] = shares[source] + share if source in shares else share
    return shares


def _is_whole(readouts: ReadoutBuilder, compiler: Compiler, name: str) -> bool:
    """Whether an outcome is of whole people's events alone."""
    flows = compiler.at(name, "flows")
    counted = [readouts.counted[readouts.key(event, flows)] for _, event in _weights(compiler, name, Event)]
    is_own_whole = not any(
        _is_continuous(readouts.context, readouts.flows[x.data]) for x in walk(counted) if x.op == "flow"
    )
    return is_own_whole and all(_is_whole(readouts, compiler, each) for each in _sources(readouts, compiler, name))


def _followed(readouts: ReadoutBuilder, compiler: Compiler, name: str, is_drawn: bool) -> int:
    key = compiler.slot.module, name, is_drawn
    if key not in readouts.followed:
        readouts.followed[key] = _lower(readouts, compiler, name, is_drawn, is_followed=True)[0]
    return readouts.followed[key]


def _lower(
    readouts: ReadoutBuilder, compiler: Compiler, name: str, is_drawn: bool, is_followed: bool
) -> tuple[int, Node]:
    """Its position among the outcomes, or among the agents' reports if they draw it; and the factor on its result."""
    context, flows, full_name = readouts.context, compiler.at(name, "flows"), f"{compiler.slot.module}.{name}"
    shape, timeline, scenario = context.shape(compiler.disease_index), context.timeline, context.scenario
    assert flows.expr is not None
    # A transition that is named twice has one weight, so that each of its events is drawn once.
    weight_of: dict[Node, Node] = {}
    for weight, event in _weights(compiler, name, Event):
        node, counted = flows.value(weight), readouts.in_groups(readouts.counted[readouts.key(event, flows)], flows)
        context.require_not_negative(node, Slot(compiler.slot.module, name, "weight"))
        weight_of[counted] = weight_of.get(counted, ZERO) + node
    terms = [(weight, counted) for counted, weight in weight_of.items()]
    sources = tuple(
        (_followed(readouts, compiler, source, is_drawn), _share(flows, share, is_drawn and scenario.as_agents))
        for source, share in _sources(readouts, compiler, name).items()
    )
    readouts.axes[compiler.slot.module, name] = readouts.shown(flows, flows.expr)
    if is_drawn and scenario.as_agents:
        return _drawn_by_agents(readouts, compiler, name, terms, sources)
    rate = total(weight * events for weight, events in terms)
    kept = _most_kept([*weight_of.values(), *(share for _, share in sources)]) if is_drawn else ZERO
    delays = _delays(compiler.at(name, "delay"), families.Constant, kept)
    stays = _delays(compiler.at(name, "dur"), families.Exponential, kept)
    factor = ONE
    if delays or stays or sources or is_followed:
        if len(terms) == 1 and not sources and not scenario.is_random and is_constant(terms[0][0]):
            factor, rate = terms[0]
        is_long = timeline.dt * DAYS_IN[timeline.unit] > 1.001
        weights = legendre_terms(phase_in_step(timeline), 8 if is_long else 4, static)
        scale = _scale(compiler.at(name, "scale"), is_averaged=not stays)
    else:
        weights, scale = [compiler.at(name, "scale").given()], ONE
        terms = [(weight * weights[0], events) for weight, events in terms]
    lowered = Outcome(
        tuple(readouts.counter(rate * weight, shape) for weight in weights) if terms else (),
        shape,
        is_level=bool(stays),
        name=full_name,
        weight=factor,
        sources=sources,
        is_followed=is_followed,
        moment_count=len(weights),
    ).with_delays(delays, stays)
    is_sharp = is_followed and delays and all(map(is_discrete, delays))
    if is_sharp and len(values := context.at_bounds(_lengths(delays[-1].args[0], delays[-1].scale))) == 1:
        # A flow that starts within a step is no polynomial there, as the next delay would take it to be.
        context.inner.prefers(context.inner.timeline.start + values[0])
    if is_drawn:
        # As under agents, a scale thins reports again, and multiplies the number in a stay.
        thinning, scale = (ONE, scale) if stays else (scale, ONE)
        lowered = replace(lowered, drawing=_drawing(readouts, lowered, terms, thinning))
    readouts.outcomes.append(lowered)
    return len(readouts.outcomes) - 1, scale


def _share(flows: Compiler, expr: Expr, is_for_agents: bool) -> Node:
    """The share of one outcome that goes on to the next."""
    context, share, slot = flows.context, flows.value(expr), flows.slot._replace(role="weight")
    context.require_not_negative(share, slot)
    refuse_personal(slot, share)
    if share.varies == Varies.WITH_COUNTS or any(x.operation.is_set_in_run for x in walk([share])):
        raise CapabilityError(
            f"The {slot} is a share of another outcome, so it may change in time, but cannot read the run. Put what "
            "does in the weight of the first outcome, or declare the chain as states."
        )
    if is_for_agents and share.varies:
        raise CapabilityError(
            f"The {slot} is a share of another outcome that changes in time, which agents cannot know when they draw "
            "the chain. Declare the chain as states, or use solver='binomial'."
        )
    context.inner.lands_on(_changes_within_steps(context, share))
    return _read_once_a_step(flows, share, expr, is_averaged=True)


def _drawing(readouts: ReadoutBuilder, outcome: Outcome, terms: list[tuple[Node, Node]], scale: Node) -> Drawing:
    def counted(rate: Node) -> Node:
        return counter_node(readouts.counter(rate, outcome.shape), outcome.shape)

    def thinning(weight: Node, events: Node) -> Thinning:
        if is_constant(weight):
            return Thinning.of(counted(events), weight)
        rates = Thinning.of(events, weight)
        return Thinning(counted(rates.certain), counted(rates.chances), counted(rates.squares))

    chances = [*(weight for weight, _ in terms), *(share for _, share in outcome.sources), scale]
    for delay in filter(is_discrete, outcome.delays + outcome.stays):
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


def _drawn_by_agents(
    readouts: ReadoutBuilder,
    compiler: Compiler,
    name: str,
    terms: list[tuple[Node, Node]],
    sources: tuple[tuple[int, Node], ...],
) -> tuple[int, Node]:
    def parts(role: str) -> tuple[AgentDistribution, ...]:
        slot = compiler.at(name, role)
        found = delays_in(slot.expr) if slot.expr else []
        return tuple(duration_distribution(slot, x, is_fixed=role == "delay" or len(found) > 1) for x in found)

    scale, delays, stays = compiler.at(name, "scale").given(), parts("delay"), parts("dur")
    refuse_personal(f"scale of the outcome {name}", scale)
    flows = tuple((x.data, weight) for weight, events in terms for x in walk([events]) if x.op == "flow")
    report = Report(f"{compiler.slot.module}.{name}", flows, sources, delays, stays, ONE if stays else scale)
    readouts.reports.append(report)
    return len(readouts.reports) - 1, scale if stays else ONE


def _scale(compiler: Compiler, is_averaged: bool) -> Node:
    """The factor on a delayed outcome."""
    return _read_once_a_step(compiler, compiler.given(), compiler.expr, is_averaged)


def _changes_within_steps(context: Context, factor: Node) -> np.ndarray:
    changes = [context.number(node.args[0]) for node in walk([factor]) if node.op == "piece"]
    times, timeline = np.concatenate([np.empty(0), *(each for each in changes if each is not None)]), context.timeline
    return np.setdiff1d(times[(times > timeline.start) & (times < timeline.stop)], timeline.declared.points)


def _read_once_a_step(compiler: Compiler, factor: Node, expr: Expr | None, is_averaged: bool) -> Node:
    if is_averaged and not compiler.context.inner.is_allowed and len(_changes_within_steps(compiler.context, factor)):
        raise CapabilityError(
            f"The {compiler.slot} changes between time points, but a delayed outcome is scaled once a step. "
            "Use a dt that puts a time point at each change."
        )
    reason = f"The {compiler.slot} is read once a step, so it has no gradient in the dates of its changes."
    for part in expr.walk() if expr else ():
        if isinstance(part, TimeSeries) and part.step:
            factor = operation("beside", factor, operation("refuse_gradient", compiler.array(part.times), data=reason))
    return factor


def _delays(compiler: Compiler, family: type[families.Family], kept: Node) -> tuple[Delay, ...]:
    """`kept` is the largest share of the events that each draw a length of their own."""
    return tuple(_delay(compiler, length, kept) for length in lengths_in(compiler, family))


def _delay(compiler: Compiler, length: Length, kept: Node) -> Delay:
    (family, names, args, scale, mean, variance), context = length, compiler.context
    timeline = context.timeline
    std = operation("power", variance, static(0.5))
    lengths = _lengths(args[0], scale) if length.is_discrete else None
    _limit_timing_noise(context, lengths, std, kept)
    _require_little_noise(compiler, lengths, std, kept)
    earlier = renewal.steps_before(compiler, Delay(family, names, args, scale, 0), mean, std)
    steps = timeline.steps + earlier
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
    return Delay(family, names, args, scale, lags, earlier=earlier)
