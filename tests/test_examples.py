"""The scripts in examples/. The expected boxes are those of the discs that each one draws."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
PRINTED = {
    "video": [f"frame {step}: red at {[40.0 + 40 * step, 80.0, 80.0 + 40 * step, 120.0]}" for step in range(3)],
    "masks": [  # about pi r ** 2 each
        "green at [30, 40, 70, 80] covers 1264 pixels",
        "green at [148, 48, 172, 72] covers 448 pixels",
        "blue at [244, 54, 276, 86] covers 812 pixels",
    ],
    "tiles": ["6 pieces", "red at [92.0, 8.0, 132.0, 48.0]", "blue at [186.0, 90.0, 230.0, 134.0]"],
}


@pytest.mark.parametrize("name", PRINTED)
def test_example(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert capsys.readouterr().out.splitlines() == PRINTED[name]
