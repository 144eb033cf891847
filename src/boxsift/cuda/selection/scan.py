"""Plans the two launches that read every score once, on the whole GPU, and list the candidates."""

from boxsift.cuda.primitives import WARP
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.cuda.selection.box_scan import scan_boxes
from boxsift.cuda.selection.candidates import HEADER_WORDS, STANDALONE, Candidates, Runs
from boxsift.cuda.selection.listing import THREADS, Scan
from boxsift.cuda.selection.opening import MOST_SAMPLES, OPEN_SELECTION, Opening
from boxsift.cuda.selection.pair_scan import scan_pairs
from boxsift.cuda.selection.screening import MASK_BITS, SHORT_RUN
from boxsift.geometry.bars import group_size
from boxsift.geometry.indices import make_divisor
from boxsift.geometry.problems import Selection
from boxsift.geometry.scoring import SOFTMAX, Scoring, has_box_terms
from boxsift.geometry.views import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from boxsift.jit.program import Program

FEW_SCORES = 200_000  # a call with no more leaves the GPU idle unless its standalone runs are short
SCAN_ROOM = 16_384  # see `Candidates.scan_room`
LEAST_EXPECTED, EXPECTED_PER_ROW, MOST_EXPECTED = 512, 16, 6144  # how many scores the bar should leave
LISTED_RUNS, FEWEST_RUNS = 1024, 64  # a list has room for so many whole runs, if they are standalone and if not

_DTYPES = (FLOAT32, FLOAT16, BFLOAT16, FLOAT64)
SCAN_PAIRS = {dtype: CudaKernel(scan_pairs, THREADS, residents=8, early=True, DTYPE=dtype) for dtype in _DTYPES}
SCAN_BOXES = {dtype: CudaKernel(scan_boxes, THREADS, residents=8, early=True, DTYPE=dtype) for dtype in _DTYPES}


def plan_runs(scoring: Scoring, images: int) -> Runs:
    boxes, classes, scores = scoring.boxes, scoring.classes, scoring.scores
    box_major = boxes == 1 or (classes > 1 and abs(scores.stride2) <= abs(scores.stride1))
    step, line_step = (scores.stride2, scores.stride1) if box_major else (scores.stride1, scores.stride2)
    line = classes if box_major else boxes
    gap = line_step - step * line if min(boxes, classes) > 1 else 0
    if scoring.best_only or has_box_terms(scoring):
        # With at most four lanes to a box, a class-major load still fills its sectors.
        part_bits = min(((classes - 1) // MASK_BITS).bit_length(), 5 if box_major else 2)
        count, length = boxes << part_bits, -(-classes >> part_bits)
    else:
        part_bits, length = STANDALONE, SHORT_RUN if images * boxes * classes <= FEW_SCORES else MASK_BITS
        count = -(-boxes * classes // (WARP * length)) * WARP
    return Runs(-(-count // THREADS) * THREADS, step, gap, make_divisor(line), length, part_bits, box_major)


def plan_scan(program: Program, job: Selection, images: int, room: int | None) -> Candidates:
    """Lists at most `room` candidates of each image. With None the list is short, and its peaks make up for that."""
    scoring, groups = job.scoring, job.grouping.capped_groups if job.grouping.cap else 0
    most = scoring.boxes * (min(scoring.classes, 1) if scoring.best_only else scoring.classes)
    runs = plan_runs(scoring, images) if most else Runs(0, 0, 0, make_divisor(1), 1, STANDALONE, False)
    peaks = softmaxes = samples = 0
    if room is None and most > SCAN_ROOM and not scoring.best_only:
        room = max((LISTED_RUNS if runs.part_bits == STANDALONE else FEWEST_RUNS) * runs.length, SCAN_ROOM)
        scan_room, peaks = SCAN_ROOM, program.scratch((images, runs.per_image), "int64").address
        if scoring.activation == SOFTMAX:
            softmaxes = program.scratch((images, scoring.boxes, 2), "float32").address
        if runs.part_bits == STANDALONE:
            expected = min(LEAST_EXPECTED + EXPECTED_PER_ROW * job.rows.limit, MOST_EXPECTED)
            samples = group_size(scoring, expected, MOST_SAMPLES)
    else:
        room = scan_room = most if room is None else min(room, most)
    headers = program.scratch((images, HEADER_WORDS), "int32").address
    taken, listed = program.scratch((images, groups), "int32").address, program.scratch((images, room), "int64").address
    candidates = Candidates(headers, taken, listed, room, scan_room, peaks, softmaxes, runs)
    launch(program, OPEN_SELECTION, Opening(scoring, candidates), images, samples)
    kernel, blocks = (SCAN_PAIRS if runs.part_bits == STANDALONE else SCAN_BOXES), runs.per_image // THREADS
    launch(program, kernel[scoring.scores.dtype], Scan(scoring, candidates), images * blocks, blocks)
    return candidates
