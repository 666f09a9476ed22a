"""The delays and generation times that a fit does not move, worked out once and not at each call of its density."""

import functools
from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ..backend.arrays import is_traced
from ..ensembles.executables import SharedJit
from ..program.nodes import Environment, Node, evaluate, static, substituted, walk
from ..program.outcome_timing import is_constant, is_discrete
from ..program.program import Delay, Outcome, Program, nodes_in
from ..results.delay_kernels import kernels
from ..results.reporting import moments_out
from ..solvers.between_steps.renewal_start import renewals
from ..solvers.model import Model

_NEGLIGIBLE = 1e-14


def with_known_kernels(model: Model, fitted: Container[str], jit: Callable[[Callable[..., Any]], SharedJit]) -> Program:
    """The model's program, which is then right only while the parameters that are not `fitted` keep their values."""
    program, stepped = model.program, model.program.stepped
    given = {
        node: value
        for node, value in program.bind(model.pars, model.constants).items()
        if (node.op == "constant" or (node.op == "par" and node.data not in fitted)) and not is_traced(value)
    }

    def is_known(*roots: Node) -> bool:
        return all(x.args or x.op == "static" or x in given for x in walk(roots))

    def worked_out(function: Callable[[Environment], Any], *roots: Node) -> Any:
        leaves = [node for node in walk(roots) if node in given]
        values = [np.asarray(given[node]) for node in leaves]
        # By its executable, which runs at once even while the density is being traced.
        compiler = jit(lambda *values: function(dict(zip(leaves, values, strict=True)))).compiler(*values)
        return jax.device_get(compiler()(*values))

    @functools.cache
    def known(delay: Delay, rank: int, moments: int, out: int) -> Delay:
        roots = delay.scale, *delay.args
        if is_discrete(delay) or not all(map(is_constant, roots)) or not is_known(*roots):
            return delay
        kernel, left_out = worked_out(lambda env: kernels(delay, env, stepped.timeline.dt, rank, moments, out), *roots)
        # Where a kernel has fallen to the error of rounding, it is left off. A NaN is kept.
        sizes = np.abs(kernel).reshape(len(kernel), -1).max(1)
        lags = min(np.flatnonzero(~(sizes <= _NEGLIGIBLE)).max(initial=0) + 2, delay.lags)
        return replace(delay, lags=int(lags), kernels=(static(kernel[:lags]), static(left_out[:lags])))

    def with_kernels(outcome: Outcome) -> Outcome:
        outs = [count for counts in moments_out(outcome) for count in counts]
        stages = zip(outcome.delays + outcome.stays, [outcome.moment_count, *outs], outs, strict=False)
        found = tuple(known(delay, len(outcome.shape), moments, out) for delay, moments, out in stages)
        return outcome.with_delays(found[: len(outcome.delays)], found[len(outcome.delays) :])

    if (outcomes := tuple(map(with_kernels, stepped.outcomes))) != stepped.outcomes:
        stepped = replace(stepped, outcomes=outcomes)
        program = replace(program, inner=stepped) if program.inner else stepped
    nodes = walk(nodes_in((program, stepped))) if renewals(stepped) else ()
    times = [
        node for node in nodes if node.op in ("beyond", "chances_by_period", "leaving_by_period") and is_known(node)
    ]
    if not times:
        return program
    values = worked_out(lambda env: [evaluate(node, env) for node in times], *times)
    return substituted(program, {node: static(x.reshape(node.shape)) for node, x in zip(times, values, strict=True)})
