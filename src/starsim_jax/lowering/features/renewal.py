"""A renewal process: conveyors that move once in each period, and so make the renewal equation exactly."""

import math

import numpy as np

from ...errors import CapabilityError
from ...model import families
from ...model.distributions import Distribution
from ...model.expressions import linear_terms
from ...model.timeline import ON_POINT
from ...model.transitions import States
from ...model.units import in_unit
from ...program.dwell_times.masses import with_cdf
from ...program.nodes import ONE, ZERO, Node, Varies, operation, static, total, walk
from ...program.program import Delay, ErlangChain, PeriodicConveyor
from ..context import Context
from ..expressions.compiler import Compiler

# The share of a generation time that may lie beyond the last slot, as declared and at any other values.
_LOST, _MOST_LOST = 1e-5, 1e-3
# The slots are for this many times the declared length, or with bounds for up to that many.
_SPARE, _MOST_SPARE = 1.25, 2.5
_TRACED_SLOTS, _MOST_SLOTS = 128, 2048
# A delay reports at least so many periods before the start, and as far back as its mean and so many deviations.
_EARLIER, _EARLIER_STDS = 90, 10.0
_TOLERANCE = 0.01
# In units of the mean, the growth rates at which whole steps are compared with a distribution, and the times that
# integrate it. The mean is midway between two, which suits even a fixed time.
_LOG_GAP = 0.08
_RATES, _TIMES = np.geomspace(0.15, 20, 80), np.exp(_LOG_GAP * (np.arange(-100, 60) + 0.5))


def period_of(context: Context, disease_index: int) -> float | None:
    """The period of a disease that is a renewal process."""
    steps = context.scenario.diseases[disease_index].options.get("renewal")
    return None if steps is None else in_unit(steps.every, context.timeline.unit, "every=")


def steps_before(compiler: Compiler, delay: Delay, mean: Node, std: Node) -> int:
    """How many steps before the start a delay reports, if it is of a renewal process."""
    context, reach = compiler.context, mean + std * static(_EARLIER_STDS)
    if (period := period_of(context, compiler.disease_index)) is None:
        return 0
    periods = _EARLIER
    if (declared := context.number(reach)) is not None:
        widest = max(np.nan_to_num(each, nan=np.inf).max() for each in (declared, *context.at_bounds(reach)))
        needed = min(widest, _MOST_SPARE * declared.max()) / period
        periods = math.ceil(np.clip(np.nan_to_num(needed, nan=np.inf), _EARLIER, _MOST_SLOTS))
    steps = periods * max(round(period / context.timeline.dt), 1)
    last, data = static(steps * context.timeline.dt) / delay.scale, (delay.family, delay.names)
    problem = (
        f"A share of {{}} of the {compiler.slot} is longer than the {steps} steps before the start that the model was "
        "built to report. Declare values nearer to these."
    )
    context.require(operation("beyond", last, *delay.args, data=data, shape=mean.shape), problem, -_LOST, _TOLERANCE)
    return steps


def chain_for(compiler: Compiler, distribution: Distribution, scale: Node, mean: Node) -> ErlangChain:
    """The conveyor of the generation time, or that of the one period for which a case is infectious."""
    context, timeline, period = (
        compiler.context,
        compiler.context.timeline,
        period_of(compiler.context, compiler.disease_index),
    )
    assert period is not None
    _refuse_unsupported(compiler)
    context.inner.at_most(period)
    context.inner.lands_on(np.arange(timeline.given_start, timeline.stop, period))
    steps, unit = period / timeline.dt, f"{period:g} {timeline.unit}s"
    problem = f"{compiler.disease.name} takes steps of {unit}, which do not fit dt. Make one a multiple of the other."
    context.require(static(abs(steps - round(steps)) + (steps < 0.5)), problem, high=1e3 * ON_POINT)
    dist = Delay(with_cdf(distribution.family), distribution.names, compiler.arguments(distribution), scale, 0)
    if max(node.varies for node in (scale, *dist.args)) > Varies.NEVER:
        raise CapabilityError(f"The generation time of {compiler.disease.name} cannot change during the run.")
    if compiler.standing in context.infections[compiler.disease_index].infectious:
        problem = f"{compiler.disease.name} was built for steps of {unit}, not {{}}. Declare it again with every=."
        context.require(mean, problem, period * (1 - ON_POINT), period * (1 + ON_POINT))
        leaving = static(np.ones((1,) * (1 + context.groups.rank)))
    else:
        leaving = _leaving(compiler, dist, mean, period)
    context.stages[compiler.slot[:2]] = 0
    conveyor = PeriodicConveyor(leaving, dist, mean, None, max(round(steps), 1))
    return ErlangChain(compiler.slot.owner, leaving.shape[0] + 2, ZERO, conveyor=conveyor)


def _refuse_unsupported(compiler: Compiler) -> None:
    context, disease = compiler.context, compiler.disease
    if context.scenario.as_agents:
        raise CapabilityError(
            f"Agents cannot run {disease.name}, which is a renewal equation. Use solver='ode', 'binomial', 'tau' or "
            "'gillespie'; or, for agents, ss.SEIR with the dwell times that give this generation time."
        )
    if compiler.disease_index in context.groups.needs.joint or disease.strains:
        raise CapabilityError(
            f"{disease.name} is a renewal equation, which has no strains and is not tracked jointly with another "
            "disease. Give each its own Renewal."
        )
    if context.scenario.networks and disease.options["R0"] is None:
        raise ValueError(
            f"The sim's contacts would multiply Rt= of {disease.name}, which would then be no reproduction number. "
            "Give R0= for the level at the start, and Rt= for the change from it, starting at 1."
        )


def _inverse_of_most_R(chances: Node, mean: Node, beyond: Node) -> Node:
    """One over the R above which whole steps miss the growth rate, or 0. At a rate, that is the Laplace transform.

    `mean` is the generation time's, in periods, and `beyond` has its tail at each of `_TIMES`.
    """
    ones = (1,) * len(chances.shape[1:])

    def summed(weights: Node | np.ndarray, values: Node) -> Node:
        weights = weights if isinstance(weights, Node) else static(weights.reshape(weights.shape + ones))
        return (weights * values.reshape((1, *values.shape))).sum([1]).reshape((len(_RATES), *values.shape[1:]))

    def true(factor: float) -> Node:
        scaled = factor * np.outer(_RATES, _TIMES)
        return summed(scaled * np.exp(-scaled) * _LOG_GAP, ONE - beyond)

    powers = -np.outer(_RATES, np.arange(1, chances.shape[0] + 1))
    made = summed(operation("exp", static(powers.reshape(powers.shape + ones)) / mean), chances)
    is_off = operation("at_least", true(1 + _TOLERANCE), made) + operation("at_least", made, true(1 - _TOLERANCE))
    is_first = operation("at_least", static(0.5), summed(np.tri(len(_RATES), k=-1), is_off)) * is_off
    return (is_first * made).sum([0]).reshape(chances.shape[1:])


def _require_close_growth(compiler: Compiler, period: float, inverse_of_most_R: Node) -> None:
    context, rate = compiler.context, compiler.at("infection", "rate")
    assert rate.expr is not None
    R = rate.value(linear_terms(rate.expr, States)[-1][0]) * static(period) * compiler.at("", "R0").given()
    excess = R * inverse_of_most_R
    problem = (
        f"Steps of {period:g} {context.timeline.unit}s miss the growth rate by over 1% for the generation time of "
        f"{compiler.disease.name}: Rt is above their limit by a factor of {{}}. Give a shorter every=, or a list of "
        "chances."
    )
    # Failing single draws would cut a posterior short. A fit checks its estimate instead.
    is_fitted = any(node.op == "par" and context.parameters[node.data].is_fitted for node in walk([excess]))
    context.require(excess, problem, -math.inf, 1.0, in_runs=not is_fitted)


def _leaving(compiler: Compiler, dist: Delay, mean: Node, period: float) -> Node:
    context, rank = compiler.context, compiler.context.groups.rank
    what, length = f"generation time of {compiler.disease.name}", static(period) / dist.scale
    by_group = np.broadcast_shapes(mean.shape, () if dist.family is families.Choice else total(dist.args).shape)
    groups = np.broadcast_shapes(by_group, (1,) * rank)

    def beyond(times: np.ndarray, unit: Node = length) -> Node:
        shape = np.broadcast_shapes(times.shape, groups)
        return operation("beyond", static(times) * unit, *dist.args, data=(dist.family, dist.names), shape=shape)

    tried = np.unique(np.geomspace(2, _MOST_SLOTS, 100).round())
    tails = beyond(tried.reshape((-1,) + (1,) * rank) * (1 + ON_POINT))

    def reach(shares: np.ndarray) -> float:
        return min(tried[shares.reshape(len(tried), -1).max(1) <= _LOST], default=_MOST_SLOTS)

    slots = _TRACED_SLOTS
    if (declared := context.number(tails)) is not None:
        spare = _SPARE if any(node.op == "par" for node in walk([tails])) else 1.0
        needed = max([spare * reach(declared), *map(reach, context.at_bounds(tails))])
        slots = min(math.ceil(min(needed, _MOST_SPARE * reach(declared))), _MOST_SLOTS)
    problem = f"A share of {{}} of the {what} is longer than the {slots} steps that the model was built for. "
    remedy = "Declare values nearer to these, or a longer every=."
    context.require(beyond(np.array(slots * (1 + ON_POINT))), problem + remedy, -_LOST, _MOST_LOST)
    data = (dist.family, dist.names, slots, rank)
    chances = operation("chances_by_period", length, *dist.args, data=data, shape=(slots, *groups))
    problem = f"Too much of the {what} is shorter than a step of {period:g} {context.timeline.unit}s. "
    second = operation("take", chances, ZERO, data=1, shape=groups)
    context.require(second, problem + "Give a shorter every=.", low=-_LOST)
    lags = static(period * np.arange(1.0, slots + 1).reshape((-1,) + (1,) * rank))
    made = operation("sum", chances * lags, data=(0,)).reshape(groups)
    problem = f"In whole steps, the {what} has {{}} times its mean, as it is too narrow or may be negative. "
    context.require(made / mean, problem + "Give a fixed time, a list, or a shorter every=.", 0.99, 1.01)
    if dist.family is not families.Choice and not dist.family.is_count:
        tails = beyond(_TIMES.reshape((-1,) + (1,) * rank), mean / dist.scale)
        _require_close_growth(compiler, period, _inverse_of_most_R(chances, mean / static(period), tails))
    if dist.family not in (families.Constant, families.Choice):
        context.remarks.approximate(
            f"the {what} is taken in whole steps of {period:g} {context.timeline.unit}s (mean kept)"
        )
    return operation("leaving_by_period", chances, shape=chances.shape)
