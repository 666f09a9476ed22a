"""Names for the array shapes that programs, solvers and results share. They are not checked as a run goes.

`*groups` stands for an axis for each of the program's dimensions. A value that does not vary by a dimension may have
length 1 there.
"""

from typing import TypeAlias

from jaxtyping import Array, Bool, Float, Int, UInt32

# One number, such as a time; and one truth value.
Scalar: TypeAlias = Float[Array, ""]
Flag: TypeAlias = Bool[Array, ""]
# One number for each group, such as the people in a state or in a flow.
ByGroup: TypeAlias = Float[Array, "*groups"]
# The people in a block: an axis of stages for each of its Erlang chains, and then the groups.
ByStage: TypeAlias = Float[Array, "*stages_then_groups"]
# All the counts of one disease. Its `DiseaseLayout` says which rows are which block.
ByCompartment: TypeAlias = Float[Array, "compartments *groups"]
# A row for each step.
ByStep: TypeAlias = Float[Array, "steps *groups"]
# A flow's Legendre moments within each step. The first is the step's total.
Moments: TypeAlias = Float[Array, "steps moments *groups"]
# The words of a run's random key.
Key: TypeAlias = UInt32[Array, "2"]
# The number of a step. The first of a whole run is a Python int.
StepNumber: TypeAlias = int | Int[Array, ""]
# Any other position in a loop, such as the number of a leap within its step.
Index: TypeAlias = int | Int[Array, ""]
