"""User code for mypy to check in `make lint`. It is not run.

Strict mode reports a needless `type: ignore`, so each one below asserts that its line is rejected.
"""

from typing import assert_type

import numpy as np

import chainer_lite as chainer
import chainer_lite.functions as F
import chainer_lite.links as L
from chainer_lite import Parameter, Variable, initializers
from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.arrays import basic


def variables(x: Variable, array: Array) -> None:
    assert_type(x.array, Array)
    assert_type(x.data, Array)
    assert_type(x.grad, Array | None)
    assert_type(x.shape, tuple[int, ...])
    assert_type(2 * x + array - x / np.float32(3), Variable)
    assert_type(x @ array, Variable)
    assert_type(x > 0, Array)
    assert_type(x[0, 1:, ..., None, [0, 1], array], Variable)
    assert_type(x.reshape(2, -1).reshape((4,)).transpose().T, Variable)
    assert_type(x.astype("float32").astype(np.float64), Variable)
    assert_type(x.sum(axis=(0, 1)).mean(0), Variable)
    assert_type(chainer.as_array(x), Array)
    assert_type(chainer.as_variable(array), Variable)
    x.array = array
    x.grad = None


def functions(x: Variable, array: Array) -> None:
    assert_type(F.relu(array), Variable)
    assert_type(F.sum(x, axis=(0, 1)), Variable)
    assert_type(F.reshape(x, [2, -1]), Variable)
    assert_type(F.average_pooling_2d(x, (2, 3), stride=1), Variable)


def derivatives(x: Variable, array: Array) -> None:
    assert_type(chainer.grad([F.sum(x)], [x]), list[Variable | None])
    chainer.grad(F.sum)(array)
    _value, _gradient = chainer.value_and_grad(F.sum)(array)
    _value, _tangent = chainer.jvp(F.sin, (array,), (array,))
    chainer.vmap(F.matmul, in_axes=(0, None))


class Square(chainer.FunctionNode):
    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        self.retain_inputs((0,))
        return (inputs[0] ** 2,)

    def backward(
        self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Variable, ...]
    ) -> tuple[Variable]:
        (x,) = self.get_retained_inputs()
        return (2 * x * grad_outputs[0],)


class Model(chainer.Chain):
    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.linear = L.Linear(3, 2, initialW=initializers.HeNormal(dtype=np.float32))
            self.scale = Parameter(1.0, (2,))

    def forward(self, x: Variable) -> Variable:
        return Square().apply((self.linear(x) * self.scale,))[0]


def training(model: Model, x: Variable) -> None:
    optimizer = chainer.optimizers.Adam().setup(model)
    model.cleargrads()
    F.sum(model(x)).backward()
    optimizer.update()
    assert_type(model.copy("init"), Model)
    assert_type(dict(model.namedparams()), dict[str, Parameter])


@chainer.elementwise
def leaky(x: Array, *, slope: float = 0.1) -> Array:
    return np.where(x > 0, x, slope * x)


@leaky.derivative
def leaky_slope(x: Array, slope: float) -> Array:
    return np.where(x > 0, 1, slope)


def formulas(x: Variable, array: Array) -> None:
    assert_type(leaky(x, slope=0.2), Variable)
    assert_type(leaky(array), Variable)
    assert_type(leaky.cuda_source(), str)
    assert_type(leaky_slope(array, 0.2), Array)
    chainer.elementwise(2)  # type: ignore[arg-type]


def mistakes(model: Model, x: Variable) -> None:
    basic.copy(x)  # type: ignore[arg-type]
    F.sum(x, axis="rows")  # type: ignore[arg-type]
    x.mean("rows")  # type: ignore[arg-type]
    x.sum("rows")  # type: ignore[arg-type]
    F.average_pooling_2d(x, 2.0)  # type: ignore[arg-type]
    F.relu([1.0, 2.0])  # type: ignore[arg-type]
    x + [1.0, 2.0]  # type: ignore[operator]  # noqa: RUF005
    x[0.5]  # type: ignore[index]
    x.grad.sum()  # type: ignore[union-attr]
    Variable([1.0, 2.0])  # type: ignore[arg-type]
    Parameter(0.0, shape=2.5)  # type: ignore[arg-type]
    model.copy("deep")  # type: ignore[arg-type]
