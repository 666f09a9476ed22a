"""A density as it is compiled for a fit: that of the same sim to a later stop, so that next week's is the same program.

The longer run stands still after the sim's own stop. Its vector has a walk's later steps too, which are held at zero.
They are put in and taken out at each compiled call, so no state, draw or saved fit has them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Bool

from ..backend.arrays import Value
from .padding import Observations
from .recentring import GroupCurvature, Recentring, Scaling, Spreads

if TYPE_CHECKING:
    from .density import LogDensity


def _spread_out(values: Value, rows: np.ndarray, columns: np.ndarray | None = None, rest: float = 0.0) -> np.ndarray:
    """Vectors, or with `columns` a matrix, in the places that the masks leave. A `rest` fills a matrix's diagonal."""
    values = np.asarray(values)
    if columns is None:
        whole = np.full((*values.shape[:-1], len(rows)), rest, values.dtype)
        whole[..., rows] = values
    else:
        whole = np.eye(len(rows), len(columns), dtype=values.dtype) * values.dtype.type(rest)
        whole[np.ix_(rows, columns)] = values
    return whole


class Horizon:
    """The `longer` density that stands in for one's `own`, or that one itself, and the way between their vectors.

    Attributes:
        is_own: Which elements of the longer vector are in the shorter.
    """

    def __init__(self, own: LogDensity, longer: LogDensity | None = None) -> None:
        self.density, self._is_longer = longer or own, longer is not None
        self._last_step = np.int32(own.model.program.stepped.timeline.steps)
        self._lengths = {each.name: each.low.shape[:1] for each in own.space.unknowns}
        # Time is the first axis of a walk's steps, so the later ones come last.
        pairs = zip(self.density.space.unknowns, own.space.unknowns, strict=True)
        self.is_own: Bool[np.ndarray, " size"] = np.concatenate([np.arange(a.low.size) < b.low.size for a, b in pairs])
        self._has_grown = not self.is_own.all()

    def observations(self, own: Observations) -> Observations:
        if not self._is_longer:
            return own
        longer = Observations.of(own.observed, own.weights, self.density.padding, self.density.observations.dates)
        return replace(longer, last_step=self._last_step, is_own=self.is_own)

    def widened(self, x: Value) -> Value:
        """Vectors along the last axis, with zeros for the later steps."""
        return _spread_out(x, self.is_own) if self._has_grown else x

    def narrowed(self, x: Value) -> np.ndarray:
        return np.asarray(x)[..., self.is_own] if self._has_grown else np.asarray(x)

    def matrix(self, matrix: np.ndarray) -> np.ndarray:
        return _spread_out(matrix, self.is_own, self.is_own) if self._has_grown else matrix

    def widened_values(self, values: Mapping[str, Value]) -> dict[str, Value]:
        """Fitted values by name, with zeros for the later steps."""
        whole = dict(values)
        for each in (each for each in self.density.space.unknowns if each.low.shape[:1] != self._lengths[each.name]):
            whole[each.name] = np.zeros(each.low.shape, values[each.name].dtype)
            whole[each.name][: len(values[each.name])] = values[each.name]
        return whole

    def narrowed_values(self, values: Mapping[str, np.ndarray], axis: int) -> dict[str, np.ndarray]:
        """Fitted values whose own axes begin at `axis`, without the later steps."""
        return {name: x[(slice(None),) * axis + (*map(slice, self._lengths[name]), ...)] for name, x in values.items()}

    @property
    def spreads(self) -> Spreads:
        return self.density.spreads

    def recentring(self, own: Recentring | None) -> Any:
        """The change of coordinates that also leaves the later steps as they are. It may be that already."""
        if own is None or not self._has_grown or sum(own.slopes.shape) + len(self.spreads.hyper) == len(self.is_own):
            return own
        groups, earlier = [], self.is_own[:0]
        for group, each in zip(self.spreads.groups, own.groups, strict=True):
            mask = self.is_own[group.span]
            location, precisions, means = (_spread_out(x, mask) for x in (each.location, each.precisions, each.means))
            spread, directions = _spread_out(each.spread, mask, rest=1), _spread_out(each.directions, mask, mask, 1)
            slopes = _spread_out(each.slopes, mask, earlier)
            groups.append(GroupCurvature(location, spread, directions, precisions, means, slopes))
            earlier = np.append(earlier, mask)
        return Recentring(tuple(groups), _spread_out(own.slopes, self.is_own[self.spreads.others], earlier))

    def narrowed_scalings(self, scalings: list[Scaling]) -> list[Scaling]:
        pairs = zip(self.spreads.groups, jax.device_get(scalings), strict=True)
        return [Scaling(*(each[self.is_own[group.span]] for each in scaling)) for group, scaling in pairs]
