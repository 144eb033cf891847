"""The calls to the CUDA driver."""

import ctypes
import functools
from typing import Any

from cuda.bindings import driver

from boxsift.cuda.runtime.launcher import DEPENDENT_LAUNCH, CudaKernel
from boxsift.jit import records
from boxsift.jit.program import Step
from boxsift.jit.records import Addresses

STREAMS_KEPT = 16
ARGUMENTS_KEPT = 4  # in a loop, the frameworks' allocators hand out the same few addresses again and again

_Attribute = driver.CUdevice_attribute
_NO_CONTEXT = driver.CUresult.CUDA_ERROR_INVALID_CONTEXT
# After a record come `items`, the five words of cuLaunchKernelEx's `extra`, and the size that they point to.
_ITEMS, _BUFFER_TAG, _BUFFER, _SIZE_TAG, _SIZE_POINTER, _END_TAG, _SIZE = range(-7, 0)


def _check(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status:
        kind = MemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else RuntimeError
        raise kind(f"boxsift: the CUDA driver reported {status.name}")
    return values[0] if values else None


def _handle(device: int) -> Any:
    _check(driver.cuInit(0))
    return _check(driver.cuDeviceGet(device))


@functools.cache
def architecture(device: int) -> int:
    """As in sm_90."""
    handle, ask = _handle(device), driver.cuDeviceGetAttribute
    major = _check(ask(_Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle))
    minor = _check(ask(_Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle))
    return 10 * major + minor


def describe_devices() -> list[str]:
    _check(driver.cuInit(0))
    major, minor = divmod(_check(driver.cuDriverGetVersion()) // 10, 100)
    names = [
        _check(driver.cuDeviceGetName(256, _handle(device))) for device in range(_check(driver.cuDeviceGetCount()))
    ]
    return [
        f"{name.partition(bytes(1))[0].decode()} (sm_{architecture(device)}, driver for CUDA {major}.{minor})"
        for device, name in enumerate(names)
    ]


class Function:
    """A kernel that is loaded for one GPU. It runs in the context of the stream that it is given."""

    def __init__(self, kernel: CudaKernel, device: int) -> None:
        self.kernel, self.device = kernel, device
        library = _check(driver.cuLibraryLoadData(kernel.cubin(architecture(device)), [], [], 0, [], [], 0))
        handle = _check(driver.cuLibraryGetKernel(library, kernel.name.encode()))
        if kernel.shared_bytes:
            room = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _check(driver.cuKernelSetAttribute(room, kernel.shared_bytes, handle, _handle(device)))
        self.handle = driver.CUfunction(int(handle))

    def configure(self, blocks: int, stream: int) -> Any:
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = self.kernel.threads, 1, 1
        config.sharedMemBytes, config.hStream = self.kernel.shared_bytes, driver.CUstream(stream)
        if architecture(self.device) >= DEPENDENT_LAUNCH:
            early = driver.CUlaunchAttribute()
            early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [early], 1
        return config

    def step(self, record: tuple[Any, ...], blocks: int, items: int) -> Step:
        size = records.layout(type(record))[0].size + 8
        tags = int(driver.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT), int(driver.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT)
        pack = records.packer(record, (items, tags[0], 0, tags[1], 0, 0, size))
        config_for = functools.lru_cache(STREAMS_KEPT)(functools.partial(self.configure, blocks))
        handle, start_kernel = self.handle, driver.cuLaunchKernelEx

        @functools.lru_cache(ARGUMENTS_KEPT)
        def arguments(addresses: Addresses, stream: int) -> tuple[Any, int, Any]:
            words = pack(addresses)
            extra = ctypes.addressof(words) + size
            words[_BUFFER], words[_SIZE_POINTER] = extra - size, extra + 8 * (_SIZE - _BUFFER_TAG)
            return config_for(stream), extra, words

        def step(addresses: Addresses, stream: int) -> None:
            config, extra, _words = arguments(tuple(addresses), stream)
            result = start_kernel(config, handle, 0, extra)
            if result[0]:
                if result[0] == _NO_CONTEXT:  # a thread that has not used CUDA yet
                    _check(driver.cuCtxSetCurrent(_primary_context(self.device)))
                    result = start_kernel(config, handle, 0, extra)
                _check(result)

        return step


@functools.cache
def _primary_context(device: int) -> Any:
    return _check(driver.cuDevicePrimaryCtxRetain(_handle(device)))
