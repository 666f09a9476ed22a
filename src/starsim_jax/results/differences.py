"""One scenario's results less another's, run by run."""

from __future__ import annotations

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np

from ..model.dimensions import Dimension
from ..program.leaves import slot_node
from ..program.nodes import Node, operation
from .results import DiseaseResults, Results, UnknownResultError
from .series import Series


class Differences(Results):
    """Results whose every series has that of `baseline` taken from it."""

    baseline: Results = eqx.field(kw_only=True)

    @classmethod
    def between(cls, results: Results, baseline: Results) -> Differences:
        if results.program.timeline != baseline.program.timeline:
            raise ValueError(
                "Scenarios can be compared run by run only if they have the same start, stop, dt and unit."
            )
        fields: dict[str, Any] = {field.name: getattr(results, field.name) for field in dataclasses.fields(Results)}
        fields["status"] = np.where(results.ok, baseline.status, results.status)
        fields["records"] = {}
        differences = cls(**fields, baseline=baseline)
        if not differences.keys():
            raise ValueError(f"The scenarios have no result in common: {results.keys()} and {baseline.keys()}.")
        return differences

    @property
    def own(self) -> Results:
        return Results(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Results)})

    def in_baseline(self, name: str) -> str:
        """The same result, or the one of that name in the baseline's only disease, if it is called otherwise."""
        mine, theirs = self.program.diseases, self.baseline.program.diseases
        module, _, short = name.partition(".")
        return f"{theirs[0].name}.{short}" if len(mine) == len(theirs) == 1 and module == mine[0].name else name

    def keys(self) -> list[str]:
        return [name for name in super().keys() if self.in_baseline(name) in self.baseline.arrays]  # noqa: SIM118

    def __getitem__(self, name: str) -> Series:
        own = self.own[name]
        if isinstance(own, DiseaseResults):
            return DiseaseResults(self, name)  # type: ignore[return-value]
        if own.name in self.arrays and self.in_baseline(own.name) not in self.baseline.arrays:
            raise UnknownResultError(f"The baseline has no {own.name} to subtract. Read it without diff().")
        return _less(own, self.baseline[self.in_baseline(own.name)])


def _moved_on(formula: Node, parts: int, factors: int) -> Node:
    if formula.op == "slot":
        return slot_node(formula.data + (parts if formula.data >= 0 else -factors))
    if not formula.args:
        return formula
    return operation(formula.op, *(_moved_on(arg, parts, factors) for arg in formula.args), data=formula.data)


def _by_only(series: Series, dimensions: list[Dimension]) -> Series:
    plain = dataclasses.replace(series, formula=None).by(*(dimension.name for dimension in dimensions))
    parts = tuple(dataclasses.replace(plain, parts=(part,)).values for part in series.parts)
    return dataclasses.replace(series, parts=parts, dimensions=tuple(dimensions))


def _less(series: Series, other: Series) -> Series:
    """One series less another.

    A ratio keeps the parts of both sides, so that it is still worked out after they are summed over groups.
    """
    if series.dimensions != other.dimensions:
        common = [dimension for dimension in series.dimensions if dimension in other.dimensions]
        series, other = (_by_only(each, common) for each in (series, other))
    if series.formula is None and other.formula is None:
        return dataclasses.replace(series, parts=(series.parts[0] - other.parts[0],))
    subtracted = _moved_on(other.formula or slot_node(0), len(series.parts), len(series.factors))
    return dataclasses.replace(
        series,
        parts=series.parts + other.parts,
        factors=series.factors + other.factors,
        formula=(series.formula or slot_node(0)) - subtracted,
        levels=tuple(level for x in (series, other) for level in x.levels or (False,) * len(x.parts)),
    )
