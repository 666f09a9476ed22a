"""Values by strain. Where strains share their states, a person's level of `strain` is the set that they carry."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from ...errors import unknown
from ...model.strains import STRAIN, Strains, immunity
from ...model.transitions import State
from ...program.agent_nodes import in_state
from ...program.nodes import ONE, ZERO, Node, operation, static, total
from ..context import TINY

if TYPE_CHECKING:
    from ..expressions.compiler import Compiler


def strains_of(compiler: Compiler) -> Strains:
    assert compiler.disease.strains is not None
    return compiler.disease.strains


def strain_axis(compiler: Compiler) -> int | None:
    return compiler.context.groups.added.get((STRAIN, compiler.disease_index))


def _current(compiler: Compiler) -> int | None:
    return compiler.disease.strain if compiler.strain is None else compiler.strain


def _by_set(compiler: Compiler, values: Iterable[float]) -> Node:
    return compiler.context.groups.along(compiler.context.groups.added[STRAIN, compiler.disease_index], values)


def _item(values: Node, index: int) -> Node:
    return operation("take", values, ZERO, data=index)


def by_strain(compiler: Compiler, values: Node) -> Node:
    """From a list by strain: that of the strain in question, or else the mean over those that each level carries."""
    if (strain := _current(compiler)) is not None:
        return _item(values, strain)
    groups, state, sets = compiler.context.groups, compiler.standing, strains_of(compiler).sets
    if state is not None and groups.lacks(compiler.disease_index, state, groups.added[STRAIN, compiler.disease_index]):
        raise ValueError(f"The {compiler.slot} differs by strain, but those in {state.name} carry none.")
    return total(
        _item(values, i) * _by_set(compiler, ((i in x) / len(x) for x in sets)) for i in range(values.shape[0])
    )


def carrying(compiler: Compiler) -> Node:
    """The levels that carry the strain in question."""
    if compiler.strain is None or strain_axis(compiler) is None:
        return ONE
    return _by_set(compiler, (compiler.strain in each for each in strains_of(compiler).sets))


def index_of(compiler: Compiler, name: str) -> int:
    if name not in (names := strains_of(compiler).names):
        raise ValueError(unknown(f"strain in the {compiler.slot}:", name, names))
    return names.index(name)


def among(compiler: Compiler, names: Iterable[str]) -> Node:
    """Which levels carry one of these; or, for a strain with a course of its own, whether it is one."""
    wanted = {index_of(compiler, name) for name in names}
    if (strain := compiler.disease.strain) is not None:
        return ONE if strain in wanted else ZERO
    return _by_set(compiler, (bool(wanted & each) for each in strains_of(compiler).sets))


def fractions(compiler: Compiler) -> list[Node]:
    """Each strain's share of the seeds."""
    own, count = compiler.at("", "fractions", compiler.disease.name), len(strains_of(compiler).names)
    if own.expr is None:
        return [static(1 / count)] * count
    values = own.array(own.expr)
    if values.shape != (count,):
        raise ValueError(f"The {own.slot} must be a list of {count} numbers, one for each strain.")
    own.context.require_not_negative(values, own.slot)
    own.context.require(values.sum([0]), f"The {own.slot} add to {{}}. Some must be positive.", low=TINY)
    return [_item(values / values.sum([0]), index) for index in range(count)]


def _protection(compiler: Compiler) -> Node:
    """The matrix in the compiler's slot."""
    assert compiler.expr is not None
    protection, count = compiler.array(compiler.expr), len(strains_of(compiler).names)
    compiler.context.require(protection, f"The {compiler.slot} is {{}}. It must be from 0 to 1.", high=1.0)
    if protection.shape not in ((), (count, count)):
        raise ValueError(f"The {compiler.slot} must be one number, or a {count} by {count} matrix.")
    return protection if protection.shape else protection * static(1 - np.eye(count)) + static(np.eye(count))


def unprotected(compiler: Compiler) -> Node:
    """By level, the factor on the hazard of the strain in question. The compiler's slot holds the protection."""
    assert compiler.strain is not None
    strains, against, factor = (
        strains_of(compiler),
        _item(operation("transpose", _protection(compiler)), compiler.strain),
        ONE,
    )
    for strain in range(len(strains.names)):
        factor *= ONE - _item(against, strain) * _by_set(compiler, (strain in each for each in strains.sets))
    return factor


def unprotected_by(compiler: Compiler, source: immunity, strain: int) -> Node:
    """For a strain with a course of its own, the factor on its hazard that this immunity from `strain` leaves."""
    matrix = _protection(compiler.at(source.due_to[0].name, "protection", compiler.disease.name))
    return ONE - _item(_item(matrix, strain), compiler.disease.strain or 0)


def others_of(compiler: Compiler) -> list[int]:
    """The other strains that this one's course is coupled to."""
    diseases, own = compiler.context.scenario.diseases, compiler.disease
    return [i for i, x in enumerate(diseases) if own.is_coupled and x.family == own.family and x is not own]


def _in_any(compiler: Compiler, disease_index: int, states: Iterable[State]) -> Node:
    disease = compiler.disease
    return in_state(disease_index, frozenset(disease.states.index(disease.state(x, "ss.Strains")) for x in states))


def unprotected_by_others(compiler: Compiler) -> Node:
    factor = ONE
    for disease_index in others_of(compiler):
        for source in strains_of(compiler).immunity:
            protection = ONE - unprotected_by(
                compiler, source, compiler.context.scenario.diseases[disease_index].strain or 0
            )
            factor *= ONE - protection * _in_any(compiler, disease_index, source.due_to)
    return factor


def unseeded(compiler: Compiler) -> Node:
    """1 unless another strain has the person infected, or in a state that they share."""
    factor = unclaimed(compiler)
    for disease_index in others_of(compiler):
        factor *= ONE - _in_any(compiler, disease_index, compiler.context.infections[disease_index].infected)
    return factor


def unclaimed(compiler: Compiler) -> Node:
    """1 unless another strain has the person in a state that they share."""
    factor = ONE
    for disease_index in others_of(compiler) if compiler.disease.shared_states else ():
        factor *= ONE - _in_any(compiler, disease_index, compiler.disease.shared_states)
    return factor
