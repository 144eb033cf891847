"""ONNX models and the command line

YOLOX-Nano at 416 x 416, from BOXSIFT_DATA. `Session` runs it with a decode and an `EfficientNMS_TRT` node appended,
and is timed in turns with ONNX Runtime on the bare network. Memory is the peak of `boxsift detect --json`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.case import Case, Entry, under, within
from benchmarks.meters import Meter

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

MODEL = Path(os.environ.get("BOXSIFT_DATA", ""), "models", "yolox_nano.onnx")
TURNS = 60
_DETECT_AND_REPORT = "from boxsift.cli import main; main(); print(open('/proc/self/status').read().split('VmHWM:')[1])"


def with_nms(model: Any, size: tuple[int, int]) -> Any:
    """A YOLOX model as it is exported for TensorRT: decoded, with each box's best class going into an NMS node."""
    from onnx import helper, numpy_helper, parser

    cells = np.float32([(x, y, s) for s in (8, 16, 32) for y in range(size[0] // s) for x in range(size[1] // s)])
    tail = parser.parse_graph("""tail (float[B, N, C] output) => (int32[B, 1] count, float[B, K, 4] boxes) {
        offsets, logs, objectness, classes = Split <axis = 2, split = [2, 2, 1, 80]> (output)
        in_cells = Add (offsets, cell)
        centres = Mul (in_cells, stride)
        in_strides = Exp (logs)
        sizes = Mul (in_strides, stride)
        raw_boxes = Concat <axis = 2> (centres, sizes)
        best = ReduceMax <axes = [2]> (classes)
        beaten = Less (classes, best)
        products = Mul (classes, objectness)
        raw_scores = Where (beaten, zero, products)
    }""")
    constants = {"cell": cells[:, :2], "stride": cells[:, 2:], "zero": np.float32(0)}
    usual = {"score_threshold": 0.25, "iou_threshold": 0.45, "max_output_boxes": 100, "plugin_version": "1"}
    usual |= {"background_class": -1, "score_activation": 0, "box_coding": 1}
    outputs = ["count", "boxes", "scores", "labels"]
    nms = helper.make_node("EfficientNMS_TRT", ["raw_boxes", "raw_scores"], outputs, "nms", domain="TRT", **usual)
    model.graph.node.extend([*tail.node, nms])
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    model.opset_import.append(helper.make_opsetid("TRT", 1))
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    return model


def added_time(with_decode: bool) -> Entry:
    """Percent more than the network takes, as the median over turns, so that the machine's drift cancels."""
    import onnx
    import onnxruntime

    from boxsift.cli.demo import INPUT_SIZE, PHOTO
    from boxsift.cli.families import FAMILIES, to_input
    from boxsift.cli.photos import read_photo
    from boxsift.onnx import Session, split

    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # or each session would slow the other
    model = with_nms(onnx.load(MODEL), INPUT_SIZE)
    network = onnxruntime.InferenceSession(split(model)[0].SerializeToString() if with_decode else MODEL, settings)
    feeds = {"images": to_input(read_photo(PHOTO), INPUT_SIZE, FAMILIES["yolox"])[0]}
    ours, bare = (partial(session.run, None, feeds) for session in (Session(model, sess_options=settings), network))

    def turn() -> float:
        return timeit.timeit(ours, number=1) / timeit.timeit(bare, number=1)

    return Entry(lambda: 100 * (float(np.median([turn() for _ in range(TURNS)])) - 1))


def peak_memory(photos: int) -> Entry:
    from boxsift.cli.demo import PHOTO

    def megabytes(photos: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            for number in range(photos):
                shutil.copy(PHOTO, f"{folder}/{number}.jpg")
            job = ["detect", str(MODEL), folder, "--head", "yolox", "--json", f"{folder}/results.json"]
            printed = subprocess.check_output([sys.executable, "-c", _DETECT_AND_REPORT, *job], text=True)
        return int(printed.partition("kB")[0].split()[-1]) / 1024

    megabytes(1)  # fills the kernel cache: the compiler would take more memory than all the photos
    return Entry(partial(megabytes, photos))


def cases(device: str) -> Iterator[Case]:
    if device != "cpu" or not MODEL.exists():
        return
    percent, megabytes = (Meter(unit, lambda call, device: [call()], warms_up=False) for unit in ("% more", "MB"))
    for name, with_decode in (("the bare network", False), ("the network and its decode", True)):
        yield Case(f"Session, against {name}", tuple, partial(added_time, with_decode), floor=under(10), meter=percent)
    fewer = {"100 photos": partial(peak_memory, 100)}
    yield Case("boxsift detect, 1,000 photos", tuple, partial(peak_memory, 1000), fewer, within(1.05), meter=megabytes)
