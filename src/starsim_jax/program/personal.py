"""Distributions that agents draw from: dwell times, delays and traits."""

from dataclasses import replace

from ..errors import CapabilityError
from ..model import families
from ..model.expressions import Expr
from .agent_plan import Factor, Law
from .compiler import Compiler
from .dwells import scaled_distribution
from .nodes import ONE, ZERO, Node, Varies, operation, static
from .own import has_no_mean, is_personal, read_now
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


def _law(family: type, names: tuple[str, ...], args: tuple[Node, ...], scale: Node, label: str) -> Law:
    if family is families.Choice:
        return Law("choice", operation("stack", *args), ZERO, scale, label)
    name, *numbers = next(_DRAWN_AS[each] for each in family.__mro__ if each in _DRAWN_AS)
    first, second = (operation("moment", *args, data=(family, names, each)) for each in numbers)
    return Law(name, first, second, scale, label)


def law_of(trait: Node) -> Law:
    family, names, name, is_signed = trait.data
    return replace(_law(family, names, trait.args[1:], ONE, name), is_signed=is_signed)


def length_law(compiler: Compiler, expr: Expr, stages: int | None = None, is_fixed: bool = False) -> Law:
    """A length of time. A plain number is an exponential's mean, or an Erlang's with `stages`, unless `is_fixed`."""
    (distribution, scale), label = scaled_distribution(compiler, expr), str(compiler.slot)
    if distribution is None:
        compiler.context.require_not_negative(scale, compiler.slot)
        if is_fixed or not stages:
            return Law("constant" if is_fixed else "weibull", ONE, ONE, scale, label)
        return Law("gamma", static(float(stages)), static(1 / stages), scale, label)
    return _law(distribution.family, distribution.names, compiler.arguments(distribution), scale, label)


def refuse_personal(slot: Slot | str, *nodes: Node) -> None:
    if is_personal(*nodes):
        raise CapabilityError(
            f"The {slot} is for a whole group, so it cannot have a distribution that each agent draws, or any other "
            "value of their own."
        )


def product_of(node: Node) -> list[Node]:
    if node.op == "multiply" and is_personal(node):
        return [part for arg in node.args for part in product_of(arg)]
    return [node]


def factor_of(slot: Slot | str, node: Node) -> Factor:
    """A value, as what goes by group and what is each agent's own."""
    value = own = ONE
    for part in product_of(node):
        value, own = (value, own * part) if is_personal(part) else (value * part, own)
    for trait in (each for each in read_now(own) if each.op == "trait"):
        if any(arg.varies > Varies.NEVER and not has_no_mean(arg) for arg in trait.args):
            raise CapabilityError(
                f"Each agent draws the distribution in the {slot} once, so its own numbers cannot change during the "
                "run. Multiply it by what changes."
            )
    return Factor(value, own, str(slot))
