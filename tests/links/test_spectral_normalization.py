"""The link hook for spectral normalization."""

import json
import pathlib
import subprocess
import sys

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import gradient_check
from chainer_lite import links as L
from chainer_lite.link_hooks import SpectralNormalization
from tests.helpers import assert_close, copy_state, host, link_of
from tests.tape import recording

W = np.array([[-1, 0, 1], [2, 3, 4]], np.float32)
SIGMA = np.linalg.norm(W.astype(float), 2)


def linear(xp, dtype="float32", **options):
    link = L.Linear.from_params(xp.asarray(W, dtype), nobias=True)
    return link.add_hook(SpectralNormalization(**options))


def effective_weight(link):
    return link(link.xp.eye(3, dtype=link.W.dtype)).T


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("options", "gain"), [({}, 1), ({"factor": 2}, 2), ({"use_gamma": True}, SIGMA)]
)
def test_the_weight_is_divided_by_its_singular_value(xp, dtype, options, gain, host_gpu):
    link = linear(xp, dtype, n_power_iteration=10, **options)
    weight, copies = link.W, host_gpu and host_gpu.copies_to_host
    y = effective_weight(link)
    assert copies == (host_gpu and host_gpu.copies_to_host)
    assert_close(y, W * gain / SIGMA, rtol=2e-3 if dtype == "float16" else 1e-5)
    assert link.W is weight
    assert {x.dtype.name for x in (y, *link.params())} == {dtype}
    assert link.W_u.dtype == np.promote_types(dtype, "f")


def test_only_training_moves_the_vector(xp):
    link = linear(xp)
    start = host(link.W_u).copy()
    for name, value in (("train", False), ("in_recomputing", True)):
        with chainer_lite.using_config(name, value):
            effective_weight(link)
    assert_close(link.W_u, start, rtol=0)
    effective_weight(link)
    stepped = W @ W.T @ start
    assert_close(link.W_u, stepped / np.linalg.norm(stepped))


def test_gradients(xp):
    link = linear(xp, "float64", n_power_iteration=20, eps=0, use_gamma=True)
    x, gy = xp.asarray(np.random.rand(4, 3)), xp.asarray(np.random.rand(4, 2))
    gradient_check.check_backward(link, x, gy, (link.W, link.gamma))


def test_two_calls_before_one_backward_pass():
    link = linear(np)
    with chainer_lite.using_config("debug", True):  # notices a retained array that changed
        (F.sum(effective_weight(link)) + F.sum(effective_weight(link))).backward()
    assert_close((link.W.grad * W).sum(), 0, atol=1e-5)  # the scale of W is irrelevant


def test_a_replay_goes_on_iterating():
    link, twin = linear(np), linear(np)
    twin.W_u[...] = link.W_u
    with recording([]) as tape:
        y = effective_weight(link).array
    effective_weight(twin)
    assert_close(tape.replay([], [y])[0], effective_weight(twin), rtol=0)


def test_each_kind_of_link_and_lazy_shapes(xp):
    class Deconvolution2D(chainer_lite.Link):
        def forward(self, x):
            return F.deconvolution_2d(x, self.W)

    image = xp.ones((1, 2, 3, 3), "float32")
    for link, arguments, rows in [
        (L.Linear(4), {"x": image, "n_batch_axes": 2}, lambda w: w.reshape(4, 9)),
        (L.Convolution2D(4, 2), {"x": image}, lambda w: w.reshape(4, 8)),
        (L.EmbedID(4, 3), {"x": xp.zeros(1, "int32")}, lambda w: w),
        (Deconvolution2D(W=(2, 4, 1, 1)), {"x": image}, lambda w: w[:, :, 0, 0].T),
    ]:
        if isinstance(link, Deconvolution2D):
            link.W.array = np.random.rand(2, 4, 1, 1).astype("float32")
        hook = SpectralNormalization(100)
        link.add_hook(hook).to_device(chainer_lite.backend.get_device_from_array(image))
        link(**arguments)
        assert link.W_u.shape == (4,)
        assert_close(hook.reshape_W(link.W.array), rows(host(link.W)))
        assert_close(np.linalg.norm(rows(host(hook.normalize_weight(link))), 2), 1, rtol=1e-4)


def test_a_lazy_link_loads_and_trains_the_hooks_state():
    source = linear(np, use_gamma=True)
    source.gamma.array[...] = 3
    target = L.Linear(2, nobias=True).add_hook(SpectralNormalization(use_gamma=True))
    optimizer = chainer_lite.optimizers.SGD().setup(target)
    assert copy_state(source, target) == ["W", "W_u", "gamma"]
    assert_close(effective_weight(target), effective_weight(source), rtol=0)
    optimizer.update(lambda: F.sum(effective_weight(target)))
    assert target.gamma.array < 3


def test_names_copies_and_deletion():
    link = link_of(V=W.copy())
    link.add_hook(SpectralNormalization(use_gamma=True, weight_name="V", name="own"))
    assert link.V_u.shape == (2,)
    link.copy().delete_hook("own")
    assert_close(link.copy("init").gamma, SIGMA)
    link.delete_hook("own")
    assert copy_state(link, link) == ["V"]


def test_a_weight_of_zeros_can_learn(xp):
    link = linear(xp)
    link.W.array[...] = 0
    start = host(link.W_u).copy()
    F.sum(y := effective_weight(link)).backward()
    assert_close(y, 0 * W)
    assert_close(link.W.grad, np.ones_like(W))
    assert_close(link.W_u, start)


def test_the_weight_comes_back_after_a_call_that_raised():
    link = linear(np)
    weight = link.W
    with pytest.raises(ValueError, match="features"):
        link(np.ones((1, 5), "float32"))
    assert link.W is weight


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SpectralNormalization(0), ValueError, "at least 1"),
        (lambda: SpectralNormalization().__enter__(), NotImplementedError, "add_hook"),
        (lambda: linear(np, weight_name="V"), ValueError, "Linear has no weight 'V'"),
        (lambda: linear(np).add_hook(SpectralNormalization(), "again"), AttributeError, "'W_u'"),
    ],
)
def test_misuse_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


TRAINING = """
import importlib, json, sys, numpy as np
c = importlib.import_module(sys.argv[1])
hook = importlib.import_module(sys.argv[1] + ".link_hooks").SpectralNormalization
np.random.seed(0)
x, W = np.random.rand(2, 2, 3, 3, 3).astype("f")
link = c.links.Convolution2D(3, 2, 3, initialW=W).add_hook(hook(2, 0.25, True, 3.0))
results = []
for train in (True, True, False):
    link.cleargrads()
    with c.using_config("train", train):
        y = link(x)
    c.functions.sum(y * y).backward()
    results += [a.tolist() for a in (y.array, link.W_u, link.W.grad, link.gamma.grad)]
print(json.dumps(results))
"""


@pytest.mark.chainer
def test_agrees_with_chainer(pytestconfig):
    def run(python, package):
        return json.loads(subprocess.check_output([python, "-c", TRAINING, package]))

    theirs = run(pathlib.Path(pytestconfig.getoption("chainer")).absolute(), "chainer")
    for actual, expected in zip(run(sys.executable, "chainer_lite"), theirs, strict=True):
        assert_close(actual, expected, atol=1e-5 * np.abs(expected).max())


def test_a_link_that_calls_itself_keeps_its_parameter():
    class Recursive(L.Linear):
        def forward(self, x, again=True):
            return super().forward(x) + (self(x, again=False) if again else 0)

    link = Recursive.from_params(W, nobias=True).add_hook(SpectralNormalization(50, factor=3))
    parameter = link.W
    assert_close(effective_weight(link), 2 * 3 * W / SIGMA, 1e-4, 1e-5)
    assert link.W is parameter
