"""The stretches of time over which every rate is smooth: the steps, cut again wherever a value jumps or bends."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...backend.arrays import Value, namespace
from ...model.timeline import ON_POINT, Timeline
from ...program.date_tables import passed_dates
from ...program.leaves import LAST_STEP
from ...program.nodes import Environment, Node, evaluate, walk
from ...program.outcome_timing import cubic_moments
from ...program.program import Program
from ...program.shapes import StepNumber
from ...program.time_leaves import passed


class Cuts(NamedTuple):
    """Where steps were cut: the step that each segment is in, and the segment that ends each step.

    `is_late` says, for each of the `tails` that were asked for, whether each segment is in that last share of its step.
    """

    step: Int[Array, " segments"]
    last: Int[Array, " steps"]
    is_late: list[Bool[Array, "segments *tail"]]


class Segments(NamedTuple):
    """The stretches of time that an integrator crosses, in order.

    Attributes:
        start: When each begins.
        length: Its length, which may be zero.
        reach: How many segments, from each on, may be crossed in one step; None if always one.
        pieces: The piece that each series is in, in each.
        cuts: How they make up the steps; None if each is a whole step.
    """

    start: Float[Value, " segments"]
    length: Float[Value, " segments"]
    reach: Float[Value, " segments"] | None
    pieces: Environment
    cuts: Cuts | None


def find_segments(program: Program, env: Environment, first: StepNumber, steps: int, tails: list[Value]) -> Segments:
    """Cut some steps into segments, at every time at which a rate jumps or bends.

    Every step is also cut before its end by each share in `tails`, which are arrays of any shape.
    """
    timeline = program.timeline
    pieces = [node for node in walk(program.rates) if node.op == "piece"]
    moving = [node for node in pieces if node.args[0].op != "static"]
    fixed = {node: evaluate(node.args[0], {}) for node in pieces if node not in moving}
    dates = {node: times for node in fixed if (times := passed_dates(node, env)) is not None}
    knots = _inside(timeline, fixed.values())
    is_on_point = np.isin(knots, timeline.points)
    points = timeline.start + timeline.dt * (first + np.arange(steps + 1))
    if moving or tails or not is_on_point.all():
        late = [points[1:] - timeline.dt * each[..., None] for each in tails]
        nearby = _nearby(program, knots[~is_on_point], points)
        start, length, passing, cuts = _cut(points, nearby, moving, late, env)
        reach = None
    else:
        start, length, passing, cuts = points[:-1], np.full(steps, timeline.dt), {}, None
        barriers = [node for node in _uncrossed(program) if node in fixed]
        known = _inside(timeline, (fixed[node] for node in barriers if node not in dates))
        reach = _reach(np.searchsorted(timeline.points, known), timeline.steps, first, steps)
        if reach is not None:
            reach = _up_to(reach, [dates[node] for node in barriers if node in dates], start, timeline.dt)
    inside = start + namespace(length).maximum(length, ON_POINT * timeline.dt) / 2
    if (last := env.get(LAST_STEP)) is not None:
        # The segments after it have no length, and one step crosses them all.
        index = np.arange(steps) if cuts is None else cuts.step
        left = last - first - index
        length = jnp.where(left > 0, length, 0.0)
        reach = None if reach is None else jnp.where(left > 0, jnp.minimum(reach, left), steps - index)
    passing |= {node: passed(times, inside) for node, times in (fixed | dates).items()}
    return Segments(start, length, reach, passing, cuts)


def _inside(timeline: Timeline, times: Iterable[np.ndarray]) -> np.ndarray:
    knots = np.unique(np.concatenate([np.empty(0), *times]))
    return knots[(knots > timeline.start) & (knots < timeline.stop)]


def _uncrossed(program: Program) -> list[Node]:
    """The pieces whose ends no step may cross. A flow's moments begin afresh at each point, but can be interpolated."""
    moments = cubic_moments(program)
    rates = (*program.movers, *(counter for index, counter in enumerate(program.counters) if index not in moments))
    return [node for node in walk(rates) if node.op == "piece"]


def _reach(knots: np.ndarray, total: int, first: Value, steps: int) -> Value | None:
    ends = np.append(knots, total)
    to_next = ends[np.searchsorted(ends, np.arange(total), "right")] - np.arange(total)
    if steps == 1 or to_next.max() == 1:
        return None
    index = np.arange(steps)
    if isinstance(first, int):
        return np.minimum(to_next[np.minimum(first + index, total - 1)], steps - index).astype(float)
    return jnp.minimum(jnp.take(to_next, first + index, mode="clip"), steps - index).astype(float)


def _up_to(reach: Value, dates: list[Value], start: Value, dt: float) -> Value:
    """The reach of each segment, cut short at dates that are on time points but known only in the run."""
    for date in (date for times in dates for date in jnp.unstack(times)):
        ahead = jnp.round((date - start) / dt)
        reach = jnp.where(ahead > 0, jnp.minimum(reach, ahead), reach)
    return reach


def _nearby(program: Program, knots: np.ndarray, points: Value) -> Value:
    """As few of the fixed knots as are sure to include all those between the points."""
    in_step = np.bincount(np.searchsorted(program.timeline.points, knots), minlength=1).max()
    count = min(len(knots), int(in_step) * (len(points) - 1))
    if count == len(knots):
        return knots
    return jax.lax.dynamic_slice_in_dim(jnp.asarray(knots), jnp.sum(knots < points[0]), count)


def _cut(
    points: Value, fixed: Value, moving: list[Node], late: list[Value], env: Environment
) -> tuple[Value, Value, Environment, Cuts]:
    """Segments between all the times in order. Their lengths carry the derivative in a date of change, or a delay.

    Times outside the points give segments of no length. Ties keep their order, which decides what has passed: the
    `late` times, whose last axis is the steps, come before the point that ends their step.
    """
    groups = [*late, points, fixed, *(evaluate(node.args[0], env) for node in moving)]
    times = jnp.concatenate([jnp.asarray(group, float).ravel() for group in groups])
    order = jnp.argsort(jax.lax.stop_gradient(times), stable=True)
    ranks = jnp.split(jnp.argsort(order), np.cumsum([np.size(group) for group in groups[:-1]]))
    owner = jnp.asarray(np.repeat(np.arange(len(groups)) - len(late), [np.size(group) for group in groups]))[order]
    points_passed = jnp.cumsum(owner == 0)
    ends = jnp.where(points_passed == 0, points[0], jnp.where(points_passed == len(points), points[-1], times[order]))
    passing = {node: jnp.cumsum(owner == index + 2)[:-1] for index, node in enumerate(moving)}
    step = jnp.clip(points_passed[:-1] - 1, 0, len(points) - 2)
    is_late = [
        jnp.moveaxis(rank.reshape(each.shape)[..., step] <= np.arange(len(step)), -1, 0)
        for rank, each in zip(ranks, late, strict=False)
    ]
    return ends[:-1], jnp.diff(ends), passing, Cuts(step, ranks[len(late)][1:] - 1, is_late)
