"""The records that describe a model to the kernel, all in one table of 32-bit integers.

A field holds a number, a register (see `backend/native/tape.py`), or where another record or a list starts in the
table. A list starts with its length. A field ending in `_own` is a formula for one agent (see `interpreter.py`), which
multiplies the register before it. A field ending in `_at` is an offset, in 8-byte words, into the memory that lasts
between calls, and one ending in `_in` into that which does not. Every record with a name begins with its hash.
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


def _record(names: str, kind: str = "i4", floats: str = "") -> np.dtype:
    return np.dtype([(name, kind) for name in names.split()] + [(name, "f8") for name in floats.split()])


PLAN = _record(
    """hash hash_ agents capacity groups steps registers ones ones_end code instructions fills checked counters
    counters_end diseases columns life inflows reports queues undirected states kept_words scratch_words zeroed_at
    zeroed_in counts_at groups_at leaves_at members_in batch_in aging log_rows is_single is_midstep transmission pulses
    transports is_shuffled age mothers_at openings orders births partnerships recalled censuses saved_at stack_in
    willing_in keys_in exposures_in zeros_in has_events is_open hazards life_hazards watched unbounded pools heap_in
    heap_capacity most_bins bins_in sizes_in inner events_in started_in touched_in arrivals_in is_attended prompts
    crossings wakings changed_in attended_in woken_in foreseen_in family_at"""
)
DISEASE = _record(
    """hash hash_ index states blocks contagions sources targets seeding codes_at dues_at exits_at pending_in moves_in
    step lengths_at gate is_coupled stays_at stay_bytes paces_at"""
)
# Entering a state that strains share `ends` the courses of the others.
STATE = _record("counts blocks chosen is_infected stamps ends")
# A state, or one of its branches. `set_at` is its members, if any sweep needs them, and `degrees_at` their ties.
# `pace` is a formula for how fast its one dwell time is served, if that can change.
BLOCK = _record(
    """hash hash_ code counts share share_own set_at degrees_at rates dwells total is_personal is_raced is_infected
    hazards pace"""
)
# `exit` and `route` begin both an exit and a contagion, either of which can be the cause of a move.
EXIT = _record("hash hash_ exit route number disease ends rate rate_own dwell infects is_birth gate")
CONTAGION = _record(
    """hash hash_ exit route kind contact origin targets is_target is_source links link_of factor factor_own
    is_even is_personal queue_in announced_in is_live_in spawns is_timed most_in is_continuous"""
)
# `ties_at` holds a factor for each end of a lasting tie, if Python supplies them.
LINK = _record("blocks beta beta_own factor factor_own strength ties_at bounds_in")
# `ties` lists those who can infect each agent, and `outward` those whom each can infect.
CONTACT = _record(
    """hash hash_ kind ties outward is_weighted has_repeats contacts contacts_own source source_own matrix levels cells
    cell_of dist is_lasting built_at order_at ends_at position_at starts_at sums_in people partnerships
    roster_in header_in"""
)
# A network of lasting ties. `sides` lists a register and a formula for each: the partners that its people want.
PARTNERSHIPS = _record(
    """sides most is_limited duration mean is_memoryless acts match matched lasts capacity first_at partners_at ties_at
    header_at demand_in stubs_in sums_in cells_in bands is_ranked sought_at former_at turnover_at"""
)
SIDE_WORDS = 10
# In ends of ties: those `held` after a renewal, those that have since `lapsed` or were `lost` early, and those that
# the agents who `joined` seek. `ending` is the share that should lapse between renewals. The last was at `renewed`,
# `elapsed` steps after the one before, and this step has so many `parts`. In it, a stub's place was filled with the
# mean `chance`, and ties were `forming` that end at a mean `pace` a step. No tie has had more `acts`.
TURNOVER = _record(
    "is_open",
    "i8",
    floats="""held lapsed lost joined ending renewed elapsed parts chance forming pace acts sought possible surplus
    excess""",
)
# A lasting tie. Its ends are numbered 2 * tie and 2 * tie + 1, and `after` is the next end of the same agent.
TIE = np.dtype([("agents", "i4", 2), ("after", "i4", 2), ("until", "f8"), ("acts", "f8")])
# `groups` lists the group that it leads to from each, and `taken` the one in which it is reported.
END = _record("share share_own state counter reports groups taken stamps calls")
# Its numbers are formulas, except for a choice, whose `first` is a register of `count` values and chances.
DISTRIBUTION = _record("family first second scale count is_signed")
# Sets one agent's entry in a column, to a draw or to a formula.
STAMP = _record("hash hash_ dist formula values_at")
# Deaths or transfers, counted by the end at `counter`. `groups` lists where each group goes; it is NONE for death.
# With a choice of `width` groups, it has a row for each: where its `shares` start, and then those groups.
LIFE = _record("hash hash_ rate rate_own counter groups changes_age shares width chosen_in")
# `chances`, `ranks` and `ends` are by block, and `cells` by block and group. `pools` lists a group with each limit.
PULSE = _record(
    """hash hash_ disease chances chances_own ends infects limit rounding cells tiers pools sums_in credits_at follow_up
    ranks joined is_prompt period"""
)
ROUNDINGS = ("down", "paced", "random")
# Those `called_at` by an event, or their contacts along `routes`, are due for a pulse after a `delay`.
FOLLOW_UP = _record("hash hash_ called_at routes delay calendar due_in times_in met_in")
CALENDAR = _record("capacity size_at entries_at")
# The mothers `called_at` each have `number` children by the `inflow`, in a group of their own place, by `weights`.
# That formula reads the column `number_at`, which is then cleared.
BIRTHS = _record("hash hash_ called_at number number_at inflow weights place_of nursing")
CENSUS = _record("formula output")
# A register. Its `moves` are `count` origins, then destinations, then numbers. Places lie `stride` groups apart.
TRANSPORT = _record("hash hash_ moves count counter places stride disease takes states")
AGING = _record("older widths uppers")
REPORT = _record("hash hash_ delay stay scale output due_at level_at")
# In continuous time: an exit, a link's contacts, or a life event, which is its `cause`. The `bound` on its rate is for
# a whole step. It `varies` if its rate may change within a step, and `is_timed` if an agent's own factor may.
HAZARD = _record("hash hash_ kind cause link blocks rate own bound seed_in varies is_timed")
# What a disease's own transmit() orders happens once, at any time in its step. The last two kinds are contacts.
BY_RATE, BY_SCRIPT, BY_LIFE, BY_CONTACT, BY_TIE = range(5)
# An agent's next event. Its `cause` is a hazard, or one of those below, whose `seed` is then their disease.
NEXT_EVENT = np.dtype([("time", "f8"), ("height", "f8"), ("seed", "i8"), ("cause", "i4"), ("ticks", "i4")])
DWELL_ENDS, IS_PROPOSED, AGES, WAITS = range(-5, -1)
ENTRY = np.dtype([("time", "f8"), ("agent", "i8")])
# A bin of a step's queue is this many agents at most, which is one line of cache.
BIN_WORDS = 16
# The latest agents whose memory has been asked for.
FORESEEN = 8
# In continuous time: how many moves an agent has made in a disease, and then, if that has dwell times, the `exit` that
# is `due`. They lie together, since each event needs them all. Whole steps use `exits_at` and `dues_at`.
STAY = np.dtype([("turns", "i4"), ("exit", "i4"), ("due", "f8")])

# A formula is its number of rows, its own number, a register that bounds it or NONE, and then the rows. Each is an
# operation, three operands, and whether it reads the agent's mother. Row i leaves its value in word i of the stack.
# The second operand of a value says that it is the same in every group.
FORMULA_HEAD, FORMULA_ROW = 3, 5
# A sweep of everyone works a formula out for this many at a time.
AT_ONCE = 256
OPERATIONS = (
    *("value", "column", "now", "in_state", "passed", "born_to", "has_mother", "bin", "gather", "where"),
    *("multiply", "subtract", "add", "at_least", "divide", "maximum", "minimum", "power"),
    *("exp", "log", "floor", "tanh", "cos"),
)

# What the kernel's functions share during a call, as addresses and numbers. `now` is in steps. An agent being made is
# the share `passed` of the way through its age group, and is `born_to` another. `swept` is the formula whose
# rows are on the stack, if they are wide. `changes` counts the deaths and changes of group. At the time `alarm`,
# whatever events have called for is done. `best_` is the earliest event found so far for the agent being wound.
WORLD = _record(
    """frame lane plan table values kept scratch log step seed failure born_to is_exact swept changes counted overdue
    queued bin bins is_started is_touched is_stale has_proposals arriving slot slots slot_ends first_slot_row
    best_cause best_seed far_bin far_place foreseen""",
    "i8",
    floats="dt scale slack kappa now passed alarm refresh_at arrival_at best_time best_wait best_height",
)
# The first words of the memory that lasts.
STAGE, AGENTS_MADE, LOGGED, FAILED, HEADER_WORDS = range(5)
# How far a run has got. A call may stop at the second or third, before any step.
EMPTY, MADE, SEEDED, RUNNING = range(4)
# Memory that lasts is an array, or these many 32-bit words: the address of memory that Python lends.
LENT = 2
# The kernel's arguments. Each static network adds three: its starts, neighbours and weights.
KEY, CLOCK, LIMITS, COEFFICIENTS, LOADS, TABLE, START, KEPT, OLD_LOG, SLOT_ENDS, FIRST_NETWORK = range(11)
SERIES, MODES, FAILURE, NEW_KEPT, NEW_LOG = range(5)
