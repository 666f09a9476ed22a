"""R0 and Rt."""
