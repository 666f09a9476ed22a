"""Seasonal influenza in many places, for forecasting hospital admissions."""

import math
from numbers import Integral
from typing import Any

from ..lowering.public_disease import Disease
from ..model.distributions import gamma, lognormal, nbinom, normal
from ..model.outcomes import outcome
from ..model.parameters import par
from ..model.transitions import Transition, states
from ..model.trends import autoregressive
from ..model.units import days, weeks
from ..model.varying import timeseries
from .keywords import completed


def _about(median: float, sigma: float, name: str, **options: Any) -> Any:
    """A parameter whose logarithm has a normal prior, of standard deviation `sigma`."""
    mean = median * math.exp(sigma**2 / 2)
    return par(median, prior=lognormal(mean, mean * math.sqrt(math.expm1(sigma**2))), name=name, **options)


def _trend(std: float, persistence: float, name: str, **options: Any) -> Any:
    """A weekly factor about 1, whose logarithm has the standard deviation `std` in the long run."""
    return autoregressive(1.0, std * math.sqrt(1 - persistence**2), persistence, every=weeks(1), name=name, **options)


def _calendar(winter: int, amplitude: Any, holidays: Any) -> Any:
    """The factor of the season and the holidays. A fit passes such dates to its code, so each week's is the same."""
    if not isinstance(winter, Integral) or not 1000 < winter < 9999:
        raise ValueError(f"winter= is the year in which the season begins, such as 2023 for 2023-24, not {winter!r}.")
    turns = [f"{winter}-08-15", f"{winter}-12-15", f"{winter + 1}-02-15", f"{winter + 1}-06-15"]
    closure = [f"{winter}-08-15", f"{winter}-12-23", f"{winter + 1}-01-07"]
    season = 1 + amplitude * timeseries(turns, [-1, 1, 1, -1])
    return season * timeseries(closure, [1, holidays, 1], step=True)


class Influenza(Disease):
    """Seasonal influenza in the northern hemisphere: an SIR by place, with priors for fitting to its `admissions`.

    It is for about ten weeks of data, in a sim with dates and the dimension `place`. A generation takes 3 days, and

        Rt = R * season * holidays * national * local * s / (1 + heterogeneity * (1 - s))

    where `s` is the share of a place's people who have not been infected since the start. The defaults were chosen on
    the weekly admissions of the United States in 2023-24.

    Args:
        winter: The year in which the season begins, such as 2023 for 2023-24. The sim must lie between 1 April of
            that year and 31 August of the next.
        R: The reproduction number at the start, as a mean over the seasons. By default it is fitted, and is near 1.
        national: A factor on transmission that all places share. By default it is fitted, and is autoregressive: it
            strays by about 8%, and 0.7 of that is left a week later.
        local: Each place's own factor. By default it strays as far, and 0.3 is left a week later.
        heterogeneity: The variance of people's susceptibility, to first order, if its mean is 1. The most susceptible
            are infected first, so the more it is, the sooner a wave turns. By default it is fitted.
        amplitude: The share by which transmission is raised from mid-December to mid-February, and lowered from
            mid-June to mid-August. It is linear between those.
        holidays: The factor on transmission from 24 December to 7 January, when schools are closed.
        p_hospital: The share of infections that are admitted. Admissions cannot tell it from `heterogeneity`.
        delay: The time from infection to admission. The default is a gamma of mean 5 days.
        likelihood: That of the admissions. The default is a negative binomial of size 150.
        reported_after: The time until an admission appears in the data, as in `ss.outcome`. By default there is none.
        **options: The keywords of `ss.Disease`. By default, the share infected in each place at the start is fitted.

    Examples:
        >>> ss.library.Influenza(winter=2023).states
        (S, I, R)
    """

    def __init__(
        self,
        winter: int,
        R: Any = None,
        national: Any = None,
        local: Any = None,
        heterogeneity: Any = None,
        amplitude: Any = 0.085,
        holidays: Any = 0.92,
        p_hospital: Any = 0.01,
        delay: Any = None,
        likelihood: Any = None,
        reported_after: Any = None,
        **options: Any,
    ) -> None:
        (S, I, recovered), generation = states("S I R"), par(days(3), name="dur_inf")
        R = _about(1.02, 0.065, "R_start") if R is None else par(R, name="R_start")
        national = _trend(0.077, 0.7, "national") if national is None else national
        local = _trend(0.077, 0.3, "local", by="place") if local is None else local
        variance = (
            par(2.5, prior=normal(2.5, 1.5), name="heterogeneity")
            if heterogeneity is None
            else par(heterogeneity, name="heterogeneity")
        )
        calendar = _calendar(winter, par(amplitude, name="amplitude"), par(holidays, name="holidays"))
        infection = S >> I @ (R / generation * calendar * national * local / (1 + variance * (1 - S.frac)) * I)
        seeds = _about(4e-4, 2, "seeds") * _about(1, 1, "rel_seeds", by="place")
        super().__init__(
            infection=infection,
            recovery=Transition(I, recovered, dur=generation),
            admissions=outcome(
                par(p_hospital, name="p_hospital") * infection,
                delay=gamma(mean=days(5), shape=4) if delay is None else delay,
                likelihood=nbinom(n=150) if likelihood is None else likelihood,
                reported_after=reported_after,
            ),
            **completed(Influenza, options, init_prev=seeds),
        )
        # Outside its season the calendar stands at midsummer, which would pass for a winter without a word.
        self.holds_between = f"{winter}-04-01", f"{winter + 1}-08-31", f"winter={winter}"
