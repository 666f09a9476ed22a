"""Nodes for what one agent has. Only the agents' code can work them out, and JAX refuses to."""

from .nodes import ONE, ZERO, Node, Varies, leaf, operation, static, walk

# The time in steps. An agent that is being made is some way through its age group, and was born to another or to -1.
NOW, PASSED, BORN_TO = (leaf(op, varies=Varies.WITH_COUNTS) for op in ("now", "passed_in_group", "born_to"))
NEVER, NOT_YET, NOT_A_NUMBER = static(-float("inf")), static(float("inf")), static(float("nan"))


def column(name: str, start: Node) -> Node:
    """A number that each agent keeps, and is made with as `start`."""
    return Node("own", (start,), name, (), Varies.WITH_COUNTS)


MOTHERS = column("mother", BORN_TO)
# The state that Python sends each agent to, by its number.
ORDER = column("orders", ZERO)


def column_name(node: Node) -> str:
    """What a column, or the column that holds a trait's draws, is kept under."""
    return node.data if node.op == "own" else node.data[2]


def in_state(disease_index: int, states: frozenset[int]) -> Node:
    return leaf("in_state", (disease_index, states), varies=Varies.WITH_COUNTS)


def of_mother(node: Node) -> Node:
    return Node("mother", (node,), None, (), Varies.WITH_COUNTS)


def has_no_mean(*nodes: Node) -> bool:
    return any(node.operation.is_of_one_agent for node in walk(nodes))


def is_personal(*nodes: Node) -> bool:
    """Whether any of these nodes reads one agent's own values.

    A trait differs between agents too, but stands for a group at its mean.
    """
    return any(node.operation.is_of_one_agent or node.operation.is_column for node in walk(nodes))


def read_now(node: Node) -> list[Node]:
    """What a value reads when it is worked out, leaving out what its columns and traits began from."""
    return list(walk([node], lambda each: not each.operation.is_column))


def at_least(a: Node, b: Node) -> Node:
    return operation("at_least", a, b)


def less(a: Node, b: Node) -> Node:
    """A node for `a < b`.

    For a group, NaN is not less than anything. For an agent, the answer is then NaN, as that of `at_least` is.
    """
    return ONE - at_least(a, b) if is_personal(a, b) else operation("less", a, b)


def equal(a: Node, b: Node) -> Node:
    return at_least(a, b) * at_least(b, a)


def within(node: Node, low: float, high: float) -> Node:
    """A personal value, made NaN outside its limits so that the run fails. Any other is checked by JAX."""
    if not is_personal(node):
        return node
    is_inside = at_least(node + ONE, static(low + 1)) * at_least(static(high), node)
    return operation("where", is_inside, node, NOT_A_NUMBER)
