"""The opcodes of the register machine, for the exact solver's tapes and the agents' formulas alike.

`program/operations.py` gives each operation its opcode, and says what it means.
"""

# Instructions of a tape that are not elementwise (see `tape.py`), run by `register_machine.py`.
# RATES: OUT = A * B * C, where C counts the people at risk; their sum is kept in the register EXTRA. RATE is for one.
# SUM: adds A into OUT, by the list EXTRA. MIX: OUT = the matrix B, by columns of length EXTRA, times A. Both keep in C
# the A that they last saw, and add only the change. GATHER: OUT = A, by the list EXTRA.
RATE, RATES, SUM, MIX, GATHER = range(5)

# Rows of an agent's formula that read a table or the agent, run by `agents/interpreter.py`.
BIN, LOOK_UP, VALUE, COLUMN, NOW, IN_STATE, PASSED, BORN_TO, HAS_MOTHER = range(5, 14)

# Elementwise operations on up to three registers, run by `arithmetic.py`.
FIRST_ELEMENTWISE = 14
MULTIPLY, ADD, SUBTRACT, DIVIDE, INVERSE, POWER, POWER_OF_COUNT, MAXIMUM, MINIMUM = range(14, 23)
AT_LEAST, LESS, WHERE, STRONG_MULTIPLY, STRICT_AT_LEAST, STRICT_WHERE = range(23, 29)
# The functions of one operand come last.
EXP, LOG, COS, TANH, FLOOR = range(29, 34)

# Values this close, as a share of their size, compare as equal, so that rounding cannot move a clock's limit by a step.
SAME_WITHIN = 1e-9
