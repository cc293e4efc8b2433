"""Random programs with views, writes and aliases, against NumPy and its finite differences."""

import numpy as np
import pytest

import chainer_lite
import chainer_lite.numpy
from chainer_lite import grad, hessian, hvp, jvp, value_and_grad, vmap
from chainer_lite.autograd.traced import storage
from tests.traced.programs import random_program

N = 60


@pytest.fixture(params=["copied", "logged"])
def _writes(request, monkeypatch):
    """These arrays are too small for a log of writes, unless its thresholds are lowered."""
    if request.param == "logged":
        monkeypatch.setattr(storage.Storage, "is_small", lambda self, count: count < 12)
        monkeypatch.setattr(storage, "_WRITES_BEFORE_A_LOG", 1)
        monkeypatch.setattr(storage, "_ELEMENTS_PER_OP", 4)


pytestmark = pytest.mark.usefixtures("_writes")


def functions_of(seed):
    """The program on our NumPy, on the real one, and its argument."""
    source, x = random_program(seed)
    print(source)
    ours, real = {"np": chainer_lite.numpy, "__name__": "program"}, {"np": np}
    exec(source, ours)
    exec(source, real)

    def reference(point):
        argument = np.empty_like(x)
        argument[...] = point
        return real["f"](argument)

    return ours["f"], reference, x


def close(expected, tolerance):
    return pytest.approx(expected, rel=tolerance, abs=tolerance)


@pytest.mark.parametrize("seed", range(N))
def test_value_and_two_derivatives(seed):
    f, reference, x = functions_of(seed)
    u, v = np.random.default_rng(seed).uniform(-1, 1, (2, *x.shape))
    before = x.copy()
    value, gradient = value_and_grad(f)(x)
    np.testing.assert_array_equal(x, before)
    assert value == close(reference(x), 1e-12)

    slope = (reference(x + 1e-6 * u) - reference(x - 1e-6 * u)) / 2e-6
    assert np.sum(gradient * u) == close(slope, 1e-6)
    assert jvp(f, (x,), (u,))[1] == close(slope, 1e-6)

    corners = [reference(x + 3e-5 * (a * u + b * v)) * a * b for a in (1, -1) for b in (1, -1)]
    bend = sum(corners) / 6e-5**2
    assert np.sum(hvp(f, (x,), (u,)) * v) == close(bend, 1e-4)
    assert np.sum(jvp(grad(f), (x,), (u,))[1] * v) == close(bend, 1e-4)
    assert jvp(lambda x: jvp(f, (x,), (u,))[1], (x,), (v,))[1] == close(bend, 1e-4)
    if seed % 5 == 0:
        assert np.einsum("ij,ijkl,kl", u, hessian(f)(x), v) == close(bend, 1e-4)


@pytest.mark.parametrize("seed", range(0, N, 2))
def test_under_vmap(seed):
    f, reference, x = functions_of(seed)
    xs = np.stack([x, -x, x / 2])
    assert vmap(f)(xs) == close(list(map(reference, xs)), 1e-12)
    expected = np.stack(list(map(grad(f), xs)))
    assert vmap(grad(f))(xs) == close(expected, 1e-11)
    assert grad(lambda xs: vmap(f)(xs).sum())(xs) == close(expected, 1e-11)


@pytest.mark.parametrize("seed", range(0, N, 5))
def test_a_replay_follows_new_inputs(seed):
    f, reference, x = functions_of(seed)
    compiled = chainer_lite.compile(value_and_grad(f), strict=True)
    for factor in (1, 0.9, -1, 0.5):
        value, gradient = compiled(x * factor)
        assert value == close(reference(x * factor), 1e-12)
        assert gradient == close(grad(f)(x * factor), 1e-11)
