"""Fit five streams of London's COVID-19 data of spring 2020 at once, by age. Usage: london_covid.py FOLDER

The folder has london_covid_hospitals.csv (`date`, `admissions`, `beds`, and `positive` of `swabs`),
london_covid_deaths.csv (`date`, and a column for each age band) and london_covid_serology.csv (`date`, `age`, and
`seropositive` of `tested`). They come from the repository mrc-ide/sarscov2-transmission-england, of Knock and others.
"""

import sys
from pathlib import Path

import starsim_jax as ss

# Rounded sizes of the age groups, by their lower bounds.
AGES = {0: 1.74e6, 15: 5.24e6, 55: 0.9e6, 65: 0.59e6, 75: 0.49e6}


def about(value: float, spread: float, name: str) -> ss.par:
    """A parameter with a lognormal prior, whose standard deviation is `spread` times its mean."""
    return ss.par(value, prior=ss.lognormal(mean=value, std=spread * value), name=name)


LIKELIHOOD = dict(
    admissions=ss.nbinom(n=about(30, 1, "admissions_size")),
    beds=ss.nbinom(n=100),
    deaths=ss.nbinom(n=about(30, 1, "deaths_size")),
    positive=ss.binom(n="swabs"),
    seropositive=ss.binom(n="tested"),
)


def build(folder: str | Path) -> ss.Sim:
    # Those in P are no longer infectious, but a swab is still positive. Those in R have antibodies.
    S, E, I, P, R = ss.states("S E I P R")
    beta = ss.random_walk(about(0.5, 0.3, "beta"), std=0.3, every=ss.weeks(1))
    infection = S >> E @ beta * I
    # Deaths under 55 are counted together, so the children's part of them rests on its prior.
    risks = ss.by(age=[1e-5, 1e-3, 0.008, 0.02, 0.1])
    fatality = ss.par(0.01, by="age", prior=ss.lognormal(mean=risks, std=risks), name="fatality")
    admitted, wait = about(0.025, 0.5, "admitted") * infection, ss.lognormal(mean=10, std=5)
    to_death = ss.lognormal(mean=about(18, 0.2, "to_death"), std=8)
    better_care = ss.timeseries(["2020-04-01", "2020-06-01"], [1, about(0.7, 0.5, "later_fatality")])
    covid = ss.Disease(
        name="covid",
        infection=infection,
        onset=E >> I @ ss.erlang(2, ss.days(3)),
        recovery=I >> P @ ss.erlang(2, ss.days(4)),
        clearance=P >> R @ ss.days(8),
        admissions=ss.outcome(admitted, delay=wait),
        beds=ss.outcome(admitted, delay=wait, dur=about(10, 0.3, "stay")),
        deaths=ss.outcome(fatality * infection, delay=to_death, scale=better_care),
        positive=(I | P).frac,
        seropositive=0.85 * R.frac,
        init_n=about(2000, 2, "seeds"),
    )
    hospitals, deaths, serology = (Path(folder) / f"london_covid_{x}.csv" for x in ("hospitals", "deaths", "serology"))
    data = [hospitals, ss.SimData(deaths, result="deaths"), serology]
    return ss.Sim(covid, stratify=dict(age=AGES), start="2020-02-23", data=data)


if __name__ == "__main__":
    fit = build(sys.argv[1]).fit(likelihood=LIKELIHOOD, method="nuts")
    fit.summarize()
    fit.plot("Rt").savefig("london_covid.png", dpi=80)
