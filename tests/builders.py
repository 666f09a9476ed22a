"""The small models that several test files use, and their runs."""

import starsim_jax as ss

S, I, R = ss.states("S I R")
A, B = ss.states("A B")


def sir(beta=0.4, gamma=0.2, **members):
    """An SIR disease with constant rates."""
    return ss.Disease(infection=S >> I @ beta * I, recovery=I >> R @ gamma, **members)


def decaying(rate=0.5, most=2, **members):
    """People who leave the state A at a constant rate, which is a parameter to fit."""
    return ss.Disease(leaving=A >> B @ ss.par(rate, bounds=[0, most], name="rate"), **members, name="decay")


def runs(sim, count, **options):
    """The results of some replicates."""
    return ss.parallel(sim, count, **options).results


def steady(data, scale=None, **changes):
    """Ten events a day in x and twenty in y, times a factor with a gamma prior: the Poisson's conjugate."""
    leaving = A >> B @ 1e-6
    scale = ss.par(0.3, prior=ss.gamma(shape=2, scale=0.25), name="factor") if scale is None else scale
    disease = ss.Disease(leaving=leaving, cases=ss.outcome(leaving, scale=scale), name="steady")
    options = dict(stratify=dict(place=dict(x=1e7, y=2e7)), start="2024-01-06", data=data, verbose=0)
    return ss.Sim(disease, **options | changes)
