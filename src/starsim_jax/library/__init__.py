"""Ready-made models, written with public names only."""

from ..model.networks import StaticNet
from .cholera import Cholera
from .classic import SEIR, SIR, SIS
from .malaria import Malaria
from .measles import Measles
from .respiratory import Respiratory
from .two_strains import TwoStrains

__all__ = ["SEIR", "SIR", "SIS", "Cholera", "Malaria", "Measles", "Respiratory", "StaticNet", "TwoStrains"]
