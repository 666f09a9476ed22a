"""Dwell times as Erlang stages, or as a mixture of them where those are too far off, unless they are conveyors."""

import math
from dataclasses import replace

import numpy as np

from ...errors import CapabilityError, refuse, use_of_earlier_work
from ...model import expressions, families
from ...model.delay_sums import delays_in
from ...model.distributions import LOCATIONS, Distribution
from ...model.expressions import Expr, factors, product
from ...model.summed_family import SumOfDelays, require_summable
from ...model.units import Quantity, time_power
from ...program.dwell_times.masses import with_cdf
from ...program.dwell_times.renewal_equation import GROWTH, PEAK
from ...program.nodes import ONE, Node, Varies, static
from ...program.notes import NeedsAgentsError, Reason
from ...program.program import Conveyor, Delay, ErlangChain
from ..context import TINY
from ..expressions.compiler import Compiled, Compiler
from ..features import conveyors, renewal
from ..survey.slots import transitions_of
from .erlang_mixtures import Component, Shape, TooFarError, whole_stages

MOST_STAGES = 1000
# Above this coefficient of variation, much of the mean belongs to a tail that few people reach.
MOST_VARIATION = 3
_STAGES_FOR_R0 = 8
# In `Context.stages`, a mixture.
MIXED = -1


def scaled_distribution(compiler: Compiler, expr: Expr) -> tuple[Distribution | None, Node]:
    """A length of time as a distribution, if it has one, and the factor on it."""
    if not expr.holds(Distribution):
        return None, compiler.value(expr)
    if isinstance(expr, Distribution):
        return _in_own_unit(compiler, expr) if expr.family.is_count and time_power(expr) > 0 else (expr, ONE)
    if isinstance(expr, Quantity):
        distribution, scale = scaled_distribution(compiler, expr.value)
        return distribution, scale * static(expr.unit.factor(compiler.context.timeline.unit))
    if len(delays_in(expr)) > 1:
        raise ValueError(
            f"The {compiler.slot} must be one distribution, and is a sum, which only ss.outcome and a generation time "
            "take. For one stay after another, declare a state for each. For a sum of rates, give rate=."
        )
    parts = factors(expr)
    random = [(part, power) for part, power in parts if part.holds(Distribution)]
    if len(random) > 1 or random[0][0] is expr or random[0][1] < 0:
        raise ValueError(
            f"The {compiler.slot} must be one distribution, or a multiple of one. For one that differs by group, "
            "put ss.by inside it: ss.gamma(mean=ss.by(age=[...]), shape=3)."
        )
    distribution, scale = scaled_distribution(compiler, random[0][0])
    return distribution, scale * compiler.value(product([part for part in parts if part not in random]))


def _in_own_unit(compiler: Compiler, count: Distribution) -> tuple[Distribution, Node]:
    """A count does not stretch with its mean: `ss.poisson(ss.days(5))` is whole days, whatever the sim's unit."""
    mean = count.arguments["mean"]
    units = (getattr(part, "unit", None) for part in mean.walk())
    scales = {unit.factor(compiler.context.timeline.unit) for unit in units if unit and unit.kind == "duration"}
    if len(scales) != 1:
        raise ValueError(
            f"The {compiler.slot} is a count, whose mean has several units. Put one outside: ss.days(ss.poisson(5))."
        )
    factor = static(scales.pop())
    args = count.arguments | {"mean": Compiled(compiler.value(mean) / factor)}
    return replace(count, args=tuple(args.values())), factor


def _summed(compiler: Compiler, parts: list[Expr]) -> Distribution:
    names, args, kinds = list[str](), list[Node](), []
    for position, part in enumerate(parts):
        distribution, scale = scaled_distribution(compiler, part)
        distribution = distribution or Distribution(families.Constant, ("mean",), (Compiled(ONE),))
        problem = f"A part of the {compiler.slot} has a mean of {{}}. It must be a finite length of time, zero or more."
        compiler.context.require(scale * compiler.moment(distribution, "mean"), problem, low=0.0)
        names += SumOfDelays.names_of(position, distribution.family, distribution.names)
        args += [scale, *compiler.arguments(distribution)]
        kinds.append(distribution.family)
    require_summable(kinds, f"the generation time of {compiler.disease.name}")
    return Distribution(SumOfDelays, tuple(names), tuple(map(Compiled, args)))


def lower_dwell(
    compiler: Compiler, expr: Expr, stages: int | None, obstacle: str = "", needs_tails: bool = False
) -> ErlangChain | list[Component]:
    """A dwell time's stages, or those of each component of a mixture. An `obstacle` says why it cannot be a mixture.

    One that `needs_tails` is in a race whose winners Erlang stages would get wrong.
    """
    if "renewal" in compiler.disease.options and len(parts := delays_in(expr)) > 1:
        expr = _summed(compiler, parts)
    distribution, scale = scaled_distribution(compiler, expr)
    mean = scale if distribution is None else scale * compiler.moment(distribution, "mean")
    problem = f"The {compiler.slot} has a mean of {{}}. A dwell time must be a finite, positive length of time."
    compiler.context.require(mean, problem, low=TINY)
    if distribution is not None and "renewal" in compiler.disease.options:
        return renewal.chain_for(compiler, distribution, scale, mean)
    if not stages and (distribution is None or distribution.family is families.Exponential):
        compiler.context.memoryless.add(compiler.slot)
    if distribution is not None and compiler.context.is_agent(compiler.disease_index, compiler.standing):
        return _for_reproduction(compiler, distribution, scale, mean)
    if distribution is None:
        compiler.context.stages[compiler.slot[:2]] = stages or 1
        return ErlangChain(compiler.slot.owner, stages or 1, static(float(stages or 1)) / mean)
    if not stages and (chain := conveyors.chain_for(compiler, distribution, scale, mean)):
        return chain
    ratio = _stage_ratio(compiler, distribution)
    if stages:
        compiler.context.stages[compiler.slot[:2]] = stages
        _report(compiler, distribution, mean, ratio, stages)
        return ErlangChain(compiler.slot.owner, stages, static(float(stages)) / mean)
    return _close_enough(Shape(compiler, distribution, ratio, mean, needs_tails), obstacle)


def _close_enough(shape: Shape, obstacle: str) -> ErlangChain | list[Component]:
    compiler, declared = shape.compiler, shape.declared
    context, slot, name = compiler.context, compiler.slot, compiler.slot.owner
    if shape.ratio.varies > Varies.NEVER:
        raise CapabilityError(f"The shape of the {slot} changes during the run. Fix its number of stages with stages=.")
    if declared is not None and (most := int(shape.stages.max())) > MOST_STAGES:
        raise ValueError(f"The {slot} is so narrow that it would take {most:,} Erlang stages. Set fewer with stages=.")
    if not shape.suits_erlang():
        try:
            mixture = shape.mixture(obstacle)
        except TooFarError as error:
            _require_agents(compiler, f"Erlang stages are too far from the {slot}, and {error}")
        else:
            context.stages[slot[:2]] = MIXED
            _report_mixture(shape)
            return mixture
    context.stages[slot[:2]] = int(shape.stages.max())
    _report(compiler, shape.distribution, shape.mean, shape.ratio, None)
    return shape.erlang(name)


def _require_agents(compiler: Compiler, text: str) -> None:
    instead = "ask for Erlang stages by name, with stages="
    if use_of_earlier_work() is None:
        raise NeedsAgentsError(Reason(f"dwell time: {compiler.slot.owner}", text, instead))
    refuse(CapabilityError(f"{text}. Use solver='abm', or {instead}."))


def _for_reproduction(compiler: Compiler, distribution: Distribution, scale: Node, mean: Node) -> ErlangChain:
    """Agents draw a dwell time as it is. Its chain serves only their R0, in which it matters if exits compete."""
    ratio = (
        None
        if distribution.family is families.Constant
        else compiler.context.number(_stage_ratio(compiler, distribution))
    )
    stages = _STAGES_FOR_R0 if ratio is None else min(int(whole_stages(ratio).max()), _STAGES_FOR_R0)
    dist = Delay(with_cdf(distribution.family), distribution.names, compiler.arguments(distribution), scale, 0)
    is_exact = distribution.family is families.Erlang and ratio is not None and np.all(ratio == stages)
    is_whole = distribution.family is families.Constant or (not is_exact and _shapes_R0(compiler, distribution.family))
    conveyor = Conveyor(ONE, dist, mean) if is_whole else None
    return ErlangChain(compiler.slot.owner, stages, static(float(stages)) / mean, conveyor=conveyor)


def _shapes_R0(compiler: Compiler, family: type[families.Family]) -> bool:
    """Whether R0 needs more of an agent's dwell time than its mean."""
    exits = [each for each in transitions_of(compiler.disease).values() if each.source is compiler.standing]
    if family is families.Exponential:
        return False
    is_cut_short = compiler.context.survey.has_turnover or (
        len(exits) > 1 and any(each.branch is None for each in exits)
    )
    is_infected = compiler.standing in compiler.context.infections[compiler.disease_index].infected
    return is_infected and (is_cut_short or family is families.Normal)


def _stage_ratio(compiler: Compiler, distribution: Distribution) -> Node:
    """mean^2 / variance, without the arguments that only stretch the distribution."""
    if {"shape", "cv"} & set(distribution.names) or distribution.family is families.Exponential:
        args = (expressions.ONE if name in LOCATIONS else arg for name, arg in distribution.arguments.items())
        distribution = replace(distribution, args=tuple(args))
    return compiler.moment(distribution, "stages")


def _inexact(compiler: Compiler, distribution: Distribution) -> Reason:
    name = compiler.slot.owner
    text = f"{name} has a {distribution.family.name} dwell time, which Erlang stages only approximate"
    compiler.context.remarks.inexact.append(reason := Reason(f"dwell time: {name}", text))
    return reason


def _report_mixture(shape: Shape) -> None:
    context, name, reason = shape.compiler.context, shape.compiler.slot.owner, None
    inexact = _inexact(shape.compiler, shape.distribution)
    if shape.declared is not None and shape.declared.min() < MOST_VARIATION**-2:
        why = f"{name} has a dwell time too variable for Erlang stages (coefficient of variation above 3)"
        reason = Reason(inexact.part, why)
        context.remarks.warnings.append(f"{why}. A mixture of them is slow to run, and is rough in the far tail.")
    text = f"{name} has a {shape.distribution.family.name} dwell time, approximated by a mixture of Erlang stages"
    growth, peak = (math.ceil(1000 * shape.error * each) / 10 for each in (GROWTH, PEAK))
    context.remarks.approximate(f"{text} (mean kept; growth rates within {growth:g}%, peaks within {peak:g}%)", reason)


def _report(
    compiler: Compiler, distribution: Distribution, mean_node: Node, ratio_node: Node, given: int | None
) -> None:
    context, name, family = compiler.context, compiler.slot.owner, distribution.family
    mean, ratio = context.number(mean_node), context.number(ratio_node)
    opening = f"{name} has a {family.name} dwell time, approximated by"
    if ratio is None:
        _inexact(compiler, distribution)
        context.remarks.approximate(f"{opening} {given or 1} Erlang stages (mean kept)")
        return
    stages = np.array(given) if given else whole_stages(ratio)
    can_be_exact = issubclass(family, families.Gamma) or (issubclass(family, families.Weibull) and np.all(stages == 1))
    if can_be_exact and np.allclose(ratio, stages, rtol=1e-9):
        return
    text = f"{opening} {_span(stages, 'g')} Erlang stage{'s' if stages.max() > 1 else ''} (mean "
    if mean is None:
        text += "kept)"
    else:
        unit = context.timeline.unit + "s"
        made, asked = (_span(mean / np.sqrt(each), ".3g") for each in (stages, ratio))
        text += f"{_span(mean, 'g')} {unit} kept; std {made} instead of {asked} {unit})"
    if ratio.min() < 1:
        text += "; its extra variance is not represented"
    _inexact(compiler, distribution)
    context.remarks.approximate(text)


def _span(values: np.ndarray, style: str) -> str:
    low, high = format(values.min(), style), format(values.max(), style)
    return low if low == high else f"{low} to {high}"
