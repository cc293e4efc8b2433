"""Subclasses of FunctionNode and Function."""

import copy
import gc
import weakref

import numpy as np
import pytest
from chainer_lite.utils.type_check import InvalidType

import chainer_lite
from chainer_lite import Function, FunctionNode, Variable, gradient_check
from chainer_lite import functions as F
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.functions.activation.pointwise import ReLU
from chainer_lite.utils import type_check
from tests.helpers import assert_close, f32, gradient_of


class Product(FunctionNode):
    def __init__(self):
        pass  # no call of the base class

    def forward(self, inputs):
        self.retain_inputs((1, 0))
        return (inputs[0] * inputs[1],)

    def backward(self, indexes, gys):
        b, a = self.get_retained_inputs()
        return gys[0] * b, gys[0] * a


class OldProduct(Function):
    def __init__(self):
        pass

    def forward(self, inputs):
        return (inputs[0] * inputs[1],)

    def backward(self, inputs, gys):
        return gys[0] * inputs[1], gys[0] * inputs[0]


@pytest.mark.parametrize(
    "product", [lambda *xs: Product().apply(xs)[0], lambda *xs: OldProduct()(*xs)]
)
def test_both_kinds_differentiate(product, xp):
    a = Variable(xp.array(2.0))
    product(xp.array(5.0), product(a, a) + 1).backward()
    assert_close(a.grad, 20)


def test_forward_is_chosen_by_device(xp):
    node = FunctionNode()
    node.forward_cpu = lambda inputs: (inputs[0] + 1,)
    with pytest.raises(NotImplementedError, match="FunctionNode defines neither"):
        FunctionNode().apply((xp.zeros(1),))
    node.forward_gpu = lambda inputs: (inputs[0] + 2,)
    assert_close(node.apply([xp.zeros(1)])[0], [1 if xp is np else 2])


def test_a_retained_output_outlives_its_variable():
    class ExpAndDouble(FunctionNode):
        def forward(self, inputs):
            self.retain_outputs((0,))
            return np.exp(inputs[0]), 2 * np.exp(inputs[0])

        def backward(self, indexes, gys):
            (y,) = self.get_retained_outputs()
            return (F.add(*(k * gy * y for k, gy in enumerate(gys, 1) if gy is not None)),)

    x, gy, ggx = np.random.rand(3, 4)
    gradient_check.check_double_backward(lambda x: ExpAndDouble().apply((x,))[1], x, gy, ggx)
    node = ExpAndDouble()
    node.apply((x,))
    assert node.output_data[1] is None
    assert_close(node.output_data[0], np.exp(x))


def test_backward_accumulate_gets_each_sum_once():
    class Fused(Product):
        def backward_accumulate(self, indexes, gys, gxs):
            self.given = [gx is not None for gx in gxs]
            return FunctionNode.backward_accumulate(self, indexes, gys, gxs)

    x, node = Variable(f32(3)), Fused()
    h = x * 1
    (node.apply((h, h))[0] + h).backward()
    assert node.given == [True, False]
    assert_close(x.grad, [7])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda g: (g, g, g), "Product: backward returned 3 gradients"),
        (lambda g: g, "Product: backward must return a tuple"),
        (
            lambda g: (g, g[:1]),
            r"Product: .* input 1 \(b\) has shape \(1,\), but should have shape \(2,\)",
        ),
        (lambda g: (F.cast(g, "d"), g), "Product: .* input 0 is float64, but should be float32"),
        (lambda g: (g.array, g), "Product: .* input 0 is a ndarray"),
    ],
)
def test_a_wrong_backward_is_named(result, message):
    node = Product()
    node.backward = lambda indexes, gys: result(gys[0])
    (y,) = node.apply((Variable(f32(1, 2)), Variable(f32(3, 4), name="b")))
    with pytest.raises(InvalidType, match=message):
        F.sum(y).backward()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda g: (g,), "OldProduct: .* 2 inputs, but returned 1"),
        (lambda g: (g, g[:1]), "OldProduct: .* input 1 has shape"),
        (lambda g: (g.astype("d"), g), "OldProduct: .* input 0 is float64"),
        (lambda g: (g, 1.0), "OldProduct: .* input 1 is a float"),
    ],
)
def test_a_wrong_old_backward_is_named(result, message):
    function = OldProduct()
    function.backward = lambda inputs, gys: result(gys[0])
    with pytest.raises(InvalidType, match=message):
        F.sum(function(Variable(f32(1, 2)), Variable(f32(3, 4)))).backward()


@pytest.mark.parametrize(
    ("forward", "error", "message"),
    [
        (lambda node, xs: xs[0], TypeError, r"return \(y,\)"),
        (lambda node, xs: (1.0,), TypeError, "output 0 of forward is a float"),
        (lambda node, xs: node.retain_inputs([1]) or xs, IndexError, "retains input 1"),
    ],
)
def test_a_wrong_forward_is_named(forward, error, message):
    with pytest.raises(error, match=message):
        type("Op", (FunctionNode,), {"forward": forward})().apply((f32(1),))


def test_wrong_ways_to_apply_a_node():
    x = Variable(f32(1))
    with pytest.raises(TypeError, match="tuple of inputs"):
        Product().apply(x)
    with pytest.raises(RuntimeError, match="not callable"):
        Product()(x, x)
    node = Product()
    y = node.apply((x, x))[0] + node.apply((x, x + 1))[0]
    with pytest.raises(RuntimeError, match="Product instance was applied more than once"):
        y.backward()


def test_an_old_function_may_be_called_twice():
    x, product = Variable(f32(2)), OldProduct()
    y = product(product(x, x), x)
    y.backward()
    assert_close(x.grad, [12])
    assert y.creator is product
    assert y.creator_node.function is product
    assert copy.deepcopy(product).node is not product.node


def test_an_old_function_dies_with_its_graph():
    gc.disable()
    try:
        function = OldProduct()
        function.add_hook(chainer_lite.FunctionHook())
        y, reference = function(f32(1), f32(2)), weakref.ref(function)
        del function
        assert (reference().rank, len(reference().inputs)) == (0, 2)
        del y
        assert reference() is None
    finally:
        gc.enable()


def test_an_old_function_retains_what_it_asks_for():
    class Exp(Function):
        def forward_cpu(self, inputs):
            self.retain_inputs(())
            self.retain_outputs((0,))
            return (np.exp(inputs[0]),)

        def backward_cpu(self, inputs, gys):
            assert inputs == (None,)
            return (gys[0] * self.output_data[0],)

    gradient_check.check_backward(lambda x: Exp()(x), np.random.rand(3), np.ones(3))


def test_an_old_function_refuses_a_second_derivative():
    x = Variable(f32(2))
    (gx,) = chainer_lite.grad([OldProduct()(x, x)], [x], enable_double_backprop=True)
    assert_close(gx, [4])
    with pytest.raises(RuntimeError, match="OldProduct is an old-style Function"):
        gx.backward()


def test_overriding_backward_of_a_built_in_op():
    class GuidedReLU(ReLU):
        def backward(self, indexes, gys):
            return (F.relu(super().backward(indexes, gys)[0]),)

    x = Variable(f32(1, 1, -1))
    F.sum(GuidedReLU().apply((x,))[0] * f32(2, -2, 2)).backward()
    assert_close(x.grad, [2, 0, 0])


def failure_of(check, *arrays):
    node = Product()
    node.check_type_forward = check
    with pytest.raises(InvalidType, match=r"Product \(Forward\)") as caught:
        node.apply(arrays or (f32([1, 2, 3]), f32(1)))
    return caught.value.expect, caught.value.actual


@pytest.mark.parametrize(
    ("condition", "text", "actual"),
    [
        (lambda t: t.size() == 3, "in_types.size == 3", "2 != 3"),
        (
            lambda t: t[0].shape[1:] == t[1].shape,
            "in_types[0].shape[1:] == in_types[1].shape",
            "(3,) != (1,)",
        ),
        (
            lambda t: (t[0].ndim + 1) * 2 < 1 - -t[1].size,
            "(in_types[0].ndim + 1) * 2 < 1 - -in_types[1].size",
            "6 >= 2",
        ),
        (lambda t: t[1].dtype.kind != "f", "in_types[1].dtype.kind != f", "f == f"),
        (
            lambda t: type_check.prod(t[0].shape) % 2 <= 0,
            "prod(in_types[0].shape) % 2 <= 0",
            "1 > 0",
        ),
        (
            lambda t: t[0].shape[t[1].ndim] > type_check.make_variable(5, "n"),
            "in_types[0].shape[in_types[1].ndim] > n",
            "3 <= 5",
        ),
    ],
)
def test_a_failed_type_check_quotes_the_condition(condition, text, actual):
    assert failure_of(lambda types: type_check.expect(condition(types))) == (text, actual)


def test_type_checks_may_name_inputs_and_branch():
    def named(types):
        type_check._argname(types, ("x", "W"))
        type_check.expect(types[1].ndim == 2)

    def branching(types):
        if types.size() == 2:
            type_check.expect(types[1].ndim == 2)

    assert failure_of(named) == ("W.ndim == 2", "1 != 2")
    assert failure_of(branching)[1] == "False"
    node = Product()
    node.check_type_forward = named
    with chainer_lite.using_config("type_check", False):
        assert_close(node.apply((f32(2), f32(3)))[0], [6])


def test_users_ops_get_images_in_c_order(device):
    seen = []

    class Watch(Function):
        def forward(self, inputs):
            seen.extend(inputs)
            return inputs

        def backward(self, inputs, gys):
            seen.extend(inputs + gys)
            return gys

    x, W = (Variable(device.xp.ones((2, 3, *size), "f")) for size in ((6, 6), (2, 2)))
    F.sum(F.convolution_2d(Watch()(F.max_pooling_2d(x, 2)), W)).backward()
    assert [array.flags.c_contiguous for array in seen] == [True] * 3


def test_a_subclass_of_a_built_in_may_replace_only_its_forward():
    class Square(Elementwise):  # a class that has never run
        @staticmethod
        def value(x):
            return x * x

    class Mine(Square):
        def forward(self, inputs):
            return (inputs[0] ** 2,)

    assert_close(gradient_of(lambda x: Mine().apply((x,))[0], f32(1, 3)), f32(2, 6))


def test_a_negative_index_retains_from_the_end():
    class Scale(Function):
        def forward(self, inputs):
            self.retain_inputs((-1,))
            return (inputs[0] * inputs[1],)

        def backward(self, inputs, gys):
            return gys[0] * inputs[1], None

    class Exponentials(FunctionNode):
        def forward(self, inputs):
            self.retain_outputs((-1,))
            return 2 * np.exp(inputs[0]), np.exp(inputs[0])

        def backward(self, indexes, gys):
            return (2 * gys[0] * self.get_retained_outputs()[0],)

    x = Variable(np.zeros(1))
    y = Exponentials().apply((Scale()(x, np.full(1, 3.0)),))[0]
    assert y.creator.output_data[1].tolist() == [1]
    y.backward()
    assert (x.grad.tolist(), len(y.creator.outputs)) == ([6], 2)
