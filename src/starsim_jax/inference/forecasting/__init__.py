"""Forecasts of the observations, their scores, and back-tests."""
