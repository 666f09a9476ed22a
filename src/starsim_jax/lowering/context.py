"""What the steps of lowering share as they work: the parameters and constants so far, and the checks on them."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from ..backend.arrays import Value, is_traced, known_value
from ..errors import refuse, use_of_earlier_work
from ..model.expressions import Expr
from ..model.histories import attr
from ..model.parameters import Par
from ..model.transitions import Event, State
from ..program.agent_nodes import has_no_mean
from ..program.agent_plan import ColumnUpdate
from ..program.leaves import count_node, parameter_node
from ..program.nodes import ONE, TIME, ZERO, Environment, Node, Varies, evaluate, leaf, operation, walk
from ..program.notes import NeedsAgentsError, Reason, Remarks
from ..program.program import Check, TriggerSwitch
from .inner_steps import InnerSteps, accuracy_of
from .survey.added_dimensions import Needs
from .survey.agent_reasons import plain_reasons
from .survey.infection_graph import Infection
from .survey.parameter_names import free_name, full_name
from .survey.parameter_values import by_level, overridden
from .survey.scenario_survey import Survey
from .survey.sim_groups import groups_of
from .survey.slots import HostCallback, Slot

TINY = 1e-300
# Shares may miss a sum of 1 by this much, so that 0.3333333 three times is accepted.
SHARE_TOLERANCE = 1e-6


@dataclass
class CarriedValues:
    """What expressions have read of each agent, which the agents must therefore keep.

    Attributes:
        traits: The name of each distribution that agents draw a value of their own from.
        attributes: The column of each `ss.attr`.
        histories: What keeps up the number of times, or the first or last time, by (event, kind).
        on_entry: What is written as an agent enters a state, by (disease, state, column).
        progressing: Each (disease, state) whose `.progress` is read.
        age: The column that gives each agent's age.
        has_mothers: Whether `ss.mother` is read.
    """

    traits: dict[Expr, str] = field(default_factory=dict)
    attributes: dict[attr, Node] = field(default_factory=dict)
    histories: dict[tuple[Event, str], ColumnUpdate] = field(default_factory=dict)
    on_entry: dict[tuple[int, int, Node], ColumnUpdate] = field(default_factory=dict)
    progressing: set[tuple[int, int]] = field(default_factory=set)
    age: Node | None = None
    has_mothers: bool = False


class Context:
    """The working state of one attempt at lowering. Nothing outside `lowering/` sees it.

    Args:
        survey: What the scenario declares.
        needs: The dimensions that earlier attempts found to be missing.
        inner: The inner steps in each declared step.
    """

    def __init__(self, survey: Survey, needs: Needs, inner: int = 1) -> None:
        self.survey, self.scenario = survey, (scenario := survey.scenario)
        # Functions in the slots are expanded into expressions, which may bring further parameters.
        self.slots, self.names = dict(survey.slots), dict(survey.names)
        whole = scenario.timeline.with_burn_in(scenario.burn_in)
        self.timeline, self.inner = whole.refined(inner), InnerSteps(whole, accuracy_of(scenario))
        self.groups = groups_of(scenario, needs)
        self.remarks = Remarks(scenario.as_agents, needs_agents=plain_reasons(scenario))
        for text in scenario.approximated:
            self.remarks.approximate(text)

        # The leaves of the program, and the checks on them.
        self.parameters: dict[str, Par] = {}
        self.constants: dict[Node, Value] = {}
        self._constant_of: dict[Any, Node] = {}
        self.checks: dict[tuple[Node, float, float], Check] = {}
        self.noises: dict[Expr, Node] = {}
        self.switches: dict[Slot, TriggerSwitch] = {}
        for par in self.names:
            self.parameter(par, Slot("", "", ""))

        # What `prepare` works out. `weights` are the shares of people at each level of each dimension at the start.
        # If only some states have a dimension, `taking` are the shares as people enter those.
        self.total_pop, self.agents = ONE, 0
        self.weights: list[Node] = []
        self.taking: dict[int, Node] = {}
        self.infections: tuple[Infection, ...] = ()

        # For each (disease, transition) with a dwell time, its Erlang stages at the declared values; 0 for a conveyor.
        self.stages: dict[tuple[str, str], int] = {}
        # The dwell times that are exponential.
        self.memoryless: set[Slot] = set()
        self.carried = CarriedValues()

        # What users' code gives. `weighted_slots` hold functions that are pytrees of arrays, such as neural networks.
        self.host_callbacks: list[HostCallback] = []
        self.weighted_slots: list[Slot] = []
        # The modifiers with a share for each tie, by (network, disease, transition).
        self.by_tie: dict[tuple[str, str, str], dict[Any, Node]] = {}

    def fork(self) -> "Context":
        """A copy, to which compiling can add while this stays as it is."""
        forked = copy.copy(self)
        forked.carried, forked.remarks = copy.copy(self.carried), Remarks(self.scenario.as_agents)
        for fields in (vars(forked), vars(forked.carried)):
            fields.update({name: copy.copy(x) for name, x in fields.items() if isinstance(x, dict | list | set)})
        return forked

    def parameter(self, par: Par, slot: Slot) -> Node:
        """The node of a parameter. One that only a function's result holds is first met, and named, here."""
        if par not in self.names:
            wanted = full_name(slot.module, par.name or slot.role)
            if par.name and wanted in self.names.values():
                raise ValueError(f"Two different parameters are named {wanted!r}. Make it once, outside the function.")
            self.names[par] = free_name(wanted, self.names)
        name = self.names[par]
        if name not in self.parameters:
            declared = by_level(par, name, self.groups).replace(unit=par.unit or self.survey.units.get(par))
            self.parameters[name] = overridden(declared, name, self.scenario.overrides)
        return parameter_node(name, np.shape(self.parameters[name].value))

    def constant(self, value: Value, source: Any = None) -> Node:
        """A node for a value that is not a parameter. It is a leaf of the model, so changing it compiles nothing."""
        if source not in self._constant_of:
            node = leaf("constant", len(self.constants), np.shape(value))
            self.constants[node] = value
            if source is None:
                return node
            self._constant_of[source] = node
        return self._constant_of[source]

    def shape(self, disease_index: int) -> tuple[int, ...]:
        return self.groups.shape(self.groups.axes[disease_index])

    def sizes(self, disease_index: int) -> Node:
        """The people in each group at the start."""
        sizes = self.total_pop.reshape((1,) * self.groups.rank)
        for axis in self.groups.axes[disease_index]:
            sizes = sizes * self.weights[axis]
        return sizes * self.association(disease_index)

    def association(self, disease_index: int, is_birth: bool = False) -> Node:
        """The factor on the product of the dimensions' weights that gives each cell its share of a census."""
        own, census = self.groups.declared_axes(disease_index), self.scenario.census
        names = tuple(x.name if axis in own else None for axis, x in enumerate(self.groups.dimensions))
        ratio = census.association(names, is_birth) if census else None
        return ONE if ratio is None else self.constant(ratio, (names, is_birth))

    def continuous(self, disease_index: int) -> list[State]:
        """The states that are real numbers under every solver. A branching process has agents only for its cases."""
        is_branching = self.infections and self.scenario.branching and self.scenario.as_agents
        uninfected = self.infections[disease_index].uninfected if is_branching else ()
        return [
            state for state in self.scenario.diseases[disease_index].states if not state.people or state in uninfected
        ]

    def is_agent(self, disease_index: int, state: State | None) -> bool:
        return self.scenario.as_agents and state not in self.continuous(disease_index)

    def counts(self, disease_index: int, members: Iterable[State], is_carrier: bool = False) -> Node:
        """With `is_carrier`, they are marked for the next-generation matrix."""
        states, continuous, result = self.scenario.diseases[disease_index].states, self.continuous(disease_index), ZERO
        for state in members:
            node = count_node(disease_index, states.index(state), self.shape(disease_index))
            node = operation("carrier", node) if is_carrier else node
            result += operation("amount", node) if state in continuous else node
        return result

    def population(self, disease_index: int) -> Node:
        """The people in each group now. Where nobody comes, goes or moves, solvers need not add them up."""
        people = self.scenario.diseases[disease_index].people
        if self.scenario.branching and self.infections:
            return self.counts(
                disease_index, [state for state in people if state in self.infections[disease_index].uninfected]
            )
        can_change = self.survey.has_turnover or self.scenario.registers or self.groups.added or self.groups.tied
        return self.counts(disease_index, people) if can_change else self.sizes(disease_index)

    def disease_index_of(self, state: State, preferred: int, slot: Slot, owner: str | None = None) -> int:
        """A state that several diseases have is the reader's own, or that of the `owner` named."""
        names = [disease.name for disease in self.scenario.diseases]
        owners = [index for index, disease in enumerate(self.scenario.diseases) if state in disease.states]
        if owner is not None or len(owners) == 1:
            return owners[0] if owner is None else names.index(owner)
        if preferred in owners and slot.module in names:
            return preferred
        if owners and slot.module not in names:
            raise ValueError(
                f"The {slot} reads the state {state.name}, which {' and '.join(names[i] for i in owners)} share. Say "
                f"whose, with a function: lambda sim: sim.{names[owners[0]]}.{state.name}."
            )
        known = ", ".join(each.name for each in self.scenario.diseases[preferred].states)
        problem = "several other diseases have" if owners else "no transition enters or leaves"
        raise ValueError(
            f"The {slot} reads the state {state.name}, which {problem}. The disease's own states are {known}; "
            "a state made by another call of ss.states() is a different state."
        )

    def require_agents(self, part: str, text: str, instead: str) -> None:
        """Note a reason for agents that no approximation can remove."""
        if not self.scenario.as_agents:
            raise NeedsAgentsError(Reason(part, text, instead))
        self.remarks.need_agents(Reason(part, text, instead))

    def require(
        self, value: Node, problem: str, low: float = 0.0, high: float = math.inf, in_runs: bool = True
    ) -> None:
        if has_no_mean(value):
            return
        if value.op != "static" or not np.all((evaluate(value, {}) >= low) & (evaluate(value, {}) <= high)):
            self.checks.setdefault((value, low, high), Check(value, low, high, problem, in_runs))

    def refuse_where(self, is_wrong: Node, error: Exception) -> None:
        """Refuse the declared values if they make `is_wrong` 1 anywhere, and fail any run whose own values do."""
        declared, use = self.number(is_wrong), use_of_earlier_work()
        if declared is not None and (declared > 0).any():
            refuse(error)
        # What changes is checked through the run as the sim is built, which would keep an earlier file from opening.
        elif use is None or (use == "opened" and not is_wrong.varies):
            self.require(is_wrong, str(error), high=0.5)

    def require_not_negative(self, value: Node, slot: Slot) -> None:
        """Check a rate, by its coefficients where that is enough, since those are checked before the run."""
        if value.varies == Varies.WITH_COUNTS and (value.operation.keeps_sign or value.op in ("count", "flow")):
            for arg in value.args[:1] if value.op == "power_of_count" else value.args:
                self.require_not_negative(arg, slot)
        elif not all(node.operation.adds_counts or node.op == "count" for node in walk([value])):
            self.require(value, f"The {slot} is {{}}. It must be a finite number, zero or more.")

    def is_traced(self, node: Node) -> bool:
        return is_traced(self._leaf_value(node))

    def _leaf_value(self, node: Node) -> Value:
        return self.parameters[node.data].value if node.op == "par" else self.constants.get(node)

    def env(self, changes: Mapping[Node, Any] | None = None) -> Environment:
        """The leaves whose numbers are known now, which under `jit` is not all of them."""
        leaves = [parameter_node(name, np.shape(par.value)) for name, par in self.parameters.items()]
        values = {node: known_value(self._leaf_value(node)) for node in (*leaves, *self.constants)}
        return {node: value for node, value in values.items() if value is not None} | dict(changes or {})

    def number(self, node: Node, changes: Mapping[Node, Any] | None = None) -> np.ndarray | None:
        """A node's value at the start, or None if it depends on a tracer or on the counts."""
        env = {TIME: np.array(self.timeline.given_start)} | self.env(changes)
        nodes = list(walk([node]))
        if has_no_mean(node) or any(not each.args and each.op != "static" and each not in env for each in nodes):
            return None
        with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
            for each in nodes:
                if each.op == "piece":
                    env[each] = np.searchsorted(evaluate(each.args[0], env), self.timeline.given_start, "right")
            return np.asarray(evaluate(node, env))

    def at_bounds(self, node: Node) -> list[np.ndarray]:
        """A node's value with its fitted parameters at each corner of their bounds."""
        return [value for corner in self.corners(node) if (value := self.number(node, corner)) is not None]

    def corners(self, node: Node) -> list[dict[Node, Any]]:
        """The values of a node's fitted parameters at each corner of their bounds."""
        corners: list[dict[Node, Any]] = [{}]
        for each in walk([node]):
            if each.op == "par" and self.parameters[each.data].is_fitted and len(corners) < 64:
                low, high = self.parameters[each.data].bounds or (TINY, math.inf)
                ends = [np.broadcast_to(np.clip(end, -1e30, 1e30), each.shape) for end in (low, high)]
                corners = [corner | {each: end} for corner in corners for end in ends]
        return corners
