"""Replacing a user's function of `sim`, `self` or `t` by an expression, in the best way that it allows.

1. If JAX can trace it, it is evaluated at every stage of the solver, and is differentiable.
2. If its Python needs the numbers of the time or of parameters, it becomes a table of polynomials in time.
3. If it reads single agents or a module written as code, Python steps the run and calls it before each step.
4. If it needs the numbers of counts, the run calls it back at every stage of the solver, and has no gradient.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ...backend.arrays import Value, is_traced
from ...errors import CapabilityError
from ...model.expressions import Expr, Function, Number
from ...model.parameters import Par
from ...model.transitions import Count, State
from ...model.user_code.current_run import NeedsRunError
from ...model.user_code.random_draws import without_draws
from ...program.agent_nodes import has_no_mean
from ...program.nodes import TIME, Node, operation, substituted, walk
from ..expressions.compiler import Compiled, Compiler
from .function_views import View
from .host_callbacks import refuse_held_modules, supplied
from .jaxpr_nodes import TracedCall
from .jaxprs import UNTRACEABLE, trace
from .jumps import is_read_at_points
from .plain_python import at_points, called_back, in_pieces, in_pieces_for_each_run


def expand_functions(compiler: Compiler, expr: Expr) -> Expr:
    if not isinstance(expr, Function):
        return expr.map_children(lambda child: expand_functions(compiler, child)) if expr.holds(Function) else expr
    context, slot = compiler.context, compiler.slot
    refuse_held_modules(context.scenario.snapshot.as_made(expr.function), slot, context.scenario.code)
    if any(isinstance(leaf, jax.Array | np.ndarray) for leaf in jax.tree.leaves(expr.function)):
        context.weighted_slots.append(slot)
    view = View(expr.function, context, slot)
    if "uids" in view.arguments:
        return Compiled(supplied(compiler, expr.function, is_by_agent=True))
    try:
        return _expanded(compiler, view)
    except NeedsRunError as error:
        if not (error.is_for_all or context.scenario.as_agents):
            raise CapabilityError(f"{error}\n     It was asked for by the function in the {slot}.") from None
        return Compiled(
            supplied(compiler, expr.function, not error.is_for_all, _guess(compiler, view) if error.is_for_all else 0)
        )


def _guess(compiler: Compiler, view: View) -> float:
    """What a function gives with the modules as they were declared, for the notes and the choice of substeps."""
    view.modules_as_declared = True
    try:
        return float(view(dict(zip(view.inputs, _starting_values(compiler, view), strict=True))))
    except Exception:
        # It may read what a module sets only once the run has begun. Any real fault is raised then.
        return 1.0


def _starting_values(compiler: Compiler, view: View) -> list[Value]:
    nodes = map(compiler.argument, view.inputs.values())
    return [(np.ones(node.shape) if (x := compiler.context.number(node)) is None else x)[()] for node in nodes]


def _expanded(compiler: Compiler, view: View) -> Expr:
    try:
        result = _traced(compiler, view)
    except UNTRACEABLE:
        if view.has_read_clock:
            raise NeedsRunError("The time in a state was asked for as a number, which only agents have.") from None
        result = _untraced(compiler, view)
    return expand_functions(compiler, result)


def _untraced(compiler: Compiler, view: View) -> Expr:
    """A symbol raises a `TypeError` when Python asks for its number."""
    with contextlib.suppress(TypeError), jax.ensure_compile_time_eval():
        return (at_points if is_read_at_points(compiler.slot) else in_pieces)(compiler, view)
    values = dict(zip(view.inputs, _starting_values(compiler, view), strict=True))
    if fixed := [key for key, x in view.inputs.items() if isinstance(x, Par) and not compiler.argument(x).varies]:
        with contextlib.suppress(TypeError), jax.ensure_compile_time_eval():
            return in_pieces_for_each_run(compiler, view, {key: values[key] for key in fixed})
    return called_back(compiler, view, values)


def directions(compiler: Compiler, expr: Expr) -> tuple[set[State], set[State]]:
    """The states that a function rises with, and falls with, as a few people leave the first state for each.

    Values that are zero or traced are taken as 0.5, so that the answer is the model's structure and not its numbers.
    """
    context, node = compiler.context, compiler.value(expr)
    if has_no_mean(node):
        return {state for part in expr.walk() if isinstance(part, Count) for state in part.members}, set()
    node = substituted(node, {x: operation("passed", x.args[0], TIME) for x in walk([node]) if x.op == "piece"})
    env, leaves = context.env(), [each for each in walk([node]) if not each.args]
    values = {x: np.full(x.shape, 0.5) for x in leaves if x.op in ("par", "constant") and x not in env}
    values |= {x: np.where(env[x] == 0, 0.5, env[x]) for x in leaves if x.op == "par" and x in env}
    states = context.scenario.diseases[compiler.disease_index].states

    def with_some_in(state: int, time: float) -> np.ndarray:
        counts = {
            x: np.full(x.shape, 999.0 * (x.data[1] == 0) + (x.data[1] == state)) for x in leaves if x.op == "count"
        }
        return np.nan_to_num(np.asarray(context.number(node, values | counts | {TIME: np.array(time)})))

    rising, falling = set(), set()
    for time in np.linspace(context.timeline.start, context.timeline.stop, 5) if TIME in leaves else [0.0]:
        before = with_some_in(0, time)
        for index in {x.data[1] for x in leaves if x.op == "count" and x.data[0] == compiler.disease_index} - {0}:
            change, noise = with_some_in(index, time) - before, 1e-12 * abs(before)
            rising |= {states[index]} if (change > noise).any() else set()
            falling |= {states[index]} if (change < -noise).any() else set()
    return rising, falling


def _numbers(expr: Expr, wanted: Callable[[Value], bool]) -> list[Number]:
    return list(dict.fromkeys(part for part in expr.walk() if isinstance(part, Number) and wanted(part.value)))


def _substituted(expr: Expr, replacements: dict[Any, Expr]) -> Expr:
    return replacements.get(expr) or expr.map_children(lambda child: _substituted(child, replacements))


def _traced(compiler: Compiler, view: View) -> Expr:
    """The function may return an expression with traced numbers in it, which become outputs of the trace."""
    results: list[Expr] = []

    def outputs(*values: Value) -> list[Value]:
        results.append(view.expression(dict(zip(view.inputs, values, strict=True))))
        return [number.value for number in _numbers(results[-1], is_traced)]

    inputs = list(view.inputs.values())
    shapes = [compiler.argument(each).shape for each in inputs]

    def attempt() -> tuple[Any, list[Value], Expr]:
        # JAX would not trace one function a second time.
        return *trace(lambda *values: outputs(*values), shapes), results[-1]

    def drawn(found: tuple[Any, list[Value], Expr]) -> list[Value]:
        return found[1] + [part.value for part in found[2].walk() if isinstance(part, Number)]

    function, constants, result = without_draws(attempt, drawn, view.function, view.slot)
    nodes, args = list(map(compiler.context.constant, constants)), tuple(inputs[i] for i in function.used)
    numbers, calls = _numbers(result, is_traced), dict[Any, Node]()
    return _substituted(result, {x: TracedCall(function, nodes, args, i, calls) for i, x in enumerate(numbers)})
