"""The capacity of a run: its most agents, and rows of the infection log. A native call's outputs have fixed shapes."""

import math
from collections.abc import Callable

import jax
import numpy as np

from ...program.agent_nodes import has_no_mean
from ...program.nodes import Environment, evaluate
from ...program.program import EVERYONE, Program

# A population that grows without limit gets a capacity of this many times its start, and more only once it needs it.
_MOST_GROWTH = 50
_INFECTIONS_EACH = 4
# Births after an event are guessed at this many a year for each person.
_CRUDE_BIRTHS = 0.025
# A branching process starts with capacity for the first of these many cases, and is enlarged up to the second.
_FIRST_CASES, MOST_CASES = 2**10, 2**22


def _coarse(number: float) -> int:
    """Rounded up to a few significant bits, so that a small change in a value compiles nothing."""
    unit = 2 ** max(int(math.log2(max(number, 1))) - 2, 0)
    return math.ceil(number / unit) * unit


def agents_needed(program: Program, start: Callable[[], Environment | None]) -> int:
    """Everyone who will ever live, if births and deaths go on at their starting rates a person, and a quarter more."""
    plan = program.agents
    assert plan is not None
    if program.is_branching:
        return _coarse(_FIRST_CASES + 4 * plan.agents)
    inflows = [exit.rate.value for exit in plan.exits if exit.source is None and exit.rate]
    if not inflows and not plan.births:
        return plan.agents
    if (env := start()) is None:
        return 2 * plan.agents
    env, shape = dict(env), program.diseases[0].shape
    deaths = [x.rate for i in plan.life if (x := program.flows[i]).source == EVERYONE and x.dest is None]
    with jax.ensure_compile_time_eval():
        arriving = sum(np.broadcast_to(evaluate(x, env), shape).sum() for x in inflows) / float(
            evaluate(plan.total_pop, env)
        )
        arriving += _CRUDE_BIRTHS / program.timeline.year * len(plan.births)
        dying = sum(np.min(evaluate(rate, env)) for rate in deaths if not has_no_mean(rate))
    span = program.timeline.steps * program.timeline.dt
    born = plan.agents * min(arriving * span * math.exp(min(max(arriving - dying, 0) * span / 2, 2)), _MOST_GROWTH)
    return _coarse(plan.agents + 1.25 * born + 6 * math.sqrt(born) + 16)


def log_rows_needed(program: Program, agents: int) -> int:
    """One infection for each agent and disease, or a few if the infected can become susceptible again."""
    if program.is_branching:
        return agents
    rows = 0
    for index, disease in enumerate(program.diseases):
        flows = [flow for flow in program.flows if flow.disease_index == index]
        sources = {flow.source for flow in flows if flow.dest in disease.infected and flow.source is not None}
        can_return = any(flow.dest in sources - disease.infected and flow.source is not None for flow in flows)
        rows += agents * (_INFECTIONS_EACH if can_return else 1)
    return rows
