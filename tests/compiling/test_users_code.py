"""Users' ops, rules and hooks run their own Python at every replay."""

import collections
import dataclasses
import fractions
import warnings

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import optimizers
from tests.compiling.twins import CALLS, assert_same_as_eager, batch, network, strictly


class Cube(chainer_lite.FunctionNode):
    def __init__(self):
        self.seen = []

    def forward(self, inputs):
        self.seen.append(inputs[0])
        (self.x,) = self.seen
        return (self.x**3,)

    def backward(self, indexes, gradients):
        return (gradients[0] * (3 * self.x**2),)


class OldCube(chainer_lite.Function):
    def forward(self, inputs):
        return (inputs[0] ** 3,)

    def backward(self, inputs, gradients):
        return (3 * inputs[0] ** 2 * gradients[0],)


class Noisy(chainer_lite.Function):
    """It lasts from call to call, draws numbers, and reads the settings."""

    def __init__(self):
        self.calls, self.total = 0, np.zeros((), "f")

    def forward(self, inputs):
        self.calls += 1
        self.total += inputs[0].sum()
        self.noise = np.random.rand(*inputs[0].shape).astype("f") + chainer_lite.config.train
        return (inputs[0] * self.noise,)

    def backward(self, inputs, gradients):
        return (gradients[0] * self.noise,)


class Positives(chainer_lite.FunctionNode):
    def forward(self, inputs):
        return (inputs[0][inputs[0] > 0],)


def test_an_op_that_lasts():
    def scenario(wrap):
        model, op = network(), Noisy()
        optimizer = optimizers.SGD().setup(model)

        def loss(x):
            with chainer_lite.using_config("train", False):
                return F.sum(op(model(x)))

        step = wrap(lambda x: optimizer.update(loss, x))
        for number in range(CALLS):
            step(batch(number)[0])
            yield model, op.calls, op.total

    assert_same_as_eager(scenario)


@pytest.mark.parametrize("rebinds", [False, True])
def test_a_rule_and_a_hook(rebinds):
    class Rule(chainer_lite.UpdateRule):
        def update_core(self, param):
            step = 0.1 * np.sign(param.grad) / self.t * np.random.rand()
            if rebinds:
                param.array = param.array - step
            else:
                param.array -= step

    class Method(chainer_lite.GradientMethod):
        def create_update_rule(self):
            return Rule()

    def scenario(wrap):
        model, norms = L.Classifier(network()), []
        optimizer = Method().setup(model)
        optimizer.add_hook(lambda _: norms.append(float(model.loss)), "watch")
        step = wrap(lambda x, t: optimizer.update(model, x, t))
        for number in range(CALLS):
            step(*batch(number))
        yield model, norms

    assert_same_as_eager(scenario)


def test_an_op_whose_shape_changes_late_starts_the_call_again():
    def scenario(wrap):
        norm = L.BatchNormalization(1)
        run = wrap(lambda x: (F.dropout(norm(x)), F.sum(Positives().apply((x,))[0])))
        for first in (1, 2, 3, -1, 4):
            yield run(np.array([[first], [5]], "f")), norm

    with pytest.warns(RuntimeWarning, match="shape differs between calls .*test_users_code.py"):
        assert_same_as_eager(scenario, chainer_lite.compile)


def test_it_is_an_error_once_a_step_has_been_taken():
    optimizer = optimizers.SGD().setup(model := L.Linear(1, 1))

    @chainer_lite.compile
    def step(x):
        optimizer.update(lambda: F.sum(model(x)))
        return Positives().apply((x,))

    for _ in range(3):
        step(np.ones((1, 1), "f"))
    with pytest.raises(RuntimeError, match="cannot start again eagerly"):
        step(-np.ones((1, 1), "f"))


def test_a_higher_derivative_of_a_users_op_is_not_replayed():
    @strictly
    def slope(x):
        y = Cube().apply((x := chainer_lite.Variable(x),))
        return chainer_lite.grad(y, [x], enable_double_backprop=True)

    slope(np.ones(2))
    with pytest.raises(RuntimeError, match="higher derivative of Cube"):
        slope(np.ones(2))


def test_arrays_shift_and_divide_with_remainder():
    def scenario(wrap):
        step = wrap(lambda x: (x >> 1, 1 << x, divmod(x, 3), divmod(9, x)))
        for number in range(CALLS):
            yield step(np.arange(1, 5) + number)

    assert_same_as_eager(scenario)


def test_an_ordered_dict_comes_back_with_real_arrays():
    step = strictly(lambda x: collections.OrderedDict(y=x * 2))
    for number in range(CALLS):
        y = step(np.full(2, number, "f"))["y"]
        assert (type(y), y.tolist()) == (np.ndarray, [2 * number] * 2)


def test_an_argument_may_refuse_to_be_hashed():
    @dataclasses.dataclass(frozen=True)
    class Options:
        shift: np.ndarray

    step, options = strictly(lambda x, options: x + options.shift), Options(np.ones(2, "f"))
    for number in range(CALLS):
        assert step(np.full(2, number, "f"), options).tolist() == [number + 1] * 2


@pytest.mark.parametrize("make", [object, lambda: fractions.Fraction(1, 2)])
def test_an_op_may_hold_a_new_object_that_has_no_dict(make):
    class Double(chainer_lite.FunctionNode):
        def __init__(self, option):
            self.option = option

        def forward(self, inputs):
            return (inputs[0] * 2,)

    f = chainer_lite.compile(lambda x: Double(make()).apply((x,))[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it may run eagerly, but must come to an end
        assert [f(np.full(1, float(i))).item() for i in range(4)] == [0, 2, 4, 6]
