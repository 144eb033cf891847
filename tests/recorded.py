"""The outputs recorded from TensorRT, and how a result is held against them."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from boxsift.compat.tensorrt import plugin

FOLDER = Path(__file__).with_name("tensorrt_cases")


def load(name):
    with np.load(FOLDER / f"{name}.npz") as arrays:
        case = SimpleNamespace(**json.loads(str(arrays["meta"])))
        case.arrays = [arrays[f"in_{input_name}"] for input_name in case.inputs]
        case.expected = {output: arrays[f"out_{output}"] for output in case.outputs}
    return case


def names(*ops):
    return [path.stem for path in sorted(FOLDER.glob("*.npz")) if not ops or load(path.stem).op in ops]


def run(device, name, attributes, *inputs):
    """A plugin on `device`, from NumPy to NumPy."""
    return [device.get(output) for output in plugin(name, **attributes)(*map(device.put, inputs))]


def check(case, outputs):
    for (name, expected), found in zip(case.expected.items(), outputs, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(found, expected, **case.tolerance[name], equal_nan=False, err_msg=name)
        if name == "detections":
            np.testing.assert_array_equal(found[..., :2], expected[..., :2])
            np.testing.assert_allclose(found[..., 2], expected[..., 2], atol=case.score_atol, rtol=0)
            padding = expected[..., 1] < 0
            np.testing.assert_array_equal(found[padding], expected[padding])
