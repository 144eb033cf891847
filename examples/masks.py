"""Instance masks: `take` fetches each detection's coefficients. Keypoints come the same way."""

import torch
from toy import CLASSES, network, scene

import boxsift

picture = scene((128, 320), [(50, 60, 20, "green"), (160, 60, 12, "green"), (260, 70, 16, "blue")])
head, prototypes = network(picture)

found = boxsift.heads.yolov8(head, num_classes=3)
coefficients = found.take(head[:, 7:].mT)  # [B, N, 3] to [B, K, 3]
masks = torch.einsum("bkc,bchw->bkhw", coefficients, prototypes) > 0.5

(image,) = found.unbind()
for (x1, y1, x2, y2), label, mask in zip(image.boxes.int().tolist(), image.labels.tolist(), masks[0], strict=True):
    print(f"{CLASSES[label]} at {[x1, y1, x2, y2]} covers {mask[y1:y2, x1:x2].sum()} pixels")
