import json
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import boxsift
from boxsift.ops import dispatch, pooling
from boxsift.ops.dispatch import call
from boxsift.ops.regions import pyramid_roi_align
from reference import regions as reference

RAMP = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
FEW, MANY = 3, 45  # channels: few are read in place, and many go through the channels-last kernels
LAYOUTS = {
    "channels first": lambda array: array,
    "channels last": lambda array: np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2),
    "columns first": np.asfortranarray,
    "sliced": lambda array: np.repeat(np.repeat(array, 2, axis=1), 3, axis=3)[:, ::2, :, 1::3],
    "reversed": lambda array: array[::-1, ::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1, ::-1],
}
OPERATIONS = {
    "pool": boxsift.roi_pool,
    "align": partial(boxsift.roi_align, sampling_ratio=2, aligned=True),
    "adaptive align": boxsift.roi_align,
}
each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
both_paths = pytest.mark.parametrize("channels", [FEW, MANY])


@pytest.fixture(params=[0, 10**6], ids=["long runs", "single bins"])
def each_cuda_tiling(request, monkeypatch):
    monkeypatch.setattr("boxsift.cuda.regions.tiles.FEW_BLOCKS", request.param)
    dispatch._cached_plan.cache_clear()


def make_features(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def make_boxes(count, features, scale=1.0, seed=0):
    """Some lie outside the map, some are flipped or empty, and half have corners on whole or half cells."""
    rng = np.random.default_rng(seed)
    extent = np.array(features.shape[:1:-1])
    corner = rng.uniform(-0.3, 1.1, (count, 2)) * extent
    size = rng.uniform(-0.2, 1, (count, 2)) * extent * rng.choice([0, 0.2, 1, 1, 2], (count, 1))
    corners = np.hstack([corner, corner + size])
    corners[1::2] = np.round(corners[1::2] * 2) / 2
    return np.float32(np.column_stack([rng.integers(len(features), size=count), corners / scale]))


def run(device, operation, features, boxes, *arguments, **options):
    boxes = [device.put(part) for part in boxes] if isinstance(boxes, list) else device.put(boxes)
    return device.get(operation(device.put(features), boxes, *arguments, **options))


def assert_same_bytes(got, wanted):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    assert_array_equal(got.view(f"u{got.itemsize}"), wanted.view(f"u{wanted.itemsize}"))


def test_half_pixel_shift_is_torchvisions(device):
    box = np.float32([[0, 0, 0, 2, 2]])
    assert run(device, boxsift.roi_align, RAMP, box, 1, sampling_ratio=2).item() == 5
    assert run(device, boxsift.roi_align, RAMP, box, 1, sampling_ratio=2, aligned=True).item() == 2.5


def test_pool_rounds_halves_up_and_includes_the_last_cell(device):
    boxes = np.float32([[0, 0, 0, 0.5, 2.5], [0, 0, 0, 0.49999997, 1.4], [0, 4, 0, 9, 3], [0, 2, 1, 0, 0]])
    assert run(device, boxsift.roi_pool, RAMP + 1, boxes, 1).ravel().tolist() == [14, 5, 0, 7]


@settings(max_examples=25)
@given(
    shape=st.tuples(st.integers(1, 3), st.sampled_from([1, 5, 45, 64, 131]), st.integers(1, 12), st.integers(1, 12)),
    size=st.tuples(st.integers(1, 4), st.integers(1, 5)),
    scale=st.sampled_from([1, 0.25, 0.09]),
    ratio=st.integers(-1, 3),
    aligned=st.booleans(),
    layout=st.sampled_from(list(LAYOUTS)),
    seed=st.integers(0, 999),
)
def test_equals_the_reference(device, shape, size, scale, ratio, aligned, layout, seed):
    features = LAYOUTS[layout](make_features(*shape, seed=seed))
    arguments = features, make_boxes(8, features, scale, seed), size, scale
    assert_array_equal(run(device, boxsift.roi_pool, *arguments), reference.roi_pool(*arguments))
    arguments += ratio, aligned
    assert_allclose(run(device, boxsift.roi_align, *arguments), reference.roi_align(*arguments), atol=2e-6)


@pytest.mark.parametrize(
    ("shape", "size", "count"),
    [((2, 70, 38, 57), 7, 200), ((1, 40, 9, 450), (14, 17), 30), ((2, 1, 300, 260), 28, 30), ((1, 64, 250, 250), 7, 3)],
)
def test_equals_torchvision(device, shape, size, count):
    import torch
    from torchvision import ops

    features = make_features(*shape)
    boxes = make_boxes(count, features, 0.3)
    arguments, tensors = (features, boxes, size, 0.3), (torch.from_numpy(features), torch.from_numpy(boxes), size, 0.3)
    assert_array_equal(run(device, boxsift.roi_pool, *arguments), ops.roi_pool(*tensors))
    for options in (2, True), (3, False), (-1, False), (-1, True):
        if options == (-1, True):
            boxes[:, 3:] = np.maximum(boxes[:, 1:3], boxes[:, 3:])  # here torchvision fails on flipped regions
        wanted = ops.roi_align(*tensors, *options)
        assert_allclose(run(device, boxsift.roi_align, *arguments, *options), wanted, atol=3e-6)


@pytest.mark.parametrize("aligned", [False, True])
def test_onnx_cases(device, data, aligned):
    case = json.loads((data / "public/onnx_node_cases.json").read_text())[f"test_roialign_aligned_{aligned}".lower()]
    arrays = {name: np.float32(a["data"]).reshape(a["shape"]) for name, a in (case["inputs"] | case["outputs"]).items()}
    boxes, options = np.column_stack([arrays["batch_indices"], arrays["rois"]]), case["attributes"]
    size = options["output_height"], options["output_width"]
    got = run(device, boxsift.roi_align, arrays["X"], boxes, size, 1.0, options["sampling_ratio"], aligned)
    assert_allclose(got, arrays["Y"], atol=1e-4)  # the expected values have four decimals


@each_operation
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.float64])
def test_same_bytes_whatever_the_device_layout_and_kernel(device, operation, dtype):
    features = make_features(2, 192, 9, 11).astype(dtype)
    features.flat[::97], features.flat[::101], features.flat[::103] = np.nan, np.inf, -np.inf
    features[:, 1] = np.where(features[:, 2].astype(float) > 0, 0.0, -0.0)
    boxes = make_boxes(12, features)
    wanted = operation(features, boxes, (8, 7))
    assert_array_equal(np.float32(wanted), np.float32(rounded(operation(np.float32(features), boxes, (8, 7)), dtype)))
    for layout in LAYOUTS.values():
        for channels in FEW, MANY, 192:
            got = run(device, operation, layout(features[:, :channels]), boxes, (8, 7))
            assert_same_bytes(got, wanted[:, :channels])


@pytest.mark.parametrize(
    ("name", "dtype", "channels", "layout", "size"),
    [
        ("pool", np.float32, FEW, "sliced", 3),
        ("adaptive align", np.float64, FEW, "reversed", 3),
        ("pool", np.float32, 128, "channels last", 7),
        ("pool", ml_dtypes.bfloat16, 130, "sliced", (2, 4)),
        ("align", np.float16, MANY, "channels first", (5, 11)),
        ("adaptive align", np.float32, 130, "channels last", (1, 2)),
    ],
)
@pytest.mark.usefixtures("each_cuda_tiling")
def test_every_cuda_kernel_gives_the_cpus_bytes(any_device, name, dtype, channels, layout, size):
    features = make_features(2, channels, 11, 3).astype(dtype)
    features.flat[::97], features.flat[::101] = np.nan, np.inf
    boxes = np.float32([[1, 2.2, -0.5, 0.4, 2.2], [0, -2, 0.3, 2.5, 13], [2, 0, 0, 1, 1]])
    arguments = LAYOUTS[layout](features), boxes, size
    assert_same_bytes(run(any_device, OPERATIONS[name], *arguments), OPERATIONS[name](*arguments))


def rounded(values, dtype):
    with np.errstate(over="ignore"):
        return values.astype(dtype)


@each_operation
def test_every_form_of_boxes_gives_the_same(device, operation):
    features = make_features(3, FEW, 8, 8)
    corners = np.round(make_boxes(6, features)[:, 1:])
    batched = corners.reshape(3, 2, 4)
    indexed = np.column_stack([np.float32([0, 0, 1, 1, 2, 2]), corners])
    wanted = operation(features, indexed, 2)
    for boxes in batched, list(batched), np.asfortranarray(indexed), np.int32(indexed), np.float16(batched):
        assert_same_bytes(run(device, operation, features, boxes, 2), wanted)
    assert_same_bytes(run(device, operation, features, [batched[0], corners[:0], batched[2, :1]], 2), wanted[[0, 1, 4]])


@both_paths
@each_operation
def test_unreadable_regions_give_zeros(any_device, operation, channels):
    features, good = make_features(2, channels, 5, 6), [1, 1, 1, 4, 4]
    bad = [[index, *good[1:]] for index in (-1, 2, 1e9, -3e38, np.nan, np.inf)]
    bad += [[*good[:i], value, *good[i + 1 :]] for i in range(1, 5) for value in (np.nan, np.inf, -np.inf, 3e38)]
    got = run(any_device, operation, features, np.float32([*bad, good]), 2)
    assert not got[:-1].any()
    assert_same_bytes(got[-1:], operation(features, np.float32([good]), 2))


@both_paths
@pytest.mark.parametrize("reach", [1e3, 1e5, 1e7, 1e10, 1e17])
def test_huge_regions_end(any_device, channels, reach):
    features = np.ones((1, channels, 5, 6), np.float32)
    boxes = np.float32([[0, -reach, -reach, reach, reach], [0, 0, 0, reach, reach]])
    pooled = run(any_device, boxsift.roi_pool, features, boxes, 3)
    assert_array_equal(pooled[:, 0].reshape(2, 9), np.eye(9)[[4, 0]])
    means = run(any_device, boxsift.roi_align, features, boxes, 3)[:, 0]
    # The map counts as 6 x 7 cells with its margins, and as 5 x 6 of a region that starts at its corner.
    wanted = np.float32([6 * 7 / (2 * reach / 3) ** 2, 5 * 6 / (reach / 3) ** 2])
    assert_allclose(means.sum(axis=(1, 2)), wanted, rtol=0.35, atol=0 if reach < 1e7 else 1e-9)


@both_paths
def test_pool_passes_over_nan(device, channels):
    features = np.tile(RAMP, (1, channels, 1, 1))
    features[:, :, 3, 3] = np.nan
    assert (run(device, boxsift.roi_pool, features, np.float32([[0, 0, 0, 3, 3]]), 1) == 14).all()


@each_operation
@pytest.mark.parametrize("shape", [(1, 0, 4, 4), (1, MANY, 0, 4), (1, FEW, 4, 0), (0, MANY, 4, 4)])
def test_empty_maps(any_device, operation, shape):
    got = run(any_device, operation, np.ones(shape, np.float32), np.float32([[0, -1, -1, 2, 2]]), (2, 3))
    assert_same_bytes(got, np.zeros((1, shape[1], 2, 3), np.float32))


@each_operation
@pytest.mark.parametrize("boxes", [np.zeros((0, 5), np.float32), np.zeros((1, 0, 4), np.float32), []])
def test_no_regions(device, operation, boxes):
    assert run(device, operation, RAMP, boxes, (2, 3)).shape == (0, 1, 2, 3)


@both_paths
def test_regions_go_in_turns_when_their_taps_outgrow_a_batch(device, monkeypatch, channels):
    features = make_features(2, channels, 7, 13)
    boxes = make_boxes(11, features)
    boxes[:, 0] = np.arange(11) >= 5
    monkeypatch.setattr(pooling, "TAPS_A_BATCH", 150)  # three regions
    for form in boxes, [boxes[:5, 1:], boxes[5:, 1:]]:
        assert_array_equal(
            run(device, boxsift.roi_pool, features, form, 3), reference.roi_pool(features, boxes, (3, 3))
        )


@both_paths
def test_pyramid_equals_torchvisions(device, channels):
    import torch
    from torchvision.ops import MultiScaleRoIAlign

    maps = [make_features(2, channels, 256 // stride, 320 // stride) for stride in (8, 16, 32, 64)]
    rng = np.random.default_rng(0)
    corner, size = rng.uniform(0, 100, (2, 40, 2)), 2 ** rng.uniform(3, 8.5, (2, 40, 2))
    corner[0, :5], size[0, :5] = 8, [[56, 56], [28, 28], [112, 112], [55.99, 56], [0, 0]]  # at the levels' borders
    boxes = np.float32(np.concatenate([corner, corner + size], axis=2))
    theirs = MultiScaleRoIAlign(list("abcd"), 3, 2, canonical_scale=56, canonical_level=5)
    wanted = theirs(
        dict(zip("abcd", map(torch.from_numpy, maps), strict=True)), list(torch.tensor(boxes)), [(256, 320)]
    )
    placed = [device.put(features) for features in maps]
    for form in device.put(boxes), [device.put(part) for part in boxes]:
        assert_allclose(
            device.get(pyramid_roi_align(placed, form, 3, theirs.scales, 2, False, 56, 5)), wanted, atol=2e-6
        )


def plan_crops(program, arrays, size):
    features, boxes = arrays.values()
    output = program.output((*boxes.shape[:2], features.shape[1], *size), features.dtype)
    pooling.plan_crop_and_resize(program, features, boxes, output)


@both_paths
@pytest.mark.parametrize("size", [(1, 4), (7, 3)])
def test_crops_equal_the_reference(device, channels, size):
    features = make_features(2, channels, 6, 9)
    boxes = np.float32(np.random.default_rng(0).uniform(-0.2, 1.2, (2, 12, 4)))
    boxes[0, :, 2:], boxes[0, :6, 2:] = 1, 0  # a sample on the border is inside
    (got,) = call(plan_crops, ("features", "boxes"), (device.put(features), device.put(boxes)), (size,))
    assert_allclose(device.get(got), reference.crop_and_resize(features, boxes, size), atol=1e-5)


@each_operation
def test_a_required_gradient_is_refused(operation):
    import torch

    features, boxes = torch.ones(1, 1, 4, 4, requires_grad=True), torch.ones(1, 4)
    with pytest.raises(ValueError, match="input requires a gradient"):
        operation(features, [boxes], 1)
    with pytest.raises(ValueError, match=r"boxes\[0\] requires a gradient"):
        operation(features.detach(), [boxes.clone().requires_grad_()], 1)
    with torch.no_grad():
        assert operation(features, [boxes], 1).sum() == 1


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": RAMP[0]}, ValueError, r"input must have shape \[B, C, H, W\], got \[1, 4, 4\]"),
        ({"input": np.uint8(RAMP)}, TypeError, "input must have dtype float32.* got uint8"),
        ({"input": np.broadcast_to(RAMP[..., :1], (1, 1, 4, 2**24 + 1))}, ValueError, "at most 16,777,216 cells"),
        ({"boxes": np.zeros((2, 4))}, ValueError, r"boxes must have shape \[K, 5\] or \[1, L, 4\], got \[2, 4\]"),
        ({"boxes": np.zeros((2, 3, 4))}, ValueError, "boxes must have shape"),
        ({"boxes": [np.zeros((2, 5))]}, ValueError, r"boxes\[0\] must have shape \[L, 4\]"),
        ({"boxes": [np.zeros((2, 4))] * 2}, ValueError, "one array for each of 1 images, got 2"),
        ({"boxes": [[0, 0, 0, 1, 1]]}, TypeError, r"boxes\[0\] must be a NumPy array"),
        ({"output_size": 0}, ValueError, "output_size must be an integer"),
        ({"output_size": (7, 7, 7)}, ValueError, "output_size must hold 2 values"),
        ({"output_size": 7.5}, TypeError, "output_size must be an integer"),
        ({"output_size": (1, 2**15 + 1)}, ValueError, "at most 32,768 a side"),
        ({"spatial_scale": 0}, ValueError, "spatial_scale must be positive"),
        ({"spatial_scale": np.nan}, ValueError, "spatial_scale must be a number"),
        ({"sampling_ratio": 10**9}, ValueError, "sampling_ratio must be an integer"),
        ({"aligned": "yes"}, TypeError, "aligned must be True or False"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        boxsift.roi_align(**{"input": RAMP, "boxes": np.zeros((1, 5)), "output_size": 2} | change)
