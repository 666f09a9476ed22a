"""Dwell times as conveyors of whole steps: fixed delays, and any distribution under `dwells='exact'`.

`chain_for` makes a dwell time's conveyor, and `exit_flows` the flows off its end. Two passes follow: `for_solvers`
gives the program that is stepped, and `for_reproduction` turns conveyors back into hazards and stages, for R0.
"""

import math
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from ...errors import CapabilityError
from ...model import families
from ...model.distributions import Distribution
from ...model.timeline import ON_POINT
from ...model.units import DAYS_IN
from ...program.dwell_times.masses import MATCHED_STAGE_RATE, MATCHED_STAGES
from ...program.dynamics import acts_on
from ...program.nodes import ONE, ZERO, Node, Varies, operation, static, total, walk
from ...program.notes import NeedsAgentsError, Reason
from ...program.program import (
    EVERYONE,
    Block,
    Check,
    Conveyor,
    Delay,
    DiseaseLayout,
    ErlangChain,
    Flow,
    PeriodicConveyor,
    Program,
)
from ..expressions.compiler import Compiler

# The share of a distribution that may lie beyond the last slot, and the capacity that is left for it to grow into.
_LOST, _SPARE = 1e-6, 1.5
# With more than this share gone in half a step, whole steps say little about a dwell time.
_MOST_AT_ONCE = 0.9
# People arrive and leave anywhere in a step, which adds about a sixth of its square to the variance of a delay. Against
# the delay's own square, that sets the error in the growth rate whatever the rates are, so a sweep of them is safe.
_STEPS_PER_DELAY = {"tolerance": 32, "contract": 12, "written": 1}
_STEPS_PER_SPREAD_DELAY, _FEWEST_STEPS = 16, 6
# A long delay must still follow the waves of those who enter it.
_STEPS_PER_STAY = 4
_MOST_HALVINGS, _FEW = 2, 0.05
# A prior with no bounds is given capacity for this many times less, or more, than the declared length.
_MOST_SHORTENING, _UNBOUNDED = 8, 1e20
# A lower bound above zero is followed down to this many times less, since the cost goes as the square.
_MOST_BOUNDED = 32
_MOST_TRACED = 2048


def chain_for(compiler: Compiler, distribution: Distribution, scale: Node, mean: Node) -> ErlangChain | None:
    """The dwell time's conveyor, or None if it is to be Erlang stages."""
    context, name, family = compiler.context, compiler.slot.owner, distribution.family
    is_fixed = family is families.Constant
    if not is_fixed and (not context.scenario.exact_dwells or family is families.Exponential):
        return None
    if family.cdf is families.Family.cdf:
        context.remarks.caution(f"ss.{family.name} has no distribution function here, so {name} is not taken as it is")
        return None
    dist = Delay(family, distribution.names, compiler.arguments(distribution), scale, 0)
    problem = None
    if max(node.varies for node in (scale, *dist.args)) > Varies.NEVER:
        problem = "changes during the run"
    elif compiler.disease_index in context.groups.needs.joint - {context.groups.host}:
        problem = "is in one of two diseases, tracked jointly, that both have conveyors or reservoirs"
    if problem:
        text = f"the {compiler.slot} is taken in whole steps, but {problem}"
        raise NeedsAgentsError(Reason(f"dwell time: {name}", text, "give it Erlang stages, with stages="))
    chain = (_fixed if is_fixed else _exact)(compiler, dist, mean)
    context.stages[compiler.slot[:2]] = 0 if chain.conveyor else 1
    return chain


def _chain(compiler: Compiler, conveyor: Conveyor) -> ErlangChain:
    return ErlangChain(compiler.slot.owner, conveyor.leaving.shape[0] + 2, ZERO, conveyor=conveyor)


def _by_slot(compiler: Compiler, slots: int, mean: Node) -> tuple[int, ...]:
    return (slots, *(mean.shape or (1,) * compiler.context.groups.rank))


def _ask_for_steps(compiler: Compiler, length: Node, per_delay: float) -> float:
    """Ask for enough inner steps in a dwell time, at its declared length and at the least that a fit may try.

    Returns the shortest length that the present step can follow.
    """
    context, timeline = compiler.context, compiler.context.timeline
    declared, bounded = context.number(length), [float(x.min()) for x in context.at_bounds(length)]
    context.inner.follows(_STEPS_PER_STAY)
    if declared is not None and declared.min() > 0:
        least = min(bounded, default=math.inf)
        least = max(least, declared.min() / (_MOST_BOUNDED if least > 1 / _UNBOUNDED else _MOST_SHORTENING))
        context.inner.at_most(min(declared.min() / per_delay, least / _FEWEST_STEPS))
    elif min(bounded, default=0.0) > 1 / _UNBOUNDED:
        context.inner.at_most(min(bounded) / _FEWEST_STEPS)
    else:
        # The length is traced, so there is a slot for every step of the run.
        day = 1 / DAYS_IN[timeline.unit]
        context.inner.at_most(max(day / _FEWEST_STEPS, (timeline.stop - timeline.start) / _MOST_TRACED))
    shortest = _FEWEST_STEPS * timeline.dt if context.inner.is_allowed else timeline.dt
    # What was declared runs even where the inner steps are as many as there can be.
    return shortest if declared is None else float(np.clip(declared.min(), timeline.dt, shortest))


def _limit(compiler: Compiler, check: Check) -> None:
    compiler.context.require(check.value, check.problem, check.low, check.high)
    compiler.context.inner.limits.append(check)


def _fixed(compiler: Compiler, dist: Delay, mean: Node) -> ErlangChain:
    context, timeline, slot, inner = compiler.context, compiler.context.timeline, compiler.slot, compiler.context.inner
    steps, declared = mean * static(1 / timeline.dt), context.number(mean)
    if declared is not None and 0 < declared.min() < inner.finest * (1 - ON_POINT):
        if declared.max() >= inner.finest * (1 - ON_POINT):
            text = f"the {slot} is taken in whole steps, but is shorter than one in some groups"
            raise NeedsAgentsError(Reason(f"dwell time: {slot.owner}", text, "use a smaller dt"))
        context.remarks.approximate(f"the {slot} is shorter than a step, so it is taken as exponential (mean kept)")
        return ErlangChain(slot.owner, 1, ONE / mean)
    per_delay = _STEPS_PER_DELAY[inner.accuracy]
    # Nothing grows within a pregnancy, and its slots are multiplied by the cohorts of ages.
    low = _ask_for_steps(compiler, mean, per_delay if compiler.disease.is_disease else min(per_delay, _FEWEST_STEPS))
    if declared is not None:
        inner.prefers(timeline.start + declared)
        whole = declared / timeline.dt
        if timeline.inner == inner.most and (abs(whole - whole.round()) > ON_POINT).any():
            context.remarks.approximate(
                f"the {slot} is not a whole number of steps, so it is rounded up for some and down for others "
                "(mean kept)"
            )
    slots = _capacity(compiler, mean, declared)
    high = math.inf if slots > timeline.steps + 1 else slots * timeline.dt
    problem = f"The {slot} is {{}}, but the model was built for {low:g} to {slots * timeline.dt:g} {timeline.unit}s. "
    remedy = "Give it bounds, or " + ("declare a value nearer to this" if inner.is_allowed else "use a smaller dt")
    _limit(compiler, Check(mean, low * (1 - ON_POINT), high, f"{problem}{remedy}."))
    leaving = operation(
        "fixed_leaving", steps, data=(slots, context.groups.rank), shape=_by_slot(compiler, slots, mean)
    )
    return _chain(compiler, Conveyor(leaving, dist, mean))


def _capacity(compiler: Compiler, mean: Node, declared: Float[np.ndarray, "*groups"] | None) -> int:
    """The slots of a fixed delay: for the longest that its bounds allow, and on to the next declared time point."""
    timeline = compiler.context.timeline
    longest = max((float(np.nan_to_num(x).max()) for x in compiler.context.at_bounds(mean)), default=math.inf)
    if timeline.inner > 1 and declared is not None and longest > _UNBOUNDED:
        longest = _MOST_SHORTENING * float(declared.max())
    longest = min(max(longest, timeline.dt), (timeline.steps + 1) * timeline.dt)
    point = (math.floor(longest / timeline.declared.dt + ON_POINT) + 1) * timeline.declared.dt
    return min(math.ceil(min(point, 2 * longest) / timeline.dt - ON_POINT), timeline.steps + 2)


def _exact(compiler: Compiler, dist: Delay, mean: Node) -> ErlangChain:
    context, timeline, slot, data = (
        compiler.context,
        compiler.context.timeline,
        compiler.slot,
        (dist.family, dist.names),
    )
    rank, step = context.groups.rank, static(timeline.dt) / dist.scale
    low, declared = _ask_for_steps(compiler, mean, _STEPS_PER_SPREAD_DELAY), context.number(mean)
    if context.inner.is_allowed and timeline.inner < context.inner.most:
        problem = f"The {slot} has a mean of {{}}, but the model was built for {low:g} {timeline.unit}s or more. "
        _limit(compiler, Check(mean, low * (1 - ON_POINT), math.inf, problem + "Give its parameters bounds."))
    by_group = (ONE if dist.family is families.Choice else total(dist.args)) + mean

    def beyond(steps: np.ndarray) -> Node:
        shape = np.broadcast_shapes(steps.shape, by_group.shape)
        return operation("beyond", static(steps) * step, *dist.args, data=data, shape=shape)

    # Where many stay for far less than the mean, the steps are halved until few are gone within one.
    for length in () if declared is None else declared.min() / _STEPS_PER_SPREAD_DELAY / 2 ** np.arange(_MOST_HALVINGS):
        staying = context.number(beyond(np.array(length / timeline.dt)))
        if staying is not None and staying.min() < 1 - _FEW:
            context.inner.at_most(length / 2)
    tried = np.unique(np.geomspace(1, timeline.steps + 2, 60).round())
    tails = [x.reshape(len(tried), -1).max(1) for x in context.at_bounds(beyond(tried.reshape((-1,) + (1,) * rank)))]
    enough = tried[np.max(tails, 0) <= _LOST] if tails else []
    slots = min(math.ceil(_SPARE * min(enough, default=tried[-1])), timeline.steps + 2)
    if slots <= timeline.steps + 1:
        problem = f"A share of {{}} of the {slot} is longer than the {slots} steps that the model was built for. "
        _limit(
            compiler, Check(beyond(np.array(float(slots))), -_LOST, 10 * _LOST, problem + "Give its parameters bounds.")
        )
    shape = _by_slot(compiler, slots + 1, by_group)
    chances = operation("exact_leaving", step, *dist.args, data=(*data, slots, rank), shape=shape)
    at_once = operation("take", chances, ZERO, data=0)
    problem = f"A share of {{}} of the {slot} is shorter than half a step. Use a smaller dt, or Erlang stages."
    context.require(at_once, problem, -_LOST, _MOST_AT_ONCE)
    leaving = operation("select", chances, data=tuple(range(1, slots + 1)))
    return _chain(compiler, Conveyor(leaving, dist, mean, at_once))


def exit_flows(
    compiler: Compiler, flow: Flow, chain: ErlangChain, factor: Node, others: list[ErlangChain]
) -> tuple[ErlangChain, list[Flow]]:
    """A conveyor's chain as its block holds it, and the flows of those who leave by it.

    `flow` names the exit, `factor` is what modifies it, and `others` are the chains that it races.
    """
    conveyor = chain.conveyor
    assert conveyor is not None
    is_gated = factor.varies or any(x.op == "intervention" for x in walk([factor]))
    if isinstance(conveyor, PeriodicConveyor) and factor is not ONE:
        raise CapabilityError(f"{flow.event} is a step of the renewal equation, so it cannot be modified. Modify Rt.")
    if is_gated or any(other.conveyor for other in others):
        if not compiler.context.is_agent(flow.disease_index, compiler.standing):
            problem = "is modified or timed" if is_gated else "races another such"
            text = f"{flow.name} is taken in whole steps, but {problem}"
            raise NeedsAgentsError(Reason(f"dwell time: {flow.name}", text, "give it Erlang stages, with stages="))
        # For agents, only R0 reads these stages.
        chain = _matched_stages(compiler, conveyor, factor)
        return chain, [replace(flow, rate=chain.stage_rate)]
    per_step = static(1 / compiler.context.timeline.dt)
    flows = [replace(flow, rate=factor * per_step, timing="release")]
    if conveyor.at_once is not None:
        early = operation("hazard_within_step", conveyor.at_once, shape=conveyor.at_once.shape)
        flows.append(replace(flow, rate=factor * early * per_step, timing="early"))
    return replace(chain, stage_rate=ZERO), flows


def _matched_stages(compiler: Compiler, conveyor: Conveyor, factor: Node) -> ErlangChain:
    """For R0, stages entered with weights of either sign, which stand for a dwell time that is modified or raced."""
    dist, rank = conveyor.dist, compiler.context.groups.rank
    shape = (MATCHED_STAGES, *np.broadcast_shapes(conveyor.mean.shape, (1,) * rank))
    data = (dist.family, dist.names, rank)
    weights = operation("matched_weights", conveyor.mean, dist.scale, *dist.args, data=data, shape=shape)
    return ErlangChain(
        compiler.slot.owner, MATCHED_STAGES, factor * static(MATCHED_STAGE_RATE) / conveyor.mean, weights=weights
    )


def for_solvers(program: Program) -> Program:
    """The conveyors that solvers step. Agents draw their own dwell times, so only their reservoirs keep any."""
    if program.agents is not None and program.has_conveyors:
        program = _without_conveyors(program, keeping_continuous=True)
    return _with_lanes(program) if program.has_conveyors else program


def _with_lanes(program: Program) -> Program:
    """A second lane on a fixed delay, for those who enter it at a time point and so must leave it at one.

    Everyone else arrives and leaves somewhere within a step. Seeds, and those whom a delivery moves, arrive at once.
    """
    diseases = list(program.diseases)
    for index, disease in enumerate(diseases):
        flows = [flow for flow in program.flows if flow.disease_index == index]
        entered = {state for state, count in enumerate(disease.initial) if count is not ZERO}
        entered |= {flow.dest for flow in flows if flow.timing == "pulse" and flow.dest is not None}
        fixed = {i for i, x in enumerate(disease.blocks) if x.conveyor and x.conveyor.at_once is None}
        fixed = {i for i in fixed if not isinstance(disease.blocks[i].conveyor, PeriodicConveyor)}
        # Those who start midway through a delay are spread over its first lane.
        fixed = {i for i in fixed if disease.blocks[i].state not in disease.midway}
        for _ in fixed:
            laned = {i for i in fixed if disease.blocks[i].state in entered}
            releases = (x for x in flows if x.timing == "release" and laned.intersection(acts_on(x, disease)))
            entered |= {flow.dest for flow in releases if flow.dest is not None}
        blocks = (_laned(x) if i in fixed and x.state in entered else x for i, x in enumerate(disease.blocks))
        diseases[index] = replace(disease, blocks=tuple(blocks))
    return replace(program, diseases=tuple(diseases))


def _laned(block: Block) -> Block:
    chains = (replace(x, stages=x.stages + x.conveyor.leaving.shape[0]) if x.conveyor else x for x in block.chains)
    return replace(block, chains=tuple(chains))


def for_reproduction(program: Program) -> Program:
    """One hazard stands for a conveyor, unless the infected on it also change group or race a staged dwell time."""
    if not program.has_conveyors:
        return program
    flows, diseases = list(program.flows), []
    for index, disease in enumerate(program.diseases):
        moves = [x for x in flows if x.disease_index == index and x.dest == EVERYONE and x.timing == "hazard"]
        disturbed = {
            block.chains[block.conveyor_axis]
            for position, block in enumerate(disease.blocks)
            if block.conveyor_axis is not None and block.state in disease.infected
            if len(block.chains) > 1 or any(position in acts_on(x, disease) for x in moves)
        }
        stage_rates = dict.fromkeys(disturbed, ZERO)
        for number, flow in enumerate(flows):
            if flow.disease_index != index or flow.chain is None:
                continue
            chain = disease.blocks[acts_on(flow, disease)[0]].chains[flow.chain]
            if chain in disturbed and chain.conveyor and flow.timing == "release":
                rate = flow.rate * static(program.timeline.dt * MATCHED_STAGE_RATE) / chain.conveyor.mean
                flows[number], stage_rates[chain] = replace(flow, rate=rate, timing="hazard"), stage_rates[chain] + rate
        blocks = (
            replace(
                block,
                chains=tuple(_staged(disease, x, stage_rates[x]) if x in stage_rates else x for x in block.chains),
            )
            for block in disease.blocks
        )
        diseases.append(replace(disease, blocks=tuple(blocks)))
    return _without_conveyors(replace(program, diseases=tuple(diseases), flows=tuple(flows)))


def _of_distribution(
    op: str, disease: DiseaseLayout, conveyor: Conveyor, *first: Node, stages: tuple[int, ...] = ()
) -> Node:
    dist, rank = conveyor.dist, len(disease.shape)
    shapes = [x.shape for x in (*first, conveyor.mean)] + [conveyor.leaving.shape[1:], (1,) * rank * len(stages)]
    data, shape = (dist.family, dist.names, rank), stages + np.broadcast_shapes(*shapes)
    return operation(op, *first, conveyor.mean, dist.scale, *dist.args, data=data, shape=shape)


def _staged(disease: DiseaseLayout, chain: ErlangChain, stage_rate: Node) -> ErlangChain:
    assert chain.conveyor is not None
    weights = _of_distribution("matched_weights", disease, chain.conveyor, stages=(MATCHED_STAGES,))
    return ErlangChain(chain.name, MATCHED_STAGES, stage_rate, weights=weights)


def _without_conveyors(program: Program, keeping_continuous: bool = False) -> Program:
    """Each conveyor as the hazard that leaves the same share to its state's other exits, and the same stay."""

    def plain(disease: DiseaseLayout, block: Block) -> Block:
        is_kept = keeping_continuous and block.state in disease.continuous
        return block if is_kept else replace(block, chains=tuple(x for x in block.chains if not x.conveyor))

    flows = list(program.flows)
    for index, flow in enumerate(program.flows):
        disease = program.diseases[flow.disease_index]
        if flow.chain is None or (keeping_continuous and disease.is_continuous(flow)):
            continue
        blocks = acts_on(flow, disease)
        if flow.timing == "release":
            flows[index], *others = (_collapsed(program, flow, block) for block in blocks)
            flows += others
        elif flow.timing == "early":
            flows[index] = replace(flow, rate=ZERO, chain=None, timing="hazard")
        else:
            earlier = disease.blocks[blocks[0]].chains[: flow.chain]
            flows[index] = replace(flow, chain=sum(not chain.conveyor for chain in earlier))
    diseases = tuple(replace(x, blocks=tuple(plain(x, block) for block in x.blocks)) for x in program.diseases)
    return replace(program, diseases=diseases, flows=tuple(flows))


def _collapsed(program: Program, release: Flow, block: int) -> Flow:
    disease = program.diseases[release.disease_index]
    conveyor = disease.blocks[block].chains[release.chain or 0].conveyor
    assert conveyor is not None
    exits = [
        x
        for x in program.flows
        if x.disease_index == release.disease_index and x.timing == "hazard" and x.dest != EVERYONE
    ]
    hazard = total(
        x.rate if x.chain is None else x.rate * static(1 / disease.blocks[block].stages[x.chain])
        for x in exits
        if block in acts_on(x, disease)
    )
    stay = _of_distribution("mean_stay", disease, conveyor, hazard)
    rate = release.rate * static(program.timeline.dt) * (ONE / stay - hazard)
    return replace(
        release,
        rate=rate,
        block=block if len(acts_on(release, disease)) > 1 else release.block,
        chain=None,
        timing="hazard",
    )
