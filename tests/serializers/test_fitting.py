"""Values that do not fit the model are refused: two for a tied weight, or another layer's."""

import tracemalloc

import numpy as np
import pytest

from chainer_lite import Chain, ChainList
from chainer_lite import links as L
from chainer_lite import serializers as S
from chainer_lite.serializers.npz import flatten
from chainer_lite.serializers.states import serialize_json
from tests.helpers import f32, link_of
from tests.serializers.formats import Bag, contents, each_format

h5py = pytest.importorskip("h5py")


@pytest.fixture(params=["npz", "hdf5", "safetensors", "copyparams"])
def transfer(request, tmp_path):
    def through_a_file(source, target):
        getattr(S, f"save_{request.param}")(tmp_path / "file", source)
        getattr(S, f"load_{request.param}")(tmp_path / "file", target)

    return (lambda a, b: b.copyparams(a)) if request.param == "copyparams" else through_a_file


def untied(**values):
    return Chain(**{name: link_of(W=f32(value, np.nan)) for name, value in values.items()})


@pytest.fixture(params=["parameter", "lazy parameter", "link", "array"])
def tied(request):
    embed = link_of(W=None if request.param == "lazy parameter" else f32(0, 0))
    head = embed if request.param == "link" else embed.copy("share")
    if "parameter" in request.param:
        head.W = embed.W
    return Chain(embed=embed, head=head)


@pytest.mark.parametrize("names", [["embed"], ["head"], ["embed", "head"]])
def test_a_tied_weight_loads_from_one_copy_or_equal_ones(transfer, tied, names):
    transfer(untied(**dict.fromkeys(names, 7)), tied)
    assert tied.embed.W.array is tied.head.W.array
    np.testing.assert_array_equal(tied.head.W.array, [7, np.nan])


def test_two_values_for_a_tied_weight_are_refused(transfer, tied):
    before = contents(tied)
    with pytest.raises(ValueError, match=r"embed/W'? and '?/?head/W.* tied here"):
        transfer(untied(embed=1, head=7), tied)
    assert contents(tied) == before


def test_a_tied_weight_needs_one_copy(transfer, tied):
    with pytest.raises(KeyError, match=r"(embed|head)/W"):
        transfer(untied(other=1), tied)


def test_ignore_names_picks_a_copy(tied):
    S.NpzDeserializer(flatten(untied(embed=1, head=7)), ignore_names="head/W").load(tied)
    assert tied.head.W.array[0] == 1


def test_two_running_averages_for_one_link_are_refused(transfer):
    source, shared = (
        ChainList(L.BatchNormalization(1), L.BatchNormalization(1)),
        L.BatchNormalization(1),
    )
    source[1].avg_mean += 1
    with pytest.raises(ValueError, match=r"0/avg_mean.*1/avg_mean.* tied"):
        transfer(source, ChainList(shared, shared))


def test_addgrads_gives_a_tied_parameter_the_gradients_of_all_its_uses():
    source, shared = ChainList(link_of(W=f32(0)), link_of(W=f32(0))), link_of(W=f32(0))
    source[0].W.grad, source[1].W.grad = f32(1), f32(2)
    ChainList(shared, shared).addgrads(source)
    assert shared.W.grad == 3


@pytest.mark.parametrize(
    ("saved", "loaded", "key"),
    [
        (lambda: L.NStepLSTM(1, 2, 2, 0), lambda: L.NStepGRU(1, 2, 2, 0), "0/b6"),
        (lambda: L.NStepGRU(1, 2, 2, 0), lambda: L.NStepRNNTanh(1, 2, 2, 0), "0/b2"),
        (lambda: L.NStepBiGRU(1, 2, 2, 0), lambda: L.NStepGRU(1, 2, 2, 0), "1/"),
        (lambda: L.NStepGRU(2, 2, 2, 0), lambda: L.NStepGRU(1, 2, 2, 0), "1/"),
        (lambda: L.StatefulPeepholeLSTM(2, 2), lambda: L.LSTM(2, 2), "peep_"),
        (lambda: L.Linear(2, 2), lambda: L.Linear(2, 2, nobias=True), "b"),
        (lambda: link_of(a=f32(1), b=f32(1)), lambda: link_of(a=f32(0)), "b"),
    ],
)
def test_another_kind_of_layer_is_refused(transfer, saved, loaded, key):
    target = Chain(layer=loaded())
    before = contents(target)
    with pytest.raises(ValueError, match="another kind of layer") as caught:
        transfer(Chain(layer=saved()), target)
    assert f"layer/{key}" in str(caught.value)
    assert contents(target) == before


def test_a_part_of_a_larger_model_only_warns():
    stored = flatten(L.Classifier(Chain(body=link_of(a=f32(1)), head=L.Linear(1, 1))))
    with pytest.warns(UserWarning, match="not loaded: 'predictor/head/W'"):
        S.NpzDeserializer(stored).load(model := L.Classifier(Chain(body=link_of(a=f32(0)))))
    assert model.predictor.body.a.item() == 1


@pytest.mark.parametrize("kind", ["npz", "hdf5"])
@pytest.mark.parametrize(
    ("stored", "target", "message"),
    [
        (np.zeros((2000, 2000), "f"), f32(0, 0), r"shape \(2000, 2000\), but \(2,\)"),
        (np.zeros((2000, 2000), "f"), 0, "a single value is needed"),
        (np.zeros(2, "S8000000"), f32(0, 0), "do not fit in float32"),
    ],
)
def test_an_entry_is_checked_before_it_is_inflated(kind, stored, target, message, tmp_path):
    getattr(S, f"save_{kind}")(tmp_path / "file", {"a": stored})
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            getattr(S, f"load_{kind}")(tmp_path / "file", Bag({"a": target}))
        assert tracemalloc.get_traced_memory()[1] < stored.nbytes / 20
    finally:
        tracemalloc.stop()


@each_format
def test_keys_have_up_to_1000_levels(save, load, tmp_path):
    key = "a/" * 999 + "a"
    save(tmp_path / "file", {key: 7})
    load(tmp_path / "file", bag := Bag({key: 0}))
    assert bag.values == {key: 7}
    with pytest.raises(ValueError, match="more than 1000 levels"):
        save(tmp_path / "file", {f"{key}/a": 7})


def test_deeper_files_are_refused(tmp_path):
    np.savez(tmp_path / "deep.npz", **{"a/" * 20_000 + "a": 7})
    with h5py.File(tmp_path / "deep.h5", "w") as file:
        file["a/" * 20_000 + "a"] = 7
    for load, name in [(S.load_npz, "deep.npz"), (S.load_hdf5, "deep.h5")]:
        with pytest.raises(ValueError, match=f"{name}: .* more than 1000 levels"):
            load(tmp_path / name, link_of())


def test_deep_json_is_refused():
    with pytest.raises(ValueError, match="the JSON of 'log'"):
        serialize_json(S.NpzDeserializer({"log": "[" * 10**6}), "log", [])


def test_hdf5_groups_that_hold_each_other(tmp_path):
    with h5py.File(tmp_path / "file", "w") as file:
        file["part/a"] = f32(7)
        file["part/loop"] = file["part"]
    S.load_hdf5(tmp_path / "file", model := Chain(part=link_of(a=f32(0))))
    assert model.part.a.item() == 7


@pytest.mark.parametrize(
    "view", [lambda w: w.T, lambda w: w[1:], lambda w: w[:, 1], lambda w: w.reshape(-1)]
)
def test_weights_that_are_tied_through_a_view(view, transfer, xp):
    def model(whole, part):
        links = Chain(a=link_of(W=whole), b=link_of(W=part))
        links.a.W.array, links.b.W.array = whole, part
        return links

    values, memory = np.arange(6, dtype="f").reshape(3, 2), xp.zeros((3, 2), "f")
    target = model(memory, view(memory))
    with pytest.raises(ValueError, match=r"tied.*through a view"):
        transfer(model(values, view(values) + 1), target)
    assert not memory.any()
    transfer(model(values, view(values).copy()), target)
    assert memory.tolist() == values.tolist()


def test_views_that_share_no_element_are_not_tied(transfer):
    memory, target = np.zeros((2, 2), "f"), untied(a=0, b=0)
    target.a.W.array, target.b.W.array = memory.T
    transfer(untied(a=1, b=2), target)
    assert memory[0].tolist() == [1, 2]
