"""Many runs of a sim that Python steps. In one process, they are taken one after another."""

import dataclasses
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from ..agents.scripting.pausing import finished_run
from ..agents.scripting.run import EDITED
from ..backend.workers import Workers
from ..errors import CapabilityError, SolverError
from ..lowering.pipeline import Lowered
from ..model.modules import code_parameters
from ..results.results import Results
from ..solvers.abm import working_numbers
from ..solvers.model import Model, run_size
from ..solvers.status import Status
from .batching import read_sweep, require_equal_lengths
from .digests import digest
from .jobs import BaseJob, Runs
from .keep import kept_of, read_keep
from .placement import Placement, placed
from .result_buffer import Batch, ResultBuffer


class _Layout(NamedTuple):
    """The tree of a run's arrays, and the results that its code added to the program's."""

    tree: Any
    readouts: tuple[Any, ...]


class ScriptedJob(BaseJob):
    """The runs of a sim that Python steps, made one at a time.

    `fixed` are the sim's own overrides, some of which may be for its code.

    With `survives_errors`, a run whose code raises is a failed run, unless all of them do.
    """

    def __init__(
        self,
        lowered: Lowered,
        model: Model,
        fixed: Mapping[str, Any],
        replicates: int,
        pars: Any,
        keep: Any,
        keys: np.ndarray | None = None,
        placement: Placement | None = None,
        survives_errors: bool = False,
    ) -> None:
        self.lowered, self.fixed, self.keep, self.survives_errors = lowered, fixed, keep, survives_errors
        code = lowered.scenario.code
        own = {name: code_parameters(code, name, model.pars) for name in (pars if hasattr(pars, "items") else ())}
        sweep = read_sweep(model, {x: y for x, y in pars.items() if not own[x]} if own else pars)
        own_sweep = {f"{x[0][0].name}.{x[0][1]}": np.atleast_1d(pars[name]) for name, x in own.items() if x}
        require_equal_lengths(sweep | own_sweep)
        super().__init__(model, replicates, sweep | own_sweep, keys, placement or placed(model.solver, has_code=True))
        self._own_names, self._solver, self._lock = set(own_sweep), model.solver, threading.Lock()
        self._first_error: Exception | None = None
        self.working = working_numbers(model.solver, model.program.stepped) + run_size(model)
        self.numbers = self.count * (run_size(model) if keep is None else model.program.timeline.steps + 1)
        self.size = self.placement.batch_size or self.placement.size_for(self.count, self.working, is_slow=True)

    def batches(self, runs: range) -> Iterator[Batch]:
        return map(self._one, runs)

    def _one(self, run: int) -> Batch:
        # Runs share the lowered sim, which compiles what their code asks for as it goes.
        with self._lock, jax.enable_x64(self.has_x64), jax.default_device(self.placement.devices[0]):
            try:
                results = self._results(run)
            except Exception as error:
                if not self.survives_errors or isinstance(error, CapabilityError | MemoryError):
                    raise
                self._first_error = self._first_error or error
                return Batch(range(run, run + 1), [], error=_described(error))
            keep, program = read_keep(results.program, self.keep), results.program
            # Code can set parameters, which leaves the program unable to give R0.
            values = () if callable(keep) else (results.pars, results.constants)
            outputs = kept_of(results, keep, self._solver.is_random), values, bool(program.hides_R0)
        leaves, tree = jax.tree.flatten(outputs)
        layout = _Layout(tree, program.readouts[len(self.model.program.readouts) :])
        return Batch(range(run, run + 1), [np.asarray(x)[None] for x in leaves], layout)

    def _results(self, run: int) -> Results:
        swept, keys = self.inputs(np.array([run]))
        values = {name: each[0] for name, each in swept.items()}
        own = {**self.fixed, **{name: values.pop(name) for name in swept if name in self._own_names}}
        model = dataclasses.replace(self.model, solver=self._solver).at_same_R0(values)
        self._solver, results = finished_run(self.lowered, model, keys[0], own)
        return results

    def dispatch(self, workers: Workers, make: Callable[[range], None], spans: Iterable[range]) -> None:
        for span in spans:
            make(span)

    def fingerprint_parts(self) -> dict[str, Any]:
        keep = self.keep if self.keep is None or callable(self.keep) or isinstance(self.keep, str) else set(self.keep)
        scenario = self.lowered.scenario
        code = digest((scenario, self.fixed), scenario.snapshot.restored())
        return {"keep=": keep, "the sim's Python code, or what it can read": code}

    def runs_to_verify(self, saved: ResultBuffer) -> list[range]:
        """Code can read what no fingerprint sees, so the first and the last of the saved runs are made again."""
        done = np.flatnonzero(saved.is_done).tolist()
        return [range(run, run + 1) for run in dict.fromkeys(done[:1] + done[-1:])]

    def assemble(self, buffer: ResultBuffer) -> Runs:
        if len(buffer.errors) == self.count:
            # From another process, only the description of an error arrives.
            raise self._first_error or SolverError(f"The code of every run raised. In run 0: {buffer.errors[0]}")
        (kept, status, fates), values, is_edited = jax.tree.unflatten(buffer.layout.tree, buffer.finished())
        status[list(buffer.errors)] = Status.CODE_RAISED
        model = dataclasses.replace(self.model, solver=self._solver)
        if not callable(self.keep):
            hides_R0 = model.program.hides_R0 or EDITED * bool(is_edited.any())
            readouts = model.program.readouts + buffer.layout.readouts
            program = dataclasses.replace(model.program, readouts=readouts, hides_R0=hides_R0)
            t = self.for_each_run(program.timeline.points)
            kept = Results(t, status, kept[0], values[0], values[1], program, kept[1])  # type: ignore[arg-type]
        return Runs(model, kept, status, fates, *self.inputs(np.arange(self.count)), self.replicates, buffer.errors)


def _described(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(line.strip() for line in traceback.format_exception_only(error))
    return f"{text} ({frame.filename}, line {frame.lineno})"
