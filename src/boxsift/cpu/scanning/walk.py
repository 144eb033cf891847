"""The pair scan's way through an image: along memory as it lies, in long runs.

Whatever sits between one box's scores and the next's, such as YOLO's coordinates, is compared too and then masked off,
which is quicker than stopping at every box.
"""

from typing import Any, NamedTuple

from boxsift.cpu.scanning.runs import LONG_RUN, RUN, WIDE, is_box_major, is_ready
from boxsift.geometry.scoring import Scoring
from boxsift.geometry.views import FLOAT32
from boxsift.jit.primitives import i64
from boxsift.jit.records import I64, Longs

MAX_GAP = WIDE - 1  # values between boxes that are worth reading through
MAX_STRIDE = 6  # the same, for one class's scores


class Walk(NamedTuple):
    """An image's scores as lines. Along a line lie `pitch` values for each box, of which `width` are its scores."""

    width: I64  # 1, or all the classes
    pitch: I64
    step: I64  # bytes between values
    boxes: I64  # in a run
    is_masked: Any  # whether some of a run's values are to be ignored
    joined: I64  # classes whose lines follow each other without a gap, and count as one


def run_length(step: int, dtype: int) -> int:
    return LONG_RUN if is_ready(step, dtype) else RUN


def make_walk(scoring: Scoring) -> Walk:
    scores, classes = scoring.scores, i64(scoring.classes)
    if classes > 1 and 0 < scores.stride2 <= scores.stride1 and scores.stride1 % scores.stride2 == 0:
        pitch = scores.stride1 // scores.stride2
        if classes <= pitch <= min(classes + MAX_GAP, RUN):
            boxes = run_length(scores.stride2, scores.dtype) // pitch
            return Walk(classes, pitch, scores.stride2, boxes, pitch > classes or scoring.background >= 0, 1)
    if is_box_major(scoring):
        return Walk(classes, classes, scores.stride2, 1, False, 1)
    if scores.dtype == FLOAT32 and 4 < scores.stride1 <= 4 * MAX_STRIDE and scores.stride1 % 4 == 0:
        return Walk(1, scores.stride1 // 4, 4, LONG_RUN // (scores.stride1 // 4), True, 1)
    joined = classes if scores.stride2 == scoring.boxes * scores.stride1 and scoring.background < 0 else 1
    return Walk(1, 1, scores.stride1, run_length(scores.stride1, scores.dtype), False, max(joined, 1))


def clear_bits(words: Longs, first: int, count: int) -> None:
    """Fewer than WIDE of them."""
    bits, word, shift = (1 << count) - 1, first // WIDE, first % WIDE
    words[word] &= ~(bits << shift)
    words[word + 1] &= ~(bits >> WIDE - 1 - shift >> 1)


def mark_scores(walk: Walk, background: int, boxes: int, wanted: Longs) -> None:
    """Sets a bit for each of a run's values that is a score, and not the background's. After WIDE boxes they repeat."""
    words = boxes * walk.pitch // WIDE + 1
    for word in range(min(words, walk.pitch)):
        wanted[word] = -1
    for box in range(min(boxes, WIDE)):
        clear_bits(wanted, box * walk.pitch + walk.width, walk.pitch - walk.width)
        if background >= 0 and walk.width > 1:
            clear_bits(wanted, box * walk.pitch + background, 1)
    for word in range(walk.pitch, words):
        wanted[word] = wanted[word - walk.pitch]
