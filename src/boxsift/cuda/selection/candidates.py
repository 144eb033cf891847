"""What the scan leaves for selection: each image's list of candidates, and an index for when that list overflows.

A scanning thread reads one run of scores, and the index holds a peak for each: a unique key no worse than its best.
Where scores stand alone, a warp's runs interleave through memory. Where they depend on their box, a few runs
interleave through that.
"""

from typing import NamedTuple

from boxsift.cuda.primitives import WARP, load_four
from boxsift.geometry.indices import Divisor, split_by
from boxsift.geometry.keys import NO_KEY, make_key
from boxsift.geometry.scoring import SOFTMAX, BoxTerms, Scoring, candidate, final_score, no_terms, objectness
from boxsift.geometry.views import locate, read
from boxsift.jit.primitives import advance, bitcast, f32, i32, i64, pointer
from boxsift.jit.records import I32, I64, Address, Ints, Longs

STANDALONE = -1
BETWEEN_SCORES = 1 << 31  # numbers have 31 bits, so that so many keys before each score's first are free
# An image's header: how many candidates the scan found, `note_best` of the peaks, and the bits of the bar. The list
# is only of scores above the bar, and only whole if the count is no more than `scan_room`.
COUNT, BEST, BAR, HEADER_WORDS = 0, 1, 2, 4
BLANK = NO_KEY - 1  # as the first peak of a warp's runs: none of them has any, and the others were not written


class Runs(NamedTuple):
    per_image: I64
    step: I64  # for STANDALONE: the bytes from each score to the next
    gap: I64  # and the further bytes from the end of a line
    line: Divisor  # and the scores in a line
    length: I32
    part_bits: I32  # two to this power runs share a box, or STANDALONE
    box_major: I32  # for STANDALONE: whether a box's classes lie closer together than a class's boxes


class Candidates(NamedTuple):
    headers: Ints  # [image, HEADER_WORDS]
    taken: Ints  # [image, capped group]: room for selection to count each one's candidates
    listed: Longs  # [image, room], in no order, and with INVALID keys here and there
    room: I64
    scan_room: I64  # no more than `room`; a list that is longer takes longer to search than the peaks
    peaks: Address  # int64 [image, run]; null if nothing will recover from an overflow
    softmaxes: Address  # with peaks, float32 [image, box, (largest, total)]
    runs: Runs


def first_pair(runs: Runs, run: int) -> int:
    """For STANDALONE: where a run starts among the image's scores, in the order of memory."""
    return (run & -WARP) * runs.length + (run & WARP - 1)


def standalone_pair(runs: Runs, run: int, slot: int) -> tuple[int, int]:
    line, place = split_by(first_pair(runs, run) + WARP * slot, runs.line)
    return line if runs.box_major else place, place if runs.box_major else line


def pair_at(runs: Runs, run: int, slot: int) -> tuple[int, int]:
    """The box and class in one slot of a run. Past the run's end, one of them is out of range."""
    if runs.part_bits == STANDALONE:
        return standalone_pair(runs, run, slot)
    return run >> runs.part_bits, (slot << runs.part_bits) + (run & (1 << runs.part_bits) - 1)


def terms_of_run(scoring: Scoring, candidates: Candidates, image: int, run: int) -> BoxTerms:
    """For a run that has a peak."""
    if candidates.runs.part_bits == STANDALONE:
        return no_terms()
    box, largest, total = run >> candidates.runs.part_bits, f32(0), f32(1)
    if scoring.activation == SOFTMAX:
        softmax = pointer(candidates.softmaxes + 8 * (image * scoring.boxes + box), f32)
        largest, total = softmax[0], softmax[1]
    return BoxTerms(objectness(scoring, image, box), largest, total)


def score_of(scoring: Scoring, terms: BoxTerms, image: int, box: int, label: int, dtype: int) -> float:
    return final_score(scoring, terms, read(locate(scoring.scores, image, box, label), dtype))


def key_of(scoring: Scoring, terms: BoxTerms, image: int, box: int, label: int, dtype: int) -> int:
    return candidate(scoring, score_of(scoring, terms, image, box, label, dtype), box, label)


def peak_of(scoring: Scoring, raw: float, run: int) -> int:
    """For a standalone run with this best raw score: after all keys of higher scores, and before all of its own."""
    score = final_score(scoring, no_terms(), raw)
    return make_key(score, run) - BETWEEN_SCORES if score > scoring.threshold else NO_KEY


def note_best(peak: int) -> int:
    """The leading bits of a peak as a negative int32, so that a counter that starts at zero can take their minimum."""
    return i32((peak >> 33) - (1 << 30))


def best_noted(note: int) -> int:
    return i64(note) + (1 << 30) << 33


def read_header(candidates: Candidates, image: int) -> tuple[int, int, float]:
    header = load_four(candidates.headers, image)
    return header[COUNT], header[BEST], bitcast(header[BAR], f32)


def list_of(candidates: Candidates, image: int) -> Longs:
    return advance(candidates.listed, image * candidates.room)


def peaks_of(candidates: Candidates, image: int) -> Longs:
    return pointer(candidates.peaks + 8 * image * candidates.runs.per_image, i64)
