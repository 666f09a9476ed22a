"""Work that an earlier release made, which may be read and projected even where it could not be made today."""

import functools
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, NoReturn

from ...errors import WAIVED, CapabilityError, refuse, use_of_earlier_work, waiving
from ...inference.checks.laplace import Laplace
from ...inference.checks.profile import Profile
from ...inference.findings import Findings
from ...inference.fitting import Fit
from ...multisim import MultiSim
from ...sim import Sim
from .changes import ENDED

UNCONDITIONED = "It was fitted to other numbers than its data now give, so its projections are not conditioned on them."


class History(NamedTuple):
    """What loading says of some work, and says again if the same results are saved anew.

    Attributes:
        is_earlier: Whether the release of format version 1 made it.
        differences: A sentence for each way in which a new run would differ.
        is_edited: Whether its file was changed by another program.
    """

    is_earlier: bool = False
    differences: Sequence[str] = ()
    is_edited: bool = False


# For each piece of work, its history and the results that it came with.
_HISTORIES = weakref.WeakKeyDictionary[Any, tuple[History, list[Any]]]()


def _results_of(work: Any) -> list[Any]:
    if isinstance(work, MultiSim):
        return [each.results for each in work.runs.values()]
    return [work._results] if isinstance(work, Sim) else []


def keep_history(work: Any, history: History) -> None:
    if isinstance(work, Fit):
        work._is_from_earlier_release = history.is_earlier
    if any(history):
        _HISTORIES[work] = history, _results_of(work)


def history_of(work: Any) -> History | None:
    """None once it has been run again."""
    history, results = _HISTORIES.get(work, (None, []))
    return history if list(map(id, results)) == list(map(id, _results_of(work))) else None


def lowered_again(sim: Sim, is_run: bool) -> Sim:
    """A loaded sim, lowered while refusals are waived, and marked so that a new run raises them."""
    with waiving() as errors:
        _ = sim.init() if is_run else sim.lowered
    if errors:
        vars(sim)[WAIVED] = list(dict.fromkeys([*vars(sim).get(WAIVED, ()), *errors]))
    for error in errors:
        refuse(error)
    return sim


class EndedFit(Fit):
    """A fit whose method or model has changed since it was saved. It has all that was found, but cannot go on."""

    def __init__(self, fit: Fit, waived: list[Exception]) -> None:
        vars(self).update(vars(fit), state=None)
        self._refusals = waived

    def _as_it_was(self) -> AbstractContextManager[list[Exception]]:
        history = history_of(self)
        return waiving(use_of_earlier_work() or ("run" if history and history.is_earlier else None))

    @functools.cached_property
    def sim(self) -> Any:  # type: ignore[override]
        """The sim at `pars`, run."""
        with self._as_it_was():
            ran = self._found.sim
            # It is lowered as a loaded sim is, so that a new run has all of today's checks.
            with waiving(use_of_earlier_work() and "opened"):
                sim = ran.new()._restore(ran.results, ran.notes, {})
        if self._refusals:
            vars(sim)[WAIVED] = self._refusals
        if history := history_of(self):
            keep_history(sim, history)
        return sim

    def project(
        self,
        stop: Any = None,
        draws: int | None = None,
        interventions: Any = None,
        conditioned: bool | None = None,
        pars: Any = None,
    ) -> Any:
        """As `Fit.project`. What the fit's own model is refused for is waived, and nothing that is added to it."""
        if conditioned is None and (history := history_of(self)) and UNCONDITIONED in history.differences:
            if pars:
                raise ValueError(
                    "This fit's runs are free from the start, so pars= cannot be checked against its data. Pass "
                    "conditioned=False, or fit again."
                )
            conditioned = False
        with self._as_it_was() as errors:
            projection = super().project(stop, draws, interventions, conditioned, pars)
        known = set(map(str, self._refusals))
        for error in (error for error in errors if (interventions is not None or pars) and str(error) not in known):
            raise error
        return projection

    def _drawn_about(self, count: int) -> Findings:
        """New draws would be of today's model and data."""
        return self._without_draws("was saved by a version of starsim-jax whose method, model or data were otherwise")

    def _require_same_posterior(self, call: str) -> None:
        """A check that searches again would describe another fit than this. A lapsed state alone does no harm."""
        if (history := history_of(self)) and ENDED in history.differences:
            raise CapabilityError(
                "This fit was saved by a version of starsim-jax whose model or data were otherwise, so "
                f"{call} would be about another best point than its own. Fit again first: fit.sim.fit(...)."
            )

    def laplace(self) -> Laplace:
        """As `Fit.laplace`, unless the model or the data have changed."""
        self._require_same_posterior("laplace()")
        return super().laplace()

    def profile(self, name: str, values: Any = None, priors: bool = False, **settings: Any) -> Profile:
        """As `Fit.profile`, unless the model or the data have changed."""
        self._require_same_posterior("profile()")
        return super().profile(name, values, priors, **settings)

    def _with_draws(self) -> Findings:
        self._require_same_posterior("a forecast")
        return super()._with_draws()

    def resume(self, draws: int | None = None) -> NoReturn:
        raise CapabilityError(
            f"This fit was saved by a version of starsim-jax whose {self.method} kept another state, or whose model "
            "or data were otherwise, so it cannot be resumed. Start one from where it ended: fit.sim.fit(...)."
        )
