"""A run that Python steps, calling each module's code between the steps of the declared model."""

import contextlib
import copy
import dataclasses
import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import jax
import numpy as np

from ...errors import CapabilityError
from ...lowering.features.scripted_modules import scripted_factor
from ...lowering.pipeline import Lowered
from ...lowering.survey.modifier_targets import FACTORS
from ...lowering.transitions.force_of_infection import transmissibility
from ...lowering.transitions.variants import susceptibility
from ...lowering.user_functions.function_views import no_agents
from ...model.analyzers import Uids
from ...model.disease import DiseaseDeclaration
from ...model.distributions import Distribution
from ...model.expressions import ONE, Expr, Function
from ...model.modules import Analyzer, Code, Module, code_parameters
from ...model.parameters import Par
from ...model.user_code.current_run import RUN
from ...program.names import resolve
from ...program.program import Readout, parameters_read_by
from ...results.results import Results
from ...solvers.model import Model
from ...solvers.status import OK
from .. import layout
from .addressed_draws import addressed_uniforms, quantiles
from .agent_arrays import AgentArray, as_uids, by_uid
from .callback_values import supply
from .lent_memory import Memory
from .live_diseases import live_disease
from .live_networks import infection_hazards, supply_tie_factors
from .live_sim import LiveSim
from .module_values import OwnValues
from .numpy_values import Values
from .stepped_model import SteppedModel

# Why the results of a run that was edited give no R0.
EDITED = "code changed the run as it went"


class Run:
    """One run of a sim that has modules written as code.

    `pars` overrides the parameters of the modules written as code. `modules` holds the run's copy of each.
    """

    def __init__(self, lowered: Lowered, model: Model, key: np.ndarray, pars: Mapping[str, Any]) -> None:
        self.lowered, self.scenario, self.key = lowered, (scenario := lowered.scenario), key
        self.timeline, self._start = model.program.stepped.timeline.declared, model.program.stepped.timeline.start
        acts_in_burn_in = self.timeline.unrecorded and not all(isinstance(x, Analyzer) for x in scenario.code)
        self.stepped_model = SteppedModel(model, key, not self.lowered.host_callbacks, bool(acts_in_burn_in))
        self.memory, self.values = self.stepped_model.memory, Values(self)
        self.sim = LiveSim(self)
        # The module whose code is running, the draws made in this step, and agents taken out of a state by False.
        self.acting: Any = None
        self._turns = Counter[str]()
        self._functions: dict[int, tuple[Any, Any]] = {}
        self.leaving: list[tuple[AgentArray, np.ndarray]] = []
        self.is_edited = self._has_begun = False
        self._copy_modules(pars)

    def _copy_modules(self, pars: Mapping[str, Any]) -> None:
        scenario = self.scenario
        memo = scenario.snapshot.replacements(scenario.code)
        self.modules = {x.name: live_disease(self, x, i, memo) for i, x in enumerate(scenario.diseases)}
        for module in (each for each in scenario.code if each.name not in self.modules):
            if isinstance(module, Module):
                self.modules[module.name] = copy.deepcopy(module, memo)
            elif isinstance(module, DiseaseDeclaration) and not module.states:
                self.modules[module.name] = live_disease(self, module, None, memo)
            else:
                raise CapabilityError(
                    f"The strains of {module.name} have courses of their own, so put its code in an ss.Module."
                )
        self.code = sorted((self.modules[x.name] for x in scenario.code), key=lambda x: getattr(x, "order", 0))
        for name, value in pars.items():
            for module, own in code_parameters(tuple(self.code), name, self.model.pars):
                module._defined("pars")[own] = value
        self.own = {module.name: OwnValues(self, module) for module in self.code}
        for module in self.modules.values():
            vars(module)["sim"] = self.sim

    def __deepcopy__(self, _: Any) -> "Run":
        return self if self.is_finished else self.__reduce__()

    def __reduce__(self) -> NoReturn:
        """The kernel and the modules' views hold this run's memory, so a copy would write to it too."""
        raise CapabilityError(
            "A sim that is paused, or was run with code, cannot be copied or pickled with its people. To branch a "
            "paused run, sim.new().run(until=) gives the same run again. To keep a finished one, keep sim.results."
        )

    model = property(lambda self: self.stepped_model.model)
    step = property(lambda self: self.stepped_model.step)

    @property
    def ti(self) -> int:
        return self.step - self.timeline.unrecorded

    @property
    def t(self) -> float:
        return self.timeline.start + self.step * self.timeline.dt if self.step else self._start

    @property
    def dt(self) -> float:
        """The length of the next step. The first of a burn-in may be short."""
        return self.timeline.dt - (0.0 if self.step else self._start - self.timeline.start)

    @property
    def is_finished(self) -> bool:
        return self.step == self.timeline.steps

    def agents(self, what: str) -> Memory:
        if self.memory is None:
            raise CapabilityError(no_agents(what))
        return self.memory

    @contextlib.contextmanager
    def calling(self, what: str, module: Any = None) -> Iterator[None]:
        """A user's code runs within this. An error keeps its traceback, and gains where and when it was raised."""
        token, outer, self.acting = RUN.set(self), self.acting, module
        try:
            yield
            self.refuse_stateless()
            for own in self.own.values():
                own.take_back()
        except Exception as error:
            error.add_note(f"Raised by {what}, at time {self.timeline.label(self.t)}.")
            raise
        finally:
            RUN.reset(token)
            self.acting = outer

    def refuse_stateless(self) -> None:
        leaving, self.leaving = self.leaving, []
        for state, uids in (each for each in leaving if each[0][each[1]].any()):
            raise ValueError(
                f"Agent {uids[state[uids]][0]} was taken out of {state.name}, but put in no other state. Set the state "
                "that it goes to True."
            )

    def _call_each(self, hook: str, modules: list[Any]) -> None:
        for module in modules:
            with self.calling(f"{hook}() of the module {module.name}", module):
                getattr(module, hook)()

    def as_made(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of the user's, with the variables that it had when the sim was made."""
        if id(function) not in self._functions:
            self._functions[id(function)] = function, self.scenario.snapshot.as_made(function)
        return self._functions[id(function)][1]

    def call_function(self, function: Callable[..., Any], module: Any, **others: Any) -> Any:
        function = self.as_made(function)
        views = {"t": lambda: self.t, "sim": lambda: self.sim, "self": lambda: module or self.sim}
        views |= {"uids": lambda: self.agents("uids").living} | {
            name: functools.partial(others.get, name) for name in others
        }
        return function(**{name: views[name]() for name in inspect.signature(function).parameters if name in views})

    def _begin(self) -> None:
        self._has_begun = True
        if self.memory:
            self.stepped_model.settle(layout.MADE)
            for own in self.own.values():
                own.fill_new()
            supply(self, is_start=True)
            self.stepped_model.settle()
            self.stepped_model.note_start()
            self.values.refresh()
        self._call_each("init_post", self.code)
        self.stepped_model.note_start()
        self._observe()

    def _observe(self) -> None:
        if self.ti >= 0:
            for own in self.own.values():
                own.count_states()
            self._call_each("update_results", self.code)
            self._call_each("step", [module for module in self.code if isinstance(module, Analyzer)])

    def advance_to(self, step: int) -> None:
        if not self._has_begun:
            self._begin()
        self.refuse_stateless()
        while self.step < step:
            if not self.stepped_model.has_stopped:
                self._call_each("step", [module for module in self.code if not isinstance(module, Analyzer)])
                supply(self, is_start=False)
                supply_tie_factors(self)
            self.stepped_model.advance()
            self._turns.clear()
            self.values.refresh()
            for own in self.own.values():
                own.fill_new()
            self._observe()
            if self.is_finished:
                self._call_each("finalize", self.code)

    def results(self) -> Results:
        model, count = self.model, max(self.ti + 1, 0)
        arrays, readouts = (
            jax.tree.map(lambda rows: rows[:count], self.stepped_model.rows),
            list(model.program.readouts),
        )
        for module, own in self.own.items():
            for name, (kind, rows) in own.series.items():
                readouts.append(Readout(module, name, kind, (), ()))
                arrays[f"{module}.{name}"] = ((rows[:count],), ())
        hides_R0 = model.program.hides_R0 or EDITED * self.is_edited
        program = dataclasses.replace(model.program, readouts=tuple(readouts), hides_R0=hides_R0)
        t = model.program.timeline.points[:count]
        return Results(t, np.array(OK), arrays, model.pars, model.constants, program, self.stepped_model.records)  # type: ignore[arg-type]

    def begin_edit(self, what: str) -> None:
        if isinstance(self.acting, Analyzer):
            raise CapabilityError(f"An analyzer only reads. To {what}, make {self.acting.name} an ss.Intervention.")
        if self.is_finished:
            raise RuntimeError(f"The run has reached its stop, so it is too late to {what}.")

    def move(self, disease_index: int, uids: np.ndarray, state: int) -> None:
        """Send living agents to a state, or out of the sim."""
        memory, plan = self.agents("Moving agents"), self.model.program.agents
        if not plan.orders:
            raise CapabilityError("Agents can be moved from Python only in a sim with code. Add any ss.Module.")
        self.begin_edit("move agents")
        if len(uids):
            memory.order(disease_index, uids, state)
            self.stepped_model.settle()
            self.values.refresh()

    def set_parameter(self, name: str, value: Any) -> None:
        changed = self.model.with_pars({name: value})
        if not np.array_equal(changed.pars[name], self.model.pars[name]):
            self.begin_edit(f"set {name}")
            self._refuse_drawn_rate(name)
            self.stepped_model.change(pars=changed.pars)
            self.values.refresh(has_new_parameters=True)
            self.is_edited = True

    def _refuse_drawn_rate(self, name: str) -> None:
        """In compartments, and under a modifier, a new mean of an exponential stay holds at once for everyone."""
        lowered, plan = self.lowered, self.model.program.agents
        laws = [exit.dwell for exit in plan.exits if exit.dwell] if plan and self.step else []
        is_drawn = name in parameters_read_by(tuple(laws))
        means = (part for slot in lowered.memoryless for part in lowered.slots[slot].walk())
        if is_drawn and any(lowered.names.get(part) == name for part in means if isinstance(part, Par)):
            raise CapabilityError(
                f"Agents have already drawn their stays from {name}, so setting it would not reach them. Give that "
                "transition a rate instead of dur=, or change it with ss.modify."
            )

    def value_of(self, expr: Expr) -> Any:
        return self.values.of(expr, self._disease_index_of(self.acting))

    def _disease_index_of(self, module: Any) -> int:
        return self.scenario.disease_index_of(None if module is None else module.name)

    def current_value(self, module: Code, value: Any) -> Any:
        disease_index = self._disease_index_of(module)
        if not isinstance(value, str):
            return self.values.of(value, disease_index)
        if value in module._defined("pars"):
            return self.values.of(module._defined("pars")[value], disease_index)
        if value in FACTORS and self.scenario.diseases[disease_index].name == module.name:
            return self.values.by_state(disease_index, functools.partial(self._factor, value))
        names = {name: par for par, name in self.lowered.names.items()}
        own = f"{getattr(module, 'family', module.name)}.{value}"
        return self.values.of(names[own if own in names else resolve(value, names, "parameter")], disease_index)

    def _factor(self, role: str, compiler: Any) -> Any:
        state, written = compiler.standing, scripted_factor(self.scenario, compiler.disease_index, role)
        node = (
            susceptibility(compiler, state, True)
            if role == "rel_sus"
            else transmissibility(compiler, compiler.disease_index, state, ONE)
        )
        return node * written if self.memory and ("column", written.data) in self.memory.offsets else node

    def uniforms(self, what: Any, uids: np.ndarray) -> np.ndarray:
        """A distribution that a module holds draws under that name, so that its other draws do not move it."""
        held = {} if self.acting is None else vars(self.acting) | self.acting._defined("pars")
        own = next((name for name, each in held.items() if each is what), what if isinstance(what, str) else "")
        name = f"{getattr(self.acting, 'name', '')}.{own}"
        self._turns[name] += 1
        return addressed_uniforms(self.key, self.step, name, self._turns[name], np.atleast_1d(uids))

    def draws(self, distribution: Distribution, given: Any) -> np.ndarray:
        distribution.require_complete("something to draw from")
        is_count = isinstance(given, int | np.integer)
        uids = np.arange(given) if is_count else as_uids(self.agents("A draw for each agent"), given)
        args = [self._argument(arg, uids) for arg in distribution.args]
        return quantiles(distribution, args, self.uniforms(distribution, uids))

    def _argument(self, arg: Expr, uids: np.ndarray) -> Any:
        if isinstance(arg, Function):
            arg = self.call_function(arg.function, self.acting, uids=uids)
        value = self.value_of(arg)
        is_for_living = (
            self.memory
            and np.shape(value) == self.memory.living.shape != uids.shape
            and not isinstance(value, AgentArray)
        )
        return (
            by_uid(self.memory, value)[uids]
            if self.memory and (is_for_living or isinstance(value, AgentArray))
            else value
        )

    def picked(self, distribution: Distribution, given: Any) -> np.ndarray:
        uids = np.atleast_1d(as_uids(self.agents("filter()"), given))
        return uids[self.draws(distribution, uids)]

    def infect(self, beta: Any, susceptible: Any, infectious: Any, rel_sus: Any, rel_trans: Any) -> np.ndarray:
        memory = self.agents("infect()")
        sources, targets = (
            as_uids(memory, self.value_of(x) if isinstance(x, Expr) and not isinstance(x, Uids) else x)
            for x in (infectious, susceptible)
        )
        sending, targets = np.zeros(memory.made), targets[memory.is_alive[targets]]
        sending[sources] = by_uid(memory, self.value_of(rel_trans))[sources]
        hazards = (infection_hazards(self, beta, sending) * by_uid(memory, self.value_of(rel_sus)))[targets]
        if not (hazards >= 0).all():
            raise ValueError("rel_sus and rel_trans of infect() must be zero or more, and not NaN.")
        return targets[self.uniforms("infect", targets) < -np.expm1(-hazards)]
