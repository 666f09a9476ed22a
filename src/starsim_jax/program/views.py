"""What a user's function sees as `sim`, `self` and `t`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..errors import CapabilityError, unknown
from ..model.conditions import InState
from ..model.expressions import Expr
from ..model.transitions import Count, State, States
from .compiler import Population
from .context import Context
from .in_time import Time
from .program import short_names
from .slots import Slot

ARGUMENTS = ("sim", "self", "t")
Reader = Callable[[Hashable], Any]


class _Namespace:
    def __init__(self, kind: str, members: Mapping[str, Callable[[], Any]]) -> None:
        self._kind, self._members = kind, members

    def __getitem__(self, name: str) -> Any:
        if name in self._members:
            return self._members[name]()
        if self._kind == "people":
            raise CapabilityError(
                f"people.{name} was asked for, but it is a per-agent attribute and not a stratification, so it does "
                f"not exist in this run.\n     Stratify by it (e.g. sim.stratify({name}=[...])); "
                "people.n is the number alive."
            )
        raise AttributeError(unknown(self._kind, name, self._members))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


class _StatesView(States):
    """States whose counts are numbers. Bare, they are still an expression."""

    def __init__(self, members: tuple[State, ...], module: str, read: Reader) -> None:
        self.members, self._module, self._read = members, module, read

    def __or__(self, other: Any) -> Any:
        if not isinstance(other, States):
            return super().__or__(other)
        return _StatesView((States(self.members) | other).members, self._module, self._read)

    @property
    def condition_of_states(self) -> InState:
        return InState(self.members, self._module)

    def __getattribute__(self, name: str) -> Any:
        if name in ("n", "frac", "total"):
            return sum(self._read((self._module, state.name, name)) for state in self.members)
        if name == "uids":
            raise CapabilityError(
                f"{self.members[0].name}.uids was asked for, but functions are given groups, not agents."
            )
        return super().__getattribute__(name)


class View:
    """Calls the function in one slot. `inputs` is everything that it could read."""

    def __init__(self, function: Callable[..., Any], context: Context, slot: Slot) -> None:
        self.function, self.slot, self.timeline = function, slot, context.timeline
        self.arguments = _arguments(function, slot)
        self.families = {disease.name: disease.family for disease in context.scenario.diseases}
        self.states = {disease.name: disease.states for disease in context.scenario.diseases}
        groups = context.groups
        self.coordinates = {
            dimension.name: dimension.coordinates.reshape(groups.shape([axis]))
            for axis, dimension in enumerate(groups.dimensions)
            if axis not in groups.hidden
        }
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

    def __call__(self, values: Mapping[Hashable, Any]) -> Any:
        def read(key: Hashable) -> Any:
            if key not in values:
                raise ValueError(f"The function in the {self.slot} reads a state that two diseases share: {key}.")
            return values[key]

        views = {"t": lambda: read("t"), "sim": lambda: self._sim(read), "self": lambda: self._module(read)}
        try:
            return self.function(**{name: views[name]() for name in self.arguments})
        except Exception as error:
            error.add_note(f"Raised by the function in the {self.slot}.")
            raise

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
            state.name: partial(_StatesView, (state,), module, read) for state in self.states.get(module, ())
        }
        members |= {"pars": partial(self._pars, read, own), "name": lambda: module, "sim": partial(self._sim, read)}
        return _Namespace(f"attribute of {module}", members | {"t": partial(read, "t")})

    def _sim(self, read: Reader) -> _Namespace:
        timeline = self.timeline
        diseases = {module: partial(self._module, read, module) for module in self.states}
        people = {name: partial(np.copy, values) for name, values in self.coordinates.items()}
        members: dict[str, Callable[[], Any]] = {
            "t": partial(read, "t"),
            "year": lambda: timeline.year_at_zero + read("t") / timeline.year,
            "dt": lambda: timeline.dt,
            "pars": partial(self._pars, read, short_names(self.parameters)),
            "people": lambda: _Namespace("people", people | {"n": partial(read, "n")}),
            "diseases": lambda: _Namespace("disease", diseases),
        }
        return _Namespace("attribute of sim", diseases | members)


def _arguments(function: Callable[..., Any], slot: Slot) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        parameters = inspect.signature(lambda x: x).parameters
    if "uids" in parameters:
        raise CapabilityError(
            f"The function in the {slot} takes uids, but functions of single agents are not available in this version. "
            "Write it for groups, with sim.people.<dimension>."
        )
    for name, parameter in parameters.items():
        if name not in ARGUMENTS and parameter.default is parameter.empty:
            raise TypeError(
                f"The function in the {slot} takes {name!r}. A function in a model takes any of sim, self and t, "
                "by name; for other arguments, use ss.apply(function, *values)."
            )
    return tuple(name for name in parameters if name in ARGUMENTS)
