"""The parts of results that are a flow times a value in time, such as cases by a day-of-week factor."""

from .nodes import Node, Varies, walk
from .program import Program


def weighted_flows(program: Program) -> list[Node]:
    """The largest such parts. Each is linear in the flows, so its total over a step is that of the step's pieces."""
    nodes = list(walk(part for readout in program.readouts if readout.kind == "flow" for part in readout.parts))
    linear, in_time, reads_run = set[Node](), set[Node](), set[Node]()
    for node in nodes:
        is_flow = node.op == "counter" or (node.op == "outcome" and not program.outcomes[node.data].is_level)
        if is_flow or _keeps_linear(node, linear, reads_run):
            linear.add(node)
        if node.varies == Varies.WITH_COUNTS or is_flow:
            reads_run.add(node)
        if not is_flow and (Varies.NEVER < node.varies < Varies.WITH_COUNTS or in_time.intersection(node.args)):
            in_time.add(node)
    inside = {arg for node in linear for arg in node.args}
    return [node for node in nodes if node in linear and node in in_time and node not in inside]


def _keeps_linear(node: Node, linear: set[Node], reads_run: set[Node]) -> bool:
    if node.op in ("add", "subtract", "sum", "reshape"):
        return linear.issuperset(node.args)
    if node.op not in ("multiply", "divide", "beside"):
        return False
    varying = [arg for arg in node.args if arg in reads_run]
    return len(varying) == 1 and varying[0] in linear and (node.op == "multiply" or varying[0] is node.args[0])
