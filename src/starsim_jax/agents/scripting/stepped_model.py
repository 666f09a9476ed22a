"""The declared part of a run that Python steps: its state, and its results so far."""

import dataclasses
from typing import Any

import jax
import numpy as np

from ...model.timeline import ON_POINT
from ...results.results import Results
from ...solvers.abm import abm, scale_of
from ...solvers.between_steps import stepping
from ...solvers.model import Model
from ...solvers.run_state import RunState, advance_state, first_state, resolved_state, results_at_start
from ...solvers.status import OK
from .. import layout
from .lent_memory import Memory


class RunFailedError(BaseException):
    """Raised when the solver fails, with the run's status.

    It may pass through a user's code, which is neither to catch it nor to be blamed for it.
    """

    def __init__(self, status: int) -> None:
        self.status = status


class SteppedModel:
    """The declared model of a run that Python steps, with its state and its results so far.

    Compartments are run whole for as long as nothing has changed them, so that watching a run leaves it the same.
    """

    def __init__(self, model: Model, key: np.ndarray, may_run_whole: bool, steps_burn_in: bool) -> None:
        self.model, self.key, self.timeline = model.seeded(key)[0], key, model.program.stepped.timeline.declared
        self.step, self.memory, self.rows, self.latest = 0, self._lend_memory(), None, None
        self.state: RunState | None = None
        self.whole: Results | None = None
        self.may_run_whole = may_run_whole and not self.memory
        if not steps_burn_in and self._run_whole():
            return
        self.state = first_state(self.model, key)
        if self.memory and isinstance(model.solver, abm):
            log = np.full((model.solver.capacity[1], len(layout.LOG)), -1, np.int32)
            own = self.state.solver.own._replace(kept=self.memory.address, log=log)
            self.state = dataclasses.replace(self.state, solver=self.state.solver._replace(own=own))
        self.note_start()

    def _run_whole(self) -> bool:
        whole = jax.device_get(self.model(key=self.key)) if self.may_run_whole else None
        self.may_run_whole = False
        if whole is not None and whole.status == OK:
            self.whole, self.state = whole, None
            self.step, self.rows = self.timeline.unrecorded, jax.tree.map(np.array, whole.arrays)
        return self.whole is not None

    def _lend_memory(self) -> Memory | None:
        solver, program = self.model.solver, self.model.program.stepped
        if not isinstance(solver, abm):
            return None
        self.model = dataclasses.replace(self.model, solver=solver.hosted())
        return Memory(program, solver.tables(program), solver.capacity[0], float(scale_of(program, self.model.env())))

    def _take(self, state: RunState) -> None:
        self.state, status = state, int(state.status)
        if self.memory:
            self.memory.refresh()
        if status != OK:
            raise RunFailedError(status)

    def settle(self, stage: int = layout.SEEDED) -> None:
        """Have the kernel reach a stage, and carry out any orders."""
        assert self.state is not None
        self._take(resolved_state(self.model, self.state, stage))

    def note_start(self) -> None:
        if self.state is not None:
            self.state, arrays = results_at_start(self.model, self.state)
            self._note(arrays)

    def _note(self, arrays: Any) -> None:
        self.latest, index = jax.tree.map(np.asarray, arrays), self.step - self.timeline.unrecorded
        if self.rows is None:
            length = self.timeline.steps - self.timeline.unrecorded + 1
            self.rows = jax.tree.map(lambda row: np.zeros((length, *row.shape[1:]), row.dtype), self.latest)
        for rows, row in zip(jax.tree.leaves(self.rows), jax.tree.leaves(self.latest), strict=True):
            rows[max(index, 0)] = row[0]
        for readout in self.model.program.readouts if index == 0 else ():
            for part, is_total in zip(self.rows[readout.full_name][0], readout.totals, strict=True):
                part[0] *= not is_total

    def present_row(self) -> Any:
        index = self.step - self.timeline.unrecorded
        return self.latest if self.whole is None else jax.tree.map(lambda rows: rows[index : index + 1], self.rows)

    def change(self, **changes: Any) -> None:
        """Go on with other values. A run that was made whole is taken again, up to here."""
        if self.whole is not None:
            self.latest, self.whole, self.state = self.present_row(), None, first_state(self.model, self.key)
            if self.step:
                self._take(advance_state(self.model, self.state, self.step)[0])
        self.model, self.may_run_whole = dataclasses.replace(self.model, **changes), False

    def advance(self) -> None:
        self.step += 1
        if self.state is not None:
            state, results = advance_state(self.model, self.state, 1)
            self._take(state)
            self._note(results.arrays)
        if self.step == self.timeline.unrecorded:
            self._run_whole()

    @property
    def records(self) -> dict[str, Any]:
        if self.whole is not None:
            return self.whole.records
        assert self.state is not None
        state = self.state.solver
        if self.memory:
            state = state._replace(own=state.own._replace(kept=self.memory.words.view(np.int32)))
        return stepping.records(self.model.solver, self.model.program.stepped, state)

    @property
    def has_stopped(self) -> bool:
        """Whether `until=` has ended the run by now."""
        if self.model.program.until is None:
            return False
        return bool(self.records["stopped"] <= self.timeline.points[self.step] + ON_POINT * self.timeline.dt)
