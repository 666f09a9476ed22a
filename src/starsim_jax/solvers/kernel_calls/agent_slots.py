"""The slots of a run of agents: the parts of its steps for which values in time are held, and that no jump crosses."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from ...arrays import Value
from ...model.timeline import ON_POINT
from ...program.clock import at_times
from ...program.nodes import TIME, Environment, Node, Varies, evaluate, walk
from ...program.program import Program, nodes_in

# A value that varies smoothly is held for about half a day, in a number of parts of a step within these limits.
_PARTS_A_DAY, _FEWEST_PARTS, _MOST_PARTS = 2, 4, 64


@functools.lru_cache(maxsize=64)
def _changes(program: Program) -> tuple[int, np.ndarray, list[Node]]:
    """The equal parts of a step; the fixed jumps inside steps, in steps from the start; and the dates of any others."""
    plan, timeline = program.agents, program.timeline
    assert plan is not None
    others = (*(program.flows[i] for i in plan.life), *(pulse.live for pulse in program.pulses))
    read = nodes_in((plan.exits, plan.routes, plan.births, plan.reports, others))
    changing = list(walk(read, lambda node: node.varies > Varies.NEVER and node.op != "noise"))
    dates = [node.args[0] for node in changing if node.op == "piece"]
    fixed = np.unique(np.concatenate([np.empty(0), *(evaluate(x, {}) for x in dates if x.op == "static")]))
    fixed = (fixed[(fixed > timeline.start) & (fixed < timeline.stop)] - timeline.start) / timeline.dt
    parts = min(max(math.ceil(_PARTS_A_DAY * 365 * timeline.dt / timeline.year), _FEWEST_PARTS), _MOST_PARTS)
    inside = fixed[abs(fixed - fixed.round()) > ON_POINT]
    return parts if TIME in changing else 1, inside, [x for x in dates if x.op != "static"]


def with_slots(
    program: Program, env: Environment, columns: Environment, first: Value, steps: int
) -> tuple[Environment, Value]:
    """`columns`, which have a row for each step, and after those a row for each slot; and the slots' ends, in steps."""
    timeline, (parts, fixed, moving) = program.timeline, _changes(program)
    if parts == 1 and not len(fixed) and not moving:
        return columns, jnp.zeros(0)
    jumps = [(jnp.ravel(evaluate(each, dict(env))) - timeline.start) / timeline.dt - first for each in moving]
    if len(fixed):
        most = int((np.searchsorted(fixed, fixed + steps) - np.arange(len(fixed))).max())
        jumps.append(lax.dynamic_slice_in_dim(jnp.asarray(fixed), jnp.sum(fixed <= first), most) - first)
    jumps = [jnp.where(abs(x - jnp.round(x)) > ON_POINT, x, jnp.round(x)).clip(0, steps) for x in jumps]
    ends = jnp.concatenate([np.arange(1, steps * parts + 1) / parts, *jumps])
    ends = lax.stop_gradient(jnp.sort(jnp.nan_to_num(ends)) if jumps else ends)
    middles = (ends + jnp.concatenate([jnp.zeros(1), ends[:-1]])) / 2
    step = jnp.minimum(middles.astype(int), steps - 1)
    inner = at_times(program, dict(env), timeline.start + timeline.dt * (first + middles))
    rows = {x: jnp.concatenate([y, inner[x] if x in inner else jnp.asarray(y)[step]]) for x, y in columns.items()}
    return rows, first + ends
