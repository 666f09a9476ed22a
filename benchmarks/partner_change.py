"""The partner-change model's prevalence after 10 and 20 years, beside that of agents. Usage: partner_change.py"""

import numpy as np

import starsim_jax as ss

S, I = ss.states("S I")
# Each is the chance in an act, the yearly rate of recovery, and the network.
CASES = {
    "Five weeks, one at a time": (0.004, 0.1, ss.SexualNet(dur=0.1, acts=60, n_contacts=0.9)),
    "Five years, one at a time": (0.004, 0.05, ss.SexualNet(dur=5, acts=80, n_contacts=0.8)),
    "A year, concurrent": (0.01, 0.3, ss.SexualNet(dur=1, acts=80, n_contacts=1, concurrency=True)),
    "Six months, one at a time, cleared in a year": (0.06, 1.0, ss.SexualNet(dur=0.5, acts=80, n_contacts=0.8)),
}

for name, (chance, recovery, network) in CASES.items():
    sis = ss.Disease(S >> I @ ss.peract(chance) * I, I >> S @ recovery, init_prev=0.05)
    sim = ss.Sim(sis, networks=network, total_pop=20_000, stop=20, unit="year", dt=1 / 52, verbose=0)
    agents = np.asarray(ss.parallel(sim, n_runs=10, keep="I").results["I"].values).mean(0)
    groups = np.asarray(sim.new(solver="ode").run().results["I"].values)
    print(f"| {name} |", *(f"{x[520] / 200:.1f}%, {x[1040] / 200:.1f}% |" for x in (agents, groups)))
