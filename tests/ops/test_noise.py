"""What the random functions draw."""

import numpy as np
import pytest
from scipy import special, stats

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from tests.helpers import assert_close, f32, gradient_of, host
from tests.tape import recording

COUNT = 3000
RANDOM_CALLS = {
    "gaussian": lambda x: F.gaussian(x, x),
    "gumbel_softmax": lambda x: F.gumbel_softmax(x, 1),
    "rrelu": F.rrelu,
    "zoneout": lambda x: F.zoneout(0, x, 0.25),
}
for_each_call = pytest.mark.parametrize("call", RANDOM_CALLS.values(), ids=RANDOM_CALLS)


def assert_follows(draws, distribution):
    assert stats.kstest(host(draws).astype(float), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_gaussian(dtype, xp):
    mean, ln_var = xp.full(COUNT, 3, dtype), xp.full(COUNT, np.log(4), dtype)
    y, eps = F.gaussian(mean, ln_var, return_eps=True)
    assert y.dtype == eps.dtype == dtype
    assert_follows(y, stats.norm(3, 2))
    assert_close(F.gaussian(mean, ln_var, eps=eps), y, rtol=0)


def test_gaussian_takes_a_number_as_noise():
    assert_close(F.gaussian(f32(1, 2), np.log(f32(4, 9)), eps=2), [5, 8])


def test_gumbel_softmax_adds_gumbel_noise(xp):
    pi = np.array([0.1, 0.3, 0.6])
    y = host(F.gumbel_softmax(xp.asarray(np.tile(np.log(pi), (COUNT, 1)), "f"), tau=2))
    assert stats.chisquare(np.bincount(y.argmax(1)), pi * COUNT).pvalue > 1e-3
    # The difference of two Gumbel variables is logistic.
    assert_follows(np.log(y[:, 1] / y[:, 0]), stats.logistic(np.log(3) / 2, 1 / 2))


def test_gumbel_softmax_with_masked_classes(xp):
    log_pi, tau = Variable(xp.asarray(f32([0, -np.inf, 1]))), Variable(xp.ones((), "f"))
    y = F.gumbel_softmax(log_pi, tau)
    y[0, 0].backward()
    first, masked, last = host(y)[0]
    assert masked == 0
    assert_close(log_pi.grad, [[first * last, 0, -first * last]], rtol=1e-4)
    assert_close(tau.grad, -first * last * np.log(first / last), rtol=1e-4)


def test_gumbel_softmax_of_float16_logits_does_not_overflow(xp):
    y = F.gumbel_softmax(xp.asarray([[50000, 60000]], "e"))
    np.testing.assert_array_equal(host(y), np.array([[0, 1]], "e"), strict=True)


def test_gumbel_softmax_of_a_single_class():
    assert_close(F.gumbel_softmax(np.array(3.0)), 1)


def test_rrelu(xp):
    x = xp.full(COUNT, -1, "f")
    y, r = F.rrelu(x, 0.25, 0.75, return_r=True)
    assert_follows(r, stats.uniform(0.25, 0.5))
    assert_close(y, -r)
    with chainer_lite.using_config("train", False):
        y, r = F.rrelu(x, 0.25, 0.75, r=r, return_r=True)
    assert_close([host(y), -host(r)], np.full((2, COUNT), -0.5))


def test_zoneout(xp):
    h, x = Variable(xp.full(COUNT, np.inf, "f")), Variable(xp.ones(COUNT, "f"))
    y = F.zoneout(h, x, 0.2)
    F.sum(y).backward()
    kept = host(y) == 1
    assert stats.binomtest(kept.sum(), COUNT, 0.8).pvalue > 1e-3
    assert_close([host(x.grad), host(h.grad)], [kept, ~kept])
    with chainer_lite.using_config("train", False):
        assert F.zoneout(h, x) is x


def test_a_seed_gives_the_draws_that_chainer_makes():
    x = np.full((2, 3), -1.0)
    expected = {
        "gaussian": lambda: x + np.exp(x / 2) * np.random.standard_normal(x.shape),
        "gumbel_softmax": lambda: special.softmax(np.random.gumbel(size=x.shape), 1),
        "rrelu": lambda: x * np.random.uniform(1 / 8, 1 / 3, x.shape),
        "zoneout": lambda: x * (np.random.rand(*x.shape) >= 0.25),
    }
    for name, call in RANDOM_CALLS.items():
        np.random.seed(4)
        y = call(x)
        np.random.seed(4)
        assert_close(y, expected[name]())


@for_each_call
def test_a_replay_draws_afresh_for_values_and_gradients(call):
    def step():
        return call(x).array, gradient_of(lambda x: F.square(call(x)), x)

    x = np.full((4, 8), -1, "f")
    with recording([x]) as tape:
        recorded = step()
    np.random.seed(1)
    replayed = tape.replay([x], recorded)
    np.random.seed(1)
    np.testing.assert_array_equal(replayed, step())
    assert (replayed[0] != recorded[0]).any()


@for_each_call
@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_degenerate_shapes(call, shape, xp):
    y = call(xp.ones(shape, "f"))
    assert (type(y.array), y.shape, y.dtype) == (xp.ndarray, shape, "f")


@pytest.mark.gpu
@for_each_call
def test_drawing_never_waits_for_the_gpu(call, host_gpu):
    if not host_gpu:
        pytest.skip("only the host GPU counts transfers")
    gradient_of(call, chainer_lite.cuda.cupy.ones((2, 3), "f"))
    assert (host_gpu.copies_to_host, host_gpu.synchronizations) == (0, 0)


# Each is linear in x for a given draw, and shows that draw where x is ones.
NOISY = {
    "dropout": F.dropout,
    "zoneout": lambda x: F.zoneout(0 * x, x),
    "gaussian": lambda x: x * F.gaussian(0 * x, 0 * x),
    "gumbel_softmax": lambda x: x * F.gumbel_softmax(0 * x, 1.0),
    "attention": lambda x: F.scaled_dot_product_attention(
        0 * x[None, None], 0 * x[None, None], x[None, None], dropout_ratio=0.5
    )[0, 0],
    "n_step_rnn": lambda x: F.n_step_rnn(
        2,
        0.5,
        F.stack([0 * x] * 2),
        [[x.device.send(np.eye(16, dtype="f"))] * 2] * 2,
        [[None, None]] * 2,
        [x],
        "relu",
    )[1][0],
}
each_noisy_function = pytest.mark.parametrize("function", NOISY.values(), ids=list(NOISY))


@each_noisy_function
@pytest.mark.parametrize("in_axes", [0, (None, 0)], ids=["mapped", "shared"])
def test_each_example_draws_for_itself_and_its_gradient_uses_that_draw(function, in_axes, device):
    def value_and_gradient(x, weights):
        y = function(x)
        return y, chainer_lite.grad([y], [x], [weights])[0]

    weights = np.random.uniform(1, 2, (2, 3, 16, 16)).astype("f")
    x = Variable(device.send(np.ones(weights.shape if in_axes == 0 else (16, 16), "f")))
    mapped = chainer_lite.vmap(chainer_lite.vmap(value_and_gradient, in_axes), in_axes)
    y, gx = map(host, mapped(x, Variable(device.send(weights))))
    assert len({example.tobytes() for example in y.reshape(6, -1)}) == 6
    assert_close(gx.sum((2, 3)), (y * weights).sum((2, 3)), 1e-4, 1e-4)


@each_noisy_function
def test_derivatives_use_the_draw_of_a_plain_call(function, device):
    def seeded(call, *args):
        device.xp.random.seed(3)
        return call(*args)

    x, t = device.send(list(np.random.uniform(1, 2, (2, 16, 16)).astype("f")))
    value, change = (seeded(function, Variable(each)) for each in (x, t))
    for actual, expected in zip(
        seeded(chainer_lite.jvp, function, [x], [t]), (value, change), strict=True
    ):
        assert_close(actual, expected, 1e-5, 1e-6)
    by_rows = seeded(chainer_lite.jacobian(lambda x: function(x)[0]), x)
    assert_close((by_rows * t).sum((1, 2)), change[0], 1e-4, 1e-5)
    by_columns = seeded(
        chainer_lite.jacobian(lambda s: function(s * t)), device.send(f32(*[1] * 16))
    )
    assert_close(by_columns.sum(2), change, 1e-4, 1e-5)


def test_dropout_under_vmap_keeps_its_ratio_and_returns_each_mask(device):
    x = device.send(np.full(1000, 3, "f"))
    y, mask = chainer_lite.vmap(lambda _: F.dropout(x, 0.75, return_mask=True))(x[:8])
    assert_close(y, 3 * mask)
    assert set(host(mask).ravel()) == {0, 4}
    assert stats.binomtest(int((host(mask) == 0).sum()), 8000, 0.75).pvalue > 1e-6
    assert_close(chainer_lite.vmap(lambda mask: F.dropout(x, mask=mask))(mask), y)


def test_gaussian_under_vmap_returns_each_examples_noise(device):
    mean = device.send(np.random.rand(3, 5).astype("f"))
    y, eps = chainer_lite.vmap(lambda m: F.gaussian(m, 0 * m, return_eps=True))(mean)
    assert_close(y, mean + eps, 1e-5, 1e-6)
