"""Records the sample of `boxsift demo`. Needs scikit-image and the `cli` extra.

ORT_DISABLE_TELEMETRY=1 python scripts/record_sample.py yolox_nano.onnx
"""

import sys

import numpy as np
import onnxruntime
import skimage.data
from PIL import Image

from boxsift.cli.demo import INPUT_SIZE, PHOTO, RECORDING
from boxsift.cli.families import FAMILIES, to_input
from boxsift.cli.photos import read_photo

if __name__ == "__main__":
    Image.fromarray(skimage.data.coffee()).save(PHOTO, quality=90)
    pixels, _ = to_input(read_photo(PHOTO), INPUT_SIZE, FAMILIES["yolox"])
    session = onnxruntime.InferenceSession(sys.argv[1])
    (output,) = session.run(None, {session.get_inputs()[0].name: pixels})
    np.savez_compressed(RECORDING, output=output.astype(np.float16))  # float32 would take over a megabyte
