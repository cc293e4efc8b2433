"""Arrays of unusual kinds and dtypes, wherever they meet a Variable."""

import operator
import warnings

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Parameter, Variable, distributions, gradient_check, initializers
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.array_kinds import ARRAY_KINDS, with_first_masked
from tests.helpers import host

VALUES = np.array([[1.0, 2.0], [3.0, 5.0]])
OPERATORS = [
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv),
    *(operator.mod, operator.pow, operator.matmul, operator.lt, operator.eq),
]


def variable():
    return Variable(VALUES.T + 0.5)


def assigned(name, value):
    x = variable()
    setattr(x, name, value)
    return getattr(x, name)


def gradient_from(seed):
    x = variable()
    chainer_lite.backward([x * 2], [seed])
    return x.grad


def compiled_on(array):
    double = chainer_lite.compile(lambda x: F.sum(x) * 2)
    for _ in range(4):
        double(VALUES.copy())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "compile: .* Convert it to a plain array")
        return double(array)


class Returns(chainer_lite.FunctionNode):
    def __init__(self, array):
        self.array = array

    def forward(self, inputs):
        return (self.array,)


def copied(array):
    chainer_lite.backends.copyto(target := np.zeros((2, 2)), array)
    return target


USES = {
    "Variable": Variable,
    "as_variable": chainer_lite.as_variable,
    "Parameter": Parameter,
    "Parameter with a shape": lambda a: Parameter(a, (2, 2)),
    "Constant": lambda a: Parameter(initializers.Constant(a), (2, 2)),
    "initial weight": lambda a: L.Linear(2, 2, initialW=a).W,
    "array": lambda a: assigned("array", a),
    "grad": lambda a: assigned("grad", a),
    "grad of the constructor": lambda a: Variable(VALUES, grad=a).grad,
    "backward": gradient_from,
    "grad_outputs": lambda a: chainer_lite.grad([(x := variable()) * 2], [x], [a])[0],
    "compile": compiled_on,
    "output of a user's op": lambda a: Returns(a).apply((VALUES,))[0],
    "transform": chainer_lite.value_and_grad(lambda x: (x * x).sum()),
    "distribution": lambda a: distributions.Normal(a, 1.0).log_prob(0.5),
    "points": lambda a: distributions.Normal(variable(), 1.0).log_prob(a),
    "to_coo": lambda a: chainer_lite.utils.to_coo(a).data,
    "copyto": copied,
    "rows in a list": lambda a: np.add(variable(), [[a]]),
    "pad": lambda a: F.pad(variable(), 1, "constant", constant_values=a),
    "quantile": lambda a: np.percentile(variable(), [a]),
    "where": lambda a: np.where(a, variable(), 0),
    **{f.__name__: lambda a, f=f: f(variable(), a) for f in OPERATORS},
}
INDEX_USES = {
    "index": lambda i: variable()[i],
    "index in a tuple": lambda i: variable()[0, i],
    "index in a list": lambda i: variable()[[i], 0],
    "boolean index": lambda i: variable()[i.astype(bool)],
    "scatter_add": lambda i: F.scatter_add(VALUES[0], i, VALUES),
    "take": lambda i: np.take(variable(), i),
    "delete": lambda i: np.delete(variable(), i),
    "embed_id": lambda i: F.embed_id(i, VALUES),
    "pad_width": lambda i: F.pad(VALUES, i, "constant"),
}
EVERY_USE = [
    *(pytest.param(use, VALUES, id=name) for name, use in USES.items()),
    *(pytest.param(use, np.array([[1, 0], [1, 1]]), id=name) for name, use in INDEX_USES.items()),
]


def arrays_of(result):
    return [chainer_lite.as_array(y) for y in (result if type(result) is tuple else (result,))]


@pytest.mark.parametrize(("use", "array"), EVERY_USE)
def test_other_kinds_of_array_behave_as_plain_ones(use, array):
    for change in ARRAY_KINDS.values():
        actual, expected = arrays_of(use(change(array.copy()))), arrays_of(use(array))
        for got, want in zip(actual, expected, strict=True):
            assert type(got) is type(want)
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(("use", "array"), EVERY_USE)
def test_a_masked_element_is_refused(use, array):
    with pytest.raises(TypeError, match=r"masked elements.*\.filled"):
        use(with_first_masked(array))


@pytest.mark.parametrize(
    "use",
    [
        lambda: F.leaky_relu(VALUES, np.ma.masked),
        lambda: F.pad_sequence([VALUES], 3, np.ma.masked),
        lambda: F.repeat(VALUES, with_first_masked(np.array([1, 2])), 0),
        lambda: F.split_axis(VALUES, with_first_masked(np.array([1])), 0),
        lambda: F.sum(VALUES, np.ma.array(0, mask=True)),
        lambda: variable() * np.ma.masked,
        lambda: chainer_lite.Summary().add(np.ma.masked),
        lambda: gradient_check.check_backward(F.tanh, with_first_masked(VALUES), VALUES),
        lambda: chainer_lite.testing.assert_allclose(with_first_masked(VALUES), VALUES),
    ],
)
def test_a_masked_setting_is_refused(use):
    with pytest.raises(TypeError, match="masked elements"):
        use()


def test_a_loss_with_masked_targets_names_them():
    with pytest.raises(TypeError, match="mean_squared_error: x1: This array has masked elements"):
        F.mean_squared_error(Variable(np.zeros(2)), np.ma.array([1.0, 1e6], mask=[False, True]))


@pytest.mark.parametrize("function", OPERATORS)
def test_a_masked_array_on_the_left_raises(function):
    with pytest.raises(TypeError, match=r"masked elements|cut it off from its gradient"):
        function(with_first_masked(VALUES), variable())


@pytest.mark.parametrize("kind", ["matrix", "swapped bytes"])
@pytest.mark.parametrize("function", [f for f in OPERATORS if f is not operator.pow])
def test_other_kinds_of_array_on_the_left(function, kind):
    y = chainer_lite.as_array(function(ARRAY_KINDS[kind](VALUES), variable()))
    assert type(y) is np.ndarray
    np.testing.assert_allclose(y, function(VALUES, variable().array), strict=True)


@pytest.mark.parametrize("kind", ARRAY_KINDS)
def test_running_averages_of_any_kind_are_updated(kind):
    mean, var = (ARRAY_KINDS[kind](np.full(2, value)) for value in (0.0, 1.0))
    F.batch_normalization(VALUES, *VALUES, running_mean=mean, running_var=var, decay=0.5)
    np.testing.assert_allclose(np.asarray(mean), VALUES.mean(0) / 2)
    np.testing.assert_allclose(np.asarray(var), (1 + VALUES.var(0, ddof=1)) / 2)


def test_a_mapped_file_is_not_copied(tmp_path):
    mapped = np.memmap(tmp_path / "values", "f", "w+", shape=3)
    assert np.shares_memory(Variable(mapped).array, mapped)


def test_a_cast_gives_the_byte_order_of_the_machine():
    y = F.cast(VALUES, np.dtype("f").newbyteorder())
    np.testing.assert_array_equal(y.array, VALUES.astype("f"), strict=True)


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul])
@pytest.mark.parametrize(
    ("own", "other"),
    [(np.uint8(200), np.int64(300)), (np.uint8(200), np.int8(-3)), (np.int64(7), np.uint8(200))],
)
def test_integers_are_promoted_as_in_numpy(function, own, other, xp):
    own, other = np.array([own]), np.array([other])
    x, array = Variable(xp.asarray(own)), xp.asarray(other)
    np.testing.assert_array_equal(host(function(x, array)), function(own, other), strict=True)
    np.testing.assert_array_equal(host(function(array, x)), function(other, own), strict=True)


def test_functions_do_not_narrow_an_integer_array():
    x, wide = Variable(np.array([200], np.uint8)), np.array([300])
    assert F.add(x, wide).item() == F.scatter_add(x, [0], wide).item() == 500
    assert F.add(x, wide, wide).item() == 800
    with pytest.raises(OverflowError, match="int32 cannot hold the integer 4294967296"):
        Variable(np.zeros(1, np.int32)).copydata(Variable(np.array([2**32])))
    with pytest.raises(TypeError, match=r"rhs\.astype\('int64'\)"):
        Variable(wide) + x
    with pytest.raises(TypeError, match="No integer dtype holds both uint64 and int64"):
        Variable(np.ones(1, np.uint64)) + wide


@pytest.mark.parametrize("number", [256, -1, np.int64(300), 2**40])
@pytest.mark.parametrize(
    "function",
    [
        operator.add,
        lambda x, n: n * x,
        lambda x, n: np.where(x > 0, x, int(n)),
        lambda x, n: np.select([x > 0], [x], default=int(n)),
        lambda x, n: np.pad(x, 1, constant_values=(0, int(n))),
    ],
)
def test_an_integer_that_does_not_fit_is_refused(function, number):
    """NumPy is first to refuse some of these."""
    with pytest.raises(OverflowError, match=f"uint8.* {number}|{number} .*uint8"):
        function(Variable(np.ones(1, np.uint8)), number)


def test_the_largest_integers_that_fit_are_exact():
    assert (Variable(np.zeros(1, np.uint8)) + 255).item() == 255
    assert (Variable(np.zeros(1, np.int64)) + -(2**63)).item() == -(2**63)


@pytest.mark.parametrize("convert", [lambda x: F.cast(x, "f"), lambda x: x.astype(x.dtype), F.add])
def test_two_conversions_that_change_nothing_are_two_variables(convert):
    x = Variable(np.ones(1, "f"))
    a, b = convert(x), convert(x)
    assert [g.item() for g in chainer_lite.grad([a + b], [a, b, x])] == [1, 1, 2]
    assert a.array is x.array


def test_a_covariance_or_an_upper_factor_is_no_scale_tril():
    covariance = np.array([[2.0, 1.0], [1.0, 2.0]])
    lower = np.linalg.cholesky(covariance)
    for mistake in (covariance, lower.T):
        with pytest.raises(TypeError, match="not zero above its diagonal"):
            distributions.MultivariateNormal(np.zeros(2), scale_tril=mistake)
    gaussian = distributions.MultivariateNormal(np.zeros(2), scale_tril=lower)
    np.testing.assert_allclose(gaussian.covariance.array, covariance)
