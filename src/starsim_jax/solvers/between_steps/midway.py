"""People who start part of the way through a dwell time, as the pregnant do."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from ...arrays import Value, share_of
from ...program.dynamics import acts_on
from ...program.nodes import ONE, Known, evaluate, total
from ...program.program import Program


def _time_spent(program: Program, index: int, position: int, known: Known) -> Value:
    """How long someone who enters a state spends in each stage of one of its blocks; on a conveyor, in steps."""
    course = program.courses[index]
    block = course.blocks[position]
    own = [x for x in program.flows if x.course == index and x.source == block.state and position in acts_on(x, course)]
    hazard = evaluate(total(x.rate for x in own if x.clock is None and x.timing == "hazard"), known)
    share = jnp.broadcast_to(evaluate(block.share or ONE, known), (1, *course.shape))
    if not block.clocks:
        return share_of(share, hazard)
    (clock,) = block.clocks
    stage = np.arange(clock.stages).reshape((-1,) + (1,) * len(course.shape))
    if clock.conveyor is None:
        pace, first = evaluate(clock.pace, known), 0 if clock.first is None else evaluate(clock.first, known)
        return share * (stage >= first) * (pace / (pace + hazard)) ** (stage - first) / (pace + hazard)
    staying = jnp.cumprod(1 - evaluate(clock.conveyor.leaving, known), 0)[:-1]
    slots = staying * jnp.exp(-hazard * program.timeline.dt * stage[1:-2])
    due = jnp.broadcast_to(jnp.exp(-hazard * evaluate(clock.conveyor.mean, known)), slots[:1].shape)
    return share * jnp.concatenate([0 * due, slots, due, 0 * due])


def spread_midway(program: Program, index: int, known: Known, counts: Value, is_whole: bool) -> Value:
    """A disease's counts, with those in its `midway` states over their stages as a steady inflow would leave them."""
    course = program.courses[index]
    for state in course.midway:
        positions = [i for i, block in enumerate(course.blocks) if block.state == state]
        if max(len(course.blocks[i].clocks) for i in positions) != 1:
            continue
        rows = slice(course.rows[positions[0]].start, course.rows[positions[-1]].stop)
        weights = jnp.concatenate([_time_spent(program, index, i, known) for i in positions])
        so_far = jnp.cumsum(weights / weights.sum(0), 0) * counts[rows].sum(0)
        so_far += lax.stop_gradient(jnp.round(so_far) - so_far) if is_whole else 0.0
        counts = counts.at[rows].set(jnp.diff(so_far, axis=0, prepend=0.0))
    return counts
