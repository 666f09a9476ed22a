"""Movement between places, to be given in `networks=`."""

from .model.mobility import Mobility, gravity, register

__all__ = ["Mobility", "gravity", "register"]
