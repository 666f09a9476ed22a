"""The basic reproduction number, R0, and the effective reproduction number, Rt."""
