"""Runs that Python steps: for modules written as code, functions of single agents, and pausing.

`run.py` is the loop. The agents' memory is lent to the kernel, so Python reads it in place, and moves agents only by
giving orders, which the kernel carries out.
"""
