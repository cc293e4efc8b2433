import tracemalloc

import numpy as np
import pytest
from scipy import optimize

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import hessian, jacobian
from chainer_lite.transforms import jacobians
from tests.helpers import assert_close


class Counts(ch.FunctionHook):
    ops = 0

    def forward_preprocess(self, function, in_data):
        self.ops += 1


@pytest.mark.parametrize("shape", [(2000, 3), (3, 2000)])
def test_the_work_follows_the_shorter_side(shape):
    matrix, x = np.random.rand(*shape), np.random.rand(shape[1]) / shape[1]
    with Counts() as counts:
        actual = jacobian(lambda x: np.sin(matrix @ x))(x)
    assert_close(actual, np.cos(matrix @ x)[:, None] * matrix, 1e-12)
    assert counts.ops < 40


@pytest.mark.parametrize("budget", [1, 3000, 1 << 20])
@pytest.mark.parametrize("rows", [2, 9])
def test_chunks_change_nothing(budget, rows, monkeypatch, xp):
    monkeypatch.setattr(jacobians, "CHUNK_BYTES", budget)
    matrix, x, calls = np.random.rand(rows, 5), np.random.rand(5), []

    def f(x, scale):
        calls.append(x)
        return {"y": np.exp(xp.asarray(matrix) @ x) * scale.astype(x.dtype), "count": F.argmax(x)}

    blocks = jacobian(f, (0, 1))(xp.asarray(x), xp.asarray(np.float32(2)))
    assert len(calls) == 1
    assert_close(blocks["y"][0], 2 * np.exp(matrix @ x)[:, None] * matrix, 1e-12)
    assert_close(blocks["y"][1], np.exp(matrix @ x))
    assert [block.dtype for block in blocks["y"]] == ["float64", "float32"]
    assert_close(blocks["count"][0], np.zeros(5))


def test_every_chunk_has_the_same_noise(monkeypatch):
    monkeypatch.setattr(jacobians, "CHUNK_BYTES", 4000)
    kept = []

    def f(x):
        kept.append(F.dropout(F.tile(x, 2)))
        return kept[0]

    actual = jacobian(f)(np.ones(20))
    assert_close(actual, kept[0].array[:, None] * np.tile(np.eye(20), (2, 1)))


@pytest.mark.parametrize("outputs", [100, 300])
def test_memory_stays_within_the_bound(outputs, monkeypatch):
    monkeypatch.setattr(jacobians, "CHUNK_BYTES", 8 << 20)
    scales = np.random.rand(outputs)

    def f(x):
        return np.sum(np.sin(scales[:, None] * x) ** 2, 1)

    tracemalloc.start()
    with ch.using_config("use_numba", "never"):
        result = jacobian(f)(np.ones(200))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (8 << 20) + 6 * result.nbytes  # the graph and the result count too


def test_a_large_hessian():
    x = np.random.rand(300)
    actual = hessian(lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))(x)
    assert_close(actual, optimize.rosen_hess(x), 1e-10)


class Clipped(ch.Function):
    """Its `backward` is not linear, and returns the same buffer each time."""

    def forward(self, inputs):
        self.buffer = np.empty_like(inputs[0])
        return (inputs[0].copy(),)

    def backward(self, inputs, gys):
        return (np.clip(gys[0], -1, 1, out=self.buffer),)


@pytest.mark.parametrize("budget", [1, 1 << 20])
@pytest.mark.parametrize("rows", [2, 5])
def test_a_users_backward_decides_each_row(rows, budget, monkeypatch):
    monkeypatch.setattr(jacobians, "CHUNK_BYTES", budget)
    matrix = np.random.uniform(-3, 3, (rows, 3))
    assert_close(jacobian(lambda x: matrix @ Clipped()(x))(np.ones(3)), matrix.clip(-1, 1))
