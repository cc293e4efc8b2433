"""An override of one of Chainer's methods of a built-in op wins, however it is made."""

from unittest import mock

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.functions.activation.pointwise import ReLU, Tanh
from tests.helpers import assert_close

X = np.array([-2.0, 0.5, 3.0])


def capped(self, inputs):
    self.retain_inputs((0,))  # which the inherited backward has no use for
    return (inputs[0].clip(0, 1),)


class Capped(ReLU):
    forward_cpu = forward_gpu = capped


class CappedForward(ReLU):
    forward = capped


class Mixin:
    forward_cpu = forward_gpu = capped


class Mixed(Mixin, ReLU):
    pass


class CappedCompute(ReLU):
    def compute(self, x):
        return super().compute(x).clip(0, 1)


class Grandchild(Capped):
    pass


def patched_instance():
    op = ReLU()
    op.forward_cpu = op.forward_gpu = lambda inputs: capped(op, inputs)
    return op


@pytest.mark.parametrize(
    "make", [Capped, CappedForward, CappedCompute, Mixed, Grandchild, patched_instance]
)
def test_an_override_wins_everywhere(make, xp):
    def f(x):
        return make().apply((x,))[0]

    x, compiled = xp.asarray(X), ch.compile(f)
    results = [f(x), make().of(x), ch.vmap(f)(x[None])[0], ch.jvp(f, (x,), (x,))[0]]
    for y in results + [compiled(x) for _ in range(3 * (make is not patched_instance))]:
        assert_close(y, [0, 0.5, 1])
    assert_close(ch.grad(lambda x: F.sum(f(x)))(x), [0, 1, 1])


def test_an_override_for_one_device_leaves_the_other(xp):
    class OnlyOnGpu(Tanh):
        def forward_gpu(self, inputs):
            return (2 * super().forward_gpu(inputs)[0],)

    assert_close(OnlyOnGpu().apply((xp.asarray(X),))[0], np.tanh(X) * (1 if xp is np else 2))


def test_a_patch_of_the_class_wins_while_it_lasts():
    compiled = ch.compile(F.relu)
    for name, patch in (("forward_cpu", capped), ("compute", lambda self, x: x.clip(0, 1))):
        for f in (F.relu, *[compiled] * 3):
            assert_close(f(X), [0, 0.5, 3])
        with mock.patch.object(ReLU, name, patch):
            assert_close(F.relu(X), [0, 0.5, 1])
            assert_close(compiled(X), [0, 0.5, 1])
    assert ReLU._is_built_in


def test_an_assigned_backward_accumulate_wins():
    op, x = Tanh(), ch.Variable(X)
    op.backward_accumulate = lambda indexes, gys, gxs: (7 * gys[0],)
    F.sum(op.apply((x,))[0]).backward()
    assert_close(x.grad, [7] * 3)


def test_an_overridden_backward_also_gives_the_tangent():
    class Reversed(Sum):
        def backward(self, indexes, gys):
            return [-gx for gx in super().backward(indexes, gys)]

    def f(x):
        return Reversed((0,), False).apply((x,))[0]

    assert ch.jvp(f, (X,), (X,))[1] == -X.sum()
    assert_close(ch.vmap(ch.grad(f))(X[None]), [[-1] * 3])


def test_another_gradient_formula_wins():
    class StraightThrough(ReLU):
        @staticmethod
        def grad(gy):
            return gy

    assert_close(
        ch.grad(lambda x: F.sum(StraightThrough().apply((x,))[0] + F.relu(x)))(X), [1, 2, 2]
    )


def test_an_op_prints_and_applies_again():
    y = F.sum(ch.Variable(X) * 2.0, keepdims=True)
    assert repr(y.creator) == "Sum(axes=(0,), keepdims=True)"
    assert repr(y.creator.inputs[0].creator) == "MulConstant(constant=2.0)"
    assert y.creator.fresh(keepdims=False).of(X) == X.sum()
