"""Agents' births, deaths, aging and moves between groups."""
