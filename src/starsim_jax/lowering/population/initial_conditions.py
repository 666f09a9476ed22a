"""Who starts in each state."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...errors import CapabilityError, refuse, unknown
from ...model.analyzers import Uids
from ...model.disease import Shares
from ...model.expressions import Expr
from ...model.parameters import Named
from ...model.strains import STRAIN
from ...model.timeline import ON_POINT
from ...model.transitions import State
from ...model.varying import By, Stack
from ...program.agent_nodes import has_no_mean
from ...program.nodes import ONE, TIME, ZERO, Node, Varies, evaluate, operation, static, total, walk
from ...program.seeding import Seeding, SeedTotals
from ..context import SHARE_TOLERANCE, TINY, Context
from ..expressions.compiler import Compiler
from ..features.strains import strain_flows, strain_seeds
from ..features.strains.strain_values import strain_axis
from ..survey.added_dimensions import ResolvedDelivery
from ..survey.slots import SEEDINGS, Slot, transitions_of


class Start(NamedTuple):
    """The people in each group, and the counts of each state.

    Agents who start in the first state then go to others by their own `chances`.
    """

    sizes: Node
    counts: tuple[Node, ...]
    chances: dict[State, Node]
    seeding: Seeding


class _Amount(NamedTuple):
    """The people who start in a state, and the axes `by` which their number was given."""

    people: Node
    by: tuple[int, ...] = ()


def starts(context: Context) -> list[Start]:
    """The diseases are seeded independently, so a level that one of them sets is spread alike in the others."""
    groups, diseases = context.groups, context.scenario.diseases
    owned = [
        {axis for axis, (owner, _) in groups.tied.items() if owner == i}
        | {axis for key, axis in groups.added.items() if key == ("mirror", i)}
        for i in range(len(diseases))
    ]
    bases = [context.sizes(i).sum(sorted(set().union(*owned))) for i in range(len(diseases))]
    compilers = [Compiler(context, i, Slot(x.name, "", ""), reads_agents=True) for i, x in enumerate(diseases)]
    counts, chances, seeds = zip(*map(_own_counts, compilers, bases), strict=True)
    levels = [
        total(each[: len(x.people)]).share_of(base) for each, x, base in zip(counts, diseases, bases, strict=True)
    ]
    found = []
    for disease_index, disease in enumerate(diseases):
        others = ONE
        for other in (
            i for i, axes in enumerate(owned) if i != disease_index and axes & set(groups.axes[disease_index])
        ):
            others *= levels[other]
        own = [
            x * others if state.people and x is not ZERO else x
            for x, state in zip(counts[disease_index], disease.states, strict=True)
        ]
        is_plain = others is ONE and not owned[disease_index]
        sizes = context.sizes(disease_index) if is_plain else total(own[: len(disease.people)])
        axes = tuple(axis for axis in groups.axes[disease_index] if any(axis in each for each in owned))
        kept = [
            x for i, each in enumerate(seeds) for x in each if x.axis in axes or (x.axis is None and i == disease_index)
        ]
        is_free = strain_seeds.unseeded(compilers[disease_index], _seeded_states(compilers[disease_index]))
        found.append(Start(sizes, tuple(own), chances[disease_index], Seeding(axes, tuple(kept), is_free)))
    return found


def _seed_slots(compiler: Compiler) -> Iterator[Slot]:
    return (x for x in compiler.context.slots if x.module == compiler.disease.name and x.role in SEEDINGS)


def _seeded_states(compiler: Compiler) -> Iterator[State]:
    return (_seeded_state(compiler, slot) for slot in _seed_slots(compiler))


def imported_once(context: Context, resolved: ResolvedDelivery, people: Node) -> Node:
    """The `people` of an `ss.seed`'s round. If it has only one, a whole person is at least one agent, as at the start.

    Repeated rounds are a rate of importation, which rounding at random keeps.
    """
    if not context.scenario.as_agents or len(getattr(resolved.delivery.when, "at", None) or ()) != 1:
        return people
    scale = context.total_pop / static(float(context.agents))
    raised = operation("maximum", people, scale * operation("at_least", people, ONE))
    if (more := context.number(raised.share_of(people))) is not None and more.max() > 1.01:
        context.remarks.caution(f"{resolved.label} brings in fewer people than an agent stands for, and is rounded up")
    return raised


def _seeded_state(compiler: Compiler, slot: Slot) -> State:
    disease, infectious = compiler.disease, compiler.context.infections[compiler.disease_index].infectious
    if not slot.owner and not infectious:
        raise ValueError(
            f"{disease.name} has {slot.role}=, but no infection, so it is not clear which state to seed. "
            f"Name it: {slot.role}=dict({disease.states[-1].name}=...)."
        )
    state = disease.state(slot.owner, slot.role) if slot.owner else infectious[0]
    if any(each.source is state and each.is_instant for each in transitions_of(disease).values()):
        raise ValueError(f"Nobody stays in {state.name}, which has dur=0. Start them in the states that follow it.")
    return state


def _at_start(context: Context, value: Node) -> Node:
    """A value that may change in time, as it is at the start."""
    start = static(context.timeline.start + ON_POINT * context.timeline.dt)
    pieces = {x: operation("passed", x.args[0], start) for x in walk([value]) if x.op == "piece"}

    def fixed(node: Node) -> Node:
        if node is TIME or node in pieces:
            return pieces.get(node, start)
        is_moving = node.varies > Varies.NEVER and not has_no_mean(node)
        return (
            operation(node.op, *map(fixed, node.args), data=node.data, shape=node.shape)
            if is_moving and node.args
            else node
        )

    return fixed(value)


def _amount(compiler: Compiler, state: State, sizes: Node) -> _Amount:
    context, slot = compiler.context, compiler.slot
    value = compiler.given()
    if state in compiler.disease.midway:
        value = _at_start(context, value)
    if has_no_mean(value):
        if (
            slot.role == "init_n"
            or not state.people
            or any(isinstance(compiler.disease.options[x], Shares) for x in SEEDINGS)
        ):
            raise ValueError(
                f"The {slot} differs by person, so it must be each one's chance: init_prev=, or init= as a dict."
            )
    elif value.varies > Varies.NEVER:
        raise ValueError(f"The {slot} cannot depend on time or on counts.")
    if not state.people:
        within = [axis for axis in context.groups.axes[compiler.disease_index] if axis not in context.groups.places]
        if any(size > 1 and axis in within for axis, size in enumerate(value.shape)):
            raise ValueError(f"{state.name} is not people, so the {slot} can differ only by place.")
        sizes = sizes.sum(within) * context.groups.first_group(within)
    return _spread(compiler, compiler.expr, value, sizes) if slot.role == "init_n" else _Amount(value * sizes)


def _spread(compiler: Compiler, expr: Expr | None, value: Node, sizes: Node, within: Node = ONE) -> _Amount:
    """Each number of people is shared between all the groups `within` that it was given for, as their sizes are."""
    context, groups = compiler.context, compiler.context.groups
    while isinstance(expr, Named):
        expr = expr.value
    if isinstance(expr, By) and isinstance(expr.values, Stack) and expr.dimension != STRAIN:
        axis, items = groups.axis(expr.dimension), expr.values.levels
        levels = range(len(items)) if expr.labels is None else map(groups.dimensions[axis].index, expr.labels)
        parts = [
            _spread(compiler, x, _at_start(context, compiler.value(x)), sizes, within * groups.one_hot(axis, level))
            for x, level in zip(items, levels, strict=True)
        ]
        by = set.intersection(*({axis, *part.by} for part in parts))
        return _Amount(total(part.people for part in parts), tuple(sorted(by)))
    given = {axis for each in (value, within) for axis, size in enumerate(each.shape) if size > 1}
    spare = sizes.sum(set(range(len(sizes.shape))) - given)
    for axis, is_shared in _shared_rows(value):
        spare = operation("contract", static(is_shared), spare, data=(axis,), shape=spare.shape)
        given.discard(axis)
    lost = context.number(value * within * (ONE - spare.share_of(spare)))
    if lost is not None and (lost > SHARE_TOLERANCE).any():
        refuse(ValueError(f"The {compiler.slot} puts {lost.max():g} people in a group that has nobody in it."))
    return _Amount(value * within * sizes.share_of(spare), tuple(sorted(given)))


def _shared_rows(value: Node) -> Iterator[tuple[int, Float[np.ndarray, "levels levels"]]]:
    """Each axis along which several groups read one row of a table, with a matrix of which groups do."""
    for index in (node.args[0] for node in walk([value]) if node.op == "look_up"):
        if all(node.args or node.op == "static" for node in walk([index])):
            rows = evaluate(index, {})
            for axis in (axis for axis, size in enumerate(index.shape) if size > 1):
                first = np.moveaxis(rows, axis, 0).reshape(index.shape[axis], -1)[:, 0]
                if len(set(first)) < len(first):
                    yield axis, 1.0 * (first[:, None] == first)


def _seeds(compiler: Compiler, state: State, by: tuple[int, ...]) -> Iterator[SeedTotals]:
    """What rounding keeps of a state's start: in the state, and in the dimensions that go with it."""
    context, disease = compiler.context, compiler.disease
    index, is_infected = disease.states.index(state), state in context.infections[compiler.disease_index].infected
    yield SeedTotals(None, index, by, is_infected, disease.name)
    if (mirror := context.groups.added.get(("mirror", compiler.disease_index))) is not None:
        yield SeedTotals(mirror, index, by, is_infected, disease.name)
    yield from strain_seeds.seed_totals(compiler, by) if is_infected else ()


def _own_counts(compiler: Compiler, sizes: Node) -> tuple[list[Node], dict[State, Node], list[SeedTotals]]:
    context, disease = compiler.context, compiler.disease
    seeded: dict[State, Node] = {}
    roles, given_by = [], {}
    for slot in _seed_slots(compiler):
        if (state := _seeded_state(compiler, slot)) in seeded:
            raise ValueError(
                f"{disease.name} gives the start of {state.name} twice. Keep one of {', '.join(SEEDINGS)}."
            )
        own, amount_of = compiler.at(slot.owner, slot.role), functools.partial(_amount, state=state, sizes=sizes)
        seeded[state], given_by[state] = strain_seeds.split_seeds(own, state, amount_of, _seeded_states(compiler))
        roles += [slot.role] if state.people else []
        if context.slots[slot].holds(Uids) and slot.role != "init_n":
            raise ValueError(f"ss.uids are people, not a share. Give them to {disease.name} as init_n=.")
    personal = {x: seeded.pop(x) for x in list(seeded) if has_no_mean(seeded[x])}
    if disease.states[0] in personal:
        raise ValueError(
            f"Everyone else starts in {disease.states[0].name}, so leave it out of the start of {disease.name}."
        )
    people = {state: count for state, count in seeded.items() if state.people}
    seeded |= {
        state: count * _levels(compiler, state) for state, count in _everyone(compiler, people, roles, sizes).items()
    }
    left = seeded.get(disease.states[0], ZERO).sum(axis for axis, size in enumerate(sizes.shape) if size == 1)
    is_open = strain_flows.unclaimed(compiler) * strain_flows.unprotected_by_others(compiler) if personal else ONE
    chances = {state: count.share_of(left) * is_open for state, count in personal.items()}
    seeds = [each for state in people for each in _seeds(compiler, state, given_by[state])]
    return [seeded.get(state, ZERO) for state in disease.states], chances, seeds


def _everyone(compiler: Compiler, seeded: dict[State, Node], roles: list[str], sizes: Node) -> dict[State, Node]:
    context, disease, axis = compiler.context, compiler.disease, strain_axis(compiler)
    given, first = total(x.sum([] if axis is None else [axis]) for x in seeded.values()), disease.states[0]
    if any(isinstance(disease.options[role], Shares) for role in SEEDINGS):
        if len(set(roles)) > 1:
            raise ValueError(f"ss.shares places everyone, so {disease.name} cannot have other initial values too.")
        problem = f"The ss.shares of {disease.name} add to {{}}. Some must be positive."
        context.require(given.sum(range(len(sizes.shape))), problem, low=TINY)
        lost = context.number(sizes * (ONE - given.share_of(given)))
        if lost is not None and (lost > SHARE_TOLERANCE).any() and context.number(given).any():  # type: ignore[union-attr]
            refuse(ValueError(f"The ss.shares of {disease.name} are all 0 in a group of {lost.max():g} people."))
        return {state: count.share_of(given) * sizes for state, count in seeded.items()}
    if context.scenario.branching and "renewal" in disease.options and not context.scenario.is_random:
        # Nobody is used up, so the population sets no limit to a fitted number of seeds.
        return {first: sizes} | seeded
    opening = f"The initial values of {disease.name} ({', '.join(dict.fromkeys(roles))}) place {{}} times the people"
    context.require(
        given / operation("maximum", sizes, static(1e-30)),
        f"{opening} in the population, or in one of its groups. Seed fewer or raise total_pop=; "
        "numbers of people go in init_n=, and shares in the others.",
        high=1 + SHARE_TOLERANCE,
    )
    if first not in seeded:
        return seeded | {first: operation("not_negative", sizes - given)}
    problem = f"{opening} in the population. With {first.name} given, they must add up to everyone: leave it out."
    context.require((given - sizes).share_of(sizes) + ONE, problem, low=1 - SHARE_TOLERANCE)
    return seeded


def _levels(compiler: Compiler, state: State) -> Node:
    """How those who start in a state lie along the dimensions that go with states. A strain is already chosen."""
    context, groups, shares = compiler.context, compiler.context.groups, ONE
    for axis in (axis for axis, (disease_index, _) in groups.tied.items() if disease_index == compiler.disease_index):
        if groups.lacks(compiler.disease_index, state, axis):
            shares *= groups.one_hot(axis, 0)
        elif axis != strain_axis(compiler):
            shares *= context.taking[axis]
    if (mirror := groups.added.get(("mirror", compiler.disease_index))) is not None:
        shares *= groups.one_hot(mirror, compiler.disease.states.index(state))
    return shares


def chosen_agents(context: Context, is_shuffled: bool) -> tuple[tuple[int, int, tuple[int, ...]], ...]:
    """Each (disease, state) that `ss.uids` start in, and those agents."""
    chosen: list[tuple[int, int, tuple[int, ...]]] = []
    ids = context.scenario.nodes.ids
    compilers = (Compiler(context, i, Slot(x.name, "", "")) for i, x in enumerate(context.scenario.diseases))
    for compiler, slot in ((x, slot) for x in compilers for slot in _seed_slots(x) if context.slots[slot].holds(Uids)):
        disease_index, disease, expr = compiler.disease_index, compiler.disease, context.slots[slot]
        state = disease.states.index(_seeded_state(compiler, slot))
        if not isinstance(expr, Uids) or is_shuffled or disease.shared_states or context.scenario.branching:
            raise CapabilityError(
                "ss.uids must stand alone in init_n=, in a sim with no dimensions: agents' groups are drawn."
            )
        if state == 0:
            raise ValueError(f"Everyone else starts in {disease.states[0].name}, so give ss.uids to the other states.")
        for agent in expr.agents:
            if ids is not None and agent not in ids:
                raise ValueError(unknown("node in ss.uids:", agent, ids))
            if ids is None and not (isinstance(agent, int | np.integer) and 0 <= agent < context.agents):
                raise ValueError(
                    f"ss.uids has {agent!r}. Agents' ids are whole numbers from 0 to {context.agents - 1:,}."
                )
        agents = tuple(sorted(ids[agent] if ids else int(agent) for agent in expr.agents))
        if any(other == disease_index and not set(agents).isdisjoint(earlier) for other, _, earlier in chosen):
            raise ValueError(f"ss.uids puts one agent in two states of {disease.name}.")
        chosen.append((disease_index, state, agents))
    return tuple(chosen)
