"""Modules written as code. A run steps a copy of each, so the one that was declared never changes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..errors import unknown


class StateDefinition(NamedTuple):
    """A value for each agent, as `define_states` takes it."""

    name: str
    default: Any
    kind: type


def BoolState(name: str, default: Any = False) -> StateDefinition:
    """Whether each agent is in a state. The number who are is a result."""
    return StateDefinition(name, default, bool)


def FloatArr(name: str, default: Any = float("nan")) -> StateDefinition:
    """A number for each agent."""
    return StateDefinition(name, default, float)


class Names:
    """Things by name, as attributes or by key. Only those that exist can be set."""

    def __init__(self, kind: str, members: dict[str, Any] | None = None) -> None:
        vars(self).update(_kind=kind, _members=dict(members or {}))

    def __repr__(self) -> str:
        return f"Names({', '.join(self._members)})"

    def __getitem__(self, name: str) -> Any:
        if name not in self._members:
            raise KeyError(unknown(self._kind, name, self._members))
        return self._members[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._members:
            raise AttributeError(name if name.startswith("_") else unknown(self._kind, name, self._members))
        return self[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self._members:
            raise AttributeError(unknown(self._kind, name, self._members))
        self._members[name] = value

    __setattr__ = __setitem__

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def keys(self) -> list[str]:
        return list(self._members)

    def values(self) -> list[Any]:
        return [self[name] for name in self._members]

    def items(self) -> list[tuple[str, Any]]:
        return [(name, self[name]) for name in self._members]


class Code:
    """What a module, or a disease with methods of its own, can define and call."""

    # False makes 'auto' choose agents. Left out, only `define_states` does.
    compartmental: bool | None = None
    name: str

    def _defined(self, what: str) -> dict[str, Any]:
        return vars(self).setdefault(f"_defined_{what}", {})

    def define_pars(self, **pars: Any) -> None:
        """Values to read as `self.pars.name`, which `ss.Sim(pars=)` and a sweep can override."""
        self._defined("pars").update(pars)

    def define_states(self, *columns: Any, **defaults: Any) -> None:
        """Values for each agent, as `ss.BoolState` and `ss.FloatArr`, or by keyword: True or False makes a state.

        A default may be a distribution, or a function of `uids`. Call this in `__init__`.
        """
        if "sim" in vars(self):
            raise RuntimeError(f"{self.name} must call define_states() in its __init__, before the solver is chosen.")
        named = [
            StateDefinition(
                name,
                x,
                bool
                if isinstance(x, bool) or getattr(getattr(x, "family", None), "name", "") == "bernoulli"
                else float,
            )
            for name, x in defaults.items()
        ]
        for column in (*columns, *named):
            if not isinstance(column, StateDefinition):
                raise TypeError(f"define_states() takes ss.BoolState(name) and ss.FloatArr(name), not {column!r}.")
            if hasattr(type(self), column.name) or column.name in (
                *vars(self),
                "sim",
                "results",
                *self._defined("states"),
            ):
                raise ValueError(f"{type(self).__name__} already has a {column.name!r}. Give the state another name.")
            self._defined("states")[column.name] = column

    def define_results(self, *names: str) -> None:
        """Series to fill in, as `self.results.name[self.ti] = value`."""
        if "sim" in vars(self):
            raise RuntimeError(f"{self.name} must call define_results() in its __init__.")
        self._defined("results").update(dict.fromkeys(names))

    @property
    def keeps_states(self) -> bool:
        return bool(self._defined("states"))

    def init_post(self) -> None:
        """Called once, when the people exist."""

    def step(self) -> None:
        """Called at the start of each step; for an analyzer, at each time point."""

    def update_results(self) -> None:
        """Called at each time point, before any step that starts there."""

    def finalize(self) -> None:
        """Called once, at the stop."""

    def _running(self, what: str) -> Any:
        if "sim" not in vars(self):
            raise RuntimeError(
                f"{what} belongs to the copy of {self.name} that a run steps: self in step(), or sim.{self.name}."
            )
        return vars(self)["sim"]._run

    @property
    def t(self) -> float:
        return self._running("t").t

    @property
    def ti(self) -> int:
        """The number of the present time point."""
        return self._running("ti").ti

    @property
    def dt(self) -> float:
        return self._running("dt").dt

    def current_value(self, value: Any) -> Any:
        """A value as it stands, with its modifiers: a parameter's name, 'rel_sus', 'rel_trans', or an expression."""
        return self._running("current_value()").current_value(self, value)

    def infect(self, beta: Any, susceptible: Any, infectious: Any, rel_sus: Any = 1.0, rel_trans: Any = 1.0) -> Any:
        """The uids of the `susceptible` whom the `infectious` infect in one step, over all of the sim's networks."""
        return self._running("infect()").infect(beta, susceptible, infectious, rel_sus, rel_trans)


class Module(Code):
    """A part of a sim that is written as code: override `step()`, in which `self.sim` is the running sim.

    Its name is by default that of its class, in lowercase.
    """

    # Lower numbers step first.
    order = 0

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            self.name = name

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"

    @property
    def pars(self) -> Names:
        pars = Names(f"parameter of {self.name}:")
        vars(pars)["_members"] = self._defined("pars")
        return pars


class Connector(Module):
    """A module that links others. It steps after the plain modules and the diseases."""

    order = 1


class Intervention(Module):
    """A module that acts on the sim. It steps after the connectors."""

    order = 2


class Analyzer(Module):
    """A module that only reads. Its `step()` is called at every time point, the last too, before any other."""

    order = 3


def code_parameters(modules: tuple[Code, ...], name: str, declared: Iterable[str] = ()) -> list[tuple[Code, str]]:
    """The module, and its own name for it, of the parameter that a name means, if it is one of theirs."""
    found = [(x, own) for x in modules for own in x._defined("pars") if name in (own, f"{x.name}.{own}")]
    meant = [f"{module.name}.{own}" for module, own in found] + [x for x in declared if x.endswith(f".{name}")]
    if found and len(meant) > 1:
        options = " or ".join(map(repr, meant))
        raise ValueError(f"The parameter {name!r} is ambiguous. Say which: {options}.")
    return found
