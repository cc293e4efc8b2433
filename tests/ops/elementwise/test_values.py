"""A decorated function has the value of the undecorated one, and that value's derivatives."""

import functools
import math
import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.special

import chainer_lite
from chainer_lite import Variable, elementwise
from chainer_lite import functions as F
from chainer_lite.formulas.expressions import as_expr
from tests.helpers import host
from tests.ops.elementwise.references import X, assert_same, check, differences, gradients

EDGES = np.array([-np.inf, -3, -1, -0.5, -0.0, 0, 0.1, 0.5, 1, 2, 2.5, np.inf, np.nan])
NOT_FOR_FORMULAS = {"frexp", "ldexp", "modf", "nextafter", "spacing", "divmod"}
UFUNCS = {
    each.__name__: each
    for each in vars(np).values()
    if isinstance(each, np.ufunc)
    and each.signature is None
    and any(types.startswith("d") for types in each.types)
    and each.__name__ not in NOT_FOR_FORMULAS
} | {
    f"scipy.{name}": getattr(scipy.special, name)
    for name in (
        *("erf", "erfc", "erfcx", "erfinv", "erfcinv", "ndtr", "log_ndtr", "ndtri", "gammaln"),
        *("digamma", "expit", "log_expit", "logit", "xlogy", "xlog1py", "expm1", "log1p"),
    )
}


def mish(x):
    return x * np.tanh(np.log1p(np.exp(x)))


def calling(ufunc):
    return (lambda a: ufunc(a)) if ufunc.nin == 1 else (lambda a, b: ufunc(a, b))


@pytest.mark.parametrize("name", UFUNCS)
def test_ufunc(name):
    ufunc = UFUNCS[name]
    inside = np.array([0.15, 0.4, 0.85]) + (name == "arccosh")
    check(calling(ufunc), *[inside, np.array([0.7, 0.11, 0.3])][: ufunc.nin])
    edges = np.meshgrid(*[EDGES] * ufunc.nin)
    with np.errstate(all="ignore"):
        assert_same(elementwise(calling(ufunc))(*edges), ufunc(*edges))
        assert elementwise(calling(ufunc))(*np.float32(edges)).dtype == np.float32


@pytest.mark.gpu
@pytest.mark.parametrize(
    "names",
    [
        ("remainder", "floor_divide", "fmax", "heaviside", "copysign", "logical_xor", "hypot"),
        ("logaddexp2", "signbit", "isfinite", "cbrt", "exp2", "arccosh", "scipy.xlogy"),
    ],
)
def test_ufuncs_at_edges_on_a_gpu(names):
    ufuncs = [UFUNCS[name] for name in names]

    def chosen(a, b, which):
        return np.select([which == n for n in range(7)], [f(*(a, b)[: f.nin]) for f in ufuncs])

    arrays = np.meshgrid(EDGES, EDGES, np.arange(7.0))
    with np.errstate(all="ignore"):
        assert_same(elementwise(chosen)(*map(chainer_lite.cuda.to_gpu, arrays)), chosen(*arrays))


def with_aliases(x):
    y = 2 * x
    alias, twin = y, +y
    y += 1
    y *= x
    mask = x > 0
    mask &= x < 1
    return alias - twin * mask


def with_loops(x):
    total = sum(x**n / math.factorial(n) for n in range(5))
    for coefficient in (0.5, -2):
        total = total * x + coefficient
    return total + mish(x)


FORMULAS = {
    "operators": lambda x: abs(-x) + +x % 0.7 + 3 // x + sum(divmod(x, 0.45)) + 2**x + 1 / x,
    "powers": lambda x: x**0 + x**1 + x**3 + x**-2 + abs(x) ** 0.5 + abs(x) ** 2.5 + x**20,
    "clip": lambda x: np.clip(x, -1, 0.5) + x.clip(max=0) + np.clip(0.1, x, None),
    "select": lambda x: np.select([x < -1, x < 0.5], [x * x, 3], np.sin(x)),
    "like": lambda x: np.zeros_like(x) + np.ones_like(x) / x + np.full_like(x, 2.7, int),
    "round": lambda x: np.round(x) + (x / 7).round(2) + np.around(x * 77, -1),
    "sinc": lambda x: np.sinc(x) + np.sinc(x / 100),
    "astype": lambda x: (x > 0).astype(x.dtype) * x + (3 * x).astype(int) + x.astype(bool),
    "constants": lambda x: x * np.float32(0.5) + np.array(2.0) * x + np.int8(3) + True,
    "finfo": lambda x: np.finfo(x.dtype).eps * 1e15 * x,
    "isinstance": lambda x: x if isinstance(x, np.ndarray) else -x,
    "array module": lambda x: chainer_lite.backend.get_array_module(x).exp(x),
    "array namespace": lambda x: x.__array_namespace__().exp(x),
    "polyval": lambda x: np.polyval([1, 2, 3], x) + np.polyval([x, x * x], x),
    "isclose": lambda x: np.isclose(x, 0.3, atol=0.1) * x + np.isclose(1, x, 0.5, equal_nan=True),
    "fix": lambda x: np.fix(3 * x) * x,
    "real": lambda x: x.real * np.real(x) + x.imag,
    "aliases": with_aliases,
    "loops": with_loops,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formula(name):
    check(FORMULAS[name], X + 0.013)


def test_nan_to_num_and_infinities():
    def f(x):
        return np.nan_to_num(x, nan=7, neginf=-9) / 2 + np.isposinf(x) - 2 * np.isneginf(x)

    assert_same(elementwise(f)(EDGES), f(EDGES))


def test_masks_as_numbers(device):
    def f(x):
        high, low = x > 0, x < 1
        either, both = high + low, high * low
        count = 1 * high + low + 1 / (2 - high)
        logic = (high ^ low) * 8 + ~high * 16 + (high == low) * 32 + (high | False) * 64
        return high * x + either + 2 * both + 4 * count + logic + np.where(x - 0.3, 1, 1000)

    x = np.array([-1, 0.3, 0.5, 2, np.nan])
    assert_same(elementwise(f)(device.send(x)), f(x))


def test_a_mask_as_the_result_is_zeros_and_ones():
    y = elementwise(lambda x: x > 0)(np.float32(X))
    assert y.dtype == np.float32
    assert_same(y, X > 0)


def test_mish_is_one_node_with_its_gradient(device):
    x = Variable(device.send(X))
    y = elementwise(mish)(x)
    assert (y.creator.label, y.creator.inputs) == ("mish", (x.node,))
    check(mish, X, send=device.send)


def test_small_powers_keep_the_numba_loop():
    f = elementwise(lambda x: x**2 + x**3 + x**0.5 + np.square(x) + x**-1 + np.power(x, 4.0))
    rule = f(np.ones(2)).creator._rule
    assert rule.formula.emitted("numba")
    assert rule.partials[0].formula.emitted("numba")


def test_powers_have_all_derivatives_at_zero():
    derivative = elementwise(lambda x: x**3)
    for expected in (0, 0, 6):
        derivative = chainer_lite.grad(derivative)
        assert derivative(0.0) == expected


@pytest.mark.parametrize(
    "root",
    [
        lambda x: np.where(x > 0, np.sqrt(x), 0),
        lambda x: np.sqrt(np.maximum(x, 0)),
        lambda x: np.where(x <= 0, 0, x) ** 0.5,
        lambda x: (np.clip(x, 0, 5) * np.maximum(0, x)) ** 0.25,
    ],
)
def test_a_branch_that_is_not_taken_leaves_no_nan(root):
    slope = chainer_lite.grad(lambda x: F.sum(elementwise(root)(x)))
    x = np.array([-1.0, 4.0])
    with np.errstate(all="ignore"):
        assert_same(slope(x), [0, 0.25])
        assert_same(chainer_lite.jvp(slope, (x,), (np.ones(2),))[1], [0, -1 / 32])


def test_results_that_ignore_inputs_are_new_arrays_of_the_broadcast_shape(device):
    a, b = np.arange(6.0).reshape(2, 3), np.ones((2, 1, 1))
    for function, value, slope in [(lambda b, a: a, a, 2), (lambda b, a: 2, 2, 0)]:
        f, inputs = elementwise(function), [device.send(b), device.send(a.copy())]
        assert_same(f(*inputs), np.broadcast_to(value, (2, 2, 3)))
        assert_same(gradients(f, *inputs)[1], np.full((2, 3), slope))
        f(inputs[1], inputs[1]).array[...] = -1
        assert_same(inputs[1], a)


@pytest.mark.parametrize("function", [lambda x: x, lambda x: +x, lambda x: x**1, np.positive])
def test_the_result_is_never_the_input(function):
    assert not np.shares_memory(elementwise(function)(X).array, X)


def test_special_constants(device):
    def f(x):
        zeros = np.where(x < 0, -0.0, 0.0)
        return np.where(x > 1, np.nan, np.copysign(np.minimum(x * x, np.inf), zeros))

    assert_same(elementwise(f)(device.send(X)), f(X))
    assert as_expr(0.0) is not as_expr(-0.0)


def test_a_constant_beyond_float32_is_fine_in_float64():
    check(lambda x: x * 1e300 / 1e299, X)


def test_long_formulas():
    def f(x):
        for step in range(1500):
            x = np.maximum(x + 0.001, -1 - step)
        return x

    check(f, X)
    assert len(elementwise(f).cuda_source()) < 1500 * 500


@pytest.mark.parametrize("derive", [lambda f: f, lambda f: lambda x: gradients(f, x)])
def test_memory_does_not_grow_with_the_steps_of_a_loop(derive):
    def euler(x, *, steps):
        for _ in range(steps):
            x = x + 0.01 * np.sin(np.maximum(x, 0))
        return x

    x, peaks = np.ones(10_000), []
    for steps in (10, 100):
        f = derive(elementwise(functools.partial(euler, steps=steps)))
        with chainer_lite.using_config("use_numba", "never"):
            f(x)
            tracemalloc.start()
            f(x)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


def test_any_parameter_names():
    def f(gy, y, np, self, inputs, shared0, größe, *, dtype=2, x0=3):
        product = gy * y
        return product * product + np * self - inputs / shared0 + größe * dtype * x0

    check(f, *[X + n for n in range(7)])
    assert_same(elementwise(f)(X, X, X, self=X, inputs=X, shared0=X, größe=X), f(*[X] * 7))


class Scaling:
    def __call__(self, x):
        return 3 * x


def test_other_callables():
    check(Scaling(), X)
    check(functools.partial(lambda a, x, *, b: a * x + b, 2, b=1), X)
    check(lambda *xs: sum(x * x for x in xs), X, X + 1, X + 2)
    check(np.hypot, X, X + 1)
    assert_same(elementwise(elementwise(mish))(X), mish(X))


def test_two_functions_with_one_name(device):
    x = device.send(X)
    assert_same(elementwise(lambda x: x + x)(x), X + X)
    assert_same(elementwise(lambda x: x * x)(x), X * X)


# Arguments


def blend(a, b, *, rate=0.25):
    return a * (1 - rate) + b * b * rate


def test_broadcasting_and_strides(device):
    a, b = np.arange(24.0).reshape(4, 6), X[:4, None]
    f, inputs = elementwise(blend), (device.send(a)[:, ::-2], device.send(b))
    assert_same(f(*inputs), blend(a[:, ::-2], b))
    assert_same(gradients(f, *inputs)[1], 3 * 0.5 * b)


def test_the_largest_array_leads_the_loop():
    a, b = Variable(np.ones(1)), Variable(X)
    y = elementwise(blend)(a, b)
    assert y.creator.inputs == (b.node, a.node)
    assert_same(y, blend(1, X))


def test_the_lead_does_not_depend_on_earlier_calls():
    f, row = elementwise(blend), Variable(X)
    for shape in [(1,), (1, 6), (4, 6), (1,)]:
        other = Variable(np.ones(shape))
        lead = other if len(shape) == 2 else row
        assert f(row, other).creator.inputs[0] is lead.node
        assert f(a=row, b=other).creator.inputs[0] is lead.node


def test_a_flag_or_a_count_is_not_taken_for_the_input():
    assert_same(elementwise(lambda flip, x: -x if flip else x)(True, 3.0), -3)
    assert_same(elementwise(lambda n, x: sum(x**k for k in range(n)))(3, 2.0), 7)


def test_numbers_and_keywords():
    f = elementwise(blend)
    for _ in range(2):  # the second calls find their plans
        assert_same(f(X, 2), blend(X, 2))
        assert_same(f(np.int8(2), Variable(X), rate=1), blend(2, X, rate=1))
        assert_same(f(b=X, a=X + 1, rate=np.float32(0.5)), blend(X + 1, X, rate=0.5))
        assert_same(f(a=X, b=X + 1), blend(X, X + 1))
        assert_same(f(X, np.array(3.0)), blend(X, 3))
        assert_same(f(1, 2.0), blend(1, 2))
        assert f(np.float32(1), 2.0).dtype == np.float32
        assert f(np.float32(X), np.float64(2), rate=np.float64(0.5)).dtype == np.float32


def test_keywords_are_python_values():
    def f(x, *, scale=1.0, mode=None, terms=(1, 2)):
        y = sum(term * x for term in terms) * math.sqrt(scale)
        return y if mode is None or scale > 5 else -y

    decorated = elementwise(f)
    for keywords in [{}, {"mode": "a"}, {"mode": "a", "scale": 9}, {"terms": (4,)}, {}]:
        assert_same(decorated(X, **keywords), f(X, **keywords))


def test_arithmetic_on_keywords_is_not_rounded_to_float32():
    x, rate = np.float32(X), 1 - 1e-9
    assert_same(elementwise(blend)(x, 0, rate=rate), blend(x, 0, rate=rate), 1e-6)


def test_the_sign_of_a_zero_keyword_counts():
    f = elementwise(lambda x, *, zero: np.copysign(x, zero))
    for zero in (0.0, -0.0, 0.0, -0.0):
        assert_same(f(X, zero=zero), np.copysign(X, zero))


def test_closures_of_one_function_share_their_kernels():
    results = [elementwise(lambda x, n=n: x / n)(X) for n in range(1, 9)]
    assert len({type(y.creator) for y in results}) <= 2
    assert_same(np.array(results), X / np.arange(1, 9)[:, None])


def test_partials_of_one_function_share_their_kernels():
    def scaled(x, *, rate):
        return rate * x

    results = [elementwise(functools.partial(scaled, rate=n))(X) for n in range(8)]
    assert len({type(y.creator) for y in results}) <= 2
    assert_same(np.array(results), np.outer(range(8), X))


def test_an_expression_is_freed_with_its_formula():
    expr = as_expr(0.123456) + 1
    references = weakref.ref(expr), weakref.ref(expr.arguments[0])
    del expr
    assert [each() for each in references] == [None, None]


def test_a_changing_keyword_needs_no_new_kernels(device):
    f, x = elementwise(lambda x, *, rate: x * (1 - rate)), device.send(X)
    results = {rate: f(x, rate=rate) for rate in np.linspace(0, 1, 300).tolist()}
    assert len({type(y.creator) for y in results.values()}) <= 2
    for rate, y in results.items():
        assert_same(y, X * (1 - rate))


@pytest.mark.parametrize("shape", [(), (1,), (0, 3)])
def test_tiny_arrays(shape):
    x = np.full(shape, 0.5, np.float32)
    assert_same(elementwise(mish)(x), mish(x), 1e-6)
    assert_same(gradients(elementwise(mish), x)[0], differences(mish, [x.astype(float)], 0), 1e-6)


def test_a_0_dimensional_numpy_array_goes_to_the_device(xp):
    assert_same(host(elementwise(blend)(np.array(2.0), xp.asarray(X))), blend(2, X))
