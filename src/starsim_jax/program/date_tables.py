"""The tables that hold the dates of a program's interventions, which a fit passes to its compiled code.

They are nodes of the structure. An ODE's run takes their values from its environment if they are there, and so is
the same code for other dates.
"""

from dataclasses import replace

import jax
import numpy as np

from ..backend.arrays import Value, is_traced
from .nodes import Environment, Node, evaluate, walk
from .program import Program, nodes_in
from .time_leaves import FEW_KNOTS, step_index

# Each table adds a little to a gradient's time, and to its compiling.
_MOST_TABLES = 16


def _are_dates(times: np.ndarray, program: Program) -> bool:
    """Whether these are a few times that cut no step. Evenly spaced ones are a calendar, such as a walk's."""
    timeline = program.timeline
    inside = times[(times > timeline.start) & (times < timeline.stop)]
    is_calendar = len(times) > 2 and np.allclose(np.diff(times), times[1] - times[0])
    return 0 < len(times) <= FEW_KNOTS and not is_calendar and bool(np.isin(inside, timeline.points).all())


def date_tables(program: Program) -> tuple[Node, ...]:
    """The dates of spans and of short series, and the steps in which each delivery is made."""
    # In single precision, a date could round to the wrong side of a time point.
    if jax.dtypes.canonicalize_dtype(float) != np.float64:
        return ()
    program = program.stepped
    knots = (node.args[0] for node in program.nodes("piece") if node.args[0].op == "static")
    tables = [node for node in knots if _are_dates(evaluate(node, {}), program)]
    step = step_index(program.timeline)
    by_step = (node.args[0] for node in walk(nodes_in(program.pulses)) if node.op == "take" and node.args[1] is step)
    tables += dict.fromkeys(node for node in by_step if node.op == "static")
    return tuple(tables) if len(tables) <= _MOST_TABLES else ()


def without_unread(program: Program, constants: tuple[Value, ...]) -> tuple[Value, ...]:
    """With None for the constants that no run reads, such as the dates as declared, which would be compiled in."""
    read = set(walk(nodes_in(tuple(replace(each, constants=()) for each in (program, program.stepped)))))
    pairs = zip(program.constants, constants, strict=True)
    return tuple(x if node in read else None for node, x in pairs)


def passed_dates(piece: Node, env: Environment) -> Value | None:
    """A piece's times, if they are among the tables that were passed."""
    (times,) = piece.args
    return env[times] if times.op == "static" and is_traced(env.get(times)) else None
