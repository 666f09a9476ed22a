"""Many runs of a branching process: how often it dies out and, as agents, the law of a case's offspring."""

import functools
import math

import numpy as np

from ..errors import CapabilityError
from ..results.results import Results
from ..solvers.status import OK
from .jobs import Runs
from .summaries import Chance, extinction

_LEAST_K, _MOST_K = 1e-4, 1e4


class Branching:
    """`extinction` is the share of the runs that died out, with its interval. `sizes` and `outcomes` are by run."""

    def __init__(self, runs: Runs) -> None:
        if len(runs.fates) > 1:
            raise ValueError("These runs have several diseases. Use msim.extinction(disease=) for each.")
        self.extinction: Chance = extinction(runs, None, None, None, 0.95)
        (fate,), self._runs = runs.fates.values(), runs
        is_over = fate.lasted <= runs.model.program.timeline.steps
        self.sizes = fate.infections + fate.seeds
        conditions = [runs.status != OK, np.isfinite(fate.stopped), is_over]
        self.outcomes = np.select(conditions, ["failed", "stopped", "extinct"], "ongoing")

    def __repr__(self) -> str:
        counts = ", ".join(
            f"{count:,} {name}" for name, count in zip(*np.unique(self.outcomes, return_counts=True), strict=True)
        )
        chance, low, high = (np.round(each, 3) for each in self.extinction)
        return f"Branching({counts}; chance of extinction {chance}, from {low} to {high})"

    @functools.cached_property
    def offspring(self) -> np.ndarray:
        """How many each case infected, for the cases that came early enough for all of them to be over."""
        results = self._runs.results
        if not isinstance(results, Results) or "infection_log" not in results.records:
            raise CapabilityError("Offspring are counted as agents: use solver='abm', and keep the 'infection_log'.")
        if results.program.until is not None or self._runs.pars:
            raise ValueError(
                "Offspring are fitted from replicates of a fixed length, since where until= stops a run depends on "
                "them. Leave out until= and any sweep, and use an earlier stop."
            )
        log = results.infection_log.to_df()
        if (log["source"].isna() & (log["transition"] != "seed")).any() and log["source"].isna().all():
            raise CapabilityError("No case has an infector. Write the infection with a bare state: beta * I.")
        return results.infection_log.complete_offspring()

    @property
    def R(self) -> float:
        """The mean number of offspring."""
        return float(self.offspring.mean())

    @functools.cached_property
    def k(self) -> float:
        """The dispersion of a negative binomial fitted to the offspring; infinite if they are not overdispersed."""
        from scipy import optimize, stats

        if self.offspring.var() <= self.R:
            return math.inf
        counts = np.bincount(self.offspring)

        def misfit(log_k: float) -> float:
            k = math.exp(log_k)
            return -counts @ stats.nbinom.logpmf(np.arange(len(counts)), k, k / (k + self.R))

        return math.exp(optimize.minimize_scalar(misfit, bounds=np.log([_LEAST_K, _MOST_K]), method="bounded").x)
