"""The same HIV model in Starsim 3, with its people, births, deaths, edges and transmission.

Usage: hiv_starsim.py AGENTS RUNS. Starsim's own sexual networks are monogamous, so this one forms its own ties.
"""

import sys
from typing import Any

import numpy as np
import pandas as pd
import starsim as ss
from common import time_runs

DT = 1 / 12
RNG = np.random.default_rng(0)


def steps_of(years: np.ndarray) -> np.ndarray:
    return np.floor(years / DT + RNG.random(len(years)))


def per_step(rel_trans: float) -> float:
    """Starsim's factor multiplies the chance in a step, and ours the chance in an act."""
    return (1 - (1 - 0.00125 * rel_trans) ** (80 * DT)) / (1 - (1 - 0.00125) ** (80 * DT))


class Partners(ss.SexualNetwork):
    """A mean of one partner at a time for each adult, for two years on average, with 80 acts a year."""

    def init_post(self) -> None:
        super().init_post(add_pairs=False)
        self.add_pairs(is_start=True)

    def add_pairs(self, is_start: bool = False) -> None:
        people = self.sim.people
        adult = people.age >= 15
        men, women = (adult & people.male).uids, (adult & people.female).uids
        # As many form as have ended, by death too, and as the newly adult need.
        count = max(min(len(men), len(women)) - len(self.edges.p1), 0)
        steps = steps_of(RNG.exponential(2, count)) + 0.5 * is_start
        p1, p2 = (ss.uids(RNG.choice(side, count)[steps > 0]) for side in (men, women))
        self.append(p1=p1, p2=p2, beta=np.ones(len(p1)), dur=steps[steps > 0], acts=np.full(len(p1), 80))

    def step(self) -> None:
        self.end_pairs()
        self.add_pairs()

    def net_beta(self, disease_beta: Any = None, **_: Any) -> Any:
        return 1 - (1 - disease_beta) ** (self.edges.acts * DT)


class HIV(ss.Infection):
    def __init__(self) -> None:
        super().__init__()
        self.define_pars(
            beta={"partners": [0.0015, 0.001]},
            init_prev=ss.bernoulli(lambda self, sim, uids: 0.05 * (sim.people.age[uids] >= 15)),
        )
        stages = map(ss.BoolState, ("acute", "chronic", "late", "on_art"))
        self.define_states(*stages, ss.FloatArr("ti_next"), ss.FloatArr("ti_art"))

    def enter(self, stage: Any, uids: Any, years: np.ndarray, rel_trans: float) -> None:
        self.acute[uids] = self.chronic[uids] = self.late[uids] = self.on_art[uids] = False
        stage[uids], self.ti_next[uids], self.rel_trans[uids] = True, self.ti + steps_of(years), rel_trans

    def settle(self, uids: Any) -> None:
        self.enter(self.chronic, uids, RNG.gamma(2, 4, len(uids)) - DT, 1)

    def set_prognoses(self, uids: Any, sources: Any = None) -> None:
        super().set_prognoses(uids, sources)
        self.infected[uids] = True
        if np.ndim(sources) == 0:
            self.settle(uids)
        else:
            self.enter(self.acute, uids, RNG.exponential(0.25, len(uids)), per_step(26))

    def step_state(self) -> None:
        # A stage is left in the step after its last of transmitting.
        self.settle(((self.acute | self.on_art) & (self.ti_next < self.ti)).uids)
        late = (self.chronic & (self.ti_next < self.ti)).uids
        self.enter(self.late, late, RNG.exponential(0.75, len(late)) - DT, per_step(7))
        dying = (self.late & (self.ti_next < self.ti)).uids
        self.rel_trans[dying] = 0
        self.sim.people.request_death(dying)


class Care(ss.Intervention):
    def __init__(self) -> None:
        super().__init__()
        self.define_pars(tested=ss.bernoulli(0.3), linked=ss.bernoulli(0.9))

    def step(self) -> None:
        hiv = self.sim.diseases.hiv
        if self.ti >= 120 and self.ti % 12 == 0:
            tested = self.pars.tested.filter(((self.sim.people.age >= 15) & ~hiv.on_art).uids)
            hiv.ti_art[self.pars.linked.filter(tested[hiv.chronic[tested] | hiv.late[tested]])] = self.ti + 1
        starting = (hiv.ti_art == self.ti).uids
        hiv.enter(hiv.on_art, starting, RNG.exponential(20, len(starting)), 0.04)


def run(seed: int) -> Any:
    sim = ss.Sim(
        people=ss.People(agents, age_data=pd.DataFrame(dict(age=np.arange(80), value=1.0))),
        diseases=HIV(),
        networks=Partners(),
        demographics=[ss.Births(birth_rate=ss.peryear(30)), ss.Deaths(death_rate=ss.peryear(12))],
        interventions=Care(),
        start=2000,
        stop=2030,
        dt=ss.years(DT),
        rand_seed=seed,
        verbose=0,
    )
    return np.asarray(sim.run().results.hiv.new_infections)


agents, runs = map(int, sys.argv[1:])
time_runs(run, lambda infections: infections.sum() / agents, runs)
