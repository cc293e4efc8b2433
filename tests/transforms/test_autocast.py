"""Autocast beside the other modes. tests/ops and tests/links sweep the tables under it."""

import concurrent.futures
import contextlib

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, autocast, distributions, optimizers, training
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.graph import ancestors
from chainer_lite.iterators import SerialIterator
from tests.helpers import BFLOAT16, assert_close, host

each_half = pytest.mark.parametrize("half", ["float16", BFLOAT16])


def random(*shape):
    return np.random.uniform(-1, 1, shape).astype(np.float32)


def assert_equal(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(host(one), host(other), strict=True)


class Residual(chainer_lite.Chain):
    def __init__(self):
        np.random.seed(0)
        super().__init__(up=L.Linear(4, 8), down=L.Linear(8, 4), norm=L.LayerNormalization(4))

    def block(self, x):
        return self.norm(x + self.down(F.tanh(self.up(x))))

    def forward(self, x, t):
        return F.mean_squared_error(self.block(x), t)

    def gradients(self):
        return [param.grad.copy() for param in self.params()]


def test_it_nests_decorates_and_belongs_to_its_thread():
    def dtype():
        return F.linear(random(2, 3), random(4, 3)).dtype

    assert autocast(np.float16)(dtype)() == "float16"
    with autocast("float16"), concurrent.futures.ThreadPoolExecutor(1) as pool:
        with autocast(None):
            assert dtype() == "float32"
        assert (dtype(), chainer_lite.config.autocast) == ("float16", "float16")
        assert pool.submit(dtype).result() == "float32"
    assert dtype() == "float32"


@pytest.mark.parametrize("value", ["float32", "bf16", True, np.int16])
def test_another_dtype_is_refused(value):
    with pytest.raises(ValueError, match="autocast takes 'bfloat16', 'float16' or None"):
        autocast(value)
    with chainer_lite.using_config("autocast", value), pytest.raises(ValueError, match="autocast"):
        F.tanh(random(2))


def test_mixed_dtypes_are_still_refused_outside_it_and_beside_float64():
    half, single, double = (Variable(np.ones((1, 1), x)) for x in "efd")
    for join in (F.add, F.maximum, F.mean_squared_error, lambda *xs: F.concat(xs)):
        with pytest.raises(InvalidType, match="float16"):
            join(half, single)
        with autocast("float16"), pytest.raises(InvalidType, match="float64"):
            join(half, double)


@each_half
def test_a_product_rounds_its_operands_and_its_result(half, device):
    x, W = random(5, 7), random(3, 7)
    exact = x.astype(half).astype(float) @ W.astype(half).astype(float).T
    with autocast(half):
        y = F.linear(*device.send([x, W]))
    assert_equal([y], [exact.astype(half)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_plain_target_is_not_rounded(dtype):
    y, t = Variable(np.ones(1, np.float16)), np.full(1, 1 + 2**-12, dtype)
    with autocast("float16"):
        differences = [t - y, -(y - t), np.subtract(t, y), F.absolute_error(y, t.astype("f"))]
    assert_equal(differences, [np.full(1, 2**-12, np.float32)] * 4)


def test_statistics_do_not_overflow():
    x = Variable(np.array([[-60000, 60000, 60000, 60000]], np.float16))
    with autocast("float16"):
        results = [F.sum(x), x.sum(), np.sum(x), F.var(x), F.mean(x**2), F.norm(x)]
        density = distributions.Normal(x, Variable(np.ones(1, "f"))).log_prob(x * 0)
    assert_close(F.stack(results), [12e4, 12e4, 12e4, 27e8, 36e8, 12e4])
    assert_close(density, np.full((1, 4), -18e8))


@each_half
def test_gradients_are_the_same_from_inside_outside_and_forget(half, device):
    model, (x, t) = Residual().to_device(device), device.send([random(6, 4), random(6, 4)])
    results = []
    for forgets in (False, True):
        for around_backward in (half, None):
            model.cleargrads()
            with autocast(half):
                loss = F.mean_squared_error(
                    F.forget(model.block, x) if forgets else model.block(x), t
                )
            with autocast(around_backward):
                loss.backward()
            results.append(model.gradients())
    for gradients in results[1:]:
        assert_equal(gradients, results[0])


def test_a_backward_pass_does_not_round_a_graph_from_outside():
    x = Variable(random(3, 3) + 3 * np.eye(3, dtype="f"))

    def second_derivative(y):
        (gx,) = chainer_lite.grad([y], [x], enable_double_backprop=True)
        return chainer_lite.grad([gx], [x])

    y = F.forget(lambda x: F.linear(F.inv(x), x @ x), x)
    assert_equal(autocast("float16")(second_derivative)(y), second_derivative(y))


@each_half
def test_a_weight_that_is_used_at_each_step_is_kept_once_and_summed_in_float32(half):
    W, x = chainer_lite.Parameter(np.ones((1, 1), "f")), np.ones((1, 1), "f")
    with autocast(half):
        loss = F.sum(F.stack([F.linear(x, W) + x @ W for _ in range(2051)]))
        steps = ancestors([F.linear(F.linear(x, W), W).node])
    loss.backward()
    assert W.grad.item() == 4102  # which neither 16-bit dtype holds
    assert [op.inputs[1].data is W.array for op in steps if len(op.inputs) > 1] == [True, True]


@pytest.mark.parametrize("make_cache", [dict, lambda: L.StaticCache(3)])
def test_attention_caches_16_bits_and_keeps_the_range_of_a_mask(make_cache):
    x, cache, mask = random(1, 2, 3, 4), make_cache(), np.full((1, 1), -1e5, "f")
    with autocast("float16"):
        ys = [
            F.scaled_dot_product_attention(*[part] * 3, mask, is_causal=True, cache=cache)
            for part in (x[:, :, :2], x[:, :, 2:])
        ]
    assert [y.dtype for y in ys] == ["float16"] * 2
    assert_close(F.concat(ys, 2), F.scaled_dot_product_attention(x, x, x, is_causal=True), 0, 1e-2)


def test_a_users_op_gets_float32_and_runs_without_autocast():
    seen = []

    class Square(chainer_lite.FunctionNode):
        def forward(self, inputs):
            self.retain_inputs((0,))
            seen.append(F.matmul(*inputs * 2).dtype)
            return (inputs[0] ** 2,)

        def backward(self, indexes, gys):
            (x,) = self.get_retained_inputs()
            seen.append((x @ gys[0]).dtype)
            return (2 * x * gys[0],)

    x = Variable(np.full((1, 1), 300, np.float16))
    with autocast("float16"):
        (y,) = Square().apply((x,))
        y.backward()
    assert (y.item(), x.grad.item(), seen) == (90000, 600, ["float32"] * 2)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_traced_numpy_code_follows_numpy(dtype):
    def f(x):
        return np.sum(np.exp(x @ x) ** 2) + np.einsum("ij,jk->", x, x) + (2**x).mean()

    x = random(3, 3).astype(dtype) / 2
    for transform in (chainer_lite.value_and_grad(f), lambda x: chainer_lite.jvp(f, (x,), (x,))):
        assert_equal(autocast("float16")(transform)(x), transform(x))


@pytest.mark.parametrize("is_inside", [False, True])
def test_transforms_differentiate_and_batch_the_rounded_function(is_inside):
    model, xs, v = Residual(), random(3, 2, 4), random(2, 4)
    weights, rounded = random(2, 4), autocast("float16")

    def f(x):
        return F.sum(model.block(x) * weights)

    x = Variable(xs[0])
    rounded(f)(x).backward()
    values = np.stack([rounded(f)(x).array for x in xs])
    g = rounded(f) if is_inside else f
    with contextlib.nullcontext() if is_inside else rounded:
        assert_equal([chainer_lite.grad(g)(xs[0])], [x.grad])
        assert_close(chainer_lite.jvp(g, (xs[0],), (v,))[1], np.sum(x.grad * v), 0, 5e-3)
        assert_close(chainer_lite.vmap(g)(xs), values)
        assert_close(chainer_lite.vmap(chainer_lite.grad(g))(xs)[0], x.grad, 0, 5e-3)
        curvature = chainer_lite.hessian(g)(xs[0])
    assert_close(curvature, chainer_lite.hessian(f)(xs[0]), 0, 2e-2)


def test_transforms_by_a_weight():
    x, Ws, b = random(2, 4), random(3, 5, 4), random(5)
    with autocast("float16"):
        ys = chainer_lite.vmap(lambda W: F.linear(x, W, b))(Ws)
        tangent = chainer_lite.jvp(lambda W: F.linear(x, W, b), (Ws[0],), (Ws[1],))[1]
    assert ys.dtype == tangent.dtype == "float16"
    assert_close(ys, x @ Ws.transpose(0, 2, 1) + b, 0, 4e-3)
    assert_close(tangent, x @ Ws[1].T, 0, 4e-3)


@each_half
@pytest.mark.parametrize("is_inside", [False, True])
def test_a_compiled_step_with_loss_scaling_replays_the_eager_one(half, is_inside, device):
    batches, results = device.send([(random(6, 4), random(6, 4)) for _ in range(8)]), []
    for compiles in (False, True):
        model = Residual().to_device(device)
        optimizer = optimizers.MomentumSGD(0.1).setup(model)
        optimizer.loss_scaling(scale=128)

        def step(x, t, model=model, optimizer=optimizer):
            with autocast(half) if is_inside else contextlib.nullcontext():
                optimizer.update(model, x, t)

        step = chainer_lite.compile(step, strict=True) if compiles else step
        with autocast(None if is_inside else half):
            for batch in batches:
                step(*batch)
        results.append(list(model.params()))
    assert "f16[6,8]" in step.ir()
    for actual, expected in zip(*results, strict=True):
        assert actual.dtype == "float32"
        assert_close(actual, expected, 0, 1e-4)


def test_the_setting_is_a_part_of_the_kind_of_a_call():
    layer, x = L.Linear(3, 2), random(4, 3)
    compiled = chainer_lite.compile(layer, strict=True)
    for half in [None, "float16"] * 5:
        with autocast(half):
            ys = compiled(x), layer(x)
        assert_equal(ys[:1], ys[1:])
        assert_equal(*[chainer_lite.grad([y], [layer.W]) for y in ys])


@pytest.mark.filterwarnings("error")
def test_loss_scaling_saves_small_gradients():
    def gradient(scale):
        layer = L.Linear(1, 1, initialW=1)
        with autocast("float16"):
            loss = F.sum(layer(np.ones((1, 1), "f"))) * 2.0**-30
        loss.backward(loss_scale=scale)
        return layer.W.grad.item() / (scale or 1)

    assert (gradient(None), gradient(2**16)) == (0, 2**-30)


@pytest.mark.parametrize("compiles", [False, True])
def test_a_trainer_learns_with_a_dynamic_loss_scale(compiles, tmp_path):
    model, x = Residual(), random(8, 4)
    optimizer = optimizers.Adam(0.05).setup(model)
    optimizer.loss_scaling()
    batches = SerialIterator([(row, row[::-1].copy()) for row in x], 8)
    updater = training.StandardUpdater(
        batches, optimizer, loss_func=autocast("float16")(model.__call__), compile=compiles
    )
    before = model(x, x[:, ::-1]).item()
    training.Trainer(updater, (60, "iteration"), out=tmp_path).run()
    assert model(x, x[:, ::-1]).item() < before / 5
