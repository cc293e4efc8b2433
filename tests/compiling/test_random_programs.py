"""Seeded programs of ops, views, noise, statistics and users' code, trained for several steps."""

import functools

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import optimizer_hooks, optimizers
from tests.compiling.test_users_code import Cube, OldCube
from tests.compiling.twins import CALLS, assert_same_as_eager

WIDTH = 4
ADAM = functools.partial(optimizers.Adam, eps=1e-2)  # a tiny one would magnify rounding
# Each takes the model, two earlier values and the labels.
OPS = [
    lambda m, a, b, t: a + b,
    lambda m, a, b, t: a * b,
    lambda m, a, b, t: F.tanh(a) * 0.5 - b,
    lambda m, a, b, t: F.sigmoid(a) / (1 + b * b),
    lambda m, a, b, t: F.relu(a) + F.relu(a),
    lambda m, a, b, t: F.sin(a * m.scale),
    lambda m, a, b, t: F.softplus(m.first(a)),
    lambda m, a, b, t: F.tanh(m.second(a)) + m.second(b),
    lambda m, a, b, t: m.norm(a),
    lambda m, a, b, t: F.layer_normalization(a, m.scale, m.scale),
    lambda m, a, b, t: F.dropout(a, 0.3) + b,
    lambda m, a, b, t: F.gaussian(a, -F.square(b)),
    lambda m, a, b, t: a - F.mean(b, 0, keepdims=True),
    lambda m, a, b, t: F.softmax(a) * b.T.reshape(b.shape),
    lambda m, a, b, t: F.concat([a[:, :1], b[::-1, 1:]]),
    lambda m, a, b, t: F.where(a > b, a, 2 * b),
    lambda m, a, b, t: m.table(t) * a,
    lambda m, a, b, t: a * np.tanh(b.array),
    lambda m, a, b, t: F.matmul(F.tanh(a), F.tanh(F.matmul(a, b, transa=True))),
    lambda m, a, b, t: a * (b.array > 0) + F.mean(a[m.mask]),
    lambda m, a, b, t: (m.scale.array.__imul__(0.99), F.tanh(a) + m.scale)[1],
    lambda m, a, b, t: Cube().apply((F.tanh(a),))[0],
    lambda m, a, b, t: OldCube()(F.tanh(b)),
    lambda m, a, b, t: chainer_lite.grad(
        [F.sum(F.tanh(h := a + m.scale))], [h], None, None, False, False, True
    )[0],
]


def forgetting(m, a, b, t):
    """A graph that has this cannot be returned."""
    return F.forget(lambda a: F.dropout(m.first(a)), a)


def make_model(rng, dtype):
    model = chainer_lite.Chain()
    with chainer_lite.using_config("dtype", dtype), model.init_scope():
        model.first, model.second = L.Linear(WIDTH, WIDTH), L.Linear(None, WIDTH)
        model.norm, model.table = L.BatchNormalization(WIDTH), L.EmbedID(WIDTH, WIDTH)
        model.scale = chainer_lite.Parameter(rng.normal(size=WIDTH).astype(dtype))
    model.mask = np.arange(6) % 2 == 0
    return model


def check_program(seed, device):
    def scenario(wrap):
        rng = np.random.default_rng(seed)
        dtype, is_whole_step = np.dtype(rng.choice(["f", "d"])), rng.random() < 0.7
        ops = [*OPS, forgetting] if is_whole_step else OPS
        recipe = [(rng.choice(ops), *rng.integers(max(n - 3, 0), n, 2)) for n in range(1, 11)]
        model = make_model(rng, dtype).to_device(device)
        optimizer = rng.choice([optimizers.SGD, optimizers.MomentumSGD, ADAM])(0.01).setup(model)
        optimizer.add_hook(optimizer_hooks.GradientClipping(5))

        def forward(x, t):
            values = [model.second(x)]
            for op, a, b in recipe:
                values.append(op(model, values[a], values[b], t))
            return F.softmax_cross_entropy(values[-1] + values[-2], t), values[3]

        def train(loss):
            model.cleargrads()
            loss.backward()
            optimizer.update()

        def step(x, t):
            loss, other = forward(x, t)
            train(loss)
            return loss, other

        run, kept = wrap(step if is_whole_step else forward), []
        for _ in range(CALLS):
            x, t = rng.normal(size=(6, WIDTH)).astype(dtype), rng.integers(0, WIDTH, 6, "i")
            kept.append(run(*device.send((x, t))))
            if not is_whole_step:
                train(kept[-1][0])
            setattr(
                optimizer, "alpha" if hasattr(optimizer, "alpha") else "lr", 0.01 * rng.random()
            )
            yield model
        yield kept

    assert_same_as_eager(scenario, tolerance=1e-4)


@pytest.mark.parametrize("seed", range(200))
def test_on_numpy(seed):
    with chainer_lite.using_config("use_numba", "never"):
        check_program(seed, chainer_lite.get_device(-1))


@pytest.mark.parametrize("seed", range(200, 210))
def test_with_compiled_kernels(seed):
    pytest.importorskip("numba")
    check_program(seed, chainer_lite.get_device(-1))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(30))
def test_on_a_gpu(seed):
    check_program(seed, chainer_lite.get_device(0))
