"""Ready-made models, written with public names only."""

from .classic import SEIR, SIR, SIS

__all__ = ["SEIR", "SIR", "SIS"]
