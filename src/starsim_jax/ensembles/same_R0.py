"""Refusing scenarios whose other contacts or beta would all be scaled back to one `R0=`."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..errors import CapabilityError
from ..lowering.pipeline import Lowered
from ..program.names import is_among
from ..program.nodes import ONE
from ..program.program import DiseaseLayout
from ..program.reproduction.rescaling import (
    R0_parameters,
    differs,
    refuse_rescaling,
    refuse_undone_points,
    transmission_level,
)


def _declares_R0(sim: Any) -> bool:
    return any(disease.options["R0"] is not None for disease in sim.scenario.diseases)


def refuse_undone_changes(sim: Any, copy: Any, changes: Mapping[str, Any]) -> None:
    """Check the `copy` that `sim.new(**changes)` made."""
    pars = changes.get("pars") or {}
    # Lowering checks all of a sim's `pars` together, and so would take an earlier R0 as given beside these.
    is_open = (pars and sim.pars.pars) or changes.keys() & {"modules", "diseases", "networks"}
    if not (is_open and _declares_R0(sim) and _declares_R0(copy)):
        return
    try:
        before, after = sim.lowered, copy.lowered
    except (ValueError, TypeError, CapabilityError):
        # Either may yet be completed, as by `stratify`. If it is not, its run raises this.
        return
    for disease in _rescaled(before, after, list(pars)):
        refuse_rescaling(disease, "The copy has other contacts or transmission")


def refuse_undone_scenarios(sims: Mapping[Any, Any], sweep: Mapping[str, np.ndarray]) -> None:
    """Check the points of a sweep against each scenario of `ss.parallel`, and the scenarios against each other."""
    declaring = {name: sim for name, sim in sims.items() if _declares_R0(sim)}
    for lowered in (sim.lowered for sim in declaring.values()):
        refuse_undone_points(lowered.program, lowered.values, lowered.constants, sweep)
    # Scenarios that pass have the same level as the first of their kind, so only that one need be compared with.
    firsts: dict[Any, Any] = {}
    for name, sim in declaring.items():
        for first, base in firsts.items():
            for disease in _rescaled(base.lowered, sim.lowered, [*base.pars.pars, *sim.pars.pars]):
                refuse_rescaling(disease, f"The scenarios {first!r} and {name!r} differ in contacts or transmission")
        if not any(_settings(base.lowered) == _settings(sim.lowered) for base in firsts.values()):
            firsts[name] = sim


def _settings(lowered: Lowered) -> dict[int, list[Any]]:
    """For each disease with `R0=`, what another sim's must share to be a scenario of it, and not another model."""
    program, timeline = lowered.program, lowered.scenario.timeline

    def setting(disease: DiseaseLayout) -> list[Any]:
        nodes = disease.healthy.sum(range(program.added)), disease.R0 or ONE
        numbers = (np.asarray(lowered.number(node)).ravel().tolist() for node in nodes)
        # Without networks, beta is not per contact, so there is no level of it to keep.
        frame = program.dimensions[program.added :], timeline.start, timeline.unit, bool(lowered.scenario.networks)
        return [disease.name, disease.states, *frame, *numbers]

    return {index: setting(x) for index, x in enumerate(program.diseases) if x.R0 and not program.hides_R0}


def _rescaled(a: Lowered, b: Lowered, stated: list[str]) -> Iterator[str]:
    """The diseases that transmit otherwise in two sims, and get another factor for it, unless R0 is `stated`."""
    for (i, setting), (j, other) in itertools.product(_settings(a).items(), _settings(b).items()):
        mine, theirs = a.program.diseases[i], b.program.diseases[j]
        if setting != other or any(is_among(name, R0_parameters(mine) + R0_parameters(theirs)) for name in stated):
            continue
        own = {*mine.rescaled, *theirs.rescaled}
        if _declared(a) == _declared(b) and all(_is_same(a.values.get(x), b.values.get(x)) for x in own):
            continue
        # Durations and the like are meant to be absorbed, so both sims get the same ones.
        kept = {x.name: a.values[x.name] for x in set(a.program.parameters) & set(b.program.parameters)}
        values = b.values | {name: value for name, value in kept.items() if name not in own}
        levels = transmission_level(a.program, i, a.values, a.constants)
        others = transmission_level(b.program, j, values, b.constants)
        if all(x.shape != y.shape or differs(x, y).any() for x, y in zip(levels, others, strict=True)):
            yield mine.family


def _declared(lowered: Lowered) -> list[int]:
    return [id(each) for each in (*lowered.scenario.diseases, *lowered.scenario.networks)]


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.array_equal(a, b))
