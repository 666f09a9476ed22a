"""Checks on a fit, before and after it."""
