"""Calling the native kernels of `gillespie` and `abm`: their tables, arguments and results."""
