"""The parts of an `AgentPlan` that follow from nodes and flows alone, which the agents' tables work out too."""

from dataclasses import replace

from ..errors import CapabilityError
from ..model import families
from .agent_nodes import has_no_mean, is_personal, read_now
from .agent_plan import GONE, SAME, AgentDestination, AgentDistribution, Factor
from .nodes import ONE, ZERO, Node, Varies, operation
from .program import EVERYONE, Flow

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


def family_distribution(
    family: type, names: tuple[str, ...], args: tuple[Node, ...], scale: Node, label: str
) -> AgentDistribution:
    if family is families.Choice:
        return AgentDistribution("choice", operation("stack", *args), ZERO, scale, label)
    name, *numbers = next(_DRAWN_AS[each] for each in family.__mro__ if each in _DRAWN_AS)
    first, second = (operation("moment", *args, data=(family, names, each)) for each in numbers)
    return AgentDistribution(name, first, second, scale, label)


def distribution_of(trait: Node) -> AgentDistribution:
    family, names, name, is_signed = trait.data
    return replace(family_distribution(family, names, trait.args[1:], ONE, name), is_signed=is_signed)


def product_of(node: Node) -> list[Node]:
    if node.op == "multiply" and is_personal(node):
        return [part for arg in node.args for part in product_of(arg)]
    return [node]


def factor_of(slot: object, node: Node) -> Factor:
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


def end_of(flow: Flow, share: Node, index: int) -> AgentDestination:
    return AgentDestination(share, GONE if flow.dest is None else SAME if flow.dest == EVERYONE else flow.dest, index)
