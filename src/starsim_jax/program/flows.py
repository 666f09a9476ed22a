"""Transitions and demography as blocks of compartments and the flows between them."""

from dataclasses import replace

import numpy as np

from ..errors import CapabilityError
from ..model.demography import Demography, birth, death, transfer
from ..model.expressions import Expr
from ..model.transitions import Boundary, Count, State, States, Transition, stay, unborn
from .compiler import Compiler
from .context import SHARE_TOLERANCE, Context
from .dwells import lower_dwell
from .infection import Infection
from .nodes import ONE, ZERO, Node, operation, static, total, walk
from .program import EVERYONE, Block, Clock, Flow, flow_node, scale_node
from .routes import Route, hazard, lower_routes
from .slots import Slot, share_role, transitions_of

_ARITHMETIC = ("add", "subtract", "multiply", "divide", "power", "exp", "log1p", "maximum", "hazard_of_chance")


class FlowBuilder:
    """Collects the flows of a sim. `counted` holds, for each event, the node of the people per unit time in it."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.flows: list[Flow] = []
        self._births: set[int] = set()
        self.counted: dict[tuple[str, str], Node] = {}
        # For each transition, the share and any counted flow of each destination; and demography's counted flows.
        self.ends: dict[tuple[str, str], list[tuple[Node, int | None]]] = {}
        self.demography: list[int] = []

    def _add(self, flow: Flow, key: tuple[str, str] | None = None) -> Node:
        amount = flow_node(len(self.flows), self.context.shape(flow.course))
        # Random draws are addressed by name.
        while any((other.course, other.name) == (flow.course, flow.name) for other in self.flows):
            flow = replace(flow, name=f"{flow.name}'")
        self.flows.append(flow)
        if key is not None:
            self.counted[key] = self.counted.get(key, ZERO) + amount
        return amount

    def add_disease(self, course: int, infection: Infection) -> tuple[Block, ...]:
        disease = self.context.scenario.diseases[course]
        compiler = Compiler(self.context, course, Slot(disease.name, "", ""))
        transitions = transitions_of(disease)
        rates = [compiler.at(name, "rate").expr for name in transitions]
        routes = lower_routes(compiler) if any(rate and rate.holds(States) for rate in rates) else []
        blocks: list[Block] = []
        for state in disease.states:
            exits = {name: each for name, each in transitions.items() if each.source is state}
            blocks += self._add_state(compiler, state, exits, len(blocks), infection, routes)
        for name, transition in transitions.items():
            if isinstance(transition.source, Boundary):
                self._add_inflow(compiler.at(name, "rate"), transition, infection, routes)
        return tuple(blocks)

    def _add_inflow(
        self, compiler: Compiler, transition: Transition, infection: Infection, routes: list[Route]
    ) -> None:
        name, is_birth, first = compiler.slot.owner, transition.source is unborn, len(self.flows)
        # An inflow of the infected that grows with their number, such as infected births, is transmission too.
        assert compiler.expr is not None
        read = {state for part in compiler.expr.walk() if isinstance(part, States | Count) for state in part.members}
        infects = bool(infection.infected & read and infection.infected.intersection(transition.dests))
        if infects and compiler.at("", "R0").expr:
            raise CapabilityError(f"R0= cannot scale a disease whose inflow {name} also transmits. Give beta instead.")
        rate = hazard(compiler.transmitting(infection.infected if infects else frozenset()), compiler.expr, routes, ONE)
        rate = self._spread(compiler.course, rate, compiler.at(name, "who").given(), is_birth)
        self._add_transition(compiler, name, transition, Flow(compiler.course, None, None, rate, infects=infects))
        self._births.update(range(first, len(self.flows)) if is_birth else ())

    def _add_state(
        self,
        compiler: Compiler,
        state: State,
        exits: dict[str, Transition],
        first_block: int,
        infection: Infection,
        routes: list[Route],
    ) -> list[Block]:
        index = self.context.scenario.diseases[compiler.course].states.index(state)
        branches = [name for name, transition in exits.items() if transition.branch is not None]
        shared: list[Clock] = []
        own: dict[str, tuple[Clock, ...]] = dict.fromkeys(branches, ())
        for name in sorted(exits, key=branches.__contains__):
            transition, who, clock = exits[name], compiler.at(name, "who").given(), None
            if (dwell := compiler.at(name, "dur").expr) is None:
                rate = self._rate(compiler.at(name, "rate"), transition, infection, routes) * who
            else:
                stages = lower_dwell(compiler.at(name, "dur"), dwell, transition.stages)
                rate = stages.pace * who
                if stages.stages > 1:
                    clock = len(shared)
                    if name in branches:
                        own[name] = (replace(stages, pace=rate),)
                    else:
                        shared.append(replace(stages, pace=rate))
            block = first_block + branches.index(name) if name in branches else None
            flow = Flow(compiler.course, index, None, rate, block, clock, infects=name in infection.transitions)
            self._add_transition(compiler, name, transition, flow)
        if not branches:
            return [Block(index, tuple(shared))]
        shares = self._normalised(
            [compiler.at(name, "p").given() for name in branches],
            f"the branches out of {state.name} ({', '.join(branches)})",
        )
        return [Block(index, (*shared, *own[x]), share, x) for x, share in zip(branches, shares, strict=True)]

    def _rate(self, compiler: Compiler, transition: Transition, infection: Infection, routes: list[Route]) -> Node:
        rate: Expr | None = compiler.expr
        assert rate is not None
        if compiler.slot.owner not in infection.transitions:
            return hazard(compiler, rate, routes, ONE)
        scale = scale_node(compiler.course) if compiler.at("", "R0").expr else ONE
        susceptibility = compiler.at("", "rel_sus").given() * compiler.at(transition.source.name, "rel_sus").given()
        return hazard(compiler.transmitting(infection.infected), rate, routes, scale) * susceptibility

    def _normalised(self, shares: list[Node], what: str) -> list[Node]:
        problem = f"The shares of {what} add to {{}}. They must add to 1."
        self.context.require(total(shares), problem, 1 - SHARE_TOLERANCE, 1 + SHARE_TOLERANCE)
        return [share / total(shares) for share in shares]

    def _shares(self, compiler: Compiler, name: str, transition: Transition) -> list[Node]:
        given = [
            None if share is None else compiler.at(name, share_role(transition, i)).given()
            for i, share in enumerate(transition.shares)
        ]
        known = [share for share in given if share is not None]
        if len(known) == len(given):
            return self._normalised(known, name)
        problem = f"The shares of {name} add to {{}}, which leaves nothing for the rest. They must add to at most 1."
        self.context.require(total(known), problem, high=1 + 1e-12)
        return [ONE - total(known) if share is None else share for share in given]

    def _add_transition(self, compiler: Compiler, name: str, transition: Transition, flow: Flow) -> None:
        disease = self.context.scenario.diseases[flow.course]
        key = (disease.name, name)
        self.counted[key], self.ends[key] = ZERO, []
        for dest, share in zip(transition.dests, self._shares(compiler, name, transition), strict=True):
            part = replace(flow, rate=flow.rate * share, name=f"{name} to {dest}")
            self.ends[key].append((share, None if dest is stay else len(self.flows)))
            if dest is not stay:
                self._add(replace(part, dest=disease.states.index(dest) if isinstance(dest, State) else None), key)
            elif flow.clock is not None:
                # Those who stay at the end of a dwell time start it again.
                self._add(replace(part, dest=flow.source))

    def _spread(self, course: int, rate: Node, who: Node, is_birth: bool) -> Node:
        """A total inflow, shared out as the population is along each dimension that the rate is not given by."""
        groups = self.context.groups
        shape = _shape_without_noise(rate)
        axes = [axis for axis in groups.axes[course] if not shape or shape[axis] == 1]
        weights = who
        for axis in axes:
            is_newborn = is_birth and groups.dimensions[axis].is_age
            weights *= static(groups.one_hot(axis, 0)) if is_newborn else self.context.weights[axis]
        return rate * (weights if weights is ONE else weights.share_of(weights.sum(axes)))

    def share_population(self) -> None:
        """The diseases are in the same people, so whoever one adds or removes, the others gain or lose too."""
        context, groups = self.context, self.context.groups
        crossing = [(i, flow) for i, flow in enumerate(self.flows) if flow.source is None or flow.dest is None]
        for index, flow in crossing:
            own_axes = set(groups.axes[flow.course]) - set(groups.shared)
            amount = flow_node(index, context.shape(flow.course)).sum(sorted(own_axes))
            name = f"{context.scenario.diseases[flow.course].name}.{flow.name}"
            for other in (other for other in range(len(groups.axes)) if other != flow.course):
                if flow.source is None:
                    self._add(Flow(other, None, 0, self._spread(other, amount, ONE, index in self._births), name=name))
                else:
                    rate = amount.share_of(context.population(flow.course).sum(sorted(own_axes)))
                    self._add(Flow(other, EVERYONE, None, rate, name=name))
                context.remarks.approximate(
                    f"the diseases share one population but are not tracked jointly, so the people that "
                    f"{context.scenario.diseases[flow.course].name} adds or removes enter the others' first state, "
                    "or leave their states in proportion"
                )

    def add_demography(self, event: Demography, slot: Slot, key: tuple[str, str], counted_in: int) -> None:
        groups = self.context.groups
        for course in range(len(groups.axes)):
            compiler = Compiler(self.context, course, slot)
            if isinstance(event, transfer) and not set(map(groups.axis, event.moves)) <= set(groups.axes[course]):
                if course == counted_in:
                    raise ValueError(f"{key[1]} moves people along a dimension that its disease does not have.")
                continue
            rate = compiler.given() * compiler.at(slot.owner, "who").given()
            if isinstance(event, birth):
                if not event.is_total:
                    rate = (rate * self.context.population(course)).sum(groups.within_place)
                flow = Flow(course, None, 0, self._spread(course, rate, ONE, is_birth=True))
            elif isinstance(event, death):
                flow = Flow(course, EVERYONE, None, rate)
            else:
                assert isinstance(event, transfer)
                flow = self._transfer(course, event, rate)
            self.demography += [len(self.flows)] if course == counted_in else []
            self._add(replace(flow, name=".".join(key)), key if course == counted_in else None)

    def _transfer(self, course: int, event: transfer, rate: Node) -> Flow:
        groups, shift = self.context.groups, []
        for name, (old, new) in event.moves.items():
            axis = groups.axis(name)
            rate *= static(groups.one_hot(axis, groups.dimensions[axis].index(old)))
            shift.append((axis, groups.dimensions[axis].index(new)))
        return Flow(course, EVERYONE, EVERYONE, rate, shift=tuple(shift))

    def add_aging(self) -> None:
        """People leave each age group at the rate that keeps them in it for its width, on average."""
        groups = self.context.groups
        axis = groups.axis("age")
        if not groups.dimensions[axis].is_age:
            raise ValueError("aging=True needs age groups given by their lower bounds in years: age=[0, 15, 65].")
        widths = np.diff([*groups.dimensions[axis].levels, np.inf]) * self.context.timeline.year
        rate = operation("reshape", static(1 / widths), data=groups.shape([axis]))
        for course in (course for course, axes in enumerate(groups.axes) if axis in axes):
            self._add(Flow(course, EVERYONE, EVERYONE, rate, shift=((axis, None),), name="aging"))


def _shape_without_noise(rate: Node) -> tuple[int, ...]:
    """Each place draws its own noise, which does not make a total into a value for each place."""
    if rate.op == "noise":
        return ()
    noise = next((node for node in walk([rate]) if node.op == "noise" and node.shape), None)
    if noise is not None and rate.op in _ARITHMETIC:
        return np.broadcast_shapes(*map(_shape_without_noise, rate.args))
    if noise is not None and rate.op in ("call", "python", "output"):
        raise CapabilityError(
            f"The ss.noise in the {noise.data} passes through a function, so it is not clear whether the inflow is a "
            "total or a value for each group. Multiply by the noise outside the function."
        )
    return rate.shape
