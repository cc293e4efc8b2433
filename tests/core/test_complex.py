"""Complex Variables and transforms, against closed forms."""

import cmath

import numpy as np
import pytest

import chainer_lite
from chainer_lite import (
    Function,
    FunctionNode,
    Variable,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    optimizers,
    vjp,
    vmap,
)
from chainer_lite import functions as F
from chainer_lite.autograd.errors import InvalidType
from tests.helpers import host

Z = np.array([0.3 + 0.8j, -1.2 + 0.4j, 0.7 - 1.5j])
T = np.array([1 - 2j, 0.5j, -1 + 0.25j])
X = np.array([0.5, -1.0, 2.0])


def assert_close(actual, expected, tolerance=1e-12):
    np.testing.assert_allclose(host(actual), expected, tolerance, tolerance, equal_nan=False)


def squared_length(z):
    return np.sum(z * np.conj(z)).real


# The convention


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_the_gradient_is_d_dx_minus_i_d_dy(dtype, xp):
    z = Variable(xp.asarray(Z.astype(dtype)))
    loss = (3 * z.real + z.imag**2).sum()
    loss.backward()
    assert (z.grad.dtype, loss.dtype) == (dtype, np.finfo(dtype).dtype)
    assert_close(z.grad, 3 - 2j * Z.imag, 1e-6)


def test_the_transforms_share_the_convention(xp):
    z, t = xp.asarray(Z), xp.asarray(T)
    assert_close(grad(squared_length)(z), 2 * Z.conj())
    assert_close(vjp(np.sin, z)[1](t)[0], T * np.cos(Z))
    assert_close(jvp(np.sin, (z,), (t,))[1], T * np.cos(Z))
    assert_close(jvp(lambda z: z * z.conj(), (z,), (t,))[1], 2 * (Z * T.conj()).real)
    assert_close(vmap(grad(abs))(z), Z.conj() / abs(Z))
    assert_close(vmap(grad(np.angle))(z), -1j / Z)


def test_second_derivatives_by_a_complex_argument():
    def f(z):
        return squared_length(z) + np.sum(z**3).real

    expected = 2 * T.conj() + 6 * Z * T
    assert_close(hvp(f, (Z,), (T,)), expected)
    assert_close(jvp(grad(f), (Z,), (T,))[1], expected)


def test_numbers_as_arguments():
    assert_close(grad(lambda z: abs(z) ** 2)(3 + 4j), 6 - 8j)
    assert_close(jvp(np.exp, (1j,), (1.0,))[1], cmath.exp(1j))


# Dtypes


@pytest.mark.parametrize(
    ("dtype", "result"),
    [("float16", "complex64"), ("float32", "complex64"), ("float64", "complex128")],
)
@pytest.mark.parametrize("other", [2j, np.complex128(2j), np.full(3, 2j, np.complex64)])
def test_a_plain_complex_value_takes_the_variables_precision(dtype, result, other):
    x = Variable(X.astype(dtype))
    for y in (x * other, other * x, np.multiply(x, other), F.add(x - x, other * X, 0j)):
        assert y.dtype == result
        assert_close(y, 2j * X)
    (x * other).imag.sum().backward()
    np.testing.assert_array_equal(x.grad, np.full(3, 2, dtype), strict=True)


def test_variables_must_have_one_precision():
    x = Variable(X.astype(np.float32))
    assert (x * Variable(Z.astype(np.complex64))).dtype == np.complex64
    with pytest.raises(InvalidType, match=r"lhs\.astype\('complex128'\)"):
        x * Variable(Z)
    with pytest.raises(InvalidType, match=r"rhs\.astype\('complex128'\)"):
        Variable(Z) * x
    with pytest.raises(InvalidType, match="would lose"):
        Variable(np.arange(3)) * 1j


def test_a_cast_to_real_warns_once_and_keeps_the_real_part():
    z = Variable(Z)
    with pytest.warns(np.exceptions.ComplexWarning):
        x = z.astype(float)
    (x * x).sum().backward()
    assert_close(z.grad, 2 * Z.real)
    with pytest.warns(np.exceptions.ComplexWarning) as caught:
        assert_close(jvp(lambda z: z.astype(float), (Z,), (T,))[1], T.real)
    assert len(caught) == 1


def test_the_parts_do_not_mix_where_one_is_infinite():
    z = Variable(np.array([1 + 1j]))
    (gz,) = grad([z.imag], [z], [np.array([np.inf])])
    assert (gz.array.real, gz.array.imag) == (0, -np.inf)


# Branch cuts and special points


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("function", "point"),
    [
        *[(f, -2.0) for f in (np.sqrt, np.log, np.log1p, lambda z: z**0.3)],
        *[(f, x) for f in (np.arcsin, np.arccos, np.arctanh) for x in (2.0, -2.0)],
        *[(np.arccosh, x) for x in (0.5, -0.5, -2.0)],
        *[(f, x) for f in (np.arcsinh, np.arctan) for x in (2j, -2j)],
    ],
)
def test_the_slope_along_a_cut_is_on_the_values_side(function, point, side):
    def near(step):
        """The sign of the zero chooses the side."""
        if isinstance(point, complex):
            return np.array([complex(side * 0.0, point.imag + step)])
        return np.array([complex(point + step, side * 0.0)])

    along = np.array([1j if isinstance(point, complex) else 1])
    value, slope = jvp(function, (near(0),), (along,))
    assert_close(value, function(near(0)))
    assert_close(slope, (function(near(1e-6)) - function(near(-1e-6))) / 2e-6, 1e-8)


@pytest.mark.parametrize(
    ("function", "slope"),
    [(abs, 0), (np.angle, 0), (np.sign, 0), (np.sinc, 0), (lambda z: z**2, 0), (lambda z: z**1, 1)],
)
def test_slopes_at_zero(function, slope, xp):
    zero = xp.zeros(2, complex)
    value, tangent = jvp(function, (zero,), (zero + 1,))
    assert_close(value, function(np.zeros(2, complex)))
    assert_close(tangent, [slope] * 2)


def test_the_sign_of_extreme_numbers():
    z = np.array([complex(np.inf, 1), complex(2, -np.inf), 1e-320j, 3e300 + 4e300j])
    assert_close(np.sign(Variable(z)), [1, -1j, 1j, 0.6 + 0.8j])


def test_a_product_with_a_zero_factor(xp):
    z = xp.asarray([2j, 0, 1 + 1j])
    assert_close(vjp(np.prod, z)[1](1.0)[0], [0, 2j * (1 + 1j), 0])


# Jacobians


@pytest.mark.parametrize("shape", [(5, 3), (2, 3)], ids=["forward", "reverse"])
def test_jacobians_with_one_complex_side(shape, xp):
    A = np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j]
    matrix = xp.asarray(A)
    J = jacobian(lambda x: np.exp(matrix @ x))(xp.asarray(X))
    assert_close(J, np.exp(A @ X)[:, None] * A)
    J = jacobian(lambda z: abs(matrix @ z) ** 2)(xp.asarray(Z))
    assert_close(J, 2 * (A @ Z).conj()[:, None] * A)


def test_the_hessian_of_a_complex_function_of_reals():
    assert_close(hessian(lambda x: np.exp(Z @ x))(X), np.exp(Z @ X) * np.outer(Z, Z))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: grad(np.sum)(Z), r"grad: .*complex128.*`\.real`"),
        (lambda: jacobian(np.conj)(Z), "jacobian: .*holomorphic"),
        (lambda: hessian(squared_length)(Z), "hessian: .*real and imaginary parts"),
        (lambda: Variable(Z).sum().backward(), "complex128, so it has no default gradient"),
        (lambda: grad([(z := Variable(Z)) * 2], [z]), "no default gradient"),
        (lambda: jvp(np.sin, (X,), (T,)), "must be real"),
        (lambda: F.relu(Z), "no rule for complex numbers"),
        (lambda: np.clip(Variable(Z), 0, 1), "no rule for complex numbers"),
        (lambda: np.interp(Variable(Z), X, X), "interp: x is complex128"),
        (lambda: F.gumbel_softmax(X, Z, 0), "tau is complex128"),
        (lambda: F.scatter_add(X, slice(None), Z), r"a\.astype\('complex128'\)"),
    ],
)
def test_what_has_no_meaning_is_refused(call, advice):
    with pytest.raises(InvalidType, match=advice):
        call()


# Leaving the graph


@pytest.mark.parametrize("convert", [complex, cmath.exp, lambda z: Z.copy().fill(z)])
def test_a_conversion_keeps_the_gradient_or_raises(convert):
    with pytest.raises(TypeError, match="cut it off"):
        convert(Variable(Z)[0])


def test_a_constant_converts():
    assert complex(Variable(Z, requires_grad=False)[0]) == Variable(Z)[0].item() == Z[0]


def test_the_statistics_of_a_variable_have_both_parts():
    assert "mean=2.00000000+1.00000000j" in Variable(np.array([1 + 1j, 3 + 1j])).debug_print()


@pytest.mark.parametrize("kind", [optimizers.SGD, optimizers.Adam])
def test_an_optimizer_refuses_a_complex_parameter_and_changes_nothing(kind):
    link = chainer_lite.Link()
    with link.init_scope():
        link.a, link.z = chainer_lite.Parameter(X.copy()), chainer_lite.Parameter(Z.copy())
    optimizer = kind().setup(link)
    for step in (lambda: optimizer.update(lambda: squared_length(link.a * link.z)), link.z.update):
        with pytest.raises(TypeError, match="z is complex128"):
            step()
    assert optimizer.t == 0
    assert_close(link.a, X)
    assert_close(link.z, Z)

    link.z.requires_grad = False
    optimizer.update(lambda: squared_length(link.a * link.z))
    assert (abs(link.a.array) < abs(X)).all()


# Users' ops


class ConjugateSquare(FunctionNode):
    def forward(self, inputs):
        self.retain_inputs((0,))
        return (inputs[0].conj() ** 2,)

    def backward(self, indexes, gys):
        return (2 * self.get_retained_inputs()[0] * gys[0].conj(),)


class ConjugateSquareOnArrays(Function):
    def forward(self, inputs):
        return (inputs[0].conj() ** 2,)

    def backward(self, inputs, gys):
        return (2 * inputs[0] * gys[0].conj(),)


class ConjugateSquareWithHalfAGraph(ConjugateSquare):
    def backward(self, indexes, gys):
        return (2 * self.get_retained_inputs()[0] * (gys[0].real - 1j * gys[0].imag.array),)


@pytest.mark.parametrize(
    "f",
    [
        lambda z: ConjugateSquare().apply((z,))[0],
        lambda z: ConjugateSquareOnArrays()(z),
        lambda z: ConjugateSquareWithHalfAGraph().apply((z,))[0],
    ],
)
def test_forward_mode_through_a_users_backward(f):
    assert_close(jvp(f, (Z,), (T,))[1], 2 * (Z * T).conj())


# Other paths


def field_energy(z, A, k):
    field = np.exp(k * z) * z + 2 * z[::-1] - 0.5j
    return np.sum(abs(A @ field.reshape(len(A), -1)) ** 2) + np.mean(field.imag)


def field_energy_gradient(z, A, k):
    field = np.exp(k * z) * z + 2 * z[::-1] - 0.5j
    g = (2 * A.T @ (A @ field.reshape(len(A), -1)).conj()).ravel() - 1j / z.size
    return g * np.exp(k * z) * (1 + k * z) + 2 * g[::-1]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 1e-4), ("complex128", 1e-11)])
@pytest.mark.parametrize("side", [2, 300])
def test_large_arrays_and_replays(side, dtype, tolerance, compiled, xp):
    if side > 2 and xp is not np:
        pytest.skip("only the CPU has another path for large arrays")
    random = np.random.default_rng(0)
    gradient = chainer_lite.compile(grad(field_energy)) if compiled else grad(field_energy)
    for k in [0.5j] * 4 + [0.25 - 0.1j] if compiled else [0.5j]:
        z, A = (random.uniform(-1, 1, (2, side, side, 2)) @ [1, 1j]).astype(dtype)
        z, A = z.ravel(), A / side
        actual = gradient(xp.asarray(z), xp.asarray(A), k)
        assert actual.dtype == dtype
        assert_close(actual, field_energy_gradient(z, A, k), tolerance)
    if compiled:
        assert "times_minus_i" in gradient.ir()


def test_a_traced_complex_number_is_an_input_of_the_replay():
    f = chainer_lite.compile(lambda x, z: np.where(x > 0, Variable(x) * z[0], z[1]).array)
    for k in range(1, 5):
        assert_close(f(X, Z * k), np.where(X > 0, X * Z[0] * k, Z[1] * k))


def test_a_complex_number_for_each_example():
    x = Variable(X.astype(np.float32))
    y = vmap(lambda z: x * z)(Z)
    assert y.dtype == np.complex64
    assert_close(y, np.outer(Z, X), 1e-6)
