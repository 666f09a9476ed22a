"""The share of people at each level of each dimension, and traits binned into dimensions."""

from dataclasses import dataclass

import numpy as np

from ...model.conditions import Coordinate
from ...model.distributions import Distribution
from ...model.expressions import Expr
from ...program.nodes import ONE, ZERO, Node, Varies, operation, static
from ..context import Context
from ..expressions.compiler import Compiled, Compiler
from ..survey.modifier_targets import FACTORS, main_parameter
from ..survey.slots import Slot


@dataclass(frozen=True, eq=False)
class Binned(Compiled):
    """A trait's mean in each bin. In a rate of infection it is the infector's."""


def read_weights(context: Context) -> None:
    groups = context.groups
    for axis, split in enumerate(groups.splits):
        weights = groups.one_hot(axis, 0) if split.weights is None else _binned(context, axis) or _given(context, axis)
        if axis in groups.tied:
            context.taking[axis], weights = weights, groups.one_hot(axis, 0)
        if split.who is not None:
            context.taking[axis], who = weights, holders(context, axis)
            weights = who * weights + (ONE - who) * groups.one_hot(axis, len(split.dimension) - 1)
        context.weights.append(weights)


def holders(context: Context, axis: int) -> Node:
    """The groups that have a dimension with `who=`."""
    groups, name = context.groups, context.groups.dimensions[axis].name
    disease_index = next(disease_index for disease_index, axes in enumerate(groups.axes) if axis in axes)
    who = Compiler(context, disease_index, Slot("", name, "who")).who()
    read = {each for each, size in enumerate(who.shape) if size > 1}
    if who.varies > Varies.NEVER or any(
        each < len(groups.added) or groups.splits[each].who is not None for each in read
    ):
        raise ValueError(
            f"who= of {name} must be a condition on dimensions that everyone has. For states, use states=."
        )
    return who


def arriving_by_census(context: Context, disease_index: int, is_birth: bool) -> Node:
    """The factor on the weights of the groups that newcomers join. If only empty cells are open, they join those."""
    association = context.association(disease_index, is_birth)
    return ONE if association is ONE else association + static(1e-30)


def _given(context: Context, axis: int) -> Node:
    split, shape = context.groups.splits[axis], context.groups.shape([axis])
    census = context.scenario.census
    if split.is_guessed and not (census and split.dimension.name in census.names):
        name, rule = split.dimension.name, "equally"
        if split.dimension.is_age:
            rule = f"evenly over ages {split.dimension.edges[0]:g} to {split.dimension.edges[-1]:g}"
        context.remarks.caution(f"{name} has no sizes, so people are spread {rule}; give a dict of sizes by level")
    weights = context.constant(split.weights)
    context.require(weights, f"A share or size of {split.dimension.name} is {{}}. It must be zero or more.")
    if split.who is not None:
        weights = operation("matmul", static(np.eye(shape[axis], shape[axis] - 1)), weights)
    return weights.reshape(shape) / weights.reshape(shape).sum([axis])


def _binned(context: Context, axis: int) -> Node | None:
    """A dimension named for a trait holds its bins, by their lower bounds; or its values, if it has no distribution."""
    groups, split = context.groups, context.groups.splits[axis]
    name, weights = split.dimension.name, None
    for disease_index, disease in enumerate(context.scenario.diseases):
        if axis not in groups.axes[disease_index] or not split.dimension.is_numeric:
            continue
        traits = {
            part: slot
            for slot, expr in context.slots.items()
            if slot.module == disease.name and slot.role in ("rate", *FACTORS)
            for part in expr.walk()
            if isinstance(part, Distribution)
            and name in (slot.role, context.names.get(main_parameter(part), "").partition(".")[2])  # type: ignore[arg-type]
        }
        if traits and (
            len(traits) > 1
            or weights is not None
            or not split.is_guessed
            or (np.diff(split.dimension.levels) <= 0).any()
        ):
            raise ValueError(
                f"The dimension {name} bins one distribution, by a list of two or more rising lower bounds."
            )
        for trait, slot in traits.items():
            weights = _bin(Compiler(context, disease_index, slot), trait, axis)
        if not traits and name in FACTORS and (disease.splits.count(split) or split in context.scenario.splits):
            slot = Slot(disease.name, "", name)
            context.slots[slot] = context.slots[slot] * Coordinate(name) if slot in context.slots else Coordinate(name)
    return weights


def _bin(compiler: Compiler, trait: Distribution, axis: int) -> Node:
    context, groups, args = compiler.context, compiler.context.groups, compiler.arguments(trait)
    levels = groups.dimensions[axis].levels
    if any(arg.shape or arg.varies for arg in args):
        raise ValueError(f"The distribution in the {compiler.slot} is binned, so it must be the same for everyone.")
    table = operation("bins", *args, data=(trait.family, trait.names, levels[1:]), shape=(2, len(levels)))
    shares, means = (operation("take", table, ZERO, data=row).reshape(groups.shape([axis])) for row in (0, 1))

    def with_bins(expr: Expr) -> Expr:
        return Binned(means) if expr is trait else expr.map_children(with_bins)

    for slot in [
        slot for slot, expr in context.slots.items() if slot.module == compiler.slot.module and trait in expr.walk()
    ]:
        context.slots[slot] = with_bins(context.slots[slot])
    return shares
