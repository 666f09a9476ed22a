"""Whether a condition on the counts held within a step, though it does not at the step's end."""

import jax.numpy as jnp

from ...backend.arrays import Value, share_of
from ...program.nodes import Environment, Node, Varies, evaluate, walk

# Two sides are level if they differ by less than this share of how their difference changed over the step.
_LEVEL = 1e-6


def held_between(condition: Node, start: Environment, end: Environment) -> Value:
    """Whether it held at the start of a step, after any delivery, or as the counts went straight to the end.

    A range such as `(I.n > 100) & (I.n < 105)`, or an equality, can be passed within any step. The condition changes
    only where one of its comparisons does, so it is tried at each of those moments, and just after.
    """
    comparisons = [x for x in walk([condition]) if x.op == "at_least" and x.varies == Varies.WITH_COUNTS]
    leaves, start, end = dict(start), dict(start), dict(end)
    has_held = jnp.any(evaluate(condition, start) > 0)
    if len(comparisons) < 2:
        return has_held
    first, last = ({x: evaluate(x.args[0], y) - evaluate(x.args[1], y) for x in comparisons} for y in (start, end))
    for crossing in comparisons:
        is_crossed = first[crossing] * last[crossing] < 0
        moment = jnp.where(is_crossed, share_of(abs(first[crossing]), abs(last[crossing] - first[crossing])), 0.0)
        there, after = dict(leaves), dict(leaves)
        for each in comparisons:
            change = last[each] - first[each]
            # A comparison of totals is tried at one moment for every place.
            gap = first[each] + change * (moment if moment.shape in ((), each.shape) else moment.max())
            is_level = abs(gap) <= _LEVEL * abs(change)
            there[each], after[each] = 1.0 * (is_level | (gap > 0)), 1.0 * jnp.where(is_level, change >= 0, gap > 0)
        has_held |= jnp.any(evaluate(condition, there) > 0) | jnp.any(evaluate(condition, after) > 0)
    return has_held
