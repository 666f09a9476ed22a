"""A disease's transitions as they apply: from each state and for each strain, with whatever gates or modifies them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...errors import CapabilityError
from ...model import families
from ...model.distributions import Distribution
from ...model.expressions import Expr
from ...model.transitions import State, Transition, unborn
from ...model.units import Unit
from ...program.nodes import ONE, ZERO, Node, total
from ...program.program import EVERYONE
from ..expressions.compiler import Compiled, Compiler
from ..expressions.modifier_nodes import change_of, modified
from ..expressions.schedule_nodes import while_on
from ..features import strains, vaccines
from ..survey.added_dimensions import stays_of
from ..survey.slots import transitions_of
from .destinations import STAY, Destination, all_to, is_moved, levels_after, marked, one_up, transition_ends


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

    @property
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
            found += _by_strain(replace(compiler.at(name, "rate"), standing=source), transition)
    return found + [variant for state in disease.states for variant in _waiting(replace(compiler, standing=state))]


def _variant(
    compiler: Compiler, transition: Transition, label: str, ends: list[Destination], gate: Node = ONE
) -> Variant:
    context, name, source = compiler.context, compiler.slot.owner, compiler.standing
    infection = context.infections[compiler.disease_index]
    who = compiler.at(name, "who").who() * while_on(compiler, transition.when) * gate * _has_waited(compiler)
    if source is compiler.disease.states[0]:
        who *= strains.unclaimed(compiler)
    if transition.dests == (source,) and transition.move:
        who *= is_moved(context, levels_after(compiler, transition.move, transition.increment))
    factor, extra = change_of(compiler, (compiler.disease.family, name), Unit("rate", context.timeline.unit))
    infects = name in infection.transitions
    is_new_case = source not in infection.infected and not infection.infected.isdisjoint(transition.dests)
    if source is not None and (infects or is_new_case) and source.people:
        factor *= susceptibility(compiler, source, infects) * strains.unprotected_by_others(compiler)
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


def _by_strain(compiler: Compiler, transition: Transition) -> Iterator[Variant]:
    name, declared, axis = compiler.slot.owner, compiler.disease.strains, strains.strain_axis(compiler)
    if transition.per_strain and not declared:
        raise ValueError(f"{name} has per_strain=True, but {compiler.disease.name} has no strains=.")
    is_infection = name in compiler.context.infections[compiler.disease_index].transitions
    if declared is None or axis is None or not (is_infection or (transition.per_strain and declared.max_strains > 1)):
        yield _variant(compiler, transition, name, transition_ends(compiler, transition, Destination(ONE, None, "")))
        if is_infection and compiler.disease.is_coupled and transition.source is compiler.disease.states[0]:
            yield from _reinfections(compiler, transition)
        return
    if transition.branch is not None:
        raise CapabilityError(f"{name} happens to each strain apart, so it cannot be a branch with p=. Split its end.")
    for strain, strain_name in enumerate(declared.names):
        own, label = replace(compiler, strain=strain), f"{name} ({strain_name})"
        if not is_infection:
            yield _clearance(own, transition, label, axis)
            continue
        yield _infection(own, transition, label, axis)
        for immunity in declared.immunity if transition.source is compiler.disease.states[0] else ():
            gate = strains.unprotected(own.at(immunity.due_to[0].name, "protection"))
            for state in (compiler.disease.state(each, "immunity=") for each in immunity.due_to):
                if compiler.context.groups.lacks(compiler.disease_index, state, axis):
                    raise ValueError(f"Immunity is due to {state.name}, but those in it need never have had a strain.")
                yield _infection(replace(own, standing=state), transition, f"{label} in {state.name}", axis, gate)


def _reinfections(compiler: Compiler, transition: Transition) -> Iterator[Variant]:
    """A strain with a course of its own infects again those whom it left partly protected."""
    disease, infected = compiler.disease, compiler.context.infections[compiler.disease_index].infected
    for immunity in strains.strains_of(compiler).immunity:
        for state in (x for x in immunity.due_to if x not in infected and x not in disease.shared_states):
            own, gate = (
                replace(compiler, standing=state),
                strains.unprotected_by(compiler, immunity, disease.strain or 0),
            )
            ends = transition_ends(own, transition, Destination(ONE, None, ""))
            label = f"{compiler.slot.owner} in {state.name}"
            yield _variant(own, transition, label, ends, gate * strains.unclaimed(compiler))


def _infection(compiler: Compiler, transition: Transition, label: str, axis: int, gate: Node = ONE) -> Variant:
    """Someone already infected gains the strain if they have room, or has theirs replaced if there is room for one."""
    context, declared, strain = compiler.context, strains.strains_of(compiler), compiler.strain or 0
    levels = all_to(context, axis, strain)
    start = Destination(ONE, EVERYONE, f"{compiler.standing}", taken=tuple(levels.items()))
    if compiler.standing not in context.infections[compiler.disease_index].infected:
        ends = transition_ends(compiler, transition, start._replace(label="").then(levels))
        return _variant(compiler, transition, label, ends, gate)
    if declared.max_strains > 1:
        sets = declared.sets
        levels = {axis: tuple(sets.index(x | {strain} if len(x) < declared.max_strains else x) for x in sets)}
    if compiler.standing is transition.source:
        ends = transition_ends(compiler, transition, start._replace(label="").then(levels))
    else:
        ends = [marked(compiler, start.then(levels), transition, (compiler.disease.name, compiler.slot.owner))]
    return _variant(compiler, transition, label, ends, gate * is_moved(context, levels))


def _clearance(compiler: Compiler, transition: Transition, label: str, axis: int) -> Variant:
    """One of the strains carried is lost. Only the last takes a person on to the next state."""
    context, sets, strain = compiler.context, strains.strains_of(compiler).sets, compiler.strain or 0
    infected = context.infections[compiler.disease_index].infected
    has_stages = transition.stages or (transition.dur and transition.dur.holds(Distribution))
    if has_stages or transition.source not in infected or not infected.isdisjoint(transition.dests):
        raise CapabilityError(
            f"per_strain=True clears each strain apart, so {compiler.slot.owner} must end an infection, at a rate or "
            "after an exponential dwell time."
        )
    alone, ends = context.groups.one_hot(axis, strain), []
    without = {axis: tuple(sets.index(x - {strain} or x) for x in sets)}
    start = Destination(ONE, None, "", taken=tuple(all_to(context, axis, strain).items()))
    for end in transition_ends(compiler, transition, start):
        if end.dest in (None, STAY):
            ends.append(end)
            continue
        kept = start._replace(share=end.share * (ONE - alone), dest=EVERYONE, label=f"{end.label} in part").then(
            without
        )
        ends += [end._replace(share=end.share * alone), marked(compiler, kept, transition, end.keys[0])]
    return _variant(compiler, transition, label, ends, strains.carrying(compiler))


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
