"""People who start part of the way through a dwell time, as the pregnant do."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from ...arrays import Value
from ...program.dynamics import acts_on, blocks_of, stacked
from ...program.nodes import Known, evaluate, total
from ...program.program import Program


def spread_midway(program: Program, index: int, known: Known, counts: Value, is_whole: bool) -> Value:
    """A disease's counts, with those in its `midway` states over their stages as a steady inflow would leave them."""
    course, blocks = program.courses[index], blocks_of(program.courses[index], counts)
    for position, block in enumerate(course.blocks):
        if block.state not in course.midway or len(block.clocks) != 1:
            continue
        own = [
            x for x in program.flows if x.course == index and x.source == block.state and position in acts_on(x, course)
        ]
        clock, hazard = (
            block.clocks[0],
            evaluate(total(x.rate for x in own if x.clock is None and x.timing == "hazard"), known),
        )
        stage = np.arange(clock.stages).reshape((-1,) + (1,) * len(course.shape))
        if clock.conveyor is None:
            pace, first = evaluate(clock.pace, known), 0 if clock.first is None else evaluate(clock.first, known)
            weights = (stage >= first) * (pace / (pace + hazard)) ** stage
        else:
            staying = jnp.cumprod(1 - evaluate(clock.conveyor.leaving, known), 0)[:-1]
            slots = staying * jnp.exp(-hazard * program.timeline.dt * stage[1:-2])
            due = jnp.broadcast_to(jnp.exp(-hazard * evaluate(clock.conveyor.mean, known)), slots[:1].shape)
            weights = jnp.concatenate([0 * due, slots, due, 0 * due])
        so_far = jnp.cumsum(weights / weights.sum(0), 0) * blocks[position].sum(0)
        so_far += lax.stop_gradient(jnp.round(so_far) - so_far) if is_whole else 0.0
        blocks[position] = jnp.diff(so_far, axis=0, prepend=0.0)
    return stacked(course, blocks)
