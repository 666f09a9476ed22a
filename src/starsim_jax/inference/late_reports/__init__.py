"""Counts that are still being reported: their likelihood, and what they will be once complete."""
