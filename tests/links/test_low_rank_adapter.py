"""LowRankAdapter. tests/pretrained compares it with peft."""

import copy
import io
import pickle
import weakref

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Chain, Sequential, link_hooks, optimizers, serializers, training
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.iterators import SerialIterator
from tests.helpers import BFLOAT16, assert_close, host

pytestmark = pytest.mark.filterwarnings("error")

X = np.random.RandomState(0).uniform(-1, 1, (6, 4)).astype(np.float32)
T = np.arange(6) % 3


class Model(Chain):
    def __init__(self):
        np.random.seed(0)
        super().__init__(
            up=L.Linear(4, 8),
            norm=L.BatchNormalization(8),
            blocks=Sequential(*[L.Linear(8, 8, nobias=True) for _ in range(3)], F.tanh),
            head=L.Linear(8, 3),
        )

    def forward(self, x):
        return self.head(self.blocks(self.norm(F.tanh(self.up(x)))))


class Doubled(L.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def randomized(adapter):
    for path, param in adapter.model.namedparams():
        if path.endswith("lora_B"):
            param.array[...] = param.device.send(np.random.uniform(-0.5, 0.5, param.shape))
    return adapter


def trained(steps=3, **options):
    model = Model()
    adapter = L.LowRankAdapter(model, **{"rank": 2, "alpha": 5, "trainable": "head"} | options)
    optimizer = optimizers.AdamW(0.05, weight_decay_rate=0.1).setup(model)
    for _ in range(steps):
        optimizer.update(lambda: F.softmax_cross_entropy(model(X), T))
    return adapter


def predicted(model):
    with chainer_lite.using_config("train", False):
        return model(model.device.send(X)).array


def saved(obj):
    serializers.save_npz(file := io.BytesIO(), obj)
    file.seek(0)
    return file


def values(model):
    return {path: host(param).copy() for path, param in model.namedparams()}


def test_the_formula_its_gradients_and_merging(device):
    layer = L.Linear(6, 5, initial_bias=1).to_device(device)
    W, x = host(layer.W).astype(float), np.random.randn(2, 4, 3, 2).astype("f")
    adapter = randomized(L.LowRankAdapter(layer, 2, 3))
    A, B, rows = host(layer.lora_A), host(layer.lora_B), x.reshape(8, 6)
    expected = (rows @ (W + 1.5 * B @ A).T + 1).reshape(2, 4, 5)
    y = layer(v := chainer_lite.Variable(device.send(x)), 2)
    F.sum(y).backward()
    assert_close(y, expected, 0, 1e-5)
    assert_close(layer.lora_A.grad, 1.5 * np.outer(B.sum(0), rows.sum(0)), 0, 1e-5)
    assert_close(layer.lora_B.grad, 1.5 * np.ones((5, 8)) @ rows @ A.T, 0, 1e-5)
    assert_close(v.grad.reshape(8, 6), np.ones((8, 5)) @ (W + 1.5 * B @ A), 0, 1e-5)
    assert layer.base_W.grad is layer.b.grad is None

    assert adapter.merge() is layer
    assert vars(layer).keys() == vars(L.Linear(6, 5).to_cpu()).keys()
    assert_close(layer(v, 2), expected, 0, 1e-5)


def test_it_starts_as_the_base_and_trains_nothing_else():
    base = Model()
    np.testing.assert_array_equal(predicted(trained(0).model), predicted(base))
    before, after = values(base), values(trained().model)
    changed = {path for path in before if not np.array_equal(before[path], after[path])}
    assert changed == {"/head/W", "/head/b"}
    assert sum(array.any() for path, array in after.items() if "lora_B" in path) == 4


def test_merging_gives_a_plain_model_with_the_old_frozen_parts():
    model = Model()
    model.up.b.requires_grad = False
    adapter = randomized(L.LowRankAdapter(model))
    expected = predicted(model)
    serializers.load_npz(saved(adapter.merge()), plain := Model())
    assert_close(predicted(plain), expected, 0, 1e-5)
    assert [path for path, x in model.namedparams() if not x.requires_grad] == ["/up/b"]
    for use in (adapter.merge, lambda: saved(adapter), lambda: L.LowRankAdapter.of(model)):
        with pytest.raises(RuntimeError, match="has been merged"):
            use()
    L.LowRankAdapter(model)


@pytest.mark.parametrize("form", ["npz", "safetensors", "hdf5"])
def test_a_file_brings_the_terms_the_head_the_statistics_and_its_alpha(form, tmp_path):
    pytest.importorskip({"npz": "numpy", "hdf5": "h5py"}.get(form, form))
    source, target = trained(), trained(0, alpha=1)
    getattr(serializers, f"save_{form}")(tmp_path / "adapter", source)
    getattr(serializers, f"load_{form}")(tmp_path / "adapter", target)
    np.testing.assert_array_equal(predicted(target.model), predicted(source.model))


def test_a_file_holds_no_frozen_weight_but_one_that_was_thawed():
    adapter = trained(0, targets="up")
    adapter.model.norm.gamma.requires_grad = True
    assert {
        key for key in np.load(saved(adapter)) if "_kinds" not in key and "_sample" not in key
    } == {
        *("up/lora_A", "up/lora_B", "up/lora_alpha", "head/W", "head/b"),
        *("norm/gamma", "norm/avg_mean", "norm/avg_var", "norm/N"),
    }


@pytest.mark.parametrize(
    "options", [{"rank": 3}, {"targets": "up"}, {"targets": ["up", "0"]}, {"trainable": ()}]
)
def test_a_file_of_another_adapter_is_refused_both_ways(options):
    for source, target in [(trained(), trained(0, **options)), (trained(**options), trained(0))]:
        before = predicted(target.model)
        with pytest.raises((KeyError, ValueError), match=r"lora_|head/"):
            serializers.load_npz(saved(source), target)
        np.testing.assert_array_equal(predicted(target.model), before)


def test_the_whole_model_keeps_its_paths_and_is_refused_by_a_plain_one():
    file = saved(trained().model)
    with pytest.raises(ValueError, match=r"no place for .*lora_A"):
        serializers.load_npz(file, Model())
    file.seek(0)
    assert set(np.load(saved(Model()))) < set(np.load(file))


def test_a_sequential_is_matched_by_position():
    source, model = trained(), Model()
    first, second, third, tanh = model.blocks
    model.blocks = Sequential(third, tanh)
    model.blocks.insert(0, first)
    model.blocks.insert(1, second)
    serializers.load_npz(saved(source), L.LowRankAdapter(model, 2, trainable=model.head))
    np.testing.assert_array_equal(predicted(model), predicted(source.model))


def test_merging_leaves_the_other_users_of_a_weight_alone():
    model = Chain(embed=L.EmbedID(3, 4), one=L.Linear(4, 3), two=L.Linear(4, 3))
    model.one.W = model.two.W = model.embed.W
    table, twin = model.embed.W.array.copy(), model.copy("share")
    adapter = randomized(L.LowRankAdapter(model))
    expected = [model.one(X), model.two(X)]
    adapter.merge()
    assert_close(F.stack([model.one(X), model.two(X)]), F.stack(expected), 0, 1e-5)
    assert np.array_equal(model.embed.W.array, table)
    assert np.array_equal(twin.one.W.array, table)
    assert all(param.requires_grad for param in model.params())


def test_a_link_that_is_registered_twice_is_adapted_once():
    layer = L.Linear(4, 4)
    model = Sequential(layer, F.tanh, layer)
    adapter = randomized(L.LowRankAdapter(model, targets="0"))
    expected = predicted(model)
    serializers.load_npz(saved(adapter), adapter)
    assert_close(predicted(adapter.merge()), expected, 0, 1e-5)


def test_code_that_would_skip_the_adapter_raises():
    model = Chain(plain=L.Linear(4, 3), hooked=L.Linear(4, 3))
    model.hooked.add_hook(link_hooks.SpectralNormalization())
    L.LowRankAdapter(model)
    for use in (lambda: F.linear(X, model.plain.W), lambda: model.hooked(X)):
        with pytest.raises(RuntimeError, match="code that uses its `W` would skip"):
            use()


@pytest.mark.parametrize("kind", [L.Linear, Doubled])
@pytest.mark.parametrize(
    "copied",
    [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: x.copy("share")],
    ids=["deepcopy", "pickle", "share"],
)
def test_a_copy_has_an_adapter_of_its_own(kind, copied):
    model = Sequential(layer := kind(4, 3))
    randomized(L.LowRankAdapter(model, 2))
    W = layer.base_W.array + layer.lora_B.array @ layer.lora_A.array
    twin = L.LowRankAdapter.of(copied(model)).merge()
    assert type(twin[0]) is kind
    assert twin[0].W.requires_grad
    assert not layer.base_W.requires_grad
    for each in (model, twin):
        assert_close(each(X), X @ W.T * (1 + (kind is Doubled)), 0, 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": ["up", "query"]}, "targets has 'query'.* end in: 0, 1, 2, head, up"),
        ({"targets": "norm"}, "no such Linear"),
        ({"targets": "p"}, "no such Linear"),
        ({"targets": L.Linear(1, 1)}, "targets has a Linear"),
        ({"targets": "head", "trainable": "head"}, "outside `trainable`"),
        ({"targets": ()}, "no Linear link to adapt"),
        ({"trainable": "top"}, "trainable has 'top'"),
        ({"rank": 0}, "rank must be at least 1"),
        ({"alpha": float("nan")}, "alpha must be positive"),
        ({"dropout_ratio": 1}, "dropout_ratio must be"),
    ],
)
def test_a_refusal_leaves_the_model_as_it_was(options, message):
    model = Model()
    with pytest.raises((ValueError, InvalidType), match=message):
        L.LowRankAdapter(model, **options)
    assert all(param.requires_grad for param in model.params())
    assert values(model).keys() == values(Model()).keys()


def test_a_second_adapter_and_lazy_base_weights_are_refused():
    with pytest.raises(ValueError, match="has an adapter already"):
        L.LowRankAdapter(trained(0).model.blocks)
    models = [Sequential(L.Linear(4, 4, initialW=1), L.Linear(3)) for _ in range(2)]
    with pytest.raises(ValueError, match="/1/W has no values"):
        L.LowRankAdapter(models[0])
    source, target = [L.LowRankAdapter(model, trainable=model[1]) for model in models]
    expected = predicted(source.model)
    serializers.load_npz(saved(source), target)
    np.testing.assert_array_equal(predicted(target.model), expected)


def test_dropout_reaches_only_the_low_rank_term_in_training():
    layer, x = L.Linear(1, 1, initialW=10), np.ones((100, 1), "f")
    L.LowRankAdapter(layer, 1, dropout_ratio=0.5)
    layer.lora_A.array[...] = layer.lora_B.array[...] = 1
    assert set(layer(x).array.flat) == {10, 12}
    with chainer_lite.using_config("train", False):
        assert set(layer(x).array.flat) == {11}


@pytest.mark.parametrize("half", ["float16", BFLOAT16])
@pytest.mark.parametrize(("is_half", "autocasts"), [(True, False), (True, True), (False, True)])
def test_the_terms_are_float32_beside_16_bits(half, is_half, autocasts, device):
    with chainer_lite.using_config("dtype", half if is_half else "float32"):
        layer = L.Linear(4, 3).to_device(device)
        adapter = randomized(L.LowRankAdapter(layer, 2))
    x = chainer_lite.Variable(device.send(X.astype("f" if autocasts else half)))
    with chainer_lite.autocast(half if autocasts else None):
        F.sum(y := layer(x)).backward()
    A, B = host(layer.lora_A), host(layer.lora_B)
    assert (y.dtype, A.dtype, layer.lora_A.grad.dtype) == (half, "float32", "float32")
    assert_close(layer.lora_B.grad, np.ones((3, 6)) @ X @ A.T, 0, 0.02)
    W = host(layer.base_W).astype("f") + B @ A
    assert_close(y, X @ W.T, 0, 0.02)
    assert adapter.merge().W.dtype == layer.b.dtype
    assert_close(layer.W, W, 2**-8)


def test_a_frozen_layer_keeps_no_input_and_has_all_other_derivatives():
    model = Sequential(L.Linear(4, 4), F.tanh, frozen := L.Linear(4, 4), F.sin, F.sum)
    plain = model.copy("copy")
    L.LowRankAdapter(model, targets=model[0])
    h = model[0](X)
    y, array = frozen(h), weakref.ref(h.array)
    del h
    assert array() is None
    with pytest.raises(RuntimeError, match="LowRankAdapter has frozen W"):
        chainer_lite.grad([y], [frozen.W])
    for derivative in (
        chainer_lite.hessian,
        lambda f: lambda x: chainer_lite.jvp(f, (x,), (x,))[1],
    ):
        assert_close(derivative(model)(X), derivative(plain)(X), 0, 1e-5)


def test_a_compiled_model_follows_adapting_loading_and_merging():
    model = Model()
    compiled = chainer_lite.compile(predicted, strict=True)
    for change in (
        lambda: None,
        lambda: randomized(L.LowRankAdapter(model, 2, trainable="head")),
        lambda: serializers.load_npz(saved(trained()), L.LowRankAdapter.of(model)),
        lambda: L.LowRankAdapter.of(model).merge(),
    ):
        change()
        for _ in range(3):
            assert_close(compiled(model), predicted(model), 0, 1e-5)


@pytest.mark.parametrize("compiles", [False, True])
def test_a_resumed_run_goes_on_alike(compiles, tmp_path):
    def trainer(steps):
        classifier = L.Classifier(trained(0).model)
        batches = SerialIterator(list(zip(X, T, strict=True)), 3, shuffle=False)
        optimizer = optimizers.Adam(0.05).setup(classifier)
        updater = training.StandardUpdater(batches, optimizer, compile=compiles)
        return training.Trainer(updater, (steps, "iteration"), out=tmp_path), classifier.predictor

    (whole, expected), (first, _), (second, actual) = trainer(10), trainer(5), trainer(10)
    whole.run()
    first.run()
    serializers.load_npz(saved(first), second)
    second.run()
    assert actual.up.lora_B.array.any()
    assert_close(predicted(actual), predicted(expected), 0, 1e-4)


@pytest.mark.parametrize(
    ("make", "call"),
    [
        (lambda: L.StatelessLSTM(4, 3), lambda link: link(*link(None, None, X), X)[1]),
        (lambda: L.AdaptiveSoftmax(4, [2, 3]), lambda link: link(X, T)),
    ],
)
def test_built_in_links_use_the_adapters_of_their_parts(make, call):
    before = call(link := make()).array
    adapter = randomized(L.LowRankAdapter(link, rank=2))
    adapted = call(link).array
    assert not np.allclose(adapted, before)
    assert_close(call(adapter.merge()), adapted, atol=1e-6)


def test_a_base_that_was_never_loaded_is_refused():
    with chainer_lite.initializers.deferred():
        model = Model()
    with pytest.raises(ValueError, match="has no values to freeze"):
        L.LowRankAdapter(model)


def test_another_base_gives_a_warning_and_a_rounded_one_does_not():
    file, model = saved(trained()), Model()
    for param in model.params():
        param.array = param.array.astype(np.float16).astype("f")
    serializers.load_npz(file, L.LowRankAdapter(model, 2, trainable="head"))
    model.up.base_W.array *= -1
    file.seek(0)
    with pytest.warns(UserWarning, match="1 differ, such as /up/W"):
        serializers.load_npz(file, L.LowRankAdapter.of(model))


def test_a_base_weight_that_was_trained_and_frozen_again_is_saved():
    adapter = L.LowRankAdapter(model := Model(), 2)
    model.norm.gamma.requires_grad = True
    optimizers.SGD(1).setup(model).update(lambda: F.softmax_cross_entropy(model(X), T))
    model.norm.gamma.requires_grad = False
    for _ in range(2):
        file, adapter = saved(adapter), L.LowRankAdapter(Model(), 2)
        serializers.load_npz(file, adapter)
        assert_close(predicted(adapter.model), predicted(model), 0)


def test_a_trainable_link_is_trained_after_disable_update():
    (model := Model()).disable_update()
    L.LowRankAdapter(model, trainable="head")
    optimizers.SGD(1).setup(model).update(lambda: F.sum(model(X)))
    assert_close(model.head.b, np.full(3, -6, "f"))


def test_a_moving_average_is_merged_from_a_copy():
    adapter = L.LowRankAdapter(model := Model(), 2, trainable="head")
    average = (optimizer := optimizers.SGD(0.5).setup(model)).add_moving_average(0.5)
    for _ in range(3):
        optimizer.update(lambda: F.softmax_cross_entropy(model(X), T))
    with average.applied():
        expected, merged = predicted(model), L.LowRankAdapter.of(model.copy("copy")).merge()
    assert_close(predicted(merged), expected, atol=1e-5)
    adapter.merge()
    with pytest.raises(RuntimeError, match="no longer has"), average.applied():
        pass
