"""Differential fuzzer: NumPy against the reference, and any other device against NumPy's bytes."""

import argparse
import itertools
import time

import devices
from random_calls import OPERATIONS, random_call

SIZES = [20, 20, 100, 100, 300, 300, 1000, 3000, 10_000]
SIZES_WITHOUT_REFERENCE = [20, 300, 1000, 3000, 3000, 10_000, 10_000, 30_000, 100_000]


def check(device, seed):
    name = [*OPERATIONS, "detect", "detect", "detect"][seed % 7]
    if device.name == "numpy":
        random_call(name, seed, SIZES[seed % len(SIZES)]).check(device)
    else:
        sizes = SIZES[:6] if device.name == "emulated" else SIZES_WITHOUT_REFERENCE
        call = random_call(name, seed, sizes[seed % len(sizes)], most_rotated=10_000)
        call.check_bytes(call.on(device))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--device", choices=[*devices.REAL, "emulated"], default="numpy")
    parser.add_argument("--seed", type=int, default=1000, help="the first case; `--seconds 0` runs only that one")
    arguments = parser.parse_args()

    device, deadline, failures = devices.get(arguments.device), time.monotonic() + arguments.seconds, 0
    for seed in itertools.count(arguments.seed):
        try:
            check(device, seed)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
        if time.monotonic() >= deadline:
            break
    print(f"{seed - arguments.seed + 1:,} cases on {device.name}, {failures} failed")
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
