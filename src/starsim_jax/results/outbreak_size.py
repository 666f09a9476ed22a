"""How a run's outbreak ended, and how large it was."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .results import Results

if TYPE_CHECKING:
    import pandas as pd

# A reservoir or a vector is a real number, which never reaches zero. Below this, it is gone.
_TRACE = 0.01


class Fate(NamedTuple):
    """What became of one disease in a run.

    Attributes:
        lasted: The number of time points up to the last with anyone infected.
        infections: The new cases.
        seeds: The cases at the start.
        stopped: When `until=` stopped the run, or NaN.
    """

    lasted: Int[Array, "*runs"]
    infections: Float[Array, "*runs"]
    seeds: Float[Array, "*runs"]
    stopped: Float[Array, "*runs"]


def fates_of(results: Results) -> dict[str, Fate]:
    fates = {}
    for disease in (disease for disease in results.program.diseases if disease.infected):
        counts = {state: results[f"{disease.name}.{disease.states[state]}"].values for state in disease.infected}
        is_left = sum(x > (_TRACE if state in disease.environmental else 0) for state, x in counts.items()) > 0
        fates[disease.name] = Fate(
            jnp.where(is_left, np.arange(len(results.t)) + 1, 0).max(),
            jnp.asarray(sum(results[".".join(filter(None, key))].values.sum() for key in disease.infections), float),
            jnp.asarray(sum(counts[state][0] for state in disease.infected - disease.environmental), float),
            results.records.get("stopped", jnp.asarray(jnp.nan)),
        )
    return fates


@dataclass(frozen=True, repr=False)
class OutbreakSummary:
    """How one run's outbreak ended, which `sim.branching` returns.

    Attributes:
        size: Every case, seeds included.
        outcome: Whether it died out, was stopped by `until=`, or was still going at the sim's stop.
        stopped_at: When `until=` stopped the run, if it did.
        results: The run's results.
    """

    size: float
    outcome: Literal["extinct", "stopped", "ongoing"]
    stopped_at: float | None
    results: Results

    def __repr__(self) -> str:
        when = "" if self.stopped_at is None else f" at {self.results.program.timeline.label(self.stopped_at)}"
        return f"Outbreak({self.outcome}{when}, with {self.size:,.6g} cases)"

    @classmethod
    def of(cls, results: Results) -> OutbreakSummary:
        fates = list(fates_of(results).values())
        if not fates:
            raise ValueError("The sim has no infection, and so no outbreak.")
        size, stopped = float(sum(fate.infections + fate.seeds for fate in fates)), float(fates[0].stopped)
        if not math.isnan(stopped):
            return cls(size, "stopped", stopped, results)
        return cls(size, "extinct" if all(fate.lasted < len(results.t) for fate in fates) else "ongoing", None, results)

    @property
    def chain(self) -> pd.DataFrame:
        """A row for each case of a run of agents, with its time, infector, generation and offspring."""
        return self.results.infection_log.to_df()
