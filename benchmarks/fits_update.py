"""Ebola as known on 15 October: fitted afresh, or from the week before's fit.

Usage: fits_update.py METHOD fresh|update

Each is the whole wait of its user, so the fresh fit compiles. The sim stops after both weeks' data.
"""

import sys
import time

import real_fits
from common import DATA, report

method, way = sys.argv[1:]
last = real_fits.ebola("2014-10-08").new(stop="2014-10-12").fit(method=method) if way == "update" else None
began = time.perf_counter()
if last:
    fit = last.update(DATA / "ebola_line_list.csv", as_of="2014-10-15", stop="2014-10-05")
else:
    fit = real_fits.ebola("2014-10-15").new(stop="2014-10-12").fit(method=method)
seconds = time.perf_counter() - began
columns = {name: [float(row[name]) for row in fit.table.values()] for name in ("mean", "sd")}
report(seconds=seconds, converged=bool(fit.converged), **columns)
