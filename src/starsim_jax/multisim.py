"""`ss.parallel` and `ss.MultiSim`: replicates, scenarios and sweeps."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from .display import Card, Displayed, not_echoed, number
from .ensembles.branching import Branching
from .ensembles.jobs import Runs
from .ensembles.requests import SweepArguments
from .ensembles.summaries import (
    Chance,
    at_each_point,
    extinction,
    figures_frame,
    quantile_frame,
    runs_dataset,
    runs_frame,
)
from .ensembles.sweeps import Sweep
from .errors import SolverError, checked_options, unknown, whole_number
from .program.program import short_names
from .results import overview
from .results.differences import Differences
from .results.exporting import ToCsv, by_scenario, shared_dimensions
from .results.plots import plot_scenarios
from .results.results import OK, Results
from .sim import Sim

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure


class MultiSim(ToCsv, Displayed):
    """`n_runs` replicates of a sim, or of each of a dict of scenarios, at each point of the sweep in `pars`.

    Replicate i has the same key in every scenario and at every point, so they share their luck until they differ.
    `keep` names the results to hold, or is a JAX function that reduces each run's results to what is wanted.

    The runs are made `batch_size` at a time, shared between `devices` or handed to an `executor`, none of which
    changes them. `checkpoint` is a folder where finished batches are saved, and from which the same call resumes.

    It holds only its `sims`, its other `arguments`, and each scenario's finished `runs`. A lone sim's name is None.
    """

    @checked_options("ss.parallel")
    def __init__(
        self,
        sims: Any,
        n_runs: int = 1,
        pars: Any = None,
        keep: Any = None,
        verbose: int | None = None,
        *,
        devices: Any = None,
        batch_size: int | None = None,
        executor: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        is_several = isinstance(sims, Mapping | list | tuple)
        self.sims: dict[Any, Sim] = (
            dict(sims.items() if isinstance(sims, Mapping) else enumerate(sims)) if is_several else {None: sims}
        )
        if not self.sims or isinstance(n_runs, Sim) or not all(isinstance(sim, Sim) for sim in self.sims.values()):
            raise TypeError(
                "ss.parallel takes a sim, or scenarios by name: ss.parallel(dict(base=sim, vaccine=other))."
            )
        if not isinstance(checkpoint, str | os.PathLike | None) or checkpoint == "":
            raise TypeError(f"checkpoint= takes the path of a folder, not {checkpoint!r}.")
        n_runs = whole_number(n_runs, "n_runs=")
        batch_size = None if batch_size is None else whole_number(batch_size, "batch_size=")
        self.arguments = SweepArguments(n_runs, pars, keep, devices, batch_size, executor, checkpoint)
        self.verbose = all(sim.verbose for sim in self.sims.values()) if verbose is None else bool(verbose)
        self.runs: dict[Any, Runs] = {}

    def __repr__(self) -> str:
        if not self.runs:
            return "MultiSim(not run)"
        scenarios = "" if None in self.sims else f" of each of {', '.join(map(str, self.sims))}"
        failed = f"; {self.n_failed:,} failed" if self.n_failed else ""
        return f"MultiSim({len(self._first.status):,} runs{scenarios}{failed})"

    def _card(self) -> Card:
        if not self.runs:
            return Card(repr(self))
        facts, first = [f"{name}: {number(np.unique(x))}" for name, x in self.pars.items()], self._first.results
        facts += ["Each series is less the baseline's, run by run"] * isinstance(first, Differences)
        if not isinstance(first, Results):
            return Card(repr(self), [*facts, "What keep= returned is in .results"])
        if None in self.runs:
            return first.overview_card(repr(self), facts)
        facts.append(overview.medians_note(first.t, self.n_failed))
        return Card(repr(self), facts, overview.side_by_side(self.results))

    def __getstate__(self) -> dict[str, Any]:
        """Devices and executors belong to this process."""
        return vars(self) | {"arguments": self.arguments._replace(devices=None, executor=None)}

    @property
    def n_runs(self) -> int:
        return self.arguments.n_runs

    def run(self) -> Self:
        """Make the runs. One that fails has `ok` false and NaN for results, with a warning; if all do, this raises."""
        sweep = Sweep(self.sims, self.arguments)
        for line in self._opening_lines(sweep.done) if self.verbose else ():
            print(line)
        finished = dict(zip(self.sims, sweep.run(self.verbose), strict=True))
        if all((runs.status != OK).all() for runs in finished.values()):
            raise SolverError(next(iter(finished.values())).problem(0))
        self.runs = finished
        for name, runs in finished.items():
            if len(failed := np.flatnonzero(runs.status != OK)):
                problem = runs.problem(int(failed[0]))
                warnings.warn(
                    f"{len(failed):,} of {len(runs.status):,} runs{'' if name is None else f' of {name!r}'} failed, "
                    f"and their results are NaN. The first is run {failed[0]}: {problem}",
                    stacklevel=3,
                )
        return self

    def _opening_lines(self, done: int) -> Iterator[str]:
        sims = self.sims.values()
        yield from dict.fromkeys(line for sim in sims for line in sim.solver_lines())
        if self.n_runs > 1 and not all(sim.declared_model.solver.is_random or sim.scenario.code for sim in sims):
            yield (
                "  note: an ODE's replicates are all the same; for chance, use solver='gillespie', 'tau' or 'binomial'"
            )
        if done:
            yield f"  note: {done:,} finished runs are taken from {self.arguments.checkpoint}"

    @property
    def _finished(self) -> dict[Any, Runs]:
        if not self.runs:
            raise RuntimeError("The MultiSim has no results yet. Call msim.run() first, or use ss.parallel.")
        return self.runs

    @property
    def _first(self) -> Runs:
        return next(iter(self._finished.values()))

    def _each(self, values: list[Any]) -> Any:
        return values[0] if None in self.sims else dict(zip(self.sims, values, strict=True))

    def _with(self, runs: dict[Any, Runs], names: Sequence[Any]) -> MultiSim:
        other = copy.copy(self)
        other.sims, other.runs = {new: self.sims[old] for new, old in zip(runs, names, strict=True)}, runs
        return other

    def _named(self, name: Any) -> Runs:
        if name is None or name not in self.sims:
            raise KeyError(unknown("scenario", name, [each for each in self.sims if each is not None]))
        return self._finished[name]

    def __getitem__(self, name: Any) -> MultiSim:
        """One scenario."""
        return self._with({None: self._named(name)}, [name])

    def __iter__(self) -> Iterator[Any]:
        """The names of the scenarios."""
        return (name for name in self.sims if name is not None)

    @property
    def results(self) -> Any:
        """The results, or what `keep` returned, with a leading axis of runs; for scenarios, a dict of them."""
        return self._each([runs.results for runs in self._finished.values()])

    @property
    def ok(self) -> Any:
        return self._each([runs.status == OK for runs in self._finished.values()])

    @property
    def n_failed(self) -> int:
        """How many runs, of all the scenarios together, are not `ok`."""
        return sum(int((runs.status != OK).sum()) for runs in self._finished.values())

    @property
    def pars(self) -> dict[str, np.ndarray]:
        """Each run's values in the sweep. The replicates at one point lie side by side."""
        names = short_names({*self._first.model.pars, *self._first.pars})
        return {names[name]: values for name, values in self._first.pars.items()}

    @property
    def rand_keys(self) -> Any:
        """Each run's key: `sim.model(key=msim.rand_keys[i])` is run i."""
        words = [jax.numpy.asarray(runs.keys) for runs in self._finished.values()]
        return self._each([jax.random.wrap_key_data(each, impl="threefry2x32") for each in words])

    def diff(self, scenario: Any = None, baseline: Any = None) -> MultiSim:
        """Run by run, a scenario, or each of them, less the `baseline`, which is by default the first."""
        if len(self.sims) < 2:
            raise ValueError("diff() compares scenarios. Run some: ss.parallel(dict(base=sim, vaccine=other), ...).")
        baseline = next(name for name in self.sims if name != scenario) if baseline is None else baseline
        names = [name for name in self.sims if name != baseline] if scenario is None else [scenario]
        base = self._named(baseline)

        def less_baseline(runs: Runs) -> Runs:
            if runs.model.solver.is_random and base.model.solver.is_random and runs.model.seed != base.model.seed:
                warnings.warn("These scenarios differ in rand_seed, so their runs are not paired.", stacklevel=4)
            if isinstance(runs.results, Results):
                results = Differences.between(runs.results, base.results)
            else:
                results = jax.tree.map(np.subtract, runs.results, base.results)
            return runs._replace(
                results=results, status=np.where(runs.status == OK, base.status, runs.status), fates={}
            )

        differences = [less_baseline(self._named(name)) for name in names]
        return self._with(dict(zip(names if len(names) > 1 else [None], differences, strict=True)), names)

    def _joined(self, frames: list[pd.DataFrame], axis: int = 0) -> pd.DataFrame:
        import pandas as pd

        return (
            frames[0] if None in self.sims else pd.concat(frames, keys=list(self.sims), names=["scenario"], axis=axis)
        )

    def quantiles(self, q: Any = (0.05, 0.5, 0.95), results: Any = None) -> Any:
        """Quantiles over the runs, as a frame with a row for each time and a column for each result and quantile.

        With a function for `keep`, it is what that returned, with the quantiles in place of the runs.
        """
        if isinstance(q, str) or (isinstance(q, list | tuple) and q and isinstance(q[0], str)):
            q, results = (0.05, 0.5, 0.95) if results is None else results, q
        tables = [quantile_frame(runs, q, results) for runs in self._finished.values()]
        return self._joined(tables, axis=1) if isinstance(self._first.results, Results) else self._each(tables)

    def extinction(
        self, disease: str | None = None, before: Any = None, below: float | None = None, level: float = 0.95
    ) -> Any:
        """The share of runs in which nobody is infected from `before` on (by default, at the stop), with its interval.

        `below` counts only the runs with fewer infections than that, which is the chance of dying out early.
        """
        chances: list[Chance] = [extinction(runs, disease, before, below, level) for runs in self._finished.values()]
        return self._each(chances)

    @property
    def branching(self) -> Any:
        """The runs' sizes and outcomes, the chance of extinction and, as agents, the offspring's `R` and `k`."""
        return self._each([Branching(runs) for runs in self._finished.values()])

    def summarize(self) -> pd.DataFrame:
        """Print, and return, the mean and quantiles over the runs of each result's peak, last value and total."""
        frame = self._joined([figures_frame(runs) for runs in self._finished.values()])
        print(frame.to_string(float_format=lambda value: f"{value:.6g}"))
        return not_echoed(frame)

    def to_df(self, by: str | list[str] | None = None) -> pd.DataFrame:
        """A row for each scenario, run and time, with the sweep's values."""
        frame = self._joined([runs_frame(runs, by) for runs in self._finished.values()])
        return frame if None in self.sims else frame.reset_index("scenario").reset_index(drop=True)

    def to_xarray(self) -> xr.Dataset:
        """The results by scenario, run, time and the dimensions that every scenario has, with the sweep's values."""
        scenarios = [runs.results for runs in self._finished.values()]
        by = shared_dimensions(scenarios) if isinstance(self._first.results, Results) else None
        datasets = {name: runs_dataset(runs, by) for name, runs in self._finished.items()}
        return datasets[None] if None in datasets else by_scenario(datasets)

    def plot(self, results: str | Sequence[str] | None = None, by: str | None = None) -> Figure:
        """Each result's median and 90% band over the runs, in a colour for each scenario and point of a sweep."""
        if not isinstance(self._first.results, Results):
            raise ValueError("keep= was a function, so there are no series to plot. Plot msim.results yourself.")
        data = [] if isinstance(self._first.results, Differences) else next(iter(self.sims.values())).comparisons()
        bands = {name: runs.results for name, runs in self._finished.items()}
        if self._first.pars and self.n_runs > 1:
            bands = {
                label if name is None else f"{name}, {label}": each
                for name, runs in self._finished.items()
                for label, each in at_each_point(runs).items()
            }
        figure = plot_scenarios(bands, data, results, by)
        if self.n_failed:
            figure.suptitle(f"{self.n_failed:,} failed runs are left out")
        return figure


def parallel(sims: Any, n_runs: int = 1, pars: Any = None, keep: Any = None, **options: Any) -> MultiSim:
    """Run replicates, scenarios or a sweep on all the cores. The arguments are those of `ss.MultiSim`."""
    return MultiSim(sims, n_runs, pars, keep, **options).run()
