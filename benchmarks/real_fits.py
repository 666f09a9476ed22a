"""The models that people fit, with delays, walks and groups: each as a sim that is ready for `fit()`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import starsim_jax as ss

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"


def swiss(std: Any = 0.3, data: Any = None) -> ss.Sim:
    """R-swiss: daily reports of COVID-19, with a weekly walk of spread `std`, a fitted delay and weekdays."""
    S, E, I, R = ss.states("S E I R")
    start = ss.par(1.0, prior=ss.lognormal(mean=1, std=0.5), name="beta_start")
    beta = ss.random_walk(start, std=std, every=ss.weeks(1))
    onset = E >> I @ ss.erlang(2, ss.days(3))
    weekday = ss.par([1.0] * 7, prior=ss.lognormal(mean=1, std=0.3), name="weekday")
    covid = ss.Disease(
        name="covid",
        beta=beta,
        infection=S >> E @ beta * I,
        onset=onset,
        recovery=I >> R @ ss.erlang(2, ss.days(4)),
        reports=ss.outcome(
            0.1 * onset,
            delay=ss.lognormal(mean=ss.par(8, bounds=[3, 15], prior=ss.normal(8, 1), name="delay"), std=4),
            scale=ss.periodic(ss.apply(lambda days: days / days.mean(), weekday), period=7),
            likelihood=ss.nbinom(n=1 / ss.par(0.1, prior=ss.expon(mean=0.1), name="dispersion")),
        ),
        init_n=ss.par(10, prior=ss.lognormal(mean=20, std=40), name="seeds"),
    )
    if data is None:
        path = DATA / "swiss_covid_2020.csv"
        data = ss.SimData(path, aliases={"reports": "report_dt"}, ignore_extra=True, start="2020-02-24")
    return ss.Sim(covid, total_pop=8.57e6, start="2020-02-09", unit="day", data=data)


def swiss_with_spread() -> ss.Sim:
    """R-swiss, with the spread of its walk fitted too."""
    return swiss(ss.par(0.3, prior=ss.expon(mean=0.3), name="spread"))


def ages() -> ss.Sim:
    """R-ages: a year of weekly admissions and deaths in 16 ages. The counts are made up, so it is only for timing."""
    age = np.arange(16)
    contacts, sizes = 0.3 + 4 * np.exp(-abs(age[:, None] - age)), 5e6 - 2e5 * age
    S, E, I, R = ss.states("S E I R")
    beta = ss.random_walk(_about(0.025, 1, "beta_start"), std=0.1, every=ss.weeks(1))
    onset = E >> I @ ss.erlang(2, ss.days(3))

    def stream(name: str, share: float, mean: float, std: float) -> ss.outcome:
        delay = ss.lognormal(
            mean=ss.par(mean, bounds=[mean / 3, 2 * mean], prior=ss.normal(mean, 1), name=f"{name}_delay"), std=std
        )
        return ss.outcome(_about(share, 1, f"{name}_share", by="age") * onset, delay=delay, likelihood=ss.nbinom(n=20))

    flu = ss.Disease(
        name="flu",
        beta=beta,
        infection=S >> E @ beta * I,
        onset=onset,
        recovery=I >> R @ ss.erlang(2, ss.days(4)),
        waning=R >> S @ 1 / 180,
        admissions=stream("admissions", 0.01, 8, 4),
        deaths=stream("deaths", 0.002, 18, 8),
        init_prev=_about(1e-4, 1, "seeded"),
    )
    admissions, deaths = np.random.default_rng(0).poisson(50, (2, 52 * 16))
    data = dict(day=np.repeat(7 * np.arange(1, 53), 16), age=np.tile(5 * age, 52), admissions=admissions, deaths=deaths)
    groups = {"age": dict(zip(5 * age, sizes, strict=True))}
    return ss.Sim(flu, networks=ss.contacts(age=contacts), stratify=groups, unit="day", data=data)


def states(places: Sequence[str] | None = None, start: Any = None) -> ss.Sim:
    """R-states: weekly admissions with influenza in these states, or all 52, with a shared walk and one for each.

    `start` is each state's first beta. By default it is one number, times a factor for each state.
    """
    sizes = pd.read_csv(DATA / "flusight_population.csv", index_col="place").population
    sizes = sizes if places is None else sizes[list(places)]
    if start is None:
        start = _about(0.33, 0.2, "beta_start") * _about(1, 0.05, "factor", by="place")
    shared = ss.random_walk(1, std=0.06, every=ss.weeks(1), name="shared")
    own = ss.random_walk(start, std=0.04, every=ss.weeks(1), name="own")
    S, E, I, R = ss.states("S E I R")
    onset = E >> I @ ss.erlang(2, ss.days(3))
    flu = ss.Disease(
        name="flu",
        infection=S >> E @ shared * own * I,
        onset=onset,
        recovery=I >> R @ ss.erlang(2, ss.days(4)),
        admissions=ss.outcome(0.008 * onset, delay=ss.lognormal(mean=4, std=2), likelihood=ss.nbinom(n=30)),
        init_prev=_about(1e-4, 1, "seeded", by="place"),
    )
    path, where = DATA / "flusight_known.csv", {"place": list(sizes.index)}
    data = ss.SimData(path, as_of="2024-01-27", start="2023-10-14", where=where)
    return ss.Sim(flu, stratify={"place": sizes.to_dict()}, start="2023-09-23", unit="day", data=data)


def pooled_states(places: Sequence[str] = ("CA", "NY", "TX", "WY")) -> ss.Sim:
    """Some states, whose first betas are drawn from one lognormal with a fitted mean and spread."""
    mean, std = _about(0.33, 0.2, "start_mean"), ss.par(0.03, prior=ss.expon(mean=0.03), name="start_std")
    return states(places, ss.par(0.33, by="place", prior=ss.lognormal(mean=mean, std=std), name="beta_start"))


def ebola(as_of: str = "2014-10-15", data: Any = None) -> ss.Sim:
    """Daily onsets of Ebola in Sierra Leone as known on a date, but for its last 10 days, with a fitted spread."""
    S, E, I, R = ss.states("S E I R")
    start = ss.par(0.25, prior=ss.lognormal(mean=0.25, std=0.1), name="beta_start")
    beta = ss.random_walk(start, std=ss.par(0.15, prior=ss.expon(mean=0.15), name="spread"), every=ss.weeks(1))
    onset = E >> I @ ss.erlang(2, ss.days(10))
    size = ss.par(10, prior=ss.lognormal(mean=10, std=10), name="size")
    disease = ss.Disease(
        name="ebola",
        beta=beta,
        infection=S >> E @ beta * I,
        onset=onset,
        recovery=I >> R @ ss.days(5.3),
        cases=ss.outcome(onset, likelihood=ss.nbinom(n=size)),
        init_n=ss.par(20, prior=ss.lognormal(mean=20, std=30), name="seeds"),
    )
    if data is None:
        stop = pd.Timestamp(as_of) - pd.Timedelta(days=10)
        columns = {"date": "date_of_onset", "reported": "date_of_sample"}
        data = ss.linelist(DATA / "ebola_line_list.csv", "cases", as_of=as_of, stop=stop, **columns)
    return ss.Sim(disease, total_pop=7e6, start="2014-05-04", unit="day", data=data)


def _about(median: float, sigma: float, name: str, **options: Any) -> ss.par:
    """A parameter whose logarithm has a normal prior, of standard deviation `sigma`."""
    mean = median * np.exp(sigma**2 / 2)
    return ss.par(median, prior=ss.lognormal(mean=mean, std=mean * np.sqrt(np.expm1(sigma**2))), name=name, **options)
