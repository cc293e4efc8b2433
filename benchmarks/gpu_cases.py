"""What gpu_check.py compares with NumPy: each hand-written kernel, and each path into a library.

A check is called as `check(dtype, n)` and raises if it fails. `n` multiplies the sizes. At 1, sums
already cross warps and blocks, and lengths are ragged.
"""

import functools

import numpy as np

import chainer_lite
from chainer_lite import cuda, optimizer_hooks, optimizers
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.utils import CooMatrix, WalkerAlias

# Relative to the largest expected magnitude.
TOLERANCES = {"float32": 2e-5, "float16": 4e-3, "bfloat16": 3.2e-2}
CHECKS = {}  # name -> (check, dtypes)
_ALL, _FLOAT32 = tuple(TOLERANCES), ("float32",)


def _assert_close(actual, expected, tolerance):
    for number, (got, want) in enumerate(zip(actual, expected, strict=True)):
        got, want = cuda.to_cpu(got).astype(float), np.asarray(want, float)
        assert got.shape == want.shape, f"result {number} has shape {got.shape}, not {want.shape}"
        error = abs(got - want).max() / max(abs(want).max(), 1e-30)
        assert error <= tolerance, f"result {number} is off by {error:.1e}"


def _values_and_gradients(function, arrays, dtype):
    inputs = [chainer_lite.Variable(array) for array in arrays]
    ys = function(*inputs)
    ys, rng = list(ys) if isinstance(ys, tuple) else [ys], np.random.default_rng(1)
    gys = [y.device.send(rng.normal(size=y.shape).astype(dtype).astype(y.dtype)) for y in ys]
    gxs = chainer_lite.grad(ys, [x for x in inputs if x.requires_grad], gys)
    return [y.array for y in (*ys, *gxs) if y is not None]


def _compare(function, describe, dtype, n, tolerance=None):
    """`describe(n)` lists the inputs: arrays, and shapes that stand for normal numbers."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=x) if isinstance(x, tuple) else x for x in describe(n)]
    are_floats = [x.dtype.kind == "f" for x in arrays]

    def converted(arrays, dtype):
        return [x.astype(dtype) if is_float else x for x, is_float in zip(arrays, are_floats)]  # noqa: B905

    arrays = converted(arrays, dtype)
    with chainer_lite.using_config("use_numba", "never"):
        expected = _values_and_gradients(function, converted(arrays, float), dtype)
    actual = _values_and_gradients(function, cuda.to_gpu(arrays), dtype)
    _assert_close(actual, expected, tolerance or TOLERANCES[dtype])


def _op(name, function, describe, dtypes=_ALL):
    CHECKS[name] = functools.partial(_compare, function, describe), dtypes


def _check(*dtypes):
    def register(function):
        CHECKS[function.__name__.strip("_").replace("_", " ")] = function, dtypes or _ALL
        return function

    return register


def _ids(low, high, *shape):
    return np.random.default_rng(2).integers(low, high, shape, np.int32)


def _uniform(*shape):
    return np.random.default_rng(3).uniform(-1, 1, shape)


# Formulas and sums

_op("formula", lambda x, y: F.tanh(x * y), lambda n: [(37 * n, 131), (131,)])
_op("formula in packs", lambda x, y: F.gelu(x + y), lambda n: [(9 * n, 5, 128), (5, 1)])
_op("special functions", lambda x: F.lgamma(F.erfcx(x) + 1), lambda n: [_uniform(300 * n)])
_op("sum of all", lambda x: F.mean(x) * 1000, lambda n: [1 + _uniform(301 * n, 257)])
_op("sums of columns", lambda x: F.sum(x, 0), lambda n: [(500 * n, 70)])
_op("sums of rows", lambda x: F.sum(x, (0, 2)), lambda n: [(7 * n, 9, 700)])
_op("norm", F.normalize, lambda n: [(9 * n, 300)])

# Softmax and normalization

_op("softmax", F.softmax, lambda n: [(11 * n, 1500)])
_op("softmax of images", F.log_softmax, lambda n: [(3 * n, 21, 9, 7)])
_op("cross-entropy", F.softmax_cross_entropy, lambda n: [(70 * n, 333), _ids(-1, 333, 70 * n)])
_op(
    "cross-entropy of pixels",
    lambda x, t: F.softmax_cross_entropy(x, t) * 1000,  # or float16's gradients would underflow
    lambda n: [(2, 3, 91 * n, 91), _ids(-1, 3, 2, 91 * n, 91)],
)
_op("accuracy", lambda y, t: F.accuracy(y, t, 0), lambda n: [(99 * n, 3), _ids(0, 3, 99 * n)])
_op("layer normalization", F.layer_normalization, lambda n: [(67 * n, 777), (777,), (777,)])
_op("RMS normalization", F.rms_normalization, lambda n: [(67 * n, 100), (100,)])
_op(
    "batch normalization",
    F.batch_normalization,
    lambda n: [30 + _uniform(9 * n, 5, 31, 31), (5,), (5,)],
)
_op(
    "group normalization",
    lambda x, gamma, beta: F.group_normalization(x, 2, gamma, beta),
    lambda n: [(2, 6, 40 * n, 41), (6,), (6,)],
)
_op("local response normalization", F.local_response_normalization, lambda n: [(n, 9, 7, 7)])

# cuBLAS

_op("linear", F.linear, lambda n: [(33 * n, 200), (70, 200), (70,)])
_op("transposed product", lambda a, b: F.matmul(a, b, True, True), lambda n: [(50, 9 * n), (7, 50)])
_op("stack of products", F.matmul, lambda n: [(n, 3, 17, 40), (n, 3, 40, 9)])
_op("broadcast product", lambda a, b: a[..., 1:] @ b, lambda n: [(2 * n, 1, 5, 9), (3, 8, 6)])


@_check("float32")
def _tf32(dtype, n):
    with chainer_lite.using_config("use_tf32", True):  # it has the digits of float16
        _compare(F.matmul, lambda n: [(64 * n, 256), (256, 64)], dtype, n, TOLERANCES["float16"])


# Windows


def _convolution(name, channels, filters, ksize, **options):
    def describe(n):
        W = (filters, channels // options.get("groups", 1), ksize, ksize)
        return [(2 * n, channels, 13, 10), W, (filters,)]

    _op(name, functools.partial(F.convolution_2d, **options), describe)


_convolution("convolution", 5, 7, 3, pad=1)
_convolution("pointwise convolution", 8, 6, 1)
_convolution("grouped convolution", 6, 4, 3, stride=2, pad=2, dilate=2, groups=2)
_op(
    "depthwise convolution",
    lambda x, W: F.depthwise_convolution_2d(x, W, stride=(1, 2), pad=1),
    lambda n: [(4 * n, 3, 50, 47), (2, 3, 3, 3)],
)
_op(
    "3-D deconvolution",
    lambda x, W: F.deconvolution_3d(x, W, stride=2, pad=1),
    lambda n: [(n, 3, 4, 5, 3), (3, 2, 4, 4, 4)],
)
_op("max pooling", lambda x: F.max_pooling_2d(x, 3, 2, 1), lambda n: [(2 * n, 5, 14, 11)])
_op("average pooling", lambda x: F.average_pooling_2d(x, 3, 2, 1), lambda n: [(2 * n, 5, 14, 11)])


def _pooling_gradient(x, gy):
    return chainer_lite.grad([F.max_pooling_2d(x, 2)], [x], [gy], enable_double_backprop=True)[0]


_op("max pooling, twice derived", _pooling_gradient, lambda n: [(n, 3, 8, 8), (n, 3, 4, 4)])

# Sequences

_op(
    "causal attention",
    functools.partial(F.scaled_dot_product_attention, is_causal=True),
    lambda n: [(n, 2, 70, 16)] * 3,
)
_op(
    "long attention with a bias",
    F.scaled_dot_product_attention,
    lambda n: [(n, 2, 9, 8), (n, 2, 600, 8), (n, 2, 600, 5), (2, 1, 600)],
)
_op("LSTM cell", F.lstm, lambda n: [(9 * n, 50), (9 * n, 200)])
_op("embedding", F.embed_id, lambda n: [_ids(0, 30, 7 * n, 9), (30, 50)])


def _recurrence(run, states):
    def function(x, h, W, b):
        weights, biases = [list(F.separate(W * 0.2))], [list(F.separate(b))]
        return F.stack(run(1, 0.0, *[h] * states, weights, biases, F.separate(x))[-1])

    gates = 4 + 2 * states
    return function, lambda n: [(4, 5 * n, 24), (1, 5 * n, 24), (gates, 24, 24), (gates, 24)]


_op("n-step LSTM", *_recurrence(F.n_step_lstm, 2))
_op("n-step GRU", *_recurrence(F.n_step_gru, 1))
_op(
    "CTC",
    lambda x, t: F.connectionist_temporal_classification(F.separate(x), t, 0),
    lambda n: [(45, 2 * n, 6), _ids(1, 6, 2 * n, 18)],
    _FLOAT32,
)
_op(
    "CRF",
    lambda cost, x, t: F.crf1d(cost, F.separate(x), F.separate(t)),
    lambda n: [(5, 5), (4, 3 * n, 5), _ids(0, 5, 4, 3 * n)],
    _FLOAT32,
)

# Gathering and scattering

_op("select_item", F.select_item, lambda n: [(40 * n, 7), _ids(0, 7, 40 * n)])
_op("resizing", lambda x: F.resize_images(x, (9, 12)), lambda n: [(n, 3, 7, 5)], _FLOAT32)
_op(
    "sparse product",
    lambda values, rows, columns, b: F.sparse_matmul(
        CooMatrix(values, rows.array, columns.array, (9, 9)), b
    ),
    lambda n: [(50 * n,), _ids(0, 9, 50 * n), _ids(0, 9, 50 * n)[::-1], (9, 70)],
)
_op(
    "dropconnect",
    lambda x, W, mask: F.simplified_dropconnect(x, W, mask=mask.array),
    lambda n: [(3 * n, 20), (7, 20), _uniform(3 * n, 7, 20) > 0],
    _FLOAT32,
)


def _regions(x):
    regions = x.xp.asarray([[0.5, 1, 6, 7.5], [2, 0, 8, 4]], x.dtype)
    arguments = x, regions, x.xp.zeros(2, np.int32), 3, 1.0
    return F.roi_max_align_2d(*arguments), F.roi_average_align_2d(*arguments)


_op("regions", _regions, lambda n: [(1, 3 * n, 9, 9)], _FLOAT32)


def _tree_loss(x, W, t):
    link = L.BinaryHierarchicalSoftmax(8, ((0, 1), (2, (3, 4))), x.dtype).to_device(x.device)
    del link.W
    link.W = W
    return link(x, t)


_op("hierarchical softmax", _tree_loss, lambda n: [(9 * n, 8), (4, 8), _ids(0, 5, 9 * n)], _FLOAT32)

# Thrust, cuSOLVER and cuFFT


def _positive(a):
    return F.matmul(a, a, transb=True) / 6 + a.xp.eye(6, dtype=a.dtype)


_op("sort", F.sort, lambda n: [(5 * n, 40)], _FLOAT32)
_op("FFT", lambda re, im: F.fft((re, im)), lambda n: [(n, 48)] * 2, _FLOAT32)
for _name, _function in {
    "cholesky": lambda a: F.cholesky(a[0]),
    "solve": lambda a: F.solve(a, a * a),
    "inverse": F.batch_inv,
    "determinant": F.batch_det,
    "eigenvalues": lambda a: F.sum(F.log(F.eigh(a)[0]), 1),
    "singular values": lambda a: F.sum(F.log(F.svd(a)[1]), 1),
    "QR": lambda a: F.square(F.qr(a)[1]),
}.items():
    _op(_name, lambda a, f=_function: f(_positive(a)), lambda n: [(2 * n, 6, 6)], _FLOAT32)

# Random numbers


def _assert_share(events, expected):
    events = cuda.to_cpu(events)
    deviations = abs(events.mean() - expected) / (expected * (1 - expected) / events.size) ** 0.5
    assert deviations < 5, f"a share of {events.mean():.4f} is far from {expected}"


@_check()
def _dropout(dtype, n):
    x = cuda.to_gpu(np.full((301 * n, 67), 3, dtype))
    (y, mask), (_, other) = [F.dropout(x, 0.75, return_mask=True) for _ in range(2)]
    mask, other = cuda.to_cpu(mask).astype(float), cuda.to_cpu(other).astype(float)
    _assert_close([y.array, mask], [3 * mask, 4 * (mask > 0)], 0)
    _assert_share(mask > 0, 1 / 4)
    _assert_share(mask * other > 0, 1 / 16)
    _assert_share(mask[:, 1:] * mask[:, :-1] > 0, 1 / 16)


@_check("float32")
def _curand(dtype, n):
    zeros = cuda.cupy.zeros(5000 * n, dtype)
    _assert_share(F.gaussian(zeros, zeros).array > 1, 0.158655)
    _assert_share(WalkerAlias([1, 3, 4]).to_gpu().sample(5000 * n) == 1, 3 / 8)


# Training


def _trained(device, dtype, n):
    """Some steps with clipping, decay, float32 copies and a dynamic loss scale."""
    rng = np.random.default_rng(0)
    model = chainer_lite.Link()
    with model.init_scope():
        for number, shape in enumerate([(), (0,), (3, 5), (4097 * n,), (70, 130)]):
            array = np.asarray(rng.normal(size=shape), dtype)
            setattr(model, f"p{number}", chainer_lite.Parameter(array))
    optimizer = optimizers.MomentumSGD(1).setup(model.to_device(device))
    optimizer.add_hook(optimizer_hooks.GradientClipping(20))
    optimizer.add_hook(optimizer_hooks.WeightDecay(0.01))
    optimizer.use_fp32_update()
    optimizer.loss_scaling()
    for _ in range(3):
        optimizer.update(lambda: sum(F.sum(F.cast(F.sin(p), "f")) for p in model.params()))
    return [param.array for param in model.params() if param.size]


@_check()
def _optimizer(dtype, n):
    with chainer_lite.using_config("use_numba", "never"):
        _assert_close(_trained(0, dtype, n), _trained(-1, dtype, n), TOLERANCES[dtype])


@_check()
def _compiled_step(dtype, n):
    def weights(wrap):
        np.random.seed(0)
        cuda.cupy.random.seed(0)
        with chainer_lite.using_config("dtype", dtype):
            model = L.Linear(20, 8).to_gpu()
        optimizer = optimizers.SGD(0.1).setup(model)
        step = wrap(lambda x: optimizer.update(lambda: F.mean(F.dropout(F.tanh(model(x)) * 3 + 1))))
        for x in np.random.normal(size=(5, 130 * n, 20)).astype(dtype):
            step(cuda.to_gpu(x))
        return [cuda.to_cpu(param.array) for param in model.params()]

    compiled = weights(functools.partial(chainer_lite.compile, strict=True))
    _assert_close(compiled, weights(lambda step: step), TOLERANCES[dtype])


@_check("float32")
def _batch_transfer(dtype, n):
    convert = chainer_lite.dataset.ConcatWithAsyncTransfer()
    batches = np.random.default_rng(0).normal(size=(5, 8, 1000 * n)).astype(dtype)
    with cuda.Stream(non_blocking=True) as stream:
        results = [F.square(convert(list(batch), 0)).array for batch in batches]
    stream.synchronize()
    _assert_close(results, batches**2, TOLERANCES[dtype])


@_check("float32")
def _gradient_check(dtype, n):
    x = cuda.to_gpu(_uniform(n, 4))
    (slopes,) = chainer_lite.gradient_check.numerical_grad(lambda: (x**2,), (x,), (x,))
    _assert_close([slopes], [2 * cuda.to_cpu(x) ** 2], TOLERANCES[dtype])
