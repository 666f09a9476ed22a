"""Numba code that XLA calls through its FFI, with the generator and the exact samplers.

Only `loading.py` imports the modules that need Numba, and only when a kernel is first used.
"""
