"""The agent engine. `tables.py` turns a program into the records of `layout.py`, and the rest is the kernel, in Numba.

`steps.py` is the loop. Within a step, every sweep reads the state at its start and only proposes moves; the earliest
proposal for each agent is then applied.
"""
