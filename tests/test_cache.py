"""Start-up and the kernel cache, seen from other processes."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import boxsift

HEAVY = {"numba", "numba_cuda_mlir", "llvmlite", "cuda", "torch", "torchvision", "jax", "cupy", "onnx", "onnxruntime"}
IMPORT = "import boxsift, sys"
NMS = """
import boxsift, numpy as np, sys
boxes, scores = np.float32([[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]), np.float32([2, 3, 1])
assert boxsift.nms(boxes, scores, 0.5).tolist() == [1, 2]
"""


def run(program, cache, **options):
    """Returns what the program logged, and the heavy packages that it loaded."""
    command = [sys.executable, "-c", f"{program}\nprint(*sys.modules)"]
    environment = os.environ | {"BOXSIFT_CACHE_DIR": str(cache)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stderr, HEAVY.intersection(process.stdout.split())


@pytest.fixture(scope="module")
def first_runs(tmp_path_factory):
    """A cache that three processes filled at once, and their logs."""
    cache = tmp_path_factory.mktemp("cache") / "né à vide"
    with ThreadPoolExecutor(3) as pool:
        return cache, [log for log, _ in pool.map(run, [NMS] * 3, [cache] * 3)]


@pytest.fixture
def warm(first_runs, tmp_path):
    return shutil.copytree(first_runs[0], tmp_path / "cache")


def test_importing_loads_no_compiler_or_framework_and_writes_nothing(tmp_path):
    assert run(IMPORT, tmp_path / "cache") == ("", set())
    assert not (tmp_path / "cache").exists()


def test_processes_that_fill_one_cache_leave_one_entry_a_kernel_and_say_that_they_compile(first_runs):
    cache, logs = first_runs
    assert sorted(entry.name.partition("-")[0] for entry in cache.iterdir()) == ["lead", "suppress"]
    assert all(entry.is_file() for entry in cache.iterdir())
    assert any("compiling" in log for log in logs)
    assert not any("cannot cache" in log for log in logs)


def test_a_warm_start_loads_the_code_without_the_compiler(warm):
    assert run(NMS, warm) == ("", {"llvmlite"})


def test_a_truncated_entry_is_replaced(warm):
    (entry,) = warm.glob("suppress-*")
    os.truncate(entry, entry.stat().st_size // 2)
    assert "compiling" in run(NMS, warm)[0]
    assert run(NMS, warm)[0] == ""


def test_an_unwritable_cache_costs_only_a_warning(tmp_path):
    (tmp_path / "file").touch()  # no user can make a folder in it, not even root
    assert "set BOXSIFT_CACHE_DIR" in run(NMS, tmp_path / "file" / "cache")[0]


def test_a_read_only_install_is_never_written_to(tmp_path):
    """Root could write despite the permissions, hence the comparison."""
    package = shutil.copytree(Path(boxsift.__file__).parent, tmp_path / "site" / "boxsift")
    for path in package, *package.rglob("*"):
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in package.rglob("*")}
    program = f"import sys; sys.dont_write_bytecode = True{NMS}assert boxsift.__path__ == [{str(package)!r}]"
    assert "cannot cache" not in run(program, tmp_path / "cache", cwd=package.parent)[0]
    assert {path: path.stat().st_mtime_ns for path in package.rglob("*")} == before


def test_a_cache_serves_another_install_until_the_shared_geometry_changes(warm, tmp_path):
    package = shutil.copytree(Path(boxsift.__file__).parent, tmp_path / "site" / "boxsift")
    assert run(NMS, warm, cwd=package.parent)[0] == ""
    with open(package / "geometry" / "overlap.py", "a") as source:
        source.write("\n\ndef suppresses(better, worse, rule):\n    return False\n")
    assert "compiling" in run(NMS.replace("[1, 2]", "[1, 0, 2]"), warm, cwd=package.parent)[0]
