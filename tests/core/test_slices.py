"""The gradient of an array of which many small slices are used."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, gradient_check
from chainer_lite import functions as F
from chainer_lite.kernels.arrays import basic
from tests.compiling.twins import assert_same_as_eager
from tests.helpers import BFLOAT16, assert_close

SHAPE = (300, 8)
INDEXES = [0, 7, 0, -1, np.s_[3:9:2, 1], np.s_[[5, 5, 2]], np.s_[4, 4], np.s_[2:2], np.s_[None, 1]]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("double", [False, True])
def test_slices_mix_with_every_other_form_of_gradient(seed, double, device):
    rng, expected = np.random.default_rng(seed), np.zeros(SHAPE)
    leaf = Variable(device.send(np.ones(SHAPE, "f")))
    x, terms = leaf if seed % 2 else leaf * 1, []
    for kind in rng.permutation([*range(len(INDEXES)), *[-1, -2, -3] * (seed % 3)]):
        if kind == -1:
            y, index = x * 1, ...
        elif kind == -2:
            y, index = F.embed_id(device.send(np.array([1, 1])), x), [1, 1]
        elif kind == -3:
            y, index = F.linear(device.send(np.ones((1, 8), "f")), x), ...
        else:
            y, index = x[INDEXES[kind]], INDEXES[kind]
        terms.append(F.sum(y) * (weight := float(rng.integers(1, 9))))
        np.add.at(expected, index, weight)
    for _ in range(2):
        sum(terms).backward(enable_double_backprop=double)
    assert_close(leaf.grad, 2 * expected)


@pytest.mark.parametrize("double", [False, True])
def test_the_whole_array_is_filled_only_once_for_all_rows(double, monkeypatch):
    def counted(function):
        return lambda *arguments: calls.append(function) or function(*arguments)

    calls, x = [], Variable(np.ones((2000, 3), "f"))
    for name in ("scatter", "scatter_all"):
        monkeypatch.setattr(basic, name, counted(getattr(basic, name)))
    sum(F.sum(row) for row in x).backward(enable_double_backprop=double)
    assert_close(x.grad, np.ones((2000, 3)))
    assert len(calls) == 1


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
def test_16_bit_pieces_are_summed_in_float32(dtype):
    x = Variable(np.ones(SHAPE, dtype))
    terms = [F.sum(x), F.sum(x), *[F.sum(x[0]) * 2**-11 for _ in range(1024)], F.sum(x), F.sum(x)]
    chainer_lite.backward(terms, [np.ones((), dtype)] * len(terms))
    assert_close(x.grad[:2, 0], [4.5, 4])


def test_the_second_derivative():
    x, ggx = np.random.uniform(-1, 1, (2, *SHAPE))
    gradient_check.check_double_backward(
        lambda x: sum(F.sum(x[index] ** 3) for index in INDEXES), x, np.ones(()), ggx
    )


def test_in_a_replay():
    def scenario(wrap):
        x = chainer_lite.Parameter(np.random.normal(size=SHAPE))

        @wrap
        def step(rows):
            x.cleargrad()
            (F.sum(x[rows] ** 2) + F.sum(x[3]) + F.sum(x[3, 1:])).backward()

        for row in range(5):
            step(np.array([row, row, 9]))
            yield x.grad

    assert_same_as_eager(scenario)
