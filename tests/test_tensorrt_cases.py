import numpy as np
import pytest

import boxsift
import recorded
from boxsift.compat import tensorrt

KEYWORDS = {
    "baseSize": "base_size",
    "clip": "clip",
    "codeType": "code_type",
    "confSigmoid": "conf_sigmoid",
    "keepTopK": "keep_top_k",
    "numClasses": "num_classes",
    "ratios": "ratios",
    "scales": "scales",
    "scoreShift": "score_shift",
    "shareLocation": "share_location",
    "topK": "top_k",
    "varianceEncodedInTarget": "variance_encoded_in_target",
}
BLOCKS = {
    "generateAnchors": tensorrt.generate_anchors,
    "extractFgScores": tensorrt.extract_fg_scores,
    "permuteData": tensorrt.permute_data,
    "decodeBBoxes": tensorrt.decode_bboxes,
    "gatherTopDetections": tensorrt.gather_top_detections,
}
# Small enough for the emulator.
SMALL = ["efficient_nms_edge", "permute_boxes", "decode_center_size", "gather_fp16_shift", "prior_box_two_sizes"]


def run(device, case):
    inputs, anything = [device.put(array) for array in case.arrays], device.put(np.zeros(1, np.float32))
    if case.op in BLOCKS:
        options = {KEYWORDS[name]: value for name, value in case.attrs.items()} | ({} if inputs else {"like": anything})
        outputs = BLOCKS[case.op](*inputs, **options)
    else:
        outputs = tensorrt.plugin(case.op, **case.attrs)(*inputs or [anything])
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    assert {type(output) for output in outputs} == {type(anything)}
    return [device.get(output) for output in outputs]


def test_every_case_has_a_test():
    assert recorded.names(*tensorrt.PLUGINS, *BLOCKS, "proposalsInference", "roiInference", "workspaceSizes") == (
        recorded.names()
    )
    assert len(recorded.names()) == 60


@pytest.mark.parametrize("name", recorded.names(*tensorrt.PLUGINS, *BLOCKS))
def test_case(device, name):
    case = recorded.load(name)
    recorded.check(case, run(device, case))


@pytest.mark.parametrize("name", SMALL)
def test_small_case(any_device, name):
    case = recorded.load(name)
    recorded.check(case, run(any_device, case))


@pytest.mark.sanitize
@pytest.mark.parametrize("name", recorded.names(*tensorrt.PLUGINS, *BLOCKS))
def test_case_with_reversed_and_spread_strides(backend, name):
    case = recorded.load(name)
    case.arrays = [np.flip(np.flip(array).T.repeat(2, 0)[::2].T) for array in case.arrays]
    recorded.check(case, run(backend, case))


def test_static_proposal_is_the_dynamic_one(device):
    case = recorded.load("proposal_dynamic")
    case.op = "Proposal"
    recorded.check(case, run(device, case))


@pytest.mark.parametrize("name", recorded.names("proposalsInference"))
def test_first_half_of_rproi(device, name):
    case = recorded.load(name)
    scores, deltas, info = case.arrays
    case.op, case.arrays = "RPROI_TRT", [scores, deltas, scores[:, :1], info[:, None, None]]
    case.attrs |= {"poolingH": 1, "poolingW": 1, "spatialScale": 1 / 16}
    case.attrs |= {f"anchors{kind}Count": len(case.attrs[f"anchors{kind}s"]) for kind in ("Ratio", "Scale")}
    rois, _ = run(device, case)
    recorded.check(case, [rois[:, 0]])


@pytest.mark.parametrize("name", recorded.names("roiInference"))
def test_second_half_of_rproi(device, name):
    case = recorded.load(name)
    rois, features = map(device.put, case.arrays)
    size = case.attrs["poolingH"], case.attrs["poolingW"]
    pooled = device.get(boxsift.roi_pool(features, rois, size, case.attrs["spatialScale"]))
    recorded.check(case, [pooled.reshape(*rois.shape[:2], -1, *size)])


def test_buffer_sizes():
    case = recorded.load("workspace_sizes")
    for row, (shared, images, boxes, classes, top_k, width, *_) in enumerate(case.arrays[0]):
        coordinates, dtype = boxes * (1 if shared else classes) * 4, np.dtype(f"f{width}")
        found = {
            "BBoxData": tensorrt.detection_forward_bbox_data_size(images, coordinates, dtype),
            "BBoxPermute": tensorrt.detection_forward_bbox_permute_size(shared, images, coordinates, dtype),
            "PreNMS": tensorrt.detection_forward_pre_nms_size(images, boxes * classes),
            "PostNMS": tensorrt.detection_forward_post_nms_size(images, classes, top_k),
        }
        assert found == {name: case.expected[f"detectionForward{name}Size"][row] for name in found}
