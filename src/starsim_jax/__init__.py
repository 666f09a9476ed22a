"""Declare an epidemic model once, then simulate, differentiate and fit it with JAX."""

import typing as _typing

from . import errors as _errors
from . import fit, geo, library, solvers
from .agents.scripting.jit import jit
from .backend.native.loading import compile
from .ensembles.expectation import expectation
from .errors import CapabilityError, FitWarning, SolverError
from .inference.fitting import Fit
from .inference.forecasting.backtesting import backtest
from .io.linelist import linelist
from .io.saving.save_load import load, save
from .io.simdata import SimData
from .io.tables import table
from .library import SEIR, SIR, SIS
from .lowering.public_disease import Disease
from .lowering.public_pregnancy import Pregnancy
from .model.analyzers import uids
from .model.conditions import person
from .model.deliveries import Delivery, capacity, screen, seed, treat, update, vaccinate
from .model.demography import birth, death, transfer
from .model.disease import shares
from .model.distributions import (
    bernoulli,
    beta_dist,
    betabinom,
    binom,
    choice,
    constant,
    dirichlet,
    erlang,
    expon,
    gamma,
    lognormal,
    nbinom,
    normal,
    poisson,
    student_t,
    truncnorm,
    uniform,
    weibull,
)
from .model.expressions import apply
from .model.histories import attr, mother
from .model.likelihoods import exact, likelihood
from .model.mixing import MixingPool, MixingPools, RandomNet, contacts
from .model.modifiers import modify
from .model.modules import Analyzer, BoolState, Connector, FloatArr, Intervention, Module
from .model.networks import StaticNet
from .model.outcomes import outcome
from .model.parameters import par
from .model.partnerships import DegreeNet, MaternalNet, SexualNet, peract
from .model.people import Births, Deaths, People
from .model.products import Diagnostic, Treatment, Vaccine
from .model.schedules import on, schedule, trigger
from .model.strains import Strains, immunity
from .model.transitions import State, Transition, dead, outside, states, stay, unborn
from .model.trends import autoregressive, gaussian_process, random_walk, spline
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
    prob,
    probperday,
    probpermonth,
    probperweek,
    probperyear,
    weeks,
    years,
)
from .model.varying import by, noise, periodic, seasonal, timeseries
from .multisim import MultiSim, parallel
from .options import options
from .results.results import Results
from .results.series import Series
from .sim import Sim
from .solvers.model import Model
from .version import __version__ as __version__

__all__ = [
    "SEIR",
    "SIR",
    "SIS",
    "Analyzer",
    "Births",
    "BoolState",
    "CapabilityError",
    "Connector",
    "Deaths",
    "DegreeNet",
    "Delivery",
    "Diagnostic",
    "Disease",
    "Fit",
    "FitWarning",
    "FloatArr",
    "Intervention",
    "MaternalNet",
    "MixingPool",
    "MixingPools",
    "Model",
    "Module",
    "MultiSim",
    "People",
    "Pregnancy",
    "RandomNet",
    "Results",
    "Series",
    "SexualNet",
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
    "attr",
    "autoregressive",
    "backtest",
    "bernoulli",
    "beta_dist",
    "betabinom",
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
    "dirichlet",
    "erlang",
    "exact",
    "expectation",
    "expon",
    "fit",
    "freqperday",
    "freqpermonth",
    "freqperweek",
    "freqperyear",
    "gamma",
    "gaussian_process",
    "geo",
    "immunity",
    "jit",
    "library",
    "likelihood",
    "linelist",
    "load",
    "lognormal",
    "modify",
    "months",
    "mother",
    "nbinom",
    "noise",
    "normal",
    "on",
    "options",
    "outcome",
    "outside",
    "par",
    "parallel",
    "peract",
    "perday",
    "periodic",
    "permonth",
    "person",
    "perweek",
    "peryear",
    "poisson",
    "prob",
    "probperday",
    "probpermonth",
    "probperweek",
    "probperyear",
    "random_walk",
    "save",
    "schedule",
    "screen",
    "seasonal",
    "seed",
    "shares",
    "solvers",
    "spline",
    "states",
    "stay",
    "student_t",
    "table",
    "timeseries",
    "transfer",
    "treat",
    "trigger",
    "truncnorm",
    "uids",
    "unborn",
    "uniform",
    "update",
    "vaccinate",
    "weeks",
    "weibull",
    "years",
]

# Type checkers would take it to mean that every name exists.
if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.NoReturn:
        raise AttributeError(_errors.no_such_name(name, __all__))
