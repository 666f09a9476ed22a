"""How many inner steps a program needs, by what is in it. Delays and dated things have asked as they were built."""

import functools
import math
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from jaxtyping import Float

from ..model.timeline import ON_POINT
from ..model.units import DAYS_IN
from ..program.growth import fastest_growth, growth_rates
from ..program.nodes import TIME, Node, walk
from ..program.outcome_timing import is_discrete, weighted_flows, with_sources
from ..program.program import EVERYONE, Delay, Program
from ..program.time_leaves import step_index
from .context import Context
from .deliveries.delivery_timing import short_step
from .features import pregnancy
from .inner_steps import STEPS_FOR_HELD, shortest_stay
from .moved_dates import growth_to_allow

# Steps in the shortest infectious stay, where a reservoir changes beside whole people.
_FOR_CONTINUOUS = 8
# Steps in an outcome's delay, where events are put anywhere in a step.
_PER_DELAY = {"tolerance": 64, "contract": 16, "written": 0}
# Steps in that stay, where `until=` watches a count. Between two, a count then passes a level and falls back by under
# 0.5% of it or, by chance, by about 0.12 times its square root.
_FOR_A_PEAK = {"tolerance": 20, "contract": 50}


def inner_steps_for(context: Context, program: Program) -> int:
    """The number of inner steps in each declared step that meets the needs of every part of the program."""
    inner = context.inner
    if not inner.is_allowed:
        return 1
    stay = functools.cache(functools.partial(shortest_stay, program, context.number))
    growth = functools.cache(functools.partial(_fastest_growth, context, program))
    day = 1 / DAYS_IN[context.timeline.unit]
    if program.nodes("python") and inner.accuracy != "tolerance":
        inner.follows(STEPS_FOR_HELD[inner.accuracy])
    if inner.accuracy == "contract" and _has_continuous_change(program):
        inner.follows(_FOR_CONTINUOUS)
    # The scale of an outcome that is drawn thins its reports, and so is no factor of a result.
    weighted = weighted_flows(program) + [
        x.drawing.scale for x in program.outcomes if x.drawing and x.drawing.scale.varies
    ]
    is_delayed = any(outcome.delay or outcome.stay for outcome in program.outcomes)
    if program.until or weighted or is_delayed:
        # What reads the run step by step does so daily, unless the epidemic is slow.
        inner.at_most(stay() / 100 if stay() > 100 * day else day)
    if program.until:
        # An epidemic may be fast though its cases last long, or never end.
        inner.at_most(short_step(context))
        reads = {node.op for node in walk([program.until.reached])}
        if "count" in reads and "counter" not in reads:
            inner.follows(_FOR_A_PEAK[inner.accuracy])
    if is_delayed:
        inner.at_most(stay() / 2)
    for node in walk(weighted):
        if node is TIME:
            inner.at_most(context.timeline.year / 100)
        elif node.op == "piece" and (times := context.number(node.args[0])) is not None:
            inner.lands_on(times)
    for length in _for_outcomes(context, program):
        inner.at_most(length)
    pregnancy.request_steps(context, program)
    # Each further step would also be a slot of every conveyor.
    size = math.inf if program.has_conveyors else program.compartments
    count = inner.count(stay, size, lambda: max(growth(), growth_to_allow(context, program, stay())))
    if count <= context.timeline.inner and (moved := inner.excess_move(context.timeline.inner, stay, growth)):
        context.remarks.approximate(
            f"no affordable step fits all the dates, so some are moved by up to {moved / day:.2g} days"
        )
    return count


def _fastest_growth(context: Context, program: Program) -> float:
    """Transmission that is certain, or that no step could follow, sets no pace."""
    span = context.timeline.start, context.timeline.stop
    rates = (fastest_growth(x, context.number, *span) for x in growth_rates(program.flows, program.diseases))
    return max((x for x in rates if x and x * context.inner.finest < 1), default=0.0)


def _has_continuous_change(program: Program) -> bool:
    flows = (flow for flow in program.flows if flow.timing != "pulse" and not flow.spares_source)
    return any(flow.source != EVERYONE and program.diseases[flow.disease_index].is_continuous(flow) for flow in flows)


def _flows_in(nodes: Iterable[Node]) -> list[int]:
    return [node.data for node in walk(nodes) if node.op == "flow"]


def _jumps_between_points(context: Context, program: Program) -> bool:
    timeline = context.inner.timeline
    step = step_index(context.timeline)
    for times in (node.args[0] for node in walk(program.rates) if node.op == "piece" and node is not step):
        known = context.number(times)
        if times.op != "static" or known is None:
            return True
        steps = np.clip((known - timeline.start) / timeline.dt, 0, timeline.steps)
        if (abs(steps - steps.round()) > ON_POINT).any():
            context.inner.prefers(known)
            return True
    return False


def _moments(
    context: Context, delay: Delay
) -> tuple[Float[np.ndarray, "*groups"], Float[np.ndarray, "*groups"]] | None:
    """A delay's mean and standard deviation, if they are known."""
    scale, *args = map(context.number, (delay.scale, *delay.args))
    if scale is None or any(arg is None for arg in args):
        return None
    with jax.ensure_compile_time_eval():
        dist = delay.family.of(delay.names, args)
        return np.asarray(dist.mean) * scale, np.sqrt(np.asarray(dist.variance)) * scale


def _for_outcomes(context: Context, program: Program) -> Iterator[float]:
    """A delay takes a step's events as a smooth curve, which those of a delivery, or of a rate that jumps, are not."""
    for index, outcome in enumerate(program.outcomes):
        if not (outcome.delay or outcome.stay):
            continue
        counters = (x for each in with_sources(program.outcomes, index) for x in program.outcomes[each].moments[:1])
        flows = [program.flows[each] for each in _flows_in(program.counters[x] for x in counters)]
        is_sudden = any(flow.timing in ("pulse", "release") for flow in flows)
        has_jumps = context.inner.accuracy == "tolerance" and _jumps_between_points(context, program)
        for delay in outcome.delays + outcome.stays if is_sudden or has_jumps else ():
            if (moments := _moments(context, delay)) is None or not moments[0].min() > 0:
                continue
            if is_discrete(delay):
                context.inner.prefers(context.timeline.start + moments[0])
            if is_sudden:
                yield float(moments[0].min()) / _PER_DELAY[context.inner.accuracy]
            if has_jumps and not is_discrete(delay):
                yield float(max(np.minimum(*moments).min(), moments[0].min() / 16)) / 4
