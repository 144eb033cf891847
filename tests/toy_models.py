"""Tiny ONNX detectors in each family's layout. They find 32 x 32 cells of pure red, green or blue: classes 0, 1, 2."""

import numpy as np
from onnx import helper, numpy_helper, parser

HEIGHT, WIDTH, CELL = 64, 128, 32
CENTRES = np.float32([(x + 0.5, y + 0.5) for y in range(HEIGHT // CELL) for x in range(WIDTH // CELL)]) * CELL
BOXES = np.concatenate([CENTRES, np.full_like(CENTRES, CELL)], 1)
CORNERS = np.concatenate([CENTRES - CELL / 2, CENTRES + CELL / 2], 1)
FINER_CELLS = HEIGHT * WIDTH // 8**2 + HEIGHT * WIDTH // 16**2
ONES = np.ones((len(BOXES), 1))

_ROWS = "output = Concat <axis = 2> (front, scores)"
_ENDINGS = {
    "yolov5": (_ROWS, np.hstack([BOXES, ONES])),
    "yolov8": ("rows = Concat <axis = 2> (front, scores) output = Transpose <perm = [0, 2, 1]> (rows)", BOXES),
    "masks": ("rows = Concat <axis = 2> (front, scores, front) output = Transpose <perm = [0, 2, 1]> (rows)", BOXES),
    "yolox": ("rows = Concat <axis = 2> (front, scores) output = Pad (rows, finer)", ONES * [0.5, 0.5, 0, 0, 1]),
    "decoded": ('rows = Concat <axis = 2> (front, scores) output = Pad <mode = "edge"> (rows, finer)', None),
    "final": ("output = Identity (front)", np.hstack([CORNERS, ONES / 2, ONES])),
    "efficient": (
        """n, b, output, c = TRT.EfficientNMS_TRT <background_class = -1, box_coding = 1, iou_threshold = 0.45,
        max_output_boxes = 9, score_activation = 0, score_threshold = 0.25> (front, scores)""",
        BOXES,
    ),
    "batched": (
        """n, b, output, c = BatchedNMS_TRT <shareLocation = 1, backgroundLabelId = -1, numClasses = 3, topK = 8,
        keepTopK = 8, scoreThreshold = 0.25, iouThreshold = 0.45> (front, scores)""",
        CORNERS[:, None] / [WIDTH, HEIGHT, WIDTH, HEIGHT],
    ),
}
HEADS = dict.fromkeys(_ENDINGS, "yolov8") | {"yolov5": "yolov5", "yolox": "yolox", "decoded": "yolox"}


def make(kind, shape=f"1, 3, {HEIGHT}, {WIDTH}", batch=1, **metadata):
    ending, front = _ENDINGS[kind]
    front = _ENDINGS["yolov5"][1] if front is None else front
    is_yolox = HEADS[kind] == "yolox"
    constants = {
        "front": np.float32([front] * batch),
        "gain": np.float32(2.5 / (255 if is_yolox else 1)),  # with `floor`, puts the grey padding below zero
        "floor": np.float32(1.5),
        "colours": np.int64([2, 1, 0] if is_yolox else [0, 1, 2]),
        "flat": np.int64([0, 3, -1]),
        "finer": np.int64([0, FINER_CELLS, 0, 0, 0, 0]),
    }
    model = parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 13]> toy (float[{shape}] images)
        => (float[] output) {{
        rgb = Gather <axis = 1> (images, colours)
        means = AveragePool <kernel_shape = [{CELL}, {CELL}], strides = [{CELL}, {CELL}]> (rgb)
        scaled = Mul (means, gain)
        shifted = Sub (scaled, floor)
        lit = Relu (shifted)
        planes = Reshape (lit, flat)
        scores = Transpose <perm = [0, 2, 1]> (planes)
        {ending}
    }}""")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    helper.set_model_props(model, metadata)
    return model
