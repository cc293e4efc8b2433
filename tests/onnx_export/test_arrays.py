"""NumPy's calls on plain arrays, and the array ops at the values and sizes where ONNX differs."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite.onnx import ExportError, export
from tests.numpy_dispatch.calls.inputs import lines
from tests.onnx_export.running import assert_exact, assert_same, check, floats, run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Of `a`, whose shape is (N, T).
CALLS = lines("""
    a.reshape(-1); a.reshape(T, N, 1); a.reshape((N, -1)); np.reshape(a, N * T); a.ravel()
    a.flatten(); np.ravel(a[0, 0]); np.expand_dims(a, (0, -1)); a[:, None].squeeze(1)
    np.squeeze(a[:1, :1]); a.T; a[None].mT; a[0].T; a[None].transpose(2, 0, -2); a.transpose()
    a.transpose((1, 0)); np.transpose(a); a[None].swapaxes(0, -1); np.moveaxis(a[None], 0, -1)
    np.broadcast_to(a[:, None], (N, 2, T)); np.broadcast_to(a[0, 0], N); np.flip(a); np.flip(a, 1)
    np.concatenate([a, a > 0], -1); np.concatenate((a, [1, 2]), None); np.stack([a, a], -1)
    np.concatenate([np.ones((N, 1), a.dtype), a], axis=1); np.vstack([a, a[0]]); np.hstack([a, a])
    np.hstack([a[0], 1]); np.split(a, [1, -1], 1); np.split(np.tile(a, 2), 2, -1)
    np.tile(a, (2, 1, 3)); a.sum(())
    np.tile(a[0], (N, 1)); np.tile(a, 0); a.repeat(3, 1); np.repeat(a, 2); np.repeat(a[:1], N, 0)
    np.repeat(np.stack([a, a]), [0, 3], 0); a.repeat(0); np.meshgrid(a[0], a[:, 0], [1, 2])
    np.meshgrid(a[0], a[:, 0], indexing="ij"); np.roll(a, 1, 1); np.roll(a, -40); np.roll(a, N, -1)
    np.tril(a); np.triu(a, 1); np.tril(a[0], -1); np.triu(a, T - N); np.tril(a, 20)
    np.pad(a, 1); np.pad(a, ((0, 0), (1, -T % 4)), constant_values=1); np.pad(a, (3, 8), "reflect")
    np.pad(a, 2, constant_values=((0, 1), (1, 0))); np.pad(a, 7, "wrap"); np.pad(a, 7, "symmetric")
    np.pad(a, 1, "edge"); a.take([0, -1], 1); np.take(a, [[0]]); np.take(a[[0, 0]], a > 0)
    np.take_along_axis(a, a.argmax(1, keepdims=True), 1); np.take_along_axis(a, np.array([[-1]]), 0)
    a @ a.T; np.matmul(a[0], a.T); a.dot(a[0]); np.dot(a[0], a[0]); np.outer(a, a[0])
    a @ np.ones((T, 2), "f"); a.sum(); a.sum(-1, keepdims=True); np.sum(a, (0, 1), "int8")
    a[0, 0].sum(0); a.mean(1); np.mean(a, keepdims=True); a.var(0); np.std(a)
    a.max(); np.amax(a, -1); a.min(0, keepdims=True); a.any(1); np.all(a, keepdims=True); a.all(0)
    a.argmax(); a.argmax(-1); np.argmin(a, 0, keepdims=True); np.argmin(a, keepdims=True)
    np.count_nonzero(a, -1); np.count_nonzero(a, (0, 1)); a.cumsum(); np.diff(a)
    np.cumsum(a, -1, a.dtype)
    np.sort(a); np.sort(a, None); a.argsort(0, stable=True); np.argsort(a, kind="stable")
    np.isin(a, [0, 2]); np.isin(a, a[0], invert=True); np.isin(a, []); np.where(a, a, 7)
    np.zeros_like(a); np.full_like(a, 3, "f"); np.full((N, 2), a[0, 0]); np.full((N, 2), [1, 2])
    a.astype(bool); np.asarray(a, "float32"); a.copy(); np.ascontiguousarray(a[0, 0])
    np.arange(T) < np.count_nonzero(a, 1)[:, None]
""")
OF_SIZES = lines("""
    np.arange(T); np.arange(T, 0, -2); np.arange(N, N + 2, dtype="f"); np.arange(0.5, T, 0.3)
    np.arange(N, T); np.linspace(0, T - 1, 8).astype(int); np.linspace(-1, 1, T, dtype="f")
    np.linspace(-N, T, 7, dtype=int); np.linspace(0, 1, T, endpoint=False); np.eye(N, T, 1)
    np.identity(T, bool); np.tri(N, T, T - N, bool); np.triu(np.full((T, T), -np.inf, "f"), 1)
    np.full(N, -T // 3); np.full(N, -T % 3); np.full(N, T**2 / N); np.full(N, (T > 3) + (N > 3))
    np.ones((N, 0)); 10000.0 ** (-np.arange(T) / T); np.arange(T) >> 1
    np.arange(0, T, 16); np.zeros(T // 16 + 1); np.array([np.minimum(T, 20), T // 20, T > 20], 'f')
""")
REFUSED = {
    "np.arange(a.max())": "depends on the numbers",
    "np.zeros(a[0, 1])": "depends on the numbers",
    "np.eye(a[0, 1])": "depends on the numbers",
    "np.linspace(0, 1, a[0, 1])": "depends on the numbers",
    "a.reshape(a[0, 1], -1)": "depends on the numbers",
    "np.repeat(a, a[0], 1)": "depends on the numbers",
    "np.tile(a, a[0, 1])": "depends on the numbers",
    "np.pad(a, a[0, 1])": "depends on the numbers",
    "a.sum(a[0, 1])": "depends on the numbers",
    "np.nonzero(a)": "no counterpart",
    "np.arange(0, T, 20000)": "larger example",
    "np.zeros(np.arange(T).sum() + 1)": "computes a size or a setting with `numpy.arange`",
    "np.arange(0.5, T, dtype=int)": "integers from bounds",
    "np.stack(a[:1])": "rows of one array",
    "np.zeros(T + 1).squeeze()": "Give `axis`",
    "a.argsort()": "stable=True",
    "np.sort(a / 2)": "Convert it to float32",
    "a.astype('uint64').max()": "Convert it to int64",
    "a.mean(dtype=int)": "must be a float",
    "a.ravel('F')": "other arguments",
    "a.sum(1, where=a > 0)": "other arguments",
    "a.real": "no `.real`",
    "np.roll(a, (1, 2), (0, 1))": "one axis at a time",
    "np.pad(a, 1, 'mean')": "only pairs of widths",
    "np.dot(a, 2)": "no matrix product",
}
AWKWARD = np.array(
    [
        [1, np.nan, 3, np.nan],
        [2, 2, -1, -1],
        [np.inf, 3e38, np.nan, -np.inf],
        [-np.inf, -np.inf, -np.inf, -np.inf],
        [np.finfo("f").max, np.inf, 0, np.inf],
        [1e30, 1e30, 0, 1],
        [1e-30, -2e-30, 0, 1e-30],
        [-1000, -np.inf, -1001, -1000],
    ],
    "f",
)


def model_of(*calls):
    def model(x):
        names = {"np": np, "a": chainer_lite.as_array(x), "N": x.shape[0], "T": x.shape[1]}
        return [eval(call, {"__name__": __name__, **names}) for call in calls]

    return model


def numbers(dtype):
    """Small and whole, so that there are ties and zeros, and sums are exact."""
    return lambda shape: (np.random.randint(-3, 4, shape).astype(dtype),)


@pytest.mark.parametrize("call", CALLS + OF_SIZES)
def test_call_at_other_sizes(call):
    sizes = {"example": (2, 5), "others": [(1, 1), (4, 1), (3, 50), (30, 2)]}
    check(model_of(call), ("N", "T"), make=numbers("int32"), **sizes)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float32"])
def test_calls_in_other_dtypes(dtype):
    check(model_of(*CALLS), (3, 4), make=numbers(dtype), example=(), others=[()])


@pytest.mark.parametrize(("call", "message"), REFUSED.items(), ids=REFUSED)
def test_refused(call, message):
    with pytest.raises(ExportError, match=message):
        export(model_of(call), np.ones((2, 5), int), input_shapes=[("N", "T")])


def test_large_integers_stay_exact():
    a = np.array([[2**62 + 1, 2**62 + 3, 2**62 + 5], [-7, 2**53 + 1, 2**31]])
    calls = "a.sum(1)", "a.cumsum(0)", "a.max(0)", "a.argmax(1)", "np.sort(-a)", "a @ a.T"
    assert_exact(model_of(*calls, "a.astype('uint64').sum()", "np.pad(a, 1, 'edge')"), a)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("opset", [18, 23])
def test_nan_infinities_and_ties(axis, opset):
    def model(x):
        reductions = F.max, F.min, F.argmax, F.argmin, F.sort, F.prod, F.logsumexp, F.cumsum
        best = F.topk(x, 3, axis), F.topk(x, 3, axis, largest=False)
        others = F.norm(x, axis=axis), F.tril(x), np.argsort(x, axis, stable=True)
        return [reduce(x, axis) for reduce in reductions], best, others

    exported = export(model, floats(*AWKWARD.shape), opset_version=opset)
    expected = chainer_lite.support.pytree.leaves(model(AWKWARD))
    for actual, y in zip(run(exported, AWKWARD), expected, strict=True):
        np.testing.assert_allclose(actual, chainer_lite.as_array(y), 1e-6, strict=True)


def test_a_named_axis_may_be_empty():
    def model(x):
        sums = F.sum(x, 0), F.mean(x, 0), F.prod(x, 0), F.logsumexp(x, 0), F.norm(x, axis=0)
        moved = F.roll(x, 1, 0), F.flip(x, 0), F.sort(x, 1), F.pad(x, 1, "constant"), F.max(x, 1)
        counts = (ids := x.array.astype(int)).sum(0), ids.all(0), ids.T @ ids, ids.cumsum(0)
        return sums, moved, counts, F.mean_squared_error(x, -x), x.T @ x, F.split_axis(x, 3, 1)

    check(model, ("N", 3), example=2, others=[0])


@pytest.mark.parametrize(
    "model",
    [
        lambda x: F.tril(x, -20),
        lambda x: F.triu(x.T, 20),
        lambda x: F.diagonal(x),
        lambda x: F.diagonal(x, 30),
        lambda x: F.pad(x, 1, "maximum"),
        lambda x: F.pad(x, (2, 3), "linear_ramp", end_values=4),
        lambda x: F.pad(x, (70, 1), "reflect"),
        lambda x: F.roll(x, 100, 0),
        lambda x: F.roll(x, len(x), 1),
        lambda x: F.pad(x, ((0, -len(x) % 8), (0, 0)), "constant"),
        lambda x: F.topk(x, (len(x) + 1) // 2, 0),
        lambda x: F.repeat(x[0], len(x)),
        lambda x: F.split_axis(F.concat([x, x], 0), [1, len(x)], 0),
        lambda x: F.tril(x, len(x) - 100),
        lambda x: F.std(x, 0),
        lambda x: F.sum_to(x, (1, 64)),
        lambda x: F.take_along_axis(x, np.array([[0, -1]]), 1),
        lambda x: F.einsum("ij,kj->ik", x, x),
    ],
)
def test_sizes_beyond_the_settings_and_the_fixed_axes(model):
    check(model, ("N", 64), example=3, others=[1, 200])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64", "float16"])
def test_ops_in_other_dtypes(dtype):
    def model(x):
        x = chainer_lite.as_variable(x)
        pads = [F.pad(x, 1, mode) for mode in ("constant", "edge", "reflect")]
        chosen = F.where(np.eye(3, dtype=bool), x, x.T), F.scatter_add(x, [0, 0], x[1:])
        return pads, chosen, F.tril(x), F.roll(x, 1), F.tile(x, 2), F.separate(x), F.flip(x, 0)

    assert_exact(model, *numbers(dtype)((3, 3)))


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, t: F.softmax_cross_entropy(x, t, reduce="no"),
        lambda x, t: F.sigmoid_cross_entropy(x[:, 0], t, reduce="no"),
        lambda x, t: F.hinge(x, t, reduce="no")[:, 0],
        lambda x, t: F.contrastive(x, -x, t, reduce="no"),
        lambda x, t: chainer_lite.distributions.Categorical(logit=x).log_prob(t),
    ],
)
def test_a_label_out_of_range_gives_nan(loss):
    x = floats(3, 2)
    (y,) = run(export(loss, (x, np.array([0, 1, 0]))), x, np.array([-2, 1, 2]))
    assert np.isnan(y).tolist() == [True, False, True]


def test_linspace_of_variables_is_not_a_constant():
    def model(x):
        return np.linspace(x[0], 3, 4), np.ones_like(x)

    assert_same(export(model, floats(2)), model, floats(2))
