"""`Sim`: a thin handle that lowers a model, chooses its solver, runs it and holds the results."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, overload

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from .agents.scripting.live_sim import LiveSim
from .agents.scripting.pausing import resumed, run_to, step_at
from .agents.scripting.run import Run
from .backend.arrays import is_traced
from .backend.devices import on_cpu
from .backend.random_keys import checked_seed, key_words
from .backend.waits import waiting
from .ensembles.placement import where_it_runs
from .ensembles.same_R0 import refuse_undone_changes
from .ensembles.step_check import compare_steps, verdict
from .errors import CapabilityError, checked_options, refuse_waived, unknown, whole_number
from .hints import option_hint
from .inference.checks.synthetic import prior_predictive, synthetic_data
from .inference.density import LogDensity
from .inference.fit_target import aligned_for
from .inference.fitting import Fit, fit_sim
from .inference.preparing import FitArguments, log_density
from .inference.projection import DRAWS_TO_RUN, Projection
from .io.alignment import align
from .io.csv_frames import guarded_frame
from .io.dataset import Dataset, read_tables
from .io.display import Card, Displayed, labelled, not_echoed, printed
from .io.exporting import ToCsv, results_dataset
from .io.remembered_calls import remembered
from .lowering.descriptions.description import describe_model, describe_plan, layout
from .lowering.pipeline import Lowered, built_ties
from .lowering.public_disease import Disease
from .lowering.survey.code_snapshot import with_snapshot
from .model.conditions import Condition
from .model.dimensions import read_splits
from .model.populations import already_read
from .model.reporting_delays import reporting_delays
from .model.stratifying import refuse_options
from .multisim import MultiSim
from .options import options
from .program.names import read_by_runs
from .program.nodes import Environment
from .program.notes import Plan, Remarks
from .program.reproduction.next_generation import at_start, with_declared_R0
from .results.commentary import opening_lines, small_count_notes, summary
from .results.infection_log import InfectionLog
from .results.observed import Aligned
from .results.outbreak_size import OutbreakSummary
from .results.overview import span
from .results.plots import plot_results
from .results.results import Results
from .sim_arguments import Arguments, parts_in, scenario_of
from .solvers.abm import working_numbers
from .solvers.base import Solver
from .solvers.between_steps.stepping import reasons_to_step
from .solvers.model import Model, as_leaf
from .solvers.sensitivities import gradient
from .solvers.solver_choice import choose_solver, describe_choice, lower_for, named_solver, refuse_approximations
from .solvers.solver_notes import add_notes, execution_plan, opening_line
from .solvers.status import OK

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

_NOT_TRACING = get_opaque_trace_state()
_PREPARING = "Checking the model and laying it out for its solver"


class Sim(ToCsv, Displayed):
    """A simulation: diseases in a population, over a span of time.

    Args:
        modules: A disease or a list of them, with any births, deaths, transfers and modules written as code.
        networks: Who meets whom, and who moves: contact matrices, pools, networks of agents, or movement between
            places. By default everyone mixes evenly.
        diseases: More diseases, which are added to `modules`.
        people: An `ss.People`, which gives agents an age and a sex.
        total_pop: The size of the population, or a table of its groups' sizes. By default, the sum of the sizes in
            `stratify`; with no sizes, agents or graph to go by, 10,000.
        n_agents: The number of agents, each of which stands for `total_pop / n_agents` people.
        start: The first time, as a number or a date.
        stop: The last time. By default, that of the data, or else 100 units after `start`.
        dt: The time between recorded results; by default, one unit. By default solvers take finer steps inside it.
        unit: The unit of every bare time and rate: 'day', 'week', 'month' or 'year'. By default 'year' if `start`
            is a number of 1,000 or more, and otherwise 'day'.
        solver: 'ode', 'binomial', 'tau', 'gillespie', 'abm', or one of `ss.solvers` with its options. 'auto' is the
            ODE, unless the model needs agents.
        stratify: The levels of each dimension, with or without their sizes: `dict(age={0: 2e4, 15: 8e4})`.
        aging: True moves people between age groups at a constant rate, and 'cohorts' follows their ages.
        demographics: Births, deaths and pregnancy.
        analyzers: Modules that only read the run, or 'infection_log' to record who infected whom.
        interventions: Modifiers, deliveries, and `ss.Intervention` modules.
        connectors: Modifiers or `ss.Connector` modules by which one disease affects another.
        burn_in: A length of time that is run before `start`, and not recorded.
        branching: Whether to run a branching process, in which infection does not use up the susceptible.
        until: Stops the run at this number of cases, or once a condition such as `I.n > 100` holds.
        data: Observations to plot and fit: a file's path, a data frame, a dict of columns, an `ss.SimData`, an
            `ss.linelist`, or a list of them.
        pars: Values that override the model's parameters, by name.
        approximations: None prints a note for each approximation, 'allow' makes them quietly, and 'error' refuses them.
        rand_seed: The seed of a stochastic run.
        verbose: 0 prints nothing. By default, `ss.options.verbose`.

    Attributes:
        pars: The arguments that the sim was made with.
        solver: The solver, once `init()` or `run()` has chosen it.
        notes: What was approximated or assumed.

    Examples:
        >>> sim = ss.Sim(ss.SIR(beta=0.3, dur_inf=10), total_pop=10_000, stop=100).run()
        >>> round(float(sim.results["I"].values.max()), -2)
        3000.0
    """

    @remembered
    @checked_options("ss.Sim")
    def __init__(
        self,
        modules: Any = None,
        networks: Any = None,
        *,
        diseases: Any = None,
        people: Any = None,
        total_pop: Any = None,
        n_agents: int | None = None,
        start: Any = 0,
        stop: Any = None,
        dt: Any = None,
        unit: str | None = None,
        solver: str | Solver = "auto",
        stratify: Mapping[str, Any] | None = None,
        aging: bool | str = False,
        demographics: Any = None,
        analyzers: Any = None,
        interventions: Any = None,
        connectors: Any = None,
        burn_in: Any = None,
        branching: bool = False,
        until: Any = None,
        data: Any = None,
        pars: Mapping[str, Any] | None = None,
        approximations: str | None = None,
        rand_seed: int = 1,
        verbose: int | None = None,
    ) -> None:
        if approximations not in (None, "allow", "error"):
            raise ValueError(unknown("value of approximations=", approximations, ["allow", "error"]))
        named_solver(solver)
        refuse_options(stratify)
        rand_seed = checked_seed(rand_seed)
        modules, every = parts_in(modules) + parts_in(diseases), dict(pars or {})
        pars = read_by_runs(every)
        # A fit's values for the parameters of priors and likelihoods, which synthetic data and later fits read.
        self.fit_only_values = {name: value for name, value in every.items() if name not in pars}
        data = None if data is None else read_tables(data)
        total_pop = already_read(total_pop, None)
        if isinstance(stratify, Mapping):
            stratify = {name: already_read(levels, name) for name, levels in stratify.items()}
        given = locals()
        self.pars = Arguments(**{field.name: given[field.name] for field in dataclasses.fields(Arguments)})
        refuse_waived(part for argument in vars(self.pars).values() for part in parts_in(argument))
        self.scenario = with_snapshot(scenario_of(self.pars, self))
        self.solver: Solver | None = None
        self.notes: list[str] = []
        self._lowered: Lowered | None = None
        self._model: Model | None = None
        self._results: Results | None = None
        self._run: Run | None = None
        self._saved_modules: dict[str, Any] = {}
        self._reason, self._remarks = "", Remarks()
        # A sim built inside a transformed function may hold tracers, which must not outlive it.
        if get_opaque_trace_state() == _NOT_TRACING:
            for disease in self.scenario.diseases:
                disease._scenario = self.scenario  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        timeline, names = self.scenario.timeline, ", ".join(self.diseases)
        return f"Sim({names}; {span(timeline, timeline.start, timeline.stop)}; {self._progress})"

    @property
    def _progress(self) -> str:
        return "not run" if self._results is None else f"{'paused' if self._paused else 'run'} by {self.solver}"

    def _card(self) -> Card:
        scenario, title = self.scenario, f"Sim of {', '.join(self.diseases)}, {self._progress}"
        if self._results is not None:
            return dataclasses.replace(self._results.overview_card(title), notes=self.notes)
        parts = {
            "By": [split.dimension.name for split in scenario.splits],
            "Networks": [network.name for network in scenario.networks],
            "Interventions": list(scenario.names.values()),
            "Data": [title for each in self.pars.data or () for title in each.table.header],
        }
        when = span(scenario.timeline, scenario.timeline.start, scenario.timeline.stop)
        return Card(title, [when, *labelled(parts)], notes=self.notes)

    def __getattr__(self, name: str) -> Any:
        for module in (x for x in vars(self)["scenario"].code if x.name == name) if "scenario" in vars(self) else ():
            if self._run is not None:
                return self._run.modules[name]
            return self._saved_modules.get(name) or self.diseases.get(name, module)
        if name.startswith("_") or "scenario" not in vars(self) or name not in self.diseases:
            if isinstance(getattr(type(self), name, None), property):
                # An AttributeError from inside a property lands here, where its cause would be lost.
                return getattr(type(self), name).fget(self)
            if hint := option_hint("sim", name, ()):
                raise AttributeError(f"The sim has no {name!r}. {hint}")
            raise AttributeError(unknown("attribute of the sim", name, [x for x in dir(self) if x[0] != "_"]))
        return self.diseases[name]

    @property
    def diseases(self) -> dict[str, Disease]:
        """Each disease by name, with this sim's mixing for its `R0()` and `equations()`. `sim.sir` is one of them."""
        coded = [each for each in self.scenario.code if isinstance(each, Disease) and not each.states]
        return {each.name: each.in_scenario(self.scenario) for each in (*self.scenario.diseases, *coded)}  # type: ignore[attr-defined]

    def new(self, **changes: Any) -> Sim:
        """A fresh copy of the sim, not yet run, with any arguments changed.

        Args:
            **changes: Arguments of `ss.Sim`. `pars` adds to the overrides that the sim has; the others replace its own.

        Returns:
            The new sim. This one is unchanged.

        Examples:
            >>> faster = ss.Sim(ss.SIR()).new(pars=dict(beta=0.5))
            >>> round(float(faster.model.R0()), 2)
            5.0
        """
        arguments, given = self._arguments, dict(changes)
        if changes.get("pars"):
            is_replaced = {name.rpartition(".")[2] for name in changes["pars"] if "." not in name}
            kept = {k: v for k, v in self.pars.pars.items() if k.rpartition(".")[2] not in is_replaced}
            changes["pars"] = self.fit_only_values | kept | dict(changes["pars"])
        if "diseases" in changes:
            arguments["modules"] = [module for module in self.pars.modules if not isinstance(module, Disease)]
        owners = [(disease, disease._scenario) for disease in self.scenario.diseases]
        sim = Sim(**(arguments | changes))
        sim._keep_code_of(self)
        for disease, scenario in owners:
            disease._scenario = scenario  # type: ignore[attr-defined]
        refuse_undone_changes(self, sim, given)
        return sim

    @property
    def _arguments(self) -> dict[str, Any]:
        return vars(self.pars) | {"pars": {**self.fit_only_values, **self.pars.pars}}

    def stratify(self, **dimensions: Any) -> Self:
        """Add dimensions, such as age, to this sim. It is then to be run again.

        Args:
            **dimensions: The levels of each dimension, as in `ss.Sim(stratify=)`. With `states` or `who` among them,
                only those states or people are divided.

        Returns:
            This sim.

        Examples:
            >>> sim = ss.Sim(ss.SIR()).stratify(age={0: 2000, 15: 8000}).run()
            >>> sim.results["I"].by("age").values.shape
            (101, 2)
        """
        refuse_options(dimensions)
        splits = read_splits(self.pars.stratify) + read_splits(dimensions)
        arguments: dict[str, Any] = self._arguments | {"stratify": {split.dimension.name: split for split in splits}}
        sim = Sim(**arguments)
        sim._keep_code_of(self)
        vars(self).update(vars(sim))
        return self

    def _keep_code_of(self, earlier: Sim) -> None:
        """The code that this shares with the sim that it was made from means what it meant there."""
        if not earlier.scenario.snapshot:
            return
        old, new = ([x for each in vars(sim.pars).values() for x in parts_in(each)] for sim in (earlier, self))
        made, added = self.scenario, [part for part in new if not any(part is each for each in old)]
        self.scenario = with_snapshot(made, earlier.scenario.snapshot, added)
        for disease in (disease for disease in made.diseases if disease._scenario is made):  # type: ignore[attr-defined]
            disease._scenario = self.scenario  # type: ignore[attr-defined]

    @property
    def verbose(self) -> bool:
        """Whether the sim prints its solver, notes and progress."""
        return bool(options.verbose if self.pars.verbose is None else self.pars.verbose)

    @property
    def lowered(self) -> Lowered:
        if self._lowered is None:
            with waiting(_PREPARING, self.verbose):
                self._lowered = lower_for(self.pars.solver, self.scenario, self.pars.approximations == "error")
        return self._lowered

    def init(self) -> Self:
        """Check the model and choose its solver, without running it.

        Returns:
            This sim.

        Examples:
            >>> ss.Sim(ss.SIR()).init().solver.name
            'ode'
        """
        refuse_waived([self])
        if self._model is None:
            with waiting(_PREPARING, self.verbose):
                lowered = self.lowered
                solver, self._reason = choose_solver(self.pars.solver, lowered.program, lowered.remarks)
                with on_cpu(solver.is_native or bool(lowered.python_parts)):
                    self._model = self._built(solver)
        return self

    def _built(self, solver: Solver) -> Model:
        lowered = self.lowered
        model = Model(
            {k: as_leaf(v) for k, v in lowered.values.items()},
            tuple(map(as_leaf, lowered.constants)),
            lowered.program,
            solver,
            self.pars.rand_seed if solver.is_random or lowered.python_parts else 0,
        )
        start = functools.cache(functools.partial(_at_start, model))
        self.solver, self._remarks = solver.resolve(lowered.program.stepped, start), copy.deepcopy(lowered.remarks)
        add_notes(self.solver, lowered.program.stepped, start, self._remarks)
        if self.pars.approximations == "error":
            refuse_approximations(self.pars.solver, lowered.program, self._remarks)
        self.comparisons()
        for note in self.data.notes if self.data else ():
            self._remarks.caution(note)
        for text in lowered.remarks.warnings:
            warnings.warn(text, stacklevel=2)
        ties = jax.tree.map(
            as_leaf, built_ties(lowered, working_numbers(self.solver, lowered.program.stepped), self._remarks)
        )
        self.notes = [note.text for note in self._remarks.notes]
        return dataclasses.replace(model, solver=self.solver, ties=ties)

    @property
    def data(self) -> Dataset | None:
        """The sim's data, or None. Printed, they say what was read; they have `plot()`, `to_df()` and `tables`."""
        if self.pars.data is None:
            return None
        return Dataset(
            self.pars.data, lambda: self.lowered.program, lambda: reporting_delays(self.lowered.scenario.diseases)
        )

    def comparisons(self) -> list[Aligned]:
        """The data against the results. A likelihood given later may yet claim a column, so extras wait until then."""
        return [] if self.data is None else align(self.data.tables, self.lowered.program, reserved=None)

    @property
    def declared_model(self) -> Model:
        """The part of the sim that is declared, without any code that Python steps."""
        model = self.init()._model
        assert model is not None
        return model

    @property
    def model(self) -> Model:
        """The simulation as an `ss.Model`: a pytree and a pure function, for `jit`, `vmap` and `grad`."""
        if parts := self.lowered.python_parts:
            raise CapabilityError(
                f"This sim is stepped from Python, for {' and '.join(parts)}, so it is not a pure function for JAX to "
                "transform, fit or take at a finer step. Use sim.run() and ss.parallel, or a copy without that code."
            )
        return self.declared_model

    @property
    def live(self) -> LiveSim:
        """A run that is paused, or that had code, as its modules see it: `sim.live.sir.I.uids`."""
        if self._run is None:
            raise RuntimeError("Only a run that is paused, or that has a module written as code, keeps its people.")
        return self._run.sim

    @property
    def people(self) -> Any:
        """The people of a run that is paused, or that had code, as its modules see them: `sim.people.n`."""
        return self.live.people

    @overload
    def run(self, until: Any = None, n_runs: None = None) -> Self: ...

    @overload
    def run(self, until: Any = None, *, n_runs: int) -> MultiSim: ...

    @checked_options("sim.run")
    def run(self, until: Any = None, n_runs: int | None = None) -> Self | MultiSim:
        """Run the sim from `start`, or on from a pause, to `stop`.

        Args:
            until: A time to pause at, or a condition on counts to stop at.
            n_runs: A number of replicates. The call is then `ss.parallel(sim, n_runs)`, and leaves this sim as it was.

        Returns:
            This sim, which now has `results`; or, with `n_runs`, an `ss.MultiSim`.

        Raises:
            SolverError: If the answer could not be trusted.

        Examples:
            >>> ss.Sim(ss.SIR()).run().results["I"].values.shape
            (101,)
        """
        if n_runs is not None:
            if until is not None or self._paused:
                raise ValueError("Many runs cannot pause or resume. To stop each at a count, give until= to ss.Sim.")
            return MultiSim(self, n_runs).run()
        if isinstance(until, Condition) or callable(until):
            vars(self).update(vars(self.new(until=until)))
            until = None
        model, paused = self.declared_model, self._paused
        timeline, opening = model.program.stepped.timeline.declared, opening_line(model.program)
        last = None if until is None else step_at(timeline, until, paused.t if paused else timeline.given_start)
        if self.data is not None:
            aligned_for(self.lowered, self.data)
        self._say(() if paused else [*self.solver_lines(), *filter(None, [opening])])
        with waiting("Running the sim", self.verbose):
            self.run_quietly(last)
        if _holds_tracers(self.results) or not self.verbose:
            return self
        if not opening:
            self._say(() if paused else opening_lines(self.lowered, self.results))
            self._say(f"  note: {text}" for text in self.notes[len(self._remarks.notes) :])
        if self.scenario.until is not None and not self._paused:
            stopped = float(self.results.records["stopped"])
            if not math.isnan(stopped):
                time = self.scenario.timeline.label(stopped)
                self._say([f"stopped by until= at {time}; from then on, states stand and nothing flows"])
        return self

    @property
    def _paused(self) -> Run | None:
        return None if self._run is None or self._run.is_finished else self._run

    def _restore(self, results: Results, notes: list[str], modules: dict[str, Any]) -> Self:
        """Take up a saved run. `modules` stand in for that run's copies of those written as code."""
        self.init()._results, self.notes, self._saved_modules = results, notes, modules
        return self

    def _stepped(self, last: int) -> Results:
        """Step from Python up to a time point. A run that raises cannot be resumed."""
        paused, self._run = self._paused, None
        run, status = resumed(paused, last) if paused else (None, OK)
        if run is None and status == OK:
            key = key_words(self.pars.rand_seed)
            self._model, run, status = run_to(self.lowered, self.declared_model, key, self.pars.pars, last)
            self.solver = self._model.solver
        self.declared_model.raise_unless_ok(np.array(status))
        assert run is not None
        self._run = run
        return run.results()

    def run_quietly(self, last: int | None = None, results: Results | None = None) -> Self:
        """`run()`, without printing anything. It pauses at the time point `last`, or takes its `results` as given."""
        if last is not None or self._paused or self.lowered.python_parts:
            with on_cpu():
                results = self._stepped(
                    self.declared_model.program.stepped.timeline.declared.steps if last is None else last
                )
        elif results is None:
            self._run, results = None, self.model()
            while larger := self.model.with_more_capacity(results.status):
                self._model, self.solver, results = larger, larger.solver, larger()
            self.model.raise_unless_ok(results.status)
        self._results = results
        is_quiet = _holds_tracers(results) or self.declared_model.solver.is_random or self._paused
        self.notes = [*(note.text for note in self._remarks.notes), *([] if is_quiet else small_count_notes(results))]
        return self

    def _say(self, lines: Iterable[str]) -> None:
        for line in lines if self.verbose else ():
            print(line)

    def solver_lines(self) -> Iterator[str]:
        is_quiet = self.pars.approximations == "allow"
        notes = [note for note in self._remarks.notes if not (is_quiet and note.is_approximation)]
        yield from (f"  note: {note.text}" for note in notes if note.precedes_solver)
        yield f"solver: {self.solver} ({self._reason})"
        yield from (f"  note: {note.text}" for note in notes if not note.precedes_solver)

    @property
    def results(self) -> Results:
        """The `ss.Results` of the run."""
        if self._results is None:
            raise RuntimeError("The sim has no results yet. Call sim.run() first.")
        return self._results

    @property
    def infection_log(self) -> InfectionLog:
        """Who infected whom, with `analyzers='infection_log'`. It has `to_df()`, `offspring()` and `plot()`."""
        ids = self.scenario.nodes.ids
        return self.results.infection_log.named(None if ids is None else list(ids))

    @property
    def branching(self) -> OutbreakSummary:
        """The run's `size` and `outcome` ('extinct', 'stopped' or 'ongoing') and, as agents, its `chain`."""
        return OutbreakSummary.of(self.results)

    def describe(self) -> str:
        """Print what the model is, how it would be run, and why.

        Returns:
            The text that was printed.

        Examples:
            >>> text = ss.Sim(ss.SIR()).describe()
            solver...ode...
        """
        try:
            lowered, solver = self.init().lowered, self.declared_model.solver
            reason = f"guessed: {self._reason}" if self.pars.solver == "auto" else self._reason
            rows, notes = [("solver", f"{self.solver!s:<38} [{reason}]")], self.notes
            plan = execution_plan(solver, lowered.program.stepped)
            between_steps = reasons_to_step(solver, lowered.program.stepped)
            device = [("device", where_it_runs(self.declared_model, bool(lowered.python_parts)))]
        except CapabilityError as error:
            lowered = self._lowered or lower_for("auto", self.scenario, is_strict=False)
            rows = [("solver", "none: the model cannot run as it stands")]
            rows += [("solver", line.strip()) for line in str(error).splitlines()[1:]]
            notes, plan, between_steps, device = [note.text for note in lowered.remarks.notes], Plan("none"), [], []
        rows += [("solver", line) for line in describe_choice(self.pars.solver, lowered)]
        rows += [*describe_model(lowered), *(("notes", x) for x in notes), *describe_plan(lowered, plan, between_steps)]
        return printed(layout(rows + device))

    def _run_results(self) -> Results:
        return (self.run() if self._results is None else self).results

    def plot(self, results: str | Sequence[str] | None = None, by: str | None = None) -> Figure:
        """Plot results over time, with any data drawn over them. The sim is run first if need be.

        Args:
            results: The name of a result, or a list of them. By default, all.
            by: A dimension, for a line for each of its levels.

        Returns:
            The Matplotlib figure.

        Examples:
            >>> figure = ss.Sim(ss.SIR()).plot(["I", "infection"])
        """
        return plot_results(self._run_results(), self.comparisons(), results, by)

    def summarize(self) -> pd.DataFrame:
        """Print each result's peak, its last value and, for a flow, its total. The sim is run first if need be.

        Returns:
            The printed table, with a row for each result.

        Examples:
            >>> table = ss.Sim(ss.SIR()).summarize()
                         peak  peak_time    final   total
            S            9900          0  591...
        """
        import pandas as pd

        frame = guarded_frame(pd.DataFrame.from_dict(summary(self._run_results()), orient="index"))
        print(frame.to_string(float_format=lambda value: f"{value:.6g}", na_rep=""))
        return not_echoed(frame)

    def to_df(self, by: str | list[str] | None = None) -> pd.DataFrame:
        """The results as a data frame. The sim is run first if need be.

        Args:
            by: A dimension, or a list of them, whose levels get rows of their own. Other dimensions are summed.

        Returns:
            A row for each time and level, and a column for each series.

        Examples:
            >>> list(ss.Sim(ss.SIR()).to_df().columns)
            ['t', 'S', 'I', 'R', 'infection', 'recovery']
        """
        return self._run_results().to_df(by)

    def to_xarray(self) -> xr.Dataset:
        """The results as an xarray dataset. The sim is run first if need be.

        Returns:
            Each series, by time and by its own dimensions.

        Examples:
            >>> ss.Sim(ss.SIR()).to_xarray()["I"].dims
            ('t',)
        """
        return results_dataset(self._run_results())

    def gradient(self, of: str | Callable[[Results], Any], pars: Sequence[str] | None = None) -> dict[str, Any]:
        """The sensitivity of a result to each parameter.

        Args:
            of: The name of a result, or a JAX function of the results.
            pars: The names of the parameters. By default, all.

        Returns:
            The derivative by each parameter, by name. For a named result, it has a value for each time.

        Examples:
            >>> ss.Sim(ss.SIR()).gradient("I", pars=["beta"])["beta"].shape
            (101,)
        """
        with waiting("Working out the gradient", self.verbose):
            return gradient(self.model, of, pars, lambda changed: self.new(pars=changed).model)

    def check_dt(self, n_runs: int = 200, factor: int = 10) -> pd.DataFrame:
        """Print how far each peak, last value and total moves when the sim is run at a finer step.

        Args:
            n_runs: How many times a stochastic sim is run at each step.
            factor: How many times finer the step is.

        Returns:
            A row for each figure, with its relative `change`. For a stochastic sim, `error` is the standard error
            of that.

        Examples:
            >>> table = ss.Sim(ss.SIR()).check_dt(factor=2)
            >>> bool(table["change"].abs().max() < 0.01)
            True
        """
        timeline, solver = self.scenario.timeline, self.model.solver
        runs, factor = (
            whole_number(n_runs, "n_runs=", least=10) if solver.is_random else 1,
            whole_number(factor, "factor="),
        )
        if factor < 2:
            raise ValueError("factor= must be 2 or more.")
        fine = self.new(dt=timeline.dt / factor, stop=timeline.span, unit=timeline.unit, solver=solver, data=None)
        frame = guarded_frame(compare_steps(self.model, fine.model, runs, self.verbose))
        shares = {"change": "{:+.1%}".format, "error": "{:.1%}".format}
        self._say([frame.to_string(float_format="{:.6g}".format, formatters=shares), verdict(frame)])
        return not_echoed(frame) if self.verbose else frame

    def log_density(self, likelihood: Any = None, pars: Any = None, weights: Any = None) -> LogDensity:
        """The log posterior of an ODE as a pure function, for BlackJAX or optax.

        Args:
            likelihood: As in `sim.fit`.
            pars: As in `sim.fit`.
            weights: As in `sim.fit`.

        Returns:
            A function of a vector of unconstrained values, which includes the Jacobian. Its `initial` is the vector
            of the declared values, and `constrain(x)` gives the parameters by name. `value_and_grad(x)` is compiled
            once, and kept on disk.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> density = ss.Sim(ss.SIR(), data=data).log_density(ss.poisson(), pars=dict(beta=[0, 2]))
            >>> log_posterior = density(density.initial)
            >>> round(float(density.constrain(density.initial)["beta"]), 2)
            0.3
        """
        density = log_density(self, pars, likelihood, weights)
        density.verbose = self.verbose
        return density

    def with_expected_outcomes(self, names: frozenset[str]) -> Sim:
        """A fresh copy that does not draw these outcomes, which are then expected values given the flows."""
        sim = self.new()
        sim.scenario = dataclasses.replace(sim.scenario, expected_outcomes=names)
        return sim

    def _seed(self, given: int | None) -> int:
        return self.pars.rand_seed if given is None else checked_seed(given)

    @checked_options("sim.to_synthetic_data")
    def to_synthetic_data(
        self,
        likelihood: Any = None,
        results: Any = None,
        every: Any = None,
        by: Any = None,
        rand_seed: int | None = None,
    ) -> pd.DataFrame | list[pd.DataFrame]:
        """Made-up data: a run at the declared values, with a likelihood's noise.

        By default they have the periods and groups of the sim's own data, gaps included.

        Args:
            likelihood: How the results are observed, as in `sim.fit`.
            results: The results to observe. Without data, by default those that have a likelihood.
            every: The period of an observation, such as 'week'. Without data, by default one step.
            by: The dimensions whose levels are observed apart.
            rand_seed: The seed of the run and its noise. By default, the sim's.

        Returns:
            A data frame for `data=`; or a list of them, if the sim's data are several tables.

        Examples:
            >>> ss.Sim(ss.SIR()).to_synthetic_data(dict(infection=ss.poisson()), every="week").shape
            (14, 2)
        """
        return synthetic_data(self, likelihood, results, every, by, self._seed(rand_seed))

    @checked_options("sim.prior_predictive")
    def prior_predictive(
        self, pars: Any = None, likelihood: Any = None, draws: int = DRAWS_TO_RUN, rand_seed: int | None = None
    ) -> Projection:
        """Runs at values drawn from the priors, to see whether they could give the data.

        Args:
            pars: The parameters to draw, as in `sim.fit`.
            likelihood: As in `sim.fit`. Its noise is in the plotted band.
            draws: The number of runs.
            rand_seed: The seed of the draws. By default, the sim's.

        Returns:
            The runs, whose `plot()` shows the data over the band that they could have fallen in.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> prior = ss.Sim(ss.SIR(), data=data).prior_predictive(dict(beta=[0, 2]), ss.poisson(), draws=50)
            >>> prior.pars["beta"].shape
            (50,)
        """
        with waiting("Running draws from the priors", self.verbose):
            return prior_predictive(self, pars, likelihood, draws, self._seed(rand_seed))

    def fit(
        self,
        pars: Any = None,
        likelihood: Any = None,
        weights: Any = None,
        method: Any = None,
        rand_seed: int | None = None,
        devices: Any = None,
        **settings: Any,
    ) -> Fit:
        """Fit parameters to the sim's data. The sim is unchanged.

        | The sim runs as | The best point (the first is the default) | The posterior |
        |---|---|---|
        | An ODE | 'lbfgs', 'adam' or an optax optimiser | 'nuts', 'chees'; or roughly and sooner, 'laplace' |
        | `binomial`, `tau`, `gillespie` | 'if2', 'adam' or an optax optimiser | 'pmcmc' |
        | Agents, or with code | 'search' | 'abc' |

        'search' and 'abc' work under every solver.

        Args:
            pars: The model's parameters to fit: their names, or a dict of bounds or priors by name. By default, all
                that have bounds or a prior. Those of `likelihood` are fitted in any case.
            likelihood: A distribution such as `ss.poisson()`, whose mean is the model's value; or a dict of them by
                result, which leaves other series out. With none, here or in the model, the mean absolute error
                over the data's mean is minimised.
            weights: A factor for each series' part of the log-likelihood, by result.
            method: One of those in the table.
            rand_seed: The seed of the method's draws. By default, the sim's.
            devices: As in `ss.MultiSim`. By default a fit goes to a GPU only where it has enough work for one.
            **settings: The method's own, such as `chains`, `warmup` and `draws` for 'nuts', or `particles` for
                'if2'. The manual's pages on fitting list them all.

        Returns:
            The estimates and their diagnostics. A reason not to trust them is also given as a `FitWarning`.

        Examples:
            >>> data = dict(day=[7, 14, 21, 28], infection=[440, 1510, 2820, 2480])
            >>> fit = ss.Sim(ss.SIR(), data=data).fit(pars=dict(beta=[0, 2]), likelihood=ss.poisson())
            >>> round(float(fit.pars["beta"]), 2)
            0.31
        """
        return fit_sim(self, FitArguments(pars, likelihood, weights, method, self._seed(rand_seed), devices, settings))


def _at_start(model: Model) -> Environment | None:
    """The values at the start as they were declared, in NumPy where that will do, or None if any is traced."""
    if _holds_tracers(model):
        return None
    with jax.ensure_compile_time_eval():
        leaves = model.program.bind(*jax.device_get((model.pars, model.constants)))
        return at_start(model.program.stepped, with_declared_R0(model.program, leaves))


def _holds_tracers(tree: Any) -> bool:
    return any(map(is_traced, jax.tree.leaves(tree)))
