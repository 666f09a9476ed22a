"""Distributions that agents draw from: dwell times, delays and traits."""

from ..errors import CapabilityError
from ..model import families
from ..model.expressions import Expr
from .agent_plan import Factor, Law, Trait
from .compiler import Compiler
from .dwells import scaled_distribution
from .nodes import ONE, ZERO, Node, Varies, operation, static, walk
from .slots import Slot

# Each family's name in the agents' code, and the attributes that are its two numbers.
_DRAWN_AS: dict[type, tuple[str, str, str]] = {
    families.Constant: ("constant", "mean", "mean"),
    families.Normal: ("normal", "mean", "std"),
    families.LogNormal: ("lognormal", "log.mean", "log.std"),
    families.Gamma: ("gamma", "shape", "scale"),
    families.Weibull: ("weibull", "shape", "scale"),
    families.Uniform: ("uniform", "low", "width"),
    families.Beta: ("beta", "a", "b"),
    families.Poisson: ("poisson", "mean", "mean"),
    families.NegativeBinomial: ("nbinom", "n", "mean"),
    families.Binomial: ("binom", "n", "p"),
}


def _law(family: type, names: tuple[str, ...], args: tuple[Node, ...], scale: Node) -> Law:
    if family is families.Choice:
        return Law("choice", operation("stack", *args), ZERO, scale)
    name, *numbers = next(_DRAWN_AS[each] for each in family.__mro__ if each in _DRAWN_AS)
    first, second = (operation("moment", *args, data=(family, names, each)) for each in numbers)
    return Law(name, first, second, scale)


def length_law(compiler: Compiler, expr: Expr, stages: int | None = None, is_fixed: bool = False) -> Law:
    """A length of time. A plain number is an exponential's mean, or an Erlang's with `stages`, unless `is_fixed`."""
    distribution, scale = scaled_distribution(compiler, expr)
    refuse_traits(compiler.slot, scale)
    if distribution is None:
        if is_fixed or not stages:
            return Law("constant" if is_fixed else "weibull", ONE, ONE, scale)
        return Law("gamma", static(float(stages)), static(1 / stages), scale)
    args = compiler.arguments(distribution)
    refuse_traits(compiler.slot, *args)
    return _law(distribution.family, distribution.names, args, scale)


def refuse_traits(slot: Slot | str, *nodes: Node) -> None:
    for node in walk(nodes):
        if node.op == "trait":
            raise CapabilityError(
                f"The {node.data[2]} has a distribution that agents cannot each draw, as the {slot} uses it. It must "
                "be a dwell time, or multiply a whole rate, beta, rel_sus, rel_trans or n_contacts."
            )


def _product_of(node: Node) -> list[Node]:
    if node.op == "multiply" and any(each.op == "trait" for each in walk([node])):
        return [part for arg in node.args for part in _product_of(arg)]
    return [node]


def factor_of(slot: Slot | str, node: Node) -> Factor:
    """A value with its traits taken out."""
    value, traits = ONE, []
    for part in _product_of(node):
        if part.op != "trait":
            value *= part
            continue
        family, names, name = part.data
        refuse_traits(slot, *part.args[1:])
        traits.append(Trait(name, _law(family, names, part.args[1:], ONE)))
    refuse_traits(slot, value)
    return Factor(value, tuple(traits))


def lasting_factor(slot: Slot | str, node: Node) -> Factor:
    factor = factor_of(slot, node)
    if any(max(trait.law.first.varies, trait.law.second.varies) > Varies.NEVER for trait in factor.traits):
        raise CapabilityError(
            f"Each agent draws the distribution in the {slot} once, so its own numbers cannot change during the run. "
            "Multiply it by what changes."
        )
    return factor
