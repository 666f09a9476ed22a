"""The ways of fitting."""
