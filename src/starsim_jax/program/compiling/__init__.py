"""The second step of lowering: a user's expressions and functions, as nodes."""
