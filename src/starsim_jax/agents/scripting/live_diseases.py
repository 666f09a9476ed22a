"""A run's copy of a disease, whose members are the run's."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...backend.arrays import share_of
from ...errors import CapabilityError, unknown
from ...lowering.features.scripted_modules import scripted_factor
from ...lowering.survey.modifier_targets import FACTORS
from ...lowering.user_functions.function_views import no_agents
from ...model.disease import DiseaseDeclaration
from ...model.histories import attr
from .agent_arrays import AgentArray, GroupArray, by_uid
from .lazy_names import live_parameters
from .lent_memory import read_only
from .live_people import attribute_array
from .live_states import LiveCounts, LiveEvent, Members

if TYPE_CHECKING:
    from .run import Run


def _factor_array(run: Run, disease_index: int, role: str) -> Any:
    """A disease's `rel_sus` or `rel_trans`, before any modifier."""

    def declared() -> Any:
        def build(compiler: Any) -> Any:
            own = replace(compiler, is_modified=False)
            return own.at("", role).given() * own.at(own.standing.name, role).given()

        return run.values.by_state(disease_index, build)

    node, memory = scripted_factor(run.scenario, disease_index, role), run.memory
    if memory is None:
        return GroupArray.of(declared())
    is_kept = ("column", node.data) in memory.offsets

    def write(uids: np.ndarray, values: Any) -> None:
        base, values = by_uid(memory, declared())[uids], np.asarray(values, float)
        run.begin_edit(f"set {role}")
        if not is_kept:
            raise CapabilityError(f"{role} can be set only in a sim with an ss.Module, and an infection of agents.")
        if not (np.isfinite(values) & (values >= 0) & ((base > 0) | (values == 0))).all():
            raise ValueError(f"{role} must be finite and zero or more, and stays 0 where it was declared so.")
        memory.column(node)[uids], run.is_edited = np.where(base > 0, share_of(values, base), 1.0), True

    def read() -> np.ndarray:
        return read_only(by_uid(memory, declared()) * (memory.column(node) if is_kept else 1))

    return AgentArray(memory, read, write, role)


def _assigning(read: Callable[[], Any]) -> property:
    def write(_: Any, values: Any) -> None:
        if not isinstance(array := read(), AgentArray):
            raise CapabilityError(no_agents("Setting a value of each agent"))
        array[:] = values

    return property(lambda _: read(), write)


def live_disease(run: Run, disease: DiseaseDeclaration, disease_index: int | None, memo: dict[int, Any]) -> Any:
    """A copy of a disease, with its own methods, whose members are the run's."""
    live, members = copy.copy(disease), dict[str, Any]()
    vars(live).update({name: copy.deepcopy(x, memo) for name, x in vars(disease).items() if name != "_scenario"})
    prefix = f"{disease.family}."
    own = {full.removeprefix(prefix): full for full in run.model.pars if full.startswith(prefix)}
    members["pars"] = live_parameters(run, own, live._defined("pars"))
    for name, event in (disease.events | disease.updates).items():
        members[name] = LiveEvent(run, event, name)
    if disease_index is not None:
        for state in disease.states:
            kind = Members if run.memory and state.people else LiveCounts
            members[state.name] = _assigning(functools.partial(kind, run, disease_index, (state,)))
        for name, value in disease.values.items():
            read = (
                functools.partial(attribute_array, run, value)
                if isinstance(value, attr) and run.memory
                else functools.partial(run.values.of, value, disease_index)
            )
            members[name] = _assigning(read)
        members |= {role: _assigning(functools.partial(_factor_array, run, disease_index, role)) for role in FACTORS}

    def assign(self: Any, name: str, value: Any) -> None:
        if name in list(members["pars"]) and name not in FACTORS and not isinstance(disease.values.get(name), attr):
            raise AttributeError(f"{name} is a parameter of {disease.name}. Set it as {disease.name}.pars.{name}.")
        if run.acting is not self and not hasattr(self, name):
            raise AttributeError(unknown(f"member of {disease.name}:", name, members))
        object.__setattr__(self, name, value)

    kind = memo.get(id(type(disease)), type(disease))
    live.__class__ = type(kind.__name__, (kind,), {"__module__": __name__, "__setattr__": assign})
    for name, member in members.items():
        # Set afterwards, as a class that is made with these would take them as declarations.
        setattr(type(live), name, member)
        vars(live).pop(name, None)
    return live
