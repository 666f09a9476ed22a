"""The one FFI handler. It answers XLA's questions, and shares a batch of lanes out between threads.

Every buffer's first axis is of lanes, or of length 1 if they all share it. A kernel is a C function of the call
frame and a range of lanes. The call's attributes are `grain`, the lanes worth a thread, and `kernel`, its number.
"""

from . import header, shared
from .intrinsics import as_word, atomic_add, compiled, ints, invoke, shared_address, words
from .threads import share_out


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
def lanes_in(buffer: int, item_size: int) -> tuple[int, int]:
    """The address of a buffer's first lane, and the bytes from each lane to the next."""
    stride = item_size if length(buffer, 0) > 1 else 0
    for axis in range(1, words(buffer)[header.RANK]):
        stride *= length(buffer, axis)
    return words(buffer)[header.DATA], stride


@compiled
def at_lane(lanes: tuple[int, int], lane: int) -> int:
    return lanes[0] + lane * lanes[1]


@compiled
def lane_of(buffer: int, lane: int, item_size: int) -> int:
    """The address of one lane's part of a buffer."""
    return at_lane(lanes_in(buffer, item_size), lane)


@compiled
def _attribute(frame: int, index: int) -> int:
    scalar = words(words(frame)[header.ATTRS + header.ATTR_ITEMS])[index]
    return ints(words(scalar)[header.SCALAR_VALUE])[0]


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
    outcome = share_out(frame, kernel, lanes, max(grain // 4, 1), helpers)
    atomic_add(busy, -1 - helpers)
    return outcome
