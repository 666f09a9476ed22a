"""The results of a program as they are gathered, and the plain ones: states and counted flows."""

from dataclasses import replace
from typing import Literal

import numpy as np

from ...model.expressions import Expr
from ...model.outcomes import outcome
from ...model.transitions import Count, Event, States
from ...program.agent_plan import Factor, Report
from ...program.leaves import census_node, counter_node
from ...program.nodes import ONE, ZERO, Node, operation, static, walk
from ...program.program import Outcome, Readout
from ..expressions.compiler import Compiler
from ..transitions.flow_collector import FlowCollector


class ReadoutBuilder:
    """`reported` holds the node of each event's and outcome's result, and `axes` its dimensions.

    `followed` has the outcomes that others follow in a chain, by module, name and whether they are drawn. For agents'
    draws it has their positions in `reports`, and otherwise in `outcomes`.
    """

    def __init__(self, flows: FlowCollector) -> None:
        self.context, self.counted, self.flows = flows.context, flows.counted, flows.flows
        self.axes = {key: axes for key, (_, axes) in flows.counted_in.items()}
        self.counters: list[Node] = []
        self.outcomes: list[Outcome] = []
        self.readouts: list[Readout] = []
        self.reports: list[Report] = []
        self.censuses: list[Factor] = []
        self.reported: dict[tuple[str, str], Node] = {}
        self.followed: dict[tuple[str, str, bool], int] = {}

    def counter(self, rate: Node, shape: tuple[int, ...]) -> int:
        if rate.shape != shape:
            rate = operation("multiply", rate, static(np.ones(shape)))
        if rate not in self.counters:
            self.counters.append(rate)
        return self.counters.index(rate)

    def add_event(self, key: tuple[str, str], disease_index: int) -> None:
        shape = self.context.shape(disease_index)
        node = self.reported[key] = counter_node(self.counter(self.counted[key], shape), shape)
        self.add(Readout(*key, "flow", self.axes[key], (node,)))

    def add(self, readout: Readout) -> None:
        """Its parts are summed over the dimensions that it does not have."""
        others = [axis for axis in range(self.context.groups.rank) if axis not in readout.axes]
        self.readouts.append(replace(readout, parts=tuple(part.sum(others) for part in readout.parts)))

    def add_states(self, disease_index: int) -> None:
        disease, groups = self.context.scenario.diseases[disease_index], self.context.groups
        for state in disease.states:
            counts = self.context.counts(disease_index, [state])
            self.add(Readout(disease.name, state.name, "state", groups.shown(disease_index, [state]), (counts,)))

    def census(self, value: Node, label: str) -> Node:
        self.censuses.append(Factor(ONE, value, label))
        return census_node(len(self.censuses) - 1, self.context.shape(0))

    def shown(self, compiler: Compiler, expr: Expr, is_sum: bool = True) -> tuple[int, ...]:
        """The dimensions that everything in a result has. A ratio has only those that everyone has."""
        groups, disease_index = self.context.groups, compiler.disease_index
        states = [x for part in expr.walk() if isinstance(part, States | Count) for x in part.members]
        axes = set(groups.shown(disease_index, [x for x in states if x in compiler.disease.states]))
        axes &= set(groups.shown(disease_index, () if is_sum else compiler.disease.people))
        for part in (part for part in expr.walk() if isinstance(part, Event | outcome)):
            axes &= set(self.axes[self.key(part, compiler)])
        theirs = [
            self.context.disease_index_of(x, disease_index, compiler.slot)
            for x in states
            if x not in compiler.disease.states
        ]
        own_only = {
            axis
            for axis in (*range(len(groups.added)), *groups.tied)
            if any(axis not in groups.axes[i] for i in theirs)
        }
        return tuple(sorted(axes - own_only))

    def key(self, member: Expr, compiler: Compiler) -> tuple[str, str]:
        """Where a transition or an outcome was declared: in the reader's own disease, if it is there."""
        scenario = self.context.scenario
        for disease in (scenario.diseases[compiler.disease_index], *scenario.diseases):
            if name := disease.name_of(member):
                return disease.name, name
        if any(member is event for event in (*scenario.demography, *scenario.mobility)):
            return "", member.name  # type: ignore[attr-defined]
        if (delivery := getattr(member, "delivery", member)) in scenario.names:
            return scenario.names[delivery], "reached" if delivery is member else member.name  # type: ignore[attr-defined]
        raise ValueError(
            f"The {compiler.slot} reads a transition or an outcome ({member!r}) that is not in the sim. "
            "Give the same object to ss.Disease."
        )

    def in_groups(self, node: Node, compiler: Compiler) -> Node:
        """Another disease's count, in the groups of this one."""
        groups = self.context.groups
        own = groups.axes[compiler.disease_index]
        node = node.sum(axis for axis in range(groups.rank) if axis not in own)
        added = [axis for axis in own if axis < len(groups.added) or axis in groups.tied]
        node *= groups.first_group(axis for axis in added if node.shape and node.shape[axis] == 1)
        if node is not ZERO and node.shape != self.context.shape(compiler.disease_index):
            raise ValueError(f"The {compiler.slot} reads another disease, which lacks one of this one's dimensions.")
        return node

    def kind_of(self, parts: list[Node]) -> Literal["state", "flow"]:
        leaves = list(walk(parts))
        is_flow = any(x.op == "counter" or (x.op == "outcome" and not self.outcomes[x.data].is_level) for x in leaves)
        return "flow" if is_flow else "state"
