"""The records that describe a model to the kernel, all in one table of 32-bit integers.

A field holds a number, a register (see `native/tape.py`), or where another record or a list starts in the table. A
list starts with its length. A field ending in `_at` is an offset, in 8-byte words, into the memory that lasts between
calls, and one ending in `_in` into that which does not. Every record with a name begins with its hash.
"""

import numpy as np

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
KINDS = ("pool", "random", "undirected", "directed")
POOL, RANDOM, UNDIRECTED, DIRECTED = range(4)
TRANSMISSIONS = ("auto", "push", "pull")
AUTO, PUSH, PULL = range(3)
BAD_VALUE, TOO_FAST, NO_ROOM, LOG_FULL = 1, 2, 4, 5
# The ties that are tried together.
BATCH = 2048
# A row of the infection log. A seed has no transition and no route, and its step is -1.
LOG = ("step", "disease", "source", "target", "route", "transition")


def _record(names: str, kind: str = "i4", floats: str = "") -> np.dtype:
    return np.dtype([(name, kind) for name in names.split()] + [(name, "f8") for name in floats.split()])


PLAN = _record(
    """agents capacity groups steps registers ones ones_end code instructions fills checked counters counters_end
    diseases traits life inflows reports queues undirected states kept_words scratch_words zeroed_at zeroed_in
    counts_at groups_at leaves_at members_in batch_in aging log_rows is_single is_midstep transmission pulses
    transports is_shuffled"""
)
DISEASE = _record(
    "hash hash_ index states blocks contagions sources targets seeding codes_at dues_at exits_at pending_in moves_in"
)
STATE = _record("counts blocks chosen is_infected")
# A state, or one of its branches. `set_at` is its members, if any sweep needs them, and `degrees_at` their ties.
BLOCK = _record("hash hash_ code counts share set_at degrees_at rates dwells total is_personal is_halved is_raced")
# `exit` and `route` begin both an exit and a contagion, either of which can be the cause of a move.
EXIT = _record("hash hash_ exit route number disease ends rate traits dwell infects is_birth")
CONTAGION = _record(
    """hash hash_ exit route kind contact origin targets is_target is_source links link_of factor traits
    is_even is_personal queue_in announced_in is_live_in spawns"""
)
LINK = _record("blocks beta beta_traits factor traits strength")
CONTACT = _record(
    """hash hash_ ties is_weighted has_repeats contacts source matrix levels cells cell_of law is_lasting built_in
    order_in ends_in position_in starts_in sums_in people"""
)
# `groups` lists the group that it leads to from each, and `taken` the one in which it is reported.
END = _record("share state counter reports groups taken")
LAW = _record("family first second scale count")
TRAIT = _record("hash hash_ law values_at")
# Deaths or transfers, counted by the end at `counter`. `groups` lists where each group goes; it is NONE for death.
# With a choice of `width` groups, it has a row for each: where its `shares` start, and then those groups.
LIFE = _record("hash hash_ rate counter groups changes_age shares width")
# `chances` and `ends` are by block, and `cells` by block and group. `pools` lists a group that has each limit.
PULSE = _record("hash hash_ disease chances ends infects limit rounding cells tiers pools sums_in credits_at")
ROUNDINGS = ("down", "paced", "random")
# A register. Its `moves` are `count` origins, then destinations, then numbers. Places lie `stride` groups apart.
TRANSPORT = _record("hash hash_ moves count counter places stride")
AGING = _record("hash hash_ older widths")
REPORT = _record("hash hash_ delay stay scale output due_at level_at")

# What the kernel's functions share during a call, as addresses and numbers.
WORLD = _record("frame lane plan table values kept scratch log step seed failure", "i8", floats="dt scale slack kappa")
# The first words of the memory that lasts.
IS_STARTED, AGENTS_MADE, LOGGED, HEADER_WORDS = range(4)
# The kernel's arguments. Each static network adds three: its starts, neighbours and weights.
KEY, CLOCK, LIMITS, COEFFICIENTS, LOADS, TABLE, START, KEPT, OLD_LOG, FIRST_NETWORK = range(10)
SERIES, MODES, FAILURE, NEW_KEPT, NEW_LOG = range(5)
