"""Each head against `detect` on arrays that were cut up and decoded here, in plain NumPy."""

import numpy as np
import pytest

import boxsift
from boxsift import heads


def random_rows(images, count, channels):
    rows = np.random.default_rng(count).random((images, count, channels), np.float32)
    rows[..., :4] *= 60
    return rows


def decode_yolox(output, height, width, strides=(8, 16, 32)):
    cells = np.float32([(x, y, s) for s in strides for y in range(height // s) for x in range(width // s)])
    stride = cells[:, 2:]
    return np.concatenate([(output[..., :2] + cells[:, :2]) * stride, np.exp(output[..., 2:4]) * stride], -1)


def assert_same(device, found, expected):
    boxes, scores, labels, indices, count = map(device.get, found)
    assert expected.count.min() > 0
    np.testing.assert_array_equal(count, expected.count)
    np.testing.assert_array_equal(indices, expected.indices)
    np.testing.assert_array_equal(labels, expected.labels)
    np.testing.assert_array_equal(scores, expected.scores)
    np.testing.assert_allclose(boxes, expected.boxes, rtol=1e-5, atol=1e-3)


def best_class(boxes, scores, **options):
    return boxsift.detect(boxes, scores, **{"box_coding": "cxcywh", "multi_label": False} | options)


@pytest.mark.parametrize(
    "options", [{}, {"multi_label": True, "classes": [0, 2], "max_detections": 7, "clip": (9, 40)}]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_yolov8_leaves_mask_channels_out(device, dtype, options):
    rows = random_rows(2, 50, 4 + 3 + 5).astype(dtype)
    found = heads.yolov8(device.put(np.ascontiguousarray(rows.mT)), 3, **options)
    assert_same(device, found, best_class(rows[..., :4], rows[..., 4:7], **options))


@pytest.mark.parametrize(("channels", "num_classes"), [(85, None), (10, 3)])
def test_yolov5_multiplies_by_objectness(device, channels, num_classes):
    rows, sizes = random_rows(2, 50, channels), np.int32([[30, 40], [50, 20]])
    scores = rows[..., 5 : 5 + (num_classes or 80)] * rows[..., 4:5]
    found = heads.yolov5(device.put(rows), num_classes, clip=device.put(sizes))
    assert_same(device, found, best_class(rows[..., :4], scores, clip=sizes))


@pytest.mark.parametrize("strides", [(8, 16, 32), (8, 16, 32, 64)])
def test_yolox_decodes_every_cell_of_an_oblong_input(device, strides):
    rows = random_rows(2, sum(64 * 128 // stride**2 for stride in strides), 7)
    rows[..., :4] /= 12  # sizes of up to exp(5) cells: YOLOX has no limit on them
    options = {"score_threshold": 0, "iou_threshold": 1}
    expected = best_class(decode_yolox(rows, 64, 128, strides), rows[..., 5:] * rows[..., 4:5], **options)
    assert_same(device, heads.yolox(device.put(rows), [64, 128], **options), expected)


def test_ssd_by_hand(device):
    loc, priors = np.float32([[[1, 0, 0, 5 * np.log(2)]]]), np.float32([[0.5, 0.4, 0.2, 0.1]])
    arrays = [device.put(array) for array in (loc, np.float32([[[0.6, 0.4]]]), priors)]
    found = heads.ssd(*arrays, activation=None)
    np.testing.assert_allclose(device.get(found.boxes), [[[0.42, 0.3, 0.62, 0.5]]], atol=1e-6)
    assert device.get(found.labels).tolist() == [[1]]
    turned = heads.ssd(*arrays, activation=None, order="yx", background=None)
    np.testing.assert_allclose(device.get(turned.boxes), [[[0.3, 0.42, 0.5, 0.62]] * 2], atol=1e-6)


def test_detr_keeps_duplicates_and_drops_no_object(device):
    logits = device.put(np.log(np.float32([[[4, 3, 3], [1, 3, 6], [0.1, 0.1, 9.8]]])))
    boxes = device.put(np.float32([[[0.5, 0.5, 0.5, 0.25]] * 3]))
    found = heads.detr(logits, boxes, activation="softmax")
    assert device.get(found.labels).tolist() == [[0, 1]]
    np.testing.assert_allclose(device.get(found.scores), [[0.4, 0.3]], rtol=1e-5)
    assert device.get(found.boxes).tolist() == [[[0.25, 0.375, 0.75, 0.625]] * 2]
    found = heads.detr(logits, boxes, activation="sigmoid", score_threshold=0.78)
    assert (device.get(found.indices).tolist(), device.get(found.labels).tolist()) == ([[2, 1, 0]], [[2, 2, 0]])


def test_recorded_yolo_heads(data, device):
    output = np.load(data / "heads/yolov8n_street.npz")["output"]
    assert_same(device, heads.yolov8(device.put(output)), best_class(output[:, :4].mT, output[:, 4:].mT))
    output = np.load(data / "heads/yolox_street.npz")["output"]
    expected = best_class(decode_yolox(output, 416, 416), output[..., 5:] * output[..., 4:5])
    assert_same(device, heads.yolox(device.put(output), (416, 416)), expected)


def test_ssd_reproduces_tflite(data):
    case = np.load(data / "heads/ssdmobilenet_street.npz")
    found = heads.ssd(
        case["loc"], case["conf"], case["priors"], activation=None, order="yx",
        multi_label=False, class_agnostic=True, score_threshold=0, iou_threshold=0.6, max_detections=10,
    )  # fmt: skip
    np.testing.assert_array_equal(found.labels[0] - 1, case["ref_classes"])
    np.testing.assert_allclose(found.boxes[0], case["ref_boxes"][:, [1, 0, 3, 2]], atol=1e-6)


def test_empty_batch():
    assert heads.yolox(np.zeros((0, 21, 6), np.float32), (32, 32), max_detections=3).boxes.shape == (0, 3, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: heads.yolov8(random_rows(1, 116, 9)), ValueError, "num_classes is required .* 84 .* got 116"),
        (lambda: heads.yolov5(random_rows(1, 9, 84)), ValueError, "num_classes is required .* 85 .* got 84"),
        (lambda: heads.yolov5(random_rows(1, 9, 7), 3), ValueError, r"at least 5 \+ 3 channels, got 7"),
        (lambda: heads.yolov8(random_rows(1, 84, 9)[0]), ValueError, r"output must have shape \[B, 4 \+ C, N\]"),
        (lambda: heads.yolov8([random_rows(1, 84, 9)]), TypeError, "output must be a NumPy.* got list"),
        (lambda: heads.yolov8(random_rows(1, 84, 9), conf=0.1), TypeError, "no option 'conf'"),
        (lambda: heads.yolox(random_rows(1, 21, 5), (32, 32)), ValueError, r"at least 5 \+ 1 channels"),
        (lambda: heads.yolox(random_rows(1, 21, 6), (640, 640)), ValueError, "8400 rows for input_size .* got 21"),
        (lambda: heads.yolox(random_rows(1, 21, 6), 32), TypeError, "input_size must be a sequence"),
        (lambda: heads.detr(*[random_rows(1, 2, 4)] * 2, activation=None), ValueError, "activation must be 'softmax'"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_with_a_letterbox_under_torch_compile():
    torch = pytest.importorskip("torch")
    sizes = torch.tensor([[100, 200], [90, 30]])

    def postprocess(output):
        found = heads.yolox(output, (32, 32), score_threshold=0.1, max_detections=5)
        return [boxsift.Letterbox(size, (32, 32), "corner").restore(found).boxes for size in ((48, 64), sizes)]

    output = torch.from_numpy(random_rows(2, 21, 7)).clamp(max=0.9)
    torch.testing.assert_close(
        torch.compile(postprocess, fullgraph=True, backend="aot_eager")(output), postprocess(output)
    )


@pytest.mark.sanitize
def test_with_a_letterbox_in_a_cuda_graph():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")

    def postprocess(output, sizes):
        found = heads.yolox(output, (32, 32), max_detections=5)
        return [boxsift.Letterbox(size, (32, 32)).restore(found).boxes for size in ([(48, 64), (9, 5)], sizes)]

    inputs = torch.from_numpy(random_rows(2, 21, 7)).clamp(max=0.9), torch.tensor([[100, 200], [90, 30]])
    buffers = [torch.ones_like(tensor, device="cuda") for tensor in inputs]
    postprocess(*buffers)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        restored = postprocess(*buffers)
    for buffer, tensor in zip(buffers, inputs, strict=True):
        buffer.copy_(tensor)
    graph.replay()
    torch.testing.assert_close([boxes.cpu() for boxes in restored], postprocess(*inputs), rtol=0, atol=0)
