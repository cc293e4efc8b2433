"""The checks that every row of the sample tables goes through."""

import numpy as np
import pytest
from chainer_lite.utils.type_check import InvalidType

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import gradient_check
from tests.helpers import assert_close, host, needs_bfloat16
from tests.ops.running import evaluate, variables_for
from tests.ops.table import Refusal, Sample, as_tuple, collect, holds_floats, weights_for
from tests.tape import recording

SAMPLES = collect(Sample)
DIFFERENTIABLE = [sample for sample in SAMPLES if sample.differentiable]
# Relative to the largest expected magnitude, or to 1. bfloat16 has 3 bits fewer than float16.
TOLERANCES = {"bfloat16": 8 * 4e-3, "float16": 4e-3, "float32": 1e-5, "float64": 1e-11}
BFLOAT16_ON_HOST_GPU = {
    "batch_normalization-images",
    "convolution_2d-plain",
    "embed_id-repeats",
    "gelu-tanh-matrix",
    "layer_normalization-sequences",
    "linear-plain",
    "matmul-broadcast",
    "max_pooling_2d-overlapping",
    "rms_normalization-sequences",
    "rotary_embedding-heads",
    "scaled_dot_product_attention-bias",
    "softmax_cross_entropy-ignored",
}


def for_each(samples):
    return pytest.mark.parametrize("sample", samples, ids=lambda sample: sample.id)


@pytest.fixture
def send(device):
    return device.send


def assert_all_close(actual, expected, dtype):
    assert len(actual) == len(expected)
    for got, want in zip(actual, map(host, expected), strict=True):
        scale = abs(want[np.isfinite(want)].astype(float)).max(initial=1)
        assert_close(got, want, rtol=0, atol=TOLERANCES[dtype] * scale)


def on_numpy_in_float64(sample, arrays, order):
    """What the other paths and dtypes must agree with. Finite differences vouch for it."""
    wide = [array.astype(float) if holds_floats(array) else array for array in arrays]
    with chainer_lite.using_config("use_numba", "never"):
        return wide, evaluate(chainer_lite, sample, wide, order)


def test_every_public_function_has_a_row():
    assert {sample.name for sample in SAMPLES} >= set(F.__all__)
    assert {sample.id for sample in SAMPLES} >= BFLOAT16_ON_HOST_GPU
    assert len({sample.id for sample in SAMPLES}) == len(SAMPLES)


def check_values_and_gradients(sample, dtype, device):
    arrays = sample.arrays(dtype)
    inputs = device.send([array.copy() for array in arrays])
    outputs, *gradients = evaluate(chainer_lite, sample, inputs, order=1)

    wide, (_, *expected_gradients) = on_numpy_in_float64(sample, arrays, order=1)
    assert_all_close(outputs, as_tuple(sample.reference(*wide)), dtype)
    for actual, expected in zip(gradients, expected_gradients, strict=True):
        assert_all_close(actual, expected, dtype)
    has_floats = any(holds_floats(array) for array in arrays)
    for y in [*outputs, *(gx for level in gradients for gx in level)]:
        assert device.is_array_supported(y.array)
        assert y.dtype == dtype or not holds_floats(y) or not has_floats
    for before, after in zip(arrays, inputs, strict=True):
        np.testing.assert_array_equal(host(after), before)


@for_each(SAMPLES)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.usefixtures("send")
def test_values_and_gradients(sample, dtype, device):
    check_values_and_gradients(sample, dtype, device)


@needs_bfloat16
@for_each(SAMPLES)
@pytest.mark.usefixtures("send")
def test_bfloat16(sample, device, host_gpu):
    if host_gpu and sample.id not in BFLOAT16_ON_HOST_GPU:
        pytest.skip("each kernel would be compiled again")
    check_values_and_gradients(sample, "bfloat16", device)


@needs_bfloat16
@for_each(DIFFERENTIABLE)
def test_bfloat16_to_second_order(sample):
    arrays = sample.arrays("bfloat16")
    actual = evaluate(chainer_lite, sample, arrays, order=2)[-1]
    assert all(gx.dtype == "bfloat16" for gx in actual)
    assert_all_close(actual, on_numpy_in_float64(sample, arrays, order=2)[1][-1], "bfloat16")


def strided(array, send):
    """The same values, with gaps between them and the axes in the opposite order."""
    if array.ndim == 0:
        return send(array)
    return send(np.stack([array.T, array.T[::-1]], axis=-1))[..., 0].T


@for_each(SAMPLES)
def test_strided_inputs_to_second_order(sample, send):
    arrays = sample.arrays("float32")
    actual = evaluate(chainer_lite, sample, [strided(array, send) for array in arrays], order=2)
    for got, want in zip(actual, on_numpy_in_float64(sample, arrays, order=2)[1], strict=True):
        assert_all_close(got, want, "float32")


def check_arguments(sample):
    arrays = sample.arrays("float64")
    no_grads = [not sample.has_gradient(index, array) for index, array in enumerate(arrays)]

    def function(*inputs):
        return [y for y in as_tuple(sample.call(F, *inputs)) if holds_floats(y)]

    weights = weights_for(function(*map(chainer_lite.Variable, arrays)), seed=0)
    return function, arrays, weights, {"no_grads": no_grads, "atol": 1e-7, "rtol": 1e-6}


@for_each(DIFFERENTIABLE)
def test_first_derivative_by_finite_differences(sample):
    function, arrays, weights, options = check_arguments(sample)
    gradient_check.check_backward(function, arrays, weights, **options)


@for_each(DIFFERENTIABLE)
def test_second_derivative_by_finite_differences(sample):
    function, arrays, weights, options = check_arguments(sample)
    second_weights = weights_for(arrays, seed=1)
    gradient_check.check_double_backward(function, arrays, weights, second_weights, **options)


@for_each(DIFFERENTIABLE)
def test_hooks_change_no_gradient(sample):
    expected = evaluate(chainer_lite, sample, sample.arrays("float32"), order=1)[1]
    with chainer_lite.FunctionHook():
        actual = evaluate(chainer_lite, sample, sample.arrays("float32"), order=1)[1]
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got.array, want.array, strict=True)


@for_each(DIFFERENTIABLE)
def test_each_input_gets_a_gradient_of_its_own(sample):
    inputs = variables_for(chainer_lite, sample, sample.arrays("float32"))
    outputs = [y for y in as_tuple(sample.call(F, *inputs)) if holds_floats(y)]
    outputs, seeds = as_tuple(F.identity(*outputs)), [np.ones_like(y.array) for y in outputs]
    chainer_lite.backward(outputs, seeds)
    gradients = [x.grad for x in inputs if x.grad is not None]
    others = [*seeds, *(x.array for x in (*inputs, *outputs))]
    for index, gradient in enumerate(gradients):
        assert gradient.flags.writeable
        assert not any(np.shares_memory(gradient, array) for array in gradients[:index] + others)


@for_each([sample for sample in SAMPLES if not sample.reads_data])
@pytest.mark.parametrize("order", [1, 2])
def test_replay_on_other_inputs(sample, order):
    """Fails if an op does array work outside kernels, or keeps something that depends on data."""

    def arrays_of(inputs):
        return [y.array for level in evaluate(chainer_lite, sample, inputs, order) for y in level]

    inputs, others = sample.arrays("float32"), sample.arrays("float32", seed=1)
    with recording(inputs) as tape:
        recorded = arrays_of(inputs)
    with recording(others):  # a trace takes no shortcut past a limit, so its sums have their order
        expected = arrays_of(others)
    for got, want in zip(tape.replay(others, recorded), expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.gpu
@for_each([sample for sample in SAMPLES if not sample.reads_data])
def test_gpu_is_never_waited_for(sample, host_gpu):
    if not host_gpu:
        pytest.skip("only the host GPU counts transfers")
    evaluate(chainer_lite, sample, chainer_lite.cuda.to_gpu(sample.arrays("float32")), order=1)
    assert (host_gpu.copies_to_host, host_gpu.synchronizations) == (0, 0)


@pytest.mark.parametrize("refusal", collect(Refusal), ids=lambda refusal: refusal.message)
def test_bad_input_is_refused(refusal, xp):
    arrays = Sample("", None, None, refusal.inputs).arrays("float32")
    inputs = [chainer_lite.Variable(xp.asarray(array)) for array in arrays]
    with (
        chainer_lite.using_config("debug", refusal.only_on_cpu and xp is not np),
        pytest.raises(refusal.error or InvalidType, match=refusal.message),
    ):
        refusal.call(F, *inputs)
