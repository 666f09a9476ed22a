"""The parts of results that are a flow times a value in time, such as cases by a day-of-week factor."""

import functools

from .nodes import Node, Varies, walk
from .program import Program


def weighted_flows(program: Program) -> list[Node]:
    """The largest such parts. Each is linear in the flows, so its total over a step is that of the step's pieces."""

    @functools.cache
    def is_linear(node: Node) -> bool:
        if node.op in ("counter", "outcome"):
            return node.op == "counter" or not program.outcomes[node.data].is_level
        if node.op in ("add", "subtract", "sum", "reshape"):
            return all(map(is_linear, node.args))
        reading = [arg for arg in node.args if arg.varies == Varies.WITH_COUNTS]
        is_factor = node.op == "multiply" or (node.op in ("divide", "beside") and reading == [node.args[0]])
        return is_factor and len(reading) == 1 and is_linear(reading[0])

    parts = (part for readout in program.readouts if readout.kind == "flow" for part in readout.parts)
    largest = filter(is_linear, walk(parts, lambda node: not is_linear(node)))
    return [x for x in largest if any(Varies.NEVER < part.varies < Varies.WITH_COUNTS for part in walk([x]))]
