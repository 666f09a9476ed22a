"""Random moves of whole people between compartments, as array code."""

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from ...arrays import Value
from ...native import draws
from ...native.draws import Split, Stream
from ...program.dynamics import entering, first_stage, moved_up, over_stages, shifted, stacked, sum_of
from ...program.nodes import Known, Node, evaluate
from ...program.program import EVERYONE, Course, Program, Spread
from ...program.ways import Way, Ways, ways_of


class Mode(enum.Enum):
    """What a draw is: random with a pathwise derivative; random with none, its log chance added up; or its mean."""

    SAMPLED = enum.auto()
    SCORED = enum.auto()
    EXPECTED = enum.auto()


class Dice:
    """The draws of one moment."""

    def __init__(self, mode: Mode, stream: Stream) -> None:
        self.mode, self.stream, self.log_chance = mode, stream, jnp.zeros(())

    def named(self, name: str, n: Value, p: Value) -> Value:
        """A binomial draw for each of `n`, which is shaped (rows, ...)."""
        rows, p = draws.addresses([f"{name} {row}" for row in range(len(n))]), jnp.broadcast_to(p, n.shape)
        return self.binomial(rows, n.reshape(len(n), -1), p.reshape(len(n), -1)).reshape(n.shape)

    def binomial(self, rows: Value, n: Value, p: Value) -> Value:
        if self.mode is Mode.EXPECTED:
            return jnp.where(n == 0, 0.0, n * p)
        if self.mode is Mode.SAMPLED:
            return draws.binomial(self.stream, rows, n, p)
        n = lax.stop_gradient(n)
        k = draws.binomial(self.stream, rows, n, lax.stop_gradient(p))
        self.log_chance += (
            k * jnp.log(jnp.where(k > 0, p, 1.0)) + (n - k) * jnp.log1p(-jnp.where(n > k, p, 0.0))
        ).sum()
        return k


# The people who take each flow in a round of draws, by the block that they leave (None for an inflow) and the flow.
Moves: TypeAlias = dict[tuple[int | None, int], Value]
# From a disease's number, the values that a round was drawn at, its moves and its dice: the moves that are made.
Revision: TypeAlias = Callable[[int, Known, Moves, Dice], Moves]


class Leaving(NamedTuple):
    """A person's chance of taking a way out is `per_rate` times its rate, and of taking any is `chance`."""

    per_rate: Value
    chance: Value

    @classmethod
    def in_proportion(cls, mean: Value, time: Value) -> "Leaving":
        """With the chance `min(mean, 1)`, where `mean` is the total rate times `time`."""
        return cls(time / jnp.where(mean > 1, mean, 1.0), jnp.where(mean > 1, 1.0, mean))

    @classmethod
    def exponentially(cls, mean: Value, time: Value) -> "Leaving":
        """With the chance `1 - exp(-mean)`."""
        chance, is_tiny = -jnp.expm1(-mean), mean < 1e-8
        return cls(time * jnp.where(is_tiny, 1 - mean / 2, chance / jnp.where(is_tiny, 1.0, mean)), chance)

    @classmethod
    def after_arriving(cls, mean: Value, time: Value) -> "Leaving":
        """Exponentially, for those who arrived at any moment of twice this time."""
        is_small = mean < 1e-3
        large = jnp.where(is_small, 1.0, mean)
        ratio = jnp.where(is_small, 1 - mean * (2 - mean) / 3, (1 + jnp.expm1(-2 * large) / (2 * large)) / large)
        return cls(time * ratio, jnp.minimum(mean * ratio, 1))

    @classmethod
    def by_trapezoid(cls, mean: Value, time: Value) -> "Leaving":
        """In proportion to the time spent there, if those who leave spend half of it."""
        return cls.in_proportion(mean / (1 + mean / 2), time / (1 + mean / 2))


class Jumped(NamedTuple):
    """The outcome of a round of draws.

    Attributes:
        rest: By block, the people who stayed, or moved only to another group.
        onward: By block, those who have reached a later stage.
        events: By flow, those who took it.
        stayed: By block, those who made no move at all.
    """

    rest: dict[int, Value]
    onward: dict[int, Value]
    events: dict[int, Value]
    stayed: dict[int, Value] | None = None


def rounding_slack(program: Program) -> float:
    """How far below zero rounding alone may take a rate, such as the rest of shares that add to 1."""
    return max(1e-9, 10 * float(jnp.finfo(float).eps)) / program.timeline.dt


def rate_of(program: Program, node: Node, known: Known) -> Value:
    """A negative rate becomes NaN, which ends the run if anyone is exposed to it."""
    rate = evaluate(node, known)
    return jnp.where(rate < 0, jnp.where(rate > -rounding_slack(program), 0.0, jnp.nan), rate)


def rate_by_stage(program: Program, index: int, way: Way, known: Known) -> Value:
    """A way's rate, which is 0 in the stages that it is not open to."""
    rate, groups = rate_of(program, way.rate, known), program.courses[index].shape
    return rate if way.stages is None else rate * way.stages.reshape(way.stages.shape + (1,) * len(groups))


def in_rows(course: Course, value: Value, stages: tuple[int, ...] = ()) -> Value:
    return jnp.broadcast_to(value, stages + course.shape).reshape((-1, math.prod(course.shape)))


def jump(
    program: Program,
    index: int,
    known: Known,
    people: Mapping[int, Value],
    leaving: Mapping[int, Leaving],
    dice: Dice,
    inflow_time: Value = None,
    ways: Ways | None = None,
    revisions: Sequence[Revision] = (),
) -> Jumped:
    """One move, at most, for each of the people in these blocks, by any of `ways`: by default, all that there are.

    With `inflow_time`, that long's arrivals too. Each of the `revisions` may then undo or divert some moves.
    """
    course, ways = program.courses[index], ways or ways_of(program, index)

    def chance(block: int, way: Way) -> Value:
        value = rate_by_stage(program, index, way, known) * leaving[block].per_rate
        return in_rows(course, value, course.blocks[block].stages)

    splits = [
        Split(
            in_rows(course, count, course.blocks[block].stages),
            [way.name for way in ways.exits[block]],
            [chance(block, way) for way in ways.exits[block]],
            in_rows(course, 1 - leaving[block].chance, course.blocks[block].stages),
        )
        for block, count in people.items()
    ]
    inflows = [] if inflow_time is None else ways.inflows
    splits += [
        draws.poisson_split(in_rows(course, rate_of(program, x.rate, known) * inflow_time), x.name) for x in inflows
    ]
    taken = draws.multinomials(dice.binomial, splits)
    stayed = dict(people)
    jumped = Jumped(dict(people), {}, {}, stayed)
    moves: Moves = {}
    for block, by_way in zip(people, taken, strict=False):
        for way, moved in zip(ways.exits[block], by_way, strict=True):
            moved = moved.reshape(people[block].shape)
            if way.flow is None:
                stayed[block] -= moved
                jumped.rest[block] -= moved
                jumped.onward[block] = sum_of([jumped.onward.get(block), moved_up(moved, way.clock or 0)])
            else:
                moves[block, way.flow] = moved
    for way, (arrived,) in zip(inflows, taken[len(people) :], strict=True):
        assert way.flow is not None
        moves[None, way.flow] = arrived.reshape(course.shape)
    for revised in revisions:
        moves = revised(index, known, moves, dice)
    for (source, flow), moved in moves.items():
        if source is None:
            jumped.events[flow] = moved
            continue
        stayed[source] -= moved
        record(program, known, jumped, source, flow, moved)
        if (spread := program.flows[flow].spread) is not None:
            name = next(way.name for way in ways.exits[source] if way.flow == flow)
            jumped.rest[source] += _scattered(course, spread, name, known, moved, dice) - moved
    return jumped


def record(program: Program, known: Known, jumped: Jumped, block: int, index: int, moved: Value) -> None:
    """Note that these people of a block have taken a flow."""
    flow = program.flows[index]
    course = program.courses[flow.course]
    jumped.events[index] = sum_of([jumped.events.get(index), over_stages(course, moved)])
    jumped.rest[block] -= moved
    if flow.dest == EVERYONE and flow.clock is not None:
        again = first_stage(course, course.blocks[block], flow.clock, known)
        jumped.rest[block] += moved.sum(flow.clock, keepdims=True) * again
    elif flow.dest == EVERYONE:
        jumped.rest[block] += shifted(course, flow, moved)


def _scattered(course: Course, spread: Spread, name: str, known: Known, movers: Value, dice: Dice) -> Value:
    """Movers by the place that they go to. Each draw halves the destinations, so few are needed one after another."""
    shares, targets = evaluate(spread.shares, known), evaluate(spread.targets, known)
    places, width = targets.shape
    depth = (width - 1).bit_length()
    shares = jnp.pad(shares, ((0, 0), (0, 2**depth - width)))
    people = jnp.moveaxis(movers.reshape((-1, *course.shape)), spread.axis + 1, -1)[..., None]
    for level in range(depth):
        halves = shares.reshape(places, 2**level, 2, -1).sum(-1)
        both = halves.sum(-1)
        first = dice.named(f"{name} {level}", people, halves[..., 0] / jnp.where(both > 0, both, 1.0))
        people = jnp.stack([first, people - first], -1).reshape((*people.shape[:-1], -1))
    going = jnp.moveaxis(people[..., :width].reshape((*people.shape[:-2], -1)), -1, 0)
    return jnp.moveaxis(jax.ops.segment_sum(going, targets.ravel(), places), 0, spread.axis + 1).reshape(movers.shape)


def entered(program: Program, index: int, known: Known, people: Sequence[Value], dice: Dice | None) -> list[Value]:
    """By block, the people who enter each state, each of whom draws a branch. None stands for nobody."""
    course, names = program.courses[index], ways_of(program, index).names
    if dice is None:
        return [entering(course, block, people[block.state], known) for block in course.blocks]
    arrivals = [people[block.state] for block in course.blocks]
    branches = [
        sorted(
            (i for i, block in enumerate(course.blocks) if block.state == state and block.share), key=names.__getitem__
        )
        for state, count in enumerate(people)
        if count is not None
    ]
    branches = [each for each in branches if each]
    splits = [
        Split(
            in_rows(course, arrivals[blocks[0]]),
            [f"{names[i]} entry" for i in blocks],
            [in_rows(course, rate_of(program, course.blocks[i].share, known)) for i in blocks],  # type: ignore[arg-type]
            0.0,
        )
        for blocks in branches
    ]
    for blocks, split, taken in zip(branches, splits, draws.multinomials(dice.binomial, splits), strict=True):
        for rank, (block, count) in enumerate(zip(blocks, taken, strict=True)):
            if dice.mode is not Mode.SCORED:
                # Where no share is left to divide by, this adds nobody, but carries the derivative in the share.
                count += jnp.where(sum(split.chances[rank:]) == 0, split.n * split.chances[rank], 0.0)
            arrivals[block] = count.reshape(course.shape)
    return [
        entering(course, replace(block, share=None), x, known) for block, x in zip(course.blocks, arrivals, strict=True)
    ]


def landed(program: Program, index: int, known: Known, jumped: Jumped, dice: Dice | None) -> Value:
    """A disease's counts, once those who left a state have entered their next."""
    course = program.courses[index]
    arrivals = [
        sum_of(shifted(course, program.flows[i], x) for i, x in jumped.events.items() if program.flows[i].dest == state)
        for state in range(len(course.states))
    ]
    new = entered(program, index, known, arrivals, dice)
    return stacked(course, [sum_of([jumped.rest[i], jumped.onward.get(i), each]) for i, each in enumerate(new)])
