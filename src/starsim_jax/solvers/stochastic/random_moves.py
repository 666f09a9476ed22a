"""Random moves of whole people between compartments, as array code."""

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ...backend.arrays import Value
from ...backend.native import draws
from ...backend.native.draws import Multinomial, Stream
from ...program.dynamics import entering, first_stage, moved_up, over_stages, shifted, stacked, sum_of
from ...program.nodes import Environment, Node, evaluate
from ...program.program import EVERYONE, DiseaseLayout, Program
from ...program.reactions import Reaction, Reactions, reactions_of
from ...program.shapes import ByCompartment, ByGroup, ByStage
from .rounding import with_tangent_of


class Mode(enum.Enum):
    """What a draw is: random with a pathwise derivative; random with none, its log chance added up; or its mean."""

    SAMPLED = enum.auto()
    SCORED = enum.auto()
    EXPECTED = enum.auto()


class Sampler:
    """A source of binomial draws for one moment of a run, which adds up their log probability if they are scored."""

    def __init__(self, mode: Mode, stream: Stream) -> None:
        self.mode, self.stream, self.log_chance = mode, stream, jnp.zeros(())

    def named(
        self, name: str, n: Float[Array, "rows *rest"], p: Float[Array, "#rows *#rest"]
    ) -> Float[Array, "rows *rest"]:
        """A binomial draw for each of `n`, which is shaped (rows, ...)."""
        rows, p = draws.addresses([f"{name} {row}" for row in range(len(n))]), jnp.broadcast_to(p, n.shape)
        return self.binomial(rows, n.reshape(len(n), -1), p.reshape(len(n), -1)).reshape(n.shape)

    def binomial(
        self, rows: Value, n: Float[Array, "rows cells"], p: Float[Array, "rows cells"]
    ) -> Float[Array, "rows cells"]:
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

    def rounded(self, name: str, means: Float[Array, "rows *rest"]) -> Float[Array, "rows *rest"]:
        """Each mean rounded up or down at random, so that their running total is too: systematic sampling."""
        ones = jnp.ones((1, means[0].size))
        offset = -jnp.expm1(-draws.gamma(self.stream, draws.addresses([name]), ones)).reshape(means[:1].shape)
        floors = lax.stop_gradient(jnp.floor(means))
        so_far = jnp.concatenate([offset, offset + jnp.cumsum(means - floors, 0)])
        passed = lax.stop_gradient(jnp.floor(so_far))
        whole = floors + jnp.clip(jnp.diff(passed, axis=0), 0, 1) * (means > floors)
        if self.mode is not Mode.SCORED:
            return with_tangent_of(whole, means)
        # The chance of this draw is the range of offsets that give it.
        self.log_chance += jnp.log(1 - (so_far - passed).max(0) + (so_far - passed).min(0)).sum()
        return whole


# The people who take each flow in a round of draws, by the block that they leave (None for an inflow) and the flow.
Moves: TypeAlias = dict[tuple[int | None, int], ByStage]
# From a disease's number, the values that a round was drawn at, its moves and its sampler: the moves that are made.
Revision: TypeAlias = Callable[[int, Environment, Moves, Sampler], Moves]


class Leaving(NamedTuple):
    """How people leave a block: by each reaction with `per_rate` times its rate, by any with `chance`."""

    per_rate: ByStage
    chance: ByStage

    @classmethod
    def in_proportion(cls, mean: ByStage, time: ByStage | float) -> "Leaving":
        """With the chance `min(mean, 1)`, where `mean` is the total rate times `time`."""
        return cls(time / jnp.where(mean > 1, mean, 1.0), jnp.where(mean > 1, 1.0, mean))

    @classmethod
    def exponentially(cls, mean: ByStage, time: ByStage | float) -> "Leaving":
        """With the chance `1 - exp(-mean)`."""
        chance, is_tiny = -jnp.expm1(-mean), mean < 1e-8
        return cls(time * jnp.where(is_tiny, 1 - mean / 2, chance / jnp.where(is_tiny, 1.0, mean)), chance)

    @classmethod
    def after_arriving(cls, mean: ByStage, time: ByStage | float) -> "Leaving":
        """Exponentially, for those who arrived at any moment of twice this time."""
        is_small = mean < 1e-3
        large = jnp.where(is_small, 1.0, mean)
        ratio = jnp.where(is_small, 1 - mean * (2 - mean) / 3, (1 + jnp.expm1(-2 * large) / (2 * large)) / large)
        return cls(time * ratio, jnp.minimum(mean * ratio, 1))

    @classmethod
    def by_trapezoid(cls, mean: ByStage, time: ByStage | float) -> "Leaving":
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

    rest: dict[int, ByStage]
    onward: dict[int, ByStage]
    events: dict[int, ByGroup]
    stayed: dict[int, ByStage] | None = None


def rounding_slack(program: Program) -> float:
    """How far below zero rounding alone may take a rate, such as the rest of shares that add to 1."""
    return max(1e-9, 10 * float(jnp.finfo(float).eps)) / program.timeline.dt


def rate_of(program: Program, node: Node, env: Environment) -> ByGroup:
    """The value of a rate. A negative one becomes NaN, which ends the run if anyone is exposed to it."""
    rate = evaluate(node, env)
    return jnp.where(rate < 0, jnp.where(rate > -rounding_slack(program), 0.0, jnp.nan), rate)


def rate_by_stage(program: Program, index: int, reaction: Reaction, env: Environment) -> ByStage:
    """A reaction's rate, which is 0 in the stages that it is not open to."""
    rate, groups = rate_of(program, reaction.rate, env), program.diseases[index].shape
    return (
        rate if reaction.stages is None else rate * reaction.stages.reshape(reaction.stages.shape + (1,) * len(groups))
    )


def in_rows(disease: DiseaseLayout, value: Value, stages: tuple[int, ...] = ()) -> Float[Array, "stages cells"]:
    return jnp.broadcast_to(value, stages + disease.shape).reshape((-1, math.prod(disease.shape)))


def jump(
    program: Program,
    index: int,
    env: Environment,
    people: Mapping[int, ByStage],
    leaving: Mapping[int, Leaving],
    sampler: Sampler,
    inflow_time: Value = None,
    reactions: Reactions | None = None,
    revisions: Sequence[Revision] = (),
) -> Jumped:
    """One move, at most, for each of the people in these blocks, by any of `reactions`: by default, all that there are.

    With `inflow_time`, that long's arrivals too. Each of the `revisions` may then undo or divert some moves.
    """
    disease, reactions = program.diseases[index], reactions or reactions_of(program, index)

    def chance(block: int, reaction: Reaction) -> Float[Array, "stages cells"]:
        value = rate_by_stage(program, index, reaction, env) * leaving[block].per_rate
        return in_rows(disease, value, disease.blocks[block].stages)

    splits = [
        Multinomial(
            in_rows(disease, count, disease.blocks[block].stages),
            [reaction.name for reaction in reactions.exits[block]],
            [chance(block, reaction) for reaction in reactions.exits[block]],
            in_rows(disease, 1 - leaving[block].chance, disease.blocks[block].stages),
        )
        for block, count in people.items()
    ]
    inflows = [] if inflow_time is None else reactions.inflows
    splits += [
        draws.poisson_split(in_rows(disease, rate_of(program, x.rate, env) * inflow_time), x.name) for x in inflows
    ]
    taken = draws.multinomials(sampler.binomial, splits)
    stayed = dict(people)
    jumped = Jumped(dict(people), {}, {}, stayed)
    moves: Moves = {}
    for block, by_reaction in zip(people, taken, strict=False):
        for reaction, moved in zip(reactions.exits[block], by_reaction, strict=True):
            moved = moved.reshape(people[block].shape)
            if reaction.flow is None:
                stayed[block] -= moved
                jumped.rest[block] -= moved
                jumped.onward[block] = sum_of([jumped.onward.get(block), moved_up(moved, reaction.chain or 0)])
            else:
                moves[block, reaction.flow] = moved
    for reaction, (arrived,) in zip(inflows, taken[len(people) :], strict=True):
        assert reaction.flow is not None
        moves[None, reaction.flow] = arrived.reshape(disease.shape)
    for revised in revisions:
        moves = revised(index, env, moves, sampler)
    for (source, flow), moved in moves.items():
        if source is None:
            jumped.events[flow] = moved
            continue
        stayed[source] -= moved
        record(program, env, jumped, source, flow, moved)
        if program.flows[flow].spread is not None:
            jumped.rest[source] += scattered(program, source, flow, env, moved, sampler) - moved
    return jumped


def record(program: Program, env: Environment, jumped: Jumped, block: int, index: int, moved: ByStage) -> None:
    """Note that these people of a block have taken a flow."""
    flow = program.flows[index]
    disease = program.diseases[flow.disease_index]
    jumped.events[index] = sum_of([jumped.events.get(index), over_stages(disease, moved)])
    jumped.rest[block] -= moved
    if flow.dest == EVERYONE and flow.chain is not None:
        again = first_stage(disease, disease.blocks[block], flow.chain, env)
        jumped.rest[block] += moved.sum(flow.chain, keepdims=True) * again
    elif flow.dest == EVERYONE:
        jumped.rest[block] += shifted(disease, flow, moved)


def scattered(program: Program, block: int, flow: int, env: Environment, movers: ByStage, sampler: Sampler) -> ByStage:
    """Migrants by the place that they go to. Each draw halves the destinations, so few are needed one after another."""
    index, spread = program.flows[flow].disease_index, program.flows[flow].spread
    assert spread is not None
    disease = program.diseases[index]
    name = next(reaction.name for reaction in reactions_of(program, index).exits[block] if reaction.flow == flow)
    shares, targets = evaluate(spread.shares, env), evaluate(spread.targets, env)
    places, width = targets.shape
    depth = (width - 1).bit_length()
    shares = jnp.pad(shares, ((0, 0), (0, 2**depth - width)))
    people = jnp.moveaxis(movers.reshape((-1, *disease.shape)), spread.axis + 1, -1)[..., None]
    for level in range(depth):
        halves = shares.reshape(places, 2**level, 2, -1).sum(-1)
        both = halves.sum(-1)
        first = sampler.named(f"{name} {level}", people, halves[..., 0] / jnp.where(both > 0, both, 1.0))
        people = jnp.stack([first, people - first], -1).reshape((*people.shape[:-1], -1))
    going = jnp.moveaxis(people[..., :width].reshape((*people.shape[:-2], -1)), -1, 0)
    return jnp.moveaxis(jax.ops.segment_sum(going, targets.ravel(), places), 0, spread.axis + 1).reshape(movers.shape)


def draw_branches(
    program: Program, index: int, env: Environment, people: Sequence[ByGroup | None], sampler: Sampler | None
) -> list[Value]:
    """The people who enter each block, as those who enter its state each draw a branch. None stands for nobody."""
    disease, names = program.diseases[index], reactions_of(program, index).names
    if sampler is None:
        return [entering(disease, block, people[block.state], env) for block in disease.blocks]
    arrivals = [people[block.state] for block in disease.blocks]
    branches = [
        sorted(
            (i for i, block in enumerate(disease.blocks) if block.state == state and block.share), key=names.__getitem__
        )
        for state, count in enumerate(people)
        if count is not None
    ]
    branches = [each for each in branches if each]
    splits = [
        Multinomial(
            in_rows(disease, arrivals[blocks[0]]),
            [f"{names[i]} entry" for i in blocks],
            [in_rows(disease, rate_of(program, disease.blocks[i].share, env)) for i in blocks],  # type: ignore[arg-type]
            0.0,
        )
        for blocks in branches
    ]
    for blocks, split, taken in zip(branches, splits, draws.multinomials(sampler.binomial, splits), strict=True):
        for rank, (block, count) in enumerate(zip(blocks, taken, strict=True)):
            if sampler.mode is not Mode.SCORED:
                # Where no share is left to divide by, this adds nobody, but carries the derivative in the share.
                count += jnp.where(sum(split.chances[rank:]) == 0, split.n * split.chances[rank], 0.0)
            arrivals[block] = count.reshape(disease.shape)
    return [
        entering(disease, replace(block, share=None), x, env) for block, x in zip(disease.blocks, arrivals, strict=True)
    ]


def add_arrivals(
    program: Program, index: int, env: Environment, jumped: Jumped, sampler: Sampler | None
) -> ByCompartment:
    """A disease's counts, once those who left a state have entered their next."""
    disease = program.diseases[index]
    arrivals = [
        sum_of(
            shifted(disease, program.flows[i], x) for i, x in jumped.events.items() if program.flows[i].dest == state
        )
        for state in range(len(disease.states))
    ]
    new = draw_branches(program, index, env, arrivals, sampler)
    return stacked(disease, [sum_of([jumped.rest[i], jumped.onward.get(i), each]) for i, each in enumerate(new)])
