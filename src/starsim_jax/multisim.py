"""`ss.parallel` and `ss.MultiSim`: replicates, scenarios and sweeps."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from .backend.waits import waiting
from .ensembles.branching_runs import Branching
from .ensembles.jobs import Runs
from .ensembles.requests import SweepArguments
from .ensembles.scenarios import Scenarios
from .ensembles.summaries import Chance, at_each_point, extinction
from .ensembles.sweeps import Sweep
from .errors import SolverError, checked_options, whole_number
from .io.display import Card, number
from .program.names import short_names
from .results.results import Results
from .solvers.status import OK

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _is_sim(given: Any) -> bool:
    """`Sim` imports this module, for `run(n_runs=)`, so it is known here by what it has."""
    return hasattr(type(given), "declared_model")


class MultiSim(Scenarios):
    """Many runs: replicates of a sim, or of several scenarios, at each point of a sweep. `ss.parallel` also runs it.

    Replicate i has the same random key in every scenario and at every point, so runs are paired until they differ.
    `msim["base"]` is one scenario. `devices`, `batch_size` and `executor` do not change the runs.

    Args:
        sims: A sim, or a dict or list of scenarios.
        n_runs: The number of replicates of each scenario at each point.
        pars: A sweep: arrays of equal length by parameter. Point i takes the i-th value of each.
        keep: The names of the results to hold, or a JAX function that reduces one run's results to what is wanted.
        verbose: 0 prints nothing. By default, as the sims say.
        devices: 'cpu', 'gpu', 'all', a count, or some of `jax.devices()`. By default, JAX's default device.
        batch_size: The number of runs made at once. By default, what fits in 50 MB on a CPU, or in half of an
            accelerator's free memory.
        executor: A `concurrent.futures` executor or a Dask `Client` to make the batches. It is left open.
        checkpoint: A folder where finished batches are saved, and from which the same call resumes.

    Attributes:
        sims: Each scenario's sim, by name. A lone sim's name is None.
        verbose: Whether it prints its solver, notes and progress.

    Examples:
        >>> ss.MultiSim(ss.Sim(ss.SIR(), solver="gillespie"), n_runs=20).run()
        MultiSim(20 runs)
    """

    _EXAMPLE = "ss.parallel(dict(base=sim, vaccine=other), ...)"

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
        self.sims: dict[Any, Any] = (
            dict(sims.items() if isinstance(sims, Mapping) else enumerate(sims)) if is_several else {None: sims}
        )
        if not self.sims or _is_sim(n_runs) or not all(map(_is_sim, self.sims.values())):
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
        facts = [f"{name}: {number(np.unique(x))}" for name, x in self.pars.items()]
        if not isinstance(self._first.results, Results):
            return Card(repr(self), [*facts, "What keep= returned is in .results"])
        return self._card_of_series(facts)

    def __getstate__(self) -> dict[str, Any]:
        """Devices and executors belong to this process."""
        return vars(self) | {"arguments": self.arguments._replace(devices=None, executor=None)}

    @property
    def n_runs(self) -> int:
        """The number of replicates of each scenario at each point."""
        return self.arguments.n_runs

    def run(self) -> Self:
        """Make the runs. One that fails has `ok` false and NaN for results, with a warning.

        Returns:
            This MultiSim, which now has `results`.

        Raises:
            SolverError: If every run fails.

        Examples:
            >>> msim = ss.MultiSim(ss.Sim(ss.SIR(), solver="gillespie"), n_runs=20).run()
            >>> msim.results["I"].values.shape
            (20, 101)
        """
        with waiting(None, self.verbose):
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
    def _names(self) -> Collection[Any]:
        return self.sims

    def _with(self, runs: dict[Any, Runs], names: Sequence[Any]) -> Self:
        other = super()._with(runs, names)
        other.sims = {new: self.sims[old] for new, old in zip(runs, names, strict=True)}
        return other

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

    def extinction(
        self, disease: str | None = None, before: Any = None, below: float | None = None, level: float = 0.95
    ) -> Any:
        """The chance that an infection dies out, as the share of the runs in which it does.

        Args:
            disease: The name of the disease, if there are several.
            before: The time from which nobody must be infected. By default, the sim's `stop`.
            below: Counts only the runs with fewer infections than this, for the chance of dying out early.
            level: The confidence level of the interval, which is Wilson's.

        Returns:
            The `chance`, with its `low` and `high`. For scenarios, a dict of those; in a sweep with replicates,
                each has a value for each point.

        Examples:
            >>> sim = ss.Sim(ss.SIR(beta=0.2, init_n=1), solver="gillespie")
            >>> chance, low, high = ss.parallel(sim, n_runs=1000).extinction(below=50)
            >>> round(chance, 1)  # 1 / R0
            0.5
        """
        chances: list[Chance] = [extinction(runs, disease, before, below, level) for runs in self._finished.values()]
        return self._each(chances)

    @property
    def branching(self) -> Any:
        """The outbreaks' `sizes`, `outcomes` and chance of `extinction` and, as agents, the offspring's `R` and `k`."""
        return self._each([Branching(runs) for runs in self._finished.values()])

    def plot(self, results: str | Sequence[str] | None = None, by: str | None = None) -> Figure:
        """Plot each result's median and 90% band over the runs, in a colour for each scenario and point of a sweep.

        Args:
            results: The name of a result, or a list of them. By default, all.
            by: A dimension whose levels are shown apart.

        Returns:
            The Matplotlib figure.

        Examples:
            >>> msim = ss.parallel(ss.Sim(ss.SIR(), solver="gillespie"), n_runs=20)
            >>> figure = msim.plot("I")
        """
        if not isinstance(self._first.results, Results):
            raise ValueError("keep= was a function, so there are no series to plot. Plot msim.results yourself.")
        bands = {name: runs.results for name, runs in self._finished.items()}
        if self._first.pars and self.n_runs > 1:
            bands = {
                label if name is None else f"{name}, {label}": each
                for name, runs in self._finished.items()
                for label, each in at_each_point(runs).items()
            }
        # Scenarios may differ in their times and groups, so only a lone one is drawn with its data.
        return self._plot(bands, self.sims[None].comparisons() if None in bands else [], results, by)


def parallel(sims: Any, n_runs: int = 1, pars: Any = None, keep: Any = None, **options: Any) -> MultiSim:
    """Run replicates, scenarios or a sweep, on all the cores.

    Args:
        sims: A sim, or a dict or list of scenarios.
        n_runs: The number of replicates of each scenario at each point.
        pars: A sweep: arrays of equal length by parameter. Point i takes the i-th value of each.
        keep: The names of the results to hold, or a JAX function that reduces one run's results to what is wanted.
        **options: `verbose`, `devices`, `batch_size`, `executor` and `checkpoint`, as in `ss.MultiSim`.

    Returns:
        The finished runs.

    Examples:
        >>> sweep = ss.parallel(ss.Sim(ss.SIR()), pars=dict(beta=[0.2, 0.3]), keep=lambda run: run["I"].values.max())
        >>> sweep.results.round(-2).tolist()
        [1600.0, 3000.0]
    """
    return MultiSim(sims, n_runs, pars, keep, **options).run()
