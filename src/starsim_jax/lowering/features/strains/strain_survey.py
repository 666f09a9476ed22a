"""What the declarations alone say of strains: their dimension, their slots, and whom a seed of one is for."""

from collections.abc import Iterator, Mapping, Sequence

from ....model.dimensions import Dimension
from ....model.disease import DiseaseDeclaration
from ....model.expressions import Expr
from ....model.scenario import Scenario
from ....model.strains import STRAIN
from ....model.transitions import State


def listed(disease: DiseaseDeclaration, name: str = STRAIN) -> Dimension | None:
    """A disease's strains, if `name` means them. A value by strain lists these, and not the sets that people carry."""
    return Dimension(STRAIN, disease.strains.names) if disease.strains and name == STRAIN else None


def listed_for(diseases: Sequence[DiseaseDeclaration], parameter: str, name: str) -> Dimension | None:
    """As `listed`, for a parameter by its full name: its own disease's strains, or else the first that has any."""
    found = {x.family: strains for x in diseases if (strains := listed(x, name))}
    return found.get(parameter.partition(".")[0], next(iter(found.values()), None))


def dimensions(scenario: Scenario) -> Iterator[tuple[tuple[str, int], str, tuple[str, ...], tuple[int]]]:
    """The key, name, levels and owner of the dimension that is added for each disease whose strains share states."""
    declared = {x.dimension.name for x in (*scenario.splits, *(x for each in scenario.diseases for x in each.splits))}
    sharing = [(i, x, x.strains) for i, x in enumerate(scenario.diseases) if x.strains and not x.has_members]
    for number, (index, disease, strains) in enumerate(sharing):
        if (name := f"{disease.name}_{STRAIN}" if number else STRAIN) in declared:
            raise ValueError("The dimension strain is declared twice: by strains=, and in stratify=.")
        levels = tuple("+".join(strains.names[i] for i in sorted(each)) for each in strains.sets)
        yield (STRAIN, index), name, levels, (index,)


def slots(disease: DiseaseDeclaration) -> Iterator[tuple[str, str, Expr | None]]:
    """The owner, role and value of each."""
    if disease.strains:
        yield "", "fractions", disease.strains.fractions
        yield from ((each.due_to[0].name, "protection", each.protection) for each in disease.strains.immunity)


def partly_immune(disease: DiseaseDeclaration) -> set[State]:
    """The states in which another strain can infect people again."""
    return {state for each in (disease.strains.immunity if disease.strains else ()) for state in each.due_to}


def seeded(diseases: Mapping[int, DiseaseDeclaration], strain: str, delivery: str) -> dict[int, DiseaseDeclaration]:
    """These diseases, without the courses of other strains than the one that a delivery seeds."""
    found = {i: x for i, x in diseases.items() if x.strain is None or x.name == f"{x.family}_{strain}"}
    if not found:
        raise ValueError(f"{delivery} seeds the strain {strain!r}, which the sim does not have.")
    return found


def described(disease: DiseaseDeclaration) -> Iterator[str]:
    if disease.strain is not None:
        relation = "coupled to" if disease.is_coupled else "side by side with"
        yield f"a strain of {disease.family} with a course of its own, {relation} the others"
    elif strains := disease.strains:
        carried = (
            "one level for each" if strains.max_strains == 1 else f"a level for each set of up to {strains.max_strains}"
        )
        yield f"strains {', '.join(strains.names)} share every state, with {carried}"
