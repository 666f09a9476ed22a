"""A user's functions and classes: what they read, kept as it was when a sim was made.

`bytecode` finds the names that a function uses, and `variables` looks them up and copies their values. A sim keeps
those in its `Snapshot`, which has `rebinding` copy any code whose values have since changed.
"""
