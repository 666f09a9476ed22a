"""`ss.fit`: the particle filter, and what fits and their checks return."""

from .inference.checks.laplace import Laplace
from .inference.checks.profile import Profile
from .inference.checks.synthetic import calibration_ranks
from .inference.filtering.particle_filter import ParticleFilter
from .inference.filtering.posterior_filter import Filtered
from .inference.forecasting.backtest import Backtest
from .inference.forecasting.forecast import Forecast
from .inference.late_reports.nowcasts import Nowcast
from .inference.projection import Projection, Projections

__all__ = [
    "Backtest",
    "Filtered",
    "Forecast",
    "Laplace",
    "Nowcast",
    "ParticleFilter",
    "Profile",
    "Projection",
    "Projections",
    "calibration_ranks",
]
