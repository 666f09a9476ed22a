"""What a compiler of expressions offers the modules that compile one kind, which call it back for the parts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from ...model.disease import DiseaseDeclaration
from ...model.expressions import Expr, NonLinearError, Op, factors, linear_terms
from ...model.parameters import Par
from ...model.transitions import Count, State, States
from ...model.units import NO_PERIOD, STEP, Unit, is_bare_chance, time_power
from ...program.agent_nodes import within
from ...program.nodes import ONE, ZERO, Node, operation, static
from ..context import Context
from ..survey.slots import Slot

# The roles in which a chance with no period can only be a share. The shares of a split are `p_` and a state's name.
_SHARES = (
    *("p", "coverage", "efficacy", "sensitivity", "specificity", "cure", "frac", "protection", "fractions", "away"),
    *("assortativity", "init_prev", "init", "scale", "value"),
)


@dataclass(frozen=True)
class BaseCompiler(ABC):
    """Where an expression stands, and for whom its value is wanted. `Compiler` adds the kinds of expression.

    Attributes:
        context: The working state of lowering.
        disease_index: The disease whose groups the value is for.
        slot: Where the user gave the expression.
        carriers: The infected states, if counts are to be marked for the next-generation matrix.
        network: The network to pick from values by network.
        reader: Compiles states, counts and flows in a result's own way.
        standing: The state of the person whom the value is for, if that is known.
        strain: The strain that the value is for, if that is known.
        is_modified: Whether `ss.modify` applies.
        exempt: A parameter that is being modified further out.
        reads_agents: Whether states and histories are read from each agent, and so add no dimension.
    """

    context: Context
    disease_index: int
    slot: Slot
    carriers: frozenset[State] = frozenset()
    network: str | None = None
    reader: Callable[[Expr], Node | None] | None = None
    standing: State | None = None
    strain: int | None = None
    is_modified: bool = True
    exempt: Par | None = None
    reads_agents: bool = False

    @abstractmethod
    def array(self, expr: Expr) -> Node:
        """An expression in whatever shape it has."""

    @abstractmethod
    def value(self, expr: Expr) -> Node:
        """One value for everyone, or one for each group."""

    @abstractmethod
    def by_levels(self, node: Node, by: tuple[str, ...], name: str) -> Node:
        """An array called `name`, with an axis for each dimension in `by`, as a value for each group."""

    @abstractmethod
    def who(self) -> Node:
        """The slot's own condition."""

    def at(self, owner: str, role: str, module: str | None = None) -> Self:
        slot = Slot(self.slot.module if module is None else module, owner, role)
        return replace(self, slot=slot, carriers=frozenset(), network=None, reader=None, exempt=None)

    @property
    def disease(self) -> DiseaseDeclaration:
        return self.context.scenario.diseases[self.disease_index]

    @property
    def expr(self) -> Expr | None:
        return self.context.slots.get(self.slot)

    def given(self, default: Node = ONE) -> Node:
        """The slot's own value, checked to be zero or more."""
        if self.expr is None:
            return default
        node = self.value(self.expr)
        self.context.require_not_negative(node, self.slot)
        return node

    def share(self) -> Node:
        """The slot's own value, checked to be from 0 to 1."""
        if self.expr is not None and time_power(self.expr) and not is_bare_chance(self.expr):
            raise ValueError(f"The {self.slot} is a share, so it has no unit. For a pace, give a capacity or a rate.")
        node = ONE if self.expr is None else self.value(self.expr)
        self.context.require(node, f"The {self.slot} is {{}}. It is a share, so it must be from 0 to 1.", high=1.0)
        return within(node, 0.0, 1.0)

    def for_groups(self, node: Node) -> Node:
        groups = self.context.groups
        axes, shape = groups.declared_axes(self.disease_index), self.context.shape(self.disease_index)
        if math.prod(node.shape) == 1:
            return node.reshape(())
        if len(node.shape) == len(shape) and all(n in (1, m) for n, m in zip(node.shape, shape, strict=True)):
            return node
        if node.shape == tuple(shape[axis] for axis in axes):
            return node.reshape(groups.shape(axes))
        if len(node.shape) == len(shape) and all(
            n in (1, m) for n, m in zip(node.shape, groups.shape(range(len(shape))), strict=True)
        ):
            # A level that another disease keeps, such as its vaccine.
            added = [axis for axis in range(len(groups.added)) if node.shape[axis] > shape[axis]]
            groups.require_joint(
                [self.disease_index, *(i for i, own in enumerate(groups.axes) if set(own) & set(added))]
            )
        levels = ", ".join(f"{len(groups.dimensions[axis])} of {groups.dimensions[axis].name}" for axis in axes)
        raise ValueError(
            f"The {self.slot} has the shape {node.shape}, which does not match the groups of "
            f"{self.context.scenario.diseases[self.disease_index].name} ({levels or 'it has none'}). "
            "Give values by group as ss.by(age=[...]), and values in time as ss.timeseries(times, values)."
        )

    def sequence(self, expr: Expr, what: str) -> Node:
        """A list, along the first axis, of values that may each differ between groups."""
        node = self.array(expr)
        if not node.shape or not node.shape[0]:
            raise ValueError(f"{what} in the {self.slot} must be a list.")
        return node.reshape(node.shape[:1] + self.for_groups(operation("take", node, ZERO, data=0)).shape)

    def in_sim_unit(self, node: Node, unit: Unit) -> Node:
        if unit.period == STEP:
            return self._chance_without_period(node)
        if unit.kind == "chance" and self.context.scenario.as_agents:
            self.context.require(node, f"The {self.slot} is a chance of {{}}. It must be from 0 to 1.", high=1.0)
            node = operation("hazard_of_chance", node)
        elif unit.kind == "chance":
            problem = (
                f"The {self.slot} is a chance of {{}}. It must be at least 0 and below 1, as 1 is an infinite rate."
            )
            self.context.require(node, problem, high=math.nextafter(1, 0))
            node = ZERO - operation("log1p", ZERO - node)
        return node * static(unit.factor(self.context.timeline.unit))

    def _chance_without_period(self, node: Node) -> Node:
        """`ss.prob(p)` is a share by itself, and in a rate a chance in one step, where a step is one unit of time."""
        timeline, role = self.context.timeline.declared, self.slot.role
        if is_bare_chance(self.expr) and (role in _SHARES or role.startswith("p_")):
            return node
        if role != "rate" or self.expr is None or time_power(self.expr) != -1 or _may_be_share(self.expr):
            raise ValueError(f"The {self.slot} has a chance that could be a share or a rate. {NO_PERIOD}")
        if timeline.dt != 1:
            raise ValueError(f"The {self.slot} has a chance that could be for a step or a {timeline.unit}. {NO_PERIOD}")
        return self.in_sim_unit(node, Unit("chance", timeline.unit))


def _may_be_share(rate: Expr) -> bool:
    """Whether a chance with no period may be meant as a share of this rate, as in `p * sigma` or `1 - p`."""
    if not any(map(is_bare_chance, rate.walk())):
        return False
    if isinstance(rate, Op) and rate.symbol not in ("*", "/"):
        return rate.symbol != "+" or _may_be_share(rate.left) or _may_be_share(rate.right)
    if not isinstance(rate, Op):
        return not is_bare_chance(rate) and any(map(_may_be_share, rate.children()))
    others = [part for part, _ in factors(rate) if _holds_coefficient(part)]
    return len(others) > 1 or any(_may_be_share(part) for part, _ in factors(rate))


def _holds_coefficient(factor: Expr) -> bool:
    """Whether a factor has no states, or has a number of its own for each, as `0.3 * I + 0.1 * A` does."""
    try:
        return all(x is None or factors(weight) for weight, x in linear_terms(factor, (States, Count)))
    except NonLinearError:
        return False
