"""The tables that tell the exact solver's kernel what a model is. `solvers/kernel_calls/` writes them.

The kernel works on one unit at a time: a place, or everything if places affect each other. Each value is a register,
a run of floats with one for each group that it varies by. A tape of instructions works out every register from
the counts, and each channel, a kind of event, has a shorter tape of only what its events change.
"""

# An instruction. OP is one of `opcodes.py`, and OUT, A, B and C are registers. It works on all SIZE elements, or with
# a MAP, a list in the table, on just the one that the event's group maps to.
OP, OUT, A, B, C, SIZE, MAP, EXTRA = range(8)
INSTRUCTION = 8
NONE = -1

# A channel. It takes a person from one of its ROWS compartments, which are listed at SOURCES, to the compartment DEST,
# plus the one that they left if IS_RELATIVE, plus the register ENTRY; and to the group in the list SHIFT. If all of
# that is fixed, the registers that lose and gain the person are listed from LOSSES to GAINS, and from there to END.
PROPENSITIES, GROUPS, SOURCES, ROWS, DEST, IS_RELATIVE, ENTRY, SHIFT, AT_RISK, COUNTER = range(10)
LOSSES, GAINS, END, FIRST_UPDATE, LAST_UPDATE = range(10, 15)
# With a choice of WIDTH groups to go to, SHIFT has a row for each group: where its SHARES start, and then those groups.
SHARES, WIDTH = range(15, 17)
CHANNEL = 17

# A copy between a register and a buffer, whose position moves on with the unit and with the slot or the record.
# Outputs lie in tiles of TILE units, and their positions count from the start of the tile.
REGISTER, LENGTH, POSITION, PER_UNIT, PER_SLOT = range(5)
COPY = 5

# The header. Coefficients fill the first registers, up to LOADED; the compartments follow, and the counters lie from
# COUNTERS to TOTALS, which has one for each channel. MEMBERS lists where each compartment's list of registers starts.
REGISTERS, LOADED, COUNTERS, TOTALS, ONES, ONES_END, FULL_TAPE, MEMBERS, IS_INCREMENTAL = range(9)

# A slot of constant coefficients: its step, the part of that which addresses its draws, and whether it ends a record.
STEP, PART, IS_RECORDED = range(3)
SLOT = 3
# The settings.
IS_SCORED, TILE = range(2)
# The limits.
EVENTS_LEFT, SLACK = range(2)
# The ways to fail, which `solvers/status.py` explains.
BAD_RATE, TOO_MANY_EVENTS = 1, 7
# Under any solver: a register moved more people than a place held.
OVERDRAWN = 6
