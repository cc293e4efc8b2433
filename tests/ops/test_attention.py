"""Attention across many blocks, with dropout, on extreme scores, and in little memory."""

import subprocess
import sys

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, gradient_check
from chainer_lite import functions as F
from chainer_lite.functions.attention import dot_product
from chainer_lite.kernels.attention import blocks
from tests.helpers import assert_close, f32, host
from tests.ops.memory import peak_memory
from tests.ops.running import evaluate
from tests.ops.samples import attention as table
from tests.ops.table import Sample
from tests.tape import recording

attention = F.scaled_dot_product_attention
SAMPLES = [row for row in table.ROWS if isinstance(row, Sample) and row.name == table.NAME]


@pytest.fixture(params=[1, 21, 50], ids="{}_scores".format)
def _tiny_blocks(request, monkeypatch):
    """Blocks of a few queries, heads or examples. The smallest are computed again in backward."""
    monkeypatch.setattr(blocks, "SCORES_ON_CPU", request.param)
    monkeypatch.setattr(blocks, "SCORES_ON_GPU", request.param)
    monkeypatch.setattr(blocks, "MIN_QUERIES", 2)
    if request.param < 50:
        monkeypatch.setattr(dot_product, "MAX_KEYS_TO_KEEP_WEIGHTS", 0)


def random_inputs(xp, *shape):
    return [xp.asarray(np.random.uniform(-1, 1, shape).astype("f")) for _ in "qkv"]


@pytest.mark.usefixtures("_tiny_blocks")
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.case)
def test_blocks_change_nothing(sample, xp):
    arrays = sample.arrays("float32")
    (y,), gradients = evaluate(chainer_lite, sample, list(map(xp.asarray, arrays)), order=1)
    assert_close(y, sample.reference(*arrays), atol=1e-6)
    without_blocks = evaluate(chainer_lite, sample, arrays, order=2)[1]
    for actual, expected in zip(gradients, without_blocks, strict=True):
        assert_close(actual, expected, atol=1e-6)


def test_long_rows_match_the_formula():
    q, k, v = (Variable(x.astype("d")) for x in random_inputs(np, 1, 2, 700, 4))
    future = np.triu(np.full((700, 700), -np.inf), 1)
    direct = F.softmax(F.matmul(q, k, transb=True) / 2 + future, 3) @ v
    results = [
        [y, *chainer_lite.grad([F.sum(F.sin(y))], [q, k, v])]
        for y in (attention(q, k, v, is_causal=True), direct)
    ]
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, atol=1e-12, rtol=0)


def test_dropout_drops_weights_and_scales_the_rest(xp, monkeypatch):
    monkeypatch.setattr(blocks, "SCORES_ON_CPU", 1)
    monkeypatch.setattr(blocks, "SCORES_ON_GPU", 1)
    q, identity = xp.zeros((2, 1, 64, 4), "f"), xp.eye(64, dtype="f")[None, None]
    first, second = (host(attention(q, q, identity, dropout_ratio=0.75)) for _ in range(2))
    assert set(first.ravel()) == {0, 4 / 64}
    for one, other in [(first, second), (first[0], first[1]), (first[:, :, 1:], first[:, :, :-1])]:
        assert abs((one > 0).mean() - 1 / 4) < 0.03
        assert abs((one * other > 0).mean() - 1 / 16) < 0.02
    with chainer_lite.using_config("train", False):
        assert (host(attention(q, q, identity, dropout_ratio=0.75)) == 1 / 64).all()


def dropped(q, k, v, *mask):
    chainer_lite.backend.get_array_module(q).random.seed(3)
    return attention(q, k, v, *mask, is_causal=True, dropout_ratio=0.4)


@pytest.mark.usefixtures("_tiny_blocks")
def test_dropout_by_finite_differences():
    *inputs, gy = [np.random.uniform(-1, 1, (2, 2, 4, 4)) for _ in range(5)]
    gradient_check.check_backward(dropped, inputs, gy, atol=1e-7, rtol=1e-6)
    gradient_check.check_double_backward(dropped, inputs, gy, inputs, atol=1e-7, rtol=1e-6)


@pytest.mark.usefixtures("_tiny_blocks")
@pytest.mark.parametrize("double", [False, True])
def test_backward_drops_what_forward_dropped(double, xp, host_gpu):
    q, k, v = map(Variable, random_inputs(xp, 2, 2, 5, 4))
    y = dropped(q, k, v)
    (gv,) = chainer_lite.grad([F.sum(y * y)], [v], enable_double_backprop=double)
    assert not host_gpu or (host_gpu.copies_to_host, host_gpu.synchronizations) == (0, 0)
    assert_close(F.sum(gv * v), 2 * F.sum(y * y))  # y is linear in v


def test_a_replay_drops_afresh():
    inputs = random_inputs(np, 1, 2, 5, 4)
    with recording(inputs) as tape:
        recorded = dropped(*inputs).array
    np.random.seed(4)
    (replayed,) = tape.replay(inputs, [recorded])
    np.random.seed(4)
    assert_close(replayed, attention(*inputs, is_causal=True, dropout_ratio=0.4), 0)
    assert not np.array_equal(replayed, recorded)


@pytest.mark.parametrize(
    ("keys", "mask", "expected"),
    [
        ([3e38, -3e38, 0], None, 1),
        ([0, 0, 0], f32(np.inf, 0, np.inf), 2.5),
        ([0, 0, 0], np.array([np.finfo("d").min, 0, 0]), 3),
        ([np.nan, 0, 0], np.array([False, True, True]), 3),
        ([0, 0, 0], f32(-np.inf, -np.inf, -np.inf), 0),
    ],
)
def test_extreme_scores(keys, mask, expected, xp):
    q, k, v = (Variable(xp.array(x, "f").reshape(1, 1, -1, 1)) for x in ([1], keys, [1, 2, 4]))
    y = attention(q, k, v, None if mask is None else xp.asarray(mask))
    y.backward()
    assert y.item() == expected
    assert np.isfinite(host(k.grad)).all()
    assert host(v.grad).sum() == (expected != 0)


def test_a_nan_score_is_not_hidden(xp):
    x = xp.array([1, np.nan], "f").reshape(1, 1, 2, 1)
    assert np.isnan(host(attention(x, x, xp.ones_like(x)))).all()


def test_float16_scores_do_not_overflow(xp):
    x = xp.array([300, 400], "e").reshape(1, 1, 2, 1)
    assert host(attention(x, x, x)).ravel().tolist() == [400, 400]


def test_memory_is_linear_with_dropout_and_a_learned_mask():
    def peak(length):
        inputs = [*random_inputs(np, 1, 1, length, 16), np.zeros(length, "f")]
        return peak_memory(
            lambda: F.sum(attention(*map(Variable, inputs), dropout_ratio=0.1)).backward()
        )

    assert peak(4096) < min(2 * peak(2048), 4096 * 4096)  # a byte for each score would be too much


LONG_RUN = """
import numpy as np
from chainer_lite import Variable, functions as F
q, k, v = (Variable(np.random.randn(1, 4, 8192, 64).astype("f")) for _ in "qkv")
F.sum(F.scaled_dot_product_attention(q, k, v, is_causal=True)).backward()
assert all(np.isfinite(x.grad).all() and x.grad.any() for x in (q, k, v))
np.testing.assert_allclose(v.grad.sum(2, "d"), 8192, 1e-5)  # each query's weights sum to 1
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


# getrusage would not do: a child's peak there starts from its parent's.
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_8192_causal_tokens_take_under_400_mb():
    result = subprocess.run([sys.executable, "-c", LONG_RUN], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) * 1024 < 400e6


def test_vmap_keeps_memory_linear_in_the_length():
    q, length = np.random.rand(2, 1, 1, 2048, 4).astype("f"), 2048
    attend = chainer_lite.vmap(lambda q: F.scaled_dot_product_attention(q, q, q, is_causal=True))
    with chainer_lite.using_config("use_numba", "never"):
        assert peak_memory(lambda: attend(q)) < length * length * 4 / 2


def test_jacobian_counts_the_scores_in_its_chunks():
    """One tangent of the scores takes 128 KiB, so all 512 at once would take 64 MiB each time."""
    x = np.random.rand(1, 1, 128, 4)
    jacobian = chainer_lite.jacobian(lambda x: F.scaled_dot_product_attention(x, x, x))
    with chainer_lite.using_config("use_numba", "never"):
        assert peak_memory(lambda: jacobian(x)) < 48 << 20


@pytest.mark.parametrize("use_numba", ["auto", "never"])
def test_grouped_heads_are_not_copied(use_numba):
    q, k = np.ones((1, 32, 1, 64), "f"), np.ones((1, 2, 4096, 64), "f")
    with chainer_lite.using_config("use_numba", use_numba):
        attention(q, k, k)
        assert peak_memory(lambda: attention(q, k, k)) < k.nbytes
