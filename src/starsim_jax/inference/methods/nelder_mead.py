"""The best point without gradients or a filter: Nelder and Mead's search, with the same seeds at every point."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ...backend.random_keys import random_keys
from ...backend.workers import Workers
from ...errors import CapabilityError, checked_options, whole_number
from ...model.likelihoods import Exact
from ...solvers.status import OK
from ..fit_target import Fittable
from ..posterior import Posterior
from ..prior_draws import scatter
from ..runner import expected_runner
from .method_base import Method, MethodResult

_SCREENED = 12
# The simplex's size as it starts and as it ends, in unconstrained units.
_FIRST_SIZE, _LAST_SIZE = 0.4, 0.01
_SEEDS, _FRESH_SEEDS, _POINTS = range(3)


class NelderMeadState(NamedTuple):
    """The state of a simplex search.

    Attributes:
        x: The best point so far.
        tried: The number of points tried.
        allowed: The most to try.
        fresh: The loss at `x` on other seeds.
        rival: In an update, the last best point, until the search has ended and is compared with it.
    """

    x: Float[np.ndarray, " size"]
    loss: float
    tried: int
    allowed: int
    is_settled: bool = False
    fresh: float | None = None
    failure: str | None = None
    rival: Float[np.ndarray, " size"] | None = None


class NelderMead(Method):
    """Nelder and Mead's simplex search, `method='search'`."""

    name, label, takes_gradients = "search", "search", False

    @checked_options("the 'search' method")
    def __init__(
        self,
        sim: Fittable,
        posterior: Posterior,
        seed: int,
        /,
        n_runs: int | None = None,
        steps: int | None = None,
        priors: bool = True,
    ) -> None:
        super().__init__(sim, posterior, seed)
        if any(isinstance(each.likelihood, Exact) for each in posterior.comparisons):
            raise CapabilityError(
                "No whole run matches every exact count, so a search cannot use ss.exact. Leave out likelihood=, or "
                "use method='abc'."
            )
        self.n_runs = whole_number(
            (32 if posterior.model.solver.is_random else 1) if n_runs is None else n_runs, "n_runs="
        )
        self.steps = whole_number(200 * posterior.space.size if steps is None else steps, "steps=")
        self.priors, self.runner = priors and posterior.has_likelihood, expected_runner(sim, posterior)
        self._merits = posterior.jit(jax.vmap(posterior.log_likelihood, (None, None, 0)))

    def require_conditioning(self) -> None:
        if self.posterior.model.solver.is_random:
            raise CapabilityError(
                "A search's runs are free from the start. For runs that agree with the data, use method='abc'."
            )

    def loss(self, x: np.ndarray, keys: np.ndarray, workers: Workers) -> tuple[float, str | None]:
        """The loss, and why it is infinite if a run failed."""
        values, log_prior, _ = self.posterior.transformed(x)
        runs = self.runner(
            {name: np.broadcast_to(each, (len(keys), *each.shape)) for name, each in values.items()}, keys, workers
        )
        if len(failed := runs.status[runs.status != OK]):
            return np.inf, runs.model.problem(int(failed[0]))
        merits = np.asarray(self._merits(values, self.posterior.observations, runs.results), float)
        if self.posterior.has_likelihood:
            return float(np.log(len(keys)) - np.logaddexp.reduce(merits) - (log_prior if self.priors else 0)), None
        # Runs that die out, or take off late, say little about the parameters, and would outweigh those that do not.
        return float(-np.sort(merits)[-((len(keys) + 3) // 4) :].mean()), None

    def work_left(self, state: NelderMeadState | None) -> int:
        return self.n_runs * (self.steps if state is None else state.allowed - state.tried)

    def states(self, state: NelderMeadState | None, workers: Workers) -> Iterator[NelderMeadState]:
        from scipy.optimize import minimize

        keys, size = random_keys(self.rng(_SEEDS), self.n_runs), self.posterior.space.size
        best = state or NelderMeadState(
            np.asarray(self.posterior.initial, float), np.inf, 0, self.steps, rival=self.rival
        )

        def tried(x: np.ndarray) -> float:
            nonlocal best
            loss, failure = self.loss(x, keys, workers)
            best = best._replace(tried=best.tried + 1, failure=best.failure or failure)
            best = best._replace(x=x.copy(), loss=loss) if loss < best.loss else best
            return min(loss, 1e300)

        for x in (
            ()
            if state
            else (best.x, *scatter(self.posterior.space, self.rng(_POINTS), min(_SCREENED * size, self.steps // 4)))
        ):
            tried(x)
        if best.loss == np.inf and best.rival is not None:
            tried(best.rival)
        if best.loss == np.inf:
            raise ValueError(f"The search cannot start. {best.failure or self._impossible(keys, workers)}")
        yield best
        # The runs' own noise makes hollows, in which one simplex can be caught. So it restarts while that gains.
        while (is_gaining := not best.is_settled and best.tried < best.allowed) or best.rival is not None:
            if not is_gaining:
                assert best.rival is not None
                least = best.loss
                if tried(best.rival) < least:
                    best = best._replace(is_settled=False, allowed=best.tried + self.steps)
                best = best._replace(rival=None)
                continue
            before, signs = best, self.rng(_POINTS, best.tried).choice([-1, 1], size)
            simplex = best.x + _FIRST_SIZE * np.vstack([np.zeros(size), np.diag(signs)])
            settings = dict(
                initial_simplex=simplex,
                xatol=_LAST_SIZE,
                fatol=np.inf,
                maxfev=best.allowed - best.tried,
                adaptive=size > 2,
            )
            try:
                is_done = minimize(tried, best.x, method="Nelder-Mead", options=settings).success
            except KeyboardInterrupt:
                yield best
                raise
            gain = (before.loss - best.loss) / (0.5 if self.posterior.has_likelihood else 0.03 * before.loss + 1e-12)
            yield (best := best._replace(is_settled=bool(is_done and gain < 1)))
        yield best._replace(fresh=self.loss(best.x, random_keys(self.rng(_FRESH_SEEDS), self.n_runs), workers)[0])

    def _impossible(self, keys: np.ndarray, workers: Workers) -> str:
        """Which observation none of the runs at the declared values can explain."""
        posterior, declared = self.posterior, self.posterior.space.declared
        for each, expected in zip(posterior.comparisons, self.runner({}, keys, workers).results, strict=True):
            observed = each.aligned.observed
            logs = np.stack([each.pointwise(observed.values, one, each.arguments(declared)) for one in expected])
            is_possible = np.isfinite(np.cumsum(logs.reshape(len(keys), -1), 1)).any(0)
            for index in np.flatnonzero(~is_possible)[:1]:
                when = posterior.model.program.timeline.label(observed.times[index])
                return (
                    f"No run explains {each.readout.name} up to {when}: {each.cell(index)}. Check that the model has "
                    "anyone infected by then; or raise n_runs=, or leave out likelihood=."
                )
        return "No run explains all the series at once. Raise n_runs=, or leave out likelihood=."

    def outcome(self, state: NelderMeadState) -> MethodResult:
        problems, notes = [], []
        if state.fresh is None:
            return MethodResult(state.x, loss=state.loss)
        if not state.is_settled:
            problems.append(f"The search was still gaining after {state.tried} points. Go on with fit.resume().")
        # The search picks the point that suits its own seeds, which flatters it.
        if state.fresh > (
            state.loss + 5 + self.posterior.space.size if self.posterior.has_likelihood else 2 * state.loss + 1e-9
        ):
            problems.append(
                f"The loss is {state.loss:.4g} on the search's seeds, but {state.fresh:.4g} on others, so the best "
                f"point is largely their luck. Raise n_runs= above {self.n_runs}, or use method='abc'."
            )
        if state.failure:
            notes.append(f"the search passed over values at which a run failed. {state.failure}")
        return MethodResult(state.x, tuple(problems), tuple(notes), state.fresh)

    def onward(self, state: NelderMeadState, draws: int | None) -> NelderMeadState:
        return NelderMeadState(state.x, state.loss, state.tried, state.tried + self.steps)
