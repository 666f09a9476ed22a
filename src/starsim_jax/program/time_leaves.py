"""The leaves that depend on time, at many times at once."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ..backend.arrays import Value, is_traced, namespace
from ..model.timeline import ON_POINT, Timeline
from .nodes import ONE, TIME, Environment, Node, evaluate, operation, piece, static
from .program import Program

# Up to this many comparisons, counting the times passed is faster than searching for them.
_COMPARISONS = 100_000
# Up to this many times are compared one by one, which is no reduction, and so fits in any kernel.
FEW_KNOTS = 8


def passed(knots: Float[Value, " knots"], times: Float[Value, "*times"]) -> Int[Value, "*times"]:
    if namespace(knots, times) is np:
        return np.searchsorted(knots, times, "right")
    if 0 < knots.size <= FEW_KNOTS and is_traced(knots):
        return sum((knot <= times).astype(np.int32) for knot in jnp.unstack(knots))
    method = "compare_all" if knots.size * times.size <= _COMPARISONS else "scan"
    return jnp.searchsorted(knots, times, "right", method=method)


def at_times(program: Program, env: Environment, times: Float[Value, " times"]) -> Environment:
    """The time, and the piece that each series is in, from each of `times` on."""
    just_after = times + ON_POINT * program.timeline.dt
    return {TIME: times} | {node: passed(evaluate(node.args[0], env), just_after) for node in program.nodes("piece")}


def at_time(program: Program, env: Environment, time: Float[Value, ""]) -> Environment:
    times = namespace(time).reshape(time, 1)
    return {node: column[0] for node, column in at_times(program, env, times).items()}


def step_index(timeline: Timeline) -> Node:
    return piece(static(timeline.points[1:-1]))


def phase_in_step(timeline: Timeline) -> Node:
    """From 0 at the start of each step to 1 at its end."""
    return (TIME - static(timeline.start)) * static(1 / timeline.dt) - step_index(timeline)


def on_declared_points(timeline: Timeline) -> Node:
    """1 in the first inner step of each declared step, and 0 in the others."""
    if timeline.inner == 1:
        return ONE
    is_first = 1.0 * timeline.is_declared(np.arange(timeline.steps))
    return operation("take", static(is_first), step_index(timeline), data=0)
