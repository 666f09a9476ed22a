"""An SIR by events beside EoN's, on one graph. Exits with 1 if the peaks or the final sizes differ."""

import sys

import EoN
import networkx as nx
import numpy as np

import starsim_jax as ss

AGENTS, SEEDS, RUNS, DAYS, BETA, DURATION = 2000, list(range(10)), 1000, 200, 0.04, 5.0
graph = nx.barabasi_albert_graph(AGENTS, 4, seed=0)


def by_eon(seed: int) -> tuple[float, float]:
    t, _, I, R = EoN.fast_SIR(graph, BETA, 1 / DURATION, initial_infecteds=SEEDS, rng=np.random.default_rng(seed))
    return EoN.subsample(np.arange(DAYS + 1), t, I).max(), R[-1]


sir, solver = ss.SIR(beta=BETA, dur_inf=DURATION, init_n=ss.uids(SEEDS)), ss.solvers.abm(step="events")
results = ss.parallel(ss.Sim(sir, networks=ss.StaticNet(graph), stop=DAYS, solver=solver, verbose=0), RUNS).results
ours = np.stack([np.max(results["I"].values, 1), results["R"].values[:, -1]], 1)
theirs = np.array([by_eon(seed) for seed in range(RUNS)])
errors = np.sqrt((ours.var(0) + theirs.var(0)) / RUNS)
for name, a, b, error in zip(("peak", "final size"), ours.mean(0), theirs.mean(0), errors, strict=True):
    print(f"{name}: {a:.1f}, and EoN's {b:.1f}; the standard error of the difference is {error:.1f}")
sys.exit(bool((abs(ours.mean(0) - theirs.mean(0)) > 4 * errors).any()))
