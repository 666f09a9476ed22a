"""An epidemic on a network in starsim-jax. Usage: network_ours.py SCENARIO AGENTS DAYS RUNS [TRANSMISSION or KAPPA]"""

import sys

from common import time_runs
from scenarios import SCENARIOS, graph_of, small_world

import starsim_jax as ss


def build(scenario: str, agents: int, days: int, network: ss.StaticNet, **options: object) -> ss.Sim:
    chance, seeds, exits, infectious = SCENARIOS[scenario]
    states = dict(zip(["S", *exits, "R"], ss.states(["S", *exits, "R"]), strict=True))
    first, spreading = next(iter(exits)), sum(states[name] for name in infectious)
    transitions = [states[a] >> states[b] @ ss.probperday(x) for a in exits for b, x in exits[a].items()]
    disease = ss.Disease(
        transitions,
        infection=states["S"] >> states[first] @ ss.probperday(chance) * spreading,
        init_n={first: seeds if seeds >= 1 else seeds * agents},
    )
    solver = ss.solvers.abm(step="wholestep", infection="single", **options)
    return ss.Sim(disease, networks=network, n_agents=agents, stop=days, solver=solver, verbose=0)


if __name__ == "__main__":
    scenario, (agents, days, runs), mode = sys.argv[1], map(int, sys.argv[2:5]), "".join(sys.argv[5:]) or "auto"
    options = dict(transmission=mode) if mode.isalpha() else dict(kappa=float(mode))
    network = ss.StaticNet(edges=small_world(agents, *graph_of(scenario)))
    model = build(scenario, agents, days, network, **options).model
    time_runs(lambda seed: model(key=seed), lambda results: 1 - float(results["S"].values[-1]) / agents, runs)
