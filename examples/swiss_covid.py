"""Fit an SEIR to Switzerland's COVID-19 reports of spring 2020. Usage: swiss_covid.py swiss_covid_2020.csv

The file has a `date` and a `report_dt` column, and comes from the repository of Grinsztajn, Semenova, Margossian and
Riou, Statistics in Medicine (2021).
"""

import sys

import starsim_jax as ss


def build(path: str) -> ss.Sim:
    S, E, I, R = ss.states("S E I R")
    beta = ss.random_walk(
        start=ss.par(1.0, prior=ss.lognormal(mean=1, std=0.5), name="beta_start"),
        std=0.3,
        every=ss.weeks(1),
    )
    onset = E >> I @ ss.erlang(2, ss.days(3))
    delay = ss.lognormal(mean=ss.par(8, bounds=[3, 15], prior=ss.normal(8, 1), name="delay"), std=4)
    weekday = ss.par([1.0] * 7, prior=ss.lognormal(mean=1, std=0.3), name="weekday")
    dispersion = ss.par(0.1, prior=ss.expon(mean=0.1), name="dispersion")
    covid = ss.Disease(
        name="covid",
        beta=beta,
        infection=S >> E @ beta * I,
        onset=onset,
        recovery=I >> R @ ss.erlang(2, ss.days(4)),
        # Reports cannot tell how many infections are missed, so 1 in 10 reported is an assumption.
        reports=ss.outcome(
            0.1 * onset,
            delay=delay,
            scale=ss.periodic(ss.apply(lambda days: days / days.mean(), weekday), period=7),
            likelihood=ss.nbinom(n=1 / dispersion),
        ),
        init_n=ss.par(10, prior=ss.lognormal(mean=20, std=40), name="seeds"),
    )
    # Nothing was reported before 24 February, whatever the number infected.
    data = ss.SimData(path, aliases={"reports": "report_dt"}, ignore_extra=True, start="2020-02-24")
    # The start is a Sunday, so weekday[0] scales the reports dated Monday.
    return ss.Sim(covid, total_pop=8.57e6, start="2020-02-09", unit="day", data=data)


if __name__ == "__main__":
    fit = build(sys.argv[1]).fit(method="nuts")
    fit.summarize()
    fit.plot("Rt").savefig("swiss_covid.png", dpi=110)
