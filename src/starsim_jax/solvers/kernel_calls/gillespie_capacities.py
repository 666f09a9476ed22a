"""Capacities in the exact solver's kernel: rates that read how many places the events so far have taken."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...program.capacities import RationedPulse, rationed_pulses
from ...program.circuit import Circuit, Pool, Register
from ...program.nodes import ONE, Node, Varies, leaf, operation, total
from ...program.program import Program


class _Took(NamedTuple):
    """The number who have taken a flow since the kernel's last record. It stands in a count's node for the state."""

    flow: int


def capacity_node(number: int, ration: RationedPulse) -> Node:
    """The places that are left as a native call begins."""
    return leaf("capacity_left", number, ration.has_capacity.shape)


def with_capacity_counted(program: Program) -> Program:
    """The program, with each ration open only until its capacity is used up."""
    found = dict[Node, Node]()
    for number, ration in rationed_pulses(program).items():
        shape = program.diseases[ration.disease_index].shape
        taken = total(leaf("count", (ration.disease_index, _Took(x)), shape, Varies.WITH_COUNTS) for x in ration.served)
        left = capacity_node(number, ration) - taken.sum(ration.shared_axes(len(shape)))
        found[ration.has_capacity] = operation("at_least", left, ONE)

    def counting(node: Node) -> Node:
        """Unlike `substituted`, this marks all that reads a capacity as varying with the counts."""
        if node not in found:
            args = tuple(map(counting, node.args))
            found[node] = node if args == node.args else operation(node.op, *args, data=node.data, shape=node.shape)
        return found[node]

    if not found:
        return program
    return replace(program, flows=tuple(replace(flow, rate=counting(flow.rate)) for flow in program.flows))


@dataclass
class CountingCircuit(Circuit):
    """A circuit whose rates may read `counters`: by flow, the registers that count its events."""

    counters: dict[int, Register] = field(default_factory=dict)

    def counter(self, flow: int) -> Register:
        disease = self.program.diseases[self.program.flows[flow].disease_index]
        return self.counters.setdefault(flow, Register(self.within(disease.shape)))

    def _as_pool(self, node: Node) -> Pool | None:
        return None if _is_of_events(node) else super()._as_pool(node)

    def _atom(self, node: Node | Pool) -> Register:
        if isinstance(node, Node) and _is_of_events(node):
            return self.counter(node.data[1].flow)
        return super()._atom(node)


def _is_of_events(node: Node) -> bool:
    return node.op == "count" and isinstance(node.data[1], _Took)
