"""Single operators of ONNX Runtime and OpenVINO, on the CPU, in float32."""

import math
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.arrays import to_numpy
from benchmarks.case import Entry
from benchmarks.ours import RPN, SSD, Detector, on_one_class
from benchmarks.synthetic import corners

# Both runtimes would otherwise send usage reports to their makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.modules.setdefault("openvino_telemetry", None)


def _dense(array: Any) -> np.ndarray:
    return np.ascontiguousarray(to_numpy(array), np.float32)


def _best(selected: np.ndarray, scores: np.ndarray, limit: int | None) -> set[tuple[int, ...]]:
    """The operators cap each class, not each image. Finishing that job is not timed."""
    images, labels, boxes = selected[selected[:, 0] >= 0].T
    order = np.lexsort((labels, boxes, -scores[images, labels, boxes], images))
    ranked = np.stack([images, boxes, labels], axis=1)[order]
    return {tuple(row) for image in range(len(scores)) for row in ranked[ranked[:, 0] == image][:limit].tolist()}


def onnx_detect(
    boxes: Any,
    scores: Any,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_detections: int | None,
    box_coding: str = "xyxy",
) -> Entry:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    feeds = {"boxes": _dense(boxes), "scores": _dense(scores.mT)}
    constants = {
        "limit": np.int64([max_detections or boxes.shape[1]]),
        "iou": np.float32([iou_threshold]),
        "least": np.float32([score_threshold]),
    }
    node = helper.make_node(
        "NonMaxSuppression", [*feeds, *constants], ["selected"], center_point_box=int(box_coding == "cxcywh")
    )
    graph = helper.make_graph(
        [node],
        "nms",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape) for name, array in feeds.items()],
        [helper.make_tensor_value_info("selected", TensorProto.INT64, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return Entry(lambda: session.run(None, feeds)[0], lambda selected: _best(selected, feeds["scores"], max_detections))


def _openvino(build: Callable[..., Any], *arrays: np.ndarray, output: int = 0) -> Callable[[], np.ndarray]:
    """A call to the node that `build(operators, *parameters)` makes, without copying in or out."""
    import openvino
    from openvino import opset9

    parameters = [opset9.parameter(array.shape, array.dtype) for array in arrays]
    model = openvino.Model([build(opset9, *parameters).output(output)], parameters)
    request = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


def openvino_detect(
    boxes: Any,
    scores: Any,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_detections: int | None,
    box_coding: str = "xyxy",
) -> Entry:
    settings = np.int64([max_detections or boxes.shape[1]]), np.float32([iou_threshold]), np.float32([score_threshold])
    options = {"box_encoding": "center" if box_coding == "cxcywh" else "corner", "sort_result_descending": False}
    scores = _dense(scores.mT)
    call = _openvino(lambda ops, *inputs: ops.non_max_suppression(*inputs, *settings, **options), _dense(boxes), scores)
    return Entry(call, lambda selected: _best(selected, scores, max_detections))


def nms(detector: Detector, boxes: Any, scores: Any, *, threshold: float) -> Entry:
    options = {"score_threshold": -math.inf, "iou_threshold": threshold, "max_detections": None}
    call, answer = on_one_class(detector, boxes, scores, **options)
    return Entry(call, answer and (lambda selected: {box for _, box, _ in answer(selected)}))


def openvino_ssd(loc: Any, priors: Any, conf: Any) -> Entry:
    attributes = {
        "background_label_id": 0,
        "top_k": SSD["pre_nms_topk_per_class"],
        "keep_top_k": [SSD["max_detections"]],
        "nms_threshold": SSD["iou_threshold"],
        "confidence_threshold": SSD["score_threshold"],
        "code_type": "caffe.PriorBoxParameter.CENTER_SIZE",
        "normalized": True,
    }
    variances = np.tile(np.float32([0.1, 0.1, 0.2, 0.2]), len(priors))
    priors = np.stack([corners(priors[:, :2], priors[:, 2:]).ravel(), variances])[None]
    arrays = loc.reshape(len(loc), -1), conf.reshape(len(conf), -1), priors
    call = _openvino(lambda ops, *inputs: ops.detection_output(*inputs, attributes), *arrays)
    return Entry(call, lambda rows: -np.sort(-rows[..., 2].reshape(len(loc), -1)).ravel())


def openvino_proposals(scores: Any, deltas: Any, image_info: Any, anchors: Any) -> Entry:
    attributes = {
        "base_size": np.uint32(16),
        "pre_nms_topn": np.uint32(RPN["pre_nms_topk"]),
        "post_nms_topn": np.uint32(RPN["post_nms_topk"]),
        "nms_thresh": RPN["iou_threshold"],
        "feat_stride": np.uint32(RPN["stride"]),
        "min_size": np.uint32(1),
        "ratio": [0.5, 1.0, 2.0],
        "scale": [4.0, 8.0, 16.0, 32.0],
    }
    call = _openvino(lambda ops, *inputs: ops.proposal(*inputs, attributes), scores, deltas, image_info[0], output=1)
    return Entry(call, lambda kept: set(kept.tolist()))


def openvino_roi_pool(features: Any, regions: Any, *, spatial_scale: float) -> Entry:
    call = _openvino(lambda ops, *inputs: ops.roi_pooling(*inputs, [7, 7], spatial_scale), features, regions)
    return Entry(call, lambda pooled: pooled[::10].copy())


def openvino_roi_align(
    features: Any, regions: Any, *, spatial_scale: float, sampling_ratio: int, aligned: bool
) -> Entry:
    settings = 7, 7, sampling_ratio, spatial_scale, "avg", "half_pixel_for_nn" if aligned else "asymmetric"
    arrays = features, _dense(regions[:, 1:]), regions[:, 0].astype(np.int32)
    call = _openvino(lambda ops, *inputs: ops.roi_align(*inputs, *settings), *arrays)
    return Entry(call, lambda pooled: pooled[::10].copy())
