"""Values by strain. Where strains share their states, a person's level of `strain` is the set that they carry."""

from collections.abc import Iterable

from ....errors import unknown
from ....model.conditions import Comparison
from ....model.strains import STRAIN, Strains
from ....program.nodes import ONE, ZERO, Node, leaf, operation, static, total, walk
from ...context import TINY, Context
from ...expressions.base_compiler import BaseCompiler

# Stands for a question about the strain of someone who is being infected, and has none.
_NO_STRAIN = leaf("no strain")


def strains_of(compiler: BaseCompiler) -> Strains:
    assert compiler.disease.strains is not None
    return compiler.disease.strains


def strain_axis(compiler: BaseCompiler) -> int | None:
    return compiler.context.groups.added.get((STRAIN, compiler.disease_index))


def strain_axes(context: Context) -> set[int]:
    """Those of every disease."""
    return {axis for key, axis in context.groups.added.items() if isinstance(key, tuple) and key[0] == STRAIN}


def _current(compiler: BaseCompiler) -> int | None:
    return compiler.disease.strain if compiler.strain is None else compiler.strain


def by_set(compiler: BaseCompiler, values: Iterable[float]) -> Node:
    """A value for each level of `strain`, in the order of `Strains.sets`."""
    return compiler.context.groups.along(compiler.context.groups.added[STRAIN, compiler.disease_index], values)


def item(values: Node, index: int) -> Node:
    """One entry of a list by strain, or one row of a matrix."""
    return operation("take", values, ZERO, data=index)


def by_strain(compiler: BaseCompiler, values: Node) -> Node:
    """From a list by strain: that of the strain in question, or else the mean over those that each level carries."""
    if (strain := _current(compiler)) is not None:
        return item(values, strain)
    groups, state, sets = compiler.context.groups, compiler.standing, strains_of(compiler).sets
    if state is not None and groups.lacks(compiler.disease_index, state, groups.added[STRAIN, compiler.disease_index]):
        raise ValueError(f"The {compiler.slot} differs by strain, but those in {state.name} carry none.")
    return total(item(values, i) * by_set(compiler, ((i in x) / len(x) for x in sets)) for i in range(values.shape[0]))


def carrying(compiler: BaseCompiler) -> Node:
    """The levels that carry the strain in question."""
    if compiler.strain is None or strain_axis(compiler) is None:
        return ONE
    return by_set(compiler, (compiler.strain in each for each in strains_of(compiler).sets))


def index_of(compiler: BaseCompiler, name: str) -> int:
    if name not in (names := strains_of(compiler).names):
        raise ValueError(unknown(f"strain in the {compiler.slot}:", name, names))
    return names.index(name)


def mutated(compiler: BaseCompiler, old: str, new: str) -> tuple[int, ...]:
    """The level that each level goes to when the strain `old` becomes `new`."""
    lost, gained, sets = index_of(compiler, old), index_of(compiler, new), strains_of(compiler).sets
    return tuple(sets.index(x - {lost} | {gained} if lost in x else x) for x in sets)


def meeting(compiler: BaseCompiler, condition: Comparison) -> Node | None:
    """Which levels carry a strain that a condition names, or whether one with its own course is named; else None."""
    if not (condition.dimension == STRAIN and compiler.disease.strains and condition.symbol == "in"):
        return None
    wanted = {index_of(compiler, name) for name in condition.level}
    if (strain := compiler.disease.strain) is not None:
        return ONE if strain in wanted else ZERO
    return by_set(compiler, (bool(wanted & each) for each in strains_of(compiler).sets))


def unless_being_infected(compiler: BaseCompiler, axis: int, has_level: Node) -> Node:
    """Who has a level of a dimension that a condition asks about. Asking the susceptible for their strain is marked."""
    return (
        _NO_STRAIN if has_level is ZERO and compiler.strain is not None and axis == strain_axis(compiler) else has_level
    )


def refuse_asking_susceptible(compiler: BaseCompiler, who: Node) -> None:
    if _NO_STRAIN in walk([who]):
        raise ValueError(
            f"The {compiler.slot} asks which strain people carry, but the susceptible carry none. For a change that "
            "differs by the strain that would infect them, give multiply=ss.by(strain=[...])."
        )


def fractions(compiler: BaseCompiler) -> list[Node]:
    """Each strain's share of the seeds."""
    own, count = compiler.at("", "fractions", compiler.disease.name), len(strains_of(compiler).names)
    if own.expr is None:
        return [static(1 / count)] * count
    values = own.array(own.expr)
    if values.shape != (count,):
        raise ValueError(f"The {own.slot} must be a list of {count} numbers, one for each strain.")
    own.context.require_not_negative(values, own.slot)
    own.context.require(values.sum([0]), f"The {own.slot} add to {{}}. Some must be positive.", low=TINY)
    return [item(values / values.sum([0]), index) for index in range(count)]
