"""The best point of a stochastic sim: iterated filtering, gradient steps, and a look for anything better nearby."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ...backend.random_keys import random_keys
from ...backend.workers import Workers
from ...errors import CapabilityError, checked_options, whole_number
from ..filtering.particle_filter import checked_discount
from ..filtering.posterior_filter import Filter
from ..fit_target import Fittable
from ..posterior import Posterior
from ..prior_draws import scatter
from .estimates import Estimate, UnexplainedError, estimate, usual_particles, work_in_pass
from .gradient_ascent import Ascent, ScoreAscent
from .if2 import FIRST_REACH, IF2, IF2State, reach_at
from .method_base import Method, MethodResult
from .optimisers import optax_optimiser

PASSES, _PILOT_PASSES = 8, 6
# After each round of this many iterations, the swarm's centre is tried with fixed parameters, in this many passes.
_ROUND, _ROUND_PASSES, _REAL_LOSS = 5, 2, 2.0
# Past this many times, the paths' common ancestry makes an undiscounted gradient too noisy to use.
_MANY_TIMES, _DISCOUNT = 50, 0.9
# A pass that varies by more than this cannot tell the best point from its neighbours.
_MOST_SPREAD = 4.0
# How far to look for a better point, in standard deviations of the swarm, and the gain that counts as one.
_PROBES, _REAL_GAIN = (1.5, 5.0), 0.5
_STARTS, _SWARMS, _PILOT, _STEPS, _VERDICT = range(5)


class MaximisationState(NamedTuple):
    """The state of iterated filtering, and of the gradient steps after it.

    Attributes:
        is_free: The elements that move.
        reach: How far they may move over the first pass.
        attempt: How many times the fit has been resumed after finishing.
        furthest: How far they may move over any pass.
        centres: The swarm's mean after each pass.
        covariances: Its covariance after each.
        best: The highest point yet tried.
        verdict: The result, once it has been checked.
        rival: In an update, the last best point, until the result is compared with it.
    """

    start: Float[np.ndarray, " size"]
    is_free: Bool[np.ndarray, " size"]
    reach: float = FIRST_REACH
    attempt: int = 0
    furthest: float = np.inf
    swarms: tuple[IF2State, ...] = ()
    centres: tuple[np.ndarray, ...] = ()
    covariances: tuple[np.ndarray, ...] = ()
    best: tuple[np.ndarray, Estimate] | None = None
    ascent: Ascent | None = None
    notes: tuple[str, ...] = ()
    verdict: MethodResult | None = None
    rival: Float[np.ndarray, " size"] | None = None

    @property
    def centre(self) -> np.ndarray:
        return np.mean(self.centres[-1 - len(self.centres) // 5 :] or [self.start], 0)

    @property
    def covariance(self) -> np.ndarray:
        return np.mean(self.covariances[-1 - len(self.covariances) // 5 :] or [np.eye(len(self.start))], 0)


class IteratedFiltering(Method):
    """Iterated filtering and then gradient steps, `method='if2'`."""

    name, label = "if2", "IF2"

    @checked_options("the 'if2' method")
    def __init__(
        self,
        sim: Fittable,
        posterior: Posterior,
        seed: int,
        /,
        particles: int | None = None,
        iterations: int = 50,
        starts: int = 4,
        steps: int = 50,
        optimiser: Any = "adam",
        learning_rate: float | None = None,
        discount: float | None = None,
        priors: bool = True,
    ) -> None:
        super().__init__(sim, posterior, seed)
        self.particle_filter = Filter.of(
            posterior, usual_particles(posterior, 2000) if particles is None else particles
        )
        self.iterations, self.steps = (
            whole_number(iterations, "iterations=", least=0),
            whole_number(steps, "steps=", least=0),
        )
        self.starts, self.priors = whole_number(starts, "starts="), priors
        if not (self.iterations or self.steps):
            raise ValueError("iterations= and steps= are both 0, so there is nothing to do.")
        if optimiser != "adam" and not hasattr(optimiser, "update"):
            raise TypeError(f"optimiser= takes 'adam' or an optax optimiser, not {optimiser!r}.")
        is_long = self.particle_filter.timetable.is_observed.sum() > _MANY_TIMES
        discount = checked_discount((_DISCOUNT if is_long else 1) if discount is None else discount)
        optimiser = optax_optimiser(optimiser, learning_rate, self.steps, 0.4 if self.iterations else 0.1)
        self.score_ascent = ScoreAscent(self.particle_filter, posterior, optimiser, priors, discount)
        if self.iterations:
            self.if2 = IF2(self.particle_filter, posterior, priors)
        elif held := self.score_ascent.held:
            raise CapabilityError(
                f"{', '.join(posterior.short[name] for name in sorted(held))} set the people at the start, who are "
                "whole numbers, so the filter has no gradient in them. Use method='if2'."
            )

    def work_for_gpu(self) -> str | None:
        return work_in_pass(self.particle_filter)

    def work_left(self, state: MaximisationState | None) -> int:
        done = 0 if state is None else len(state.centres) + (state.ascent.done if state.ascent else 0)
        return self.iterations + self.steps - done

    def states(self, state: MaximisationState | None, workers: Workers) -> Iterator[MaximisationState]:
        start = np.asarray(self.posterior.initial, float)
        first = state or MaximisationState(start, np.ones(len(start), bool), rival=self.rival)
        state = first
        try:
            for state in self._climb(first, workers):
                yield state
        except UnexplainedError:
            if first.rival is None:
                raise
        if first.rival is not None and self._is_beaten(state, first.rival, workers):
            yield from self._climb(self.onward(state, None)._replace(start=first.rival), workers)

    def _is_beaten(self, state: MaximisationState, rival: np.ndarray, workers: Workers) -> bool:
        """Whether the search found nothing, or a point clearly below the `rival`."""
        if state.verdict is None:
            return True
        return self._gain(self._estimate(state, state.verdict.x, workers), self._estimate(state, rival, workers), 2) > 0

    def _climb(self, state: MaximisationState, workers: Workers) -> Iterator[MaximisationState]:
        while len(state.centres) < self.iterations:
            yield (state := self._iterated(state, workers))
            workers.tick(1)
        if state.best and state.best[1].value == -np.inf:
            self._estimate(state, state.centre, workers).require_explained()
        if self.steps and state.ascent is None and not state.notes:
            state = self._start_ascent(state, workers)
        while state.ascent and state.ascent.done < self.steps:
            key = random_keys(self.rng(_STEPS, state.attempt, state.ascent.done))
            yield (state := state._replace(ascent=self.score_ascent.stepped(state.ascent, key)))
            workers.tick(1)
        yield state._replace(verdict=self._diagnose(state, workers))

    def _start_ascent(self, state: MaximisationState, workers: Workers) -> MaximisationState:
        """Ready for the gradient steps, or with a note on why iterated filtering's point stands."""
        if not (state.is_free & ~self.posterior.space.mask(self.score_ascent.held)).any():
            return state
        reason = "The gradient is too noisy to improve on it, as is usual with large counts."
        try:
            ascent = self.score_ascent.at(state.centre, state.covariance, state.is_free)
            keys = random_keys(self.rng(_PILOT, state.attempt), _PILOT_PASSES)
            if not self.iterations or self.score_ascent.would_gain(ascent, self.steps, keys, workers):
                return state._replace(ascent=ascent)
        except CapabilityError as error:
            if not self.iterations:
                raise
            reason = str(error)
        return state._replace(notes=(f"no gradient steps followed iterated filtering. {reason}",))

    def _iterated(self, state: MaximisationState, workers: Workers) -> MaximisationState:
        """One more pass. Swarms from several starts race for the first round."""
        swarms, done = state.swarms, len(state.centres)
        if not swarms:
            scattered = scatter(self.posterior.space, self.rng(_STARTS), (self.starts - 1) * (state.attempt == 0))
            swarms = tuple(map(self.if2.at, [state.start, *scattered]))
            state = state._replace(best=(state.start, self._estimate(state, state.start, workers, _ROUND_PASSES)))
        reach = min(reach_at(done, self.iterations, state.reach), state.furthest)

        def iterated(index: int, swarm: IF2State) -> IF2State:
            return self.if2.iterate(swarm, reach, state.is_free, self.rng(_SWARMS, state.attempt, done, index))

        swarms = tuple(workers.map(iterated, range(len(swarms)), swarms))
        state = state._replace(swarms=swarms, furthest=0.975 * state.furthest)
        if (done + 1) % _ROUND == 0 or done + 1 == self.iterations:
            state = self._reviewed(state, reach, workers)
        leader = state.swarms[0]
        return state._replace(
            centres=(*state.centres, leader.centre), covariances=(*state.covariances, leader.covariance)
        )

    def _reviewed(self, state: MaximisationState, reach: float, workers: Workers) -> MaximisationState:
        """Wandering parameters can follow data that no fixed ones would, and so drift downhill."""
        assert state.best is not None
        tried = [(swarm, self._estimate(state, swarm.centre, workers, _ROUND_PASSES)) for swarm in state.swarms]
        (swarm, found), (x, best) = max(tried, key=lambda each: (self._objective(each[1]), each[0].merit)), state.best
        if self._gain(found, best, 2) > _REAL_LOSS:
            back = swarm._replace(x=np.tile(x, (len(swarm.x), 1)), centre=x)
            return state._replace(swarms=(back,), furthest=reach / 2)
        return state._replace(
            swarms=(swarm,),
            best=state.best if self._objective(best) > self._objective(found) else (swarm.centre, found),
        )

    def _estimate(self, state: MaximisationState, x: np.ndarray, workers: Workers, passes: int = PASSES) -> Estimate:
        keys = random_keys(self.rng(_VERDICT, state.attempt, len(state.centres), passes), passes)
        return estimate(self.particle_filter, x, self.posterior.observations, keys, workers)

    def _objective(self, found: Estimate) -> float:
        return found.value + (found.log_prior if self.priors else 0.0)

    def _gain(self, found: Estimate, other: Estimate, errors: float) -> float:
        """How much higher `other` is, less some standard errors."""
        if -np.inf in (found.value, other.value):
            return np.inf if other.value > -np.inf else -np.inf
        error = min(found.spread, other.spread, _MOST_SPREAD) * np.sqrt(1 / len(found.logs) + 1 / len(other.logs))
        return self._objective(other) - self._objective(found) - errors * error

    def _diagnose(self, state: MaximisationState, workers: Workers) -> MethodResult:
        """The most refined point stands, unless an earlier one is clearly higher."""
        points = [*([state.ascent.x] if state.ascent else []), *([state.centre, state.best[0]] if state.best else [])]
        x, found = points[0], self._estimate(state, points[0], workers)
        for point in points[1:]:
            if self._gain(found, other := self._estimate(state, point, workers), 2) > 0:
                x, found = point, other
        found.require_explained()
        problems = [self._too_noisy(found), self._still_rising(state, x, found, workers)]
        return MethodResult(
            x,
            tuple(filter(None, problems)),
            state.notes,
            -self._objective(found),
            particles=self.particle_filter.count,
            log_likelihood=(found.value, found.error),
            covariance=state.covariance if state.centres else None,
        )

    def _too_noisy(self, found: Estimate) -> str | None:
        if (failed := int(np.isinf(found.logs).sum())) > PASSES / 4:
            return f"At the best point, {failed} of {PASSES} passes gave minus infinity. {found.problem}"
        if found.spread <= _MOST_SPREAD:
            return None
        return (
            f"The log-likelihood varies by {found.spread:.1f} between passes, too much to find its maximum. Raise "
            f"particles= above {self.particle_filter.count:,}, or check whether the model can follow the data."
        )

    def _still_rising(self, state: MaximisationState, x: np.ndarray, found: Estimate, workers: Workers) -> str | None:
        """Small steps stop moving wherever they are, so the likelihood is tried further along the way they went."""
        earlier = state.centres[len(state.centres) // 2] if state.centres else state.start
        ways = [x - earlier, *([state.ascent.uphill] if state.ascent else [])]
        inverse = np.linalg.pinv(state.covariance if state.centres else np.eye(len(x)) / 100, hermitian=True)
        for way in (way / length for way in ways if (length := np.sqrt(way @ inverse @ way)) > 0):
            for distance in _PROBES:
                other = self._estimate(state, x + distance * way, workers)
                if self._gain(found, other, 3) > _REAL_GAIN:
                    return (
                        f"The search stopped short: the log-likelihood is {self._gain(found, other, 0):.1f} higher "
                        "nearby. Go on with fit.resume(), or raise iterations= and steps=."
                    )
                if self._gain(found, other, -3) < 0:
                    break
        return None

    def outcome(self, state: MaximisationState) -> MethodResult:
        return state.verdict or MethodResult(
            state.ascent.x if state.ascent else state.centre, particles=self.particle_filter.count
        )

    def onward(self, state: MaximisationState, draws: int | None) -> MaximisationState:
        return MaximisationState(self.outcome(state).x, state.is_free, FIRST_REACH / 2, state.attempt + 1)


class GradientAscent(IteratedFiltering):
    """The gradient steps alone."""

    label = "optax"

    @checked_options("an optax method")
    def __init__(
        self,
        optimiser: Any,
        sim: Fittable,
        posterior: Posterior,
        seed: int,
        /,
        particles: int | None = None,
        steps: int = 200,
        learning_rate: float | None = None,
        discount: float | None = None,
        priors: bool = True,
    ) -> None:
        options = dict(optimiser=optimiser, learning_rate=learning_rate, discount=discount, priors=priors)
        super().__init__(sim, posterior, seed, particles, 0, steps=whole_number(steps, "steps="), **options)
        self.name = optimiser if isinstance(optimiser, str) else "optax"
