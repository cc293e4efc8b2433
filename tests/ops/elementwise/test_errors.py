"""What no formula can do raises an error with the cause, the remedy and the user's line."""

import math

import numpy as np
import pytest
from chainer_lite.utils.type_check import InvalidType

from chainer_lite import Variable, elementwise
from chainer_lite import functions as F
from tests.ops.elementwise.references import X

WEIGHT = Variable(X)
SCALE = Variable(np.array(2.0))

REFUSED = [
    (lambda x: x if x > 0 else 0, "cannot branch.*np.where"),
    (lambda x: max(x, 0), "np.maximum"),
    (lambda x: x > 0 and x < 1, "cannot branch"),
    (lambda x: 0 < x < 1, "cannot branch"),
    (lambda x: float(x), "Python number"),
    (lambda x: math.exp(x), "np.exp"),
    (lambda x: math.floor(x), "Python number"),
    (lambda x: round(x), "Python number"),
    (lambda x: np.float32(x), "no numbers|Python number"),
    (lambda x: np.asarray(x), "no numbers"),
    (lambda x: np.array([x, x]), "no numbers|one element"),
    (lambda x: x[0], "cannot index"),
    (lambda x: len(x), "cannot index"),
    (lambda x: sum(x), "cannot index"),
    (lambda x: x.__setitem__(x < 0, 0), "np.where"),
    (lambda x: x.__iadd__(1), "cannot change its argument"),
    (lambda x: (x > 0).__iadd__(x), "cannot hold"),
    (lambda x: x.shape, r"no `\.shape`"),
    (lambda x: x.sum(), r"no `\.sum`"),
    (lambda x: np.sum(x), "no `sum`"),
    (lambda x: np.dot(x, x), "no `dot`"),
    (lambda x: x @ x, "no `matmul`"),
    (lambda x: np.spacing(x), "no `spacing`"),
    (lambda x: np.add.reduce(x), "not elementwise"),
    (lambda x: np.exp(x, out=x), "`out=`"),
    (lambda x: np.exp(x, where=x > 0), "`where=`"),
    (lambda x: np.clip(x, 0, 1, out=x), "takes only"),
    (lambda x: np.where(x), "takes only"),
    (lambda x: x * X, "an array that is not one of its arguments"),
    (lambda x: X * x, "an array that is not one of its arguments"),
    (lambda x: x * WEIGHT, "a Variable that is not one of its arguments"),
    (lambda x: SCALE * x, "a Variable"),
    (lambda x: np.maximum(SCALE, x), "a Variable"),
    (lambda x: np.where(x > 0, SCALE, x), "a Variable"),
    (lambda x: WEIGHT * x, "a Variable that is not one of its arguments"),
    (lambda x: F.relu(x), "chainer_lite.functions"),
    (lambda x: F.tanh(x), "chainer_lite.functions"),
    (lambda x: F.maximum(x, x), "chainer_lite.functions"),
    (lambda x: x * 1j, "real numbers"),
    (lambda x: x * [1, 2], "real numbers"),
    (lambda x: (x > 0) - (x < 0), "NumPy's `subtract` refuses"),
    (lambda x: x & x, "NumPy's `bitwise_and` refuses"),
    (lambda x: x.astype(int) & 1, "`bitwise_and` of int64"),
    (lambda x: x.astype(np.int8), "cannot round"),
    (lambda x: x.astype(complex), "no complex128"),
    (lambda x: (x > 0).astype(np.uint8) * 200, "`multiply` of uint8.*astype"),
    (lambda x: x.astype(int) - (2**53 + 1), "might lose digits"),
    (lambda x: np.errstate(over="raise")(np.exp)(x), "cannot raise"),
    (lambda x: x.array, r"no `\.array`"),
    (lambda x: (x, x), "one result"),
    (lambda x: None, "returns None"),
    (lambda x: WEIGHT, "a Variable that is not"),
]


@pytest.mark.parametrize(("function", "cause"), REFUSED)
def test_an_error_names_the_line(function, cause):
    with pytest.raises(TypeError, match=cause) as error:
        elementwise(function)(X)
    assert f"{__file__}:{function.__code__.co_firstlineno}: (lambda x" in str(error.value)


def test_the_line_is_the_innermost_of_the_users():
    def helper(x):
        if x > 0:
            return x
        return -x

    with pytest.raises(TypeError, match=r"test_errors.py:\d+: if x > 0:$"):
        elementwise(lambda x: 2 * helper(x))(X)


def test_a_refusal_that_the_function_catches_still_raises():
    def share(x):
        try:
            count = len(x)
        except BaseException:
            count = 1
        return x / count

    with pytest.raises(TypeError, match=r"cannot index(?s:.*)count = len\(x\)"):
        elementwise(share)(X)


def test_the_users_own_errors_pass_through():
    @elementwise
    def f(x, *, rate):
        if rate < 0:
            raise ValueError("negative")
        return x * rate

    f(X, rate=1)
    with pytest.raises(ValueError, match="negative"):
        f(X, rate=-1)


def test_an_array_that_is_kept_cannot_be_used_again():
    kept = []

    @elementwise
    def f(x):
        kept.append(x)
        return x + kept[0]

    f(X)
    with pytest.raises(TypeError, match="kept from another call"):
        f(X)
    with pytest.raises(TypeError, match="after its function returned"):
        kept[0] + 1


@elementwise
def scaled(x, other=1.0, *, rate=1.0):
    return (x - other * other) * rate


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "cause"),
    [
        ((X,), {"rate": SCALE}, InvalidType, "rate is keyword-only.*a Variable"),
        ((X,), {"rate": np.array(2.0)}, InvalidType, "rate is keyword-only.*an ndarray"),
        ((X,), {"rate": "2"}, TypeError, "not on a str"),
        ((X,), {"speed": 2}, TypeError, "scaled: .*'speed'"),
        ((), {}, TypeError, "scaled: missing .*'x'"),
        (([1.0],), {}, InvalidType, "x is a list"),
        ((np.arange(3), 1), {"rate": 1}, InvalidType, "x is int64, but must be a float"),
        ((X, X + 0j), {}, InvalidType, "other is complex128"),
        ((Variable(),), {}, InvalidType, "no array yet"),
        ((np.ma.array(X, mask=X > 0),), {}, InvalidType, "mask"),
        ((X, X[:2]), {}, InvalidType, r"\(x: \(6,\), other: \(2,\)\)"),
    ],
)
def test_bad_arguments(args, kwargs, error, cause):
    with pytest.raises(error, match=cause):
        scaled(*args, **kwargs)


def test_only_a_function_can_be_decorated():
    with pytest.raises(TypeError, match="takes a function"):
        elementwise(2)
