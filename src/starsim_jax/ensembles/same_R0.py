"""Refusing scenarios whose other contacts or beta would all be scaled back to one `R0=`."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..model.mixing import Network
from ..model.parameters import Par, plain_value
from ..program.lowering import Lowered
from ..program.names import is_among
from ..program.nodes import ONE
from ..program.program import Course
from ..program.rescaling import R0_parameters, changed_parameters, refuse_rescaling, refuse_undone


def _states_R0(course: Course, pars: Mapping[str, Any]) -> bool:
    return any(is_among(name, R0_parameters(course)) for name in pars)


def refuse_undone_changes(sim: Any, changes: Mapping[str, Any]) -> None:
    """Check the arguments of `sim.new()`. With other diseases or groups, the copy is another model, and no scenario."""
    if not any(disease.options["R0"] is not None for disease in sim.scenario.diseases):
        return
    if changes.keys() & {"modules", "diseases", "stratify", "total_pop", "people"}:
        return
    pars, given = changes.get("pars") or {}, changes.get("networks", sim.pars.networks)
    before, after = (
        {x for x in (each if isinstance(each, list | tuple) else [each]) if isinstance(x, Network)}
        for each in (sim.pars.networks, given)
    )
    # Without networks, beta is not per contact, so there is no level of it to keep.
    if before and after and before != after:
        for course in (x for x in sim.lowered.program.courses if x.R0 and not _states_R0(x, pars)):
            refuse_rescaling(course.family, "The copy has other networks")
    # Lowering checks all of a sim's `pars` together, and so would take an earlier R0 as given beside these.
    if pars and sim.pars.pars:
        lowered = sim.lowered
        values = {
            full: value.value if isinstance(value, Par) else plain_value(value, par.unit, name)
            for name, value in pars.items()
            for full, par in lowered.parameters.items()
            if is_among(name, [full]) and not (isinstance(value, Par) and value.is_fitted)
        }
        restated = {
            x: 0 for course in lowered.program.courses if _states_R0(course, pars) for x in R0_parameters(course)
        }
        refuse_undone(lowered.program, lowered.values, values | restated)


def refuse_undone_scenarios(sims: Mapping[Any, Any], sweep: Mapping[str, np.ndarray]) -> None:
    """Check the scenarios of `ss.parallel` against the first, and the first point of a sweep against the others."""
    (first, base), *others = sims.items()
    for course in (course for course in base.lowered.program.courses if course.R0 and not _states_R0(course, sweep)):
        for name, values in sweep.items():
            for value in values if name in dict(course.rescaled) else ():
                refuse_undone(base.lowered.program, base.lowered.values, {name: value})
    for name, sim in others:
        for mine, theirs in itertools.product(base.lowered.program.courses, sim.lowered.program.courses):
            is_stated = _states_R0(mine, base.pars.pars) or _states_R0(theirs, sim.pars.pars)
            if mine.R0 and theirs.R0 and not is_stated and _are_alike(base.lowered, mine, sim.lowered, theirs):
                networks = [{x.name for x in each.scenario.networks} for each in (base, sim)]
                changed = ["their networks"] * (all(networks) and networks[0] != networks[1])
                for what in (*changed, *changed_parameters(mine, base.lowered.values, sim.lowered.values)):
                    refuse_rescaling(mine.family, f"The scenarios {first!r} and {name!r} differ in {what}")


def _are_alike(a: Lowered, mine: Course, b: Lowered, theirs: Course) -> bool:
    """Whether two sims have one disease, with one R0, in one population."""

    def figures(lowered: Lowered, course: Course) -> list[Any]:
        program, nodes = lowered.program, (course.healthy.sum(range(lowered.program.added)), course.R0 or ONE)
        numbers = (np.asarray(lowered.context.number(node)).ravel().tolist() for node in nodes)
        return [course.name, program.dimensions[program.added :], *numbers]

    return figures(a, mine) == figures(b, theirs)
