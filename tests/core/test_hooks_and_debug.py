from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, using_config
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.helpers import assert_close, f32


class Log(chainer_lite.FunctionHook):
    def __init__(self):
        self.events = []
        for name in (
            "added",
            "deleted",
            "forward_preprocess",
            "forward_postprocess",
            "backward_preprocess",
            "backward_postprocess",
        ):
            setattr(self, name, self.logger(name))

    def logger(self, name):
        return lambda function, *data: self.events.append(
            (name, function and function.label, *data)
        )


def test_a_global_hook_sees_both_passes_and_the_gradients_ops():
    x = Variable(f32(3))
    with Log() as log:
        F.square(x).backward()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(F.exp, x).result()
    F.tanh(x)
    assert [event[:2] for event in log.events[:7]] == [
        ("added", None),
        ("forward_preprocess", "Square"),
        ("forward_postprocess", "Square"),
        ("backward_preprocess", "Square"),
        ("forward_preprocess", "SquareGrad"),
        ("forward_postprocess", "SquareGrad"),
        ("backward_postprocess", "Square"),
    ]
    assert log.events[7:] == [("deleted", None)]
    assert_close(log.events[3][2:], [[[3]], [[1]]])


def test_a_local_hook_sees_one_node():
    y, log = F.tanh(Variable(f32(3))), Log()
    y.creator.add_hook(log)
    with pytest.raises(KeyError, match="already"):
        y.creator.add_hook(log)
    with pytest.raises(TypeError, match="must be a FunctionHook"):
        y.creator.add_hook(print)
    F.exp(y).backward()
    y.creator.delete_hook("FunctionHook")
    assert [event[0] for event in log.events] == [
        "added",
        "backward_preprocess",
        "backward_postprocess",
        "deleted",
    ]


def test_active_hooks_need_different_names():
    with Log(), pytest.raises(KeyError, match="already active"), Log():
        pass


def test_link_hooks():
    seen = []

    class Watch(chainer_lite.LinkHook):
        def forward_preprocess(self, call):
            seen.append((self.name, call.link.name, call.forward_name, len(call.args)))

        def forward_postprocess(self, call):
            seen.append(call.out.shape)

    model, local = chainer_lite.Sequential(L.Linear(1, 2)), Watch()
    local.name = "local"
    model[0].add_hook(local)
    with Watch():
        model(f32([1]))
    model[0].delete_hook("local")
    model(f32([1]))
    calls = [("LinkHook", None), ("LinkHook", "0"), ("local", "0")]
    assert seen == [(*call, "forward", 1) for call in calls] + [(1, 2)] * 3


@pytest.fixture
def _debug():
    with using_config("debug", True), np.errstate(all="ignore"):
        yield


@pytest.mark.usefixtures("_debug")
def test_debug_mode_finds_nan_in_forward(xp):
    with pytest.raises(
        RuntimeError, match=r"(?s)forward computation of Log.*test_hooks.*F\.log\(-xp"
    ):
        F.log(-xp.ones(2))


@pytest.mark.usefixtures("_debug")
def test_debug_mode_finds_nan_in_backward(xp):
    root = F.sqrt(Variable(xp.zeros(1)))
    with pytest.raises(RuntimeError, match=r"(?s)backward computation of Sqrt:.*root = F\.sqrt"):
        (root * 0).backward()


def test_only_debug_mode_notices_a_changed_array(xp):
    def gradient():
        x = Variable(xp.full(1, 3.0))
        y = x * x
        x.array[...] = 100
        y.backward()
        return x.grad

    assert_close(gradient(), [200])
    with using_config("debug", True), pytest.raises(RuntimeError, match="Mul: input 0 was changed"):
        gradient()
