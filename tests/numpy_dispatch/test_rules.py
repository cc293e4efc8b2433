"""Dtypes, refusals, conversions, and the habits that Chainer's users rely on."""

import operator
import re

import numpy as np
import pytest
from scipy import special

import chainer_lite
from chainer_lite import Variable
from tests.helpers import assert_close, f32, gradient_of, host, i32
from tests.test_package import run_python


@pytest.fixture
def x():
    return Variable(f32([1, 2], [3, 4]))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("np.histogramdd(x)", "numpy.histogramdd"),
        ("np.polydiv(x, x)", "numpy.polydiv"),
        ("np.nextafter(x, 1)", "numpy.nextafter"),
        ("np.add.at(x, [0], 1)", "numpy.add.at"),
        ("np.subtract.reduce(x)", "numpy.subtract.reduce"),
        ("np.copyto(x.array, x)", "numpy.copyto"),
        ("special.struve(0, x)", "scipy.special.struve"),
    ],
)
def test_an_unsupported_function_is_named(x, call, name):
    with pytest.raises(TypeError, match=rf"^{re.escape(name)} does not support.*\.array"):
        eval(call, {"np": np, "special": special, "x": x})


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("np.sin(x, out=spare)", "out"),
        ("np.sin(x, spare)", "out"),
        ("np.sin(spare, out=x)", "out"),
        ("np.add(x, spare, out=spare)", "out"),
        ("np.add(spare + 1, x, out=spare)", "out"),
        ("np.maximum(spare, x, out=spare)", "out"),
        ("np.less(spare, x, out=spare)", "out"),
        ("np.add(spare, x, out=spare, where=False)", "out"),
        ("np.add(spare, x, where=spare > 0)", "where"),
        ("np.exp(x, dtype=np.float64)", "dtype"),
        ("np.sum(x, 0, None, spare[0])", "out"),
        ("np.any(x, where=spare > 0)", "where"),
        ("np.dot(x, x, spare)", "out"),
        ("np.concatenate([x], 0, spare)", "out"),
        ("np.einsum('ij->ij', x, out=spare)", "out"),
        ("np.nan_to_num(x, False)", "copy"),
        ("np.unwrap(x, period=x[0, 0])", "period"),
        ("np.pad(x, 1, 'linear_ramp', end_values=x[0, 0])", "end_values"),
        ("np.nanquantile(x, 0.5, method='lower')", "method"),
        ("np.polyfit(x[0], x[1], 1, full=True)", "full"),
        ("np.ravel(x, 'K')", "order"),
    ],
)
def test_an_unsupported_argument_is_named_and_nothing_is_written(x, call, name):
    spare = np.zeros((2, 2), np.float32)
    with pytest.raises(TypeError, match=rf"\b{name}\b"):
        eval(call, {"np": np, "x": x, "spare": spare})
    assert not spare.any()
    assert_close(x, f32([1, 2], [3, 4]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("np.maximum(x, 1j)", "no rule for complex"),
        ("np.maximum(x, None)", "combines with numbers"),
        ("np.maximum(x, ['a', 'b'])", "combines with numbers"),
        ("np.diag(x[None])", "vector or a matrix"),
        ("np.linalg.cross(x, x)", "3 elements"),
        ("np.roots(x[0] - 1)", "coefficient of 0"),
        ("np.polymul(x[0] - 1, x[1])", "leading coefficient"),
        ("np.polyfit(x[0] * 0 + 1, x[1], 1)", "do not determine"),
        ("np.max(x, where=x > 1)", "needs `initial`"),
        ("np.cov(x, aweights=[1, -1])", "negative"),
        ("np.geomspace(x, 0)", "must not be 0"),
        ("np.select([x > 0], [x, x])", "a choice for each"),
        ("np.split(x, 3)", "split"),
        ("np.array_split(x, 0)", "at least one section"),
        ("np.gradient(x, 1, 2, 3)", "3 spacings for 2 axes"),
        ("np.gradient(x, edge_order=2)", "more than 2 points"),
        ("np.interp(x, [0, 1], [0])", "one length"),
        ("np.convolve(x, x)", "vectors"),
        ("np.quantile(x, 2)", "between 0 and 1"),
        ("np.quantile(x, x[0, 0] / 2)", "`q` can have no gradient"),
        ("np.median(x[:0])", "nothing to choose"),
        ("np.cov(x, ddof=2)", "ddof=2"),
        ("np.einsum('ij,j', x, [1, 2, 3])", "einsum"),
        ("np.einsum('ijk', x)", "einsum"),
        ("np.linalg.inv(x[0])", "n, n"),
        ("np.linalg.multi_dot([x])", "two or more"),
    ],
)
def test_bad_input_is_explained(x, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eval(call, {"np": np, "x": x})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("function", [np.add, np.maximum, np.dot, np.append, np.hypot])
def test_plain_values_take_the_variables_dtype(function, dtype):
    dtype = pytest.importorskip("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype
    x = Variable(np.array([3, 6]).astype(dtype))
    for other in (np.array([4.0, 8.0]), np.array([4, 8]), [4.0, 8.0], np.float64(8), 8):
        for y in (function(x, other), function(other, x)):
            assert y.dtype == dtype
        assert_close(function(x, other), function([3.0, 6.0], other), rtol=2**-8)


def test_variables_of_two_dtypes_are_promoted(x):
    wide = Variable(np.ones(2))
    y = np.multiply(x, wide)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype) == (np.float64, np.float32)
    assert_close(wide.grad, [4, 6])
    assert np.maximum(x, Variable(i32(2, 3))).dtype == np.float32


@pytest.mark.parametrize("function", [np.sum, np.mean, np.sqrt, np.max, np.cumsum, np.transpose])
def test_integer_variables_follow_numpy(function, xp):
    y = function(Variable(xp.asarray(i32([1, 2], [3, 4]))))
    assert not y.requires_grad
    np.testing.assert_array_equal(host(y), function(i32([1, 2], [3, 4])), strict=True)


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
)
def test_augmented_assignment_rebinds_the_name_and_leaves_the_array(x, name):
    array = f32([5, 6], [7, 8])
    y = getattr(operator, f"i{name}")(array, x)
    assert y.creator is not None
    assert_close(y, getattr(operator, name)(array, x.array))
    assert_close(array, f32([5, 6], [7, 8]))


@pytest.mark.parametrize("number", [np.float32(2), np.float64(2), np.int64(2)])
def test_a_numpy_scalar_on_the_left_is_a_constant(number, xp):
    y = number * Variable(xp.ones(2, np.float32))
    assert (y.creator.label, y.dtype) == ("MulConstant", np.float32)
    assert_close(y, [2, 2])


def test_an_array_on_the_left_records_the_graph(xp):
    array = xp.asarray(f32(2, 3))
    assert_close(gradient_of(lambda x: array * x + array / x + array @ x, array), [5.5, 9 - 1 / 3])
    assert host(array < Variable(array[::-1])).tolist() == [True, False]


def test_the_adapters_load_at_their_first_use_and_operators_need_none():
    result = run_python("""
import sys, numpy, chainer_lite
x = numpy.ones(2) * chainer_lite.Variable(numpy.ones(2))
print(any("numpy_adapters" in name for name in sys.modules), numpy.sum(x), "scipy" in sys.modules)
""")
    assert result.stdout == "False variable(2.) False\n", result.stderr


@pytest.mark.parametrize("convert", [np.asarray, np.from_dlpack, Variable.tolist])
def test_conversion_never_drops_a_gradient(x, convert):
    with pytest.raises(TypeError, match=r"\.array"):
        convert(x * 1)
    with chainer_lite.no_backprop_mode():
        assert_close(np.array(convert(x)), x)
    assert_close(np.array(convert(Variable(x.array, requires_grad=False))), x)


def test_dlpack_shares_the_memory(xp):
    x = Variable(xp.arange(3.0), requires_grad=False)
    assert x.__dlpack_device__() == x.array.__dlpack_device__()
    exported = xp.from_dlpack(x)
    x.array[0] = 7
    assert_close(exported, [7, 1, 2])


@pytest.mark.parametrize("copy", [np.copy, np.positive, Variable.copy, Variable.flatten])
def test_copies_have_their_own_memory(x, copy):
    assert not np.shares_memory(copy(x), x)


def test_values_at_the_edges():
    assert np.isnan(np.median(Variable(f32(1, np.nan, 2, 3, 4))).array)
    assert_close(np.median(Variable(f32(1, 2, np.inf))), 2)
    limits = f32(np.inf, -np.inf, np.nan)
    assert_close(np.nan_to_num(Variable(limits)), np.nan_to_num(limits), rtol=0)
    ends = f32(np.inf, -np.inf, 1e30)
    assert_close(np.logaddexp(Variable(ends), ends), ends)
    assert_close(np.remainder(Variable(f32(-1, 1, 4, -4)), f32(3, -3, -2, 2)), [2, -2, 0, 0])
    assert_close(np.interp(Variable(f32(0, 1, 2)), [0, 1, 1], [3, 4, 5]), [3, 5, 5])


def test_gradients_at_the_edges():
    assert_close(gradient_of(lambda x: np.hypot(x, 0), f32(0, -2)), [0, -1])
    assert_close(gradient_of(lambda x: np.logaddexp(x, 0), f32(0, np.inf, -np.inf)), [0.5, 1, 0])
    assert_close(gradient_of(np.arcsinh, f32(0, 1e30)), [1, 1e-30])
    assert_close(gradient_of(np.sinc, np.array([0, 1e-9])), [0, -(np.pi**2) / 3 * 1e-9])
    assert_close(gradient_of(np.nanmean, f32(1, np.nan, 3)), [0.5, 0, 0.5])
