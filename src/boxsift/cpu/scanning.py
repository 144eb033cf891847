"""Fills a pool with an image's best candidates. Threads share the first scan of one large image, a pool for each."""

from typing import NamedTuple

from boxsift.cpu.box_scan import scan_boxes
from boxsift.cpu.pair_scan import scan_pairs
from boxsift.cpu.pool import COUNT, MIN_POOL, STATE_WORDS, STOP, Pool, offer
from boxsift.cpu.primitives import allocate, release
from boxsift.cpu.runs import SLICES, Slices, buffer_bytes, make_buffers
from boxsift.cpu.runtime.launcher import DONE, OUT_OF_MEMORY, THREAD_NANOSECONDS, launch
from boxsift.geometry.keys import FIRST_KEY, make_key
from boxsift.geometry.scoring import Scoring, has_box_terms
from boxsift.jit.kernel import Kernel
from boxsift.jit.primitives import advance
from boxsift.jit.program import Program
from boxsift.jit.records import I64, Longs

SCORE_NANOSECONDS = 0.06


class SharedPools(NamedTuple):
    """A thread's pool starts at its first slice, and has the room of all of them."""

    states: Longs  # [SLICES, STATE_WORDS]
    keys: Longs  # [SLICES, share]
    share: I64  # 0 if the scan is not shared


class SharedScan(NamedTuple):
    scoring: Scoring
    pools: SharedPools
    room: I64  # the most that a pool needs


def scan(scoring: Scoring, image: int, slices: Slices, pool: Pool, buffers: int) -> None:
    if scoring.best_only or has_box_terms(scoring):
        scan_boxes(scoring, image, slices, pool, make_buffers(buffers, scoring.classes))
    else:
        scan_pairs(scoring, image, slices, pool, make_buffers(buffers, scoring.classes))


def scan_slices(job: SharedScan, start: int, stop: int) -> int:
    buffers, pools = allocate(buffer_bytes(job.scoring.classes)), job.pools
    if buffers == 0:
        return OUT_OF_MEMORY
    for index in range(start, stop):
        state = advance(pools.states, index * STATE_WORDS)
        state[COUNT], state[STOP] = 0, make_key(job.scoring.threshold, 0)
    keys, state = advance(pools.keys, start * pools.share), advance(pools.states, start * STATE_WORDS)
    scan(
        job.scoring,
        0,
        (start, stop),
        Pool(keys, state, FIRST_KEY, min(job.room, (stop - start) * pools.share)),
        buffers,
    )
    release(buffers)
    return DONE


def pour(pools: SharedPools, pool: Pool) -> None:
    """In place of the first scan. Only up to the earliest stop do the threads' pools hold every key."""
    for index in range(SLICES):
        pool.state[STOP] = min(pool.state[STOP], pools.states[index * STATE_WORDS + STOP])
    for index in range(SLICES):
        for place in range(pools.states[index * STATE_WORDS + COUNT]):
            offer(pool, pools.keys[index * pools.share + place])


SCAN_SLICES = Kernel(scan_slices)


def scan_nanoseconds(scoring: Scoring) -> float:
    return SCORE_NANOSECONDS * scoring.boxes * scoring.classes


def plan_shared_scan(program: Program, scoring: Scoring, images: int, room: int) -> SharedPools:
    """Several images are spread over the threads whole."""
    if images != 1 or scan_nanoseconds(scoring) < 2 * THREAD_NANOSECONDS:
        return SharedPools(0, 0, 0)
    share = min(room, MIN_POOL + scoring.boxes * scoring.classes // SLICES)
    states, keys = (program.scratch((SLICES, words), "int64").address for words in (STATE_WORDS, share))
    pools = SharedPools(states, keys, share)
    launch(program, SCAN_SLICES, SharedScan(scoring, pools, room), SLICES, scan_nanoseconds(scoring) / SLICES)
    return pools
