"""The states and results that a module defines for itself."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ...model.distributions import Distribution
from ...model.modules import Analyzer, Code, Names, StateDefinition
from .agent_arrays import AgentArray
from .lent_memory import Memory

if TYPE_CHECKING:
    from .run import Run


def _made(memory: Memory, store: np.ndarray) -> np.ndarray:
    return store[: memory.made]


class OwnValues:
    """The storage for one module's own states and results.

    `series` has the kind and the values of each result.
    """

    def __init__(self, run: Run, module: Code) -> None:
        self.run, self.module, self.columns = run, module, module._defined("states")
        self.filled, self.arrays, length = 0, dict[str, AgentArray](), run.timeline.steps - run.timeline.unrecorded + 1
        for name, column in self.columns.items():
            memory = run.agents(f"A state of {module.name}")
            store = np.zeros(memory.capacity, column.kind)
            self.arrays[name] = AgentArray(memory, functools.partial(_made, memory, store), store.__setitem__, name)
        # Rows past the end take what is written during a burn-in, at negative indices.
        own = {name: np.zeros(length + run.timeline.unrecorded) for name in module._defined("results")}
        if not isinstance(module, Analyzer) and type(module).update_results is Code.update_results:
            # No step starts at the stop, so nothing would be written there.
            for rows in own.values():
                rows[length - 1] = np.nan
        counted = {name: np.zeros(length) for name, column in self.columns.items() if column.kind is bool}
        for name in set(own) & set(counted):
            raise ValueError(f"{module.name} has a state and a result that are both named {name!r}.")
        self.series: dict[str, tuple[Any, np.ndarray]] = {name: ("state", x) for name, x in counted.items()}
        self.series |= {name: ("value", rows) for name, rows in own.items()}
        vars(module).update(self.arrays, results=Names(f"result of {module.name}:", own | counted))

    def fill_new(self) -> None:
        """Give each agent made since the last time its defaults."""
        memory = self.run.memory
        if memory is None or self.filled == memory.made:
            return
        uids, self.filled = np.arange(self.filled, memory.made), memory.made
        for name, column in self.columns.items():
            with self.run.calling(f"the default of {self.module.name}.{name}", self.module):
                self.arrays[name][uids] = self._default(column, uids)

    def _default(self, column: StateDefinition, uids: np.ndarray) -> Any:
        if isinstance(column.default, Distribution):
            return self.run.draws(column.default, uids)
        if callable(column.default):
            return self.run.call_function(column.default, self.module, uids=uids)
        return self.run.value_of(column.default)

    def take_back(self) -> None:
        """`self.temperature = values` sets the entries, as the array is the run's."""
        for name, array in self.arrays.items():
            if (given := vars(self.module)[name]) is not array:
                array[:], vars(self.module)[name] = given, array
        for name, (_, rows) in self.series.items():
            if (given := self.module.results[name]) is not rows:  # type: ignore[attr-defined]
                rows[: len(given)], self.module.results[name] = given, rows  # type: ignore[attr-defined]

    def count_states(self) -> None:
        for name, (kind, rows) in self.series.items():
            if kind == "state":
                rows[self.run.ti] = self.arrays[name].n
