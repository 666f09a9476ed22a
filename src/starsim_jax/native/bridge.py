"""The one FFI handler. It answers XLA's questions, and shares a batch of lanes out between threads.

Every buffer's first axis is of lanes, or of length 1 if they all share it. A kernel is a C function of the call
frame and a range of lanes. The call's attributes are `grain`, the lanes worth a thread, and `kernel`, its number.
"""

import numpy as np

from . import header, shared
from .machine import as_word, atomic_add, compiled, ints, invoke, keep_alive, shared_address, words

# The words of a job, which its threads share.
_FRAME, _KERNEL, _LANES, _GRAIN, _NEXT, _WORKING, _LOCK = range(7)


@compiled
def argument(frame: int, index: int) -> int:
    return words(words(frame)[header.ARGS + header.ITEMS])[index]


@compiled
def result(frame: int, index: int) -> int:
    return words(words(frame)[header.RETS + header.ITEMS])[index]


@compiled
def length(buffer: int, axis: int) -> int:
    return words(words(buffer)[header.DIMS])[axis]


@compiled
def lane_of(buffer: int, lane: int, item_size: int) -> int:
    """The address of one lane's part of a buffer."""
    offset = lane * item_size if length(buffer, 0) > 1 else 0
    for axis in range(1, words(buffer)[header.RANK]):
        offset *= length(buffer, axis)
    return words(buffer)[header.DATA] + offset


@compiled
def _attribute(frame: int, index: int) -> int:
    scalar = words(words(frame)[header.ATTRS + header.ATTR_ITEMS])[index]
    return ints(words(scalar)[header.SCALAR_VALUE])[0]


@compiled
def _take_lanes(address: int) -> bool:
    """Works until no lanes are left. True for the last thread to finish."""
    job = words(address)
    while True:
        first = atomic_add(address + 8 * _NEXT, job[_GRAIN])
        if first >= job[_LANES]:
            return atomic_add(address + 8 * _WORKING, -1) == 1
        invoke(job[_KERNEL], (job[_FRAME], first, min(first + job[_GRAIN], job[_LANES])))


def helper(address: int) -> int:
    lock, common = words(address)[_LOCK], words(shared_address())
    if _take_lanes(address):
        invoke(common[shared.RELEASE], (lock,))
    return 0


@compiled
def _share_out(frame: int, kernel: int, lanes: int, grain: int, helpers: int) -> int:
    """The threads and the lock are CPython's, which need no interpreter and exist wherever Python does."""
    common, job = words(shared_address()), np.zeros(7, np.int64)
    address, lock = as_word(job.ctypes.data), invoke(common[shared.NEW_LOCK], (frame,))
    job[_FRAME], job[_KERNEL], job[_LANES], job[_GRAIN], job[_WORKING], job[_LOCK] = (
        frame,
        kernel,
        lanes,
        grain,
        1,
        lock,
    )
    if lock:
        invoke(common[shared.ACQUIRE], (lock, as_word(1)))
        for _ in range(helpers):
            atomic_add(address + 8 * _WORKING, 1)
            if np.int32(invoke(common[shared.START_THREAD], (common[shared.HELPER], address))) == -1:
                atomic_add(address + 8 * _WORKING, -1)
    if not _take_lanes(address):
        invoke(common[shared.ACQUIRE], (lock, as_word(1)))
    if lock:
        invoke(common[shared.FREE_LOCK], (lock,))
    keep_alive(job)
    return 0


def handler(frame: int) -> int:
    fields, common = words(frame), words(shared_address())
    if fields[header.STRUCT_SIZE] < 8 * header.FRAME_WORDS:
        return invoke(words(fields[header.API])[header.CREATE_ERROR], (common[shared.REFUSAL],))
    extension = fields[header.EXTENSION]
    if extension and ints(extension + 8 * header.EXTENSION_TYPE)[0] == header.IS_METADATA:
        version = ints(words(extension)[header.METADATA] + 8 * header.METADATA_VERSION)
        version[0], version[1] = common[shared.MAJOR], common[shared.MINOR]
        return 0
    lanes, grain = length(result(frame, 0), 0), as_word(_attribute(frame, 0))
    kernel = common[shared.FIRST_KERNEL + _attribute(frame, 1)]
    if lanes < 2 * grain:
        invoke(kernel, (frame, as_word(0), lanes))
        return 0
    # Calls made from several threads at once take only the cores that are left.
    busy = shared_address() + 8 * shared.BUSY
    helpers = max(min(common[shared.THREADS] - atomic_add(busy, 1), lanes // grain) - 1, 0)
    atomic_add(busy, helpers)
    outcome = _share_out(frame, kernel, lanes, grain, helpers)
    atomic_add(busy, -1 - helpers)
    return outcome
