"""The solvers. Each takes its own options: `ss.solvers.ode(integrator='rk4', substeps=4)`."""

from .abm import abm
from .base import Solver
from .binomial import binomial
from .gillespie import gillespie
from .ode import ode
from .tau import tau

__all__ = ["Solver", "abm", "binomial", "gillespie", "ode", "tau"]
