"""Refusing values whose labels say that they are for other groups than those that would get them."""

import contextlib
from collections.abc import Iterator

from ..errors import refuse
from ..io.tables import folded, option
from ..model.bins import Bins
from ..model.expressions import Number, labels_of
from ..model.parameters import Par
from .context import Context
from .features.strains import strain_survey
from .survey.slots import gather_slots


def _labelled(context: Context) -> Iterator[tuple[str, tuple[tuple[str, ...], ...]]]:
    for slot, expr in gather_slots(context.scenario, None).items():
        yield from ((f"The {slot}", x.labels) for x in expr.walk() if isinstance(x, Number | Par) and x.labels)
    for name, given in context.scenario.overrides.items():
        if any(par.by and name in (full, full.partition(".")[2]) for full, par in context.parameters.items()):
            yield f"{name} in pars=", given.labels if isinstance(given, Par) else labels_of(given)


def refuse_one_level(context: Context) -> None:
    """A table's column that is no axis is not read, so it must not be a dimension: one level is not everyone."""
    dimensions = {folded(each.name): each for each in context.groups.dimensions if len(each) > 1}
    known = {*dimensions, *(folded(each.owner) for each in context.survey.attributes.values())}
    for slot, expr in context.slots.items():
        for table in (part for part in expr.walk() if isinstance(part, Bins)):
            for name in (name for name in table.unused if folded(name) in known):
                axes = " and ".join(axis for axis, _ in table.keys) or "its other columns"
                raise ValueError(
                    f"The table in the {slot} is by {axes}, and has no row for each {name} with each of those. Add "
                    f"the rows, or leave out the column that is not meant, with {option('drop=[title]')}."
                )
        for name, label in (each for part in expr.walk() if isinstance(part, Bins) for each in part.constant):
            if name in dimensions and folded(label) in (folded(str(level)) for level in dimensions[name].levels):
                refuse(
                    ValueError(
                        f"The table in the {slot} has rows only for the {name} {label!r}. Add the others; or, to use "
                        f"these for everyone, give {option(f'drop=[{name!r}]')}."
                    )
                )


def refuse_shuffled(context: Context) -> None:
    """A pandas series or frame is read by position, so its labels must not put a dimension in another order."""
    strains = list(filter(None, map(strain_survey.listed, context.scenario.diseases)))
    for what, axes in _labelled(context):
        for labels in axes:
            orders = {}
            for dimension in (x for x in (*context.groups.dimensions, *strains) if len(x) == len(labels)):
                with contextlib.suppress(ValueError):
                    orders[dimension] = [dimension.index(label) for label in labels]
            if orders and list(range(len(labels))) not in orders.values():
                dimension = next(iter(orders))
                refuse(
                    ValueError(
                        f"{what} is read by position, but its labels {list(labels[:8])} are not in the order of "
                        f"{dimension.name}, {list(dimension.levels[:8])}. Put it in that order, with .loc; or give "
                        f"ss.by({dimension.name}=...), which goes by labels."
                    )
                )
