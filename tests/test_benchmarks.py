"""The benchmarks still run. Nothing here looks at a time."""

import functools
import pathlib
import subprocess
import sys
import time

import architectures
import checking
import compiling
import custom_elementwise
import derivatives
import full_size
import gpu_check
import numpy as np
import pytest
import scaling
import serving
import turns

import chainer_lite
from tests.distributed.jobs import MPIEXEC, needs_mpi
from tests.helpers import needs_bfloat16

BENCHMARKS = pathlib.Path(__file__).parents[1] / "benchmarks"
OUR_SIDES = ("chainer_lite", "chainer_lite+compile")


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


def results_of(build, *arguments):
    with chainer_lite.using_config("use_numba", "never"):
        step, check = build(*arguments)
        return np.array([check(step(i)) for i in range(turns.CHECKED_STEPS)])


@pytest.mark.parametrize("name", derivatives.JOBS)
def test_a_derivative_replays(monkeypatch, name):
    monkeypatch.setattr(
        derivatives._Ours, "repeat", lambda _, step, state, count: step(step(state))
    )
    eager, compiled = (results_of(derivatives.build, side, name) for side in OUR_SIDES)
    assert len(set(eager)) == len(eager)
    np.testing.assert_allclose(compiled, eager, 1e-9)


TINY_MODELS = {  # the size of the input, and the model's own sizes
    "resnet18": (16, {"width": 4, "depths": (1, 1), "classes": 5}),
    "mobilenet2": (8, {"stages": ((4, 1, 1), (6, 2, 2)), "features": 8, "classes": 5}),
    "minilm": (3, {"width": 8, "depth": 1, "heads": 2}),
    "decoder": (1, {"width": 6, "depth": 1, "heads": 2, "classes": 5}),
    "resnet50": (16, {"width": 2, "depths": (2, 1), "classes": 5}),
    "convnext": (16, {"width": 4, "depths": (1, 1), "classes": 5}),
    "vit": (32, {"width": 6, "depth": 1, "classes": 5}),
    "unet": (5, {"widths": (8, 16)}),
}


@pytest.mark.parametrize("trains", [True, False])
@pytest.mark.parametrize("name", architectures.MODELS)
def test_a_model_gives_the_same_results_compiled(monkeypatch, name, trains):
    model, (size, sizes) = architectures.MODELS[name], TINY_MODELS[name]
    tiny = model._replace(forward=functools.partial(model.forward, **sizes), size=size, batch=2)
    monkeypatch.setitem(architectures.MODELS, name, tiny)
    eager, compiled = (results_of(full_size.build, side, name, trains) for side in OUR_SIDES)
    assert len(set(eager[:, 0])) == len(eager)
    np.testing.assert_allclose(compiled, eager, 1e-4)
    if not trains:
        folded = results_of(full_size.build, "chainer_lite+fold", name, trains)
        np.testing.assert_allclose(folded, eager, 1e-4)


def test_the_server_answers_alike_when_it_replays():
    first, *later = results_of(serving.build)
    assert first > 0
    np.testing.assert_allclose(later, first, 1e-5)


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
