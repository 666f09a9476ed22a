"""Strains: infection by each, cross-immunity between them, their seeds, and their results in total.

Strains that share their states are a dimension, whose level is the set that a person carries. Those with courses of
their own are diseases side by side. Each module serves one step of lowering, so that the steps before it can import it:
`strain_survey`, `strain_values`, `strain_flows`, `strain_seeds`, and last `strain_totals`.
"""
