"""Many runs of a sim that Python steps. They are taken one after another."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ..arrays import nan_unless
from ..keys import key_words, replicate_keys
from ..live.starting import finished_run
from ..model.modules import code_parameters
from ..program.lowering import Lowered
from ..results.outbreak import fates_of
from ..results.results import Results
from ..results.series import as_arrays
from ..simulator import Model, run_size
from ..workers import Workers
from .batching import ALWAYS_KEPT, Runs, read_keep, read_sweep, require_equal_lengths


class ScriptedJob:
    """It stands in for a `Job`. `fixed` are the sim's own overrides, some of which may be for its code."""

    def __init__(
        self,
        lowered: Lowered,
        model: Model,
        fixed: Mapping[str, Any],
        replicates: int,
        pars: Any,
        keep: Any,
        keys: np.ndarray | None = None,
    ) -> None:
        self.lowered, self.model, self.fixed, self.replicates, self.keep = lowered, model, fixed, replicates, keep
        code, self.keys = lowered.scenario.code, keys
        own = {name: code_parameters(code, name, model.pars) for name in (pars if hasattr(pars, "items") else ())}
        self.sweep = read_sweep(model, {x: y for x, y in pars.items() if not own[x]} if own else pars)
        self.own_sweep = {f"{x[0][0].name}.{x[0][1]}": np.atleast_1d(pars[name]) for name, x in own.items() if x}
        require_equal_lengths(self.sweep | self.own_sweep)
        self.count = replicates * max(map(len, (self.sweep | self.own_sweep).values()), default=1)
        self.working = model.solver.working_numbers(model.program.stepped) + run_size(model)
        self.numbers = self.count * (run_size(model) if keep is None else model.program.timeline.steps + 1)

    def _kept(self, results: Results) -> Any:
        names = read_keep(dataclasses.replace(self.model, program=results.program), self.keep)
        if callable(names):
            return jax.tree.map(lambda x: nan_unless(results.ok, x), as_arrays(names(results)))
        arrays, records = (
            {x: y for x, y in each.items() if names is None or x in names or x in ALWAYS_KEPT}
            for each in (results.arrays, results.records)
        )
        return dataclasses.replace(results, arrays=arrays, records=records)

    def run(self, team: Workers) -> Runs:
        points, replicates = np.divmod(np.arange(self.count), self.replicates)
        keys = replicate_keys(key_words(self.model.seed), replicates) if self.keys is None else self.keys
        outputs, model = [], self.model
        for point, key in zip(points, keys, strict=True):
            values = {name: each[point] for name, each in self.sweep.items()}
            own = {**self.fixed, **{name: each[point] for name, each in self.own_sweep.items()}}
            solver, results = finished_run(self.lowered, model.with_pars(values), key, own)
            model = dataclasses.replace(model, solver=solver)
            outputs.append((self._kept(results), results.status, fates_of(results) if solver.is_random else {}))
            team.tick(1)
        # Runs may differ in what their programs say of R0, and in the room that their logs had.
        leaves = [jax.tree.leaves(each) for each in outputs]
        stacked = [_stacked(list(map(np.asarray, each))) for each in zip(*leaves, strict=True)]
        hidden = max(outputs, key=lambda each: isinstance(each[0], Results) and bool(each[0].program.hides_R0))
        kept, status, fates = jax.tree.unflatten(jax.tree.structure(hidden), stacked)
        pars = {name: each[points] for name, each in (self.sweep | self.own_sweep).items()}
        return Runs(model, kept, status, fates, pars, keys, self.replicates)


def _stacked(arrays: list[np.ndarray]) -> np.ndarray:
    rows = max(len(each) if each.ndim else 0 for each in arrays)
    return np.stack(
        [np.pad(x, [(0, rows - len(x)), (0, 0)], constant_values=-1) if x.ndim and len(x) < rows else x for x in arrays]
    )
