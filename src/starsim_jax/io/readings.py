"""Observations as parallel arrays."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Readings:
    """Observations as parallel arrays. `least` and `most` differ for a suppressed count."""

    source: np.ndarray
    rows: np.ndarray
    groups: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    least: np.ndarray
    most: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Any) -> "Readings":
        return Readings(*(getattr(self, each.name)[chosen] for each in fields(self)))

    @classmethod
    def joined(cls, parts: list["Readings"]) -> "Readings":
        """In order of group, and then of time."""
        whole = cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))
        return whole[np.lexsort((whole.ends, whole.groups))]

    def by_group(self) -> list[slice]:
        """Where each group is, if they are in order."""
        edges = np.flatnonzero(np.diff(self.groups, prepend=-1, append=-1)).tolist()
        return list(map(slice, edges[:-1], edges[1:]))
