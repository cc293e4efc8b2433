"""The parts of a plan: symbolic views, the layout of scratch memory, and other processors."""

import gc
import itertools
import os
import platform
import subprocess
import sys
import tracemalloc
import types

import numpy as np
import pytest

from chainer_lite import functions as F
from chainer_lite import optimizers
from chainer_lite.kernels import registry
from chainer_lite.kernels.cpu.allocation import aligned
from chainer_lite.kernels.cpu.memrefs import Buffer, MemRef
from tests.helpers import link_of
from tests.kernels.layouts import scattered

planned = pytest.importorskip("chainer_lite.kernels.cpu.planned")

from chainer_lite.kernels.arrays import basic_on_numba  # noqa: E402
from chainer_lite.kernels.cpu import plans  # noqa: E402
from chainer_lite.kernels.cpu.scratch import Scratch  # noqa: E402
from chainer_lite.kernels.linalg import matmul_on_numba  # noqa: E402


def random_index(rng, shape):
    parts = [
        int(rng.integers(-n, n))
        if rng.integers(3) == 0
        else slice(*rng.choice([None, 0, -1], 1), None, rng.choice([None, 2, -1]))
        for n in shape
    ]
    start = rng.integers(len(parts) + 1)
    parts[start : start + rng.integers(3)] = [...]
    parts.insert(rng.integers(len(parts) + 1), None)
    return tuple(parts)


@pytest.mark.parametrize("seed", range(4))
def test_a_memref_is_indexed_and_reshaped_as_an_array_is(seed):
    rng = np.random.default_rng(seed)
    for _ in range(200):
        x = scattered(rng, rng.choice([1, 2, 3, 4, 6], rng.integers(1, 5)), "d")
        x = x.copy() if rng.integers(2) else x
        index, ref = random_index(rng, x.shape), MemRef.given(x.shape, x.strides, x.dtype)
        np.testing.assert_array_equal(
            planned.as_array(ref[index], x.ctypes.data), x[index], strict=True
        )
        shape = (rng.choice([n for n in range(1, 13) if x.size % n == 0]).item(), 1, -1)
        if (view := ref.reshaped(shape)) is None:
            assert not np.shares_memory(x.reshape(shape), x)
        else:
            np.testing.assert_array_equal(planned.as_array(view, x.ctypes.data), x.reshape(shape))


@pytest.mark.parametrize("seed", range(4))
def test_buffers_that_are_in_use_together_never_overlap(seed):
    rng = np.random.default_rng(seed)
    buffers = [Buffer(int(size)) for size in rng.integers(1, 5000, 200)]
    uses = [[buffers[i], *rng.choice(buffers[max(i - 9, 0) : i + 1], 2)] for i in range(200)]
    scratch = Scratch([types.SimpleNamespace(buffers=own, reusable=[]) for own in uses], ())
    last = {buffer: position for position, own in enumerate(uses) for buffer in own}
    peak = 0
    for position in range(200):
        alive = sorted(
            (scratch.offsets[x], x.size) for x in buffers[: position + 1] if last[x] >= position
        )
        assert all(
            a + size <= b for (a, size), (b, _) in itertools.pairwise([*alive, (scratch.size, 0)])
        )
        peak = max(peak, sum(size for _, size in alive))
    assert scratch.size < 1.6 * peak


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_copies_keep_every_bit_in_any_layout(dtype):
    rng = np.random.default_rng(0)
    for _ in range(30):
        shape = rng.choice([1, 3, 9, 16, 33, 70], rng.integers(1, 4))
        bits = rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[
            ..., 0
        ]
        x = bits.transpose(rng.permutation(len(shape)))[:: rng.choice([1, -1, 2])]
        assert basic_on_numba.copy.run((x,)).tobytes() == x.tobytes()


def test_every_declared_planner_exists():
    declared = [function for function, own in registry.KERNELS.items() if own.plan]
    assert len(declared) > 30
    assert all(callable(registry.planner_of(function)) for function in declared)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor's features")
def test_the_kernels_on_a_processor_with_narrow_vectors_and_no_masks():
    """Arm's NEON is like that. AVX2 is tested wherever it is the processor's best."""
    environment = os.environ | {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
    tests = os.path.join(os.path.dirname(__file__), "test_images.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests]
    chosen = ["-k", "odd_sizes or depthwise or many_blocks or pooling"]
    result = subprocess.run(command + chosen, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:]


def test_the_plans_for_many_lengths_hold_little_memory(compiled, request):
    x = np.ones((1, 1, 200_000), "f")
    F.max_pooling_1d(x, 2, 1)
    gc.disable()  # a plan that is dropped must go at once
    request.addfinalizer(gc.enable)
    tracemalloc.start()
    for length in range(100_000, 100_030):
        F.max_pooling_1d(x[..., :length], 2, 1)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 40 * 2**20  # all their tables would be 70 MiB, and 16 are for scratch


def test_an_optimizers_read_only_state_is_not_written_to(compiled):
    link = link_of(w=np.ones(100, "f"))
    optimizer = optimizers.MomentumSGD().setup(link)
    link.w.grad = np.ones(100, "f")
    optimizer.update()
    link.w.update_rule.state["v"] = state = np.frombuffer(bytes(400), "f")
    with pytest.raises(ValueError, match="read-only"):
        optimizer.update()
    assert not state.any()


@pytest.mark.parametrize("start", range(0, 16, 3))
def test_an_aligned_array_keeps_its_numbers_and_layout(start):
    x = np.arange(100, dtype="f")[start : start + 60].reshape(3, 4, 5).transpose(2, 0, 1)
    y = aligned(x)
    assert (y.ctypes.data % 64, y.strides) == (0, x.strides)
    np.testing.assert_array_equal(y, x, strict=True)


def test_a_small_product_is_shared_only_if_it_takes_the_result_of_a_shared_one():
    def matrix(rows, columns):
        return MemRef.given((rows, columns), (4 * columns, 4), np.dtype("f"))

    plan = plans.Plan()
    large = matmul_on_numba.product(plan, matrix(64, 4096), matrix(4096, 32))
    for a in (matrix(64, 32), large):
        matmul_on_numba.product(plan, a, matrix(32, 32))
    for launch in plan.launches:
        launch.tasks = 2  # whatever the number of cores
    assert plans.are_threaded(plan.launches) == [True, False, True]
