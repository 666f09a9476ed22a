"""From a run's inner steps to the declared ones: levels are read at each time point, and flows are added up."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from ..backend.arrays import Value
from ..program.nodes import Environment, Node, tabulate
from ..program.outcome_timing import weighted_flows
from ..program.program import Program
from ..program.shapes import StepNumber
from ..program.time_leaves import at_times


def weighted_totals(
    program: Program, env: Environment, first: StepNumber, steps: int, columns: Environment
) -> Environment:
    """The columns of the flows that results weigh by a value in time, read in the middle of each inner step."""
    timeline = program.timeline
    nodes = weighted_flows(program) if timeline.inner > 1 else []
    if not nodes:
        return {}
    clock = at_times(program, env, timeline.start + timeline.dt * (first + np.arange(steps) + 0.5))
    return dict(zip(nodes, tabulate(nodes, env, columns | clock), strict=True))


def summed_by_step(column: Float[Value, "inner_steps *groups"], inner: int) -> Float[Value, "steps *groups"]:
    return column if inner == 1 or column is None else column.reshape((-1, inner, *column.shape[1:])).sum(1)


def by_declared_step(program: Program, columns: Environment, flows: Iterable[Node]) -> Environment:
    """A row for each declared step, from one for each inner step. `flows` are the counters and the outcomes."""
    inner = program.timeline.inner
    if inner == 1:
        return columns
    totals = {x for x in flows if not (x.op == "outcome" and program.outcomes[x.data].is_level)}
    return {x: summed_by_step(rows, inner) if x in totals else rows[inner - 1 :: inner] for x, rows in columns.items()}
