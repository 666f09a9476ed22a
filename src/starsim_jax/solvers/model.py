"""`sim.model`: a whole simulation as a pytree, and as a pure function of its values."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from ..backend.arrays import Value, as_floats, is_traced, known_value
from ..backend.compiling import KeptJit
from ..backend.devices import on_cpu, refuse_fork
from ..backend.interrupts import stop_flag
from ..backend.native.shared import interruptibly
from ..backend.random_keys import key_words
from ..errors import SolverError, whole_number
from ..io.display import Card, Displayed, listed
from ..model.parameters import fitted_to, plain_value
from ..model.timeline import Timeline
from ..program.date_tables import date_tables, without_unread
from ..program.leaves import LAST_STEP, STOP_FLAG, ties_node
from ..program.names import FitOnlyName, resolve_parameter, short_names
from ..program.nodes import Environment
from ..program.program import Parameter, Program
from ..program.reproduction.next_generation import basic_reproduction_number, with_declared_R0
from ..program.reproduction.rescaling import refuse_undone
from ..results.overview import groups, has_numbers, span
from ..results.results import Results
from .abm import enlarged
from .base import Solver
from .gillespie import with_current_limits
from .gradient_guards import guarded
from .run_state import (
    RunState,
    advance_state,
    differentiable,
    initial_state,
    state_layout,
    take_steps,
    with_lasting_agents,
)
from .solver_notes import explain
from .status import OK


class Model(eqx.Module, Displayed):
    """A simulation as a JAX pytree and a pure function: what `sim.model` is. `jit`, `vmap` and `grad` apply.

    Attributes:
        pars: The parameters, by full name.
        constants: The model's other numbers, such as the sizes of groups and the weights of a neural network.

    Examples:
        >>> import jax
        >>> model = ss.Sim(ss.SIR()).model
        >>> slope = jax.grad(lambda beta: model.R0({"beta": beta}))(0.3)
        >>> round(float(slope), 2)
        10.0
    """

    pars: dict[str, Array]
    constants: tuple[Array, ...]
    program: Program = eqx.field(static=True)
    solver: Solver = eqx.field(static=True)
    # For a stochastic run that is given no key.
    seed: int = eqx.field(static=True, default=0)
    # The static networks of a model of agents.
    ties: tuple[Any, ...] = ()
    # The outcomes that are expected values under a gradient, even where the draws are scored.
    undrawn: frozenset[int] = eqx.field(static=True, default=frozenset())
    # The inner step after which an ODE's whole run stands still, if not its last. Its later results mean nothing.
    last_step: Array | None = None

    # By identity, so that `jax.jit(model)` works.
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"Model({self._title}: {listed(list(short_names(self.pars).values()))})"

    @property
    def _title(self) -> str:
        return f"{listed([disease.name for disease in self.program.diseases])}, by {self.solver}"

    def _card(self) -> Card:
        timeline, units = self.program.timeline, {each.name: each.unit for each in self.program.parameters}
        rows = {
            name: {"value": np.asarray(value) if has_numbers(value) else "not known", "unit": str(units[name] or "")}
            for name, value in self.pars.items()
        }
        facts = [span(timeline, timeline.start, timeline.stop), groups(self.program)]
        return Card(f"Model of {self._title}", facts, rows)

    def __call__(self, pars: Mapping[str, Any] | None = None, key: Value = None) -> Results:
        """Run the model from `start` to `stop`.

        Args:
            pars: Values by name, in place of the model's own.
            key: For a stochastic model, a JAX key or a whole number. By default, the sim's `rand_seed`.

        Returns:
            The results. A run that fails does not raise, but has `ok` false and NaN for every value.

        Examples:
            >>> model = ss.Sim(ss.SIR()).model
            >>> round(float(model({"beta": 0.2})["I"].values.max()), -2)
            1600.0
        """
        model = self if pars is None else self.with_pars(pars)
        return model.stoppable(None, key, None if self.solver.is_random else stop_flag())

    def stoppable(self, pars: Mapping[str, Any] | None, key: Value, flag: Value) -> Results:
        """The same, with a flag from `stop_flag()` or None, by which Ctrl-C ends an ODE's run. `R0=` holds."""
        model, program, solver = self if pars is None else self.at_same_R0(pars), self.program, self.solver
        if solver.is_random:
            key, solver = key_words(self.seed if key is None else key), with_current_limits(solver)
            model = guarded(model, key)
            with on_cpu(solver.is_native):
                results = interruptibly(_run_parts, program, solver, model.pars, model.constants, model.ties, key)
        else:
            arguments = program, solver, model.pars, model.constants, model.ties, None, flag, model.last_step
            results = _run_parts(*arguments) if flag is None else interruptibly(_run_parts, *arguments)
        # These need not pass through the call. Equinox's constructor would add a twentieth to a small run of agents.
        t = _points(program.timeline, jax.dtypes.canonicalize_dtype(float))
        vars(results).update(t=t, pars=model.pars, constants=model.constants)
        return results

    def seeded(self, key: Value) -> tuple[Model, Value]:
        """The model without its seed, so that a new one compiles nothing, and the words of the key that a run uses."""
        if not self.solver.is_random:
            return self, None
        model = dataclasses.replace(self, seed=0, solver=with_current_limits(self.solver))
        return model, key_words(self.seed if key is None else key)

    def with_pars(self, pars: Mapping[str, Any] | None) -> Model:
        """A copy of the model with other values. It needs no new compiling.

        Args:
            pars: Values by name: 'beta', or 'sir.beta' where two modules have one.

        Returns:
            The copy. This model is unchanged.

        Examples:
            >>> model = ss.Sim(ss.SIR()).model
            >>> float(model.with_pars({"beta": 0.5}).pars["sir.beta"])
            0.5
        """
        return dataclasses.replace(self, pars=self.pars | self._by_full_name(pars)) if pars else self

    def at_same_R0(self, pars: Mapping[str, Any] | None) -> Model:
        """As `with_pars`, for values at which any `R0=` is meant to hold, such as a fit's."""
        values = by_full_name(pars, self.program.parameters, resolve_parameter)
        return dataclasses.replace(self, pars=self.pars | values) if values else self

    def _by_full_name(self, pars: Mapping[str, Any] | None) -> dict[str, Value]:
        values = by_full_name(pars, self.program.parameters, resolve_parameter)
        refuse_undone(self.program, self.pars, self.constants, values)
        return values

    def init(self, pars: Mapping[str, Any] | None = None, key: Value = None) -> RunState:
        """The state of a run at `start`, to be taken on in pieces by `advance`.

        Args:
            pars: Values by name. They stay with the state, and stand in for the model's.
            key: For a stochastic model, a JAX key or a whole number. By default, the sim's `rand_seed`.

        Returns:
            The state, which is a pytree.

        Examples:
            >>> model = ss.Sim(ss.SIR()).model
            >>> state = model.init({"dur_inf": 8})
        """
        model, key = self.seeded(key)
        with on_cpu(self.solver.is_native):
            return _init_jitted(model, self._by_full_name(pars), key)

    def advance(self, state: RunState, steps: int = 1) -> tuple[RunState, Results]:
        """Take a run on by some steps.

        Args:
            state: What `init` or an earlier `advance` returned.
            steps: The number of steps of `dt`.

        Returns:
            The later state, and the results at the end of each of those steps.

        Examples:
            >>> model = ss.Sim(ss.SIR()).model
            >>> state, results = model.advance(model.init(), 3)
            >>> results.t.tolist()
            [1.0, 2.0, 3.0]
        """
        refuse_fork()
        steps = whole_number(steps, "steps")
        if state.made_for != state_layout(self):
            raise ValueError("This state is from the init() of another model. Only the values of the two may differ.")
        if not self.solver.is_random:
            return advance_state(self, state, steps)
        model = guarded(*dataclasses.replace(self, pars=self.pars | state.pars).seeded(state.solver.own.key))
        with on_cpu(self.solver.is_native):
            after, results = interruptibly(advance_state, model, dataclasses.replace(state, pars={}), steps)
        return dataclasses.replace(after, pars=state.pars), results

    def R0(self, pars: Mapping[str, Any] | None = None, disease: str | None = None) -> Array:
        """The basic reproduction number, from the next-generation matrix. It has a gradient.

        Args:
            pars: Values by name, in place of the model's own.
            disease: The name of the disease, if there are several.

        Returns:
            R0, or NaN where it is not defined.

        Examples:
            >>> round(float(ss.Sim(ss.SIR(beta=0.3, dur_inf=10)).model.R0()), 2)
            3.0
        """
        refuse_fork()
        return _R0(self.program.disease_named(disease), self if pars is None else self.with_pars(pars))

    def problem(self, status: int) -> str:
        """Why a run is not `ok`.

        Args:
            status: The `status` of its results.

        Returns:
            The reason, in words.

        Examples:
            >>> model = ss.Sim(ss.SIR()).model
            >>> model.problem(int(model({"beta": -1}).status))
            'The rate of sir.infection is out of range. It must be a finite number, zero or more.'
        """
        if status >= 0:
            return self.program.checks[status].message("out of range")
        return explain(status, self.solver, self.program.stepped)

    def env(self, overrides: Mapping[str, Value] | None = None) -> Environment:
        """The values of the program's leaves."""
        return self.known_from(self.program.bind({**self.pars, **(overrides or {})}, self.constants))

    def known_from(self, leaves: Environment) -> Environment:
        env = self.solver.adjusted(self.program.stepped, with_declared_R0(self.program, leaves))
        return env | {ties_node(index): ties for index, ties in enumerate(self.ties)}

    def with_more_capacity(self, status: Value) -> Model | None:
        """A copy with more capacity, if these runs failed for want of it; and otherwise None."""
        known = known_value(status)
        for each in () if known is None else np.unique(known[known < OK])[::-1]:
            if solver := enlarged(self.solver, self.program.stepped, int(each)):
                return dataclasses.replace(self, solver=solver)
        return None

    def raise_unless_ok(self, status: Value) -> None:
        """Raise for the first of these statuses that is a failure, unless they are traced."""
        known = known_value(status)
        for failure in () if known is None else known[known != OK][:1]:
            raise SolverError(self.problem(int(failure)))


def by_full_name(
    pars: Mapping[str, Any] | None, parameters: Iterable[Parameter], find: Callable[[str, Iterable[str]], str]
) -> dict[str, Value]:
    """Values as a user gives them, in their parameters' units and shapes. `find` gives the full name for a name."""
    if pars is not None and not isinstance(pars, Mapping):
        raise TypeError(f"Give parameters as a dict by name, such as {{'beta': 0.3}}, not {type(pars).__name__}.")
    env, values = {parameter.name: parameter for parameter in parameters}, {}
    for name, given in (pars or {}).items():
        if isinstance(name, FitOnlyName) and name not in env:
            continue
        parameter = env[find(name, env)]
        if parameter.name in values:
            raise ValueError(f"{parameter.name} is given twice, under two names.")
        # A tracer, such as a fit's or a sweep's value, is a plain number in its parameter's unit, and no declaration.
        value = as_floats(given) if is_traced(given) else plain_value(given, parameter.unit, name)
        values[parameter.name] = fitted_to(parameter.shape, value, name)
    return values


def run_size(model: Model, names: Container[str] | None = None) -> int:
    """About how many numbers the results of one run hold, or those with some full names."""
    program = model.program
    readouts = (each for each in program.readouts if names is None or each.full_name in names)
    groups = [math.prod(len(program.dimensions[axis]) for axis in each.axes) * len(each.parts) for each in readouts]
    return (program.timeline.steps + 1) * (sum(groups) + 1) + sum(
        map(np.size, jax.tree.leaves((model.pars, model.constants)))
    )


def as_leaf(value: Value) -> Array:
    """A value as a JAX array. It stays concrete even inside a transformed function."""
    if is_traced(value):
        return value
    with jax.ensure_compile_time_eval():
        return jax.device_put(np.asarray(value))


@functools.partial(KeptJit, statics=1)
def _R0(index: int, model: Model) -> Array:
    return basic_reproduction_number(model.program, index, model.env())


@jax.jit
def _init_jitted(model: Model, pars: dict[str, Value], key: Value) -> RunState:
    state = initial_state(model, pars, model.env(pars), key)
    state = dataclasses.replace(state, solver=with_lasting_agents(model, state.solver))
    if burn_in := model.program.stepped.timeline.declared.unrecorded:
        return advance_state(model, dataclasses.replace(state, step=state.step - burn_in), burn_in)[0]
    return state


def _run(model: Model, key: Value, flag: Value = None, dates: tuple[Value, ...] = ()) -> tuple[Results, Value]:
    def run(inputs: tuple[Model, Value, Value, Any], forward: bool, is_pathwise: bool) -> tuple[Results, Value]:
        model, key, flag, dates = inputs
        env, steps = model.env(), model.program.stepped.timeline.declared.steps
        env |= {node: x for node, x in ((STOP_FLAG, flag), (LAST_STEP, model.last_step)) if x is not None}
        env |= dict(zip(date_tables(model.program), dates, strict=True)) if dates else {}
        return take_steps(model, env, initial_state(model, {}, env, key, is_pathwise), 0, steps, forward, is_pathwise)[
            1:
        ]

    return differentiable(model, run, (model, key, flag, dates))


def run_up_to(model: Model, last_step: Value, dates: tuple[Value, ...] = ()) -> Results:
    """Within a trace, an ODE's run to a `last_step`, or None. `dates` are the values of its `date_tables`, or none."""
    constants = without_unread(model.program, model.constants) if dates else model.constants
    return _run(dataclasses.replace(model, constants=constants, last_step=last_step), None, None, dates)[0]


@functools.partial(KeptJit, statics=2)
def _run_parts(
    program: Program,
    solver: Solver,
    pars: Any,
    constants: Any,
    ties: Any,
    key: Value,
    flag: Value = None,
    last_step: Value = None,
) -> Any:
    """A whole run, as a function of the model's parts, without the results that the caller already has.

    Without the seed, a new one compiles nothing. Each array in or out adds to the time that a short run takes.
    """
    results = _run(Model(pars, constants, program, solver, 0, ties, last_step=last_step), key, flag)[0]
    return dataclasses.replace(results, t=None, pars={}, constants=())  # type: ignore[arg-type]


@functools.lru_cache(maxsize=64)
def _points(timeline: Timeline, dtype: Any) -> Array:
    return as_leaf(timeline.points.astype(dtype))


@jax.jit
def scored_runs(model: Model, keys: Value) -> tuple[Results, Value]:
    """A run for each key, and the log chance of each step's draws, for a solver that is scoring them."""
    return jax.vmap(_run, (None, 0))(model, keys)
