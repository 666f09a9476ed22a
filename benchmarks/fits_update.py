"""A first fit of Ebola, its update with the next week's line list, and that week's fit made afresh.

Usage: fits_update.py METHOD

The sim stops after both weeks' data, so only the first fit compiles.
"""

import sys
import time

import real_fits
from common import DATA, report

method, seconds = sys.argv[1], {}


def timed(name: str, work: object) -> object:
    began = time.perf_counter()
    fit = work()
    seconds[name] = time.perf_counter() - began
    return fit


first = timed("first", lambda: real_fits.ebola("2014-10-08").new(stop="2014-10-12").fit(method=method))
later = timed("update", lambda: first.update(DATA / "ebola_line_list.csv", as_of="2014-10-15", stop="2014-10-05"))
fresh = timed("fresh", lambda: later.declared.fit(method=method, rand_seed=2))
gap = max(abs(row["mean"] - fresh.table[name]["mean"]) / row["sd"] for name, row in later.table.items())
report(**seconds, gap=float(gap), converged=bool(later.converged))
