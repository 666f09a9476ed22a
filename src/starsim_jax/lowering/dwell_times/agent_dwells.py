"""Distributions that agents draw from: dwell times, delays and traits."""

from ...errors import CapabilityError
from ...model.expressions import Expr
from ...program.agent_nodes import is_personal
from ...program.agent_plan import AgentDistribution
from ...program.nodes import ONE, Node, static
from ...program.plan_parts import family_distribution
from ..expressions.compiler import Compiler
from ..survey.slots import Slot
from .erlang_stages import scaled_distribution


def duration_distribution(
    compiler: Compiler, expr: Expr, stages: int | None = None, is_fixed: bool = False
) -> AgentDistribution:
    """A length of time. A plain number is an exponential's mean, or an Erlang's with `stages`, unless `is_fixed`."""
    (distribution, scale), label = scaled_distribution(compiler, expr), str(compiler.slot)
    if distribution is None:
        compiler.context.require_not_negative(scale, compiler.slot)
        if is_fixed or not stages:
            return AgentDistribution("constant" if is_fixed else "weibull", ONE, ONE, scale, label)
        return AgentDistribution("gamma", static(float(stages)), static(1 / stages), scale, label)
    return family_distribution(distribution.family, distribution.names, compiler.arguments(distribution), scale, label)


def refuse_personal(slot: Slot | str, *nodes: Node) -> None:
    if is_personal(*nodes):
        raise CapabilityError(
            f"The {slot} is for a whole group, so it cannot have a distribution that each agent draws, or any other "
            "value of their own."
        )
