"""An ONNX model with its family's preprocessing and decoding: from a photo to findings."""

import ast
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, ValueInfoProto, helper
from PIL import Image

from boxsift import heads
from boxsift.cli.families import FAMILIES, to_input
from boxsift.cli.labels import Finding, default_names, names_in, to_findings
from boxsift.onnx import Session, split
from boxsift.onnx.graph import Graph, load, title
from boxsift.ops.detections import Detections

_USUAL_SIZE = (640, 640)
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_ROUNDING = 0.01  # quantised models overshoot a probability of 1 a little
_MOST_FINAL_ROWS = 1000  # a raw head of six columns has more rows, and no column of whole class numbers
_FATAL_ONLY = 4  # ONNX Runtime would log each error before raising it

_OPTIONS = ("score_threshold", "iou_threshold", "max_detections")
_BATCHED_NMS = ("scoreThreshold", "iouThreshold", "keepTopK")
_NMS_ATTRIBUTES = {
    "EfficientNMS_TRT": ("score_threshold", "iou_threshold", "max_output_boxes"),
    "BatchedNMS_TRT": _BATCHED_NMS,
    "BatchedNMSDynamic_TRT": _BATCHED_NMS,
}


class Detector:
    """Call it on a photo from `read_photo`. A black one is tried first, to see that the model is of this family.

    Args:
        path: An ONNX file. It may end in `EfficientNMS_TRT` or `BatchedNMS_TRT`.
        head: A key of `FAMILIES`.
        names: The classes', in place of the model's own.
        size: The input's `(height, width)`, if the model leaves it open.
        threads: How many ONNX Runtime may use; 0 is one for each core.
        options: `score_threshold`, `iou_threshold` and `max_detections`.
    """

    def __init__(
        self,
        path: Path,
        head: str,
        names: Sequence[str] | None = None,
        size: tuple[int, int] | None = None,
        threads: int = 0,
        **options: float,
    ) -> None:
        self._family, self._relative = FAMILIES[head], False
        graph = Graph(load(path, weights=False))
        places = (entry for tensor in graph.weights.values() for entry in tensor.external_data)
        self.files = {path, *(path.parent / entry.value for entry in places if entry.key == "location")}
        network, postprocess = self._split(load(path), options) if graph.plugins else (path, None)
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level, settings.intra_op_num_threads = _FATAL_ONLY, threads
        settings.add_session_config_entry("session.force_spinning_stop", "1")  # leaves the cores free between runs
        self._session = Session(network, sess_options=settings)
        metadata = self._session.get_modelmeta().custom_metadata_map
        if metadata.get("task") == "obb":
            raise ValueError("it finds rotated boxes, which COCO results cannot hold; use boxsift.detect from Python")
        self._input, self._dtype, self._batch, self._size = _read_input(self._session.get_inputs(), metadata, size)

        outputs = self._run(np.zeros((1, 3, *self._size)))
        own_names = names_in(metadata)
        if postprocess:
            classes = postprocess(*outputs)[-1].shape[2]
            self._decode: Callable[..., Detections] = lambda outputs: _from_plugin(*postprocess(*outputs)[:-1])
        else:
            classes, self._decode = _choose_decoding(head, outputs[0], self._size, own_names, names, options)
        self.names = list(names or own_names or default_names(classes))
        if len(self.names) != classes:
            raise ValueError(f"it has {classes} classes, but there are {len(self.names)} names")

    def __call__(self, photo: Image.Image) -> list[Finding]:
        pixels, letterbox = to_input(photo, self._size, self._family)
        return to_findings(letterbox.restore(self._decode(self._run(pixels)), relative=self._relative), self.names)

    def _run(self, pixels: np.ndarray) -> list[np.ndarray]:
        batch = np.broadcast_to(pixels, (self._batch, *pixels.shape[1:]))
        return self._session.run(None, {self._input: np.ascontiguousarray(batch, self._dtype)})

    def _split(self, model: ModelProto, options: dict[str, float]) -> tuple[ModelProto, Callable[..., Any]]:
        """`split` at the NMS node, with the user's options in it.

        Exporters name and order outputs as they like, so these become the node's own four and then its input scores.
        """
        last = Graph(model).plugins[-1]
        if last.op_type not in _NMS_ATTRIBUTES:
            raise ValueError(f"it ends in {title(last)}, which no YOLO uses; run it with boxsift.onnx.Session")
        attributes = {field.name: field for field in last.attribute}
        for option, name in zip(_OPTIONS, _NMS_ATTRIBUTES[last.op_type], strict=True):
            if option in options:
                (attributes.get(name) or last.attribute.add()).CopyFrom(helper.make_attribute(name, options[option]))
        if last.op_type != "EfficientNMS_TRT":  # clipBoxes clips to 0 .. 1, so such boxes are fractions
            clips = attributes.get("clipBoxes")
            self._relative = clips is None or bool(np.any(helper.get_attribute_value(clips)))
        del model.graph.output[:]
        model.graph.output.extend(ValueInfoProto(name=name) for name in (*last.output, last.input[1]))
        return split(model)


def _read_input(
    inputs: list[Any], metadata: dict[str, str], size: tuple[int, int] | None
) -> tuple[str, Any, int, tuple[int, int]]:
    """The input's name, dtype, batch and size."""
    fixed = [side if isinstance(side, int) and side > 0 else 0 for side in inputs[0].shape] if inputs else []
    if len(inputs) != 1 or inputs[0].type not in _INPUT_TYPES or len(fixed) != 4 or fixed[1] not in (0, 3):
        got = ", ".join(f"{port.type} {port.shape}" for port in inputs) or "none"
        raise ValueError(f"it must have one float input of shape [B, 3, H, W], got {got}")
    wanted = size or ast.literal_eval(metadata.get("imgsz", "None")) or _USUAL_SIZE
    height, width = (side or int(default) for side, default in zip(fixed[2:], np.broadcast_to(wanted, 2), strict=True))
    if size and size != (height, width):
        raise ValueError(f"its input is fixed at {height} x {width}, so --size cannot change it")
    return inputs[0].name, _INPUT_TYPES[inputs[0].type], fixed[0] or 1, (height, width)


def _from_plugin(count: np.ndarray, boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> Detections:
    labels = classes.astype(np.int64)
    return Detections(boxes, scores, labels, np.full_like(labels, -1), count.reshape(-1))


def _choose_decoding(
    head: str,
    output: np.ndarray,
    size: tuple[int, int],
    own_names: Sequence[str] | None,
    names: Sequence[str] | None,
    options: dict[str, Any],
) -> tuple[int, Callable[[list[np.ndarray]], Detections]]:
    """The number of classes, and the function that decodes this model's outputs."""
    if output.shape[2:] == (6,) and output.shape[1] <= _MOST_FINAL_ROWS and not np.any(output[..., 5] % 1):
        raise ValueError("its output is final detections already, as YOLOv10's is, so it needs no head")
    fitting = {family: scores for family in FAMILIES if (scores := _scores_as(family, output, size)) is not None}
    if head not in fitting:
        advice = f"try --head {' or '.join(fitting)}" if fitting else "no other head fits either"
        raise ValueError(f"its output, of shape {list(output.shape)}, is not what --head {head} expects; {advice}")
    classes = fitting[head].shape[1]
    if own_names or not _are_probabilities(fitting[head]):  # the last channels may be masks or keypoints
        if not (known := own_names or names):
            raise ValueError("its output has more than class scores, so give --names to say how many classes it has")
        classes = min(classes, len(known))
    if head == "yolov8":
        return classes, lambda outputs: heads.yolov8(outputs[0][:1], classes, **options)
    if _in_pixels(output[0], size):
        return classes, lambda outputs: heads.yolov5(outputs[0][:1], classes, **options)
    return classes, lambda outputs: heads.yolox(outputs[0][:1, :, : 5 + classes], size, **options)


def _scores_as(head: str, output: np.ndarray, size: tuple[int, int]) -> np.ndarray | None:
    """The first image's columns from the classes on, if the output could be this family's. Shapes alone cannot tell."""
    if output.ndim != 3:
        return None
    rows, first_class = (output[0].T, 4) if head == "yolov8" else (output[0], 5)
    if rows.shape[1] <= first_class or not len(rows) or not _are_probabilities(rows[:, 4 : first_class + 1]):
        return None
    if head == "yolox":  # one row a cell, which some exports decode and most do not
        fits = len(rows) in np.cumsum([(size[0] // stride) * (size[1] // stride) for stride in (8, 16, 32, 64)])[2:]
    else:
        fits = _in_pixels(rows, size)
    return rows[:, first_class:] if fits else None


def _in_pixels(rows: np.ndarray, size: tuple[int, int]) -> bool:
    """Decoded centres spread over the whole input. Offsets from a cell stay near zero."""
    return bool(rows[:, :2].mean(dtype=np.float64) > min(size) / 4)


def _are_probabilities(values: np.ndarray) -> bool:
    return bool(values.min() >= -_ROUNDING and values.max() <= 1 + _ROUNDING)
