"""The peak memory of building a network and running N-B on it. Usage: network_memory.py AGENTS"""

import sys

from common import peak_megabytes, report
from network_ours import build

import starsim_jax as ss


def run(agents: int) -> None:
    build("B", agents, 100, ss.StaticNet(n_contacts=10, rewire=0.05)).run()


imported = peak_megabytes()
run(1000)
started = peak_megabytes()
run(int(sys.argv[1]))
report(imported=imported, started=started, peak=peak_megabytes())
