"""`boxsift demo`: the main job, on a network's recorded output."""

import timeit
from pathlib import Path

import numpy as np

from boxsift import heads
from boxsift.cli.drawing import annotate
from boxsift.cli.labels import COCO_NAMES, to_findings
from boxsift.cli.outputs import check_targets, save_picture
from boxsift.cli.photos import read_photo
from boxsift.cli.terminal import Table, printable, say
from boxsift.ops.letterbox import Letterbox

SAMPLE = Path(__file__).with_name("sample")
PHOTO, RECORDING = SAMPLE / "coffee.jpg", SAMPLE / "yolox_nano.npz"
INPUT_SIZE = (416, 416)
_TIMED_CALLS = 200


def run_demo(target: Path) -> None:
    check_targets([target], [PHOTO, RECORDING])
    photo, output = read_photo(PHOTO), np.load(RECORDING)["output"].astype(np.float32)
    letterbox = Letterbox((photo.height, photo.width), INPUT_SIZE, fit="corner")
    findings = to_findings(letterbox.restore(heads.yolox(output, INPUT_SIZE)), COCO_NAMES)
    times = timeit.repeat(lambda: heads.yolox(output, INPUT_SIZE), number=1, repeat=_TIMED_CALLS)
    annotate(photo, findings)
    save_picture(photo, target)

    Table([PHOTO.name], [finding.name for finding in findings]).add(PHOTO.name, findings)
    say(
        f"\nYOLOX-Nano's {output.shape[1]:,} boxes x {len(COCO_NAMES)} classes became {len(findings)} detections "
        f"in {np.median(times) * 1e6:.0f} microseconds on the CPU (the median of {_TIMED_CALLS} calls).\n"
        f"They are drawn in {printable(target)}"
    )
