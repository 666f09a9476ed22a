"""How much happens in one step at the starting rates, for solvers whose error grows with that."""

from collections.abc import Collection

import jax
import numpy as np

from ...program.agent_nodes import has_no_mean
from ...program.dynamics import add_flows, placed
from ...program.leaves import count_node
from ...program.nodes import ONE, Environment, Node, evaluate, walk
from ...program.notes import Remarks
from ...program.operations import CERTAIN
from ...program.program import Program
from ...program.reactions import reactions_of
from .rounding import infected_people

SMALL_CHANGE = 0.1
# This many infections a case in one step gets a note, even if the solver chose the step.
FAST_GROWTH = 0.5
# A chance of 1 is meant to be taken in a whole step.
A_CERTAINTY = CERTAIN**0.5


def at_starting_counts(program: Program, env: Environment) -> Environment:
    """`env`, which has the states' counts, with the flows too if a rate reads them."""
    if any(node.op == "flow" for node in walk(program.movers)):
        people = [
            [env[count_node(i, x, c.shape)] for x in range(len(c.states))] for i, c in enumerate(program.diseases)
        ]
        add_flows(
            program,
            env,
            [placed(disease_index, x, env) for disease_index, x in zip(program.diseases, people, strict=True)],
        )
    return env


def exit_rates(program: Program) -> list[Node]:
    """The total out of each block. A conveyor of the infectious, which paces growth, counts as one over its mean."""
    rates = []
    for index, disease in enumerate(program.diseases):
        for block, rate in zip(disease.blocks, reactions_of(program, index).totals, strict=True):
            means = [x.conveyor.mean for x in block.chains if x.conveyor and block.state in disease.infectious]
            rates.append(rate + ONE / means[0] if means else rate)
    return rates


def changes_in_a_step(program: Program, env: Environment) -> tuple[dict[str, float], list[float]]:
    """Rate * dt at the start, for each event and for the total out of each block. An infection's is per case."""

    def largest(node: Node) -> float:
        if has_no_mean(node):
            return 0.0
        return float(np.nan_to_num(np.asarray(evaluate(node, env)), posinf=0.0).max()) * program.timeline.dt

    with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
        env, events = at_starting_counts(program, dict(env)), dict[str, float]()
        drawn = [
            x for x in program.flows if x.timing == "hazard" and not program.diseases[x.disease_index].is_continuous(x)
        ]
        for flow in (flow for flow in drawn if flow.source is not None and not has_no_mean(flow.rate)):
            disease, name = program.diseases[flow.disease_index], flow.event
            change = largest(flow.rate)
            if (
                flow.infects
                and (cases := infected_people(program, env, flow.disease_index))
                and flow.source is not None
            ):
                at_risk = env[count_node(flow.disease_index, flow.source, disease.shape)]
                change = float(np.sum(evaluate(flow.rate, env) * at_risk) / cases) * program.timeline.dt
            events[name] = events.get(name, 0.0) + change
        return events, list(map(largest, exit_rates(program)))


def remark_on_large_steps(
    program: Program,
    env: Environment,
    substeps: int,
    most_growth: float,
    remarks: Remarks,
    leaving_out: Collection[str] = (),
    least: float = SMALL_CHANGE,
) -> None:
    infections = {flow.event for flow in program.flows if flow.infects}
    large = [
        f"{name} ({change / substeps:.2g})"
        for name, change in changes_in_a_step(program, env)[0].items()
        if change / substeps > (most_growth if name in infections else least + 1e-5)
        and name not in leaving_out
        and change < A_CERTAINTY
    ]
    if large:
        step = "dt" if substeps == 1 else f"dt / {substeps}"
        remarks.caution(
            f"rate * {step} is large for {', '.join(large)}, and whole steps can be off the ODE by about that "
            "share; sim.check_dt() measures the effect, and a smaller dt removes it"
        )
