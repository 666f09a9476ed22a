"""A user's functions as nodes: traced by JAX, tabulated in time, or called back in Python."""
