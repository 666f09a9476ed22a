"""The outcomes that a function of the results is linear in, so that its mean does not depend on how they are drawn."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

from ..program.nodes import Node, walk
from ..program.outcome_timing import with_sources
from ..program.program import nodes_in
from ..results.results import Results

# The degree of a value that does not read an outcome is 0. Anything but a linear function has this one, or more.
_NONLINEAR = 2
_SUMS = {"add", "sub", "add_any", "concatenate", "pad", "stack"}
_PRODUCTS = {"mul", "dot_general"}
# Linear in their first argument.
_MAPS = {"neg", "div", "reduce_sum", "cumsum", "slice", "dynamic_slice", "gather", "split", "rev", "copy"}
_MAPS |= {"reshape", "squeeze", "transpose", "broadcast_in_dim"}


def _of_equation(equation: core.JaxprEqn, degrees: list[int]) -> list[int]:
    name, count = equation.primitive.name, len(equation.outvars)
    if not any(degrees):
        return [0] * count
    if name == "jit":
        return _of_jaxpr(equation.params["jaxpr"].jaxpr, degrees)
    if name in _PRODUCTS:
        return [sum(degrees)]
    is_linear = (
        name in _SUMS
        or (name in _MAPS and not any(degrees[1:]))
        or (name == "select_n" and not degrees[0])
        or (name == "convert_element_type" and equation.params["new_dtype"].kind == "f")
    )
    return [max(degrees) if is_linear else _NONLINEAR] * count


def _of_jaxpr(jaxpr: core.Jaxpr, degrees: Sequence[int]) -> list[int]:
    found = dict(zip(jaxpr.invars, degrees, strict=True))

    def read(values: Sequence[Any]) -> list[int]:
        return [0 if isinstance(x, core.Literal) else found.get(x, 0) for x in values]

    for equation in jaxpr.eqns:
        found |= zip(equation.outvars, _of_equation(equation, read(equation.invars)), strict=True)
    return read(jaxpr.outvars)


def _of_node(node: Node, outcomes: set[int]) -> int:
    if not any(x.op == "outcome" and x.data in outcomes for x in walk([node])):
        return 0
    degrees = [_of_node(x, outcomes) for x in node.args]
    if node.op == "outcome" or node.operation.is_linear or (node.op == "divide" and not degrees[1]):
        return max(degrees, default=1)
    return sum(degrees) if node.operation.is_product else _NONLINEAR


def linear_outcomes(function: Callable[[Results], Any], example: Results) -> frozenset[int]:
    """The outcomes that `function` is seen to be linear in, each with the others held. That includes any left unread.

    Args:
        function: A function of one run's results.
        example: The shapes of those.
    """
    program, jaxpr = example.program, jax.make_jaxpr(function)(example).jaxpr
    nodes = {
        id(array): node
        for readout in program.readouts
        for array, node in zip(
            jax.tree.leaves(example.arrays[readout.full_name]), nodes_in((readout.parts, readout.factors)), strict=True
        )
    }

    chains = [with_sources(program.outcomes, index) for index in range(len(program.outcomes))]

    def is_linear(outcome: int) -> bool:
        # Its draws move the later outcomes of a chain too.
        moved = {index for index, chain in enumerate(chains) if outcome in chain}
        degrees = [_of_node(nodes[id(x)], moved) if id(x) in nodes else 0 for x in jax.tree.leaves(example)]
        return max(_of_jaxpr(jaxpr, degrees), default=0) < _NONLINEAR

    ending = {x.data for x in walk(nodes_in((program.until,))) if x.op == "outcome"}
    drawn = (chain for index, chain in enumerate(chains) if index in ending or not is_linear(index))
    return frozenset(range(len(chains))).difference(*drawn)
