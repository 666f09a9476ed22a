"""An array with an entry for each agent. It is indexed by uid, and its sums and the like cover the living."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ...errors import CapabilityError
from ...lowering.user_functions.function_views import no_agents
from .lent_memory import Memory, read_only

_REDUCTIONS = ("sum", "mean", "std", "var", "min", "max", "any", "all", "astype", "tolist", "dtype", "shape", "size")


def as_uids(memory: Memory, given: Any) -> np.ndarray:
    """An array of uids, from uids or from a mask of the living. Raises for any that no agent has had."""
    if isinstance(given, AgentArray) and given.raw.dtype == bool:
        return given.uids
    if isinstance(given, slice):
        if given != slice(None):
            raise IndexError(
                "An agents' array is indexed by uids, by a mask or by [:]. For positions, use its .values."
            )
        return memory.living
    uids = np.asarray(given)
    if uids.dtype == bool and uids.ndim:
        return np.flatnonzero(by_uid(memory, uids) & memory.is_alive)
    if uids.size and uids.dtype.kind not in "iu":
        raise IndexError(
            f"Agents are picked by uids, which are whole numbers, or by a mask; not by {uids.dtype} values."
        )
    uids = uids.astype(np.int64)
    for wrong in uids[(uids < 0) | (uids >= memory.made)][:1]:
        raise IndexError(f"There is no agent {wrong}. The uids run from 0 to {memory.made - 1:,}.")
    return uids


def living_uids(memory: Memory, given: Any) -> np.ndarray:
    uids = as_uids(memory, given)
    for dead in uids[~memory.is_alive[uids]][:1]:
        raise ValueError(f"Agent {dead} is dead. Keep the living: uids[sim.people.alive[uids]].")
    return uids


def by_uid(memory: Memory, given: Any) -> np.ndarray:
    """One value, or one for each living agent, with an entry for everyone who has lived."""
    if isinstance(given, AgentArray):
        raw = given.raw
        if len(raw) < memory.made:
            raise ValueError("This array was worked out before some of the agents were born. Work it out again.")
        return raw
    values = np.asarray(given)
    if values.shape in ((), (memory.made,)):
        return np.broadcast_to(values, memory.made)
    if values.shape != memory.living.shape:
        raise ValueError(
            f"Expected a value for each of the {len(memory.living):,} living agents, not the shape {values.shape}."
        )
    raw = np.zeros(memory.made, values.dtype)
    raw[memory.living] = values
    return raw


class GroupArray(np.ndarray):
    """A value in a compartmental run, where code for agents would set its entries."""

    is_shown = False

    @classmethod
    def of(cls, values: Any) -> "GroupArray":
        array = np.array(values).view(cls)
        array.is_shown = True
        return array

    def __setitem__(self, index: Any, values: Any) -> None:
        if self.is_shown:
            raise CapabilityError(no_agents("Setting a value of each agent"))
        super().__setitem__(index, values)


class AgentArray(NDArrayOperatorsMixin):
    """An array with an entry for each agent, indexed by uid.

    `raw` has an entry for every uid, and `values` for the living. `write` takes uids and their new values.
    """

    def __init__(
        self,
        memory: Memory,
        read: Callable[[], np.ndarray],
        write: Callable[[np.ndarray, Any], None] | None = None,
        name: str = "",
    ) -> None:
        self._memory, self._read, self._write, self.name = memory, read, write, name

    @classmethod
    def of(cls, memory: Memory, raw: np.ndarray) -> "AgentArray":
        return AgentArray(memory, lambda: raw, raw.__setitem__ if raw.flags.writeable else None)

    def __repr__(self) -> str:
        return f"AgentArray({self.name}{': ' * bool(self.name)}{self.values})"

    @property
    def raw(self) -> np.ndarray:
        return self._read()

    @property
    def values(self) -> np.ndarray:
        return read_only(by_uid(self._memory, self)[self._memory.living])

    @property
    def uids(self) -> np.ndarray:
        """The living agents for whom it is true."""
        return np.flatnonzero(by_uid(self._memory, self).astype(bool) & self._memory.is_alive)

    @property
    def n(self) -> Any:
        """How many people it is true for. Each agent counts as the people that it stands for."""
        return len(self.uids) * self._memory.scale

    def __len__(self) -> int:
        return len(self._memory.living)

    def __iter__(self) -> Any:
        return iter(self.values)

    def __bool__(self) -> bool:
        raise TypeError("An agents' array is not one truth. Use .any() or .all(), and join arrays with &, | and ~.")

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.values, dtype) if copy else np.asarray(self.values, dtype)

    def __getattr__(self, name: str) -> Any:
        if name not in _REDUCTIONS:
            raise AttributeError(f"An agents' array has no {name!r}. Its .values are a NumPy array of the living.")
        return getattr(self.values, name)

    def __getitem__(self, uids: Any) -> Any:
        return self.raw[as_uids(self._memory, uids)]

    def __setitem__(self, given: Any, values: Any) -> None:
        if self._write is None:
            raise TypeError(f"{self.name or 'This value'} is worked out by the sim, so it cannot be set.")
        uids = np.atleast_1d(as_uids(self._memory, given))
        self._write(uids, values[uids] if isinstance(values, AgentArray) else values)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, out: Any = None, **options: Any) -> Any:
        if method == "at":
            raw = self.raw.copy()
            ufunc.at(raw, as_uids(self._memory, args[1]), *args[2:])
            self[:] = AgentArray.of(self._memory, raw)
            return None
        if method != "__call__" or ufunc.nout > 1 or ufunc.signature:
            return getattr(ufunc, method)(*(x.values if isinstance(x, AgentArray) else x for x in args), **options)
        # What the dead hold is never read, so it must not warn.
        with np.errstate(all="ignore"):
            raw = ufunc(*(x if np.isscalar(x) else by_uid(self._memory, x) for x in args), **options)
        result = AgentArray.of(self._memory, raw)
        if out is None:
            return result
        out[0][:] = result
        return out[0]
