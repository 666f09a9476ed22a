"""In which groups a value can be other than zero, whatever the parameters, the time and the counts."""

import numpy as np
from jaxtyping import Float

from ...program.dynamics import at_new_levels
from ...program.nodes import ONE, Node, Varies, operation, static
from ...program.program import Shift


def _is_polynomial(node: Node) -> bool:
    """Whether it adds, subtracts or multiplies, or takes a maximum, which for shares `Support` treats as a union."""
    return node.op == "maximum" or (
        node.operation.is_elementwise and (node.operation.is_linear or node.operation.is_product)
    )


class Support:
    """Works nodes out with an arbitrary share in place of all that is not known while lowering.

    A result is then 0 or 1 only where it always is, and two results are equal only where they always are.
    """

    def __init__(self) -> None:
        self._values: dict[Node, np.ndarray] = {}
        self._arbitrary = np.random.default_rng(0)

    def __call__(self, node: Node) -> np.ndarray:
        if node not in self._values:
            self._values[node] = np.asarray(self._value(node), float)
        return self._values[node]

    def _value(self, node: Node) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            if node.op == "maximum":
                # A maximum itself would hide a change in the smaller of two unknowns.
                a, b = map(self, node.args)
                return a + b - a * b
            if _is_polynomial(node) or node.op in ("static", "at_levels", "sum"):
                return node.operation(node.data, *map(self, node.args))
        return self._arbitrary.uniform(0.3, 0.7, node.shape)

    def simplified(self, node: Node) -> Node:
        """A node that is a fixed mask, as that mask."""
        value = self(node)
        return ONE if (value == 1).all() else static(value) if np.isin(value, (0, 1)).all() else node


def _matrix(levels: tuple[int, ...]) -> Float[np.ndarray, "levels levels"]:
    """A row for each level, with 1 at the level that it goes to."""
    return np.eye(len(levels))[list(levels)]


def after_shift(node: Node, shift: Shift) -> Node:
    """For each group, a value in the group that a shift takes it to, by operations that native code has."""
    shift = tuple((axis, levels) for axis, levels in shift if node.shape and node.shape[axis] > 1)
    if not shift or node.varies < Varies.WITH_COUNTS:
        return at_new_levels(node, shift)
    if _is_polynomial(node):
        return operation(node.op, *(after_shift(arg, shift) for arg in node.args))
    for axis, levels in shift:
        node = operation("contract", static(_matrix(levels)), node, data=(axis,))
    return node


def moved_by(amount: Node, shift: Shift) -> Node:
    """People by group, in the groups that a shift takes them to."""
    for axis, levels in shift:
        amount = operation("contract", static(_matrix(levels).T), amount, data=(axis,))
    return amount
