"""A check changes no link, however the function gets at it."""

import concurrent.futures
import contextlib
import types

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.gradient_check import check_backward, check_double_backward

X, GY = np.random.default_rng(0).uniform(1, 2, (2, 5, 3)).astype("f")


class Counting(chainer_lite.Link):
    def __init__(self):
        super().__init__()
        self.add_param("W", 3, initializer=2)
        self.add_persistent("calls", 0)
        self.add_persistent("total", np.zeros(3, "f"))
        self.add_persistent("sizes", {"seen": []})

    def __call__(self, x):
        self.calls += 1
        self.total += x.array.sum(0)
        self.sizes["seen"].append(len(x))
        return F.tanh(x * self.W)


def reads_arrays(link, x):
    return F.batch_normalization(
        x, link.gamma, link.beta, running_mean=link.avg_mean, running_var=link.avg_var
    )


@pytest.mark.parametrize("fails", [False, True])
def test_a_link_that_defines_call_and_is_held_by_another_object(fails):
    holder = types.SimpleNamespace(links=[link := Counting()])
    total = link.total

    def func(x):
        return holder.links[0](x) + fails * x.array

    with pytest.raises(AssertionError) if fails else contextlib.nullcontext():
        check_backward(func, X, GY)
    assert (link.calls, link.sizes, link.W.dtype) == (0, {"seen": []}, np.float32)
    assert link.total is total
    assert not total.any()
    assert "__getattribute__" not in vars(chainer_lite.Link)


@pytest.mark.parametrize("use", [lambda link, x: link.forward(x), reads_arrays])
def test_running_averages_that_are_reached_without_a_call(use):
    links = {"norm": L.BatchNormalization(3)}
    check_backward(lambda x: use(links["norm"], x), X, GY)
    check_double_backward(lambda x: use(links["norm"], x), X, GY, GY)
    assert (links["norm"].avg_mean.tolist(), links["norm"].avg_var.tolist()) == ([0] * 3, [1] * 3)


def test_lazy_running_averages_keep_their_initial_values():
    link = L.BatchNormalization(axis=0)
    check_backward(link, X, GY)
    assert (link.avg_mean.tolist(), link.avg_var.tolist()) == ([0] * 3, [1] * 3)


def test_a_link_that_another_thread_uses_meanwhile_is_not_reverted():
    link, calls = Counting(), []

    def func(x):
        calls.append(pool.submit(link, chainer_lite.Variable(X)).result())
        return x * 2

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        check_backward(func, X, GY)
    assert link.calls == len(calls) > 1
