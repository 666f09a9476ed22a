"""A personal value in the few operations that the agents' code knows. Anything else is traced, then translated."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from ..errors import CapabilityError
from .agent_nodes import at_least, equal, is_personal, less, of_mother
from .dynamics import at_new_levels
from .nodes import ONE, ZERO, Node, Varies, operation, static, substituted, walk
from .program import Program


def _named(op: str) -> Callable[..., Node]:
    return functools.partial(operation, op)


def _log1p(x: Node) -> Node:
    """A node for log(1 + x), in Kahan's form, which keeps the digits of a small number."""
    rounded = (ONE + x) - ONE
    return operation("where", rounded, operation("log", ONE + x) * operation("divide", x, rounded), x)


def _expm1(x: Node) -> Node:
    half = operation("tanh", x * static(0.5))
    return operation("where", at_least(x, ONE), operation("exp", x) - ONE, operation("divide", half + half, ONE - half))


_PRIMITIVES: dict[str, Callable[..., Node]] = {
    **{name: _named(name) for name in ("add", "exp", "log", "floor", "tanh", "cos")},
    **{x: _named(y) for x, y in dict(sub="subtract", mul="multiply", div="divide", pow="power").items()},
    **{x: _named(y) for x, y in {"max": "maximum", "min": "minimum", "or": "maximum", "and": "minimum"}.items()},
    **dict.fromkeys(("copy", "copy_p", "stop_gradient", "squeeze", "reshape", "broadcast_in_dim"), lambda x: x),
    "neg": lambda x: ZERO - x,
    "abs": lambda x: operation("maximum", x, ZERO - x),
    "not": lambda x: ONE - x,
    "square": lambda x: x * x,
    "sqrt": lambda x: operation("power", x, static(0.5)),
    "sin": lambda x: operation("cos", x - static(math.pi / 2)),
    "ceil": lambda x: ZERO - operation("floor", ZERO - x),
    "log1p": _log1p,
    "expm1": _expm1,
    "logistic": lambda x: operation("divide", ONE, ONE + operation("exp", ZERO - x)),
    "ge": at_least,
    "le": lambda x, y: at_least(y, x),
    "lt": less,
    "gt": lambda x, y: less(y, x),
    "eq": equal,
    "ne": lambda x, y: ONE - equal(x, y),
    "select_n": lambda which, no, yes: operation("where", which, yes, no),
}


def _translated(jaxpr: Any, constants: Any, args: list[Node], label: str) -> list[Node]:
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*map(static, constants), *args), strict=True))

    def read(atom: Any) -> Node:
        return static(np.asarray(atom.val, float)) if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        name, inputs, options = equation.primitive.name, list(map(read, equation.invars)), equation.params
        if name in ("jit", "pjit", "custom_jvp_call"):
            inner = options.get("jaxpr") or options["call_jaxpr"]
            outputs = _translated(inner.jaxpr, inner.consts, inputs, label)
        elif name == "integer_pow":
            outputs = [operation("power", inputs[0], static(float(options["y"])))]
        elif name == "convert_element_type" and _keeps_value(equation.invars[0].aval.dtype, options["new_dtype"]):
            outputs = inputs
        elif name in _PRIMITIVES and not (name == "div" and equation.outvars[0].aval.dtype.kind != "f"):
            outputs = [_PRIMITIVES[name](*inputs)]
        else:
            raise CapabilityError(
                f"The {label} is worked out for each agent, but uses {name!r}, which agents' native code lacks. It has "
                "arithmetic, comparisons, exp, log, sin, cos, tanh, minimum, maximum and where. Use a table, with "
                "ss.by, or a Python function of uids."
            )
        values |= dict(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def _keeps_value(old: np.dtype, new: np.dtype) -> bool:
    return new.kind == "f" or old.kind in ("b", new.kind)


def _is_elementwise(jaxpr: Any) -> bool:
    """Whether it changes shapes only as broadcasting would, so that a translation may leave that out."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("squeeze", "reshape", "broadcast_in_dim"):
            before, after = equation.invars[0].aval.shape, equation.outvars[0].aval.shape
            last = tuple(range(len(after) - len(before), len(after)))
            if before and equation.params.get("broadcast_dimensions") != last:
                return False
        if not all(map(_is_elementwise, core.jaxprs_in_params(equation.params))):
            return False
    return True


def functions_spelled_out(roots: Iterable[Node]) -> dict[Node, Node]:
    """Each traced function of the counts in elementary operations, where it needs no others."""
    spelled: dict[Node, Node] = {}

    def spell(nodes: Iterable[Node]) -> None:
        for node in walk(nodes, lambda node: node.varies == Varies.WITH_COUNTS and node.op != "output"):
            if node.op != "output" or node.varies < Varies.WITH_COUNTS or node in spelled:
                continue
            call = node.args[0]
            spell(call.args)
            if hasattr(call.data, "jaxpr") and _is_elementwise(call.data.jaxpr):
                args = list(substituted(call.args, spelled))
                with contextlib.suppress(CapabilityError):
                    spelled[node] = _translated(call.data.jaxpr, (), args, "")[node.data]

    spell(roots)
    return spelled


def with_functions_spelled_out(program: Program) -> Program:
    spelled = functions_spelled_out(program.movers)
    return substituted(program, spelled) if spelled else program


def _at_levels(node: Node, shift: Any) -> Node:
    if not is_personal(node):
        return at_new_levels(node, shift)
    if node.operation.reads_table:
        return operation(node.op, _at_levels(node.args[0], shift), node.args[1])
    if node.operation.is_elementwise:
        return operation(node.op, *(_at_levels(arg, shift) for arg in node.args))
    return node


@functools.lru_cache(maxsize=4096)
def elementary(node: Node, label: str) -> Node:
    """A personal value in operations that have opcodes, each in its form for agents. `label` names it in an error."""
    if node.operation.is_column or not node.args or not is_personal(node):
        return node
    if node.operation.is_marker or node.op in ("intervention", "reshape"):
        return elementary(node.args[0], label)
    if node.op == "output":
        call = node.args[0]
        outputs = _translated(call.data.jaxpr, (), [elementary(arg, label) for arg in call.args], label)
        return elementary(outputs[node.data], label)
    args = [elementary(arg, label) for arg in node.args]
    if node.operation.opcode is not None:
        return operation(node.operation.for_agents or node.op, *args)
    if node.op == "mother":
        return of_mother(args[0])
    if node.op == "at_levels":
        return _at_levels(args[0], (node.data,))
    if not node.operation.is_elementwise:
        raise CapabilityError(
            f"The {label} has a value that differs by agent inside a series, a list or a sum. Multiply by it outside."
        )
    number = jax.ShapeDtypeStruct((), jnp.result_type(float))
    closed = jax.make_jaxpr(functools.partial(node.operation.evaluate, node.data))(*[number] * len(args))
    return elementary(_translated(closed.jaxpr, closed.consts, args, label)[0], label)


def upper_bound(node: Node) -> Node | None:
    """A value by group that an elementary factor cannot pass, where one is plain to see."""
    if _is_chance(node):
        return ONE
    if node.op == "look_up":
        return operation("largest", node.args[1])
    if _is_multiplication(node):
        bounds = [upper_bound(arg) for arg in node.args]
        return None if bounds[0] is None or bounds[1] is None else bounds[0] * bounds[1]
    if node.op == "add" and _is_multiplication(node.args[1]):
        # A modifier's factor, for those who meet its condition, and 1 for the rest.
        weight, factor = node.args[1].args
        if node.args[0] is ONE - weight and _is_chance(weight) and not is_personal(factor):
            return operation("maximum", factor, ONE)
    return None


def _is_multiplication(node: Node) -> bool:
    return node.operation.is_product and node.operation.is_elementwise


def _is_chance(node: Node) -> bool:
    if node.op == "subtract":
        return node.args[0] is ONE and _is_chance(node.args[1])
    is_join = _is_multiplication(node) or node.op in ("maximum", "minimum", "mother")
    return node.operation.is_comparison or (is_join and all(map(_is_chance, node.args)))
