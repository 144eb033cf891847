"""JAX's transformations, with its default 32-bit types."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import boxsift
import devices
import operations
from operations import make_inputs


@pytest.fixture(params=["jax-cpu", "jax-cuda"])
def put(request):
    device = devices.get(request.param)
    with jax.enable_x64(False):
        yield lambda arrays: jax.tree.map(device.put, arrays)


@pytest.mark.parametrize("function", operations.FIXED_SHAPES)
def test_jit(function, put):
    inputs = make_inputs(function, 2)
    result = jax.jit(function)(**put(inputs))
    operations.assert_same(result, function(**inputs), np.asarray)
    assert {leaf.dtype.name for leaf in operations.leaves(result)} <= {"float32", "int32"}
    assert {leaf.device for leaf in operations.leaves(result)} == {put(np.zeros(1)).device}


def test_vmap_grad_and_disabled_jit(put):
    clips = [make_inputs(operations.detect, 2, seed) for seed in range(3)]
    result = jax.vmap(operations.detect)(**put(jax.tree.map(lambda *parts: np.stack(parts), *clips)))
    for index, clip in enumerate(clips):
        operations.assert_same([part[index] for part in result], operations.detect(**clip), np.asarray)

    boxes, scores, sizes = (put(array) for array in clips[0].values())
    gradient = jax.grad(lambda scores: operations.detect(boxes, scores, sizes).scores.sum() + scores.sum())(scores)
    assert jnp.all(gradient == 1)
    with jax.disable_jit():
        operations.assert_same(operations.detect(boxes, scores, sizes), operations.detect(**clips[0]), np.asarray)


@pytest.mark.parametrize(
    "function", [boxsift.detect, lambda boxes, scores: boxsift.nms(boxes[0], scores[0, :, 0], 0.5)]
)
def test_sizes_that_depend_on_data_are_refused_under_jit(function, put):
    with pytest.raises(TypeError, match="call it outside jit, or use detect with max_detections"):
        jax.jit(function)(**put(make_inputs(operations.detect_all, 2)))


@pytest.mark.parametrize("function", [boxsift.roi_pool, boxsift.roi_align])
def test_region_features_refuse_to_be_differentiated(function, put):
    maps, boxes = (put(array) for array in make_inputs(operations.regions, 2).values())
    with pytest.raises(ValueError, match="input requires a gradient"):
        jax.grad(jax.jit(lambda maps: function(maps, boxes, 2).sum()))(maps)
    pooled = function(maps, boxes, 2).sum()
    assert (
        jax.grad(lambda weight: weight * function(jax.lax.stop_gradient(maps * weight), boxes, 2).sum())(1.0) == pooled
    )
