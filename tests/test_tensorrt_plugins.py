"""The plugins beyond the recorded cases: ties, real maps, empty input, graphs and bad arguments."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import boxsift
import devices
import recorded
import reference
from boxsift.compat import tensorrt
from boxsift.compat.tensorrt import plugin
from recorded import run
from reference import tensorrt as rules

f16, f32 = np.float16, np.float32
EXAMPLES = {recorded.load(name).op: name for name in reversed(recorded.names(*tensorrt.PLUGINS))}
SEEDS = range(16)


def padded(images, limit, padding, dtype):
    """Each image's rows of class, score and corners, as one array."""
    return np.stack([np.vstack([rows, *[[padding, 0, 0, 0, 0, 0]] * (limit - len(rows))]) for rows in images]).astype(
        dtype
    )


def columns(boxes, scores, classes):
    return np.dstack([classes.astype(scores.dtype), scores, boxes])


def tied_input(rng, dtype, boxes=40, classes=3):
    """Boxes on a small lattice, so that many touch, flip or meet a threshold exactly, and few distinct scores."""
    locations = rng.choice([1, classes])
    corners = rng.integers(-1, 7, (2, boxes, locations, 4))
    scores = rng.integers(-8, 40, (2, boxes, classes)) / 32 + rng.choice([0, 0.001, np.nan], (2, boxes, classes))
    return corners.astype(dtype), scores.astype(dtype)


def per_class_attributes(rng, boxes, scores):
    attributes = {"shareLocation": boxes.shape[2] == 1, "numClasses": scores.shape[2]}
    choices = {"backgroundLabelId": [-1, 1], "topK": [5, 25, 99], "keepTopK": [10, 80], "scoreBits": [3, 10, 16]}
    return attributes | {name: rng.choice(values) for name, values in (choices | {"isNormalized": [0, 1]}).items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_batched_nms_with_ties(backend, seed):
    rng, dtype = np.random.default_rng(seed), [f32, f16][seed % 2]
    boxes, scores = tied_input(rng, dtype)
    shared, least, iou, caffe = per_class_attributes(rng, boxes, scores), *map(rng.choice, ([-1, 0.25], [0, 0.25], 2))
    attributes = shared | {"scoreThreshold": least, "iouThreshold": iou, "caffeSemantics": caffe, "clipBoxes": 0}
    count, *found = run(backend, "BatchedNMSDynamic_TRT", attributes, boxes, scores)
    expected = [
        rules.per_class_nms(*image, shared, least, iou, int(caffe)) for image in zip(boxes, scores, strict=True)
    ]
    assert count.tolist() == [[len(rows)] for rows in expected]
    assert_array_equal(columns(*found), padded(expected, shared["keepTopK"], -1, dtype))


def check_ssd(device, rng, dtype, code_type, has_logits, boxes):
    loc, conf = tied_input(rng, dtype, boxes)
    loc, conf, corners = loc / 8, conf * 8 if has_logits else conf, np.sort(rng.random((2, boxes, 2, 2)), 2)
    priors = np.stack([corners.reshape(2, boxes, 4), rng.uniform(0.1, 0.3, (2, boxes, 4))], 1).astype(dtype)
    shared, in_target = per_class_attributes(rng, loc, conf), rng.choice(2)
    attributes = shared | {"confidenceThreshold": 0.6, "nmsThreshold": 0.4, "confSigmoid": has_logits}
    attributes |= {"codeType": code_type, "varianceEncodedInTarget": in_target}
    inputs = loc.reshape(2, -1, 1, 1), priors.reshape(2, 2, -1, 1), conf.reshape(2, -1, 1, 1)
    detections, count = run(device, "NMSDynamic_TRT", attributes, *inputs)

    scores = rules.sigmoid(conf.astype(f32)).astype(dtype) if has_logits else conf
    decoded = [rules.decode(loc[i], priors[i], code_type, in_target) for i in range(2)]
    expected = [rules.per_class_nms(decoded[i], scores[i], shared, 0.6, 0.4) for i in range(2)]
    assert count.ravel().tolist() == [len(rows) for rows in expected]
    expected = padded(expected, shared["keepTopK"], -1, dtype)
    assert_array_equal(detections[:, 0, :, 1:], np.dstack([expected[..., :2], expected[..., 2:].clip(0, 1)]))
    assert (detections[:, 0, :, 0] == [[0], [1]]).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_ssd_nms_with_ties(backend, seed):
    check_ssd(backend, np.random.default_rng(seed), [f32, f16][seed % 2], seed // 2 % 4, seed // 8, 40)


def test_tiny_ssd_in_float16(any_device):
    check_ssd(any_device, np.random.default_rng(0), f16, 1, 1, 6)


@pytest.mark.parametrize("seed", SEEDS)
def test_efficient_nms_with_ties(backend, seed):
    rng, dtype, coding = np.random.default_rng(seed), [f32, f16][seed % 2], seed // 2 % 2
    raw, scores = tied_input(rng, dtype)
    choices = {"score_threshold": [0, 0.3, 0.5], "iou_threshold": [0.25, 0.5, 1], "max_output_boxes": [7, 90]}
    choices |= {"background_class": [-1, 0, 3], "score_activation": 2, "class_agnostic": 2}
    attributes = {name: rng.choice(values) for name, values in choices.items()} | {"box_coding": coding}
    inputs, boxes = [raw, scores[..., None]], raw.astype(f32)
    if seed // 4 % 2:
        anchors = (rng.integers(0, 5, (1 + seed // 8, 40, 4)) * (rng.random((40, 1)) > 0.1)).astype(dtype)
        inputs, wide = [raw / 4, scores, anchors], anchors.astype(f32)[:, :, None]
        ordered = np.sort(wide.reshape(-1, 40, 1, 2, 2), 3).reshape(wide.shape)
        boxes = rules.from_anchors(boxes / 4, wide) if coding else boxes / 4 + ordered
    elif coding:
        boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
    count, *found = run(backend, "EfficientNMS_TRT", attributes, *inputs)
    expected = [rules.efficient_nms(*image, attributes) for image in zip(boxes, scores, strict=True)]
    assert count.tolist() == [[len(rows)] for rows in expected]
    assert_array_equal(columns(*found), padded(expected, attributes["max_output_boxes"], 0, dtype))


RPROI = {
    "poolingH": 7, "poolingW": 7, "featureStride": 16, "preNmsTop": 6000, "nmsMaxOut": 300, "iouThreshold": 0.7,
    "minBoxSize": 16, "spatialScale": 1 / 16, "anchorsRatios": [0.5, 1, 2], "anchorsScales": [4, 8, 16, 32],
    "anchorsRatioCount": 3, "anchorsScaleCount": 4,
}  # fmt: skip


@pytest.mark.parametrize("photo", ["cat", "dinner", "sidewalk", "street"])
def test_rproi_on_real_maps(backend, data, photo):
    head = np.load(data / "heads" / f"rpn_{photo}.npz")
    scores, deltas, info, corners = (head[name] for name in ("scores", "deltas", "im_info", "base_anchors"))
    rois, _ = run(backend, "RPROI_TRT", RPROI, scores, deltas, head["features"], info)
    anchors = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2] + 1])
    assert_array_equal(rois[0, 0], rules.rois(scores[0], deltas[0], info[0], anchors, RPROI))


def test_tiny_proposal(any_device):
    attributes = {"input_height": 17, "input_width": 33, "rpn_stride": 16, "nms_iou_threshold": 0.5}
    attributes |= {"pre_nms_top_n": 2, "post_nms_top_n": 3, "anchor_sizes": 8, "anchor_ratios": 1}
    [rois] = run(any_device, "Proposal", attributes, f32([[[[1, 2]]]]), np.zeros((1, 4, 1, 2), f32))
    assert (rois[0, ..., 0] * [16, 32, 16, 32]).tolist() == [[4, 20, 12, 28], [4, 4, 12, 12], [0, 0, 0, 0]]


def two_stage_tail(rproi, detect, scores, deltas, features, info):
    """The second stage's "network" only picks pooled values, so that every device computes the same."""
    rois, pooled = rproi(scores, deltas, features, info)
    logits, offsets = pooled[:, :, :3, 1, 1], pooled[:, :, 0, :3, :4]
    coding = boxsift.Deltas(rois[:, 0], anchor_format="xyxy", weights=(10, 10, 5, 5))
    options = {"activation": "softmax", "background": 0, "score_threshold": 0.05, "iou_threshold": 0.5}
    return detect(offsets, logits, box_coding=coding, clip=info[:, 0, 0, :2], max_detections=50, **options)


def test_two_stage_tail(device):
    case = recorded.load("rproi_padded")
    rproi = plugin(case.op, **case.attrs | {"poolingH": 3, "poolingW": 4})
    found = two_stage_tail(rproi, boxsift.detect, *map(device.put, case.arrays))
    expected = two_stage_tail(rproi, reference.detect, *case.arrays)
    for column, wanted in zip(found, expected, strict=True):
        assert_array_equal(device.get(column), wanted)
    real_rois = case.expected["rois"][0, 0].any(1).sum()
    assert 0 < expected[3].max() < real_rois < case.attrs["nmsMaxOut"]


def check_replay(function, arrays):
    """Captures `function` on zeros, and replays it on the arrays. Any wait for the GPU would fail the capture."""
    cuda = devices.get("torch-cuda")
    inputs = [cuda.put(np.zeros_like(array)) for array in arrays]
    function(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = function(*inputs)
    for tensor, array in zip(inputs, arrays, strict=True):
        tensor.copy_(cuda.put(array))
    graph.replay()
    for output, expected in zip(outputs, function(*arrays), strict=True):
        assert_array_equal(cuda.get(output), expected, strict=True)


def test_two_stage_tail_in_a_cuda_graph():
    case = recorded.load("rproi_basic")
    rproi = plugin(case.op, **case.attrs)
    check_replay(lambda *inputs: two_stage_tail(rproi, boxsift.detect, *inputs), case.arrays)


@pytest.mark.parametrize("name", EXAMPLES.values())
def test_plugin_in_a_cuda_graph(name):
    case = recorded.load(name)
    check_replay(plugin(case.op, **case.attrs), case.arrays or [np.zeros(1, f32)])


@pytest.mark.parametrize("name", [name for op, name in EXAMPLES.items() if not op.startswith("GridAnchor")])
def test_empty_batch(backend, name):
    case = recorded.load(name)
    outputs = run(backend, case.op, case.attrs, *(array[:0] for array in case.arrays))
    assert [output.shape for output in outputs] == [(0, *array.shape[1:]) for array in case.expected.values()]


def test_no_boxes(backend):
    case = recorded.load("batched_nms_none")
    recorded.check(case, run(backend, case.op, case.attrs, *(array[:, :0] for array in case.arrays)))


def test_attributes_as_exporters_write_them():
    case = recorded.load("efficient_nms_basic")
    written = {"background_class": [-1], "score_activation": False, "plugin_version": "1", "plugin_namespace": ""}
    written |= {"iou_threshold": f32([0.5]), "max_output_boxes": np.int32(40)}
    assert plugin(case.op, **case.attrs | written).attributes == plugin(case.op, **case.attrs).attributes


def test_repr_rebuilds_the_plugin():
    original = plugin("RPROI_TRT", **RPROI)
    assert eval(repr(original)).attributes == original.attributes


def test_unknown_plugin_lists_the_known():
    with pytest.raises(ValueError, match=r"EfficientNMS_TRT.*got 'Region_TRT'"):
        plugin("Region_TRT")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("batched_nms_basic", {"keepTopk": 5}, "no attribute 'keepTopk'; did you mean 'keepTopK'"),
        ("batched_nms_basic", {"name": 5}, "no attribute 'name'; it has shareLocation"),
        ("batched_nms_basic", {"backgroundLabelId": 4}, "backgroundLabelId .* numClasses=4"),
        ("batched_nms_basic", {"numClasses": 5}, "scores must have shape .*numClasses=5"),
        ("batched_nms_basic", {"shareLocation": 0}, "boxes must have shape .*shareLocation=0"),
        ("batched_nms_basic", {"topK": 0}, "topK must"),
        ("batched_nms_basic", {"topK": [5, 6]}, "topK must"),
        ("batched_nms_basic", {"iouThreshold": float("nan")}, "iouThreshold must"),
        ("batched_nms_basic", {"clipBoxes": "no"}, "clipBoxes must"),
        ("ssd_corner", {"inputOrder": [0, 1, 1]}, "inputOrder must"),
        ("ssd_corner", {"inputOrder": [0, 2, 1]}, "priors must have shape"),
        ("ssd_corner", {"codeType": 4}, "codeType must"),
        ("ssd_corner", {"isBatchAgnostic": 0}, "priors must have a batch of 3.*isBatchAgnostic=0"),
        ("efficient_nms_basic", {"score_threshold": -0.1}, "score_threshold must"),
        ("efficient_nms_basic", {"iou_threshold": 0}, "iou_threshold must"),
        ("efficient_nms_basic", {"box_coding": 2}, "box_coding must"),
        ("rproi_basic", {"anchorsScaleCount": 3}, "anchorsScaleCount must be 2"),
        ("rproi_basic", {"anchorsRatios": [], "anchorsRatioCount": 0}, "anchorsRatios must"),
        ("rproi_basic", {"anchorsRatios": [1], "anchorsRatioCount": 1}, "4 channels for these anchorsRatios"),
        ("proposal_dynamic", {"input_height": 1}, "input_height must"),
        ("crop_and_resize", {"crop_width": 0}, "crop_width must"),
        ("prior_box_basic", {"maxSize": [30]}, "maxSize must"),
        ("prior_box_basic", {"maxSize": [60, 90]}, "maxSize must"),
        ("prior_box_basic", {"variance": [0.1]}, "variance must"),
        ("grid_anchor", {"aspectRatios": [1, 2]}, "aspectRatios must"),
        ("grid_anchor_rect", {"numLayers": 6}, "featureMapShapes must hold 12 values for numLayers=6"),
    ],
)
def test_bad_attributes_are_named(name, change, message):
    case = recorded.load(name)
    with pytest.raises((TypeError, ValueError), match=message):
        plugin(case.op, **case.attrs | change)(*case.arrays)


@pytest.mark.parametrize("name", [name for op, name in EXAMPLES.items() if not op.startswith("GridAnchor")])
def test_bad_inputs_are_named(name):
    case = recorded.load(name)
    function = plugin(case.op, **case.attrs)
    with pytest.raises(TypeError, match=f"takes the inputs {', '.join(case.inputs)}"):
        function(*case.arrays[:1])
    for position, array in enumerate(case.arrays):
        for wrong in (array.ravel(), array.astype(np.complex64), array.tolist()):
            with pytest.raises((TypeError, ValueError), match=f"^{case.inputs[position]} must"):
                function(*case.arrays[:position], wrong, *case.arrays[position + 1 :])


@pytest.mark.parametrize("name", ["efficient_nms_anchors_center", "ssd_corner", "rproi_basic"])
def test_plugin_under_torch_compile(name):
    case = recorded.load(name)
    function = torch.compile(plugin(case.op, **case.attrs), fullgraph=True, dynamic=True, backend="aot_eager")
    recorded.check(case, [output.numpy() for output in function(*map(torch.from_numpy, case.arrays))])
