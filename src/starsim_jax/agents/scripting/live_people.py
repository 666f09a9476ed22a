"""`sim.people` of a running sim."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import CapabilityError, unknown
from ...lowering.user_functions.function_views import no_such_people
from ...model.conditions import Coordinate
from ...model.dimensions import sex_of
from ...model.histories import attr
from ...program.agent_nodes import MOTHERS, column
from ...program.agent_plan import GONE
from ...program.nodes import ZERO
from .agent_arrays import AgentArray, living_uids
from .lent_memory import read_only
from .live_states import LiveCounts

if TYPE_CHECKING:
    from .run import Run


def attribute_array(run: Run, attribute: attr) -> Any:
    memory, name = run.agents("An ss.attr"), run.lowered.survey.attributes[attribute].owner
    read = functools.partial(memory.column, run.lowered.attribute_columns.get(attribute) or column(name, ZERO))

    def write(uids: np.ndarray, values: Any) -> None:
        run.begin_edit(f"set {name}")
        if np.isnan(np.asarray(values, float)).any():
            raise ValueError(f"{name} cannot be set to NaN.")
        read()[uids], run.is_edited = values, True

    return AgentArray(memory, read, write, name)


class LivePeople:
    """The people of a running sim: `sim.people`.

    `n` is the people alive. As agents, there is an array for `alive`, `age`, each dimension and each attribute.
    """

    def __init__(self, run: Run) -> None:
        vars(self)["_run"] = run

    def __len__(self) -> int:
        return len(self.uids)

    def __setattr__(self, name: str, values: Any) -> None:
        getattr(self, name)[:] = values

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        run, memory, lowered = self._run, self._run.memory, self._run.lowered
        if name == "n":
            return LiveCounts(run, 0, lowered.scenario.diseases[0].people).n
        if name in ("female", "male") and any(each.name == "sex" for each in lowered.groups.dimensions):
            return self._by_level("sex", np.vectorize(lambda level: sex_of(level) == name))
        is_exact = name == "age" and memory and lowered.scenario.people
        if not is_exact and any(each.name == name for each in lowered.groups.dimensions):
            return self._by_level(name, np.asarray)
        if memory is None:
            raise CapabilityError(no_such_people(name))
        if name == "age" and not lowered.has_ages:
            raise CapabilityError("people.age was asked for, but the sim has no ages. Give it people=ss.People(ages=).")
        found = [each for each, slot in lowered.survey.attributes.items() if slot.owner == name]
        members: dict[str, Callable[[], Any]] = {
            "uids": lambda: memory.living,
            "alive": lambda: AgentArray(memory, lambda: memory.is_alive, name="people.alive"),
            "request_death": lambda: lambda uids: run.move(0, np.atleast_1d(living_uids(memory, uids)), GONE),
            "mother": lambda: AgentArray.of(memory, read_only(memory.column(MOTHERS).astype(int))),
            **{each: functools.partial(run.values.of, Coordinate(each)) for each in ("age", "n_partners")},
        }
        if found:
            members[name] = functools.partial(attribute_array, run, found[0])
        if name not in members:
            names = [
                *members,
                "n",
                *(x.name for x in lowered.groups.dimensions),
                *(x.owner for x in lowered.survey.attributes.values()),
            ]
            raise AttributeError(unknown("property of people:", name, names))
        return members[name]()

    def _by_level(self, name: str, of_levels: Callable[[np.ndarray], np.ndarray]) -> Any:
        groups, memory = self._run.lowered.groups, self._run.memory
        values = of_levels(groups.dimensions[groups.axis(name)].coordinates).reshape(groups.shape([groups.axis(name)]))
        return AgentArray(memory, lambda: memory.by_agent(values), name=f"people.{name}") if memory else values
