"""Whether a model that was lowered to a later stop can stand in for itself, in a run that ends at `LAST_STEP`."""

from collections.abc import Container
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from ..model.timeline import ON_POINT, Timeline
from .nodes import Node, Varies, evaluate, walk
from .program import Delay, Program, nodes_in

# Beside sums and products, the operations that have a finite value and slope at whatever time.
_SAFE = {"time", "piece", "take", "gather", "at_levels", "where", "maximum", "minimum", "not_negative", "floor"}
_SAFE |= {"exp", "cos", "tanh", "divide", "inverse", "power_of_count", "hazard_of_chance"}
_SAFE |= {"intervention", "jumps", "between_points"}


def can_stand_still(program: Program, is_recurrence: bool) -> bool:
    """Whether the steps after a run's last can neither fail nor spoil a gradient.

    Values that change are still worked out for them, and a NaN there would reach the gradient as zero times NaN.
    A conveyor goes on moving, which is harmless only if the run `is_recurrence`, as a plain renewal process's is.
    """
    program = program.stepped
    is_conveyed = program.has_conveyors and not is_recurrence
    if any((is_conveyed, program.movements, program.switches, program.until, program.births)):
        return False
    for node in (each for each in walk(nodes_in(program)) if each.varies > Varies.NEVER):
        kind = node.operation
        is_safe = node.op in _SAFE or kind.is_linear or kind.is_product or kind.is_marker or kind.is_comparison
        if kind.is_users_code or not (is_safe or all(each.op not in ("time", "piece") for each in walk([node]))):
            return False
    return True


def begins_with(longer: Any, array: Any) -> bool:
    """Whether an array is another with any more rows after it."""
    longer, array = np.asarray(longer), np.asarray(array)
    return np.array_equal(longer[: len(array)] if longer.ndim and array.ndim else longer, array)


def _changes_at(time: float, program: Program, results: Container[str]) -> int:
    """How many of the series that these results read at a time point have a change at this one."""
    readouts = tuple(each for each in program.readouts if each.full_name in results and each.kind != "flow")
    knots = (each.args[0] for each in walk(nodes_in(readouts)) if each.op == "piece" and each.args[0].op == "static")
    return sum(bool(np.any(abs(evaluate(each, {}) - time) <= ON_POINT * program.timeline.dt)) for each in knots)


def held_to_stop(program: Program) -> set[str]:
    """The results that change in steps, and at the stop are as they were at the time point before.

    A walk's value is one. In a longer run, it may take its next step just there.
    """
    timeline = program.timeline

    def is_held(node: Node) -> bool:
        if node.op != "piece":
            return node.varies <= Varies.IN_STEPS and not node.operation.is_set_in_run
        if node.args[0].op != "static":
            return False
        ahead = (timeline.stop - evaluate(node.args[0], {})) / timeline.dt + ON_POINT
        return not np.any((ahead >= 0) & (ahead < 1))

    values = (each for each in program.stepped.readouts if each.kind == "value")
    return {each.full_name for each in values if all(map(is_held, walk(nodes_in(each))))}


def only_goes_on(longer: Program, program: Program, results: Container[str]) -> bool:
    """Whether two programs give the same `results` up to the earlier stop.

    They need not be. The stop can set the inner step, the pace of a campaign, or the pieces of a user's function.
    """
    timeline, pairs = program.stepped.timeline, set[tuple[Node, Node]]()

    def same_nodes(long: Node, own: Node) -> bool:
        if long is own or (long, own) in pairs:
            return True
        pairs.add((long, own))
        if (long.op, len(long.args), long.shape[1:]) != (own.op, len(own.args), own.shape[1:]):
            return False
        if own.op == "static":
            return begins_with(evaluate(long, {}), evaluate(own, {}))
        has_grown = any(a.shape != b.shape for a, b in zip(long.args, own.args, strict=True))
        if has_grown and own.op == "piece":
            later = evaluate(long.args[0], {})[own.args[0].shape[0] :] if long.args[0].op == "static" else -np.inf
            if np.any(later < timeline.stop - ON_POINT * timeline.dt):
                return False
        elif has_grown and not (own.op == "take" or own.operation.is_causal or own.operation.is_elementwise):
            # A sum over time, say, would take in the later rows.
            return False
        return long.data == own.data and all(map(same_nodes, long.args, own.args))

    def same(long: Any, own: Any) -> bool:
        if type(long) is not type(own):
            return False
        if isinstance(own, Node):
            return same_nodes(long, own)
        if isinstance(own, tuple):
            return len(long) == len(own) and all(map(same, long, own))
        if isinstance(own, type) or not is_dataclass(own):
            return bool(long == own)
        if isinstance(own, Timeline):
            long = replace(long, steps=own.steps)
        elif isinstance(own, Delay):
            long = replace(long, lags=min(long.lags, own.lags))
        # The parameters' shapes are in the nodes that read them.
        names = (each.name for each in fields(own) if each.name not in ("parameters", "problem"))
        return all(same(getattr(long, name), getattr(own, name)) for name in names)

    at_stop = {_changes_at(timeline.stop, each.stepped, results) for each in (longer, program)}
    return len(at_stop) == 1 and same(longer, program)
