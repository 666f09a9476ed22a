"""The switches in a jaxpr: the comparisons, roundings and the like, at whose changes a function of time is not smooth.

While no switch changes, every operation is monotonic in each operand that moves. So a pulse, however short, lies
between two changes, and a search for those cannot step over it unless a sum of curves rises and falls by itself.
"""

import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from ...backend.arrays import Value
from ...backend.fused.lanes import opened, scan_layout

_ORDERS = {"gt", "ge", "lt", "le"}
_ROUNDINGS = {"floor", "ceil", "round", "sign", "argmax", "argmin"}
_JUMPING_FUNCTIONS = {"heaviside", "floor_divide", "remainder", "divmod", "round", "trunc", "searchsorted", "digitize"}
# Each is steepest, or turns, where its operand is 0. That is where a smooth pulse, or its edge, is.
_CENTRED = {"logistic", "tanh", "erf", "erfc", "atan", "square", "integer_pow", "pow", "cosh"}
_PIECEWISE_LINEAR = set(
    """abs add add_any broadcast_in_dim clamp concatenate convert_element_type copy copy_p dynamic_slice gather max min
    neg reduce_sum reshape select_n slice squeeze stack stop_gradient sub transpose""".split()  # noqa: SIM905
)
_CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}
_MOST_UNROLLED = 256


class Kind(enum.IntEnum):
    """What the function may do where a switch changes. A `TURN` only guides the search, and is not landed on."""

    TURN = 0
    SWELL = 1
    CENTRE = 2
    BEND = 3
    JUMP = 4


class Operand(NamedTuple):
    """A value within the function.

    Attributes:
        array: Its numbers, or None if they depend on the run, as counts do.
        sources: The numbers of the function's arguments that it comes from.
        moves: Whether it changes in time between the changes of switches.
        is_linear: Whether it does so along a straight line.
        is_learned: Whether it has been through a product of matrices, as in a neural network.
        turns: The positions of the `TURN` switches that it comes from.
    """

    array: Value
    sources: frozenset[int] = frozenset()
    moves: bool = False
    is_linear: bool = True
    is_learned: bool = False
    turns: frozenset[int] = frozenset()


class Switch(NamedTuple):
    """Whole numbers or booleans that `operand` decides."""

    state: Value
    kind: Kind
    operand: Operand


def is_library(jaxpr: Any) -> bool:
    source = (jaxpr.debug_info.func_src_info or "").replace("\\", "/")
    return "/jax/_src/" in source or "/equinox/" in source


def _is_float(atom: Any) -> bool:
    return bool(jnp.issubdtype(atom.aval.dtype, jnp.floating))


def _is_rounding(equation: Any) -> bool:
    name = equation.primitive.name
    is_cast = name == "convert_element_type" and _is_float(equation.invars[0]) and not _is_float(equation.outvars[0])
    return is_cast or name in _ROUNDINGS


def may_jump(equation: Any) -> bool:
    """Library functions, such as `elu` and `interp`, compare inside but are continuous, apart from a few."""
    name = equation.primitive.name
    if name in (*_ORDERS, "eq", "ne", "rem") or equation.params.get("name") in _JUMPING_FUNCTIONS:
        return True
    inner = [jaxpr for jaxpr in core.jaxprs_in_params(equation.params) if not is_library(jaxpr)]
    return _is_rounding(equation) or (name != "custom_jvp_call" and any(may_jump(y) for x in inner for y in x.eqns))


def _joined(operands: Sequence[Operand], array: Value = None) -> Operand:
    return Operand(
        array,
        frozenset().union(*(x.sources for x in operands)),
        any(x.moves for x in operands),
        all(x.is_linear for x in operands),
        any(x.is_learned for x in operands),
        frozenset().union(*(x.turns for x in operands)),
    )


def _evaluated(jaxpr: Any, equation: Any, operands: Sequence[Operand]) -> list[Value]:
    if equation.effects or any(x.array is None for x in operands):
        return [None] * len(equation.outvars)
    inputs = {x: y.array for x, y in zip(equation.invars, operands, strict=True) if not isinstance(x, core.Literal)}
    outputs = [core.Var(x.aval) for x in equation.outvars]
    info = jaxpr.debug_info.with_unknown_names()
    alone = core.Jaxpr([], list(inputs), outputs, [equation.replace(outvars=outputs)], equation.effects, info)
    return jax.core.eval_jaxpr(alone, [], *inputs.values())


class Switches:
    """Evaluates a jaxpr, and collects in `found` those of its switches that are at least of the kind `least`.

    Attributes:
        outputs: The jaxpr's own.
        tests_equality: Whether something that moves is compared by == or !=.
        hidden: The name of an operation within which it may jump unseen, if there is one.
    """

    def __init__(self, jaxpr: Any, arguments: Sequence[Operand], least: Kind) -> None:
        self._all: list[Switch] = []
        self._least, self.tests_equality, self.hidden = least, False, ""
        self.outputs = self._through(jaxpr, arguments, Kind.JUMP)
        needed = {turn for each in self._all if each.kind > Kind.TURN for turn in each.operand.turns}
        self.found = [each for index, each in enumerate(self._all) if each.kind > Kind.TURN or index in needed]

    def _through(self, given: Any, arguments: Sequence[Operand], kind: Kind) -> list[Operand]:
        """`kind` is that of a comparison in this jaxpr."""
        jaxpr, constants = opened(given)
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*map(Operand, constants), *arguments), strict=True))

        def read(atom: Any) -> Operand:
            is_literal = isinstance(atom, core.Literal)
            return Operand(jnp.asarray(atom.val, atom.aval.dtype)) if is_literal else values[atom]

        for equation in jaxpr.eqns:
            outputs = self._equation(jaxpr, equation, list(map(read, equation.invars)), kind)
            values |= dict(zip(equation.outvars, outputs, strict=True))
        return list(map(read, jaxpr.outvars))

    def _equation(self, jaxpr: Any, equation: Any, operands: list[Operand], kind: Kind) -> list[Operand]:
        name, options, whole = equation.primitive.name, equation.params, _joined(operands)
        if whole.moves and name in _CALLS:
            inner = options.get("jaxpr") or options["call_jaxpr"]
            is_continuous = is_library(opened(inner)[0]) and options.get("name") not in _JUMPING_FUNCTIONS
            is_within = is_library(jaxpr) and kind == Kind.JUMP
            return self._through(inner, operands, Kind.BEND if is_continuous and not is_within else kind)
        arrays = _evaluated(jaxpr, equation, operands)
        if not whole.moves:
            return [whole._replace(array=array) for array in arrays]
        if name == "cond":
            branches = zip(*(self._through(each, operands[1:], kind) for each in options["branches"]), strict=True)
            return [_joined([operands[0], *each], array) for each, array in zip(branches, arrays, strict=True)]
        if name in ("scan", "while"):
            return self._loop(equation, operands, arrays, kind)
        if name in ("pure_callback", "io_callback") and kind == Kind.JUMP:
            self.hidden = name
        moving = [x.moves for x in operands]
        is_scaled = (name == "mul" and not all(moving)) or (name in ("div", "rem") and not moving[1])
        result = whole._replace(
            is_linear=whole.is_linear and (is_scaled or name in _PIECEWISE_LINEAR),
            is_learned=whole.is_learned or name == "dot_general",
        )
        if len(arrays) == 1 and arrays[0] is not None:
            return [
                self._switched(equation, [x.array for x in operands], whole, result._replace(array=arrays[0]), kind)
            ]
        return [result._replace(array=array) for array in arrays]

    def _switched(self, equation: Any, args: list[Value], whole: Operand, result: Operand, kind: Kind) -> Operand:
        """The result of one operation on something that moves, with its switch noted."""
        name, x, y = equation.primitive.name, args[0], args[-1]
        is_one_value = equation.invars[0] is equation.invars[-1]
        if name in ("eq", "ne", "is_finite") and is_one_value:
            return _still(result)
        if name in ("eq", "ne"):
            self.tests_equality = True
            return _still(result) if self._note(x >= y, kind, whole) else result
        if name in _ORDERS or _is_rounding(equation):
            return _still(result) if self._note(result.array, kind, whole) else result
        if name == "rem":
            self._note(jnp.round((x - result.array) / y), kind, whole)
        elif name in ("max", "min", "abs"):
            self._note(x > (0 if name == "abs" else y), Kind.BEND, whole)
        elif name == "clamp":
            self._note(1 * (args[1] > x) + (args[1] > y), Kind.BEND, whole)
        elif name in ("reduce_max", "reduce_min"):
            self._note(x == jnp.expand_dims(result.array, equation.params["axes"]), Kind.BEND, whole)
        elif name in _CENTRED or name == "exp" or (name == "mul" and is_one_value):
            self._note(x > 0, Kind.SWELL if name == "exp" else Kind.CENTRE, whole)
        elif name in ("sin", "cos", "tan"):
            return self._turning(jnp.floor(x / math.pi + 0.5 * (name != "cos")), whole, result)
        elif name in ("mul", "div") and not result.is_linear:
            return self._turning(2 * (x > 0) + (y > 0), whole, result)
        return result

    def _note(self, state: Value, kind: Kind, operand: Operand) -> bool:
        """A network's many bends are left to the solver's own control of error."""
        is_wanted = kind >= (Kind.JUMP if operand.is_learned else self._least)
        self._all += [Switch(state, kind, operand)] * is_wanted
        return is_wanted

    def _turning(self, state: Value, operand: Operand, result: Operand) -> Operand:
        self._all.append(Switch(state, Kind.TURN, operand))
        return result._replace(turns=result.turns | {len(self._all) - 1})

    def _loop(self, equation: Any, operands: list[Operand], arrays: list[Value], kind: Kind) -> list[Operand]:
        whole, body = _joined(operands), equation.params.get("body_jaxpr") or equation.params["jaxpr"]
        if not any(map(_is_float, equation.outvars)) or is_library(opened(body)[0]):
            # A search of a table, whose answer is the switch.
            results = [whole._replace(array=array, is_linear=False) for array in arrays]
            return [
                _still(x) if x.array is not None and not _is_float(var) and self._note(x.array, kind, whole) else x
                for x, var in zip(results, equation.outvars, strict=True)
            ]
        if equation.params.get("length", math.inf) <= _MOST_UNROLLED:
            return [x._replace(array=y) for x, y in zip(self._unrolled(equation, operands, kind), arrays, strict=True)]
        if any(may_jump(each) and any(map(_is_float, each.invars)) for each in opened(body)[0].eqns):
            self.hidden = equation.primitive.name
        return [whole._replace(array=array, is_linear=False) for array in arrays]

    def _unrolled(self, equation: Any, operands: list[Operand], kind: Kind) -> list[Operand]:
        """A scan's operands are constants, carried values and rows; and its outputs, carried values and rows."""
        body, length = equation.params["jaxpr"], equation.params["length"]
        fixed, carried = scan_layout(equation)
        constants, carry, first_row = operands[:fixed], operands[fixed : fixed + carried], fixed + carried
        rows = [_joined(operands)] * (len(equation.outvars) - carried)
        for index in range(length)[:: -1 if equation.params["reverse"] else 1]:
            row = [x if x.array is None else x._replace(array=x.array[index]) for x in operands[first_row:]]
            outputs = self._through(body, [*constants, *carry, *row], kind)
            carry, rows = outputs[:carried], [_joined(pair) for pair in zip(rows, outputs[carried:], strict=True)]
        return [*carry, *rows]


def _still(operand: Operand) -> Operand:
    return operand._replace(moves=False, is_linear=True)
