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
    """Define whether each agent is in a state, for a module's `define_states()`.

    The number who are is a result.

    Args:
        name: The module's attribute that holds the array.
        default: The value at the start and at birth: True or False, an `ss.bernoulli`, or a function of `uids`.

    Returns:
        The definition.

    Examples:
        >>> ss.BoolState("diagnosed").default
        False
    """
    return StateDefinition(name, default, bool)


def FloatArr(name: str, default: Any = float("nan")) -> StateDefinition:
    """Define a number for each agent, for a module's `define_states()`.

    Args:
        name: The module's attribute that holds the array.
        default: The value at the start and at birth: a number, a distribution, or a function of `uids`.

    Returns:
        The definition.

    Examples:
        >>> ss.FloatArr("cd4", default=500.0).default
        500.0
    """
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
        """Define values to read as `self.pars.name`, which `ss.Sim(pars=)` and a sweep can override.

        Args:
            **pars: Each value or distribution, by its name.

        Examples:
            >>> lockdown = ss.Intervention("lockdown")
            >>> lockdown.define_pars(threshold=0.05)
            >>> lockdown.pars.threshold
            0.05
        """
        self._defined("pars").update(pars)

    def define_states(self, *columns: Any, **defaults: Any) -> None:
        """Define values that each agent has, which makes the sim one of agents.

        Call it in `__init__`. In a run, each is an attribute of the module: an array that is indexed by uid.

        Args:
            *columns: Each an `ss.BoolState` or an `ss.FloatArr`.
            **defaults: The same by keyword, with the value at the start and at birth. True, False or an `ss.bernoulli`
                makes a state. Any other number, distribution or function of `uids` makes a number.

        Examples:
            >>> class Cold(ss.Module):
            ...     def __init__(self):
            ...         super().__init__()
            ...         self.define_states(ss.BoolState("ill"), days_ill=0.0)
            >>> Cold()
            Cold(cold)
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
        """Define series that the module fills in, as `self.results.name[self.ti] = value`.

        Call it in `__init__`. They join `sim.results`.

        Args:
            *names: The name of each.

        Examples:
            >>> class Beds(ss.Analyzer):
            ...     def __init__(self):
            ...         super().__init__()
            ...         self.define_results("needed")
            ...     def step(self):
            ...         self.results.needed[self.ti] = 0.05 * self.sim.sir.I.n
            >>> sim = ss.Sim(ss.SIR(init_n=100), analyzers=Beds(), stop=2, verbose=0).run()
            >>> round(float(sim.results.beds.needed.values[0]))
            5
        """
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
        """The present time, in the sim's unit."""
        return self._running("t").t

    @property
    def ti(self) -> int:
        """The number of the present time point."""
        return self._running("ti").ti

    @property
    def dt(self) -> float:
        """The length of a step, in the sim's unit."""
        return self._running("dt").dt

    def current_value(self, value: Any) -> Any:
        """Read a value as it stands in the run, with its modifiers.

        Args:
            value: A parameter's name, `"rel_sus"`, `"rel_trans"` or an expression.

        Returns:
            A number, or an array if it differs between groups or agents.

        Examples:
            >>> class Watch(ss.Analyzer):
            ...     def step(self):
            ...         self.beta = self.current_value("beta")
            >>> masks = ss.modify("beta", multiply=0.5)
            >>> sim = ss.Sim(ss.SIR(beta=0.3), interventions=masks, analyzers=Watch(), stop=2, verbose=0).run()
            >>> round(float(sim.watch.beta), 2)
            0.15
        """
        return self._running("current_value()").current_value(self, value)

    def infect(self, beta: Any, susceptible: Any, infectious: Any, rel_sus: Any = 1.0, rel_trans: Any = 1.0) -> Any:
        """Draw one step's infections over all of the sim's networks, for a disease written as code.

        Args:
            beta: The hazard along one tie, or per contact. It may be a dict by network.
            susceptible: Whether each agent can be infected.
            infectious: Whether each agent can infect.
            rel_sus: A factor on catching it, for everyone or for each agent.
            rel_trans: A factor on passing it on, likewise.

        Returns:
            The uids of those who are infected. It is for the module to change their state.

        Examples:
            >>> class Cold(ss.Module):
            ...     def __init__(self):
            ...         super().__init__()
            ...         self.define_states(ill=ss.bernoulli(0.01))
            ...     def step(self):
            ...         self.ill[self.infect(0.05, susceptible=~self.ill, infectious=self.ill)] = True
            >>> sim = ss.Sim(Cold(), networks=ss.RandomNet(8), n_agents=2000)
        """
        return self._running("infect()").infect(beta, susceptible, infectious, rel_sus, rel_trans)


class Module(Code):
    """A part of a sim that is written as code.

    Subclass it and override `step()`, in which `self.sim` is the running sim. `init_post()`, `update_results()` and
    `finalize()` can be overridden too. A run steps a copy, which is then an attribute of the sim under the module's
    name. Such a sim is not a pure function, so it has no gradients. Set `compartmental = False` on the class if it
    needs agents.

    Args:
        name: Its name. The default is that of its class, in lowercase.

    Examples:
        >>> class Counter(ss.Module):
        ...     steps = 0
        ...     def step(self):
        ...         self.steps += 1
        >>> ss.Sim([ss.SIR(), Counter()], stop=2, verbose=0).run().counter.steps
        2
    """

    # Lower numbers step first.
    order = 0
    name = "module"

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
        """The values from `define_pars()`, as attributes or by key."""
        pars = Names(f"parameter of {self.name}:")
        vars(pars)["_members"] = self._defined("pars")
        return pars


class Connector(Module):
    """A module written as code that links others.

    It steps after the plain modules and the diseases.

    Args:
        name: Its name. The default is that of its class, in lowercase.

    Examples:
        >>> class Interference(ss.Connector):
        ...     def step(self):
        ...         self.sim.sis.pars.beta = 0.3 * (1 - self.sim.sir.I.n / self.sim.people.n)
        >>> ss.Sim([ss.SIR(), ss.SIS()], connectors=Interference()).interference
        Interference(interference)
    """

    order = 1


class Intervention(Module):
    """A module written as code that acts on the sim.

    It steps after the connectors. `ss.modify` and `ss.Delivery` need no code, and keep the sim differentiable.

    Args:
        name: Its name. The default is that of its class, in lowercase.

    Examples:
        >>> class Lockdown(ss.Intervention):
        ...     def step(self):
        ...         self.sim.sir.pars.beta = 0.1 if self.sim.sir.I.n > 500 else 0.3
        >>> ss.Sim(ss.SIR(), interventions=Lockdown()).lockdown
        Lockdown(lockdown)
    """

    order = 2


class Analyzer(Module):
    """A module written as code that only reads.

    Its `step()` is called at every time point, the last too, before any other module's. It leaves the run as it would
    have been.

    Args:
        name: Its name. The default is that of its class, in lowercase.

    Examples:
        >>> class Peak(ss.Analyzer):
        ...     most = 0
        ...     def step(self):
        ...         self.most = max(self.most, self.sim.sir.I.n)
        >>> ss.Sim(ss.SIR(), analyzers=Peak()).peak
        Peak(peak)
    """

    order = 3


def code_parameters(modules: tuple[Code, ...], name: str, declared: Iterable[str] = ()) -> list[tuple[Code, str]]:
    """The module, and its own name for it, of the parameter that a name means, if it is one of theirs."""
    found = [(x, own) for x in modules for own in x._defined("pars") if name in (own, f"{x.name}.{own}")]
    meant = [f"{module.name}.{own}" for module, own in found] + [x for x in declared if x.endswith(f".{name}")]
    if found and len(meant) > 1:
        options = " or ".join(map(repr, meant))
        raise ValueError(f"The parameter {name!r} is ambiguous. Say which: {options}.")
    return found
