"""The links that normalize across a batch."""

import io
import pickle

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.compiling.twins import assert_same_as_eager
from tests.helpers import assert_close, host
from tests.ops.samples.normalization import whitening_statistics

LINKS = {
    "plain": lambda: L.BatchNormalization(4),
    "renormalized": lambda: L.BatchRenormalization(4, rmax=10, dmax=10, decay=0.5),
    "decorrelated": lambda: L.DecorrelatedBatchNormalization(4, 2),
}
each_link = pytest.mark.parametrize("make", LINKS.values(), ids=LINKS)


def batches(count):
    return np.random.rand(count, 6, 4).astype("f")


def input_gradient(y, x):
    weights = np.sin(np.arange(y.size, dtype="f")).reshape(y.shape)
    return chainer_lite.grad([F.sum(y * weights)], [x])[0]


def test_renormalization_averages_the_statistics():
    link, (x,) = L.BatchRenormalization(4, decay=0.75, initial_avg_mean=4), batches(1)
    link(x)
    assert_close(link.avg_mean, 3 + x.mean(0) / 4)
    assert_close(link.avg_var, 0.75 + x.var(0, ddof=1) / 4)


def test_decorrelation_averages_the_statistics():
    link, (x,) = L.DecorrelatedBatchNormalization(4, 2, decay=0.75, eps=0.1), batches(1)
    link(x)
    mean, projection = whitening_statistics(x.astype(float), 2, 0.1)
    assert_close(link.avg_mean, mean / 4)
    assert_close(link.avg_projection, 0.75 * np.eye(2) + projection * 6 / 5 / 4, atol=1e-6)


@each_link
def test_finetuning_counts_each_batch_once(make):
    link, xs = make(), batches(3)
    link(xs[0], finetune=True)
    link.start_finetuning()
    for x in (xs[1], xs[1][:0], xs[2]):
        link(x, finetune=True)
    with chainer_lite.using_config("in_recomputing", True):
        link(xs[0], finetune=True)
    assert link.N == 2
    assert_close(link.avg_mean.ravel(), xs[1:].mean((0, 1)))


@each_link
def test_forget_changes_neither_gradients_nor_averages(make):
    link, forgetful = make(), make()
    for x in map(chainer_lite.Variable, batches(2)):
        expected = input_gradient(link(x), x)
        assert_close(input_gradient(F.forget(forgetful, x), x), expected, rtol=0)
        assert_close(forgetful.avg_mean, link.avg_mean, rtol=0)


@each_link
def test_training_leaves_an_earlier_inference_graph_alone(make):
    link, (x, other) = make(), map(chainer_lite.Variable, batches(2))
    with chainer_lite.using_config("train", False):
        expected, y = input_gradient(link(x), x), link(x)
    link(other)
    assert_close(input_gradient(y, x), expected, rtol=0)


@pytest.mark.gpu
def test_renormalization_leaves_nothing_on_the_gpu():
    link, (x,) = L.BatchRenormalization(4, rmax=2).to_device(0), batches(1)
    expected = link(link.device.send(x))
    with chainer_lite.using_config("in_recomputing", True):
        assert_close(link.to_device(-1)(x), expected, atol=1e-5)


def test_forget_with_a_renormalization_that_is_called_twice():
    def gradient(call):
        link = L.BatchRenormalization(2, rmax=9, dmax=9, decay=0.5)
        x = chainer_lite.Variable(np.array([[1, 5], [3, -2], [4, 0]], "f"))
        F.sum(F.sin(call(link, 3 * F.sin(call(link, x))))).backward()
        return x.grad

    assert_close(gradient(F.forget), gradient(lambda link, x: link(x)))


NARROW = {
    "plain": lambda dtype: L.BatchNormalization(4, dtype=dtype),
    "lazy": lambda dtype: L.BatchNormalization(axis=0, dtype=dtype),
    "renormalized": lambda dtype: L.BatchRenormalization(4, dtype=dtype),
    "decorrelated": lambda dtype: L.DecorrelatedBatchNormalization(4, 4, dtype=dtype),
}
each_narrow_link = pytest.mark.parametrize("make", NARROW.values(), ids=NARROW)


def averages(link):
    return [getattr(link, name) for name in sorted(link._persistent - {"N"})]


def narrow_dtype(name):
    if name == "bfloat16":
        pytest.importorskip("ml_dtypes")
    return chainer_lite.mixed16 if name == "mixed16" else name


@each_narrow_link
@pytest.mark.parametrize(
    ("dtype", "mean", "spread"), [("bfloat16", 100, 2), ("float16", 0, 400), ("mixed16", 0, 400)]
)
def test_16_bit_averages_converge(make, dtype, mean, spread, device):
    dtype = narrow_dtype(dtype)
    link = make(dtype).to_device(device)
    x = (mean + spread * np.random.randn(64, 4)).astype(chainer_lite.get_dtype(dtype))
    for _ in range(150):
        link(device.send(x))
    exact = x.astype(float)
    spreads = exact.var(0) ** (-0.5 if hasattr(link, "avg_projection") else 1) * 64 / 63
    for average, expected in zip(averages(link), (exact.mean(0), spreads), strict=True):
        assert average.dtype == np.float32
        assert_close(average.ravel(), expected, rtol=1e-4, atol=1e-4)
    with chainer_lite.using_config("train", False):
        y = link(device.send(x))
    assert y.dtype == x.dtype
    assert_close(host(y).astype(float).std(0), np.ones(4), atol=0.03)


@each_link
@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan, 1e30])
def test_a_batch_that_overflows_changes_nothing(make, finetune, bad, device):
    link, clean, xs = make().to_device(device), make(), batches(3)
    xs[1, 2, 3] = bad
    with np.errstate(all="ignore"):
        for x in xs:
            link(device.send(x), finetune=finetune)
    for x in xs[::2]:
        clean(x, finetune=finetune)
    assert (type(link.N), link.N) == (int, 2 * finetune)
    for pair in zip(averages(link), averages(clean), strict=True):
        assert_close(*pair, rtol=1e-4)


@each_link
def test_finetuning_replaces_spoilt_averages(make):
    link, clean, (x,) = make(), make(), batches(1)
    link.avg_mean[...] = np.nan
    for each in (link, clean):
        each(x, finetune=True)
    assert_close(link.avg_mean, clean.avg_mean)


def test_a_skipped_step_does_not_spoil_the_averages():
    with chainer_lite.using_config("dtype", chainer_lite.mixed16):
        model = chainer_lite.Sequential(L.Linear(1, 1, initialW=100), L.BatchNormalization(1))
    optimizer = chainer_lite.optimizers.SGD(0).setup(model)
    optimizer.loss_scaling()
    x = np.array([[1], [2], [4]], "e")
    optimizer.update(lambda: F.sum(model(x) ** 2))
    with np.errstate(all="ignore"), pytest.warns(UserWarning, match="step is skipped"):
        optimizer.update(lambda: F.sum(model(x * np.float16(1000)) ** 2))
    optimizer.update(lambda: F.sum(model(x) ** 2))
    assert_close(model[1].avg_mean, [700 / 3 * (1 - 0.9**2)])


@pytest.mark.gpu
@pytest.mark.parametrize("finetune", [False, True])
def test_the_gpu_is_not_waited_for(finetune, host_gpu):
    log = host_gpu or pytest.skip("only the host GPU counts waits")
    link = L.BatchNormalization(4).to_device(0)
    x = link.device.send(batches(1)[0])
    link(x, finetune=finetune)
    log.reset()
    for _ in range(2):
        F.sum(F.forget(lambda x: F.dropout(link(x, finetune=finetune)), x)).backward()
    assert (log.synchronizations, log.unpinned_uploads, log.copies_to_host) == (0, 0, 0)
    assert 3 * finetune == link.to_device(-1).N


def with_16_bit_averages(make):
    """A link as Chainer has it."""
    link = make("float16")
    link(batches(1)[0].astype("e"))
    for name in link._persistent - {"N"}:
        vars(link)[name] = getattr(link, name).astype("e")
    return link


def by_file(source, target):
    chainer_lite.serializers.save_npz(file := io.BytesIO(), source)
    file.seek(0)
    chainer_lite.serializers.load_npz(file, target)
    return target


def by_copyparams(source, target):
    target.copyparams(source)
    return target


def by_pickle(source, _):
    return pickle.loads(pickle.dumps(source))


@each_narrow_link
@pytest.mark.parametrize("transfer", [by_file, by_copyparams, by_pickle])
def test_16_bit_averages_from_elsewhere_are_widened(make, transfer):
    source = with_16_bit_averages(make)
    narrow = averages(source)
    link = transfer(source, make("float16"))
    for average, expected in zip(averages(link), narrow, strict=True):
        assert (average.dtype, expected.dtype) == (np.float32, np.float16)
        assert_close(average, expected, rtol=0)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_the_running_arrays_need_not_have_the_dtype_of_x_or_of_each_other(dtype, device):
    x, ones = batches(1)[0], device.send(np.ones(4, "f"))
    mean, var = device.send([np.zeros(4, dtype), np.zeros(4, "f")])
    F.batch_normalization(device.send(x), ones, ones, running_mean=mean, running_var=var, decay=0)
    assert_close(mean, x.mean(0), rtol=1e-3)
    assert_close(var, x.var(0, ddof=1))


@each_link
def test_a_compiled_step_leaves_out_a_later_overflow(make):
    def scenario(wrap):
        link, xs = make(), batches(6)
        xs[4, 0, 0] = np.inf
        run = wrap(link)
        with np.errstate(all="ignore"):
            for x in xs:
                run(x)
        assert all(np.isfinite(average).all() for average in averages(link))
        yield averages(link)

    assert_same_as_eager(scenario)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_spectral_vector_has_32_bits_and_survives_an_overflow(dtype, device):
    with chainer_lite.using_config("dtype", narrow_dtype(dtype)):
        link = L.Linear(4, 3).to_device(device)
    link.add_hook(chainer_lite.link_hooks.SpectralNormalization(200))
    x = device.send(np.ones((1, 4), link.W.dtype))
    assert link.W_u.dtype == np.float32
    link.W_u = link.W_u.astype(link.W.dtype)  # as a lazy link gets it from an older file
    link(x)
    left = np.linalg.svd(host(link.W).astype(float))[0][:, 0]
    link.W.array[0, 0] = np.inf
    with np.errstate(all="ignore"):
        link(x)
    assert_close(abs(link.W_u), abs(left), atol=1e-4)


def test_a_spectral_gamma_that_is_added_after_setup_is_trained():
    link = L.Linear(1, 1, initialW=2)
    optimizer = chainer_lite.optimizers.SGD(0.5).setup(link)
    link.add_hook(chainer_lite.link_hooks.SpectralNormalization(use_gamma=True))
    optimizer.update(lambda: F.sum(link(np.ones((1, 1), "f"))))
    assert_close(link.gamma, 1.5)


BY_BATCH = {
    "normalization": lambda: L.BatchNormalization(2, dtype="d"),
    "renormalization": lambda: L.BatchRenormalization(2, 2, 1, dtype="d"),
    "decorrelation": lambda: L.DecorrelatedBatchNormalization(2, 1, dtype="d"),
}
each_link_with_averages = pytest.mark.parametrize("make", BY_BATCH.values(), ids=list(BY_BATCH))


def assert_same_averages(link, reference):
    for name in link._average_names:
        assert_close(getattr(link, name), getattr(reference, name), 1e-12)


@each_link_with_averages
@pytest.mark.parametrize("finetune", [False, True])
def test_vmap_refuses_to_update_from_batched_statistics(make, finetune):
    link = make()
    with pytest.raises(RuntimeError, match=r"vmap.*train = False.*group normalization"):
        chainer_lite.vmap(lambda x: link(x, finetune=finetune))(np.random.rand(3, 5, 2))
    assert_same_averages(link, make())
    assert link.N == 0


@each_link_with_averages
@pytest.mark.parametrize(
    "call",
    [
        lambda link, x: chainer_lite.vmap(lambda scale: link(x) * scale)(np.ones(3)),
        lambda link, x: chainer_lite.jvp(link, [x], [x]),
        lambda link, x: chainer_lite.jacobian(link)(x),
        lambda link, x: chainer_lite.jacobian(lambda s: link(s * x))(np.ones(2)),
        lambda link, x: chainer_lite.hessian(link)(x),
    ],
    ids=["vmap_with_shared_x", "jvp", "jacobian_by_rows", "jacobian_by_columns", "hessian"],
)
def test_a_transform_updates_the_averages_once(make, call):
    link, reference, x = make(), make(), np.random.rand(5, 2)
    call(link, x)
    reference(x)
    assert_same_averages(link, reference)


def test_examples_that_share_x_but_not_gamma_update_the_averages_once():
    x, gammas, mean, var = np.random.rand(5, 2), np.random.rand(3, 2), np.zeros(2), np.zeros(2)

    def normalize(gamma, mean=mean, var=var):
        return F.batch_normalization(x, gamma, gamma, running_mean=mean, running_var=var, decay=0.5)

    chainer_lite.vmap(normalize)(gammas)
    assert_close(mean, x.mean(0) / 2)
    assert_close(var, x.var(0, ddof=1) / 2)
    with pytest.raises(RuntimeError, match="running averages cannot be updated"):
        chainer_lite.vmap(normalize)(gammas, gammas, gammas)
