"""Start

Each in a new process; the import is the quickest of three.
The first call is `detect`, and leaves out importing the framework and starting CUDA.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

from benchmarks.case import Case, Entry, under
from benchmarks.meters import REPORTED

IMPORT = "import boxsift"
FIRST_CALL = f"{IMPORT}; boxsift.detect(boxes, scores, max_detections=100).count.tolist()"
SETUP = {
    "cpu": "import numpy as np; boxes, scores = (np.ones((1, 8400, n), np.float32) / 9 for n in (4, 80))",
    "cuda": "import torch; boxes, scores = (torch.rand((1, 8400, n), device='cuda') / 4 for n in (4, 80)); boxes.cpu()",
}


def seconds(setup: str, statement: str, **environment: str) -> float:
    script = f"import time\n{setup}\nbegan = time.perf_counter()\n{statement}\nprint(time.perf_counter() - began)"
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment  # an installed package has its bytecode
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2])
    return float(done.stdout)


def warm(setup: str) -> float:
    exec(f"{setup}\n{FIRST_CALL}", {})  # fills the cache, if earlier rows have not
    return seconds(setup, FIRST_CALL)


def cold(setup: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return seconds(setup, FIRST_CALL, BOXSIFT_CACHE_DIR=folder)


def cases(device: str) -> Iterator[Case]:
    rows = [
        ("import boxsift", lambda: min(seconds("", IMPORT) for _ in range(3)), 0.2),
        ("first call, warm cache", partial(warm, SETUP[device]), 1),
    ]
    if device == "cpu" or importlib.util.find_spec("numba_cuda_mlir"):
        rows.append(("first call, empty cache", partial(cold, SETUP[device]), 15 if device == "cpu" else 25))
    for name, call, floor in rows:
        yield Case(name, tuple, partial(Entry, call), floor=under(floor), meter=REPORTED)
