"""How much of a run is held in memory at once."""

import math

from .nodes import walk
from .program import Program, nodes_in

# A run whose inner steps give more numbers than this is recorded a part at a time.
MOST_HELD = 2**21


def numbers_per_step(program: Program) -> int:
    series = [node for node in walk(nodes_in(program.readouts)) if node.op in ("count", "outcome")]
    return sum(math.prod(node.shape) for node in (*series, *program.counters))


def steps_held(program: Program, steps: int) -> int:
    """How many declared steps of a run are held at once, in each of its equal parts.

    Agents are not copied between parts.
    """
    if program.timeline.inner == 1 or program.agents is not None:
        return steps
    most = min(MOST_HELD // (program.timeline.inner * max(numbers_per_step(program), 1)), steps)
    return next((length for length in range(most, 1, -1) if steps % length == 0), 1)


def rows_held(program: Program) -> int:
    """The rows of results that a whole run holds: its own, or the inner steps of one part if those are more."""
    steps = program.timeline.declared.steps
    return max(steps, steps_held(program, steps) * program.timeline.inner)
