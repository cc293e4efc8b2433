"""The checks on complex inputs, parameters, outputs and upstream gradients."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import testing
from chainer_lite.backends.arrays import to_host
from chainer_lite.gradient_check import (
    NondifferentiableError,
    OpCheckError,
    check_backward,
    check_double_backward,
    check_op,
    numerical_grad,
)
from tests.gradient_check.complex_ops import (
    RIGHT,
    WRONG,
    complex_normal,
    cube,
    op_of,
    phase,
    twisted,
    twisted_jvp,
    twisted_vjp,
)

each_dtype = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


def upstream_for(function, z, xp=np):
    y = function(chainer_lite.Variable(z))
    gy = complex_normal(y.shape, 1, xp=xp)
    return (gy if y.dtype.kind == "c" else gy.real).astype(y.dtype)


# check_backward and check_double_backward


@each_dtype
@pytest.mark.parametrize("name", RIGHT)
def test_right_ops_pass(name, dtype, xp):
    z = complex_normal((2, 3), dtype=dtype, xp=xp)
    gy = upstream_for(RIGHT[name], z, xp)
    check_backward(RIGHT[name], z, gy)
    check_double_backward(RIGHT[name], z, gy, complex_normal((2, 3), 2, dtype, xp))


@each_dtype
@pytest.mark.parametrize("name", WRONG)
def test_mistakes_are_named(name, dtype):
    (function, message), z = WRONG[name], complex_normal((2, 3), dtype=dtype)
    with pytest.raises(AssertionError, match=message) as caught:
        check_backward(function, z, upstream_for(function, z))
    assert "The gradient of x_data[0][" in str(caught.value)


def test_a_mistake_is_named_on_either_device(xp):
    z = complex_normal((3,), xp=xp)
    with pytest.raises(AssertionError, match="PyTorch's convention"):
        check_backward(WRONG["PyTorch's cube"][0], z, complex_normal((3,), 1, xp=xp))


@pytest.mark.parametrize("name", ["conjugated gy", "real part of gy", "holomorphic conj"])
@pytest.mark.parametrize("gy", [np.array(1.0), np.ones(3), np.array([1.0, -2, 3]), None], ids=str)
def test_a_real_upstream_gradient_hides_nothing(name, gy):
    z = complex_normal(np.shape(gy))
    check_backward(RIGHT["twisted"], z, gy)
    with pytest.raises(AssertionError, match="is wrong in its"):
        check_backward(WRONG[name][0], z, gy)


@pytest.mark.parametrize(("error", "part", "claimed"), [(1, "real", 7), (1j, "imaginary", 9)])
def test_the_message_shows_one_part_of_one_element_among_many(error, part, claimed):
    z, errors = complex_normal((50, 40)), np.zeros((50, 40), complex)
    z[17, 3], errors[17, 3] = 3 - 4j, error
    function = op_of(lambda z: abs(z) ** 2, lambda z, gy: gy * (2 * np.conj(z) + errors))
    with pytest.raises(AssertionError) as caught:
        check_backward(function, z, np.ones(z.shape))
    lines = [" ".join(line.split()) for line in str(caught.value).splitlines()]
    assert lines[0] == f"The gradient of x_data[0][17, 3] is wrong in its {part} part."
    assert lines[1] == f"from backward: {claimed}"
    assert lines[2].startswith(f"finite differences: {claimed - 1} ")
    assert lines[4] == "at the value: 3-4j"


def test_a_real_input_with_a_complex_output():
    x, gy = np.linspace(0, 1, 4, dtype="f"), complex_normal((4,), dtype="F")
    check_backward(op_of(phase, lambda x, gy: np.real(gy * 1j * phase(x))), x, gy)
    with pytest.raises(AssertionError, match="for the conjugate of gy"):
        check_backward(op_of(phase, lambda x, gy: np.real(gy * np.conj(1j * phase(x)))), x, gy)


class Filter(chainer_lite.Link):
    def __init__(self, square):
        super().__init__()
        self.square = square
        self.add_persistent("offset", complex_normal((3,), 4, "F"))
        with self.init_scope():
            self.W = chainer_lite.Parameter(complex_normal((3,), 3, "F"))

    def forward(self, z, x):
        y = self.square(self.W) * z * x + self.offset
        return y, F.sum(abs(y) ** 2) * 1000


def test_parameters_and_a_mix_of_real_and_complex(xp):
    device = chainer_lite.backend.get_device_from_array(xp.zeros(1))
    link, wrong = (Filter(f).to_device(device) for f in (twisted, WRONG["PyTorch's cube"][0]))
    inputs = complex_normal((2, 3), 0, "F", xp), xp.array([1, 2, 3], "f")
    gys, W = (complex_normal((2, 3), 1, "F", xp), xp.array(0.7, "f")), link.W.array
    check_backward(link, inputs, gys, link.W)
    check_double_backward(link, inputs, gys, inputs, link.W, W)
    with pytest.raises(AssertionError, match=r"params\[0\] \(W\)\[\d\] is wrong in its"):
        check_backward(wrong, inputs, gys, wrong.W)
    assert link.W.array is W
    assert link.offset.dtype == "F"
    np.testing.assert_array_equal(to_host(W), complex_normal((3,), 3, "F"))


@each_dtype
@pytest.mark.parametrize(
    "z",
    [
        [1, 2, -3],
        [1j, -2j],
        [1 + 1e-17j, 2 - 3e-16j, 1e-17 + 1j],
        [1e-6 + 2e-6j, 3e-6j],
        [1e4 + 1j],
    ],
    ids=str,
)
def test_parts_that_are_zero_or_tiny(z, dtype):
    z = np.array(z, dtype)
    gy = complex_normal(z.shape, dtype=dtype)
    check_backward(RIGHT["twisted"], z, gy)
    check_backward(RIGHT["abs"], z, gy.real)
    with pytest.raises(AssertionError, match="is wrong in its"):
        check_backward(WRONG["no imaginary part"][0], z, gy)


@each_dtype
def test_imaginary_parts_that_are_rounding_errors_cost_few_calls(dtype):
    z, calls = complex_normal((500,)), []

    def squared_modulus(z):
        calls.append(z)
        return z * np.conj(z)

    check_backward(squared_modulus, (abs(z) + 1e-16j * z.imag).astype(dtype), z)
    assert len(calls) < 30


def test_a_second_derivative_that_forgets_a_conjugate():
    forgetful = WRONG["holomorphic conj"][0]
    function = op_of(twisted, lambda z, gy: gy * 2 * z * forgetful(z) + np.conj(gy * z * z))
    z = complex_normal((3,))
    check_backward(function, z, np.ones(3))
    with pytest.raises(AssertionError, match=r"In the second derivative.*is wrong in its"):
        check_double_backward(function, z, np.ones(3), np.ones(3))


def test_a_branch_cut_is_no_pass():
    with pytest.raises(NondifferentiableError):
        check_backward(np.log, np.array([-1 + 0j]), np.array([1j]), detect_nondifferentiable=True)


@pytest.mark.parametrize("dtype", ["float32", "complex64", "complex128"])
def test_the_dtype_of_the_differences_keeps_the_imaginary_part(dtype):
    z, gy = complex_normal((3,), 0, "F"), complex_normal((3,), 1, "F")
    check_backward(RIGHT["twisted"], z, gy, dtype=dtype)
    with pytest.raises(AssertionError, match="imaginary part"):
        check_backward(WRONG["conjugated result"][0], z, gy, dtype=dtype)


def test_a_real_output_refuses_a_complex_gradient():
    z = complex_normal((3,))
    with pytest.raises(ValueError, match="Entry 0 of y_grad is complex128, but must be real"):
        check_backward(abs, z, z)
    with pytest.raises(ValueError, match=r"Entry 0 of x_grad_grad.* must be real"):
        check_double_backward(phase, z.real, z, z)
    with pytest.raises(ValueError, match="its gradient must be real"):
        numerical_grad(lambda: abs(z), (z,), (z,))


def test_an_imaginary_part_that_is_not_finite_is_no_pass():
    function = op_of(lambda z: z + complex(0, np.inf), lambda z, gy: gy)
    with pytest.raises(AssertionError, match=r"Output 0\[0\] is .*infj"):
        check_backward(function, complex_normal((2,)), np.ones(2))


# numerical_grad and the test cases


@pytest.mark.parametrize("detect", [False, True])
@pytest.mark.parametrize(("dtype", "rtol"), [("complex64", 2e-3), ("complex128", 1e-5)])
@pytest.mark.parametrize("shape", [(), (2, 2)])
def test_numerical_grad(shape, dtype, rtol, detect, xp):
    z, gy = complex_normal(shape, 0, dtype, xp), complex_normal(shape, 1, dtype, xp)
    x = xp.array(0.5, z.real.dtype)
    gz, gx = numerical_grad(
        lambda: (twisted(z) * x, abs(z) ** 2), (z, x), (gy, 2), detect_nondifferentiable=detect
    )
    assert (gz.dtype, gx.dtype) == (z.dtype, x.dtype)
    testing.assert_allclose(gz, twisted_vjp(z, gy) * x + 4 * z.conj(), 0, rtol)
    testing.assert_allclose(gx, (gy * twisted(z)).real.sum(), 0, rtol)
    testing.assert_allclose(z, complex_normal(shape, 0, dtype), 0, 0)


def test_numerical_grad_names_the_part_with_a_jump():
    z = np.array([-1 + 0j])
    with pytest.raises(NondifferentiableError, match=r"inputs\[0\]\.imag\[0\] moves"):
        numerical_grad(lambda: np.log(z), (z,), (1j,), detect_nondifferentiable=True)


def test_assert_allclose_sees_the_imaginary_part(xp):
    with pytest.raises(AssertionError, match=r"The worst is \[1\]: x is \(2\+1j\)"):
        testing.assert_allclose(xp.array([1, 2 + 1j]), xp.array([1.0, 2]))


class TwistedCase(testing.FunctionTestCase):
    __test__ = False
    function = staticmethod(RIGHT["twisted"])

    def generate_inputs(self):
        return (complex_normal((2, 3), dtype="F"),)

    def forward(self, inputs, device):
        return (self.function(inputs[0]),)

    def forward_expected(self, inputs):
        return (twisted(inputs[0]),)


def test_a_test_case(xp):
    case, backend = TwistedCase(), testing.BackendConfig({"use_cuda": xp is not np})
    case.run_test_forward(backend)
    case.run_test_backward(backend)
    case.run_test_double_backward(backend)
    case.function = WRONG["holomorphic twisted"][0]
    with pytest.raises(testing.FunctionTestError, match="is wrong in its"):
        case.run_test_backward(backend)


# check_op

ALWAYS = {"backward", "double_backward", "layouts", "jvp", "vmap", "jacobian", "compile"}


@each_dtype
@pytest.mark.parametrize("name", ["twisted", "twisted with a jvp", "abs"])
def test_check_op_passes_right_ops(name, dtype, xp):
    report = check_op(RIGHT[name], complex_normal((2, 3), dtype=dtype, xp=xp))
    assert ALWAYS | {"float32", "float64"} <= set(report.passed)
    assert report.differentiated == ("inputs[0]",)
    assert not report.caveats
    assert "complex" in report.passed_over["float16"]


def test_check_op_with_parameters_and_real_inputs():
    report = check_op(Filter(twisted), complex_normal((2, 3), dtype="F"), np.float32(2))
    assert ALWAYS | {"some_inputs", "some_outputs", "float64"} <= set(report.passed)
    assert report.differentiated == ("inputs[0]", "inputs[1]", "the parameter /W")


def failures_of(function, *inputs, **options):
    with pytest.raises(OpCheckError) as caught:
        check_op(function, *inputs, **options)
    return caught.value.failures


@pytest.mark.parametrize("name", ["PyTorch's cube", "real part of gy", "Wirtinger"])
def test_check_op_finds_a_wrong_backward(name):
    assert list(failures_of(WRONG[name][0], complex_normal((2, 3)))) == ["backward"]


@pytest.mark.parametrize(
    "jvp",
    [
        lambda z, t: (2 * z * np.conj(z) + z * z) * t,
        lambda z, t: twisted_jvp(z, np.real(t)),
        lambda z, t: np.conj(twisted_jvp(z, t)),
    ],
    ids=["complex-linear", "real tangent", "conjugated"],
)
def test_check_op_finds_a_wrong_jvp(jvp):
    failures = failures_of(op_of(twisted, twisted_vjp, jvp), complex_normal((2, 3)))
    assert list(failures) == ["jvp"]
    assert "part of element [" in failures["jvp"]
    assert "holomorphic" in failures["jvp"]


def test_check_op_names_the_part_of_a_wrong_tangent():
    errors = np.array([[0, 0, 0], [0, 1j, 0]])
    function = op_of(twisted, twisted_vjp, lambda z, t: twisted_jvp(z, t) + errors * np.real(t))
    message = failures_of(function, complex_normal((2, 3)), skip="float32")["jvp"]
    assert "The imaginary part of element [1, 1] of the tangent of output 0 is" in message


def test_check_op_finds_a_widened_output():
    function = op_of(lambda z: cube(z).astype("D"), lambda z, gy: (3 * z * z * gy).astype(z.dtype))
    failures = failures_of(function, complex_normal((3,)))
    assert "is complex128 for inputs of complex64" in failures["float32"]


# Forward mode and vmap from `backward` alone


def _on_arrays(z, gy):
    return chainer_lite.Variable(twisted_vjp(z.array, gy.array))


def _imaginary_part_on_arrays(z, gy):
    return np.real(twisted_vjp(z, gy)) + 1j * twisted_vjp(z.array, gy.array).imag


def _imaginary_gy_on_arrays(z, gy):
    return twisted_vjp(z, np.real(gy) + 1j * gy.array.imag)


@each_dtype
@pytest.mark.parametrize(
    "vjp", [twisted_vjp, _on_arrays, _imaginary_part_on_arrays, _imaginary_gy_on_arrays]
)
def test_transforms_of_an_op_with_only_a_backward(vjp, dtype, xp):
    function = op_of(twisted, vjp)
    z, t = (complex_normal((2, 3), seed, dtype, xp) for seed in (0, 1))
    testing.assert_allclose(chainer_lite.jvp(function, (z,), (t,))[1], twisted_jvp(z, t))
    gradient = chainer_lite.grad(lambda z, t: np.real(function(z) * t).sum())
    testing.assert_allclose(chainer_lite.vmap(gradient)(z, t), twisted_vjp(z, t))


def test_a_small_imaginary_part_on_arrays_is_not_lost():
    def vjp(z, gy):
        return np.real(gy) + 1e-10j * gy.array.imag

    function = op_of(lambda z: z.real + 1e-10j * z.imag, vjp)
    z = complex_normal((3,))
    _, tangent = chainer_lite.jvp(function, (z,), (np.full(3, 1j),))
    testing.assert_allclose(tangent, np.full(3, 1e-10j), atol=0)
