"""Dwell times: Erlang stages and their mixtures in compartments, and draws for agents."""
