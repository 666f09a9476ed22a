"""Which strain the first cases have, and those that `ss.seed` adds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from ....model.deliveries import Seeds
from ....model.strains import STRAIN
from ....model.transitions import State
from ....program.nodes import ONE, Node, total
from ....program.seeding import SeedTotals
from ...expressions.compiler import Compiler
from ...transitions.destinations import Destination, all_to
from .strain_flows import in_any, others_of, unclaimed
from .strain_values import fractions, index_of, strain_axis, strains_of

# A number of people, and the axes by which it was given.
Amount = tuple[Node, tuple[int, ...]]


def split_seeds(
    compiler: Compiler, state: State, amount_of: Callable[[Compiler], Amount], seeded: Iterable[State]
) -> Amount:
    """Those who start in one of the `seeded` states, split between the strains unless they are given by strain."""
    context, disease, axis = compiler.context, compiler.disease, strain_axis(compiler)
    is_split = disease.strains and (
        state in context.infections[compiler.disease_index].infected
        if axis is None
        else state in context.groups.tied[axis][1]
    )
    if not is_split and state not in disease.shared_states:
        return amount_of(compiler)
    assert compiler.expr is not None
    is_given = any(
        getattr(x, "dimension", None) == STRAIN or getattr(x, "by", None) == (STRAIN,) for x in compiler.expr.walk()
    )
    shares = fractions(compiler)
    amounts = [amount_of(replace(compiler, strain=strain)) for strain in range(len(shares))]
    parts = [people * (ONE if is_given else share) for (people, _), share in zip(amounts, shares, strict=True)]
    by = amounts[0][1]
    if axis is None:
        if not _is_any_shared(compiler, seeded) and not strains_of(compiler).immunity:
            context.remarks.caution(
                f"the strains of {disease.family} are seeded independently, so some people start with two"
            )
        return parts[disease.strain or 0], by
    people = total(part * context.groups.one_hot(axis, strain) for strain, part in enumerate(parts))
    return people, tuple(sorted({axis, *by})) if is_given else by


def _is_any_shared(compiler: Compiler, seeded: Iterable[State]) -> bool:
    """Entering a state that strains share ends the others' courses, so their seeds are then in different people."""
    shared = compiler.disease.shared_states
    return bool(shared) and not set(seeded).isdisjoint(shared)


def seed_totals(compiler: Compiler, by: tuple[int, ...]) -> Iterator[SeedTotals]:
    """Rounding keeps the number of each strain's cases, if they were given `by` strain."""
    if (axis := strain_axis(compiler)) in by:
        yield from (SeedTotals(axis, strain, by, True) for strain in range(1, len(strains_of(compiler).names)))


def unseeded(compiler: Compiler, seeded: Iterable[State]) -> Node:
    """Who can start in the `seeded` states: if one is shared, those whom no other strain has infected or claimed."""
    if not _is_any_shared(compiler, seeded):
        return ONE
    factor = unclaimed(compiler)
    for disease_index in others_of(compiler):
        factor *= ONE - in_any(compiler, disease_index, compiler.context.infections[disease_index].infected)
    return factor


def with_strain(compiler: Compiler, end: Destination, seeds: Seeds, label: str) -> Destination:
    """Where `ss.seed` takes people, with the strain that it names."""
    if seeds.strain is not None and not compiler.disease.strains:
        raise ValueError(f"{label} seeds the strain {seeds.strain!r}, but {compiler.disease.name} has no strains=.")
    if seeds.strain is None or (axis := strain_axis(compiler)) is None:
        return end
    return end.then(all_to(compiler.context, axis, index_of(compiler, seeds.strain)))
