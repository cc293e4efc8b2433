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
inputs = x, W, gamma, head, mixer = [
    c.Variable(rng.standard_normal(shape, "f"))
    for shape in [(16, 40, 22, 22), (40, 40, 3, 3), (40,), (50, 40 * 10 * 10), (40, 40)]
]
def train():
    h = F.relu(F.batch_normalization(F.convolution_2d(x, W, pad=1), gamma, gamma))
    h = F.convolution_2d(F.convolution_2d(h, W, stride=2), W[:, :1], pad=1, groups=40)
    rows = F.tanh(F.linear(h.reshape(-1, 40), mixer))
    F.sum(F.linear(rows.reshape(16, -1), head)).backward()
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
    assert int(count) == threads.allowed_cores()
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
    monkeypatch.setattr(threads, "cpu_quotas", dict)
    assert threads.thread_count.__wrapped__() == expected


@pytest.mark.skipif(threads.allowed_cores() < 2, reason="needs two cores")
def test_idle_workers_go_to_sleep_and_wake_up_again():
    code = """
from chainer_lite.kernels.cpu.native.pool import pool
from chainer_lite.kernels.cpu.native.work_stealing import sleeper_count
for _ in range(3):
    train()
    while sleeper_count(pool().counters) < threading.active_count() - 1:
        time.sleep(0.01)
print(sleeper_count(pool().counters))
"""
    assert run(code) == [str(threads.allowed_cores() - 1)]


def test_kernels_run_while_python_exits():
    assert run("import atexit; atexit.register(lambda: print(train())); train()") == run(
        "train(); print(train())"
    )
