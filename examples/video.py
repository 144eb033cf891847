"""A video loop with the network and `detect` in one CUDA graph, so that a frame costs one launch."""

import torch
from toy import CLASSES, network, scene

import boxsift

SIZE = (192, 320)
frame = torch.zeros(1, 3, *SIZE, device="cuda" if torch.cuda.is_available() else "cpu")


def find():
    head = network(frame)[0].mT
    # `max_detections` fixes the shapes, so nothing waits for the GPU.
    return boxsift.detect(head[..., :4], head[..., 4:7], box_coding="cxcywh", max_detections=20)


found = find()  # a warm-up, which loads the kernels
if frame.is_cuda:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = find()

for step in range(3):
    frame.copy_(scene(SIZE, [(60 + 40 * step, 100, 20, "red")]))  # the graph always reads this tensor
    if frame.is_cuda:
        graph.replay()  # and writes `found` in place
    else:
        found = find()
    (image,) = found.unbind()
    for box, label in zip(image.boxes.tolist(), image.labels.tolist(), strict=True):
        print(f"frame {step}: {CLASSES[label]} at {box}")
