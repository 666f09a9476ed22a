"""The kernels of the delays that a fit does not move, worked out once and not at each call of its density."""

import functools
from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ..backend.arrays import Value, is_traced
from ..ensembles.executables import SharedJit
from ..program.nodes import static, walk
from ..program.outcome_timing import is_constant, is_discrete
from ..program.program import Delay, Outcome, Program
from ..results.delay_kernels import kernels
from ..results.reporting import moments_out
from ..solvers.model import Model


def with_known_kernels(model: Model, fitted: Container[str], jit: Callable[[Callable[..., Any]], SharedJit]) -> Program:
    """The model's program, which is then right only while the parameters that are not `fitted` keep their values."""
    program, stepped = model.program, model.program.stepped
    given = {
        node: value
        for node, value in program.bind(model.pars, model.constants).items()
        if (node.op == "constant" or (node.op == "par" and node.data not in fitted)) and not is_traced(value)
    }

    @functools.cache
    def known(delay: Delay, rank: int, moments: int, out: int) -> Delay:
        roots = delay.scale, *delay.args
        leaves = [node for node in walk(roots) if not node.args and node.op != "static"]
        if is_discrete(delay) or not all(map(is_constant, roots)) or not all(node in given for node in leaves):
            return delay

        def both(*values: Value) -> tuple[Value, Value]:
            return kernels(delay, dict(zip(leaves, values, strict=True)), stepped.timeline.dt, rank, moments, out)

        # By its executable, which runs at once even while the density is being traced.
        values = [np.asarray(given[node]) for node in leaves]
        kernel, left_out = jax.device_get(jit(both).compiler(*values)()(*values))
        return replace(delay, kernels=(static(kernel), static(left_out)))

    def with_kernels(outcome: Outcome) -> Outcome:
        outs = [count for counts in moments_out(outcome) for count in counts]
        stages = zip(outcome.delays + outcome.stays, [outcome.moment_count, *outs], outs, strict=False)
        found = tuple(known(delay, len(outcome.shape), moments, out) for delay, moments, out in stages)
        return outcome.with_delays(found[: len(outcome.delays)], found[len(outcome.delays) :])

    if (outcomes := tuple(map(with_kernels, stepped.outcomes))) == stepped.outcomes:
        return program
    stepped = replace(stepped, outcomes=outcomes)
    return replace(program, inner=stepped) if program.inner else stepped
