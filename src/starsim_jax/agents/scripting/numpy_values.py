"""Working out a model's expressions in NumPy, as they stand at a time point: by group, or for each agent."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...backend.arrays import share_of
from ...errors import CapabilityError
from ...lowering.expressions.compiler import Compiler
from ...lowering.survey.added_dimensions import MissingError
from ...lowering.user_functions.expansion import expand_functions
from ...lowering.user_functions.function_views import no_agents
from ...model.conditions import Condition
from ...model.expressions import Expr, Function, Number, as_expr
from ...model.timeline import ON_POINT
from ...model.transitions import States
from ...program.agent_formulas import elementary
from ...program.agent_nodes import MOTHERS, is_personal
from ...program.leaves import count_node
from ...program.nodes import Environment, Node, evaluate, walk
from ...program.notes import NeedsAgentsError
from ...program.time_leaves import at_time
from ...results.results import standing_columns
from .agent_arrays import AgentArray, by_uid
from .lent_memory import Memory, read_only

if TYPE_CHECKING:
    from .run import Run


def _shown(memory: Memory, raw: np.ndarray) -> AgentArray:
    """A read-only array of agents' values, since writing to a value that was worked out would change nothing."""
    return AgentArray.of(memory, read_only(raw))


class Values:
    def __init__(self, run: Run) -> None:
        self.run, self.program = run, run.model.program

    def refresh(self, has_new_parameters: bool = False) -> None:
        for name in ("now", "leaves")[: 1 + has_new_parameters]:
            vars(self).pop(name, None)

    @functools.cached_property
    def leaves(self) -> Environment:
        return {node: np.asarray(value) for node, value in self.run.model.env().items() if node.op != "ties"}

    @functools.cached_property
    def now(self) -> Environment:
        """Everything by group that an expression can read."""
        run, memory, env = self.run, self.run.memory, dict(self.leaves)
        env |= dict(zip(self.program.constants, run.model.constants, strict=True))
        env |= at_time(self.program.stepped, env, np.array(run.t))
        env |= {
            node: column[0] for node, column in standing_columns(self.program, run.stepped_model.present_row()).items()
        }
        for index, disease in enumerate(self.program.diseases if memory else ()):
            for state in set(range(len(disease.states))) - disease.continuous:
                env[count_node(index, state, disease.shape)] = memory.counts(index, state)  # type: ignore[union-attr]
        return env

    def counts(self, disease_index: int, state: int) -> np.ndarray:
        return self.now[count_node(disease_index, state, self.program.diseases[disease_index].shape)]

    def of_node(self, node: Node, compiler: Compiler | None = None) -> Any:
        """A number, if it is the same for everyone. Otherwise an array by agent or, in compartments, by group."""
        env = self.now | ({} if compiler is None else self.run.lowered.leaves_added_by(compiler))
        memory = self.run.memory
        for piece in (x for x in walk([node]) if x.op == "piece" and x not in env):
            env[piece] = np.searchsorted(evaluate(piece.args[0], env), self.run.t + ON_POINT * self.run.dt, "right")
        with np.errstate(all="ignore"):
            if memory and is_personal(node):
                return _shown(memory, np.array(self._by_agent(elementary(node, "value"), env, {}), float))
            value = np.asarray(evaluate(node, env))
        return value.item() if value.size == 1 else _shown(memory, memory.by_agent(value)) if memory else value

    def _by_agent(self, node: Node, env: Environment, done: dict[Node, np.ndarray]) -> np.ndarray:
        memory = self.run.agents("A value of each agent")
        if node in done:
            return done[node]
        if not is_personal(node):
            value = memory.by_agent(np.asarray(evaluate(node, env)))
        elif node.operation.is_column:
            value = memory.column(node)
        elif node.op == "now":
            # The kernel's clock counts inner steps.
            value = memory.by_agent(float(max(self.program.stepped.timeline.inner_step(self.run.step), 0)))
        elif node.op == "in_state":
            value = 1.0 * memory.in_states(*node.data)
        elif node.operation.reads_table:
            value = node.operation(
                None, self._by_agent(node.args[0], env, done), np.asarray(evaluate(node.args[1], env))
            )
        else:
            args = [self._by_agent(arg, env, done) for arg in node.args]
            if node.op == "mother":
                mothers = memory.column(MOTHERS).astype(int) if ("column", MOTHERS.data) in memory.offsets else -1
                value = np.where(mothers >= 0, args[0][mothers], 0.0)
            else:
                value = node.operation(None, *args)
        return done.setdefault(node, value)

    def by_state(self, disease_index: int, build: Callable[[Compiler], Node]) -> Any:
        """A value that may depend on a person's state. In compartments, it is the mean over each group's people."""
        compiler, memory = self.run.lowered.compiler(disease_index), self.run.memory
        try:
            nodes = [build(replace(compiler, standing=state)) for state in compiler.disease.people]
        except (NeedsAgentsError, MissingError):
            raise CapabilityError(
                no_agents("A value of each agent, or one that needs a dimension that the run lacks,")
            ) from None
        if len(set(nodes)) == 1:
            return self.of_node(nodes[0], compiler)
        values = [self.of_node(node, compiler) for node in nodes]
        if memory:
            states = [memory.in_states(disease_index, [state]) for state in range(len(nodes))]
            return _shown(memory, np.select(states, [by_uid(memory, value) for value in values]))
        counts = [self.counts(disease_index, state) for state in range(len(nodes))]
        return np.asarray(share_of(sum(x * y for x, y in zip(values, counts, strict=True)), sum(counts)))

    def _as_declared(self, expr: Expr) -> Expr:
        """In a sim, a declared value's numbers are parameters, and its distributions the traits that agents hold."""
        named = self.run.lowered.survey.named
        return named[expr] if expr in named else expr.map_children(self._as_declared)

    def of(self, given: Any, disease_index: int = 0, network: str | None = None, is_modified: bool = True) -> Any:
        """Any value that a slot takes. As agents, a condition gives an array of True and False."""
        if isinstance(given, AgentArray | np.ndarray | int | float):
            return given
        expr = given.condition_of_states if isinstance(given, States) else as_expr(given)
        if isinstance(expr, Function):
            return self.of(self.run.call_function(expr.function, self.run.acting), disease_index, network)
        if isinstance(expr, Number):
            return np.asarray(expr.value)[()]
        expr = self._as_declared(expr)

        def build(compiler: Compiler) -> Node:
            compiler = replace(compiler, network=network, is_modified=is_modified)
            return compiler.value(expand_functions(compiler, expr))

        if not isinstance(expr, Condition):
            return self.by_state(disease_index, build)
        memory = self.run.agents("A condition on single people")
        return _shown(memory, by_uid(memory, self.by_state(disease_index, build)) != 0)
