"""Partnerships that form and end, and the ties of mothers to their children."""
