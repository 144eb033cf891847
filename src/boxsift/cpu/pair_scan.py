"""The scan for scores that stand alone, so that one floor serves all.

It reads memory as it lies, in long runs. Whatever sits between one box's scores and the next's, such as YOLO's
coordinates, is compared too and then masked off, which is quicker than stopping at every box.
"""

from typing import Any, NamedTuple

from boxsift.cpu.memory import LINE_BYTES, prefetch_four
from boxsift.cpu.pool import STOP, Pool, least_score, offer_all
from boxsift.cpu.primitives import address_of, any_at_least, at_least, rarely
from boxsift.cpu.runs import RUN, WIDE, Buffers, Slices, bounds_of, is_box_major, is_ready, load_run, passing
from boxsift.geometry.indices import make_divisor, split_by
from boxsift.geometry.keys import NO_KEY, make_key
from boxsift.geometry.scoring import Scoring, final_score, is_raw, is_wanted, no_terms, pair_number, raw_floor
from boxsift.geometry.views import FLOAT32, locate
from boxsift.jit.primitives import advance, f32, i64, trailing_zeros
from boxsift.jit.records import I64, Floats, Longs

MAX_GAP = WIDE - 1  # values between boxes that are worth reading through
MAX_STRIDE = 6  # the same, for one class's scores
HITS = 128  # become candidates together
LOOK_AHEAD = 256  # values that the scan prefetches; twice as far slowed a batch that had to come from main memory


class Walk(NamedTuple):
    """An image's scores as lines. Along a line lie `pitch` values for each box, of which `width` are its scores."""

    width: I64  # 1, or all the classes
    pitch: I64
    step: I64  # bytes between values
    boxes: I64  # in a run
    is_masked: Any  # whether some of a run's values are to be ignored
    joined: I64  # classes whose lines follow each other without a gap, and count as one


def make_walk(scoring: Scoring) -> Walk:
    scores, classes = scoring.scores, i64(scoring.classes)
    if classes > 1 and 0 < scores.stride2 <= scores.stride1 and scores.stride1 % scores.stride2 == 0:
        pitch = scores.stride1 // scores.stride2
        if classes <= pitch <= min(classes + MAX_GAP, RUN):
            return Walk(classes, pitch, scores.stride2, RUN // pitch, pitch > classes or scoring.background >= 0, 1)
    if is_box_major(scoring):
        return Walk(classes, classes, scores.stride2, 1, False, 1)
    if scores.dtype == FLOAT32 and 4 < scores.stride1 <= 4 * MAX_STRIDE and scores.stride1 % 4 == 0:
        return Walk(1, scores.stride1 // 4, 4, RUN // (scores.stride1 // 4), True, 1)
    joined = classes if scores.stride2 == scoring.boxes * scores.stride1 and scoring.background < 0 else 1
    boxes = scoring.boxes * joined if is_ready(scores.stride1, scores.dtype) else RUN
    return Walk(1, 1, scores.stride1, boxes, False, max(joined, 1))


def clear_bits(words: Longs, first: int, count: int) -> None:
    """Fewer than WIDE of them."""
    bits, word, shift = (1 << count) - 1, first // WIDE, first % WIDE
    words[word] &= ~(bits << shift)
    words[word + 1] &= ~(bits >> WIDE - 1 - shift >> 1)


def mark_scores(walk: Walk, background: int, boxes: int, wanted: Longs) -> None:
    """Sets a bit for each of a run's values that is a score, and not the background's."""
    for word in range(RUN // WIDE):
        wanted[word] = -1
    for box in range(boxes):
        clear_bits(wanted, box * walk.pitch + walk.width, walk.pitch - walk.width)
        if background >= 0 and walk.width > 1:
            clear_bits(wanted, box * walk.pitch + background, 1)


def step_on(values: Floats, first: int) -> int:
    prefetch_four(address_of(advance(values, first + LOOK_AHEAD)), LINE_BYTES)
    return first + WIDE


def next_passing(walk: Walk, values: Floats, first: int, count: int, floor: float, wanted: Longs) -> tuple[int, int]:
    """Skips the groups of WIDE values in which none passes. Returns where the next one starts, and its bits."""
    if not walk.is_masked:
        while not (rarely(first + WIDE >= count) or rarely(any_at_least(advance(values, first), WIDE, floor) != 0)):
            first = step_on(values, first)
        return first, passing(values, first, count, floor)
    while not rarely(first + WIDE >= count):
        if rarely(at_least(advance(values, first), WIDE, floor) & wanted[first // WIDE] != 0):
            break
        first = step_on(values, first)
    return first, passing(values, first, count, floor) & wanted[first // WIDE]


def offer_hits(scoring: Scoring, walk: Walk, start: int, line: int, hits: int, pool: Pool, buffers: Buffers) -> None:
    """Takes the raw scores in `buffers.hopeful`, and their places in the run from `start`. The loops vectorise."""
    scores, keys = buffers.hopeful, buffers.keys
    by_pitch, by_boxes = make_divisor(walk.pitch), make_divisor(scoring.boxes)
    for hit in range(0 if is_raw(scoring) else hits):
        scores[hit] = final_score(scoring, no_terms(), scores[hit])
    for hit in range(hits):
        place, label = split_by(buffers.marks[hit], by_pitch)
        later, box = split_by(start + place, by_boxes)  # in a line of joined classes
        buffers.marks[hit] = label = line + later + label
        keys[hit] = make_key(scores[hit], pair_number(scoring, box, label))  # the pool applies the threshold
    for hit in range(hits if scoring.background >= 0 or scoring.allowed else 0):
        keys[hit] = keys[hit] if is_wanted(scoring, buffers.marks[hit]) else NO_KEY
    offer_all(pool, keys, hits)


def scan_line(
    scoring: Scoring, walk: Walk, image: int, line: int, slices: Slices, pool: Pool, buffers: Buffers
) -> None:
    """`line` is its first class."""
    scores, (start, stop) = scoring.scores, bounds_of(slices, scoring.boxes * walk.joined)
    floor, floored = f32(0), NO_KEY
    while start < stop:
        count, first = (min(walk.boxes, stop - start) - 1) * walk.pitch + walk.width, 0
        values = load_run(locate(scores, image, start, line), walk.step, count, scores.dtype, buffers.values)
        while first < count:
            if floored != pool.state[STOP]:
                floor, floored = raw_floor(scoring, no_terms(), least_score(pool)), pool.state[STOP]
            hits = 0
            while first < count and hits < HITS:
                first, mask = next_passing(walk, values, first, count, floor, buffers.wanted)
                while mask:
                    i, mask = first + trailing_zeros(mask), mask & mask - 1
                    buffers.marks[hits], buffers.hopeful[hits], hits = i, values[i], hits + 1
                first += WIDE
            if hits:
                offer_hits(scoring, walk, start, line, hits, pool, buffers)
        start += walk.boxes


def scan_pairs(scoring: Scoring, image: int, slices: Slices, pool: Pool, buffers: Buffers) -> None:
    walk = make_walk(scoring)
    if walk.is_masked:
        mark_scores(walk, scoring.background, min(walk.boxes, scoring.boxes), buffers.wanted)
    for line in range(scoring.classes if walk.width * walk.joined == 1 else 1):
        if walk.width > 1 or line != scoring.background:
            scan_line(scoring, walk, image, line, slices, pool, buffers)
