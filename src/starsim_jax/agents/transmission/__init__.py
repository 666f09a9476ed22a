"""Transmission between agents, in pools and on networks."""
