import contextlib
import copy
import io
import threading
import types
from unittest import mock

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import function_hooks, link_hooks
from chainer_lite import functions as F
from chainer_lite.backends.cupy_loader import why_no_gpu
from chainer_lite.reporting import profiling
from tests.helpers import f32


@pytest.fixture
def clock(monkeypatch):
    """Time passes only by `clock.wait(seconds)`."""
    waits = []
    fake = types.SimpleNamespace(perf_counter=lambda: sum(waits), wait=waits.append)
    monkeypatch.setattr(profiling, "time", fake)
    return fake


def op(name, forward=lambda: None, backward=lambda: None):
    """The identity, which also calls these functions."""
    methods = {
        "forward": lambda self, inputs: (forward(), inputs)[1],
        "backward": lambda self, indexes, gys: (backward(), gys)[1],
    }
    node_class = type(name, (ch.FunctionNode,), methods)
    return lambda x: node_class().apply((x,))[0]


def report_of(hook, *unit):
    out = io.StringIO()
    hook.print_report(*unit, file=out)
    return out.getvalue().splitlines()


def test_print_hook(xp):
    out = mock.Mock(wraps=io.StringIO())
    with function_hooks.PrintHook(end="|", file=out):
        y = op("Same")(ch.Variable(xp.asarray(f32(1, 3))))
        y.grad = xp.asarray(f32(5, 5))
        y.backward()
    parts = out.getvalue().split("|")
    assert parts[:2] == parts[3:5] == ["function\tSame", "input data"]
    assert "shape: (2,)\n- dtype: float32\n- statistics: mean=2.00000000, std=1.000" in parts[2]
    assert parts[5:7] == ["(removed)", "output gradient"]
    assert "mean=5.00000000, std=0.000" in parts[7]
    assert out.flush.call_count == 2
    with function_hooks.PrintHook(file=out, flush=False):
        op("Same")(y)
    assert out.flush.call_count == 2


def test_a_nested_op_is_listed_but_counted_once(clock):
    inner = op("Inner", lambda: clock.wait(1 / 512))
    outer = op("Outer", lambda: clock.wait(2), lambda: (clock.wait(1), inner(f32(1))))
    with function_hooks.TimerHook() as hook:
        y = outer(ch.Variable(f32(1)))
        clock.wait(100)
        y.backward()
    assert hook.call_history == [("Outer", 2), ("Inner", 1 / 512), ("Outer", 1 + 1 / 512)]
    assert hook.total_time() == 3 + 1 / 512
    assert hook.summary()["Outer"] == {"elapsed_time": 3 + 1 / 512, "occurrence": 2}
    assert report_of(hook) == [
        "FunctionName  ElapsedTime  Occurrence",
        "       Outer      3.00sec           2",
        "       Inner      0.00sec           1",
    ]
    for unit, times in (("auto_foreach", ["3.00sec", "1.95ms"]), ("ms", ["3001.95ms", "1.95ms"])):
        assert [row.split()[1] for row in report_of(hook, unit)[1:]] == times


def test_an_empty_report_and_an_unknown_unit():
    assert report_of(link_hooks.TimerHook()) == ["LinkName  ElapsedTime  Occurrence"]
    with pytest.raises(KeyError, match="no unit 'min', only sec, ms"):
        report_of(function_hooks.TimerHook(), "min")


def fail_quietly(x):
    with contextlib.suppress(ZeroDivisionError):
        op("Failing", lambda: 1 / 0)(x)


def test_an_op_that_raises_does_not_confuse_the_timer(clock):
    with function_hooks.TimerHook() as hook:
        fail_quietly(f32(1))
        op("Outer", lambda: (clock.wait(2), fail_quietly(f32(1)), clock.wait(1)))(f32(1))
    assert (hook.call_history, hook.total_time()) == ([("Outer", 3)], 3)


def test_timing_a_link_that_calls_itself(clock):
    class Countdown(ch.Link):
        def forward(self, n):
            clock.wait(1 / n)
            with contextlib.suppress(ZeroDivisionError):
                self(n - 1)

    link = Countdown().add_hook(hook := link_hooks.TimerHook())
    link(2)
    with pytest.raises(ZeroDivisionError):
        link(0)
    copy.deepcopy(link)(1)
    link(1)
    assert hook.call_history == [("Countdown", 1), ("Countdown", 1.5), ("Countdown", 1)]
    assert hook.total_time() == 2.5


def test_overlapping_calls_in_two_threads(clock):
    class Waiting(ch.Link):
        def forward(self, work):
            work()

    link = Waiting().add_hook(hook := link_hooks.TimerHook())
    began, may_end = threading.Event(), threading.Event()
    thread = threading.Thread(target=link, args=[lambda: (began.set(), may_end.wait(10))])
    link(lambda: (clock.wait(1), thread.start(), began.wait(10), clock.wait(2)))
    clock.wait(4)
    may_end.set()
    thread.join()
    assert (hook.call_history, hook.total_time()) == ([("Waiting", 3), ("Waiting", 6)], 9)


@pytest.mark.gpu
@pytest.mark.parametrize("hooks", [function_hooks, link_hooks])
def test_timers_wait_for_the_gpu(hooks, host_gpu):
    if host_gpu is None:
        pytest.skip("only the emulated GPU counts the waits")
    x = ch.cuda.to_gpu(f32(1))
    before = host_gpu.synchronizations
    with hooks.TimerHook():
        ch.Sequential(F.identity)(x)
    assert host_gpu.synchronizations - before == 2


@pytest.mark.parametrize("name", ["CUDAProfileHook", "CupyMemoryProfileHook"])
def test_the_cuda_hooks_say_that_they_need_a_gpu(name):
    if why_no_gpu() is None:
        pytest.skip("there is a GPU")
    with pytest.raises(RuntimeError, match="A GPU was asked for"):
        getattr(function_hooks, name)()


@pytest.mark.gpu
def test_nvtx_ranges_are_balanced(monkeypatch):
    cuda = ch.cuda.cupy.cuda
    monkeypatch.setattr(cuda, "nvtx", nvtx := mock.Mock(wraps=cuda.nvtx))
    with function_hooks.CUDAProfileHook():
        op("Same")(ch.Variable(ch.cuda.to_gpu(f32(1)))).backward()
        fail_quietly(f32(1))
    names = ["Same.forward", "Same.backward", "Failing.forward"]
    pairs = [(mock.call.RangePush(name), mock.call.RangePop()) for name in names]
    assert nvtx.method_calls == [call for pair in pairs for call in pair]


@pytest.mark.gpu
def test_memory_profile():
    cupy = ch.cuda.cupy
    inner = op("Inner", lambda: cupy.empty(2048, np.uint8))  # freed at once, and so reused
    outer = op("Outer", lambda: (inner(f32(1)), inner(f32(1)), cupy.empty(2**20, np.uint8)))
    empty_pool = cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc)
    with empty_pool, function_hooks.CupyMemoryProfileHook() as hook:
        outer(f32(1))
        cupy.empty(4096)
        fail_quietly(f32(1))
    used, acquired = 2**20 + 4096, 2**20 + 2048
    assert hook.call_history == [
        ("Inner", 2048, 2048),
        ("Inner", 2048, 0),
        ("Outer", used, acquired),
    ]
    assert (hook.total_used_bytes(), hook.total_acquired_bytes()) == (used, acquired)
    assert report_of(hook, "auto_foreach") == [
        "FunctionName  UsedBytes  AcquiredBytes  Occurrence",
        "       Inner     4.00KB         2.00KB           2",
        "       Outer     1.00MB         1.00MB           1",
    ]
    assert not cupy.cuda.memory_hook.get_memory_hooks()
