"""Checking values: with a message as a sim is built, and as a flag inside a traced run."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Value, namespace
from .date_tables import passed_dates
from .leaves import LAST_STEP, count_node
from .nodes import TIME, Environment, Node, Varies, evaluate, slower_parts, tabulate, walk
from .program import Check, Program
from .time_leaves import at_time, at_times

# A rate that reads counts may dip this far below its limit, against its own peak, by the solver's error alone.
_SLACK = 1e-4
# Up to this many, evaluating a value's pieces one by one takes less time than one compilation.
_MOST_PIECES = 400


def _holds(check: Check, value: Value, slack: Value = 0.0) -> Value:
    # A limit too small for the precision in use still has to exclude zero.
    above = value > 0 if 0 < check.low < 1e-30 else value >= check.low - slack
    return namespace(value).isfinite(value) & above & (value <= check.high)


def _moments(program: Program, first: Value, steps: int) -> Value:
    """The times at which values that change are checked: both ends and the middle of each step."""
    timeline = program.timeline
    return timeline.start + timeline.dt * (first + np.append(np.arange(2 * steps) / 2, steps - 1e-3))


def initial_env(program: Program, env: Environment) -> Environment:
    """`env`, with the counts at the start."""
    counts = {}
    for index, disease in enumerate(program.diseases):
        for state, node in enumerate(disease.initial):
            value = evaluate(node, env)
            counts[count_node(index, state, disease.shape)] = namespace(value).broadcast_to(value, disease.shape)
    return env | counts


def _by_piece(node: Node, fixed: Environment, times: Environment) -> np.ndarray | None:
    """Plain arithmetic on a few pieces, at each of the times, in NumPy. `tabulate` would compile each operation."""
    changing = [each for each in walk([node], lambda each: each not in times) if each.varies > Varies.NEVER]
    pieces, kinds = [each for each in changing if each in times], [each.operation for each in changing]
    is_plain = (
        each in times or each.op == "take" or kind.is_elementwise or kind.is_linear or kind.is_marker
        for each, kind in zip(changing, kinds, strict=True)
    )
    if node.varies > Varies.IN_STEPS or not pieces or not all(is_plain):
        return None
    rows, row = np.unique(np.stack([times[each] for each in pieces], 1), axis=0, return_inverse=True)
    if len(rows) > _MOST_PIECES:
        return None
    slow = {each: np.asarray(evaluate(each, fixed)) for each in slower_parts([node], Varies.IN_STEPS)}
    return np.stack([evaluate(node, slow | dict(zip(pieces, each, strict=True))) for each in rows])[row.ravel()]


def declared_values(program: Program, env: Environment, nodes: Sequence[Node]) -> Iterator[np.ndarray | None]:
    """Each node's values through the run, along a first axis, at the counts of the start. None if it reads a tracer."""
    env = env | dict.fromkeys(program.nodes("scale"), 1.0) | {x.node: np.zeros(x.node.shape) for x in program.switches}

    def is_known(node: Node) -> bool:
        return all(each.args or each.op == "static" or each in env for each in walk([node]))

    def values(node: Node) -> np.ndarray:
        if times and Varies.NEVER < node.varies < Varies.WITH_COUNTS:
            if (found := _by_piece(node, fixed, times)) is not None:
                return found
            counts = {each: value for each, value in env.items() if each.op == "count"}
            return np.asarray(tabulate(node, fixed | counts, times))
        return np.asarray(evaluate(node, env))[None]

    with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
        if all(is_known(node) for disease in program.diseases for node in disease.initial):
            env = initial_env(program, env)
        times = None
        if all(is_known(node.args[0]) for node in program.nodes("piece")):
            env |= at_time(program, env, np.array(program.timeline.start))
            times = at_times(program, env, _moments(program, 0, program.timeline.steps))
        fixed = {node: value for node, value in env.items() if node.varies == Varies.NEVER}
    for node in nodes:
        with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
            found = values(node) if is_known(node) else None
        yield found


def check_declared_values(program: Program, env: Environment) -> None:
    """Raise for the first check that fails. Those that read a tracer are left to the run."""
    for problem in problems_at(program, env, program.checks):
        raise ValueError(problem)


def problems_at(program: Program, env: Environment, checks: Iterable[Check]) -> Iterator[str]:
    """The message of each of these checks that the values in `env` fail."""
    checks = sorted(checks, key=lambda check: check.value.varies)
    for check, values in zip(checks, declared_values(program, env, [x.value for x in checks]), strict=False):
        if values is not None and not _holds(check, values).all():
            yield _message(program, check, values, env)


def _message(program: Program, check: Check, values: np.ndarray, env: Environment) -> str:
    is_failed = ~_holds(check, values)
    excess = np.nan_to_num(np.maximum(check.low - values, values - check.high), nan=np.inf)
    worst = np.unravel_index(np.where(is_failed, excess, -np.inf).argmax(), values.shape)
    value = f"{values[worst]:g}"
    if len(values) > 1:
        value += f" at {program.timeline.label(_moments(program, 0, program.timeline.steps)[worst[0]])}"
    parameters = [node for node in walk([check.value]) if node.op == "par"]
    listing = ", ".join(node.data + ("" if node.shape else f" = {env[node]:g}") for node in parameters)
    return check.message(value) + (f" It comes from {listing}." if listing else "")


def where_rows(is_kept: Value, rows: Value, other: Value) -> Value:
    """`rows`, with `other` in place of those along the first axis that are not kept."""
    return jnp.where(is_kept.reshape((-1,) + (1,) * (rows.ndim - 1)), rows, other)


def _at_end(program: Program, env: Environment, node: Node) -> Value:
    """A value at the last moment that is checked before `LAST_STEP`. A search would not fit in a gradient's kernel."""
    time = program.timeline.start + program.timeline.dt * (env[LAST_STEP] - 1e-3)
    pieces = {each: (evaluate(each.args[0], env) <= time).sum() for each in walk([node]) if each.op == "piece"}
    return evaluate(node, env | pieces | {TIME: time})


def _distinct(program: Program, env: Environment, node: Node, times: Environment) -> tuple[Environment, Any]:
    """The first time in each piece that a node is in, if it changes in steps at known dates; and which those are."""
    pieces = [each for each in walk([node], lambda each: each not in times) if each in times]
    dates = {each: x for each in pieces if each.op == "piece" and (x := passed_dates(each, env)) is not None}
    known = [times[each] for each in pieces if each not in dates]
    if not pieces or node.varies > Varies.IN_STEPS or not all(isinstance(each, np.ndarray) for each in known):
        return times, slice(None)
    rows: Value = np.unique(known, return_index=True, axis=1)[1] if known else np.zeros(1, int)
    if dates:
        # Those dates are on time points, and the moments are half a step apart.
        ahead = jnp.round(2 * (jnp.concatenate([*dates.values()]) - times[TIME][0]) / program.timeline.dt)
        rows = jnp.concatenate([rows, jnp.clip(ahead, 0, len(times[TIME]) - 1).astype(int)])
    return {each: _at_rows(times[each], rows) for each in pieces}, rows


def _at_rows(column: Value, rows: Any) -> Value:
    return namespace(column, rows).asarray(column)[rows]


def first_failure(program: Program, env: Environment, first: Value, steps: int, counts: Environment) -> Value:
    """The number of the first check that fails over these steps, or -1. `counts` has those at each step's end."""
    timeline, last = program.timeline, env.get(LAST_STEP)
    moments = at_times(program, env, _moments(program, first, steps))
    step_of = np.minimum(np.arange(2 * steps + 1) // 2, steps - 1)
    ends = timeline.start + timeline.dt * (first + np.arange(1, steps + 1) - 1e-3)
    none = len(program.checks)
    first_failed = jnp.array(none)
    for index, check in enumerate(program.checks):
        if not check.in_runs:
            continue
        node = check.value
        slack: Value = 0.0
        reads_run = any(each in counts for each in walk([node]))
        if node.varies == Varies.NEVER and not reads_run:
            value = evaluate(node, env)
        elif not reads_run:
            columns, rows = _distinct(program, env, node, moments)
            value = tabulate(node, env, columns)
            if last is not None:
                value = where_rows(first + _at_rows(step_of, rows) < last, value, _at_end(program, env, node))
        else:
            value = tabulate(node, env, at_times(program, env, ends) | counts)
            if last is not None:
                value = where_rows(first + np.arange(steps) < last, value, value[0])
            slack = _SLACK * jnp.abs(value).max()
        holds = jnp.all(_holds(check, value, slack))
        holds = holds if last is None else holds | (first >= last)
        first_failed = jnp.minimum(first_failed, jnp.where(holds, none, index))
    return jnp.where(first_failed == none, -1, first_failed)
