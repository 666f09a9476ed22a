"""What a vaccine, a test or a treatment does to the people that a delivery reaches."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ...errors import refuse
from ...model.deliveries import Assignment, Seeds
from ...model.products import Diagnostic, Treatment, Vaccine
from ...model.transitions import State
from ...program.agent_nodes import in_state, read_now
from ...program.agent_plan import ColumnUpdate
from ...program.nodes import ONE, ZERO, Node
from ...program.program import EVERYONE
from ..expressions.compiler import Compiler
from ..expressions.condition_nodes import both, either, holding
from ..expressions.history_nodes import attribute
from ..features import vaccines
from ..features.strains import strain_flows, strain_seeds
from ..survey.added_dimensions import ResolvedDelivery
from ..survey.slots import state_dests, transitions_of
from ..transitions.destinations import UNMOVED, Destination, Key, entering, is_moved, levels_after, marked


class Effects:
    """For one delivery in one disease. Each compiler that it is given stands in a person's state."""

    def __init__(self, compiler: Compiler, resolved: ResolvedDelivery, is_follow_up: bool = False) -> None:
        # A follow-up acts on those whom the delivery has already reached.
        self.is_follow_up = is_follow_up
        self.resolved, self.delivery, self.disease = resolved, resolved.delivery, compiler.disease
        self.context, self.groups = compiler.context, compiler.context.groups
        self.infection = self.context.infections[compiler.disease_index]
        self.key: Key = (resolved.module, resolved.owner or "reached")

    def can_take(self, compiler: Compiler) -> Node:
        product = self.delivery.product
        if isinstance(product, Vaccine):
            return vaccines.can_take(self.context, product)
        if not isinstance(product, dict):
            is_moving = self.delivery.moves or isinstance(product, Seeds)
            return (
                strain_flows.unclaimed(compiler) if is_moving and compiler.standing is self.disease.states[0] else ONE
            )
        levels = levels_after(compiler, product)
        gate = is_moved(self.context, levels)
        for axis in levels:
            gate = both(gate, holding(compiler, axis))
        return gate

    def _counted(self, compiler: Compiler, end: Destination, result: str | None = None) -> Destination:
        end = end if self.is_follow_up else marked(compiler, end, self.resolved.event, self.key)
        if result is None:
            return end
        if getattr(self.delivery.product, "result_delay", None) is not None and not self.is_follow_up:
            return end._replace(calls=(f"{self.resolved.label}.{result}",))
        return marked(compiler, end, self.delivery.results[result], (self.key[0], result))

    def result(self, compiler: Compiler, name: str) -> list[Destination]:
        return [self._counted(compiler, UNMOVED, name)]

    @property
    def is_for_several(self) -> bool:
        return len(self.delivery.diseases) > 1

    def in_any(self, states: Iterable[State] | None = None) -> Node:
        """Of a delivery for several diseases: 1 for the agents in these states of any, by default the infected."""
        found = ZERO
        for disease_index in self.resolved.diseases:
            every, wanted = (
                self.context.scenario.diseases[disease_index].states,
                states or self.context.infections[disease_index].infected,
            )
            found = either(found, in_state(disease_index, frozenset(i for i, x in enumerate(every) if x in wanted)))
        return found

    def _assigned(self, compiler: Compiler, product: Assignment) -> tuple[ColumnUpdate, ...]:
        own = replace(compiler.at("", "new"), reads_agents=True)
        assert own.expr is not None
        value, target = own.value(own.expr), attribute(own, product.target)  # type: ignore[arg-type]
        drawn = [ColumnUpdate(each, None, "") for each in read_now(value) if each.op == "trait"]
        return (*drawn, ColumnUpdate(target, value, f"new value in {self.resolved.label}"))

    def _split(self, compiler: Compiler, share: Node, results: Iterable[tuple[str, str | None]]) -> list[Destination]:
        """Those reached, as the share with the first label and result, and the rest with the second."""
        pairs = zip((share, ONE - share), results, strict=True)
        return [self._counted(compiler, Destination(part, EVERYONE, label), result) for part, (label, result) in pairs]

    def ends(self, compiler: Compiler) -> list[Destination]:
        """What becomes of those in one state who are reached. There is nothing for a state that it cannot apply to."""
        product, state = self.delivery.product, compiler.standing
        reached = self._counted(compiler, UNMOVED._replace(label="reached"))
        if product is None:
            return [reached]
        if isinstance(product, Assignment):
            return [reached._replace(updates=self._assigned(compiler, product))]
        if self.is_for_several and not self.is_follow_up and (self.delivery.moves or isinstance(product, Treatment)):
            return [
                reached._replace(
                    calls=tuple(f"{self.resolved.label}.{disease_index}" for disease_index in self.resolved.diseases)
                )
            ]
        if isinstance(product, Vaccine):
            return vaccines.dosed(compiler, self.resolved, reached)
        if isinstance(product, Diagnostic):
            if not (product.detects or self.infection.infected):
                raise ValueError(f"{compiler.disease.name} has no infected states, so say what the test detects=.")
            is_detected = state in (product.detects or self.infection.infected)
            right = compiler.at("", "sensitivity" if is_detected else "specificity").share()
            positive = right if is_detected else ONE - right
            if self.is_for_several:
                has, (finds, clears) = (
                    self.in_any(product.detects),
                    (compiler.at("", x).share() for x in ("sensitivity", "specificity")),
                )
                positive = has * finds + (ONE - has) * (ONE - clears)
            return self._split(compiler, positive, ((x, x) for x in self.delivery.results))
        if isinstance(product, Seeds):
            return self._seeded(compiler, reached, product) if state in self._susceptible() else []
        if isinstance(product, dict):
            return [reached.then(levels_after(compiler, product))]
        dest = next((move.destination for move in self.delivery.moves if move.source is state), None)
        if not isinstance(product, Treatment):
            return [] if dest is None else entering(compiler, reached._replace(label=str(dest)), dest)
        if not (product.moves or self.infection.infected or self.is_for_several):
            text = f"{self.disease.name} has no infected states, so say what is cured: ss.Treatment(cure=I >> R)."
            refuse(ValueError(text))
        if not product.moves and state in self.infection.infected:
            dest = self._recovery()
        if dest is None:
            return [reached]
        cured, failed = self._split(
            compiler, compiler.at("", "cure").share(), ((str(dest), "cured"), ("failure", None))
        )
        return [*entering(compiler, cured, dest), failed]

    def _recovery(self) -> State:
        exits = [x for x in transitions_of(self.disease).values() if x.source in self.infection.infected]
        found = {dest for each in exits for dest in state_dests(each) if dest.people} - self.infection.infected
        # The one way out may be death, declared as a state.
        if len(found) != 1 or not all(x in self.infection.naive or x.name.upper().startswith("R") for x in found):
            raise ValueError(
                f"It is not clear where those cured by {self.resolved.label} go. Say: ss.Treatment(cure=I >> R)."
            )
        return found.pop()

    def _susceptible(self) -> set[Any]:
        transitions = transitions_of(self.disease)
        sources = {transitions[name].source for name in self.infection.transitions} & self.infection.uninfected
        return sources or {self.disease.states[0]}

    def _seeded(self, compiler: Compiler, end: Destination, seeds: Seeds) -> list[Destination]:
        disease = compiler.disease
        if seeds.state is None and not self.infection.infectious:
            raise ValueError(
                f"{disease.name} has no infection, so say which state {self.resolved.label} fills: state=."
            )
        dest = self.infection.infectious[0] if seeds.state is None else disease.state(seeds.state, "ss.seed")
        if not dest.people:
            raise ValueError(f"{self.resolved.label} must seed a state of people.")
        end = strain_seeds.with_strain(compiler, end, seeds, self.resolved.label)
        return entering(compiler, end._replace(label=dest.name), dest)
