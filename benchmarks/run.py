"""Run starsim-jax beside its peers, each in its own process, and write the figures into docs/benchmarks.md.

Usage: run.py [WORKLOAD ...]. Exits with 1 if a target is missed or the answers differ.
"""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path

import workloads

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
COLUMNS = ["Workload", "starsim-jax", "Against", "Tuned peer", "Ratio", "Over the tuned peer", "Target"]
Workloads = dict[str, Callable[[], Iterator[workloads.Row]]]
# XLA does the work in these, so they are run under each version of JAX.
BY_XLA: Workloads = {
    "O-1": functools.partial(workloads.seir, 1),
    "O-16": functools.partial(workloads.seir, 16),
    "F-school": workloads.school,
    "R-swiss": functools.partial(workloads.real_gradient, "swiss"),
    "R-ages": functools.partial(workloads.real_gradient, "ages"),
    "R-states": functools.partial(workloads.real_gradient, "states"),
    "S-16": workloads.binomial,
    "import": workloads.importing,
}
# Unless they are named, these are run under the newest JAX alone, and the others under the oldest.
BY_NEWEST: Workloads = {
    "fits": workloads.real_fits,
    "fit-states": workloads.states_fit,
    "updates": workloads.updates,
    "growth": workloads.growth,
    "headlines": workloads.native_headlines,
}
OTHERS: Workloads = {
    "P": workloads.places,
    "F-london": workloads.london,
    "chains": workloads.many_chains,
    "cores": workloads.cores,
    "D": workloads.defaults,
    "G": workloads.events,
    "N": workloads.networks,
    "agents": workloads.agents,
    "N-memory": workloads.network_memory,
    "rows": workloads.table_rows,
    "loop": workloads.many_sims,
}
ON_GPU: Workloads = {"GPU": workloads.gpu, "GPU-school": workloads.gpu_school}
JAX = ".".join(metadata.version("jax").split(".")[:2])


def line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def record(cells: list[str]) -> None:
    """Rewrite the row of this name, in a table that is marked as being for this version of JAX."""
    by_column = dict(zip(COLUMNS, cells, strict=True))

    def table(found: re.Match[str]) -> str:
        marker, header, *rows = found[0].splitlines()
        new = line([by_column[name] for name in header.strip("| ").split(" | ")])
        return "\n".join([marker, header, *(new if row.startswith(f"| {cells[0]} |") else row for row in rows), ""])

    PAGE.write_text(re.sub(rf"<!-- jax {re.escape(JAX)} -->\n(\|.*\n)+", table, PAGE.read_text()))


def main(names: list[str]) -> bool:
    known = BY_XLA | BY_NEWEST | OTHERS | ON_GPU
    if unknown := set(names) - set(known):
        sys.exit(f"Unknown workload {unknown.pop()!r}. Choose from: {', '.join(known)}.")
    print(f"jax {JAX}\n{line(COLUMNS)}")
    is_all_met = True
    for name in names or (BY_XLA | OTHERS if JAX == "0.10" else BY_XLA | BY_NEWEST):
        for cells, is_met in known[name]():
            cells[-1] += "" if is_met else " MISSED"
            print(line(cells), flush=True)
            record(cells)
            is_all_met &= is_met
    return is_all_met


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
