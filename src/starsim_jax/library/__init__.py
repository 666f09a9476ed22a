"""Ready-made models, written with public names only."""

from ..model.networks import StaticNet
from .cholera import Cholera
from .classic import SEIR, SIR, SIS
from .hiv import HIV, hiv_sim
from .influenza import Influenza
from .malaria import Malaria
from .measles import Measles
from .outbreak import Outbreak, outbreak_sim
from .renewal import Renewal
from .respiratory import Respiratory
from .two_strains import TwoStrains

__all__ = [
    "HIV",
    "SEIR",
    "SIR",
    "SIS",
    "Cholera",
    "Influenza",
    "Malaria",
    "Measles",
    "Outbreak",
    "Renewal",
    "Respiratory",
    "StaticNet",
    "TwoStrains",
    "hiv_sim",
    "outbreak_sim",
]
