"""E-sirs in EoN, by the faster of its two exact simulators for an SIRS. Usage: sirs_eon.py RUNS"""

import sys
from typing import Any

import EoN
import networkx as nx
import numpy as np
from common import time_runs
from scenarios import SIRS, sirs_ties

graph, alone, induced = nx.empty_graph(SIRS["agents"]), nx.DiGraph(), nx.DiGraph()
graph.add_edges_from(sirs_ties().tolist())
alone.add_edge("I", "R", rate=SIRS["recovery"])
alone.add_edge("R", "S", rate=SIRS["waning"])
induced.add_edge(("I", "S"), ("I", "I"), rate=SIRS["beta"])


def run(seed: int) -> Any:
    rng = np.random.default_rng(seed)
    seeds = rng.choice(SIRS["agents"], SIRS["seeds"], replace=False)
    start = dict.fromkeys(graph, "S") | dict.fromkeys(seeds.tolist(), "I")
    return EoN.fast_simple_contagion(graph, alone, induced, start, ("I",), tmax=SIRS["days"], rng=rng)


def infectious(output: Any) -> float:
    return EoN.subsample(np.arange(SIRS["days"] + 1), *output).mean() / SIRS["agents"]


time_runs(run, infectious, int(sys.argv[1]))
