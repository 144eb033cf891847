"""Calls boxsift with ever-changing shapes, and fails if memory still grows once its caches have filled."""

import argparse
import sys
import time

import numpy as np
import psutil

import boxsift
import devices
import scenes

BOXES, CLASSES = 3000, 8
REPORTS = 10
ALLOWED_GROWTH = 8  # MB, from the middle of the run to its end


def megabytes():
    """In use by this process, and on the GPU."""
    torch = sys.modules.get("torch")
    free, total = torch.cuda.mem_get_info() if torch and torch.cuda.is_initialized() else (0, 0)
    return np.array([psutil.Process().memory_info().rss, total - free]) / 1e6


def call(boxes, scores, rng):
    images, count, classes, kind = map(int, rng.integers(1, [4, BOXES, CLASSES + 1, 5]))
    boxes, scores, threshold = boxes[:images, :count], scores[:images, :count, :classes], rng.uniform(0.3, 0.7)
    if kind == 1:
        boxsift.detect(boxes, scores, iou_threshold=threshold, max_detections=count % 300, classes=[classes - 1])
    elif kind == 2:
        boxsift.detect(boxes, scores, iou_threshold=threshold)
    else:
        (boxsift.nms if kind == 3 else boxsift.merge)(boxes[0], scores[0, :, 0], threshold)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=600, help="stop early after this long")
    parser.add_argument("--device", choices=devices.REAL, default="numpy")
    arguments = parser.parse_args()

    boxes, scores = map(devices.get(arguments.device).put, scenes.head(3, BOXES, CLASSES))
    rng, deadline, history = np.random.default_rng(0), time.monotonic() + arguments.seconds, []
    while len(history) < REPORTS and (len(history) < 3 or time.monotonic() < deadline):
        for _ in range(arguments.calls // REPORTS):
            call(boxes, scores, rng)
        history.append(megabytes())
        host, gpu = history[-1]
        print(f"{len(history) * (arguments.calls // REPORTS):,} calls: {host:.1f} MB, GPU {gpu:.1f} MB", flush=True)
    growth = (history[-1] - history[len(history) // 2]).max()
    if growth > ALLOWED_GROWTH:
        raise SystemExit(f"memory grew by {growth:.1f} MB in the second half")


if __name__ == "__main__":
    main()
