"""`boxsift info` and `boxsift compile`: this machine and its kernel cache."""

import platform
from collections.abc import Iterable
from importlib import metadata

from boxsift import cuda
from boxsift.cli.terminal import Refusal, printable, say
from boxsift.cpu.runtime.threads import get_num_threads
from boxsift.jit import cache

_PACKAGES = (
    "numpy", "numba", "llvmlite", "numba-cuda-mlir", "cuda-bindings", "torch", "torchvision", "jax",
    "cupy-cuda12x", "cupy-cuda13x", "onnx", "onnxruntime", "onnxruntime-gpu", "pillow",
)  # fmt: skip


def describe() -> dict[str, str]:
    from llvmlite import binding

    return {
        "boxsift": ", ".join(_versions("boxsift")) or "not installed",
        "python": f"{platform.python_version()} on {platform.platform()}",
        "packages": ", ".join(f"{name} {version}" for name in _PACKAGES for version in _versions(name)),
        "cpu": f"{binding.get_host_cpu_name()}, {get_num_threads()} threads",
        "gpus": _gpus(),
        "cache": _cache(),
    }


def fill_cache(archs: Iterable[str]) -> None:
    for arch in archs:
        try:
            cuda.compile_all(arch)
        except (ImportError, ValueError) as error:
            raise Refusal(error) from error
        if not any(cache.folder().glob(f"*-{arch}-*")):
            raise Refusal(f"{cache.folder()}: no kernel could be stored; set BOXSIFT_CACHE_DIR to a writable folder")
    say(_cache())


def _gpus() -> str:
    try:
        return ", ".join(cuda.devices()) or "none"
    except Exception as error:  # whatever keeps the GPU from working belongs in the report
        return printable(f"none usable: {' '.join(str(error).split())}")


def _versions(package: str) -> list[str]:
    return [found.version for found in metadata.distributions(name=package)][:1]


def _cache() -> str:
    sizes = [entry.stat().st_size for entry in cache.folder().glob("*") if entry.is_file()]
    return f"{printable(cache.folder())} ({len(sizes)} kernels, {sum(sizes) / 1e6:.1f} MB)"
