"""What a user's function sees as `sim`, `self` and `t`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ...errors import unknown
from ...model.conditions import InState, Personal, as_condition
from ...model.dimensions import sex_of
from ...model.expressions import IS_IN_FUNCTION, Expr, as_expr
from ...model.transitions import Count, State, States
from ...model.user_code.current_run import NeedsRunError
from ...program.names import short_names
from ..context import Context
from ..expressions.compiler import Population
from ..expressions.history_nodes import exact_age
from ..expressions.time_nodes import Time
from ..survey.slots import Slot

ARGUMENTS = ("sim", "self", "t", "uids")
Reader = Callable[[Hashable], Any]


def no_such_people(name: str) -> str:
    """The words for asking a compartmental run for what only agents have."""
    if name in ("alive", "uids", "request_death"):
        return (
            f"people.{name} was asked for, but a compartmental run has no agents.\n     Use people.n for the number "
            'alive, or run with solver="abm".'
        )
    return (
        f"people.{name} was asked for, but it is a per-agent attribute and not a stratification, so it does not exist "
        f'in a compartmental run.\n     Stratify by it (e.g. sim.stratify({name}=[...])), or run with solver="abm".'
    )


def no_agents(what: str) -> str:
    return (
        f"{what} was asked for, but a compartmental run has no agents.\n     Use a count, such as I.n; or run with "
        'solver="abm", or set compartmental = False on the module.'
    )


class _Namespace:
    def __init__(
        self, kind: str, members: Mapping[str, Callable[[], Any]], others: Callable[[str], Any] | None = None
    ) -> None:
        self._kind, self._members, self._others = kind, members, others

    def __getitem__(self, name: str) -> Any:
        if name in self._members:
            return self._members[name]()
        if self._kind == "people":
            raise NeedsRunError(no_such_people(name))
        if self._others and (found := self._others(name)) is not None:
            return found
        raise AttributeError(unknown(self._kind, name, self._members))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


class _StatesView(States):
    """States, each with the name of its disease, whose counts are numbers. Bare, they are still an expression."""

    def __init__(self, owned: tuple[tuple[str, State], ...], read: Reader, view: View) -> None:
        self.members = tuple(dict.fromkeys(state for _, state in owned))
        self.owned, self._read, self._view = owned, read, view

    def __or__(self, other: Any) -> Any:
        if not isinstance(other, States):
            return super().__or__(other)
        owned = other.owned if isinstance(other, _StatesView) else tuple(map(self._with_owner, other.members))
        return _StatesView(tuple(dict.fromkeys(self.owned + owned)), self._read, self._view)

    def _with_owner(self, state: State) -> tuple[str, State]:
        states, first = self._view.states, self.owned[0][0]
        return next((name for name in (first, *states) if state in states[name]), first), state

    @property
    def condition_of_states(self) -> Any:
        owners = dict.fromkeys(owner for owner, _ in self.owned)
        return as_condition([InState(tuple(x for y, x in self.owned if y == owner), owner) for owner in owners])

    def __getattribute__(self, name: str) -> Any:
        if name in ("n", "frac", "total"):
            return sum(self._read((owner, state.name, name)) for owner, state in self.owned)
        if name == "uids":
            raise NeedsRunError(no_agents(f"{self.members[0].name}.uids"))
        if name in ("time_in", "time", "progress"):
            if len({owner for owner, _ in self.owned}) > 1:
                raise ValueError("A clock must be of states in one disease.")
            self._view.has_read_clock = True
        return super().__getattribute__(name)


class View:
    """Calls the function in one slot. `inputs` is everything that it could read."""

    def __init__(self, function: Callable[..., Any], context: Context, slot: Slot) -> None:
        self.declared_function, self._snapshot, self.slot = function, context.scenario.snapshot, slot
        self.function, self.timeline = context.scenario.snapshot.as_made(function), context.timeline
        self.arguments = arguments_of(function, slot)
        self.families = {disease.name: disease.family for disease in context.scenario.diseases}
        self.states = {disease.name: disease.states for disease in context.scenario.diseases}
        groups = context.groups
        self.coordinates = {
            dimension.name: dimension.coordinates.reshape(groups.shape([axis]))
            for axis, dimension in enumerate(groups.dimensions)
            if axis not in groups.hidden
        }
        scenario = context.scenario
        if scenario.people is not None and scenario.as_agents:
            # Each agent has an age of its own.
            self.coordinates.pop("age", None)
        self.code, self.networks = {x.name: x for x in scenario.code}, [x.name for x in scenario.networks]
        self._keep_ages = partial(exact_age, context) if scenario.as_agents else None
        self.has_read_clock = self.modules_as_declared = False
        self._renewed_in = -1.0
        self.declared = {disease.name: disease for disease in scenario.diseases}
        self.parameters = list(context.names.values())
        self.inputs: dict[Hashable, Expr] = {"t": Time()}
        if set(self.arguments) - {"t"}:
            self.inputs["n"] = Population()
            self.inputs |= {("par", name): par for par, name in context.names.items()}
            for module, states in self.states.items():
                # A state that two diseases share is read from the function's own.
                shared = set() if module == slot.module else set(self.states.get(slot.module, ()))
                for state in (state for state in states if state not in shared):
                    self.inputs |= {
                        (module, state.name, kind): Count((state,), kind, module)
                        for kind in ("n", "total", "frac")[: 2 + state.people]
                    }

    @property
    def identity(self) -> Hashable:
        """The same for two views only if their functions read the same values."""
        return id(self.declared_function), self._snapshot.holder(self.declared_function)

    def renew(self, time: float | None = None) -> None:
        """Before a call during a run, by when the user may have changed the function's variables.

        That compares all that it reads, so it is left out inside a step that was already begun: no run starts there.
        """
        step, phase = divmod(0.0 if time is None else (time - self.timeline.start) / self.timeline.dt, 1)
        if step == self._renewed_in and 1e-3 < phase < 1 - 1e-3:
            return
        self._renewed_in = step
        self.function = self._snapshot.as_made(self.declared_function)

    def __call__(self, values: Mapping[Hashable, Any]) -> Any:
        def read(key: Hashable) -> Any:
            if key not in values:
                raise ValueError(f"The function in the {self.slot} reads a state that two diseases share: {key}.")
            return values[key]

        views = {"t": lambda: read("t"), "sim": lambda: self._sim(read), "self": lambda: self._module(read)}
        token = IS_IN_FUNCTION.set(True)
        try:
            return self.function(**{name: views[name]() for name in self.arguments})
        except NeedsRunError:
            raise
        except Exception as error:
            error.add_note(f"Raised by the function in the {self.slot}.")
            raise
        finally:
            IS_IN_FUNCTION.reset(token)

    def expression(self, values: Mapping[Hashable, Any]) -> Expr:
        if (result := self(values)) is None:
            raise ValueError(f"The function in the {self.slot} returned nothing.")
        self._refuse_shared_states(expr := as_expr(result))
        return expr

    def _refuse_shared_states(self, result: Expr) -> None:
        """Bare in a rate or a result, a state is the reader's own if it has one such, whichever disease was named."""
        own = self.states.get(self.slot.module, ()) if self.slot.role in ("rate", "value") else ()
        for owner, state in (x for part in result.walk() if isinstance(part, _StatesView) for x in part.owned):
            if owner != self.slot.module and state in own:
                raise ValueError(
                    f"The function in the {self.slot} reads {owner}.{state.name}, a state that the two diseases "
                    "share. Give each its own states, by a call of ss.states() for each."
                )

    def _pars(self, read: Reader, names: Mapping[str, str]) -> _Namespace:
        return _Namespace("parameter", {short: partial(read, ("par", full)) for full, short in names.items()})

    def _module(self, read: Reader, module: str | None = None) -> _Namespace:
        module = self.slot.module if module is None else module
        own = {
            full: full.partition(".")[2]
            for full in self.parameters
            if full.partition(".")[0] == self.families.get(module, module)
        }
        members: dict[str, Callable[[], Any]] = {
            state.name: partial(_StatesView, ((module, state),), read, self) for state in self.states.get(module, ())
        }
        members |= {"pars": partial(self._pars, read, own), "name": lambda: module, "sim": partial(self._sim, read)}
        return _Namespace(
            f"attribute of {module}", members | {"t": partial(read, "t")}, partial(self._of_module, module)
        )

    def _as_code(self, name: str) -> Any:
        if self.modules_as_declared:
            return self.code[name]
        raise NeedsRunError(no_agents(f"A value of {name}"), is_for_all=not self.code[name].keeps_states)

    def _of_module(self, module: str, name: str) -> Any:
        disease = self.declared.get(module)
        if disease is not None and name in disease.values and disease.values[name].holds(Personal):
            raise NeedsRunError(no_agents(f"{module}.{name}"))
        return getattr(self._as_code(module), name) if module in self.code else None

    def _of_sim(self, name: str) -> Any:
        if name == "networks" or name in self.networks:
            raise NeedsRunError(no_agents("A network's ties"))
        if name in ("modules", "interventions", "connectors", "analyzers") and self.code:
            return _Namespace("module", {each: partial(self._as_code, each) for each in self.code})
        return self._as_code(name) if name in self.code else None

    def _age_of_agents(self) -> Any:
        """Only the run has them, and it keeps ages only if it is told to."""
        assert self._keep_ages is not None
        self._keep_ages()
        raise NeedsRunError(no_such_people("age"))

    def _sim(self, read: Reader) -> _Namespace:
        timeline = self.timeline
        diseases = {module: partial(self._module, read, module) for module in self.states}
        people: dict[str, Callable[[], Any]] = {
            name: partial(np.copy, values) for name, values in self.coordinates.items()
        }
        if self._keep_ages and "age" not in people:
            people["age"] = self._age_of_agents
        for sex in ("female", "male") if "sex" in self.coordinates else ():
            people[sex] = partial(np.equal, np.vectorize(sex_of, otypes=[object])(self.coordinates["sex"]), sex)
        members: dict[str, Callable[[], Any]] = {
            "t": partial(read, "t"),
            "year": lambda: timeline.year_at_zero + read("t") / timeline.year,
            "dt": lambda: timeline.declared.dt,
            "pars": partial(self._pars, read, short_names(self.parameters)),
            "people": lambda: _Namespace("people", people | {"n": partial(read, "n")}),
            "diseases": lambda: _Namespace("disease", diseases, self._of_sim),
        }
        return _Namespace("attribute of sim", diseases | members, self._of_sim)


def arguments_of(function: Callable[..., Any], slot: Slot) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        parameters = inspect.signature(lambda x: x).parameters
    for name, parameter in parameters.items():
        if name not in ARGUMENTS and parameter.default is parameter.empty:
            raise TypeError(
                f"The function in the {slot} takes {name!r}. A function in a model takes any of sim, self, t and uids, "
                "by name; for other arguments, use ss.apply(function, *values)."
            )
    return tuple(name for name in parameters if name in ARGUMENTS)
