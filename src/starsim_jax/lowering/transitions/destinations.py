"""Where an event leaves a person: in which state, and at which levels of the dimensions."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ...model.transitions import Event, State, Transition, stay
from ...program.agent_nodes import within
from ...program.agent_plan import ColumnUpdate
from ...program.dynamics import at_new_levels
from ...program.nodes import ONE, Node, operation, total
from ...program.program import EVERYONE, Shift
from ..context import SHARE_TOLERANCE, Context
from ..expressions.compiler import Compiler
from ..features.strains import strain_values
from ..survey.slots import share_role, transitions_of

Key = tuple[str, str]
Levels = dict[int, tuple[int, ...]]
# The destination of those who take a transition, but do not move.
STAY = -2


class Destination(NamedTuple):
    """The `share` of an event that goes to `dest`, as a flow names it. It is counted under each of `keys`.

    For an agent, it sets `updates`, and `calls` the follow-ups and births of those names.
    """

    share: Node
    dest: int | None
    label: str
    keys: tuple[Key, ...] = ()
    shift: Shift = ()
    taken: Shift = ()
    updates: tuple[ColumnUpdate, ...] = ()
    calls: tuple[str, ...] = ()

    def then(self, levels: Levels) -> "Destination":
        shift = dict(self.shift)
        for axis, later in levels.items():
            shift[axis] = tuple(later[level] for level in shift.get(axis, range(len(later))))
        return self._replace(shift=tuple(sorted(shift.items())))


UNMOVED = Destination(ONE, EVERYONE, "")


def all_to(context: Context, axis: int, level: int) -> Levels:
    return {axis: (level,) * len(context.groups.dimensions[axis])}


def one_up(context: Context, axis: int) -> Levels:
    size = len(context.groups.dimensions[axis])
    return {axis: (*range(1, size), size - 1)}


def levels_after(compiler: Compiler, move: Mapping[str, Any], increment: Iterable[str] = ()) -> Levels:
    """Each entry of `move` is the new level, or (old, new)."""
    context, groups, levels = compiler.context, compiler.context.groups, Levels()
    for name, given in move.items():
        dimension = groups.dimensions[axis := groups.axis_in(compiler.disease_index, name)]
        if not isinstance(given, tuple | list):
            levels |= all_to(context, axis, dimension.index(given))
        elif len(given) != 2:
            raise ValueError(f"A move along {name} is to one level, or (from, to), not {given!r}.")
        elif axis == strain_values.strain_axis(compiler):
            levels[axis] = strain_values.mutated(compiler, *given)
        else:
            old, new = map(dimension.index, given)
            levels[axis] = tuple(new if level == old else level for level in range(len(dimension)))
    for name in increment:
        levels |= one_up(context, groups.axis_in(compiler.disease_index, name))
    return levels


def is_moved(context: Context, levels: Levels) -> Node:
    """1 in the groups that these levels take elsewhere."""
    staying = ONE
    for axis, after in levels.items():
        staying *= context.groups.along(axis, (new == old for old, new in enumerate(after)))
    return ONE - staying


def marked(compiler: Compiler, end: Destination, event: Event, key: Key) -> Destination:
    """The end, counted as this event, and remembered by whatever asks who has had it."""
    for axis in compiler.context.groups.marked_by(event, compiler.disease_index):
        end = end.then(all_to(compiler.context, axis, 1))
    return end._replace(keys=(*end.keys, key))


def normalised(context: Context, shares: list[Node], what: str) -> list[Node]:
    problem = f"The shares of {what} add to {{}}. They must add to 1."
    context.require(total(shares), problem, 1 - SHARE_TOLERANCE, 1 + SHARE_TOLERANCE)
    return [share / within(total(shares), 1 - SHARE_TOLERANCE, 1 + SHARE_TOLERANCE) for share in shares]


def _shares(compiler: Compiler, transition: Transition) -> list[Node]:
    name = compiler.slot.owner
    given = [
        None if share is None else compiler.at(name, share_role(transition, i)).given()
        for i, share in enumerate(transition.shares)
    ]
    known = [share for share in given if share is not None]
    if len(known) == len(given):
        return normalised(compiler.context, known, name)
    problem = f"The shares of {name} add to {{}}, which leaves nothing for the rest. They must add to at most 1."
    compiler.context.require(total(known), problem, high=1 + 1e-12)
    return [ONE - total(known) if share is None else share for share in given]


def transition_ends(
    compiler: Compiler, transition: Transition, before: Destination, passed: tuple[State, ...] = ()
) -> list[Destination]:
    """The ends of a transition from the compiler's `standing`, for people who have come as far as `before`."""
    groups, name = compiler.context.groups, compiler.slot.owner
    levels = levels_after(compiler, transition.move, transition.increment)
    for axis in levels:
        lacking = [
            x for x in transition.dests if isinstance(x, State) and groups.lacks(compiler.disease_index, x, axis)
        ]
        if lacking or axis not in groups.axes[compiler.disease_index]:
            whose = lacking[0].name if lacking else compiler.disease.name
            raise ValueError(f"{name} moves people along {groups.dimensions[axis].name}, which {whose} does not have.")
        groups.require_joint(disease_index for disease_index, axes in enumerate(groups.axes) if axis in axes)
    ends = []
    for dest, share in zip(transition.dests, _shares(compiler, transition), strict=True):
        end = before._replace(share=before.share * at_new_levels(share, before.shift), label=f"{before.label}{dest}")
        if dest is stay and not transition.is_instant:
            ends.append(end._replace(dest=STAY))
            continue
        end = marked(compiler, end.then(levels), transition, (compiler.disease.name, name))
        is_unbroken = dest is compiler.standing and bool(levels) and transition.dur is None
        ends += [end._replace(dest=EVERYONE)] if is_unbroken else entering(compiler, end, dest, passed)
    return ends


def entering(compiler: Compiler, end: Destination, dest: Any, passed: tuple[State, ...] = ()) -> list[Destination]:
    """People go from the compiler's `standing` into `dest`. They take up and drop levels, and may pass straight on."""
    context, groups, disease_index, source = (
        compiler.context,
        compiler.context.groups,
        compiler.disease_index,
        compiler.standing,
    )
    if dest is stay or dest in passed:
        raise ValueError(f"People would pass through {passed[-1].name} for ever, since dur=0 leads them back to it.")
    if not isinstance(dest, State):
        return [end._replace(dest=None)]
    ends = [end._replace(dest=compiler.disease.states.index(dest))]
    for key, level in ((("stay", disease_index, source), 0), (("mirror", disease_index), ends[0].dest or 0)):
        if key in groups.added and dest.people:
            ends = [ends[0].then(all_to(context, groups.added[key], level))]
    for axis in (axis for axis, (owner, _) in groups.tied.items() if owner == disease_index and dest.people):
        had = source is not None and not groups.lacks(disease_index, source, axis)
        if groups.lacks(disease_index, dest, axis):
            ends = [each.then(all_to(context, axis, 0)) for each in ends] if had else ends
        elif not had:
            ends = [part for each in ends for part in _taking(compiler, each, axis)]
    return [last for each in ends for last in _passing(replace(compiler, standing=dest), each, passed)]


def _taking(compiler: Compiler, end: Destination, axis: int) -> Iterator[Destination]:
    """A level for each, by the dimension's shares, unless the event has chosen it."""
    context, dimension = compiler.context, compiler.context.groups.dimensions[axis]
    if (chosen := dict(end.shift).get(axis)) is not None:
        yield end._replace(taken=tuple((dict(end.taken) | all_to(context, axis, chosen[0])).items()))
        return
    if axis == strain_values.strain_axis(compiler):
        shares = strain_values.fractions(compiler)
    else:
        shares = [
            operation("take", context.taking[axis].reshape((-1,)), ONE, data=i - 1) for i in range(len(dimension))
        ]
    for level, share in enumerate(shares):
        part = end._replace(share=end.share * share, label=f"{end.label} {dimension.levels[level]}")
        yield from _taking(compiler, part.then(all_to(context, axis, level)), axis)


def _passing(compiler: Compiler, end: Destination, passed: tuple[State, ...]) -> list[Destination]:
    state = compiler.standing
    assert state is not None
    exits = {name: each for name, each in transitions_of(compiler.disease).items() if each.source is state}
    if not any(each.is_instant for each in exits.values()):
        return [end]
    if not all(each.is_instant and (each.branch or len(exits) == 1) for each in exits.values()):
        raise ValueError(
            f"{state.name} is left at once, by dur=0, so any other exit must have dur=0 too, and each a p=."
        )
    owners = [compiler.at(name, "p", compiler.disease.name) for name in exits]
    shares = normalised(compiler.context, [each.given() for each in owners], f"the branches out of {state.name}")
    return [
        last
        for owner, transition, share in zip(owners, exits.values(), shares, strict=True)
        for last in transition_ends(
            owner,
            transition,
            end._replace(share=end.share * at_new_levels(share, end.shift), label=f"{end.label}, "),
            (*passed, state),
        )
    ]
