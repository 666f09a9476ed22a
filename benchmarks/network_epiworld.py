"""An epidemic on a network in epiworld. Usage: network_epiworld.py SCENARIO AGENTS DAYS RUNS"""

import sys

import epiworldpy as epi
from common import time_runs
from scenarios import SCENARIOS, graph_of, small_world

scenario, (agents, days, runs) = sys.argv[1], map(int, sys.argv[2:])
chance, seeds, exits, infectious = SCENARIOS[scenario]
states, model = ["S", *exits, "R"], epi.Model()
model.add_state("S", epi.UpdateFun.susceptible([i for i, name in enumerate(states) if i and name not in infectious]))
for state, chances in exits.items():
    for dest, value in chances.items():
        model.add_param(value, state + dest)
    model.add_state(state, epi.UpdateFun.rate([state + dest for dest in chances], list(map(states.index, chances))))
model.add_state("R", None)
virus = epi.Virus("virus", seeds, seeds < 1, chance, 0.0, 0.0)
virus.set_state(1, len(states) - 1, len(states) - 1)
model.add_virus(virus)
model.agents_from_edgelist(*small_world(agents, *graph_of(scenario)).T.tolist(), agents, False)
model.verbose_off()
time_runs(lambda seed: model.run(days, seed), lambda _: 1 - len(model.get_agents_in_state(0)) / agents, runs)
