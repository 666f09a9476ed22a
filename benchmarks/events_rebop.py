"""The exact SIR of a million people in rebop, which is written in Rust."""

import rebop
from common import DAYS, time_events

sir = rebop.Gillespie()
sir.add_reaction(0.3 / 1e6, ["S", "I"], ["I", "I"])
sir.add_reaction(0.1, ["I"], ["R"])


def run() -> object:
    return sir.run({"S": 999_900, "I": 100}, tmax=DAYS, nb_steps=DAYS, rng=1)


recovered = int(run()["R"][-1])
time_events(run, 2 * recovered - 100, [recovered])
