"""Every function of the tables under autocast, given any mix of float32 and 16-bit inputs."""

import numpy as np
import pytest

import chainer_lite
from tests.helpers import host, needs_bfloat16
from tests.ops.running import evaluate
from tests.ops.table import holds_floats
from tests.ops.test_samples import (
    BFLOAT16_ON_HOST_GPU,
    SAMPLES,
    assert_all_close,
    for_each,
    on_numpy_in_float64,
)

PRODUCTS = """batch_matmul convolution_1d convolution_2d convolution_3d convolution_nd
    deconvolution_1d deconvolution_2d deconvolution_3d deconvolution_nd
    deformable_convolution_2d_sampler depthwise_convolution_2d dilated_convolution_2d linear
    local_convolution_2d matmul scaled_dot_product_attention simplified_dropconnect tensordot"""
STATISTICS = """absolute_error accuracy add average batch_det batch_inv batch_l2_norm_squared
    bernoulli_nll binary_accuracy black_out cholesky connectionist_temporal_classification
    contrastive cosh crf1d cross_covariance cumprod cumsum decov det
    discriminative_margin_based_clustering_loss eigh exp expm1 gaussian_kl_divergence gaussian_nll
    hinge huber_loss inv log log10 log1p log2 log_softmax logsumexp lstm mean mean_absolute_error
    mean_squared_error n_step_gru n_step_lstm n_step_rnn negative_sampling norm operator.pow prod
    r2_score sigmoid_cross_entropy sinh slogdet slstm softmax softmax_cross_entropy solve square
    squared_error std sum tree_lstm triplet scatter_add var Categorical Normal(loc,scale)"""
NARROW = """batch_normalization concat dropout gelu layer_normalization max_pooling_2d operator.add
    relu rms_normalization rotary_embedding silu"""


def named(names):
    samples = [sample for sample in SAMPLES if sample.name in names.split()]
    assert {sample.name for sample in samples} == set(names.split())
    return samples


def is_product(sample):
    is_operator = sample.name == "operator" and "matmul" in sample.case
    is_einsum = sample.name == "einsum" and len(sample.inputs) > 1
    return is_operator or is_einsum or sample.name in PRODUCTS.split()


# A product is one step of these, and their results are float32.
RECURRENT = [sample for sample in SAMPLES if sample.name.startswith("n_step_")]
# These rows multiply their factors with `@`, and a rounded gradient depends on the choice of basis.
ROWS = [sample for sample in SAMPLES if sample.id not in ("svd-tall_full", "qr-complete")]


def under_autocast(half, sample, arrays, order=1):
    with chainer_lite.autocast(half):
        return evaluate(chainer_lite, sample, arrays, order)


def dtypes_of(outputs):
    return {y.dtype.name for y in outputs if holds_floats(y)}


def mixes(arrays):
    """The 16-bit arrays, then each float alone in float32, then each alone in 16 bits."""
    floats = [index for index, array in enumerate(arrays) if holds_floats(array)]
    narrow = [{*floats}, *[{*floats} - {i} for i in floats[:4]], *[{i} for i in floats[:4]]]
    for kept in dict.fromkeys(map(frozenset, narrow)):
        yield [x.astype("f") if i in floats and i not in kept else x for i, x in enumerate(arrays)]


@for_each(ROWS)
def test_any_mix_of_inputs_gives_the_values_and_gradients(sample):
    arrays = sample.arrays("float16")
    expected = on_numpy_in_float64(sample, arrays, order=1)[1]
    for mix in mixes(arrays):
        for actual, wanted in zip(under_autocast("float16", sample, mix), expected, strict=True):
            assert_all_close(actual, wanted, "float16")


@needs_bfloat16
@for_each([*filter(is_product, ROWS), *RECURRENT])
def test_products_to_second_order(sample, device, host_gpu):
    if host_gpu and sample.id not in BFLOAT16_ON_HOST_GPU:
        pytest.skip("each kernel would be compiled again")
    arrays = sample.arrays("float32")
    outputs, *derivatives = under_autocast("bfloat16", sample, device.send(arrays), order=2)
    assert dtypes_of(outputs) == {"bfloat16" if is_product(sample) else "float32"}
    assert all(dtypes_of(level) == {"float32"} for level in derivatives)
    expected = on_numpy_in_float64(sample, arrays, order=2)[1]
    for actual, wanted in zip([outputs, *derivatives], expected, strict=True):
        assert_all_close(actual, wanted, "bfloat16")


@for_each(ROWS)
def test_nothing_is_rounded_but_the_float32_inputs_of_products(sample):
    has_product = is_product(sample) or sample in RECURRENT or sample.name == "svd"  # by its `@`
    for dtype in ["float64"] if has_product else ["float64", "float32"]:
        arrays = sample.arrays(dtype)
        actual, expected = [under_autocast(half, sample, arrays) for half in ("float16", None)]
        for ys, others in zip(actual, expected, strict=True):
            for y, other in zip(ys, others, strict=True):
                np.testing.assert_array_equal(host(y), host(other), strict=True)


@for_each(named(STATISTICS))
def test_statistics_and_losses_are_float32(sample):
    (outputs,) = under_autocast("float16", sample, sample.arrays("float16"), order=0)
    assert dtypes_of(outputs) == {"float32"}


@for_each(named(NARROW))
def test_activations_stay_in_16_bits(sample):
    (outputs,) = under_autocast("float16", sample, sample.arrays("float16"), order=0)
    assert dtypes_of(outputs) <= {"float16"}
