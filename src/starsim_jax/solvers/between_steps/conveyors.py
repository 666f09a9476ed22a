"""Conveyors as solvers move them: on by a slot at the end of each step, and out as whole people."""

import jax.numpy as jnp
import numpy as np

from ...arrays import Value, not_negative
from ...model.timeline import ON_POINT
from ...native import draws
from ...program.dynamics import acts_on, blocks_of, stacked
from ...program.nodes import Known, evaluate
from ...program.program import Block, Course, Program
from ...program.ways import ways_of
from ..drawing.moves import Dice, Jumped, in_rows, landed, rate_of, record

# The draws of a release take a turn that no others reach.
RELEASE_TURN = 2**30


def turned(program: Program, index: int, known: Known, counts: Value, dice: Dice | None, is_start: bool) -> Value:
    """A disease's counts, one slot on.

    Those in a fixed delay at the start count as having arrived in the step before, so that its stock is exact at
    each time point. For any other dwell time half of them do, so that their mean stay is.
    """
    course, blocks = program.courses[index], blocks_of(program.courses[index], counts)
    for position, block in enumerate(course.blocks):
        if (axis := block.conveyor_axis) is None:
            continue
        conveyor, people = block.conveyor, jnp.moveaxis(blocks[position], axis, 0)
        assert conveyor is not None
        slots, due, chance = people[:-2], people[-2] + people[-1], jnp.asarray(evaluate(conveyor.leaving, known))
        chance = chance.reshape(chance.shape[:1] + (1,) * (len(block.clocks) - 1) + chance.shape[1:])
        if is_start and conveyor.at_once is not None:
            at_once = evaluate(conveyor.at_once, known)
            chance = at_once + (1 - at_once) * chance
        if dice is None or block.state in course.tallied:
            going = slots * chance
        else:
            going = dice.named(f"{ways_of(program, index).names[position]} conveyor", slots, chance)
        empty = jnp.zeros_like(due)[None]
        after = jnp.concatenate([empty, (slots - going)[:-1], (due + going.sum(0))[None], empty])
        after = (after + people) / 2 if is_start and conveyor.at_once is not None else after
        blocks[position] = jnp.moveaxis(after, 0, axis)
    return stacked(course, blocks)


def releases_in(program: Program, index: int) -> list[int]:
    """A disease's flows that take whole people off a conveyor."""
    flows = [(i, x) for i, x in enumerate(program.flows) if x.course == index and x.timing == "release"]
    return [i for i, x in sorted(flows, key=lambda item: item[1].name) if not program.courses[index].tallies(x)]


def holds_seeds(course: Course, block: Block) -> bool:
    """Whole people who start infectious for a fixed time serve all of it: the chance of dying out depends on that."""
    conveyor = block.conveyor
    return conveyor is not None and conveyor.at_once is None and block.state in course.infectious - course.tallied


def released(
    program: Program, index: int, known: Known, counts: Value, share: Value, dice: Dice, step: Value | None
) -> tuple[Value, dict[int, Value]]:
    """A disease's counts once each of the due has left with the chance `share`, and how many took each flow.

    Within step number `step`, seeds that are held stay. They leave at its end, which is a `step` of None.
    """
    course, names = program.courses[index], ways_of(program, index).names
    jumped = Jumped(dict(enumerate(blocks_of(course, counts))), {}, {})
    for position, block in enumerate(course.blocks):
        flows = [i for i in releases_in(program, index) if position in acts_on(program.flows[i], course)]
        if not flows or (axis := block.conveyor_axis) is None or (step is None and not holds_seeds(course, block)):
            continue
        leaving = program.timeline.dt * share
        if step is not None and holds_seeds(course, block) and (conveyor := block.conveyor):
            # Until a whole delay has passed, only seeds can be due.
            leaving = leaving * (step + 1 - ON_POINT > rate_of(program, conveyor.mean, known) / program.timeline.dt)
        stages = tuple(1 if each == axis else size for each, size in enumerate(block.stages))
        chances = [rate_of(program, program.flows[i].rate, known) * leaving for i in flows]
        split = draws.Split(
            in_rows(course, jnp.take(jumped.rest[position], np.array([-2]), axis), stages),
            [f"{names[position]}: {program.flows[i].name}" for i in flows],
            [in_rows(course, chance, stages) for chance in chances],
            in_rows(course, not_negative(1 - sum(chances)), stages),
        )
        is_due = np.arange(-block.stages[axis], 0).reshape((-1,) + (1,) * (len(stages + course.shape) - axis - 1)) == -2
        for flow, moved in zip(flows, draws.multinomials(dice.binomial, [split])[0], strict=True):
            record(program, known, jumped, position, flow, moved.reshape(stages + course.shape) * is_due)
    return landed(program, index, known, jumped, dice), jumped.events
