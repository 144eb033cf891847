import os
from pathlib import Path

import pytest
from hypothesis import settings

import devices

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", params=devices.REAL)
def device(request):
    """Each array library on each device that this machine has."""
    return devices.get(request.param)


@pytest.fixture(scope="session", params=[*devices.REAL, "emulated"])
def any_device(request):
    """`device`, and the CUDA kernels run as Python. That takes a second or so a call, so keep inputs small."""
    return devices.get(request.param)


@pytest.fixture(scope="session", params=["numpy", "torch-cuda"])
def backend(request):
    """One device for each back end, for tests that make many calls and have nothing to do with the array library."""
    return devices.get(request.param)


@pytest.fixture(scope="session")
def data():
    """The folder of recorded heads, models and photos, which the project does not ship."""
    if not os.environ.get("BOXSIFT_DATA"):
        pytest.skip("BOXSIFT_DATA is not set")
    return Path(os.environ["BOXSIFT_DATA"])


@pytest.fixture(params=["cpu", "cuda"])
def torch_device(request):
    """For what only PyTorch does."""
    devices.get(f"torch-{request.param}")  # skips if there is none
    return request.param
