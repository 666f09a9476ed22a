"""What a run of agents can record or be told about single people."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import not_available, unknown
from .expressions import Expr

ANALYZERS = ("infection_log",)


def read_analyzers(given: Any) -> tuple[str, ...]:
    names = () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
    for name in names:
        if not isinstance(name, str):
            raise not_available("An analyzer written as code", "analyzers= takes 'infection_log'.")
        if name not in ANALYZERS:
            raise ValueError(unknown("analyzer", name, ANALYZERS))
    return names


@dataclass(frozen=True, eq=False)
class Uids(Expr):
    """Particular agents. Where a number is wanted, it is how many they are."""

    agents: frozenset[Any]


def uids(agents: Any) -> Uids:
    """Particular agents, by id, name or mask, to start in a state: `init_n=ss.uids([0, 7])`."""
    listed: Any = [agents] if isinstance(agents, str | int | np.integer) else list(agents)
    if listed and all(isinstance(each, bool | np.bool_) for each in listed):
        listed = np.flatnonzero(listed).tolist()
    return Uids(frozenset(each.item() if isinstance(each, np.generic) else each for each in listed))
