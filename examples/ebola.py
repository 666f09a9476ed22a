"""Nowcast Sierra Leone's Ebola onsets, and estimate Rt by district. Usage: ebola.py ebola_line_list.csv 2014-10-15

The file has the columns `date_of_onset`, `date_of_sample` and `district`: docs/ebola.md says where to get it.
"""

import sys

import pandas as pd

import starsim_jax as ss

path, today = sys.argv[1], pd.Timestamp(sys.argv[2])
first, districts = today - pd.Timedelta(weeks=8), sorted(set(pd.read_csv(path).district))
data = ss.linelist(path, "cases", "date_of_onset", "date_of_sample", dict(place="district"), as_of=today, start=first)
late = ss.lognormal(ss.par(6, prior=ss.lognormal(6, 3)), ss.par(4, prior=ss.lognormal(4, 2)))
noise, seeds = ss.nbinom(n=ss.par(3, prior=ss.lognormal(5, 5))), ss.par(10, prior=ss.lognormal(100, 700), by="place")
Rt = ss.random_walk(ss.par(1.2, prior=ss.lognormal(1.2, 0.5), by="place"), std=0.3, every=14, by="place")
onsets = lambda infection: ss.outcome(infection, reported_after=late, likelihood=noise)  # noqa: E731
ebola = ss.library.Renewal(Rt, generation_time=ss.gamma(15, 9), depletion=False, init_n=seeds, cases=onsets)
fit = ss.Sim(ebola, start=first - pd.Timedelta(days=1), stratify=dict(place=districts), data=data).fit(method="laplace")
if __name__ == "__main__":
    print(fit.nowcast(ss.days(14)).total().quantiles())
    print(fit.project().quantiles(results="Rt", by="place").tail(len(districts)))
