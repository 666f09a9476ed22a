"""Transitions as compartments and flows, with their force of infection."""
