"""A disease's transitions as they apply: from each state and for each strain, with whatever gates or modifies them."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...errors import CapabilityError
from ...model import families
from ...model.distributions import Distribution
from ...model.expressions import Expr
from ...model.transitions import State, Transition, unborn
from ...model.units import Unit
from ...program.nodes import ONE, ZERO, Node, total
from ..expressions.compiler import Compiled, Compiler
from ..expressions.modifier_nodes import change_of, modified
from ..expressions.schedule_nodes import while_on
from ..features import vaccines
from ..features.strains import strain_flows
from ..survey.added_dimensions import stays_of
from ..survey.slots import transitions_of
from .destinations import Destination, is_moved, levels_after, one_up


@dataclass(frozen=True, eq=False)
class Variant:
    """The hazard is `factor` times that of `rate` or `dwell`, plus `extra`. The compiler stands in the source."""

    label: str
    compiler: Compiler
    ends: list[Destination]
    rate: Expr | None = None
    dwell: Expr | None = None
    stages: int | None = None
    branch: str = ""
    factor: Node = ONE
    extra: Node = ZERO
    infects: bool = False
    is_birth: bool = False

    @property
    def is_scripted(self) -> bool:
        """Whether the disease's own `transmit()` says who takes it."""
        return self.infects and self.source is not None and self.compiler.disease.transmits_by_code

    @functools.cached_property
    def source(self) -> int | None:
        state = self.compiler.standing
        return None if state is None else self.compiler.disease.states.index(state)


def variants_of(compiler: Compiler) -> list[Variant]:
    disease, found = compiler.disease, list[Variant]()
    for name, transition in transitions_of(disease).items():
        if transition.is_instant and transition.source in (disease.states[0], unborn):
            raise ValueError(f"Everyone starts in {disease.states[0].name}, so {name} cannot have dur=0.")
        if not (transition.is_instant or transition.is_pulse):
            source = transition.source if isinstance(transition.source, State) else None
            ways = strain_flows.ways_of(replace(compiler.at(name, "rate"), standing=source), transition)
            found += [_variant(transition, *way) for way in ways]
    return found + [variant for state in disease.states for variant in _waiting(replace(compiler, standing=state))]


def _variant(transition: Transition, compiler: Compiler, label: str, ends: list[Destination], gate: Node) -> Variant:
    context, name, source = compiler.context, compiler.slot.owner, compiler.standing
    infection = context.infections[compiler.disease_index]
    who = compiler.at(name, "who").who() * while_on(compiler, transition.when) * gate * _has_waited(compiler)
    if source is compiler.disease.states[0]:
        who *= strain_flows.unclaimed(compiler)
    if transition.dests == (source,) and transition.move:
        who *= is_moved(context, levels_after(compiler, transition.move, transition.increment))
    factor, extra = change_of(compiler, (compiler.disease.family, name), Unit("rate", context.timeline.unit))
    infects = name in infection.transitions
    is_new_case = source not in infection.infected and not infection.infected.isdisjoint(transition.dests)
    if source is not None and (infects or is_new_case) and source.people:
        factor *= susceptibility(compiler, source, infects) * strain_flows.unprotected_by_others(compiler)
    return Variant(
        label,
        compiler if transition.dur is None else compiler.at(name, "dur"),
        ends,
        compiler.expr,
        compiler.at(name, "dur").expr,
        transition.stages,
        name if transition.branch is not None else "",
        who * factor,
        extra if extra is ZERO else who * extra,
        infects,
        transition.source is unborn,
    )


def susceptibility(compiler: Compiler, source: State, infects: bool) -> Node:
    """Vaccines and modifiers act on importation too."""
    context = compiler.context
    value = compiler.at("", "rel_sus").given() * compiler.at(source.name, "rel_sus").given() if infects else ONE
    value = modified(compiler, ("rel_sus", compiler.disease.name), value)
    if ("rel_sus", compiler.disease.name) in context.survey.modified:
        context.require_not_negative(value, compiler.at("", "rel_sus").slot)
    return vaccines.with_effects(compiler, "rel_sus", value)


def _has_waited(compiler: Compiler) -> Node:
    groups, state = compiler.context.groups, compiler.standing
    if state is None or (axis := groups.added.get(("stay", compiler.disease_index, state))) is None:
        return ONE
    stays = stays_of(compiler.disease, state, compiler.context.timeline.unit)
    rank = next((i for i, names in enumerate(stays) if compiler.slot.owner in names), None)
    return ONE if rank is None else groups.along(axis, (level > rank for level in range(len(stays) + 1)))


def _waiting(compiler: Compiler) -> Iterator[Variant]:
    """A minimum stay is a fixed delay, after which a person enters the state again with one more stay served."""
    context, state = compiler.context, compiler.standing
    if state is None or (axis := context.groups.added.get(("stay", compiler.disease_index, state))) is None:
        return
    stays = stays_of(compiler.disease, state, context.timeline.unit)
    for name, each in transitions_of(compiler.disease).items():
        has_memory = each.stages or (each.dur and each.dur.holds(Distribution))
        if each.source is state and (each.branch or (has_memory and name not in stays[-1])):
            raise CapabilityError(
                f"{state.name} has a minimum stay, which cannot be combined with the branch or the dwell time of "
                f"{name}. "
                "Put the minimum stay in a state of its own."
            )
    lengths = []
    for names in stays:
        first, *others = (compiler.at(name, "min_stay").given() for name in names)
        for other in (each for each in others if each is not first):
            problem = f"The minimum stays of {' and '.join(names)} were declared equal, but differ by {{}}."
            context.require(other - first, problem, -1e-9, 1e-9)
        lengths.append(first)
    gaps = [later - earlier for earlier, later in zip([ZERO, *lengths], lengths, strict=False)]
    delay = (
        gaps[0]
        if len(gaps) == 1
        else total(x * context.groups.one_hot(axis, i) for i, x in enumerate([*gaps, gaps[0]]))
    )
    end = Destination(ONE, compiler.disease.states.index(state), state.name).then(one_up(context, axis))
    yield Variant(
        f"minimum stay in {state.name}",
        compiler.at(stays[0][0], "min_stay"),
        [end],
        dwell=Distribution(families.Constant, ("mean",), (Compiled(delay),)),
        factor=ONE - context.groups.one_hot(axis, len(stays)),
    )
