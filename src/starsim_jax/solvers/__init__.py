"""The solvers. Each takes its own options: `ss.solvers.ode(integrator='rk4', substeps=4)`."""

from .base import Solver
from .ode import ode

__all__ = ["Solver", "ode"]
