"""A user's functions and classes: the variables that they read, kept as they were when a sim was made."""
