"""The epidemics on networks that both sides run, and their ties."""

from typing import Any

import numpy as np

# The daily chance along a tie; the seeds, as a share if below 1; each exit's daily chance; and who transmits.
SCENARIOS = {
    "A": (2 / 51, 100, {"E": {"I": 1 / 4}, "I": {"H": 1 / 134, "R": 1 / 7}, "H": {"R": 1 / 7}}, "I"),
    "B": (2 / 51, 100, {"E": {"I": 1 / 4}, "I": {"R": 1 / 7}}, "EI"),
    "C": (0.05, 0.01, {"I": {"R": 0.2}}, "I"),
    "D": (0.3, 10, {"E": {"I": 1 / 10}, "I": {"R": 1 / 8}}, "I"),
}


def graph_of(scenario: str) -> tuple[int, float]:
    """The degree of its small world, and the share of ties that are rewired."""
    return (50, 0.1) if scenario == "C" else (10, 0.05)


def small_world(agents: int, degree: int, rewire: float) -> np.ndarray:
    """A Watts-Strogatz graph as an array of pairs, with no loops or repeats."""
    rng, side = np.random.default_rng(0), degree // 2
    near = np.repeat(np.arange(agents), side)
    far = (near + np.tile(np.arange(1, side + 1), agents)) % agents
    is_moved = rng.random(far.size) < rewire
    far[is_moved] = rng.integers(agents, size=is_moved.sum())
    pairs = np.unique((np.minimum(near, far) * agents + np.maximum(near, far))[near != far])
    return np.stack(np.divmod(pairs, agents), axis=1)


# The SIRS of epipack's README, on a random graph of mean degree 50.
SIRS: dict[str, Any] = dict(agents=10_000, ties=250_000, beta=2.5 / 50, recovery=1.0, waning=1 / 7, seeds=100, days=40)


def sirs_ties() -> np.ndarray:
    pairs = np.sort(np.random.default_rng(0).integers(SIRS["agents"], size=(2 * SIRS["ties"], 2)), 1)
    pairs = np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)
    return np.random.default_rng(1).permutation(pairs)[: SIRS["ties"]]
