"""A whole loop as one GPU kernel, with one run to a lane. It reads jaxprs, and knows nothing of models.

Every element of every array in a run becomes one register of the lane. So reshaping, slicing and joining cost nothing,
and the kernel is the solver's own arithmetic, with its tangents if it has any.
"""
