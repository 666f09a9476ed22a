"""The growth rate of the number infected, which is worked out on request from the states' series."""

from collections.abc import Sequence

from ..backend.arrays import namespace
from ..program.leaves import slot_node
from ..program.nodes import ONE, Node, operation, static
from .series import Series


def _formula(dt: float) -> Node:
    """To or from nobody the logarithm is infinite, so there it is the change over the mean of the two ends."""
    before, after = slot_node(0), slot_node(1)
    has_both = operation("minimum", before, after)
    ends = [operation("log", operation("where", has_both, each, ONE)) for each in (before, after)]
    otherwise = static(2.0) * (after - before).share_of(after + before)
    return operation("where", has_both, ends[1] - ends[0], otherwise) * static(1 / dt)


def growth_rate(name: str, infected: Sequence[Series], period: float) -> Series:
    """The change in the log of the states' sum, per unit time, over the step to each time; at the first, from it.

    A renewal process's cases rise through its `period` and fall at the end, so if that is longer it is the step.
    """
    first = infected[0]
    axis, span = first.t.ndim - 1, max(round(period / first.timeline.dt), 1)
    if first.t.shape[axis] <= span:
        raise ValueError(f"{name} needs results at {span + 1} times or more. Advance by more steps at once.")
    dimensions = tuple(x for x in first.dimensions if all(x in each.dimensions for each in infected))
    total = sum(each.by(*(x.name for x in dimensions)).values for each in infected)
    xp, steps = namespace(total), [*[0] * span, *range(first.t.shape[axis] - span)]
    parts = tuple(xp.take(total, xp.asarray(steps) + later, axis) for later in (0, span))
    return Series(first.t, parts, (), name, "value", first.timeline, dimensions, _formula(span * first.timeline.dt))
