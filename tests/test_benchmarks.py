"""The benchmarks still run. Nothing here looks at a time."""

import pathlib
import subprocess
import sys

import pytest

BENCHMARKS = pathlib.Path(__file__).parents[1] / "benchmarks"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("options", [[], ["--inference", "--dtype=float64"]])
def test_two_sides_take_turns(options):
    command = [sys.executable, BENCHMARKS / "training_step.py", "mlp_small", "--turns=1", *options]
    output = subprocess.check_output([*command, "--sides", *["chainer_lite"] * 2], text=True)
    assert [row.split()[:2] for row in output.splitlines()] == [["mlp_small", "chainer_lite"]] * 2
