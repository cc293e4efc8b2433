"""Differentiable functions of Variables and arrays. Import this as `F`."""

__capture__ = "trusted"

from chainer_lite.autograd.ops.averaging import average, sum
from chainer_lite.autograd.ops.averaging import average as mean
from chainer_lite.autograd.ops.indexing import get_item
from chainer_lite.autograd.ops.shaping import broadcast_to, reshape, sum_to, transpose
from chainer_lite.functions.activation.pointwise import (
    hard_sigmoid,
    relu,
    sigmoid,
    softplus,
    swish,
    tanh,
)
from chainer_lite.functions.activation.rectifiers import (
    clipped_relu,
    crelu,
    elu,
    leaky_relu,
    maxout,
    prelu,
    relu6,
    rrelu,
    selu,
)
from chainer_lite.functions.activation.self_gated import gelu, silu
from chainer_lite.functions.activation.softmax import log_softmax, softmax
from chainer_lite.functions.array.axes import (
    expand_dims,
    flatten,
    flip,
    fliplr,
    flipud,
    identity,
    moveaxis,
    rollaxis,
    squeeze,
    swapaxes,
)
from chainer_lite.functions.array.blocks import depth2space, space2depth
from chainer_lite.functions.array.casting import cast
from chainer_lite.functions.array.joining import (
    concat,
    dstack,
    hstack,
    separate,
    split_axis,
    stack,
    vstack,
)
from chainer_lite.functions.array.ordering import roll, sort, take_along_axis, topk
from chainer_lite.functions.array.padding import pad
from chainer_lite.functions.array.repeating import broadcast, repeat, tile
from chainer_lite.functions.array.selecting import (
    diagonal,
    permutate,
    scatter_add,
    select_item,
    where,
)
from chainer_lite.functions.array.sequences import pad_sequence, transpose_sequence
from chainer_lite.functions.array.strided import as_strided
from chainer_lite.functions.array.transfer import copy
from chainer_lite.functions.array.triangles import tril, triu
from chainer_lite.functions.attention.dot_product import scaled_dot_product_attention
from chainer_lite.functions.attention.rotary import rotary_embedding
from chainer_lite.functions.connection.bilinear import bilinear
from chainer_lite.functions.connection.convolution import (
    convolution_1d,
    convolution_2d,
    convolution_3d,
    convolution_nd,
    depthwise_convolution_2d,
    dilated_convolution_2d,
)
from chainer_lite.functions.connection.deconvolution import (
    deconvolution_1d,
    deconvolution_2d,
    deconvolution_3d,
    deconvolution_nd,
)
from chainer_lite.functions.connection.deformable_convolution import (
    deformable_convolution_2d_sampler,
)
from chainer_lite.functions.connection.dropconnect import simplified_dropconnect
from chainer_lite.functions.connection.embed_id import embed_id
from chainer_lite.functions.connection.linear import linear
from chainer_lite.functions.connection.patches import im2col, local_convolution_2d
from chainer_lite.functions.connection.shift import shift
from chainer_lite.functions.evaluation.accuracy import accuracy, binary_accuracy
from chainer_lite.functions.evaluation.classification_summary import (
    classification_summary,
    f1_score,
    precision,
    recall,
)
from chainer_lite.functions.evaluation.r2_score import r2_score
from chainer_lite.functions.linalg.contraction import batch_matmul, einsum, matmul, tensordot
from chainer_lite.functions.linalg.determinant import batch_det, det
from chainer_lite.functions.linalg.eigenvalues import eigh
from chainer_lite.functions.linalg.linear_algebra import batch_inv, cholesky, inv
from chainer_lite.functions.linalg.norms import norm
from chainer_lite.functions.linalg.qr import qr
from chainer_lite.functions.linalg.singular_values import svd
from chainer_lite.functions.linalg.solving import slogdet, solve
from chainer_lite.functions.linalg.sparse_products import sparse_matmul
from chainer_lite.functions.loss.covariance import cross_covariance, decov
from chainer_lite.functions.loss.crf1d import argmax_crf1d, crf1d
from chainer_lite.functions.loss.ctc import connectionist_temporal_classification
from chainer_lite.functions.loss.likelihoods import (
    bernoulli_nll,
    gaussian_kl_divergence,
    gaussian_nll,
)
from chainer_lite.functions.loss.margins import (
    contrastive,
    discriminative_margin_based_clustering_loss,
    hinge,
    triplet,
)
from chainer_lite.functions.loss.regression import (
    absolute_error,
    huber_loss,
    mean_absolute_error,
    mean_squared_error,
    squared_error,
)
from chainer_lite.functions.loss.sampled import black_out, negative_sampling
from chainer_lite.functions.loss.sigmoid_cross_entropy import sigmoid_cross_entropy
from chainer_lite.functions.loss.softmax_cross_entropy import softmax_cross_entropy
from chainer_lite.functions.math.arithmetic import (
    absolute,
    add,
    bias,
    fmod,
    linear_interpolate,
    scale,
    squared_difference,
)
from chainer_lite.functions.math.bounds import clip, maximum, minimum
from chainer_lite.functions.math.cumulative import cumprod, cumsum, prod
from chainer_lite.functions.math.exponential import (
    exp,
    expm1,
    log,
    log1p,
    log2,
    log10,
    rsqrt,
    sqrt,
    square,
)
from chainer_lite.functions.math.extremes import argmax, argmin, max, min
from chainer_lite.functions.math.fourier import fft, ifft
from chainer_lite.functions.math.logsumexp import logsumexp
from chainer_lite.functions.math.rounding import ceil, fix, floor, sign
from chainer_lite.functions.math.trigonometric import (
    arccos,
    arcsin,
    arctan,
    arctan2,
    arctanh,
    cos,
    cosh,
    sin,
    sinh,
    tan,
)
from chainer_lite.functions.math.variance import std, var
from chainer_lite.functions.noise.dropout import dropout
from chainer_lite.functions.noise.sampling import gaussian, gumbel_softmax
from chainer_lite.functions.noise.zoneout import zoneout
from chainer_lite.functions.normalization.batch_normalization import (
    batch_normalization,
    fixed_batch_normalization,
)
from chainer_lite.functions.normalization.batch_renormalization import (
    batch_renormalization,
    fixed_batch_renormalization,
)
from chainer_lite.functions.normalization.decorrelated_batch_normalization import (
    decorrelated_batch_normalization,
    fixed_decorrelated_batch_normalization,
)
from chainer_lite.functions.normalization.group_normalization import (
    group_normalization,
    layer_normalization,
)
from chainer_lite.functions.normalization.l2_normalization import batch_l2_norm_squared, normalize
from chainer_lite.functions.normalization.local_response_normalization import (
    local_response_normalization,
)
from chainer_lite.functions.normalization.rms_normalization import rms_normalization
from chainer_lite.functions.pooling.average_pooling import (
    average_pooling_1d,
    average_pooling_2d,
    average_pooling_3d,
    average_pooling_nd,
)
from chainer_lite.functions.pooling.max_pooling import (
    max_pooling_1d,
    max_pooling_2d,
    max_pooling_3d,
    max_pooling_nd,
)
from chainer_lite.functions.pooling.regions import (
    roi_average_align_2d,
    roi_average_pooling_2d,
    roi_max_align_2d,
    roi_max_pooling_2d,
    roi_pooling_2d,
)
from chainer_lite.functions.pooling.spatial_pyramid import spatial_pyramid_pooling_2d
from chainer_lite.functions.pooling.unpooling import (
    unpooling_1d,
    unpooling_2d,
    unpooling_3d,
    unpooling_nd,
    upsampling_2d,
)
from chainer_lite.functions.recomputation.forget import forget
from chainer_lite.functions.rnn.lstm import lstm, slstm, tree_lstm
from chainer_lite.functions.rnn.n_step import (
    n_step_bigru,
    n_step_bilstm,
    n_step_birnn,
    n_step_gru,
    n_step_lstm,
    n_step_rnn,
)
from chainer_lite.functions.sampling.resize import resize_images
from chainer_lite.functions.sampling.spatial_transformer import (
    spatial_transformer_grid,
    spatial_transformer_sampler,
)
from chainer_lite.functions.special.error_functions import (
    erf,
    erfc,
    erfcinv,
    erfcx,
    erfinv,
    log_ndtr,
    ndtr,
    ndtri,
)
from chainer_lite.functions.special.gamma import digamma, lgamma, polygamma, zeta

__all__ = [
    "absolute",
    "absolute_error",
    "accuracy",
    "add",
    "arccos",
    "arcsin",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmax_crf1d",
    "argmin",
    "as_strided",
    "average",
    "average_pooling_1d",
    "average_pooling_2d",
    "average_pooling_3d",
    "average_pooling_nd",
    "batch_det",
    "batch_inv",
    "batch_l2_norm_squared",
    "batch_matmul",
    "batch_normalization",
    "batch_renormalization",
    "bernoulli_nll",
    "bias",
    "bilinear",
    "binary_accuracy",
    "black_out",
    "broadcast",
    "broadcast_to",
    "cast",
    "ceil",
    "cholesky",
    "classification_summary",
    "clip",
    "clipped_relu",
    "concat",
    "connectionist_temporal_classification",
    "contrastive",
    "convolution_1d",
    "convolution_2d",
    "convolution_3d",
    "convolution_nd",
    "copy",
    "cos",
    "cosh",
    "crelu",
    "crf1d",
    "cross_covariance",
    "cumprod",
    "cumsum",
    "deconvolution_1d",
    "deconvolution_2d",
    "deconvolution_3d",
    "deconvolution_nd",
    "decorrelated_batch_normalization",
    "decov",
    "deformable_convolution_2d_sampler",
    "depth2space",
    "depthwise_convolution_2d",
    "det",
    "diagonal",
    "digamma",
    "dilated_convolution_2d",
    "discriminative_margin_based_clustering_loss",
    "dropout",
    "dstack",
    "eigh",
    "einsum",
    "elu",
    "embed_id",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "exp",
    "expand_dims",
    "expm1",
    "f1_score",
    "fft",
    "fix",
    "fixed_batch_normalization",
    "fixed_batch_renormalization",
    "fixed_decorrelated_batch_normalization",
    "flatten",
    "flip",
    "fliplr",
    "flipud",
    "floor",
    "fmod",
    "forget",
    "gaussian",
    "gaussian_kl_divergence",
    "gaussian_nll",
    "gelu",
    "get_item",
    "group_normalization",
    "gumbel_softmax",
    "hard_sigmoid",
    "hinge",
    "hstack",
    "huber_loss",
    "identity",
    "ifft",
    "im2col",
    "inv",
    "layer_normalization",
    "leaky_relu",
    "lgamma",
    "linear",
    "linear_interpolate",
    "local_convolution_2d",
    "local_response_normalization",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_ndtr",
    "log_softmax",
    "logsumexp",
    "lstm",
    "matmul",
    "max",
    "max_pooling_1d",
    "max_pooling_2d",
    "max_pooling_3d",
    "max_pooling_nd",
    "maximum",
    "maxout",
    "mean",
    "mean_absolute_error",
    "mean_squared_error",
    "min",
    "minimum",
    "moveaxis",
    "n_step_bigru",
    "n_step_bilstm",
    "n_step_birnn",
    "n_step_gru",
    "n_step_lstm",
    "n_step_rnn",
    "ndtr",
    "ndtri",
    "negative_sampling",
    "norm",
    "normalize",
    "pad",
    "pad_sequence",
    "permutate",
    "polygamma",
    "precision",
    "prelu",
    "prod",
    "qr",
    "r2_score",
    "recall",
    "relu",
    "relu6",
    "repeat",
    "reshape",
    "resize_images",
    "rms_normalization",
    "roi_average_align_2d",
    "roi_average_pooling_2d",
    "roi_max_align_2d",
    "roi_max_pooling_2d",
    "roi_pooling_2d",
    "roll",
    "rollaxis",
    "rotary_embedding",
    "rrelu",
    "rsqrt",
    "scale",
    "scaled_dot_product_attention",
    "scatter_add",
    "select_item",
    "selu",
    "separate",
    "shift",
    "sigmoid",
    "sigmoid_cross_entropy",
    "sign",
    "silu",
    "simplified_dropconnect",
    "sin",
    "sinh",
    "slogdet",
    "slstm",
    "softmax",
    "softmax_cross_entropy",
    "softplus",
    "solve",
    "sort",
    "space2depth",
    "sparse_matmul",
    "spatial_pyramid_pooling_2d",
    "spatial_transformer_grid",
    "spatial_transformer_sampler",
    "split_axis",
    "sqrt",
    "square",
    "squared_difference",
    "squared_error",
    "squeeze",
    "stack",
    "std",
    "sum",
    "sum_to",
    "svd",
    "swapaxes",
    "swish",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "topk",
    "transpose",
    "transpose_sequence",
    "tree_lstm",
    "tril",
    "triplet",
    "triu",
    "unpooling_1d",
    "unpooling_2d",
    "unpooling_3d",
    "unpooling_nd",
    "upsampling_2d",
    "var",
    "vstack",
    "where",
    "zeta",
    "zoneout",
]
