"""Work runs on its inputs' device and on the current stream, whichever device is current."""

import contextlib
import re
from unittest import mock

import numpy as np
import pytest

import chainer_lite
from chainer_lite import cuda, optimizer_hooks, optimizers
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.training import extensions
from tests.distributions import test_sampling
from tests.helpers import assert_close
from tests.links import running
from tests.links import table as links
from tests.numpy_dispatch import calls
from tests.numpy_dispatch.test_like_numpy import evaluate as evaluate_call
from tests.numpy_dispatch.test_like_numpy import inputs_of
from tests.ops.running import evaluate
from tests.ops.table import Sample, collect

pytestmark = pytest.mark.gpu


class OnTheSecondGpu:
    """Stands in for `cupy` in the tables that make arrays of their own."""

    def __getattr__(self, name):
        return lambda *arguments: cuda.to_gpu(getattr(np, name)(*arguments), 1)


ON_1 = OnTheSecondGpu()


@contextlib.contextmanager
def only_on_the_second_gpu(log):
    with cuda.Device(1):
        stream = cuda.Stream().__enter__()
    log.reset()
    try:
        yield
    finally:
        with cuda.Device(1):
            stream.__exit__(None, None, None)
    assert log.places <= {(1, stream.ptr)}
    assert cuda.Device().id == 0


@pytest.mark.parametrize("sample", collect(Sample), ids=lambda sample: sample.id)
def test_each_op(sample, log):
    arrays = cuda.to_gpu(sample.arrays("float32"), 1)
    with only_on_the_second_gpu(log):
        levels = evaluate(chainer_lite, sample, arrays, order=2)
    assert {y.device.name for level in levels for y in level} == {"@cupy:1"}


@pytest.mark.parametrize("case", links.collect(links.Case), ids=lambda case: case.id)
def test_each_link(case, log):
    link = case.make(L).to_device(1)
    with only_on_the_second_gpu(log):
        for train in case.modes:
            _, outputs = running.run(chainer_lite, case, link, case.arrays("f"), train)
            running.weighted_sum(chainer_lite, outputs).backward()
    assert {y.device.name for y in outputs} == {"@cupy:1"}


@pytest.mark.parametrize("call", [*calls.DIFFERENTIABLE, *calls.WITHOUT_GRADIENT])
def test_each_numpy_function(call, log):
    if re.search(r"matrix_rank|abs\(plain\)|plain \+ 2j|1j \* mask", call):
        pytest.skip("this is CuPy's own work")
    inputs = {name: cuda.to_gpu(x, 1) for name, x in inputs_of(call).items()}
    with only_on_the_second_gpu(log):
        evaluate_call(call, {name: chainer_lite.Variable(x) for name, x in inputs.items()}, ON_1)


@pytest.mark.parametrize("name", test_sampling.LAWS)
def test_each_sampler(name, log):
    distribution = test_sampling.make(name, ON_1, "f")
    with only_on_the_second_gpu(log):
        assert distribution.sample(3).device.name == "@cupy:1"


def test_tools_that_read_arrays(log):
    link, x = L.Linear(2, 2).to_device(1), cuda.to_gpu(np.ones((1, 2), "f"), 1)
    with only_on_the_second_gpu(log):
        chainer_lite.gradient_check.check_backward(link, x, x, list(link.params()), dtype="d")
        chainer_lite.value_and_grad(lambda x: F.sum(link(x)))(x)
        chainer_lite.jvp(link, (x,), (x,))
        with chainer_lite.using_config("debug", True):
            F.sum(link(x)).backward()
        with chainer_lite.Reporter():
            extensions.ParameterStatistics(link, skip_nan_params=True)(mock.Mock())


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_training(dtype, is_dynamic, log):
    with chainer_lite.using_config("dtype", dtype):
        model = chainer_lite.Sequential(L.EmbedID(5, 4), L.LSTM(4, 4), L.BatchNormalization(4))
        model = L.Classifier(model + chainer_lite.Sequential(F.dropout, L.Linear(None, 3)))
    optimizer = optimizers.Adam().setup(model.to_device(1))
    for hook in (optimizer_hooks.GradientClipping(1), optimizer_hooks.GradientLARS()):
        optimizer.add_hook(hook)
    optimizer.use_fp32_update()
    optimizer.loss_scaling(scale=None if is_dynamic else 8)
    ids, summary = cuda.to_gpu(np.arange(3, dtype="i"), 1), chainer_lite.reporter.Summary()
    with only_on_the_second_gpu(log):
        for _ in range(3):
            optimizer.update(lambda: model(ids, ids) + model(ids, ids))
            model.loss.unchain_backward()
            summary.add(model.accuracy)
        assert 0 <= float(summary.make_statistics()[0]) <= 1
    assert "multi_tensor_formula_adam" in log.launches


def test_a_model_on_three_devices_is_clipped_as_one(log):
    model = chainer_lite.ChainList(*[L.Bias(shape=1).to_device(i) for i in (1, 0, -1)])
    for param, value in zip(model.params(), (2, 3, 6), strict=True):
        param.grad = param.device.send(np.full(1, value, "f"))
    optimizer = optimizers.SGD(1).setup(model)
    optimizer.add_hook(optimizer_hooks.GradientClipping(1))
    optimizer.update()
    assert_close(np.array([float(p) for p in model.params()]), np.array([-2, -3, -6]) / 7)
