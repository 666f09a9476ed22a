"""A sweep's values are known before it runs, so its conveyors and inner steps can be built for all of them."""

from typing import Any

import numpy as np

from ..model.parameters import Par
from ..model.timeline import ON_POINT
from ..program.nodes import walk
from .batching import read_sweep


def covering(sim: Any, pars: Any) -> Any:
    """The sim; or, if the sweep takes a delay beyond what the sim's steps can follow, a copy with bounds for it."""
    context, bounded = sim.lowered.context, dict[str, Any]()
    if not (context.inner.limits or context.inner.landed) or not hasattr(pars, "items") or sim.lowered.python_parts:
        return sim
    sweep = read_sweep(sim.declared_model, pars)
    for lengths in context.inner.landed if context.inner.is_allowed else ():
        for node in (node for node in walk([lengths]) if node.op == "par" and node.data in sweep):
            swept = np.unique(sweep[node.data][np.isfinite(sweep[node.data])])
            tried = (context.number(lengths, {node: np.full(node.shape, value)}) for value in swept)
            if any(x is not None and not _is_whole(x / context.timeline.dt) for x in tried):
                bounded[node.data] = _ends(swept, context.parameters[node.data].value)
    for check in context.inner.limits:
        nodes = [node for node in walk([check.value]) if node.op == "par" and node.data in sweep]
        ends = {node: _ends(sweep[node.data], context.parameters[node.data].value) for node in nodes}
        corners: list[dict[Any, Any]] = [{}]
        for node, both in ends.items():
            corners = [corner | {node: np.full(node.shape, end)} for corner in corners for end in both]
        values = (context.number(check.value, corner) for corner in corners)
        if any(x is not None and (x.min() < check.low or x.max() > check.high) for x in values):
            bounded |= {node.data: both for node, both in ends.items()}
    changes = {name: Par(context.parameters[name].value, bounds=both) for name, both in bounded.items()}
    return sim.new(pars=changes) if changes else sim


def _is_whole(steps: np.ndarray) -> bool:
    return bool((abs(steps - steps.round()) <= ON_POINT).all())


def _ends(swept: np.ndarray, declared: Any) -> tuple[Any, Any]:
    """The least and the most. Values that no conveyor could follow are left to fail their own runs."""
    values = np.append(swept[np.isfinite(swept) & (swept > 0)], declared)
    return values.min(), values.max()
