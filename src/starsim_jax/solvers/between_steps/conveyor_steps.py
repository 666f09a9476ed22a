"""Conveyors as solvers move them: on by a slot at the end of each step, and out as whole people."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

from ...backend.arrays import Value, not_negative
from ...backend.native import draws
from ...program.dynamics import acts_on, blocks_of, stacked
from ...program.nodes import Environment, evaluate
from ...program.program import Block, Conveyor, DiseaseLayout, ErlangChain, PeriodicConveyor, Program
from ...program.reactions import reactions_of
from ...program.shapes import ByCompartment, ByGroup, Scalar, StepNumber
from ..stochastic.random_moves import Jumped, Sampler, add_arrivals, in_rows, rate_of, record

# The draws of a release take a turn that no others reach.
RELEASE_TURN = 2**30
_DUE, _LAST = -2, -1


def _lane_of(chain: ErlangChain) -> int:
    """The stages of a conveyor's second lane, which lie between its slots and those who are due."""
    return 0 if chain.conveyor is None else chain.stages - 2 - chain.conveyor.leaving.shape[0]


def _conveyors(disease: DiseaseLayout) -> Iterator[tuple[int, Block, int, Conveyor, int]]:
    """For each block with a conveyor: its number, the block, the conveyor's axis, the conveyor, and its lane's size."""
    for position, block in enumerate(disease.blocks):
        if (axis := block.conveyor_axis) is not None and block.conveyor is not None:
            yield position, block, axis, block.conveyor, _lane_of(block.chains[axis])


def _leaving(block: Block, conveyor: Conveyor, env: Environment) -> Value:
    chance = jnp.asarray(evaluate(conveyor.leaving, env))
    return chance.reshape(chance.shape[:1] + (1,) * (len(block.chains) - 1) + chance.shape[1:])


def board_conveyors(disease: DiseaseLayout, env: Environment, counts: ByCompartment) -> ByCompartment:
    """A disease's counts at the start of a step, with those who entered a conveyor at that time point in place.

    They are the only ones in its first slot. In a fixed delay they take the second lane. In any other dwell time half
    of them count as having arrived in the step before, so that their mean stay is right.
    """
    boarding = [each for each in _conveyors(disease) if each[4] or each[3].at_once is not None]
    if not boarding:
        return counts
    blocks = blocks_of(disease, counts)
    for position, block, axis, conveyor, lane in boarding:
        people = jnp.moveaxis(blocks[position], axis, 0)
        stage = np.arange(-len(people), 0).reshape((-1,) + (1,) * (people.ndim - 1))
        first = stage + len(people) == 0
        if conveyor.at_once is None:
            moves = 1.0 * (stage + len(people) == lane) - first
        else:
            at_once = evaluate(conveyor.at_once, env)
            due = at_once + (1 - at_once) * _leaving(block, conveyor, env)[0]
            moves = (due * (stage == _DUE) + (1 - due) * (stage + len(people) == 1) - first) / 2
        blocks[position] = jnp.moveaxis(people + people[0] * moves, 0, axis)
    return stacked(disease, blocks)


def advance_conveyors(
    program: Program, index: int, env: Environment, counts: ByCompartment, sampler: Sampler | None, step: StepNumber
) -> tuple[ByCompartment, dict[int, ByGroup]]:
    """A disease's counts, one slot on; and how many took each flow as they came to the end of a second lane."""
    disease, blocks, events = program.diseases[index], blocks_of(program.diseases[index], counts), dict[int, ByGroup]()
    laned = []
    for position, block, axis, conveyor, lane in _conveyors(disease):
        people, chance = jnp.moveaxis(blocks[position], axis, 0), _leaving(block, conveyor, env)
        riding, slots = people[:_DUE], len(chance)
        chance = jnp.concatenate([chance, chance]) if lane else chance
        moves = conveyor.ends_period(program.timeline, step) if isinstance(conveyor, PeriodicConveyor) else None
        chance = chance if moves is None else chance * moves
        if sampler is None or block.state in disease.continuous:
            going = riding * chance
        elif moves is not None:
            # Independent draws would make infections vary more than a Poisson about the renewal equation.
            going = sampler.rounded(f"{reactions_of(program, index).names[position]} conveyor", riding * chance)
        else:
            going = sampler.named(f"{reactions_of(program, index).names[position]} conveyor", riding, chance)
        # The last slot of each lane is emptied, so the first lane hands nobody to the second.
        onward = jnp.concatenate([jnp.zeros_like(riding[:1]), (riding - going)[:-1]])
        if moves is not None:
            # All of a periodic conveyor is a second lane.
            onward, slots = jnp.where(moves, onward, riding), 0
        due = people[_DUE] + people[_LAST] + going[:slots].sum(0)
        blocks[position] = jnp.moveaxis(jnp.concatenate([onward, due[None], going[slots:].sum(0)[None]]), 0, axis)
        laned += [position] * bool(lane or moves is not None)
    counts = stacked(disease, blocks)
    for is_continuous in (True, False):
        if own := [i for i in laned if (disease.blocks[i].state in disease.continuous) == is_continuous]:
            counts, left = _leave(program, index, env, counts, own, _LAST, 1.0, None if is_continuous else sampler)
            events |= left
    return counts, events


def hold_back(
    program: Program, index: int, env: Environment, counts: ByCompartment
) -> tuple[ByCompartment, dict[int, ByGroup]]:
    """A disease's counts for an ODE to step from, and the people, fewer than none, who took each flow to make them.

    Two errors of a fixed delay go as the rise from the due to those who are due next, and both are taken away here.
    Rounding a fraction f of a step lets f (1 - f) / 2 of the rise go early, so they wait for the next step. Leaving at
    a constant rate has a twelfth of it gone too soon, on average over the step, so they are held until its end.
    """
    disease_index, blocks, held = (
        program.diseases[index],
        blocks_of(program.diseases[index], counts),
        dict[int, ByGroup](),
    )
    for position, block, axis, conveyor, _ in _fixed(disease_index):
        people, chance = jnp.moveaxis(blocks[position], axis, 0), _leaving(block, conveyor, env)
        stage = np.arange(len(people)).reshape((-1,) + (1,) * (people.ndim - 1))
        due, following = people[_DUE], (people[: len(chance)] * chance).sum(0)
        rounded, first = (chance * (1 - chance)).sum(0) / 2, jnp.argmax(chance > 0, 0)
        # The due include those who waited. With a delay of one step, those who are due next are yet to arrive.
        rise = jnp.clip(following - due, -following, due) / (1 - rounded) * (first > 0)
        waiting = rounded * rise * (1.0 * (stage == first + 1) - (stage == len(people) + _DUE))
        blocks[position] = jnp.moveaxis(people + waiting, 0, axis)
        held[position] = jnp.moveaxis(rise / 12 * (stage == len(people) + _LAST), 0, axis)
    if not held:
        return counts, {}
    extra = stacked(disease_index, [held.get(position) for position in range(len(blocks))])
    moved, events = _leave(program, index, env, -extra, list(held), _LAST, 1.0, None)
    return stacked(disease_index, blocks) + extra + moved, events


def release_held_back(
    program: Program, index: int, env: Environment, counts: ByCompartment
) -> tuple[ByCompartment, dict[int, ByGroup]]:
    """A disease's counts at the end of an ODE's step, once those held back have left; and how many took each flow."""
    disease, blocks = program.diseases[index], blocks_of(program.diseases[index], counts)
    if not (fixed := _fixed(disease)):
        return counts, {}
    for position, _, axis, *_ in fixed:
        # The last stage holds them, less the due who have left.
        people = jnp.moveaxis(blocks[position], axis, 0)
        ends = jnp.stack([jnp.zeros_like(people[_DUE]), people[_DUE] + people[_LAST]])
        blocks[position] = jnp.moveaxis(jnp.concatenate([people[:_DUE], ends]), 0, axis)
    return _leave(program, index, env, stacked(disease, blocks), [each[0] for each in fixed], _LAST, 1.0, None)


def _fixed(disease: DiseaseLayout) -> list[tuple[int, Block, int, Conveyor, int]]:
    fixed = (x for x in _conveyors(disease) if x[3].at_once is None and not isinstance(x[3], PeriodicConveyor))
    return [x for x in fixed if x[1].state not in disease.midway]


def releases_in(program: Program, index: int) -> list[int]:
    """A disease's flows that take whole people off a conveyor."""
    return [i for i in _releases(program, index) if not program.diseases[index].is_continuous(program.flows[i])]


def _releases(program: Program, index: int) -> list[int]:
    flows = [(i, x) for i, x in enumerate(program.flows) if x.disease_index == index and x.timing == "release"]
    return [i for i, _ in sorted(flows, key=lambda item: item[1].name)]


def release_due(
    program: Program, index: int, env: Environment, counts: ByCompartment, share: Scalar | float, sampler: Sampler
) -> tuple[ByCompartment, dict[int, ByGroup]]:
    """A disease's counts once each of the due has left with the chance `share`, and how many took each flow."""
    disease = program.diseases[index]
    blocks = [position for position, block, *_ in _conveyors(disease) if block.state not in disease.continuous]
    return _leave(program, index, env, counts, blocks, _DUE, share, sampler)


def _leave(
    program: Program,
    index: int,
    env: Environment,
    counts: ByCompartment,
    blocks: list[int],
    stage: int,
    share: Scalar | float,
    sampler: Sampler | None,
) -> tuple[ByCompartment, dict[int, ByGroup]]:
    """Move people out of one stage of some blocks' conveyors, by their releases, each with the chance `share`."""
    disease, names = program.diseases[index], reactions_of(program, index).names
    jumped = Jumped(dict(enumerate(blocks_of(disease, counts))), {}, {})
    for position, block, axis, *_ in (each for each in _conveyors(disease) if each[0] in blocks):
        flows = [i for i in _releases(program, index) if position in acts_on(program.flows[i], disease)]
        if not flows:
            continue
        stages = tuple(1 if each == axis else size for each, size in enumerate(block.stages))
        people = in_rows(disease, jnp.take(jumped.rest[position], np.array([stage]), axis), stages)
        rates = [rate_of(program, program.flows[i].rate, env) for i in flows]
        chances = [in_rows(disease, rate * program.timeline.dt * share, stages) for rate in rates]
        moves = [people * chance for chance in chances]
        if sampler is not None:
            labels = [f"{names[position]}: {program.flows[i].name}" for i in flows]
            split = draws.Multinomial(people, labels, chances, not_negative(1 - sum(chances)))
            moves = draws.multinomials(sampler.binomial, [split])[0]
        along = np.arange(-block.stages[axis], 0).reshape((-1,) + (1,) * (len(stages + disease.shape) - axis - 1))
        for flow, moved in zip(flows, moves, strict=True):
            record(program, env, jumped, position, flow, moved.reshape(stages + disease.shape) * (along == stage))
    return add_arrivals(program, index, env, jumped, sampler), jumped.events
