"""What a run of agents can record or be told about single people."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import unknown
from .expressions import Expr

ANALYZERS = ("infection_log",)


def read_analyzers(given: list[Any]) -> tuple[str, ...]:
    """The names of the built-in analyzers among those given. Raises for an unknown name."""
    names = tuple(each for each in given if isinstance(each, str))
    for name in set(names) - set(ANALYZERS):
        raise ValueError(unknown("analyzer", name, ANALYZERS))
    return names


@dataclass(frozen=True, eq=False)
class Uids(Expr):
    """Particular agents. Where a number is wanted, it is how many they are."""

    agents: frozenset[Any]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:  # type: ignore[override]
        return np.array(sorted(self.agents), dtype or (None if self.agents else int))


def uids(agents: Any) -> Uids:
    """Name particular agents, to start in a state.

    The sim must have no dimensions or strains.

    Args:
        agents: Their ids from 0, their names in a network, or a mask with an entry for each agent.

    Returns:
        A value for `init_n=`, or for one state in its dict.

    Examples:
        >>> sim = ss.Sim(ss.SIR(init_n=ss.uids([0, 7])), n_agents=100)
        >>> str(sim.init().solver)
        'abm'
    """
    listed: Any = [agents] if isinstance(agents, str | int | np.integer) else list(agents)
    if listed and all(isinstance(each, bool | np.bool_) for each in listed):
        listed = np.flatnonzero(listed).tolist()
    return Uids(frozenset(each.item() if isinstance(each, np.generic) else each for each in listed))
