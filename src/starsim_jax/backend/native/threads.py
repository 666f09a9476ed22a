"""Sharing a kernel's lanes between threads.

The threads and the lock are CPython's, which need no interpreter and exist wherever Python does. Starting a thread
takes about as long as one step of a particle filter, so a helper waits a little for the next call before it ends.
"""

import numpy as np

from . import shared
from .intrinsics import (
    as_word,
    atomic_add,
    atomic_replace,
    compiled,
    fresh_word,
    invoke,
    keep_alive,
    shared_address,
    words,
)

# The words of a job, which its threads share.
_FRAME, _KERNEL, _LANES, _CHUNK, _NEXT, _WORKING, _LOCK = range(7)
# How many times a waiting thread gives way to any other before it gives up: about a millisecond, on an idle core.
_PATIENCE = 2000


@compiled
def _word(index: int) -> int:
    return shared_address() + 8 * index


@compiled
def _gives_way() -> bool:
    """False where the system has no way to."""
    function = words(shared_address())[shared.YIELD]
    if function:
        invoke(function, (function,))
    return function != 0


@compiled
def _take_lanes(address: int) -> bool:
    """Works until no lanes are left. True for the last thread to finish."""
    job = words(address)
    while True:
        first = atomic_add(address + 8 * _NEXT, job[_CHUNK])
        if first >= job[_LANES]:
            return atomic_add(address + 8 * _WORKING, -1) == 1
        invoke(job[_KERNEL], (job[_FRAME], first, min(first + job[_CHUNK], job[_LANES])))


@compiled
def _takes_offer() -> bool:
    offers = fresh_word(_word(shared.OFFERS))
    while offers > 0 and not atomic_replace(_word(shared.OFFERS), offers, offers - 1):
        offers = fresh_word(_word(shared.OFFERS))
    return offers > 0


@compiled
def _next_job() -> int:
    """The address of a job that is offered soon, or 0."""
    turns, is_taken = 0, _takes_offer()
    while not is_taken and turns < _PATIENCE and _gives_way():
        turns, is_taken = turns + 1, _takes_offer()
    return fresh_word(_word(shared.OFFERED)) if is_taken else 0


def helper(address: int) -> int:
    while address:
        lock = words(address)[_LOCK]
        is_last = _take_lanes(address)
        atomic_add(_word(shared.WAITING), 1)
        if is_last:
            invoke(words(shared_address())[shared.RELEASE], (lock,))
        address = _next_job()
        atomic_add(_word(shared.WAITING), -1)
    return 0


@compiled
def _recruit(address: int, helpers: int, is_offering: bool) -> int:
    """Offer the job to those who wait, and start threads for the rest."""
    common = words(shared_address())
    offers = min(helpers, fresh_word(_word(shared.WAITING))) if is_offering else 0
    atomic_add(address + 8 * _WORKING, helpers)
    if offers:
        common[shared.OFFERED] = address
        atomic_add(_word(shared.OFFERS), offers)
    for _ in range(helpers - offers):
        if np.int32(invoke(common[shared.START_THREAD], (common[shared.HELPER], address))) == -1:
            atomic_add(address + 8 * _WORKING, -1)
    return 0


@compiled
def share_out(frame: int, kernel: int, lanes: int, chunk: int, helpers: int) -> int:
    common, job = words(shared_address()), np.zeros(7, np.int64)
    address, lock = as_word(job.ctypes.data), invoke(common[shared.NEW_LOCK], (frame,))
    # This thread counts twice, and so is still among the workers while it withdraws the offers that nobody took.
    job[_FRAME], job[_KERNEL], job[_LANES], job[_CHUNK], job[_WORKING], job[_LOCK] = (
        frame,
        kernel,
        lanes,
        chunk,
        2,
        lock,
    )
    is_offering = helpers > 0 and atomic_replace(_word(shared.IS_OFFERING), 0, 1)
    if lock:
        invoke(common[shared.ACQUIRE], (lock, as_word(1)))
        _recruit(address, helpers, is_offering)
    _take_lanes(address)
    while is_offering and _takes_offer():
        atomic_add(address + 8 * _WORKING, -1)
    if atomic_add(address + 8 * _WORKING, -1) > 1:
        # Sleeping on the lock and being woken takes longer than a helper's last few lanes.
        turns = 0
        while turns < _PATIENCE and fresh_word(address + 8 * _WORKING) and _gives_way():
            turns += 1
        invoke(common[shared.ACQUIRE], (lock, as_word(1)))
    if is_offering:
        atomic_add(_word(shared.IS_OFFERING), -1)
    if lock:
        invoke(common[shared.FREE_LOCK], (lock,))
    keep_alive(job)
    return 0
