"""Everything that a run gives back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..agents.layout import TRANSMISSIONS
from ..backend.arrays import Value, namespace
from ..backend.compiling import KeptJit
from ..errors import CapabilityError, SolverError, unknown
from ..io.csv_frames import guarded_frame
from ..io.display import Card, Displayed, listed
from ..io.exporting import ToCsv, results_dataset
from ..program.leaves import count_node, slot_node
from ..program.names import is_among, resolve, short_names
from ..program.nodes import Environment, Node, operation, static
from ..program.program import Program
from ..program.reproduction.next_generation import matrix_size, next_generation, with_declared_R0
from ..program.time_leaves import at_times
from ..solvers.between_steps.renewal_start import renewals
from ..solvers.status import OK
from . import overview
from .growth import growth_rate
from .infection_log import InfectionLog
from .series import Series

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

# Each disease's series that are worked out when they are asked for.
ON_REQUEST = ("Rt", "growth_rate")


class Results(eqx.Module, Displayed, ToCsv):
    """The time series of a run: one for each state, transition, outcome and derived result. It is a JAX pytree.

    `results.sir.I`, `results['sir.I']` and `results['I']` are the same `ss.Series`. A state is read at each time in
    `t`, and a flow is the total over the step that ends there. The results of many runs have a leading axis of runs.

    Attributes:
        t: The time points.
        status: Why a run is not `ok`, as a number that `model.problem` puts in words.
        pars: The values that it was run at, by full name.

    Examples:
        >>> results = ss.Sim(ss.SIR()).run().results
        >>> round(float(results.sir.I.values[0]))
        100
    """

    t: Float[Array, "*runs time"]
    status: Int[Array, "*runs"]
    arrays: dict[str, Any]
    pars: dict[str, Array]
    constants: tuple[Array, ...]
    program: Program = eqx.field(static=True)
    records: dict[str, Array] = eqx.field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Results({overview.extent(self.t, self.program.timeline)}: {listed(self.keys())})"

    def _card(self) -> Card:
        return self.overview_card("Results")

    def overview_card(self, title: str, facts: Iterable[str] = (), names: Iterable[str] | None = None) -> Card:
        """How these results, or those with the full `names`, are shown in a notebook."""
        short = short_names(self.keys() if names is None else names)
        facts = [*facts, overview.extent(self.t, self.program.timeline), overview.groups(self.program)]
        if not overview.has_numbers(self):
            return Card(title, [*facts, listed(list(short.values())), overview.NO_VALUES])
        results = jax.device_get(self)
        if not results.ok.any():
            return Card(title, facts, warnings=["Every value is NaN, as no run is ok. model.problem(status) says why."])
        facts.append(overview.medians_note(self.t, int((~results.ok).sum())))
        return Card(title, facts, {name: overview.figures(results[full])[""] for full, name in short.items()})

    @property
    def ok(self) -> Bool[Array, "*runs"]:
        """Whether the run can be trusted. If not, every value is NaN."""
        return self.status == OK

    @property
    def dates(self) -> np.ndarray:
        """The time points as dates, for a sim whose `start` is one."""
        if self.program.timeline.origin is None:
            raise ValueError("The results have no dates, since the sim's start is a number. Use results.t.")
        return self.program.timeline.dates(self.t)

    def _record(self, name: str, remedy: str) -> Array:
        if name not in self.records:
            raise ValueError(f"These results have no {name.replace('_', ' ')}. {remedy}, and keep= to include it.")
        if not np.all(self.ok):
            raise SolverError(f"A run failed, so its {name.replace('_', ' ')} is not whole. See results.ok.")
        return self.records[name]

    @property
    def infection_log(self) -> InfectionLog:
        """Who infected whom, with agents by id. `sim.infection_log` has the names that a network gave them."""
        rows = self._record("infection_log", "They need analyzers='infection_log'")
        return InfectionLog(rows, self._unfinished(rows), self.program.stepped)

    def _unfinished(self, rows: Array) -> Array | np.ndarray:
        """A file of an earlier release does not say who was infected at the stop, but only whether anyone was."""
        if "unfinished" in self.records:
            return self.records["unfinished"]
        names = [f"{x.name}.{x.states[state]}" for x in self.program.diseases for state in x.infected]
        is_over = all(name in self.arrays and not np.any(self[name].values[..., -1]) for name in names)
        return np.full(rows.shape[:-1], not is_over)

    def modes(self, disease: str | None = None) -> np.ndarray:
        """How each step of a run of agents drew its infections: from the infectious, or from the susceptible.

        Args:
            disease: The name of the disease, if there are several.

        Returns:
            For each step, 'push' or 'pull'; or '' if no static network spreads the disease.

        Examples:
            >>> solver = ss.solvers.abm(step="wholestep", transmission="push")
            >>> sim = ss.Sim(ss.SIR(beta=0.03), ss.StaticNet(n_contacts=10), n_agents=1000, solver=solver).run()
            >>> str(sim.results.modes()[1])
            'push'
        """
        index = self.program.disease_named(disease)
        return np.array(["", *TRANSMISSIONS[1:]])[np.asarray(self._record("modes", "They need agents"))[..., index]]

    def keys(self) -> list[str]:
        """The names of the series.

        Returns:
            Each full name. Each disease's `Rt` and `growth_rate` are left out, as they are worked out on request.

        Examples:
            >>> ss.Sim(ss.SIR()).run().results.keys()
            ['sir.S', 'sir.I', 'sir.R', 'sir.infection', 'sir.recovery']
        """
        return [readout.full_name for readout in self.program.readouts if readout.full_name in self.arrays]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, name: str) -> Series:
        program = self.program
        diseases = [disease.name for disease in program.diseases]
        if name and any(name == readout.module for readout in program.readouts):
            return DiseaseResults(self, name)  # type: ignore[return-value]
        readouts = {readout.full_name: readout for readout in program.readouts}
        # A user's own result keeps the name growth_rate.
        requested = ON_REQUEST[:1] if is_among(name, readouts) else ON_REQUEST
        name = resolve(
            name, [*readouts, *(f"{x}.{y}" for x in diseases for y in requested)], "result", UnknownResultError
        )
        if name not in readouts and name.endswith(".growth_rate"):
            return self._growth_rate(name)
        needed = [name] if name in readouts else [f"{x.name}.{state}" for x in program.diseases for state in x.states]
        if missing := [each for each in needed if each not in self.arrays]:
            raise UnknownResultError(f"{name} is not available, since keep= left out {', '.join(missing)}.")
        if name not in readouts:
            parts, factors = _Rt(diseases.index(name.partition(".")[0]), self)
            places = tuple(dimension for dimension in program.dimensions if dimension.is_place)
            formula = _mean_over_places(len(places[0])) if places else None
            return Series(self.t, parts, factors, name, "value", program.timeline, places, formula)
        readout = readouts[name]
        dimensions = tuple(program.dimensions[axis] for axis in readout.axes)
        parts, factors = self.arrays[name]
        return Series(
            self.t, parts, factors, name, readout.kind, program.timeline, dimensions, readout.formula, readout.levels
        )

    def _growth_rate(self, name: str) -> Series:
        index, stepped = self.program.disease_named(name.partition(".")[0]), self.program.stepped
        disease, conveyor = self.program.diseases[index], renewals(stepped).get(index)
        if not (states := sorted(disease.infected - disease.environmental)):
            raise UnknownResultError(f"{name} is that of the number infected, but {disease.name} infects no people.")
        period = conveyor.steps * stepped.timeline.dt if conveyor else 0.0
        return growth_rate(name, [self[f"{disease.name}.{disease.states[state]}"] for state in states], period)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self.__dataclass_fields__:
            raise AttributeError(name)
        try:
            return self[name]
        except UnknownResultError as error:
            raise AttributeError(str(error)) from None

    def to_df(self, by: str | list[str] | None = None) -> pd.DataFrame:
        """The results as a data frame.

        Args:
            by: A dimension, or a list of them, whose levels get rows of their own. Other dimensions are summed.

        Returns:
            A row for each run, time and level, and a column for each series that has those dimensions.

        Examples:
            >>> results = ss.Sim(ss.SIR(), stratify=dict(age={0: 2000, 15: 8000})).run().results
            >>> len(results.to_df(by="age"))
            202
        """
        import pandas as pd

        by = [by] if isinstance(by, str) else list(by or ())
        dimensions = {dimension.name: dimension for dimension in self.program.dimensions}
        for name in set(by) - set(dimensions):
            raise ValueError(unknown("dimension", name, dimensions))
        t = np.asarray(self.t)
        axes: dict[str, Any] = {"run": range(t.size // t.shape[-1])} if t.ndim > 1 else {}
        axes |= {"t": t.reshape(-1, t.shape[-1])[0], **{name: dimensions[name].levels for name in by}}
        frame = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
        if self.program.timeline.origin:
            frame.insert(list(axes).index("t"), "date", self.program.timeline.dates(frame["t"]))
        for full, short in short_names(self.keys()).items():
            series = self[full]
            if set(by) <= {dimension.name for dimension in series.dimensions}:
                # A transfer, say, may have the name of the dimension that it moves people along.
                title = next(each for each in (short, full, f"{full} (result)") if each not in frame)
                frame[title] = np.asarray(series.by(*by)).ravel()
        if len(frame.columns) == len(axes) + bool(self.program.timeline.origin):
            raise ValueError(
                f"No result is by {' and '.join(by)}. Scenarios' differences are so only if their levels match."
            )
        return guarded_frame(frame)

    def to_xarray(self) -> xr.Dataset:
        """The results as an xarray dataset.

        Returns:
            Each series by run, time and its own dimensions.

        Examples:
            >>> results = ss.Sim(ss.SIR(), stratify=dict(age={0: 2000, 15: 8000})).run().results
            >>> results.to_xarray()["I"].dims
            ('t', 'age')
        """
        return results_dataset(self)


class UnknownResultError(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class DiseaseResults(Displayed):
    """The series of one disease or intervention, by attribute or by key."""

    def __init__(self, results: Results, name: str) -> None:
        self._results, self._name = results, name

    def __repr__(self) -> str:
        return f"Results of {self._name}: {', '.join(self.keys())}"

    def _card(self) -> Card:
        return self._results.overview_card(f"Results of {self._name}", names=[f"{self._name}.{x}" for x in self.keys()])

    def __dir__(self) -> list[str]:
        return list(dict.fromkeys([*self.keys(), *ON_REQUEST]))

    def keys(self) -> list[str]:
        names = (name.partition(".") for name in self._results)
        return [name for module, _, name in names if module == self._name]

    def __getitem__(self, name: str) -> Series:
        if name not in ON_REQUEST and all(
            (x.module, x.name) != (self._name, name) for x in self._results.program.readouts
        ):
            raise UnknownResultError(unknown(f"result of {self._name}:", name, dir(self)))
        return self._results[f"{self._name}.{name}"]

    def __getattr__(self, name: str) -> Series:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except UnknownResultError as error:
            raise AttributeError(str(error)) from None


def standing_columns(program: Program, arrays: dict[str, Any]) -> Environment:
    """The counts and the switches at each time in some results. Along a dimension that is not shown, all are first."""
    columns, axes = {}, {each.full_name: each.axes for each in program.readouts}

    def in_groups(name: str) -> Value:
        shape = (len(x) if axis in axes[name] else 1 for axis, x in enumerate(program.dimensions))
        return arrays[name][0][0].reshape((-1, *shape))

    for each, disease in enumerate(program.diseases):
        for state, name in enumerate(disease.states):
            counts = in_groups(f"{disease.name}.{name}")
            padding = [(0, whole - part) for whole, part in zip(disease.shape, counts.shape[1:], strict=True)]
            columns[count_node(each, state, disease.shape)] = namespace(counts).pad(counts, [(0, 0), *padding])
    for switch in program.switches:
        module, owner = switch.node.data
        columns[switch.node] = in_groups(f"{module}.{owner}{'_' * bool(owner)}active").reshape((-1, *switch.node.shape))
    return columns


def _mean_over_places(count: int) -> Node:
    """Rt of some of `count` places. With nobody infected, it is their plain mean or, for all, the eigenvalue."""
    weighted, infected, summed, places = map(slot_node, range(4))
    unweighted = operation("where", operation("at_least", places, static(count - 0.5)), slot_node(-1), summed / places)
    return operation("where", infected, weighted.share_of(infected), unweighted)


@functools.partial(KeptJit, statics=1)
def _Rt(index: int, results: Results) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
    """The parts and the factors of the series."""
    if results.t.ndim > 1:
        return jax.lax.map(lambda run: _Rt(index, run), results)
    program = results.program
    if program.hides_Rt and not program.hides_R0:
        raise CapabilityError(
            f"Rt cannot be worked out, since {program.hides_Rt}. Count whom each case infects, with the infection "
            "log of agents; or deliver on an event with no wait, under a solver with its default steps."
        )
    if any(flow.disease_index == index and flow.infects and flow.block is not None for flow in program.flows):
        raise CapabilityError(
            "Rt needs the number susceptible in each branch, which results do not keep. Declare the branches of "
            "the susceptible state as states, or as a dimension."
        )
    env = with_declared_R0(program, program.bind(results.pars, results.constants))
    columns = at_times(program, env, results.t) | standing_columns(program, results.arrays)

    disease = program.diseases[index]
    axis = next((axis for axis, dimension in enumerate(program.dimensions) if dimension.is_place), None)

    def eigenvalue(row: list[Value]) -> Value:
        return next_generation(program, index, env | dict(zip(columns, row, strict=True))).eigenvalue()

    def by_place(row: list[Value]) -> tuple[Value, ...]:
        assert axis is not None
        now = env | dict(zip(columns, row, strict=True))
        generation = next_generation(program, index, dict(now))
        cases = (now[count_node(index, state, disease.shape)] for state in disease.infected - disease.environmental)
        infected = jnp.moveaxis(sum(cases, jnp.zeros(disease.shape)), axis, 0).reshape(disease.shape[axis], -1).sum(1)
        # Squared, a count below this would underflow in a gradient.
        infected = jnp.where(infected > jnp.finfo(infected.dtype).tiny ** 0.5, infected, 0.0)
        numbers = generation.by_place(disease.shape, axis)
        return infected * numbers, infected, numbers, jnp.ones_like(numbers)

    def at_each_time(function: Callable[[list[Value]], Any]) -> Any:
        # Enough times at once to be quick, and few enough that their matrices stay within about 100 MB.
        if 3_000_000 // max(matrix_size(disease), 1) ** 2 >= len(results.t):
            return jax.vmap(function)(list(columns.values()))
        return jax.lax.map(function, list(map(jnp.asarray, columns.values())))

    if axis is None:
        return (at_each_time(eigenvalue),), ()
    parts = at_each_time(by_place)
    # The eigenvalue over all places is most of the work, and is read only at times when nobody is infected.
    is_read = (parts[1].sum(1) == 0).any()
    return parts, (jax.lax.cond(is_read, lambda: at_each_time(eigenvalue), lambda: jnp.zeros_like(parts[1][:, 0])),)
