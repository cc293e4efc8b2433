"""The benchmarks still run. Nothing here looks at a time."""

import pathlib
import subprocess
import sys
import time

import batched_derivatives
import checking
import compiling
import custom_elementwise
import gpu_check
import numpy as np
import pytest
import scaling
import turns

import chainer_lite
from tests.distributed.jobs import MPIEXEC, needs_mpi
from tests.helpers import needs_bfloat16

BENCHMARKS = pathlib.Path(__file__).parents[1] / "benchmarks"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("options", [[], ["--inference", "--dtype=float64"]])
def test_two_sides_take_turns(options):
    command = [sys.executable, BENCHMARKS / "training_step.py", "mlp_small", "--turns=1", *options]
    output = subprocess.check_output([*command, "--sides", *["chainer_lite"] * 2], text=True)
    assert [row.split()[:2] for row in output.splitlines()] == [["mlp_small", "chainer_lite"]] * 2


@needs_mpi
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_job_of_two_ranks_takes_turns():
    job = turns.Contestant("ranks", {"name": "mlp_small"}, launcher=(MPIEXEC, "-n", "2"))
    assert turns.compare([job], 1)[0].ratio == 1


@pytest.mark.parametrize("passes", custom_elementwise.PASSES)
def test_both_mishes_do_the_same_work(passes):
    built = [custom_elementwise.build(side, 10, passes) for side in custom_elementwise.SIDES]
    np.testing.assert_allclose(*[check(step(0)) for step, check in built], 1e-6)


@pytest.mark.filterwarnings("ignore:.*refuses float64")
@pytest.mark.parametrize("name", checking.CHECKS)
def test_a_timed_gradient_check_passes(name):
    assert checking.CHECKS[name]()() is None


@pytest.mark.parametrize("name", scaling.JOBS)
def test_a_job_runs_at_each_size(name):
    assert len(scaling.milliseconds(name, sizes=(2, 20), repeats=1)) == 2


@pytest.mark.parametrize("case", compiling.TRACES)
def test_a_long_trace_replays(case):
    with chainer_lite.using_config("use_numba", "never"):
        assert compiling.tracing_time(case, 4) > 0  # it is strict


@pytest.mark.parametrize("name", batched_derivatives.our_jobs())
def test_a_batched_derivative_replays(name):
    function, argument = batched_derivatives.our_jobs()[name]
    compiled = chainer_lite.compile(function, strict=True)
    with chainer_lite.using_config("use_numba", "never"):
        for scale in (1, 1.1, 1.2):
            np.testing.assert_allclose(compiled(scale * argument), function(scale * argument), 1e-9)


WORKER = """
import json, os, sys
for job in json.load(sys.stdin):
    if job == "crash":
        os._exit(3)
    print("noise")
    print("answer:", json.dumps({"failure": "wrong"} if job == "fail" else {}), flush=True)
    if job == "fail":
        break
"""


def test_gpu_check_goes_on_after_a_failure_or_a_crash():
    jobs, command = ["pass", "fail", "crash", "pass"], [sys.executable, "-c", WORKER]
    failures = [answer.get("failure") for answer in gpu_check.run_all(jobs, command, None)]
    assert failures == [None, "wrong", "crashed or hung (status 3)", None]
    late = gpu_check.run_all(jobs, command, deadline=time.monotonic())
    assert late == [{"failure": "no time was left"}] * 4


@needs_bfloat16
@pytest.mark.gpu
def test_gpu_check_runs_from_any_folder(host_gpu, tmp_path):
    command = [sys.executable, BENCHMARKS / "gpu_check.py", "softmax", "mlp_small"]
    output = subprocess.check_output(command + ["--rehearse"] * bool(host_gpu), cwd=tmp_path)
    assert b"8 of 8 jobs passed" in output
