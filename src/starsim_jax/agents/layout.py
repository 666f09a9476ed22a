"""The numbers that the agents' kernel and its tables agree on: kinds, sizes, positions, and the format of a formula.

`records.py` has the records.
"""

NONE = -1
# An agent's block before it is born and after it dies.
NOWHERE = 255
FAMILIES = (
    "constant",
    "normal",
    "lognormal",
    "gamma",
    "weibull",
    "uniform",
    "beta",
    "poisson",
    "nbinom",
    "binom",
    "choice",
)
KINDS = ("pool", "random", "undirected", "directed", "partners", "maternal")
POOL, RANDOM, UNDIRECTED, DIRECTED, PARTNERS, MATERNAL = range(6)
STEPS = ("wholestep", "midstep", "events")
WHOLESTEP = 0
TRANSMISSIONS = ("auto", "push", "pull")
AUTO, PUSH, PULL = range(3)
# The ways to fail, which `solvers/status.py` explains. BAD_VALUE is its BAD_RATE.
BAD_VALUE, OVER_CAPACITY, LOG_FULL, TOO_FAST = 1, 4, 5, 8
# From the last on, a failure is the number of a formula whose value was out of range.
CROWDED, TOO_MANY_EVENTS, BAD_FORMULA = 20, 21, 22
# The ties that are tried together.
BATCH = 2048
# A row of the infection log. A seed has no transition and no route, and its step is -1.
LOG = ("step", "disease", "source", "target", "route", "transition")
# The sums that are kept for each side of a pool of partners.
SIDE_WORDS = 10
ROUNDINGS = ("down", "paced", "random")
# What a disease's own transmit() orders happens once, at any time in its step. The last two kinds are contacts.
BY_RATE, BY_SCRIPT, BY_LIFE, BY_CONTACT, BY_TIE = range(5)
# The causes of an agent's next event, other than a hazard.
DWELL_ENDS, IS_PROPOSED, AGES, WAITS = range(-5, -1)
# A bin of a step's queue is this many agents at most, which is one line of cache.
BIN_WORDS = 16
# The latest agents whose memory has been asked for.
FORESEEN = 8

# A formula is its number of rows, its own number, a register that bounds it or NONE, and then the rows. Each is an
# opcode, three operands, and whether it reads the agent's mother. Row i leaves its value in word i of the stack.
# The second operand of a value says that it is the same in every group.
FORMULA_HEAD, FORMULA_ROW = 3, 5
# A sweep of everyone works a formula out for this many at a time.
AT_ONCE = 256

# The first words of the memory that lasts.
STAGE, AGENTS_MADE, LOGGED, FAILED, HEADER_WORDS = range(5)
# How far a run has got. A call may stop at the second or third, before any step.
EMPTY, MADE, SEEDED, RUNNING = range(4)
# Memory that lasts is an array, or these many 32-bit words: the address of memory that Python lends.
LENT = 2
# The kernel's arguments. Each static network adds three: its starts, neighbours and weights.
KEY, CLOCK, LIMITS, COEFFICIENTS, LOADS, TABLE, START, KEPT, OLD_LOG, SLOT_ENDS, FIRST_NETWORK = range(11)
SERIES, MODES, FAILURE, NEW_KEPT, NEW_LOG = range(5)
