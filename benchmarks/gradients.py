"""The bias and the spread of the two gradients of a random run, against the exact derivative.

The model is an SIR with beta 0.4 and recovery at 0.2, and the figure is the mean number ever infected, by beta. The
exact values are by dynamic programming for 60 whole steps, and from the jump chain for continuous time.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import starsim_jax as ss

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import exact

BATCH, BATCHES = 2000, 50
ss.options.verbose = 0
S, I, R = ss.states("S I R")
sir = ss.Disease(infection=S >> I @ 0.4 * I, recovery=I >> R @ 0.2, init_n=1)
keys = jax.random.split(jax.random.key(0), BATCHES)


def size(results: ss.Results) -> jax.Array:
    return results["infection"].values.sum()


def exact_slope(is_whole: bool, people: int, seeds: int) -> float:
    def mean(beta: float) -> float:
        if is_whole:
            return -exact.chain_binomial(people, seeds, beta, 1 - np.exp(-0.2), 60).sum(1) @ np.arange(people + 1)
        return exact.final_sizes(people, seeds, beta, 0.2) @ np.arange(people - seeds + 1)

    return (mean(0.4001) - mean(0.3999)) / 2e-4


def cells(means: np.ndarray, truth: float) -> str:
    """From the means of the batches: the bias with its standard error, and the spread of one run."""
    spread = means.std(ddof=1) / truth
    return f"{means.mean() / truth - 1:+.1%} ± {spread / np.sqrt(len(means)):.1%} | {spread * np.sqrt(BATCH):.1f}"


def unless_refused(batch: Callable[[jax.Array], jax.Array], key: jax.Array) -> float | None:
    try:
        return float(batch(key))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "ss.expectation" not in str(error):
            raise
        print("A batch was refused.", file=sys.stderr)
        return None


def measure(solver: object, people: int, seeds: int) -> str:
    is_whole = not isinstance(solver, str)
    times = dict(stop=60) if is_whole else dict(stop=200, dt=5)
    model = ss.Sim(sir, total_pop=people, pars=dict(init_n=seeds), solver=solver, **times).model
    truth, slope = exact_slope(is_whole, people, seeds), jax.grad(lambda beta, key: size(model({"beta": beta}, key)))
    scored = jax.jit(jax.grad(lambda beta, key: ss.expectation(model, size, {"beta": beta}, key, BATCH)))
    try:
        slope(0.4, keys[0])
        batch = jax.jit(lambda key: jax.vmap(slope, (None, 0))(0.4, jax.random.split(key, BATCH)).mean())
        passed = [mean for key in keys if (mean := unless_refused(batch, key)) is not None]
        pathwise = cells(np.array(passed), truth).replace(" |", "* |" if len(passed) < BATCHES else " |")
    except ss.CapabilityError:
        pathwise = "refused | "
    unbiased = cells(np.array([scored(0.4, key) for key in keys]), truth)
    return f"| {solver} | {seeds} of {people} | {truth:.1f} | {pathwise} | {unbiased} |"


print("| Solver | Seeds | Exact | `jax.grad`: bias | spread | `ss.expectation`: bias | spread |\n" + "|---" * 7 + "|")
for solver in (ss.solvers.binomial(substeps=1), "tau", "gillespie"):
    for people, seeds in [(100, 1), (100, 10), (200, 20), *([(1000, 100)] if isinstance(solver, str) else [])]:
        print(measure(solver, people, seeds), flush=True)
