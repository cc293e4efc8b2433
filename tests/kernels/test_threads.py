"""The pool of threads, in processes of their own."""

import os
import subprocess
import sys

import pytest

from chainer_lite.kernels.cpu import threads

pytest.importorskip("numba")

TRAINING = """
import hashlib, threading, time
import numpy as np, chainer_lite as c, chainer_lite.functions as F
rng = np.random.default_rng(0)
inputs = x, W, gamma, head = [
    c.Variable(rng.standard_normal(shape, "f"))
    for shape in [(16, 8, 32, 32), (24, 8, 3, 3), (24,), (50, 24 * 32 * 32)]
]
def train():
    h = F.relu(F.batch_normalization(F.convolution_2d(x, W, pad=1), gamma, gamma))
    F.sum(F.linear(h, head)).backward()
    return hashlib.sha256(b"".join(v.grad.tobytes() for v in inputs)).hexdigest()
"""
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def run(code, **variables):
    inherited = {k: v for k, v in os.environ.items() if k not in threads._THREAD_VARIABLES}
    environment = inherited | {"CHAINER_USE_NUMBA": "auto"} | variables
    command = [sys.executable, "-c", TRAINING + code]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores and their affinity")
def test_threads_follow_the_environment_and_the_affinity_and_change_no_bit():
    report = "print(train(), threading.active_count())"
    digest, count = run(report)
    assert int(count) == len(CORES)
    assert run(report, OMP_NUM_THREADS="1") == [digest, "1"]
    assert run(f"import os; os.sched_setaffinity(0, {CORES[:1]}); {report}") == [digest, "1"]
    more_than_cores = "c.kernels.cpu.threads.thread_count = lambda: 7; "
    assert run(more_than_cores + report) == [digest, "7"]


@pytest.mark.parametrize("name", ["NUMBA", "OMP", "OPENBLAS", "MKL"])
@pytest.mark.parametrize(
    ("text", "expected"), [("3", 3), ("2,4", 2), ("99", 8), ("0", 8), ("", 8), ("many", 8)]
)
def test_thread_variables(monkeypatch, name, text, expected):
    monkeypatch.setattr(os, "environ", {f"{name}_NUM_THREADS": text})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert threads.thread_count.__wrapped__() == expected


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
def test_idle_workers_go_to_sleep():
    code = """
train()
from chainer_lite.kernels.cpu.native.pool import _pool
while len(_pool().sleepers) < threading.active_count() - 1:
    time.sleep(0.01)
print(len(_pool().sleepers))
"""
    assert run(code) == [str(len(CORES) - 1)]


def test_kernels_run_while_python_exits():
    assert run("import atexit; atexit.register(lambda: print(train())); train()") == run(
        "train(); print(train())"
    )
