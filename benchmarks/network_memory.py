"""The peak memory of building a network and running N-B on it. Usage: network_memory.py AGENTS"""

import resource
import sys

from common import report
from network_ours import build

import starsim_jax as ss


def megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def run(agents: int) -> None:
    build("B", agents, 100, ss.StaticNet(n_contacts=10, rewire=0.05)).run()


imported = megabytes()
run(1000)
started = megabytes()
run(int(sys.argv[1]))
report(imported=imported, started=started, peak=megabytes())
