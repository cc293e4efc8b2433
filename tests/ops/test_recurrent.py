"""What the sample rows cannot say about recurrent cells and networks."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from chainer_lite.kernels.linalg import matmul
from chainer_lite.kernels.recurrent import sequence
from tests.helpers import assert_close, f32, host


def test_saturated_gates(device):
    """The first unit keeps its cell and shows it; the second replaces it and all but hides it."""
    c_prev = Variable(device.send(f32([0.5, 7])))
    x = Variable(device.send(f32([3, -1e4, np.inf, 1e4, -np.inf, 1e4, -np.inf, -40])))
    c, h = F.lstm(c_prev, x)
    assert_close(c, [[0.5, -1]])
    assert_close(h, [[np.tanh(0.5), np.tanh(-1) * np.exp(-40)]])
    gc_prev, gx = chainer_lite.grad([c], [c_prev, x])
    assert_close(gc_prev, [[1, 0]])
    assert_close(gx, np.zeros((1, 8)))


def test_an_lstm_step_is_one_node():
    c_prev, x = Variable(np.zeros((2, 1), "f")), Variable(np.zeros((2, 4), "f"))
    c, h = F.lstm(c_prev, x)
    assert c.creator is h.creator
    assert c.creator.inputs == (c_prev.node, x.node)


def passing_network(function, layers, directions, ratio, x):
    """ReLU layers in which each direction copies the first features of its input."""
    xp, units, count = chainer_lite.backends.get_array_module(x), x.shape[-1], layers * directions
    widths = [units] * directions + [units * directions] * (count - directions)
    ws = [[xp.eye(units, width, dtype="f"), xp.zeros((units, units), "f")] for width in widths]
    bs, hx = [[xp.zeros(units, "f")] * 2] * count, xp.zeros((count, x.shape[1], units), "f")
    return np.stack([host(y) for y in function(layers, ratio, hx, ws, bs, x, "relu")[1]])


def test_dropout_comes_between_layers_and_only_in_training(xp):
    x = xp.ones((2, 10, 50), "f")
    assert_close(passing_network(F.n_step_rnn, 1, 1, 0.2, x), x)
    ys = passing_network(F.n_step_rnn, 2, 1, 0.2, x)
    assert set(ys.ravel()) == {0, 1.25}
    assert_close(ys.mean(), 1, rtol=0.06)
    assert (ys[0] != ys[1]).any()
    with chainer_lite.using_config("train", False):
        assert_close(passing_network(F.n_step_rnn, 2, 1, 0.2, x), x)


def test_each_direction_has_its_own_dropout(xp):
    ys = passing_network(F.n_step_birnn, 2, 2, 0.5, xp.ones((2, 10, 50), "f"))
    assert (ys[..., :50] != ys[..., 50:]).any()


def test_only_the_lateral_products_repeat_at_each_step(monkeypatch):
    products = []

    def counted(a, b, bias=None):
        products.append(a.shape)
        return a @ b if bias is None else a @ b + bias

    monkeypatch.setattr(matmul, "product", counted)
    monkeypatch.setattr(sequence, "product", counted)
    steps, state = 7, np.zeros((1, 2, 3), "f")
    ws = [[Variable(np.ones((3, 3), "f")) for _ in range(8)]]
    xs = Variable(np.ones((steps, 2, 3), "f"))
    F.sum(F.n_step_lstm(1, 0, state, state, ws, [[state[0, 0]] * 8], xs)[0]).backward()
    # Besides one for each step in each pass: the input's, and the gradients of xs and both W.
    assert len(products) == 2 * steps + 4


def test_a_float16_state_is_carried_in_float32(device):
    one, zero = device.send((np.ones((1, 1), "e"), np.zeros(1, "e")))
    hx, xs = device.send((np.full((1, 1, 1), 2048, "e"), np.full((8, 1, 1), 0.5, "e")))
    hy, _ = F.n_step_rnn(1, 0, hx, [[one, one]], [[zero, zero]], xs, "relu")
    assert_close(hy, [[[2052]]])


def test_weights_are_converted_to_the_dtype_of_the_input():
    W, b = Variable(f32([2])), np.zeros(1)
    hy, _ = F.n_step_rnn(1, 0, np.zeros((1, 1, 1)), [[W, W]], [[b, b]], [np.ones((1, 1))], "relu")
    hy.backward()
    assert (hy.dtype, hy.item(), W.grad.dtype, W.grad.item()) == (np.float64, 2, np.float32, 1)


@pytest.mark.parametrize("name", ["NStepLSTM", "NStepBiGRU", "NStepRNNTanh"])
def test_float64_data_is_refused_by_float32_links_as_by_linear(name):
    link = getattr(chainer_lite.links, name)(1, 3, 2, 0)
    states = [None] * (2 if "LSTM" in name else 1)
    with pytest.raises(TypeError, match=r"xs is float64 but .* xs\.astype\('float32'\)"):
        link(*states, [np.ones((2, 3))])
    assert link(*states, [np.ones((2, 3), "e")])[0].dtype == np.float16


@pytest.mark.parametrize("double", [False, True])
def test_the_backward_pass_can_be_repeated(double):
    state = np.random.uniform(size=(1, 2, 2))
    W, xs = Variable(np.random.uniform(size=(2, 2))), np.random.uniform(size=(3, 2, 2))
    hy, cy, _ = F.n_step_lstm(1, 0, state, state, [[W] * 8], [[state[0, 0]] * 8], xs)
    (first,) = chainer_lite.grad([hy, cy], [W])
    (again,) = chainer_lite.grad([hy, cy], [W], enable_double_backprop=double)
    assert_close(again, first, rtol=1e-12)
