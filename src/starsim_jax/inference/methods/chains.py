"""Markov chains on the cores, in rounds short enough to interrupt, with a warm-up that they share."""

import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ...backend.workers import Workers
from ...errors import whole_number
from ...options import require_memory
from .diagnostics import MANY_CHAINS
from .method_base import Method, MethodResult

# The most iterations in a round, and about how long it may keep Ctrl-C and the progress bar waiting.
LONGEST_ROUND, _PATIENCE = 250, 0.25
# Arrays by name, whose first axis is of draws or, once the chains are stacked, whose first two are (chains, draws).
Draws = dict[str, Any]
# The lengths of the stages of warm-up, and whether each ends by estimating the covariance.
Windows = Sequence[tuple[int, bool]]


class MCMCState(NamedTuple):
    """The state of a set of Markov chains.

    Attributes:
        tuning: What the chains share, such as their metric.
        wanted: The number of draws to keep from each chain.
        stage: The index of the window of warm-up; after the last, draws are kept.
        rounds: The draws of this stage so far.
        windows: The warm-up, where its length is the method's to choose.
        most: The number of draws that the method may go on to by itself.
        unstarted: The modes that hold mass, but for which there were no chains left to start at.
    """

    chains: list[Any]
    tuning: Any
    wanted: int
    stage: int = 0
    rounds: tuple[Draws, ...] = ()
    windows: Windows | None = None
    most: int = 0
    unstarted: tuple[np.ndarray, ...] = ()

    @property
    def taken(self) -> int:
        return sum(each["x"].shape[1] for each in self.rounds)

    @property
    def draws(self) -> Draws:
        return jax.tree.map(lambda *columns: np.concatenate(columns, 1), *self.rounds)


def _windows(warmup: int) -> Windows:
    """A warm-up of this length, as Stan divides it."""
    if warmup < 20:
        return [(warmup, False)]
    first, last, size = (75, 100, 25) if warmup >= 300 else (warmup * 15 // 100, warmup // 5, warmup // 5)
    left, sizes = warmup - first - last, []
    while left:
        sizes.append(left if left < 3 * size else size)
        left, size = left - sizes[-1], 2 * size
    return [(first, False), *((size, True) for size in sizes), (last, False)]


class Chains(Method):
    """The base of the MCMC methods.

    A chain is a named tuple with its position as `x`. With `is_vectorised`, there is one that holds them all.
    """

    gives_draws, is_vectorised = True, False

    def set_lengths(self, chains: int, draws: int, warmup: int, numbers: int) -> None:
        """Each draw holds this many `numbers`."""
        self.chains, self.wanted = whole_number(chains, "chains="), whole_number(draws, "draws=", least=4)
        self.windows, self._numbers = _windows(whole_number(warmup, "warmup=", least=0)), numbers
        self._require_room(self.wanted + warmup)

    def _require_room(self, draws: int) -> None:
        what, size = f"{self.chains:,} chains of {draws:,} draws", self.posterior.space.size
        require_memory(4 * self.chains * draws * self._numbers + 8 * size**2, what, "Take fewer draws")

    @abstractmethod
    def init(self, workers: Workers) -> tuple[list[Any], Any]:
        """The chains at their starts, and their first tuning."""

    def planned(self, state: MCMCState) -> MCMCState:
        """The first state, with any lengths that the method chooses for itself."""
        return state

    def continued(self, state: MCMCState) -> MCMCState:
        """The state with more to do, if the draws that were wanted are not enough; or else with `most` at 0."""
        return state._replace(most=0)

    @abstractmethod
    def advanced(self, chain: Any, tuning: Any, count: int, is_warming: bool, workers: Workers) -> tuple[Any, Draws]:
        """Take `count` iterations. How they are split must not change the draws."""

    @abstractmethod
    def retuned(self, state: MCMCState) -> MCMCState:
        """The state at the end of a window, having learnt from its draws."""

    def after_warmup(self, state: MCMCState) -> MCMCState:
        """The state at the end of warm-up."""
        return state

    @abstractmethod
    def diagnose(self, state: MCMCState, draws: Draws) -> MethodResult:
        """The outcome of at least one kept draw."""

    def heading(self, outcome: MethodResult) -> str:
        (chains, draws, _), stats = outcome.x.shape, outcome.stats
        divergences = int(np.sum(stats.get("diverging", 0)))
        moves = f"{stats['accepted'].mean():.0%} accepted" if "accepted" in stats else f"{divergences} divergences"
        return f"{self.label}: {chains} chains of {draws} draws, {moves}" + "; R-hat is nested" * (
            chains >= MANY_CHAINS
        )

    def _warmup(self, state: MCMCState) -> Windows:
        return state.windows or self.windows

    def work_left(self, state: MCMCState | None) -> int:
        state = state or self.planned(MCMCState([], None, self.wanted))
        warmup = sum(length for length, _ in self._warmup(state)[state.stage :])
        return self.chains * (warmup + state.wanted - state.taken)

    def _after_stage(self, state: MCMCState) -> MCMCState:
        if state.stage == len(self._warmup(state)):
            return self.continued(state)
        state = self.retuned(state) if self._warmup(state)[state.stage][1] else state
        state = state._replace(stage=state.stage + 1, rounds=())
        return self.after_warmup(state) if state.stage == len(self._warmup(state)) else state

    def states(self, state: MCMCState | None, workers: Workers) -> Iterator[MCMCState]:
        if state is None:
            workers.bar.set_description(f"{self.label} (starting)")
            yield (state := self.planned(MCMCState(*self.init(workers), self.wanted)))
            workers.bar.set_description(self.label, refresh=False)
            workers.bar.reset()
        count = 1
        while (is_warming := state.stage < len(self._warmup(state))) or state.taken < max(state.wanted, state.most):
            length = self._warmup(state)[state.stage][0] if is_warming else state.wanted
            if state.taken == length:
                before, state = self.work_left(state), self._after_stage(state)
                workers.bar.total += self.work_left(state) - before
                continue
            # Processes on several hosts must all take the same rounds, whatever their clocks say.
            began, now = time.perf_counter(), min(count if jax.process_count() == 1 else 25, length - state.taken)
            yield (state := self._round(state, now, is_warming, workers))
            workers.tick(now * self.chains)
            count = int(
                np.clip(now * _PATIENCE / (time.perf_counter() - began + 1e-9), 1, min(8 * count, LONGEST_ROUND))
            )

    def _round(self, state: MCMCState, count: int, is_warming: bool, workers: Workers) -> MCMCState:
        taken = workers.map(lambda chain: self.advanced(chain, state.tuning, count, is_warming, workers), state.chains)
        draws = (
            taken[0][1] if self.is_vectorised else jax.tree.map(lambda *x: np.stack(x), *(each for _, each in taken))
        )
        return state._replace(chains=[chain for chain, _ in taken], rounds=(*state.rounds, draws))

    def outcome(self, state: MCMCState) -> MethodResult:
        if state.stage == len(self._warmup(state)) and state.rounds:
            return self.diagnose(state, state.draws)
        problem = "The chains were still warming up, so the only draws are where they stand."
        return MethodResult(self.positions(state)[:, None], (problem,))

    def positions(self, state: MCMCState) -> np.ndarray:
        """Where each chain stands."""
        return np.vstack([chain.x for chain in state.chains])

    def onward(self, state: MCMCState, draws: int | None) -> MCMCState:
        wanted = (state.taken if state.stage == len(self._warmup(state)) else 0) + whole_number(
            self.wanted if draws is None else draws, "draws="
        )
        self._require_room(wanted)
        return state._replace(wanted=wanted, most=0)
