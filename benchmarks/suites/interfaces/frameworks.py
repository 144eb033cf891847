"""Array libraries

`detect` on one YOLOv8 head with deploy settings, as wall time. `torch.compile` uses its default back end.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import boxsift
from benchmarks import ours, peers, workloads
from benchmarks.arrays import detection_set, tensor, to_numpy
from benchmarks.case import NO_SLOWER, Case, Entry


def postprocess(head: Any) -> boxsift.Detections:
    return boxsift.detect(head[:, :4].swapaxes(1, 2), head[:, 4:].swapaxes(1, 2), box_coding="cxcywh", **ours.DEPLOY)


def eager(head: Any) -> Entry:
    return ours.on_yolo(ours.detect, head, **ours.DEPLOY)


def compiled(head: Any) -> Entry:
    import torch

    return Entry(partial(torch.compile(postprocess, fullgraph=True), tensor(head)), detection_set)


def graphed(head: Any) -> Entry:
    import torch

    postprocess(head)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = postprocess(head)
    return Entry(graph.replay, lambda _: detection_set(found))


def with_cupy(head: Any) -> Entry:
    import cupy

    head = cupy.asarray(to_numpy(head)).swapaxes(1, 2)  # on the default stream, which the meter waits for
    return ours.detect(head[..., :4], head[..., 4:], box_coding="cxcywh", **ours.DEPLOY)


def with_jax(device: str, head: Any) -> Entry:
    import jax

    function, head = jax.jit(postprocess), jax.device_put(to_numpy(head), jax.devices(device)[0])
    return Entry(lambda: jax.block_until_ready(function(head)), detection_set)


def cases(device: str) -> Iterator[Case]:
    ways: dict[str, Any] = {"PyTorch": lambda head: eager(tensor(head))}
    ways |= {"NumPy": eager} if device == "cpu" else {"PyTorch, in a CUDA graph": graphed, "CuPy": with_cupy}
    ways |= {"JAX, under jit": partial(with_jax, device), "torch.compile": compiled}
    rivals = {"torchvision": partial(ours.on_yolo, peers.pytorch.detect, **ours.DEPLOY)}
    for name, contender in ways.items():
        yield Case(name, workloads.yolo, contender, rivals, NO_SLOWER)
