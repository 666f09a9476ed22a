"""A whole real fit by default settings, with compiling. Usage: fits_whole.py swiss|ebola|states [METHOD]

Swiss and Ebola are given their counts as plain frames, so that the first release can run this too.
"""

import sys
import time

import numpy as np
import pandas as pd
import real_fits
from common import DATA, report


def swiss() -> object:
    reports = pd.read_csv(DATA / "swiss_covid_2020.csv").query("date >= '2020-02-24'")
    return real_fits.swiss(data=pd.DataFrame({"date": reports.date, "reports": reports.report_dt}))


def ebola() -> object:
    known = pd.read_csv(DATA / "ebola_line_list.csv").query("date_of_sample <= '2014-10-15'")
    dates = pd.date_range("2014-05-18", "2014-10-05").strftime("%Y-%m-%d")
    cases = known.date_of_onset.value_counts().reindex(dates, fill_value=0)
    return real_fits.ebola(data=pd.DataFrame({"date": dates, "cases": cases.to_numpy()}))


method = sys.argv[2] if sys.argv[2:] else "nuts"
began, cpu = time.perf_counter(), time.process_time()
fit = {"swiss": swiss, "ebola": ebola, "states": real_fits.states}[sys.argv[1]]().fit(method=method)
draws = {name: np.asarray(each) for name, each in fit.samples.items()}
seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
figures = {"seconds": seconds, "cores": cpu / seconds, "converged": bool(fit.converged)}
if method == "nuts":
    from numpyro.diagnostics import effective_sample_size

    figures["ess"] = min(float(effective_sample_size(each).min()) for each in draws.values())
    figures["divergences"] = int(fit.divergences)
report(**figures, answer=[float(draws["beta_start"].mean())])
