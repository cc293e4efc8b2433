"""The checks of benchmarks/gpu_check.py, and the loops under formulas and sums."""

import pathlib
import re

import gpu_cases
import gpu_huge
import numpy as np
import pytest

import chainer_lite
from chainer_lite import cuda
from chainer_lite import functions as F
from chainer_lite.kernels.cuda import code, summing
from chainer_lite.kernels.elementwise.formula import formula
from tests.helpers import assert_close, host, needs_bfloat16

pytestmark = pytest.mark.gpu


@needs_bfloat16
@pytest.mark.usefixtures("_both_orders")
@pytest.mark.parametrize("name", gpu_cases.CHECKS)
def test_against_numpy(name):
    check, dtypes = gpu_cases.CHECKS[name]
    for dtype in dtypes:
        check(dtype, 1)


def test_the_checks_launch_every_hand_written_kernel(log):
    """A name is that of a CUDA function, or the last string in the call that builds a kernel."""
    names = set()
    for path in pathlib.Path(chainer_lite.__file__).parent.rglob("*.[cp][uy]"):
        text = path.read_text()
        names.update(re.findall(r"__global__ void (\w+)\(", text))
        built = r'(?:cuda\.elementwise|cuda\.reduce|\bCode|_launch)\(.*?"([a-z]\w\w+)"[,)\n]'
        names.update(re.findall(built, text, re.DOTALL))
    assert {"unfold", "take_rows", "roi_scatter", "euclidean_norm", "follow"} <= names
    for check, dtypes in gpu_cases.CHECKS.values():
        check("float16" if "float16" in dtypes else "float32", 1)
    launched = "\n".join(set(log.launches))
    assert [name for name in names if not re.search(f"(?m)(^|_){name}$", launched)] == []


@pytest.mark.parametrize("name", gpu_huge.CHECKS)
def test_over_two_billion_elements(name, host_gpu):
    if host_gpu:
        host_gpu.last_blocks = 8
    try:
        gpu_huge.check(gpu_huge.CHECKS[name])
    finally:
        cuda.cupy.get_default_memory_pool().free_all_blocks()


@formula
def _pair(x, y, *, shift):
    return x * y + shift, x - y


def in_some_layout(rng, shape):
    """The same values on both devices, with permuted, reversed or gapped axes, at any alignment."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 2, -1], len(shape))
    order = order if rng.random() < 0.5 else np.arange(len(shape))
    stored, offset = [shape[axis] * abs(steps[axis]) for axis in order], rng.integers(2)
    flat = rng.normal(size=np.prod(stored) + offset)
    index = tuple(slice(None, None, step) for step in steps)
    views = [one[offset:].reshape(stored) for one in (flat, cuda.to_gpu(flat))]
    return [view.transpose(np.argsort(order).tolist())[index] for view in views]


@pytest.mark.usefixtures("_both_orders")
@pytest.mark.parametrize("seed", range(16))
def test_any_layout(seed, monkeypatch):
    monkeypatch.setattr(code, "MIN_ELEMENTS_TO_PACK", 0)
    rng = np.random.default_rng(seed)
    shape = [int(rng.choice(lengths)) for lengths in ([1, 3, 70], [2, 5], [1, 4, 12, 260])]
    x, x_on_gpu = in_some_layout(rng, shape)
    y, y_on_gpu = in_some_layout(rng, [length if rng.random() < 0.6 else 1 for length in shape])
    axes = tuple(axis for axis in range(3) if rng.random() < 0.6)
    expected, operands = (x * y + 2, x - y), ((x_on_gpu, y_on_gpu), (2,))
    for got, total, want in zip(
        _pair.evaluate(*operands), _pair.total(*operands, axes), expected, strict=True
    ):
        assert_close(got, want, atol=1e-12)
        assert_close(total, want.sum(axes, keepdims=True), atol=1e-10)
    for got, statistic in zip(summing.moments(x_on_gpu, axes), (np.mean, np.var), strict=True):
        assert_close(got, statistic(x, axes, keepdims=True), atol=1e-12)


def test_a_long_sum_fills_the_device_and_does_not_depend_on_the_order_of_blocks(log):
    x = np.random.default_rng(0).normal(size=1 << 19).astype("f")
    on_gpu, totals = cuda.to_gpu(x), []
    for log.reverse_threads in (False, True, False):
        totals.append(float(F.sum(on_gpu)))
    assert len(set(totals)) == 1
    assert_close(np.array(totals[0]), x.sum(dtype=float), atol=1e-3)
    assert summing._plan(summing._SAME, code.specs_of([on_gpu]), (0,), x.dtype).parts == 64


@pytest.mark.parametrize("first", [1e4, 0, 1e6])
def test_statistics_survive_an_offset_and_an_outlier(first):
    x = (1e4 + np.random.default_rng(0).normal(size=50_000) / 100).astype("f")
    x[0] = first
    mean, variance = summing.moments(cuda.to_gpu(x), (0,))
    assert abs(host(mean)[0] - x.mean(dtype=float)) <= 1e-3 * max(x.std(dtype=float), 1)
    assert_close(variance, [x.var(dtype=float)], rtol=1e-4)


def test_an_array_from_elsewhere_never_reaches_a_kernel():
    with pytest.raises(ValueError, match="an array is on the CPU"):
        _pair.evaluate((cuda.cupy.ones(1), np.ones(1)), (0,))


def test_dropout_follows_cupys_seed_in_one_launch(log):
    def masks(seed):
        cuda.cupy.random.seed(seed)
        return [host(F.dropout(x)).tobytes() for _ in range(3)]

    x = cuda.cupy.ones(100, "f")
    log.reset()
    assert masks(0) == masks(0)
    assert len({*masks(0), *masks(1), *masks(2)}) == 9
    assert log.launches == ["dropout"] * 15
