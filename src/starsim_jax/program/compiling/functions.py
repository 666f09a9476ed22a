"""Replacing a user's function of `sim`, `self` or `t` by an expression, in the best way that it allows.

1. If JAX can trace it, it is evaluated at every stage of the solver, and is differentiable.
2. If its Python branches on the time alone, it is called for each step as the sim is built.
3. If it reads single agents or a module written as code, Python steps the run and calls it before each step.
4. Otherwise it is called back once a step during the run, and the run has no gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...arrays import Value, as_floats, is_traced
from ...errors import CapabilityError
from ...model.expressions import Expr, Function, Number, Op, as_expr
from ...model.running import NeedsRunError
from ...model.transitions import Count, State, States
from ...model.units import Quantity
from ..nodes import TIME, Node, Varies, operation, walk
from ..own import has_no_mean
from .compiler import Compiled, Compiler
from .in_time import EachStep
from .supplies import refuse_held_modules, supplied
from .tracing import UNTRACEABLE, Call, trace
from .views import View

# A function called for each step may give this many differently built expressions.
_MOST_FORMS = 16


def expand_functions(compiler: Compiler, expr: Expr) -> Expr:
    if not isinstance(expr, Function):
        return expr.map_children(lambda child: expand_functions(compiler, child)) if expr.holds(Function) else expr
    context, slot = compiler.context, compiler.slot
    refuse_held_modules(expr.function, slot, context.scenario.code)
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
        # A delivery acts only at the start of a step, so a table of those times is exact.
        if _is_delivered(compiler) and (table := _tabulated(view, 0.0)) is not None:
            return expand_functions(compiler, table)
        table = _tabulated(view, 0.5)
        result = _called_back(compiler, view) if table is None else table
        compiler.context.remarks.approximate(
            f"the function in the {compiler.slot} cannot be traced by JAX, so it is called once a step, for the "
            "middle of the step, and held; jax.numpy and jnp.where would make it exact"
        )
    return expand_functions(compiler, result)


def _is_delivered(compiler: Compiler) -> bool:
    return any((x.module, x.owner) == compiler.slot[:2] for x in compiler.context.groups.services)


def directions(compiler: Compiler, expr: Expr) -> tuple[set[State], set[State]]:
    """The states that a function rises with, and falls with, as a few people leave the first state for each.

    Values that are zero or traced are taken as 0.5, so that the answer is the model's structure and not its numbers.
    """
    context, node = compiler.context, compiler.value(expr)
    if has_no_mean(node):
        return {state for part in expr.walk() if isinstance(part, Count) for state in part.members}, set()
    known, leaves = context.known(), [each for each in walk([node]) if not each.args]
    values = {x: np.full(x.shape, 0.5) for x in leaves if x.op in ("par", "constant") and x not in known}
    values |= {x: np.where(known[x] == 0, 0.5, known[x]) for x in leaves if x.op == "par" and x in known}
    states = context.scenario.diseases[compiler.course].states

    def with_some_in(state: int, time: float) -> np.ndarray:
        counts = {
            x: np.full(x.shape, 999.0 * (x.data[1] == 0) + (x.data[1] == state)) for x in leaves if x.op == "count"
        }
        return np.nan_to_num(np.asarray(context.number(node, values | counts | {TIME: np.array(time)})))

    rising, falling = set(), set()
    for time in np.linspace(context.timeline.start, context.timeline.stop, 5) if TIME in leaves else [0.0]:
        before = with_some_in(0, time)
        for index in {x.data[1] for x in leaves if x.op == "count" and x.data[0] == compiler.course} - {0}:
            change, noise = with_some_in(index, time) - before, 1e-12 * abs(before)
            rising |= {states[index]} if (change > noise).any() else set()
            falling |= {states[index]} if (change < -noise).any() else set()
    return rising, falling


def _result(view: View, values: dict[Hashable, Any]) -> Expr:
    result = view(values)
    if result is None:
        raise ValueError(f"The function in the {view.slot} returned nothing.")
    view.refuse_shared_states(expr := as_expr(result))
    return expr


def _numbers(expr: Expr, wanted: Callable[[Value], bool]) -> list[Number]:
    return list(dict.fromkeys(part for part in expr.walk() if isinstance(part, Number) and wanted(part.value)))


def _substituted(expr: Expr, replacements: dict[Any, Expr]) -> Expr:
    return replacements.get(expr) or expr.map_children(lambda child: _substituted(child, replacements))


def _traced(compiler: Compiler, view: View) -> Expr:
    """The function may return an expression with traced numbers in it, which become outputs of the trace."""
    results: list[Expr] = []

    def outputs(*values: Value) -> list[Value]:
        results.append(_result(view, dict(zip(view.inputs, values, strict=True))))
        return [number.value for number in _numbers(results[0], is_traced)]

    inputs = list(view.inputs.values())
    function, constants = trace(outputs, [compiler.argument(each).shape for each in inputs])
    nodes, args = list(map(compiler.context.constant, constants)), tuple(inputs[i] for i in function.used)
    numbers = _numbers(results[0], is_traced)
    return _substituted(results[0], {x: Call(function, nodes, args, i) for i, x in enumerate(numbers)})


def _form(expr: Expr) -> Hashable:
    """What an expression is, apart from the numbers in its arithmetic."""
    if isinstance(expr, Number):
        return np.shape(expr.value)
    if isinstance(expr, Op | Quantity):
        return (expr.symbol if isinstance(expr, Op) else expr.unit, *map(_form, expr.children()))
    return (expr.members, getattr(expr, "kind", "")) if isinstance(expr, States | Count) else expr


def _arithmetic_numbers(expr: Expr) -> Iterator[Value]:
    if isinstance(expr, Number):
        yield expr.value
    elif isinstance(expr, Op | Quantity):
        for child in expr.children():
            yield from _arithmetic_numbers(child)


def _with_columns(expr: Expr, columns: Iterator[Expr]) -> Expr:
    if isinstance(expr, Op | Quantity):
        return expr.map_children(lambda child: _with_columns(child, columns))
    return next(columns) if isinstance(expr, Number) else expr


def _tabulated(view: View, phase: float) -> Expr | None:
    """Counts and parameters are passed as symbols; None if the function needs their numbers."""
    times = view.timeline.points[:-1] + view.timeline.dt * phase
    try:
        with jax.ensure_compile_time_eval():
            results = [_result(view, view.inputs | {"t": time}) for time in times.tolist()]
    except TypeError:
        return None
    forms = list(map(_form, results))
    if len(set(forms)) > _MOST_FORMS:
        raise ValueError(f"The function in the {view.slot} builds a new value at each call. Make it once, outside.")
    terms = []
    for form in dict.fromkeys(forms):
        is_used = [each == form for each in forms]
        example = results[is_used.index(True)]
        rows = [list(_arithmetic_numbers(x if used else example)) for x, used in zip(results, is_used, strict=True)]
        term = _with_columns(example, (EachStep(as_floats(column)) for column in zip(*rows, strict=True)))
        terms.append(term if all(is_used) else EachStep(as_floats(is_used)) * term)
    return sum(terms[1:], terms[0])


@dataclass(frozen=True)
class _Callback:
    function: Callable[..., Any]
    keys: tuple[Hashable, ...]
    shape: tuple[int, ...]
    setting: Hashable
    view: View = field(compare=False)

    def __call__(self, *args: Value) -> Value:
        if not any(map(is_traced, args)):
            return self._call(*args)
        result = jax.ShapeDtypeStruct(self.shape, jnp.result_type(float))
        return jax.pure_callback(self._call, result, *args, vmap_method="sequential")

    def _call(self, *args: Value) -> np.ndarray:
        result = self.view({key: np.asarray(arg)[()] for key, arg in zip(self.keys, args, strict=True)})
        return np.broadcast_to(np.asarray(result, dtype=jnp.result_type(float)), self.shape)


def _called_back(compiler: Compiler, view: View) -> Expr:
    nodes = list(map(compiler.argument, view.inputs.values()))
    example = _result(view, dict(zip(view.inputs, _starting_values(compiler, view), strict=True)))
    if not isinstance(example, Number):
        raise ValueError(
            f"The function in the {view.slot} branches on counts or parameters in Python, so it must return a number. "
            "Multiply by states and parameters outside it, or branch with jnp.where."
        )
    reason = (
        f"The function in the {view.slot} cannot be traced by JAX, so the run has no gradient. "
        "Write it with jax.numpy, and with jnp.where in place of if."
    )
    guarded = tuple(operation("refuse_gradient", node, data=reason) for node in nodes)
    setting = (view.slot, view.timeline, compiler.context.groups.dimensions)
    callback = _Callback(view.function, tuple(view.inputs), np.shape(example.value), setting, view)
    # Solvers take one step at a time for such a node, and within a step it is a constant.
    return Compiled(Node("python", guarded, callback, callback.shape, Varies.NEVER))
