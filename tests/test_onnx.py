import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

import recorded
from boxsift.compat.tensorrt import PLUGINS, plugin
from boxsift.onnx import Session, split
from boxsift.onnx.steps import Gpu

HEADER = '<ir_version: 8, opset_import: ["" : 13, "TRT" : 1]>'
# As YOLOv6 writes it: a stray comma in its exporter makes lists of two attributes.
EFFICIENT = """TRT.EfficientNMS_TRT <background_class = [-1], box_coding = [0], iou_threshold = 0.45,
    max_output_boxes = 2, plugin_version = "1", score_activation = 0, score_threshold = 0.25>"""
BATCHED = """TRT.BatchedNMSDynamic_TRT <shareLocation = 1, plugin_version = "1", backgroundLabelId = -1, numClasses = 2,
    topK = 1000, keepTopK = 2, scoreThreshold = 0.25, iouThreshold = 0.45, isNormalized = 0, clipBoxes = 0,
    scoreBits = 16, caffeSemantics = 1>"""
# Two boxes that overlap and one apart, each with two class scores.
ROWS = np.float32([[[0, 0, 10, 10, 0.5, 0], [0, 0, 10, 11, 0.75, 0], [20, 20, 30, 30, 0, 0.375]]])
EXPECTED = [np.int32([[2]]), ROWS[:, 1:, :4], np.float32([[0.75, 0.375]]), np.int32([[0, 1]])]


def detector(tail=f"n, b, s, c = {EFFICIENT} (boxes, scores)", more=""):
    return parser.parse_model(f"""{HEADER} detector (float[B, 3, 6] rows)
        => (int32[B, 1] n, float[B, 2, 4] b, float[B, 2] s, int32[B, 2] c {more})
        <int64[2] parts = {{4, 2}}, int64[1] two = {{2}}> {{
        boxes, scores = Split <axis = 2> (rows, parts)
        {tail}
    }}""")


def with_cast():
    """As YOLOv6 and MMYOLO export for TensorRT 7."""
    return detector(f"""shared = Unsqueeze (boxes, two)
        n, b, s, float_classes = {BATCHED} (shared, scores)
        c = Cast <to = 6> (float_classes)""")


def assert_equal(found, expected):
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def describe(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def one_node(case, fed):
    """The first `fed` inputs are the model's, and the rest are initialisers."""
    node = helper.make_node(case.op, case.inputs, case.outputs)
    for name, value in case.attrs.items():
        node.attribute.append(helper.make_attribute(name, value, attr_type=6 if value == [] else None))
    arrays = list(zip(case.inputs, case.arrays, strict=True))
    graph = helper.make_graph(
        [node],
        case.op,
        [describe(*pair) for pair in arrays[:fed]],
        [describe(*pair) for pair in case.expected.items()],
        [numpy_helper.from_array(array, name) for name, array in arrays[fed:]],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), dict(arrays[:fed])


def run_plain(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize("name", recorded.names(*PLUGINS))
def test_recorded_case_as_a_one_node_model(name):
    case = recorded.load(name)
    for fed in (len(case.inputs), 1):
        model, feeds = one_node(case, fed)
        recorded.check(case, Session(model).run(None, feeds))


@pytest.mark.parametrize("make", [detector, with_cast])
def test_exported_models_with_any_batch(make, tmp_path):
    onnx.save(make(), tmp_path / "model.onnx")
    with pytest.raises(Exception, match="_TRT"):
        onnxruntime.InferenceSession(tmp_path / "model.onnx")
    session = Session(tmp_path / "model.onnx")
    for batch in (1, 3):
        assert_equal(session.run(None, {"rows": ROWS.repeat(batch, 0)}), [a.repeat(batch, 0) for a in EXPECTED])
    assert_equal(session.run(["c", "n"], {"rows": ROWS}), [EXPECTED[3], EXPECTED[0]])
    assert session.get_inputs() == [("rows", ["B", 3, 6], "tensor(float)")]
    assert [output.name for output in session.get_outputs()] == ["n", "b", "s", "c"]


def test_weights_in_another_file_and_listed_as_inputs(tmp_path):
    case = recorded.load("efficient_nms_anchors_center")
    model, feeds = one_node(case, 2)
    model.graph.input.append(describe(case.inputs[2], case.arrays[2]))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    recorded.check(case, Session(str(tmp_path / "model.onnx")).run(None, feeds))


def two_stages():
    """RPROI_TRT, a tiny second stage that also reads a value from before it, and a final NMS; listed backwards."""
    case = recorded.load("rproi_basic")
    model, feeds = one_node(case, 4)
    tail = parser.parse_model(f"""{HEADER} tail () => (int32[] n, float[] b, float[] s, int32[] c, float[] pooled)
        <int64[1] one = {{1}}> {{
        half = Constant <value = float {{0.5}}> ()
        peak = ReduceMax <keepdims = 0> (features)
        ceiling = Mul (peak, half)
        means = ReduceMean <axes = [3, 4], keepdims = 0> (pooled)
        yes = Constant <value = bool {{1}}> ()
        shares = If (yes) <
            then_branch = a () => (float[] x) {{ y = Div (means, ceiling) x = Mul (y, half) }},
            else_branch = b () => (float[] z) {{ z = Identity (means) }}>
        regions = Squeeze (rois, one)
        n, b, s, c = {EFFICIENT} (regions, shares)
    }}""")
    nodes = [*model.graph.node, *tail.graph.node][::-1]
    del model.graph.node[:], model.graph.output[:]
    model.graph.node.extend(nodes)
    model.graph.output.extend(tail.graph.output)
    model.graph.initializer.extend(tail.graph.initializer)
    rois, pooled = case.expected.values()
    nms = plugin(
        "EfficientNMS_TRT", background_class=-1, box_coding=0, iou_threshold=0.45, max_output_boxes=2,
        score_activation=0, score_threshold=0.25,
    )  # fmt: skip
    return model, feeds, [*nms(rois[:, 0], pooled.mean((3, 4)) / feeds["features"].max()), pooled]


@pytest.mark.parametrize("lent", [False, True])
def test_plugins_in_the_middle(lent):
    model, feeds, expected = two_stages()
    session = Session(model)
    if lent:  # the way that data stays on a GPU, with the CPU standing in for it
        session._gpu = Gpu(pytest.importorskip("torch"), "cpu", 0)
    assert expected[0].min() == 2
    for _ in range(2):
        for found, wanted in zip(session.run(None, feeds), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-3, strict=True)


def test_a_plugin_without_inputs_feeds_standard_nodes():
    case = recorded.load("grid_anchor")
    model, _ = one_node(case, 0)
    model.graph.node.append(helper.make_node("Concat", case.outputs, ["priors"], axis=2))
    model.graph.output.append(helper.make_empty_tensor_value_info("priors"))
    (priors,) = Session(model).run(["priors"], {})
    np.testing.assert_allclose(priors, np.concatenate(list(case.expected.values()), 2), atol=1e-5)


def test_outputs_have_their_declared_types():
    model = detector()
    model.graph.output[1].type.tensor_type.elem_type = TensorProto.FLOAT16  # YOLOv7's --fp16 does just this
    assert_equal(Session(model).run(["b"], {"rows": ROWS}), [EXPECTED[1].astype(np.float16)])


def test_a_model_without_plugins():
    model = parser.parse_model(f"{HEADER} plain (float[N] x) => (float[N] y) {{ y = Neg (x) }}")
    helper.set_model_props(model, {"names": "['cat']"})
    session = Session(model.SerializeToString(), ["CPUExecutionProvider"])
    assert_equal(session.run(None, {"x": np.float32([1, 2])}), [np.float32([-1, -2])])
    assert session.get_modelmeta().custom_metadata_map == {"names": "['cat']"}
    with pytest.raises(ValueError, match="must end in a TensorRT plugin node"):
        split(model)


@pytest.mark.parametrize("make", [detector, with_cast])
def test_split(device, make):
    model = make()
    network, postprocess = split(model)
    assert model == make()
    onnx.checker.check_model(network, full_check=True)
    assert [opset.domain for opset in network.opset_import] == [""]
    found = postprocess(*map(device.put, run_plain(network, {"rows": ROWS})))
    assert {type(array) for array in found} == {type(device.put(ROWS))}
    assert_equal(map(device.get, found), EXPECTED)


def test_split_keeps_the_anchors_for_itself(device):
    case = recorded.load("efficient_nms_anchors_center")
    model, feeds = one_node(case, 2)
    network, postprocess = split(model)
    assert not network.graph.initializer
    for _ in range(2):
        recorded.check(case, map(device.get, postprocess(*map(device.put, run_plain(network, feeds)))))


def test_split_leaves_earlier_plugins_and_passes_other_outputs_on():
    model, feeds, _ = two_stages()
    network, postprocess = split(model)
    assert [output.name for output in network.graph.output] == ["regions", "shares", "pooled"]
    assert_equal(postprocess(*Session(network).run(None, feeds)), Session(model).run(None, feeds))
    with pytest.raises(TypeError, match=r"takes the network's 3 outputs .* got 1"):
        postprocess(ROWS)


def test_split_refuses_work_after_the_plugin():
    with pytest.raises(ValueError, match=r"node 'twice' \(Add\) follows it"):
        split(detector(f"n, b, s, c = {EFFICIENT} (boxes, scores) twice = Add (b, b)", ", float[] twice"))


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("[mine] n, b, s, c = TRT.EfficientNMSX_TRT (boxes, scores)", r"node 'mine' \(EfficientNMSX_TRT\) is neither"),
        (f"n, b, x, c = {EFFICIENT} (boxes, scores) [late] s = Region_TRT (x)", r"node 'late' \(Region_TRT\)"),
        ("[mine] n, b, s, c = EfficientNMS_TRT (boxes, scores)", r"node 'mine' .*score_threshold"),
        (f"[mine] n, b, s, c = {EFFICIENT} (scores, boxes)", r"node 'mine' .*boxes must have shape"),
        (f"[mine] n, b, s, c, d = {EFFICIENT} (boxes, scores)", r"node 'mine' .*has 4 outputs"),
        (f"[mine] n, b, s, c = {EFFICIENT} (boxes, typo)", r"node 'mine' .*reads 'typo'"),
        ("n = If (rows) <then_branch = a () => (float[] x) { [mine] x = NMS_TRT (rows) }>", "node 'mine' .*inside"),
    ],
)
def test_errors_name_the_node(tail, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Session(detector(tail)).run(None, {"rows": ROWS})


def test_wrong_names():
    with pytest.raises(ValueError, match=r"feeds must hold \['rows'\], got \['images'\]"):
        Session(detector()).run(None, {"images": ROWS})
    with pytest.raises(ValueError, match=r"output_names must be among .* got 'boxes'"):
        Session(detector()).run(["boxes"], {"rows": ROWS})
