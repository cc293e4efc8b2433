"""What the rows of cases/recurrent.py leave out: states, chance, initial values and refusals."""

import pickle

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import initializers
from chainer_lite import links as L
from chainer_lite.autograd.errors import InvalidType
from tests.helpers import assert_close, f32, host

each_stateful = pytest.mark.parametrize(
    "kind", [L.LSTM, L.GRU, L.StatefulMGU, L.StatefulPeepholeLSTM, L.StatefulZoneoutLSTM]
)


def noise(*shape):
    return np.random.uniform(-1, 1, shape).astype(np.float32)


@pytest.mark.parametrize("in_size", [2, None])
def test_lstm_initializers_fill_blocks_of_rows_and_the_gates_biases(in_size):
    upward = noise(3, 2)
    link = L.LSTM(in_size, 3, initializers.Identity(), upward, f32(1, 2, 3), 9)
    link(noise(1, 2))
    for one in (link, link.copy("init")):
        assert_close(one.upward.W, np.tile(upward, (4, 1)))
        assert_close(one.lateral.W, np.tile(np.eye(3), (4, 1)))
        assert one.upward.b.array.tolist() == [1, 1, 9, 1, 2, 2, 9, 2, 3, 3, 9, 3]


def test_lstm_starts_out_remembering():
    assert L.LSTM(2, 2).upward.b.array.tolist() == [0, 0, 1, 0] * 2


def test_a_lazy_lstm_keeps_what_was_set_before_its_first_call():
    link = L.LSTM(3)
    link.upward.b.array[:], link.lateral.W.array[:] = 5, 7
    link(noise(1, 2))
    assert set(link.upward.b.array) == {5}
    assert set(link.lateral.W.array.flat) == {7}
    assert link.upward.W.array.all()


@each_stateful
def test_a_long_history_does_not_stop_pickling(kind):
    link, x = kind(2, 3), noise(2, 2)
    with chainer_lite.using_config("train", False):
        for _ in range(300):
            link(x)
        twin = pickle.loads(pickle.dumps(link))
        assert_close(twin(x), link(x), 0)


@each_stateful
def test_a_refused_input_leaves_the_state_alone(kind):
    link = kind(2, 3)
    h = link(noise(2, 2))
    with pytest.raises(InvalidType, match=r"batch of 4, but . has one of 2\. Call reset_state"):
        link(noise(4, 2))
    with pytest.raises(InvalidType, match="features"):
        link(noise(2, 5))
    assert link.h is h
    link.reset_state()
    assert link(noise(4, 2)).shape == (4, 3)


def test_set_state_takes_arrays_and_changes_all_or_nothing():
    link, c = L.LSTM(2, 3), chainer_lite.Variable(noise(2, 3))
    link.set_state(c, np.ones((2, 3), np.float32))
    with pytest.raises(InvalidType, match=r"h must have shape \(batch, 3\), not \(2, 4\)"):
        link.set_state(noise(2, 3), noise(2, 4))
    assert link.c is c
    assert link.h.array.tolist() == [[1] * 3] * 2


def test_a_gru_broadcasts_one_input_over_its_states():
    link, h, x = L.StatelessGRU(2, 3), noise(4, 3), noise(1, 2)
    assert_close(link(h, x), link(h, x.repeat(4, 0)), atol=1e-6)


@each_stateful
def test_moving_to_the_same_device_keeps_the_graph(kind):
    link = kind(2, 3)
    h = link(noise(2, 2))
    assert link.to_cpu().h is h


@pytest.mark.gpu
@each_stateful
def test_the_state_moves_with_the_link_and_not_with_its_copy(kind):
    link, x = kind(2, 3), noise(2, 2)
    with chainer_lite.using_config("train", False):
        link(x)
        moved = link.copy("share").to_device(0)
        assert link.h.xp is np
        assert moved.h.device == moved.device != link.device
        y = moved(moved.device.send(x))
        assert_close(y, link(x), atol=1e-6)
        F.sum(y).backward()  # the graph ends where the state moved
        assert_close(moved.to_cpu()(x), link(x), atol=1e-6)


@pytest.mark.gpu
def test_a_state_from_another_device_gets_its_gradient():
    link, h, x = L.GRU(2, 3), noise(2, 3), noise(2, 2)
    gradients = []
    for one in (link, link.copy("copy").to_device(0)):
        start = chainer_lite.Variable(h)
        one.set_state(start)
        F.sum(one(one.device.send(x))).backward()
        assert type(start.grad) is np.ndarray
        gradients.append(start.grad)
    assert_close(*gradients, atol=1e-6)


@pytest.mark.gpu
def test_a_learned_initial_state_stays_the_parameter():
    link, start = L.GRU(2, 3), chainer_lite.Parameter(noise(2, 3))
    link.set_state(start)
    assert link.to_device(0).h is start
    assert start.device == link.device


def test_zoneout_keeps_each_state_at_its_own_rate(xp):
    device = chainer_lite.get_device(-1 if xp is np else 0)
    link = L.StatefulZoneoutLSTM(2, 50, c_ratio=0.25, h_ratio=0.75).to_device(device)
    old, x = noise(100, 50), device.send(noise(100, 2))
    results = []
    for train in (True, False):
        link.set_state(old, old)
        with chainer_lite.using_config("train", train):
            link(x)
        results.append((host(link.c), host(link.h)))
    for ratio, mixed, new in zip((0.25, 0.75), *results, strict=True):
        assert ((mixed == old) | (mixed == new)).all()
        assert (mixed == old).mean() == pytest.approx(ratio, abs=0.03)


@pytest.mark.parametrize("n_layers", [1, 2])
def test_dropout_applies_between_layers_in_training(n_layers):
    link, xs = L.NStepGRU(n_layers, 2, 8, 0.5), [noise(5, 2)]
    in_training = link(None, xs)[1][0].array
    with chainer_lite.using_config("train", False):
        assert np.array_equal(in_training, link(None, xs)[1][0].array) == (n_layers == 1)


@pytest.mark.parametrize("whole", [np.asarray, chainer_lite.Variable])
def test_sequences_of_one_length_may_be_one_array(whole):
    link, xs = L.NStepBiRNNTanh(1, 2, 3, 0), noise(4, 5, 2)
    ys = link(None, whole(xs))[1]
    assert type(ys) is list
    assert_close(F.stack(ys), F.stack(link(None, list(xs))[1]), 0)


def test_a_sharing_copy_of_a_stack_trains_its_own_parameters():
    link = L.NStepRNNTanh(1, 2, 3, 0)
    twin = link.copy("share")
    link.cleargrads()
    F.sum(twin(None, [noise(4, 2)])[0]).backward()
    assert twin.ws == [[twin[0].w0, twin[0].w1]]
    assert twin[0].w1.grad.any()
    assert link[0].w1.grad is None


def run_stack(*xs, hx=None):
    return L.NStepGRU(2, 2, 3, 0)(hx, xs)


REFUSALS = {
    "needs an out_size": lambda: L.LSTM(None),
    r"x must have shape \(batch, features\)": lambda: L.LSTM(2, 3)(noise(2)),
    "x is int32": lambda: L.GRU(2, 3)(np.zeros((1, 2), np.int32)),
    "x has a batch of 2, but h has one of 4": lambda: L.StatelessGRU(2, 3)(
        noise(4, 3), noise(2, 2)
    ),
    "must be from 0 to 1, but are 0.5 and 2": lambda: L.StatefulZoneoutLSTM(2, 3, h_ratio=2),
    "but got 2 inputs": lambda: L.ChildSumTreeLSTM(2, 3)(None, noise(1, 2)),
    "all the children's states are None": lambda: L.ChildSumTreeLSTM(2, 3)(None, None, None),
    r"h1 must have shape \(batch, 3\)": lambda: L.ChildSumTreeLSTM(2, 3)(None, noise(1, 2), None),
    "5 inputs, not 1": lambda: L.NaryTreeLSTM(2, 3)(noise(1, 2)),
    "n_ary must be at least 1": lambda: L.NaryTreeLSTM(2, 3, 0),
    "n_layers must be at least 1": lambda: L.NStepLSTM(0, 2, 3, 0),
    "dropout must be at least 0 and below 1": lambda: L.NStepLSTM(1, 2, 3, 1),
    "xs must be a list of sequences": lambda: L.NStepGRU(1, 2, 3, 0)(None, None),
    "a sequence of at least one step": run_stack,
    r"xs\[0\] must have shape \(steps, features\)": lambda: run_stack(noise(2)),
    r"xs\[1\] has 5 features, but in_size is 2": lambda: run_stack(noise(1, 2), noise(4, 5)),
    r"xs\[1\] is float64": lambda: run_stack(noise(1, 2), np.zeros((4, 2))),
    r"hx must have shape \(2, 1, 3\)": lambda: run_stack(noise(1, 2), hx=noise(1, 1, 3)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_named(message):
    with pytest.raises(TypeError, match=message):
        REFUSALS[message]()


def test_a_stateful_link_keeps_a_state_for_each_example_of_a_vmap(device):
    def last_output(steps):
        link.reset_state()
        return [link(x) for x in steps][-1]

    link = L.LSTM(None, 3).to_device(device)
    sequences = device.send(np.random.rand(4, 5, 1, 2).astype("f"))
    actual = chainer_lite.vmap(last_output)(sequences)
    for use in (lambda: link(sequences[0, 0]), link.to_cpu):
        with pytest.raises(RuntimeError, match="reset_state"):
            use()
    assert_close(actual, F.stack(list(map(last_output, sequences))), 1e-5, 1e-6)
    link.reset_state()
    assert pickle.loads(pickle.dumps(link.to_cpu())).h is None


def test_an_overridden_rnn_gets_a_plain_sequence_of_steps():
    class Twice(L.NStepGRU):
        def rnn(self, *args):
            hy, ys = super().rnn(*args[:-1], args[-1] + args[-1])
            return hy, ys[len(args[-1]) :]

    link, xs = Twice(1, 3, 2, 0), list(np.random.rand(2, 4, 3).astype("f"))
    plain = L.NStepGRU(1, 3, 2, 0)
    plain.copyparams(link)
    assert_close(link(None, xs)[1][0], plain(None, [np.vstack([x, x]) for x in xs])[1][0][4:])
