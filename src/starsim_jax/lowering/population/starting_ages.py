"""The exact age that each agent starts with."""

import numpy as np
from jaxtyping import Float

from ...backend.arrays import share_of
from ...model.census import Ages, laid_along
from ...model.people import People
from ...program.agent_nodes import PASSED
from ...program.nodes import Node, operation, static
from ..context import Context


def _given(context: Context) -> Ages | None:
    people, census = context.scenario.people, context.scenario.census
    if census and census.ages:
        return census.ages
    if people is None or not people.has_ages:
        return None
    return Ages(people.ages.dimension.edges, (), people.ages.weights)


def _running(rows: Float[np.ndarray, "cells bands"]) -> Float[np.ndarray, "cells bands+1"]:
    return np.cumsum(np.pad(rows, ((0, 0), (1, 0))), 1)


def starting_age(context: Context) -> Node:
    """In years: the quantile, within an agent's age group, of the ages of people in its place and other groups."""
    groups, given = context.groups, _given(context)
    axis, own = next(((i, x) for i, x in enumerate(groups.dimensions) if x.is_age), (None, None))
    if given is None and own is None and context.scenario.people is None:
        context.remarks.caution(
            "the sim has no ages, so agents are spread evenly over ages 0 to 80; give people=ss.People(ages=), or "
            "stratify by age"
        )
    edges = given.edges if given else (own or People().ages.dimension).edges
    bounds = np.array(own.levels if own else edges[:1], float)
    if own:
        edges = np.union1d(edges, own.edges[: None if bounds[-1] >= edges[-1] else -1])
    shares = np.zeros((1, len(edges) - 1))
    if given:
        sizes = _running(given.sizes.reshape(-1, len(given.edges) - 1))
        shares = np.diff([np.interp(edges, given.edges, row / (row[-1] or 1)) for row in sizes])
    # Ages are even in a group that the table leaves empty.
    group = np.searchsorted(bounds, edges[:-1], "right")
    is_empty = shares @ (group[:, None] == group) == 0
    younger = _running(np.where(is_empty, np.diff(edges) / (2 * np.ptp(edges)), shares))
    ends = np.array([np.interp([*bounds, np.inf], edges, row) for row in younger])
    names = [x.name if i >= len(groups.added) else None for i, x in enumerate(groups.dimensions)]

    def by_group(values: np.ndarray) -> Node:
        cells, shape = (given.names, given.sizes.shape[:-1]) if given else ((), ())
        if axis is None:
            return static(laid_along(values.reshape(shape), cells, names) if cells else values.item())
        return static(laid_along(values.reshape((*shape, -1)), (*cells, "age"), names))

    # The cells' distributions lie end to end in one table, with a gap in which the next one's first age holds.
    offsets = 2.0 * np.arange(len(younger))[:, None]
    knots = (younger + offsets).ravel()
    firsts = np.tile(np.append(edges[:-1], edges[0]), len(younger))
    slopes = np.pad(share_of(np.diff(edges), np.diff(younger)), ((0, 0), (0, 1))).ravel()
    share = by_group(ends[:, :-1] + offsets) + PASSED * by_group(np.diff(ends))
    # The factor undoes the tolerance of a bin, which would be wide in a band with few in it.
    band = operation("bin", share * static(1 - 2e-9), static(knots[1:-1]))
    first, before, slope = (operation("look_up", band, static(x[:-1])) for x in (firsts, knots, slopes))
    youngest = static(0.0) if axis is None else groups.along(axis, bounds)
    return operation("where", PASSED, first + (share - before) * slope, youngest)
