"""Declare an epidemic model once, then simulate, differentiate and fit it with JAX."""

from . import geo, library, solvers
from .ensembles.expectation import expectation
from .errors import CapabilityError, FitWarning, SolverError
from .inference.fit import Fit
from .library import SEIR, SIR, SIS
from .model.analyzers import uids
from .model.conditions import person
from .model.deliveries import Delivery, capacity, screen, seed, treat, vaccinate
from .model.demography import birth, death, transfer
from .model.disease import shares
from .model.distributions import (
    bernoulli,
    beta_dist,
    binom,
    choice,
    constant,
    erlang,
    expon,
    gamma,
    lognormal,
    nbinom,
    normal,
    poisson,
    uniform,
    weibull,
)
from .model.expressions import apply
from .model.likelihoods import exact, likelihood
from .model.mixing import MixingPool, RandomNet, contacts
from .model.modifiers import modify
from .model.networks import StaticNet
from .model.outcomes import outcome
from .model.parameters import par
from .model.products import Diagnostic, Treatment, Vaccine
from .model.schedules import on, schedule, trigger
from .model.strains import Strains, immunity
from .model.transitions import State, Transition, dead, outside, states, stay, unborn
from .model.units import (
    days,
    freqperday,
    freqpermonth,
    freqperweek,
    freqperyear,
    months,
    perday,
    permonth,
    perweek,
    peryear,
    probperday,
    probpermonth,
    probperweek,
    probperyear,
    weeks,
    years,
)
from .model.varying import by, noise, periodic, random_walk, seasonal, timeseries
from .multisim import MultiSim, parallel
from .native.loading import compile
from .program.disease import Disease
from .results.data import SimData
from .results.results import Results
from .results.series import Series
from .settings import options
from .sim import Sim
from .simulator import Model

__version__ = "0.1.0"

__all__ = [
    "SEIR",
    "SIR",
    "SIS",
    "CapabilityError",
    "Delivery",
    "Diagnostic",
    "Disease",
    "Fit",
    "FitWarning",
    "MixingPool",
    "Model",
    "MultiSim",
    "RandomNet",
    "Results",
    "Series",
    "Sim",
    "SimData",
    "SolverError",
    "State",
    "StaticNet",
    "Strains",
    "Transition",
    "Treatment",
    "Vaccine",
    "apply",
    "bernoulli",
    "beta_dist",
    "binom",
    "birth",
    "by",
    "capacity",
    "choice",
    "compile",
    "constant",
    "contacts",
    "days",
    "dead",
    "death",
    "erlang",
    "exact",
    "expectation",
    "expon",
    "freqperday",
    "freqpermonth",
    "freqperweek",
    "freqperyear",
    "gamma",
    "geo",
    "immunity",
    "library",
    "likelihood",
    "lognormal",
    "modify",
    "months",
    "nbinom",
    "noise",
    "normal",
    "on",
    "options",
    "outcome",
    "outside",
    "par",
    "parallel",
    "perday",
    "periodic",
    "permonth",
    "person",
    "perweek",
    "peryear",
    "poisson",
    "probperday",
    "probpermonth",
    "probperweek",
    "probperyear",
    "random_walk",
    "schedule",
    "screen",
    "seasonal",
    "seed",
    "shares",
    "solvers",
    "states",
    "stay",
    "timeseries",
    "transfer",
    "treat",
    "trigger",
    "uids",
    "unborn",
    "uniform",
    "vaccinate",
    "weeks",
    "weibull",
    "years",
]
