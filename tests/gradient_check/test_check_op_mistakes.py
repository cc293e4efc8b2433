"""`check_op` finds planted mistakes in any units, and blames the right check."""

import re

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite.gradient_check import OpCheckError, check_op
from chainer_lite.gradient_check.op_checks.table import CHECKS
from tests.gradient_check import planted
from tests.gradient_check.planted import MISTAKES, point


def error_of(func, *inputs, **options):
    with pytest.raises(OpCheckError) as caught:
        check_op(func, *inputs, **options)
    return caught.value


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])  # so the values are 1e-12, 1 and 1e12
@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_reported_once_with_its_cause(name, unit):
    mistake = MISTAKES[name]
    error = error_of(mistake.func, *point(unit))
    assert set(error.failures) == {mistake.check, *mistake.also}
    assert re.search(mistake.says, " ".join(error.failures[mistake.check].split()))


def test_each_check_has_a_mistake_that_it_finds():
    elsewhere = {"float64", "float16", "bfloat16", "gpu"}  # in the tests below
    assert {mistake.check for mistake in MISTAKES.values()} == set(CHECKS) - elsewhere


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_a_fault_in_one_dtype(dtype):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")

    def func(x, w):
        return x * x * w * (1.25 if x.dtype.name == dtype else 1)

    error = error_of(func, *point(dtype="f"), skip=["backward", "double_backward"])
    assert list(error.failures) == [dtype]


def test_a_sum_that_stalls_in_float16():
    class RunningSum(ch.FunctionNode):
        def forward(self, inputs):
            return (np.cumsum(inputs[0])[-1],)

        def backward(self, indexes, gys):
            return (F.broadcast_to(gys[0], self.inputs[0].shape),)

    error = error_of(RunningSum, np.random.uniform(0.5, 1, 8000))
    assert list(error.failures) == ["float16"]
    assert "Output 0 is 2048 in float16" in error.failures["float16"]


def test_garbage_is_not_excused_as_noise():
    class ReadsFloat32(planted.Right):
        def forward(self, inputs):
            (y,) = super().forward(inputs)
            return (y if y.dtype != "f" else np.sin(y.view(np.int32)).astype("f"),)

    assert list(error_of(ReadsFloat32, *point()).failures) == ["float32"]


def fails(check, func, *inputs):
    return list(error_of(func, *inputs, skip=set(CHECKS) - {check}).failures) == [check]


def test_a_formula_that_loses_its_digits_in_float16():
    assert fails("float16", lambda x: (x + 64) - 64, np.linspace(0.25, 1, 20))


def test_an_infinite_mask_excuses_no_dtype():
    def func(x):
        mask = np.array([0, -np.inf, 0, 0], x.dtype)
        return F.sin(x) * (-1 if x.dtype == np.float32 else 1) + mask

    assert fails("float32", func, point()[0])


@pytest.mark.parametrize("other", [1e-9, 1e9])
def test_a_result_out_of_range_excuses_no_other(other):
    def func(x):
        y = F.sin(x) * (-1 if x.dtype == np.float16 else 1)
        return (F.cast(x, "f") * other, y)

    assert fails("float16", func, point()[0])


def test_a_gradient_that_is_noise_excuses_no_dtype():
    def func(x, b):
        return F.softmax(x + F.broadcast_to(b, x.shape)) * (-1 if x.dtype == np.float16 else 1)

    assert fails("float16", func, point()[0], np.array([[0.1], [0.2], [0.4]]))


def test_indexes_that_are_kept_on_the_class():
    class Take(ch.FunctionNode):
        def forward(self, inputs):
            x, Take.ids = inputs
            return (x[Take.ids],)

        def backward(self, indexes, gys):
            return F.scatter_add(np.zeros(self.inputs[0].shape), Take.ids, gys[0]), None

    assert fails("independent_calls", Take, np.linspace(1, 2, 9), np.array([3, 0, 7]))


def test_integer_examples_that_are_mixed_up():
    class Double(ch.FunctionNode):
        def forward(self, inputs):
            return (inputs[0] * 2,)

        def batch(self, inputs, axes):
            return Double().apply((inputs[0][::-1],))

    assert fails("vmap", Double, np.array([3, 0, 7]))


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize(
    ("func", "slope", "x"),
    [
        (F.log, lambda x: 1 / x, [1e-9, 300, 1e3]),
        (F.square, lambda x: 2 * x, [1e5, 1, 3]),
        (lambda x: x**-3, lambda x: -3 * x**-4, [1e-3, 1, 2]),
        (F.exp, F.exp, [8, -5, -4]),
    ],
)
@pytest.mark.parametrize("total", [F.identity, F.sum])
def test_a_wrong_tangent_of_small_elements(func, slope, x, dtype, total):
    class Wrong(ch.FunctionNode):
        def forward(self, inputs):
            self.retain_inputs((0,))
            return (func(ch.as_variable(inputs[0])).array,)

        def backward(self, indexes, gys):
            return (gys[0] * slope(*self.get_retained_inputs()),)

        def jvp(self, tangents, x):
            return tangents[0] * slope(x) * np.array([1, -1, -1], dtype)

    assert fails("jvp", lambda x: total(Wrong().apply((x,))[0]), np.array(x, dtype))


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_a_layout_fault_in_small_elements(dtype):
    def func(x):
        return x * x if x.array.flags.c_contiguous else x * x * np.array([0, 0, 1], dtype)

    assert fails("layouts", func, ch.as_variable(np.array([1, 3, 1e5], dtype)))


def test_a_dtype_fault_in_small_elements():
    def func(x):
        return x * x * np.array([-1 if x.dtype == np.float32 else 1, 1, 1], x.dtype)

    assert fails("float32", func, ch.as_variable(np.array([1, 3, 1e5])))


@pytest.mark.parametrize(("offset", "dtype"), [(101325, "f"), (1.7e9, "d")])
def test_an_offset_hides_no_fault(offset, dtype):
    class Centered(ch.FunctionNode):
        def forward(self, inputs):
            (x,) = inputs
            return (offset + (x.ravel("K").reshape(x.shape) - x.mean()),)

        def batch(self, inputs, axes):
            return Centered().apply(inputs)

    x = ch.as_variable(abs(point(dtype=dtype)[0]))
    assert fails("layouts", Centered, x)
    assert fails("vmap", Centered, x)


def test_independent_faults_are_all_listed():
    class Sloppy(planted.WritesThroughRavel):
        def backward(self, indexes, gys):
            gx, gw = super().backward(indexes, gys)
            return [gx, -gw][: len(indexes)]

    error = error_of(Sloppy, *point())
    assert list(error.failures) == ["backward", "some_inputs", "layouts"]
    assert isinstance(error, AssertionError)
    assert str(error).count("Likely cause") == 3


def test_what_follows_from_a_fault_is_only_named():
    error = error_of(planted.SquaresInPlace, *point())
    assert {"backward", "layouts"} < set(error.consequences)
    assert str(error).count("Likely cause") == 1
    assert "probably as a result: " in str(error)


def test_a_backward_that_raises_stops_no_other_check():
    class Unfinished(planted.WritesThroughRavel):
        def backward(self, indexes, gys):
            raise NotImplementedError("later")

    error = error_of(Unfinished, *point())
    assert list(error.failures) == ["backward", "layouts"]
    assert "NotImplementedError: later" in error.failures["backward"]
    assert isinstance(error.__cause__, NotImplementedError)
    report = check_op(Unfinished, *point(), skip=["backward", "layouts"])
    assert "the backward pass raises (NotImplementedError: later)" in report.caveats
    assert report.differentiated == ()


def test_a_skipped_check_hides_only_its_own_fault():
    report = check_op(planted.WritesThroughRavel, *point(), skip=["layouts"])
    assert report.passed_over["layouts"] == "skipped"
    assert list(error_of(planted.WrongTangent, *point(), skip="layouts").failures) == ["jvp"]


@pytest.mark.parametrize("how", ["link", "closure", "forward", "bare parameter"])
def test_a_wrong_gradient_of_a_parameter(how):
    class Scale(ch.Link):
        def __init__(self):
            super().__init__()
            with self.init_scope():
                self.W = ch.Parameter(ch.initializers.Normal(1))

        def forward(self, x):
            if self.W.array is None:
                self.W.initialize(x.shape)
            return planted.WrongSign().apply((x, self.W))[0]

    link, (x, w) = Scale(), point(dtype="f")
    bare = ch.Parameter(w, name="W")
    func = {
        "link": link,
        "closure": lambda x: link(x) + x,
        "forward": link.forward,
        "bare parameter": lambda x: planted.WrongSign().apply((x, bare)),
    }[how]
    assert re.search("gradient of the parameter /?W", error_of(func, x).failures["backward"])
    assert link.W.array is None


def test_a_parameter_that_never_enters_the_graph():
    link = ch.links.Linear(4, 2)
    error = error_of(lambda x: F.linear(x, link.W, link.b.array), point(dtype="f")[0])
    assert "gradient of the parameter /b" in error.failures["backward"]


def test_a_kink_is_not_blamed_on_the_op():
    error = error_of(F.relu, np.array([-1.0, 0, 1]))
    assert list(error.failures) == ["backward"]
    assert "The op may be right" in error.failures["backward"]


def test_a_wrong_gradient_of_a_random_op():
    class Noisy(ch.FunctionNode):
        def forward(self, inputs):
            return (inputs[0] * (np.random.rand(*inputs[0].shape) < 0.5),)

        def backward(self, indexes, gys):
            return (gys[0] * (np.random.rand(*gys[0].shape) < 0.5).astype(gys[0].dtype),)

    assert "backward" in error_of(Noisy, point()[0]).failures


# On a GPU


def with_a_kernel(code):
    class OnBoth(planted.Right):
        forward = ch.FunctionNode.forward

        def forward_cpu(self, inputs):
            return planted.Right.forward(self, inputs)

        def forward_gpu(self, inputs):
            self.retain_inputs((0, 1))
            return (ch.cuda.elementwise("T x, T w", "T y", code, "planted")(*inputs),)

    return OnBoth


ONLY_GPU = [name for name in CHECKS if name != "gpu"]


@pytest.mark.gpu
@pytest.mark.parametrize("unit", [1e-4, 1])
@pytest.mark.parametrize("device", [-1, 0])
def test_a_wrong_cuda_kernel(device, unit):
    inputs = ch.get_device(device).send(point(unit, "f"))
    assert check_op(with_a_kernel("y = x * x * w"), *inputs, skip=ONLY_GPU).passed == ("gpu",)
    error = error_of(with_a_kernel("y = x * abs(x) * w"), *inputs, skip=ONLY_GPU)
    text = " ".join(error.failures["gpu"].split())
    assert re.search("on the (GPU.*CPU|CPU.*GPU).*`forward_gpu` and `forward_cpu`", text)


@pytest.mark.gpu
def test_a_kernel_that_ignores_strides():
    class Raw(ch.FunctionNode):
        def forward_gpu(self, inputs):
            (x,), y = inputs, ch.cuda.cupy.empty(inputs[0].shape, "f")
            code = """extern "C" __global__ void f(float* x, float* y) {
                y[threadIdx.x] = x[threadIdx.x];
            }"""
            ch.cuda.raw(code, "f")((1,), (x.size,), (x, y))
            return (y,)

    x = ch.cuda.to_gpu(point(dtype="f")[0])
    error = error_of(Raw, ch.as_variable(x), skip=set(CHECKS) - {"layouts", "gpu"})
    assert list(error.failures) == ["layouts"]


@pytest.mark.gpu
def test_an_output_on_the_wrong_device():
    class StaysOnTheHost(planted.Right):
        def forward(self, inputs):
            return super().forward(ch.cuda.to_cpu(inputs))

    error = error_of(StaysOnTheHost, *point(dtype="f"), skip=ONLY_GPU)
    assert "Output 0 is on the CPU for inputs on the GPU" in error.failures["gpu"]
