"""Workers: nothing hangs, nothing is left behind, and random numbers are reproducible."""

import contextlib
import multiprocessing
import os
import pathlib
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback

import numpy as np
import pytest

from chainer_lite.iterators import MultiprocessIterator, MultithreadIterator
from tests.data import sources

ROOT = pathlib.Path(__file__).parents[2]


def one_epoch(dataset, batch_size=2, n_processes=2, **options):
    return MultiprocessIterator(dataset, batch_size, False, False, n_processes, **options)


def read(dataset, **options):
    with one_epoch(dataset, **options) as it:
        return [example for batch in it for example in batch]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def is_running(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


needs_proc = pytest.mark.skipif(not is_running(os.getpid()), reason="needs /proc")


def test_random_numbers_depend_only_on_the_seed(start_method):
    def draws(seed, **options):
        np.random.seed(seed)
        with one_epoch(sources.Noisy(), **options) as it:
            examples = [example for batch in it for example in batch]
            it.reset()
            examples += next(it)[:2]
        return [number for _, *numbers in examples for number in numbers]

    first = draws(0)
    assert len(set(first)) == 18
    assert draws(0, n_processes=1, batch_size=3, n_prefetch=2) == first
    assert not set(draws(1, n_processes=1)) & set(first)


def test_each_epoch_draws_other_numbers():
    with MultiprocessIterator(sources.Noisy(), 21, shuffle=False, n_processes=2) as it:
        assert len(set(next(it))) == 21


def test_a_worker_can_draw_while_a_thread_of_the_parent_did():
    is_held, may_release = threading.Event(), threading.Event()

    def hold():
        with np.random.get_bit_generator().lock:
            is_held.set()
            may_release.wait()

    with one_epoch(sources.Noisy()) as it:
        threading.Thread(target=hold).start()
        is_held.wait()
        try:
            assert len(next(it)) == 2
        finally:
            may_release.set()


def test_large_examples_arrive_whole_and_writable():
    data = np.random.rand(4, 300_000)
    data.flags.writeable = False
    examples = read(data, shared_mem=10)
    assert np.array_equal(examples, data)
    assert all(example.flags.writeable for example in examples)


def test_it_reads_as_far_ahead_as_asked(start_method):
    counter = multiprocessing.Value("i")
    with one_epoch(sources.Counting(counter), batch_size=4, n_prefetch=3) as it:
        next(it)
        assert eventually(lambda: counter.value >= 16)
        time.sleep(0.05)
        assert counter.value == 16


def test_threads_read_ahead_and_end():
    counter, before = multiprocessing.Value("i"), set(threading.enumerate())
    with MultithreadIterator(sources.Counting(counter), 4, n_threads=3) as it:
        next(it)
        assert len(set(threading.enumerate()) - before) == 3
        assert eventually(lambda: counter.value == 8)
    assert eventually(lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize(("limit", "processes"), [(None, 1), (1, 4), (2, 2)])
def test_workers_are_replaced(limit, processes):
    assert len(set(read(sources.Pids(), n_processes=1, maxtasksperchild=limit))) == processes


def test_an_exception_brings_its_traceback_and_waits_for_nobody(start_method):
    with pytest.raises(KeyError, match="bad example") as caught:
        read(sources.Failing("key_error", stall=True))
    text = "".join(traceback.format_exception(caught.value))
    assert "in key_error" in text
    assert "example 5" in text


@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        ("odd_error", RuntimeError, "TwoPartError: bad example"),
        ("unpicklable", (AttributeError, pickle.PicklingError), "lambda"),
        ("exit", RuntimeError, r"exited with code 3, with the examples \[5\]"),
        ("kill", RuntimeError, "signal 9"),
        ("kill_leaving_a_child", RuntimeError, "signal 9"),
    ],
)
def test_a_failing_worker_is_an_error(how, error, message):
    with one_epoch(sources.Failing(how)) as it:
        assert [next(it), next(it)] == [[0, 1], [2, 3]]
        with pytest.raises(error, match=message):
            next(it)
        assert list(it) == [[6, 7]]


def test_a_worker_killed_from_outside_is_an_error(start_method):
    with MultiprocessIterator(sources.Pids(), 1, n_processes=1) as it:
        os.kill(next(it)[0], signal.SIGKILL)
        with pytest.raises(RuntimeError, match="signal 9"):
            [next(it), next(it)]  # the first may have been read already


def test_a_slow_batch_warns_once_and_arrives():
    with pytest.warns(MultiprocessIterator.TimeoutWarning) as caught:
        examples = read(sources.Failing("slow"), batch_size=8, dataset_timeout=0.1)
    assert examples == list(range(8))
    assert [warning.category for warning in caught].count(MultiprocessIterator.TimeoutWarning) == 1


@needs_proc
def test_workers_end_with_finalize_or_with_the_iterator():
    it = one_epoch(sources.Pids())
    pids = next(it)
    assert all(map(is_running, pids))
    it.finalize()
    assert not any(map(is_running, pids))
    pids = next(it)
    del it
    assert not any(map(is_running, pids))


@contextlib.contextmanager
def program(tmp_path, code):
    (tmp_path / "main.py").write_text(code)
    with subprocess.Popen(
        [sys.executable, tmp_path / "main.py"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


STUCK = """
import multiprocessing, signal
from chainer_lite.iterators import *
from tests.data.sources import Stuck
if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    multiprocessing.set_start_method({method!r})
    it = {iterator}
    next(it)
"""


@needs_proc
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("ending", ["ctrl-c", "kill"])
def test_no_worker_outlives_the_program(tmp_path, method, ending):
    code = STUCK.format(method=method, iterator="MultiprocessIterator(Stuck(), 2, n_processes=2)")
    with program(tmp_path, code) as process:
        workers = {int(process.stdout.readline()) for _ in range(2)}
        assert sum(map(is_running, workers - {process.pid})) == 2
        if ending == "kill":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGINT)  # a terminal signals the whole group
        process.wait(30)
        assert eventually(lambda: not any(map(is_running, workers)))
        assert process.stderr.read().count("KeyboardInterrupt") == (ending == "ctrl-c")


def test_ctrl_c_ends_a_program_whose_thread_is_stuck(tmp_path):
    code = STUCK.format(method="fork", iterator="MultithreadIterator(Stuck(), 2)")
    with program(tmp_path, code) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == -signal.SIGINT


def test_a_spawning_script_without_a_main_guard_fails(tmp_path):
    code = """
import multiprocessing, numpy
from chainer_lite.iterators import MultiprocessIterator
multiprocessing.set_start_method("spawn", force=True)
next(MultiprocessIterator(numpy.zeros(1_000_000), 2, n_processes=1))
"""
    with program(tmp_path, code) as process:
        _, errors = process.communicate(timeout=60)
    assert "__main__" in errors
    assert "A worker of MultiprocessIterator exited with code 1" in errors
