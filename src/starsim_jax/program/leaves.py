"""The leaves of a program's graphs, whose values the caller supplies."""

from .nodes import Node, Varies, leaf

CASES = leaf("cases", varies=Varies.WITH_COUNTS)
# What Ctrl-C sets, in a run that Python waits for.
STOP_FLAG = leaf("stop flag")
# How many of its steps an ODE's run takes, if not all. In the rest nothing flows, and no value is checked.
LAST_STEP = leaf("last step")


def parameter_node(name: str, shape: tuple[int, ...]) -> Node:
    return leaf("par", name, shape)


def count_node(disease_index: int, state: int, shape: tuple[int, ...]) -> Node:
    return leaf("count", (disease_index, state), shape, Varies.WITH_COUNTS)


def flow_node(flow: int, shape: tuple[int, ...]) -> Node:
    """The people per unit time in a flow, by group."""
    return leaf("flow", flow, shape, Varies.WITH_COUNTS)


def drawn_node(report: int, shape: tuple[int, ...]) -> Node:
    """An outcome as agents drew it."""
    return leaf("drawn", report, shape, Varies.WITH_COUNTS)


def census_node(census: int, shape: tuple[int, ...]) -> Node:
    """A personal value, added up over the agents of each group at a time point."""
    return leaf("census", census, shape, Varies.WITH_COUNTS)


def ties_node(network: int) -> Node:
    """A static network's lists of neighbours."""
    return leaf("ties", network)


def counter_node(counter: int, shape: tuple[int, ...]) -> Node:
    return leaf("counter", counter, shape, Varies.WITH_COUNTS)


def outcome_node(outcome: int, shape: tuple[int, ...]) -> Node:
    return leaf("outcome", outcome, shape, Varies.WITH_COUNTS)


def scale_node(disease_index: int) -> Node:
    """The factor on transmission that gives a disease the R0 it declares."""
    return leaf("scale", disease_index)


def slot_node(index: int) -> Node:
    """A placeholder in a readout's formula: for that part or, counting down from -1, for that factor."""
    return leaf("slot", index)
