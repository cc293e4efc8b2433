"""A whole training step is a trace of kernel calls."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from chainer_lite import Sequential, optimizers
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.helpers import host
from tests.tape import recording


def mlp():
    return Sequential(
        L.Linear(6, 8), F.relu, L.Linear(8, 8), F.tanh, L.Linear(8, 3)
    ), np.random.rand(4, 5, 6).astype("f")


def cnn():
    layers = [L.Convolution2D(1, 2, 3), L.BatchNormalization(2), lambda h: F.max_pooling_2d(h, 2)]
    return Sequential(*layers, F.dropout, L.Linear(8, 3)), np.random.rand(4, 5, 1, 6, 6).astype("f")


def embedding():
    return Sequential(L.EmbedID(9, 4), L.Linear(8, 3)), np.random.randint(9, size=(4, 5, 2))


def step(optimizer, x, t):
    loss = F.softmax_cross_entropy(optimizer.target(x), t)
    optimizer.target.cleargrads()
    loss.backward()
    optimizer.update()
    return loss.array


def state_of(optimizer):
    links = list(optimizer.target.links())
    arrays = [param.array for param in optimizer.target.params()]
    return arrays + [link.avg_var for link in links if hasattr(link, "avg_var")]


@pytest.mark.parametrize("build", [mlp, cnn, embedding])
@pytest.mark.parametrize("method", [optimizers.SGD, optimizers.Adam])
def test_a_replayed_step_equals_the_eager_one(build, method, device):
    model, inputs = build()
    batches = [device.send([x, np.random.randint(3, size=5)]) for x in inputs]
    eager = method(0.1).setup(model.to_device(device))
    step(eager, *batches[0])
    device.xp.random.seed(0)
    replayed = copy.deepcopy(eager)
    expected = step(eager, *batches[1])
    device.xp.random.seed(0)
    with recording(batches[1]) as tape:
        loss = step(replayed, *batches[1])
    assert host(loss) == host(expected)

    replayed.target.forward = None  # from here on, only the tape can do the work
    for seed, batch in enumerate(batches[2:]):
        for optimizer in (eager, replayed):
            setattr(optimizer, "lr" if method is optimizers.SGD else "alpha", 0.05 * (seed + 1))
        device.xp.random.seed(seed)
        expected = step(eager, *batch)
        device.xp.random.seed(seed)
        assert host(tape.replay(batch, [loss])[0]) == host(expected)
    assert replayed.t == eager.t == 4
    for actual, wanted in zip(state_of(replayed), state_of(eager), strict=True):
        np.testing.assert_array_equal(host(actual), host(wanted))


def test_only_the_recording_thread_is_recorded():
    x = np.ones(3)
    with recording([x]) as tape, ThreadPoolExecutor(1) as pool:
        pool.submit(F.tanh, x).result()
        F.exp(x)
    F.exp(x)
    assert len(tape.calls) == 1
