"""Timing rival processes that take turns, because a machine's speed drifts.

Each contestant trains for a short burst in its turn, and reports its median step. A ratio is the
median over the turns, against the last contestant.
"""

import importlib
import json
import os
import pathlib
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np

TURNS = 7
CHECKED_STEPS = 4
BURST_SECONDS = 0.3
SETTLE_SECONDS = 0.15  # lets the last contestant's thread pools stop spinning


class Contestant(NamedTuple):
    """`module.build(**options)` returns `step(i)` and `check(what a step returned) -> numbers`."""

    module: str
    options: dict
    python: str = sys.executable
    environment: dict | None = None
    launcher: tuple = ()  # such as mpiexec


class Result(NamedTuple):
    milliseconds: float
    ratio: float
    mebibytes: float  # the peak of the process
    warm_up_seconds: float  # building the model and its first steps
    agrees: bool  # with the last contestant, in those steps
    cores: float  # processor time over wall time
    bursts: list  # the milliseconds of each turn

    def relative_to(self, other):
        """The ratio against another contestant than the last."""
        return np.median(np.divide(self.bursts, other.bursts))


class _Process:
    def __init__(self, contestant):
        module, options, python, environment, launcher = contestant
        self._process = subprocess.Popen(
            [*launcher, python, __file__, module, json.dumps(options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | (environment or {}),
        )
        self.checks, self.warm_up_seconds = self._answer()
        self.milliseconds, self.cores, self.mebibytes = [], [], 0

    def _answer(self):
        line = self._process.stdout.readline()
        return json.loads(line or sys.exit(f"{' '.join(self._process.args)} failed"))

    def take_turn(self):
        time.sleep(SETTLE_SECONDS)
        print(file=self._process.stdin, flush=True)
        milliseconds, cores, self.mebibytes = self._answer()
        self.milliseconds.append(milliseconds)
        self.cores.append(cores)

    def close(self):
        self._process.communicate()


def compare(contestants, turns=TURNS, rtol=2e-3):
    processes = list(map(_Process, contestants))
    for process in processes * turns:
        process.take_turn()
    for process in processes:
        process.close()
    last = processes[-1]
    return [
        Result(
            np.median(process.milliseconds),
            np.median(np.divide(process.milliseconds, last.milliseconds)),
            process.mebibytes,
            process.warm_up_seconds,
            np.allclose(process.checks, last.checks, rtol=rtol),
            np.median(process.cores),
            process.milliseconds,
        )
        for process in processes
    ]


def peak_mebibytes():
    # `ru_maxrss` would be at least the parent's peak.
    status = pathlib.Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def _serve(module, options):
    build = importlib.import_module(module).build
    start = time.perf_counter()
    step, check = build(**options)
    checks = [check(step(i)) for i in range(CHECKED_STEPS)]
    print(json.dumps([checks, time.perf_counter() - start]), flush=True)
    done = CHECKED_STEPS
    for _ in sys.stdin:
        times, began, busy_before = [], time.perf_counter(), time.process_time()
        while not times or time.perf_counter() < began + BURST_SECONDS:
            start = time.perf_counter()
            step(done)
            times.append(time.perf_counter() - start)
            done += 1
        cores = (time.process_time() - busy_before) / (time.perf_counter() - began)
        print(json.dumps([np.median(times) * 1e3, cores, peak_mebibytes()]), flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1], json.loads(sys.argv[2]))
