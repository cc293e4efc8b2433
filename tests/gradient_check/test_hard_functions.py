"""Functions that round inside, saturate, have poles, or vary fast beside a large offset."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite.gradient_check import check_backward, check_double_backward

pytestmark = pytest.mark.filterwarnings("ignore:.*(refuses float64|Noise of)")


def op(forward, backward, only=None):
    """An op on arrays that keeps its input's dtype, and may refuse all but one."""

    class Op(chainer_lite.Function):
        def forward(self, xs):
            if only and xs[0].dtype != only:
                raise TypeError(f"only {only}")
            return tuple(np.asarray(y, xs[0].dtype) for y in as_tuple(forward(*xs)))

        def backward(self, xs, gys):
            return tuple(np.asarray(gx, xs[0].dtype) for gx in as_tuple(backward(*xs, *gys)))

    return lambda *xs: Op()(*xs)


def as_tuple(values):
    return values if isinstance(values, tuple) else (values,)


def judge(make, *arguments, mistakes=(0,), **options):
    """`make(1)` is right, and `make(mistake)` is not."""
    check_backward(make(1), *arguments, **options)
    for mistake in mistakes:
        with pytest.raises(AssertionError, match=r"is wrong\."):
            check_backward(make(mistake), *arguments, **options)


def f32(x):
    return x.astype(np.float32)


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("options", [{}, {"eps": 0.1, "atol": 1e-4, "rtol": 1e-3}])
def test_a_loss_in_float32_inside(options, rng):
    def make(k):
        return op(lambda x: (f32(x) ** 2).mean(), lambda x, gy: k * 2 * gy * x / x.size)

    judge(make, f32(rng.normal(size=(32, 10))), None, **options)


def test_a_small_bias_in_float32_inside(rng):
    def make(k):
        return op(lambda x, b: f32(x) * 3 + f32(b), lambda x, b, gy: (gy * 3, k * gy.sum(0)))

    x, gy = f32(rng.normal(size=(2, 32, 10)))
    judge(make, (x, x[0] / 100), gy)


def test_a_branch_in_float32_inside(rng):
    def make(k):
        return op(
            lambda x: np.where(x > 0, f32(x), f32(x) / 10).sum(),
            lambda x, gy: gy * np.where(x > 0, 1, k / 10),
        )

    judge(make, f32(rng.normal(size=(32, 10))), None)


def test_float16_inside(rng):
    def make(k):
        return op(lambda x: np.tanh(x.astype("e")), lambda x, gy: k * gy / np.cosh(x) ** 2)

    judge(make, *f32(rng.normal(size=(2, 3, 4))))


@pytest.mark.parametrize("step", [1, 0.1, 1 / 128, 1e-12])
@pytest.mark.parametrize("levels", [3, 200])
def test_stairs_that_are_meant_are_flat(step, levels, rng):
    quantize = op(lambda x: np.floor(x / step) * step, lambda x, gy: 0 * gy)
    check_backward(quantize, rng.uniform(-1, 1, 50) * levels * step, rng.normal(size=50))


def test_a_pole_excuses_no_other_element(rng):
    x, gy = rng.uniform(-1, 1, (2, 10_000))
    typical = np.arange(x.size) == np.argsort(abs(gy / x**2))[x.size // 2]

    def make(k):
        return op(np.reciprocal, lambda x, gy: -gy / x**2 * np.where(typical, k, 1))

    judge(make, x, gy, mistakes=[1.1])


def test_a_steep_branch_excuses_no_other(rng):
    def make(k):
        return op(
            lambda x: np.where(x > 0, np.expm1(x), x),
            lambda x, gy: gy * np.where(x > 0, np.exp(x), k),
        )

    judge(make, np.linspace(-25, 25, 40), rng.uniform(0.5, 1, 40), mistakes=[1.05])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_outputs_that_have_cancelled_to_zero(dtype, rng):
    x, gy = rng.uniform(-1, 1, (2, 4, 5)).astype(dtype)
    for margin in (30, 35, 40, 1000):
        logits = x + np.eye(4, 5, dtype=dtype) * margin
        check_backward(F.softmax_cross_entropy, (logits, np.arange(4)), None)
    check_backward(F.softmax, x * 100, gy)
    check_backward(F.log_softmax, x * 100, gy)


@pytest.mark.parametrize(
    ("center", "width", "dtype"), [(656.28, 0.02, "float32"), (1.7e9, 0.01, "float64")]
)
def test_a_narrow_peak_at_a_large_offset(center, width, dtype, rng):
    def peak(x):
        return np.exp(-(((x - center) / width) ** 2))

    def make(k):
        return op(peak, lambda x, gy: -2 * k * gy * (x - center) / width**2 * peak(x), dtype)

    x, gy = rng.uniform(-2, 2, (2, 8))
    judge(make, (center + width * x).astype(dtype), gy.astype(dtype), mistakes=[0, 1.05])


def test_a_tone_in_float32_only(rng):
    def make(k):
        return op(lambda t: np.sin(6283 * t), lambda t, gy: k * gy * 6283 * np.cos(6283 * t), "f")

    judge(make, *f32(rng.uniform(0, 1, (2, 10))), mistakes=[0, 1.05])


def test_relu_in_float32_only_on_a_batch(rng):
    def make(k):
        return op(lambda x: np.maximum(x, 0), lambda x, gy: k * gy * (x > 0), "f")

    judge(make, *f32(rng.normal(size=(2, 64, 256))), mistakes=[1.05])


def test_many_kinks_away_from_zero_in_float32_only():
    def make(k):
        return op(lambda x: x.clip(-1, 1), lambda x, gy: k * gy * (abs(x) < 1), "f")

    x, gy = f32(np.random.default_rng(0).uniform(-2, 2, (2, 10_000)))
    judge(make, x, gy, mistakes=[1.05])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("ratio", [1e3, 1e12])
def test_each_output_may_have_its_own_unit(ratio, dtype, rng):
    def make(k):
        return op(
            lambda x: (ratio * np.sin(x), np.exp(x)),
            lambda x, ga, gb: ga * ratio * np.cos(x) + k * gb * np.exp(x),
        )

    x, *gys = rng.uniform(0.5, 1, (3, 6)).astype(dtype)
    judge(make, x, gys, mistakes=[1.05])


def test_fill_values_mislead_no_step(rng):
    def make(k):
        return op(
            lambda x: np.where(x > 1e10, 0, np.sin(x)),
            lambda x, gy: np.where(x > 1e10, 0, gy * np.cos(x) * np.where(x == 0, k, 1)),
        )

    judge(make, np.array([1e20, 0, 0.3, 0, 0.7, 0.5]), rng.uniform(0.5, 1, 6))
    x, gy, ggx = rng.uniform(-1, 1, (3, 3, 4))
    check_double_backward(F.softmax, np.where(np.eye(3, 4), np.finfo(float).min, x), gy, ggx)


@pytest.mark.parametrize("loss_scale", [1, 1024])
def test_a_float16_loss_whose_count_overflows(loss_scale, rng):
    def make(count_type):
        return op(
            lambda x: np.square(x).mean(),
            lambda x, gy: 2 * x * (gy / (x.dtype.type if count_type else np.float64)(x.size)),
        )

    x, gy = rng.normal(size=(300, 300)).astype("e"), np.array(loss_scale, "e")
    judge(lambda k: make(not k), x, gy)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("function", "shape", "scale", "seeds"),
    [
        (F.softmax, (1, 3), 10, (3, 24)),
        (F.sigmoid, (4,), 20, (11,)),
        (lambda x: F.log(F.exp(x)), (3,), 1, (13, 18)),
    ],
)
def test_second_derivatives_that_are_mostly_rounding(function, shape, scale, seeds, dtype):
    for rng in map(np.random.RandomState, seeds):
        x = scale * rng.randn(*shape)
        check_double_backward(
            function, x.astype(dtype), *rng.uniform(-1, 1, (2, *shape)).astype(dtype)
        )
