"""What `fit.update()` starts from: the sim with its new data, and the last fit's values in that sim's vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..io.newer_data import read_as_before
from ..model.parameters import Innovations
from .findings import Findings
from .fit_target import Fittable
from .parameter_space import Space


def with_newer_data(sim: Fittable, data: Any, options: Mapping[str, Any]) -> Fittable:
    """It stops where the data do, unless it was declared to go further."""
    tables = read_as_before(sim.pars.data, data, options)
    newer = sim.new(data=tables, stop=None)
    is_further = sim.pars.stop is not None and sim.scenario.timeline.stop >= newer.scenario.timeline.stop
    return sim.new(data=tables) if is_further else newer


def carried_over(found: Findings, space: Space, rng: np.random.Generator) -> np.ndarray:
    """A fit's draws, or its best point, as rows in another space. What is new there starts as it was declared.

    A walk's new steps are drawn from their prior or, at a best point, are none.
    """
    old = found.outcome.x.reshape(-1, found.posterior.space.size)
    before = {each.name: each for each in found.posterior.space.unknowns}
    points = np.tile(space.unconstrain({}), (len(old), 1))
    for unknown in (each for each in space.unknowns if each.name in before):
        own, new = old[:, before[unknown.name].span], points[:, unknown.span]
        if isinstance(unknown.par, Innovations) and unknown.low.shape[1:] == before[unknown.name].low.shape[1:]:
            # Time is the first axis, so the later steps follow in the vector.
            more = rng.standard_normal(new.shape) if found.samples else np.zeros_like(new)
            new[:] = np.hstack([own, more])[:, : new.shape[1]]
        elif own.shape == new.shape:
            new[:] = own
    return points
