"""How threads share a launch, in machine code: through Python, handing over a part takes longer than a YOLO image.

The caller posts its order on the one board. Helpers claim its parts, and the caller takes any that are left, so it
never waits for a helper to wake. A caller that finds the board taken works alone.
"""

from typing import NamedTuple

from boxsift.cpu.primitives import (
    acquire_lock,
    address_of,
    atomic_add,
    atomic_load,
    give_way,
    invoke,
    release,
    release_lock,
    swap_if,
)
from boxsift.jit.kernel import Kernel
from boxsift.jit.primitives import advance, i64, pointer
from boxsift.jit.records import I64, Longs

DONE, OUT_OF_MEMORY = 0, 1  # what a kernel returns
SPINS = 256  # looks before a thread sleeps; with its system call, each takes up to a microsecond

# The words of an order. The kernel's record and the call's addresses follow them.
FUNCTION, ITEMS, PARTS, LINGERS, BOARD, ORDER_WORDS = range(6)
# The words of the board. ENDED counts up to 1. A seat follows for each thread, the caller's first.
ORDER, UNCLAIMED, ENDED, FAILED, COMMON, LINGERING, INVITED = range(7)
# The words of a seat. Its lock is held, except to wake the sleeper.
ASLEEP, LOCK, NUMBER = range(3)
LINE_WORDS = 16  # the board and each seat have cache lines of their own


class Part(NamedTuple):
    """One thread's items of a launch."""

    start: I64
    stop: I64
    common: Longs  # if there are other parts, one word that all share: 0, or memory that is released after the launch


def seat_of(board: Longs, number: int) -> Longs:
    return advance(board, LINE_WORDS * (1 + number))


def wake(seat: Longs) -> None:
    if atomic_load(seat, ASLEEP) and swap_if(seat, ASLEEP, 1, 0):
        release_lock(seat[LOCK])


def wake_followers(board: Longs, number: int) -> None:
    """Each thread wakes two, since that takes microseconds."""
    for follower in range(2 * number + 1, min(2 * number + 3, atomic_load(board, INVITED))):
        wake(seat_of(board, follower))


def rest(board: Longs, word: int, seat: Longs, spins: int) -> None:
    """Until that word is positive, or the seat is woken. Spinning gives way to any thread that needs the core."""
    for _ in range(spins):
        if atomic_load(board, word) > 0:
            return
        give_way()
    atomic_add(seat, ASLEEP, 1)
    if not (atomic_load(board, word) > 0 and swap_if(seat, ASLEEP, 1, 0)):
        acquire_lock(seat[LOCK])


def run_part(order: Longs, part: int, parts: int, common: int) -> int:
    start, stop = order[ITEMS] * part // parts, order[ITEMS] * (part + 1) // parts
    return invoke(order[FUNCTION], address_of(advance(order, ORDER_WORDS)), start, stop, common)


def run_posted(board: Longs, part: int) -> None:
    order = pointer(board[ORDER], i64)
    if run_part(order, part, order[PARTS], address_of(advance(board, COMMON))) != DONE:
        atomic_add(board, FAILED, 1)
    if atomic_add(board, ENDED, 1) == 0:
        wake(seat_of(board, 0))


def run_unclaimed(board: Longs) -> None:
    part = atomic_load(board, UNCLAIMED)
    while part:
        if swap_if(board, UNCLAIMED, part, part - 1):
            run_posted(board, part)
        part = atomic_load(board, UNCLAIMED)


def lead(message: int) -> int:
    """Runs the order at this address, and returns when all its parts have ended."""
    order = pointer(message, i64)
    board, parts = pointer(order[BOARD], i64), order[PARTS]
    if parts < 2 or not swap_if(board, ORDER, 0, message):
        return run_part(order, 0, 1, 0)
    board[ENDED], board[FAILED], board[COMMON] = 1 - parts, 0, 0
    board[INVITED], board[LINGERING] = parts, parts if order[LINGERS] else 0
    atomic_add(board, UNCLAIMED, parts - 1)
    wake_followers(board, 0)
    run_posted(board, 0)
    run_unclaimed(board)
    while atomic_load(board, ENDED) < 1:
        rest(board, ENDED, seat_of(board, 0), SPINS)
    outcome = OUT_OF_MEMORY if board[FAILED] else DONE
    release(board[COMMON])
    swap_if(board, ORDER, message, 0)
    return outcome


def serve(address: int) -> None:
    """The whole life of the helper in this seat."""
    seat = pointer(address, i64)
    board = advance(seat, -LINE_WORDS * (1 + seat[NUMBER]))
    while True:
        wake_followers(board, seat[NUMBER])
        run_unclaimed(board)
        rest(board, UNCLAIMED, seat, SPINS if seat[NUMBER] < atomic_load(board, LINGERING) else 0)


LEAD, SERVE = Kernel(lead), Kernel(serve)
