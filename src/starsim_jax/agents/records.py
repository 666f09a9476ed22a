"""The records that the agents' kernel reads and writes, as dataclasses from which their layouts are derived.

`tables/` writes the records that describe a model into one table of 32-bit integers. A field that does not apply is
`NONE`. Those from `World` on lie in the kernel's own memory.
"""

import dataclasses
from typing import Annotated, Any, ClassVar, get_args

import numpy as np

Int = Annotated[int, "i4"]
Flag = Annotated[bool, "i4"]
# A value for each group (see `backend/native/tape.py`).
Register = Annotated[int, "i4"]
# A value for one agent (see `interpreter.py`). One whose name ends in `_own` multiplies the register before it.
Formula = Annotated[int, "i4"]
# Where another record or an array starts in the table; and where a list does, which starts with its length.
Ref = Annotated[int, "i4"]
List = Annotated[int, "i4"]
# An offset, in 8-byte words, into the memory that lasts between calls; and into that which does not.
Kept = Annotated[int, "i4"]
Scratch = Annotated[int, "i4"]

IntPair = Annotated[tuple[int, int], "2i4"]
Word = Annotated[int, "i8"]
Address = Annotated[int, "i8"]
Float = Annotated[float, "f8"]


class Record:
    """A subclass is a dataclass, and its `dtype` packs its fields in order."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    dtype: ClassVar[np.dtype]

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(cls))
        cls.dtype = np.dtype([(field.name, get_args(field.type)[1]) for field in fields])


class Named(Record):
    """A record that begins with the two halves of its name's hash, which address its random draws."""

    hash: Int
    hash_: Int


class Plan(Named):
    """The root of the table: the model's sizes, its lists of other records, and the layout of its memory."""

    agents: Int
    capacity: Int
    groups: Int
    steps: Int
    registers: Int
    ones: Register
    ones_end: Register
    code: Ref  # The tape that works out the values by group.
    instructions: Int
    fills: List
    checked: List
    counters: Register
    counters_end: Register
    diseases: List
    columns: List
    life: List
    inflows: List
    reports: List
    queues: List
    undirected: List
    states: Int
    kept_words: Int
    scratch_words: Int
    zeroed_at: Kept
    zeroed_in: Scratch
    counts_at: Kept
    groups_at: Kept
    leaves_at: Kept
    members_in: Scratch
    batch_in: Scratch
    aging: Ref
    log_rows: Int
    is_single: Flag
    is_midstep: Flag
    transmission: Int
    pulses: List
    transports: List
    is_shuffled: Flag
    age: Ref
    mothers_at: Kept
    openings: List
    orders: List
    births: List
    partnerships: List
    recalled: List
    censuses: List
    saved_at: Kept
    stack_in: Scratch
    willing_in: Scratch
    keys_in: Scratch
    exposures_in: Scratch
    zeros_in: Scratch
    has_events: Flag
    is_open: Flag  # Whether anyone can be born, die or change group.
    hazards: List
    life_hazards: List
    watched: List
    unbounded: List
    pools: List
    heap_in: Scratch
    heap_capacity: Int
    most_bins: Int
    bins_in: Scratch
    sizes_in: Scratch
    inner: Int
    events_in: Scratch
    started_in: Scratch
    touched_in: Scratch
    arrivals_in: Scratch
    is_attended: Flag
    prompts: List
    crossings: List
    wakings: Ref
    changed_in: Scratch
    attended_in: Scratch
    woken_in: Scratch
    foreseen_in: Scratch
    family_at: Kept


class Disease(Named):
    """A disease, or one of its strains."""

    index: Int
    states: List
    blocks: List
    contagions: List
    sources: List
    targets: List
    seeding: List
    codes_at: Kept  # Each agent's block, as a byte.
    dues_at: Kept
    exits_at: Kept
    pending_in: Scratch
    moves_in: Scratch
    step: Int
    lengths_at: Kept
    gate: Formula
    is_coupled: Flag
    stays_at: Kept
    stay_bytes: Int
    remaining_at: Kept  # For each agent, what is left of a varying dwell time, and its progress rate.


class State(Record):
    """A state of a disease, and what happens on entering it."""

    counts: Int
    blocks: List
    chosen: List
    is_infected: Flag
    updates: List
    ends: List  # The other strains whose courses end, if they share this state.


class Block(Named):
    """A state, or one of its branches."""

    code: Int
    counts: Int
    share: Register
    share_own: Formula
    set_at: Kept  # Its members, if any sweep needs them.
    degrees_at: Kept  # Their ties.
    rates: List
    dwells: List
    total: Register
    is_personal: Flag
    is_raced: Flag
    is_infected: Flag
    hazards: List
    progress_rate: Formula  # How fast its one dwell time passes, if that can change.


class Cause(Named):
    """What an exit and a contagion both begin with, since either can be the cause of a move."""

    exit: Ref
    route: Int


class Exit(Cause):
    """A transition out of a block, or an inflow."""

    number: Int
    disease: Ref
    ends: List
    rate: Register
    rate_own: Formula
    dwell: Ref
    infects: Flag
    is_birth: Flag
    gate: Formula


class Contagion(Cause):
    """Transmission along one route. Its `factor` is the target's susceptibility."""

    kind: Int
    contact: Ref
    origin: Ref
    targets: List
    is_target: Ref
    is_source: Ref
    links: List
    link_of: Ref
    factor: Register
    factor_own: Formula
    is_even: Flag
    is_personal: Flag
    queue_in: Scratch
    announced_in: Scratch
    is_live_in: Scratch
    spawns: Flag
    is_timed: Flag
    most_in: Scratch
    is_continuous: Flag


class Link(Record):
    """One infectious state of a contagion. Its `factor` is the source's transmissibility."""

    blocks: List
    beta: Register
    beta_own: Formula
    factor: Register
    factor_own: Formula
    strength: Register
    ties_at: Kept  # A factor for each end of a lasting tie, if Python supplies them.
    bounds_in: Scratch


class Contact(Named):
    """A contact route: a mixing pool or a network."""

    kind: Int
    ties: Int  # The static network that lists those who can infect each agent.
    outward: Int  # That which lists those whom each can infect.
    is_weighted: Flag
    has_repeats: Flag
    contacts: Register
    contacts_own: Formula
    source: Register
    source_own: Formula
    matrix: Register
    levels: Int
    cells: Int
    cell_of: List
    dist: Ref
    is_lasting: Flag
    built_at: Kept
    order_at: Kept
    ends_at: Kept
    position_at: Kept
    starts_at: Kept
    sums_in: Scratch
    people: Register
    partnerships: Ref
    roster_in: Scratch
    header_in: Scratch


class Partnerships(Record):
    """A network of lasting ties."""

    sides: List  # A register and a formula for each: the partners that its people want.
    most: Formula
    is_limited: Flag
    duration: Ref
    mean: Formula
    is_memoryless: Flag
    acts: Ref
    match: Formula
    matched: Register
    lasts: Formula
    capacity: Int
    first_at: Kept
    partners_at: Kept
    ties_at: Kept
    header_at: Kept
    demand_in: Scratch
    stubs_in: Scratch
    sums_in: Scratch
    cells_in: Scratch
    bands: Int
    is_ranked: Flag
    sought_at: Kept
    former_at: Kept
    turnover_at: Kept


class Destination(Record):
    """Where a share of those who take an exit go, and what that sets off."""

    share: Register
    share_own: Formula
    state: Int
    counter: Register
    reports: List
    groups: List  # The group that it leads to from each.
    taken: List  # The group in which it is reported.
    updates: List
    calls: List


class Distribution(Record):
    """A distribution to draw from. For a choice, `first` is a register of `count` values and chances."""

    family: Int
    first: Formula
    second: Formula
    scale: Formula
    count: Int
    is_signed: Flag


class ColumnUpdate(Named):
    """Sets one agent's entry in a column, to a draw or to a formula."""

    dist: Ref
    formula: Formula
    values_at: Kept


class LifeEvent(Named):
    """Deaths, or transfers between groups.

    With a choice of `width` groups, `groups` has a row for each: where its `shares` start, and then those groups.
    """

    rate: Register
    rate_own: Formula
    counter: Ref  # The destination that counts them.
    groups: List  # Where each group goes, or NONE for death.
    changes_age: Flag
    shares: Register
    width: Int
    chosen_in: Scratch


class Pulse(Named):
    """A delivery that moves agents at once. `chances`, `ranks` and `ends` are by block."""

    disease: Ref
    chances: List
    chances_own: List
    ends: List
    infects: Flag
    limit: Register
    rounding: Int
    cells: List  # By block and group.
    tiers: Int
    pools: List  # A group with each limit.
    sums_in: Scratch
    credits_at: Kept
    follow_up: Ref
    ranks: List
    joined: Formula
    is_prompt: Flag
    period: Int


class FollowUp(Named):
    """Those `called_at` by an event, or their contacts along `routes`, are due for a pulse after a `delay`."""

    called_at: Kept
    routes: List
    delay: Ref
    calendar: Ref
    due_in: Scratch
    times_in: Scratch
    met_in: Scratch


class Calendar(Record):
    """A heap of `Entry`s that lasts between calls."""

    capacity: Int
    size_at: Kept
    entries_at: Kept


class Births(Named):
    """The mothers `called_at` each have `number` children by the `inflow`, in a group of their place, by `weights`."""

    called_at: Kept
    number: Formula
    number_at: Kept  # The column that `number` reads, which is then cleared.
    inflow: Ref
    weights: Register
    place_of: List
    nursing: List


class Census(Record):
    """A result that adds a formula up over the agents."""

    formula: Formula
    output: Register


class Transport(Named):
    """Movement records. The `moves` are `count` origins, then destinations, then numbers."""

    moves: Register
    count: Int
    counter: Ref
    places: Int
    stride: Int  # Places lie this many groups apart.
    disease: Ref
    takes: List
    states: List


class Aging(Record):
    """For each group, the next age group, and its own width and upper bound."""

    older: List
    widths: Register
    uppers: Register


class Report(Named):
    """A delayed outcome. `delay` and `stay` are each some distributions, whose draws are added up."""

    delay: List
    stay: List
    scale: Register
    output: Register
    due_at: Kept
    level_at: Kept


class Hazard(Named):
    """In continuous time, the rate of an exit, of a link's contacts, or of a life event, which is its `cause`."""

    kind: Int
    cause: Ref
    link: Ref
    blocks: List
    rate: Register
    own: Formula
    bound: Register  # On its rate, for a whole step.
    seed_in: Scratch
    varies: Flag  # Whether its rate may change within a step.
    is_timed: Flag  # Whether an agent's own factor may.


class World(Record):
    """What the kernel's functions share during a call. `best_` is the earliest event found so far for one agent."""

    frame: Address
    lane: Word
    plan: Address
    table: Address
    values: Address
    kept: Address
    scratch: Address
    log: Address
    step: Word
    seed: Word
    failure: Word
    born_to: Word  # The mother of the agent being made.
    is_exact: Word
    swept: Word  # The formula whose rows are on the stack, if they are wide.
    changes: Word  # The deaths and changes of group so far.
    counted: Word
    overdue: Word
    queued: Word
    bin: Word
    bins: Word
    is_started: Word
    is_touched: Word
    is_stale: Word
    has_proposals: Word
    arriving: Word
    slot: Word
    slots: Word
    slot_ends: Address
    first_slot_row: Word
    best_cause: Word
    best_seed: Word
    far_bin: Word
    far_place: Word
    foreseen: Word
    dt: Float
    scale: Float  # The people whom each agent stands for.
    slack: Float
    kappa: Float
    now: Float  # In steps.
    passed: Float  # The share of its age group that the agent being made has passed.
    alarm: Float  # When whatever events have called for is done.
    refresh_at: Float
    arrival_at: Float
    best_time: Float
    best_wait: Float
    best_height: Float


class Turnover(Record):
    """How a network's ties have formed and ended, counted in ends of ties."""

    is_open: Word
    held: Float  # After the last renewal.
    lapsed: Float  # Since then.
    lost: Float  # Early, since then.
    joined: Float  # What the agents who have joined seek.
    ending: Float  # The share that should lapse between renewals.
    renewed: Float  # The time of the last renewal.
    elapsed: Float  # The steps between that and the one before.
    parts: Float  # Of this step.
    chance: Float  # The mean chance that a stub's place was filled.
    forming: Float
    dissolution_rate: Float  # The mean for the ties that are `forming`, per step.
    acts: Float  # The most that any tie has had.
    sought: Float
    possible: Float
    surplus: Float
    excess: Float


class Tie(Record):
    """A lasting tie, whose ends are numbered 2 * tie and 2 * tie + 1."""

    agents: IntPair
    after: IntPair  # The next end of the same agent.
    until: Float
    acts: Float


class NextEvent(Record):
    """An agent's next event. Its `cause` is a hazard, or one such as `DWELL_ENDS`, whose `seed` is then a disease."""

    time: Float
    height: Float
    seed: Word
    cause: Int
    ticks: Int


class Entry(Record):
    """An item of a queue or a calendar."""

    time: Float
    agent: Word


class Stay(Record):
    """In continuous time, an agent's stay in a disease's block. Each event needs it all, so it lies together.

    Only a disease with dwell times has the last two fields. Whole steps use `exits_at` and `dues_at`.
    """

    turns: Int  # The moves that it has made.
    exit: Ref
    due: Float
