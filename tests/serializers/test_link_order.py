"""A Sequential's links are matched by position, however it came to number them."""

import contextlib
import io
import itertools
import random

import numpy as np
import pytest

from chainer_lite import ChainList, Link, Sequential
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import serializers as S
from chainer_lite.model.serializer import path_translator
from chainer_lite.serializers.npz import flatten
from tests.helpers import copy_state, f32, link_of
from tests.serializers.formats import each_format

safetensors = pytest.importorskip("safetensors.numpy")


def leaf(value=-1, size=1):
    link = L.Linear(size, size, nobias=True)
    link.W.array[...] = value
    return link


def leaves(model):
    if not isinstance(model, ChainList):
        return [model] if isinstance(model, Link) else []
    return [link for layer in model for link in leaves(layer)]


def values(model):
    return [link.W.array.flat[0] for link in leaves(model)]


def shuffled(shape, rng, numbers):
    """Build nested Sequentials by insertions in a random order, with functions and replacements."""
    if shape is None:
        return leaf(next(numbers))
    layers = [shuffled(inner, rng, numbers) for inner in shape]
    for _ in range(rng.randrange(3)):
        layers.insert(rng.randrange(len(layers)), F.identity)
    model, present = Sequential(), []
    for at in rng.sample(range(len(layers)), len(layers)):
        present = sorted([*present, at])
        model.insert(present.index(at), leaf())
        model[present.index(at)] = layers[at]
    return model


SHAPE = [None, [None] * 4, None, None, [None, [None] * 3]]


def pairs(count=10):
    rng = random.Random(0)
    for _ in range(count):
        yield shuffled(SHAPE, rng, itertools.count()), shuffled(SHAPE, rng, itertools.repeat(-1))


@each_format
def test_loading(save, load, tmp_path):
    for source, target in pairs():
        save(tmp_path / "file", source)
        load(tmp_path / "file", target)
        assert values(target) == list(range(11))


@pytest.mark.parametrize("transfer", [copy_state, lambda source, target: target.copyparams(source)])
def test_copyparams_and_a_users_own_serializers(transfer):
    for source, target in pairs():
        transfer(source, target)
        assert values(target) == list(range(11))


def test_addgrads():
    for source, target in pairs():
        for link in leaves(source):
            link.W.grad = link.W.array
        target.addgrads(source)
        assert [link.W.grad.item() for link in leaves(target)] == list(range(11))


def test_the_paths_for_state_that_is_kept_outside_the_model():
    for source, target in pairs():
        stored = flatten(source)
        paths = target._stored_paths(S.NpzDeserializer(stored))
        translate = path_translator(S.NpzDeserializer(stored), target)
        for path, param in target.namedparams():
            param.array = stored[paths[path][1:]]
            assert translate(f"{paths[path]}/rule/lr") == f"{path}/rule/lr"
        assert translate("/hooks:decay/rate") == "/hooks:decay/rate"
        assert values(target) == list(range(11))


@pytest.mark.parametrize("kinds", [(Sequential, ChainList), (ChainList, Sequential)])
def test_between_a_sequential_and_a_chain_list(kinds):
    source, target = kinds[0](*map(leaf, range(4))), kinds[1](*map(leaf, [-1] * 4))
    S.NpzDeserializer(flatten(source)).load(target)
    assert values(target) == [0, 1, 2, 3]


@pytest.mark.parametrize(("count", "expected"), [(3, [0, 1, 2]), (6, [0, 1, 2, 3, -1, -1])])
def test_a_model_of_another_length(count, expected):
    stored, target = flatten(Sequential(*map(leaf, range(4)))), Sequential(*map(leaf, [-1] * count))
    S.NpzDeserializer(stored, strict=False).load(target)
    assert values(target) == expected


def as_chainers_file(arrays):
    np.savez(file := io.BytesIO(), **{k: x for k, x in arrays.items() if not k.startswith("_")})
    return file


def test_a_link_that_is_used_twice():
    def model(a, b, c):
        return Sequential(leaf(a), twice := leaf(b), leaf(c), twice)

    S.load_npz(as_chainers_file(flatten(model(0, 1, 2))), target := model(-1, -1, -1))
    assert values(target) == [0, 1, 2, 1]


def test_a_failed_load_puts_each_link_back():
    source, target = next(pairs())
    for number, link in enumerate(leaves(target)):
        link.W.array[...] = -number
    stored = flatten(source)
    stored[max(key for key in stored if key.endswith("W"))] = f32(1, 2)
    with pytest.raises(ValueError, match="shape"):
        S.NpzDeserializer(stored).load(target)
    assert values(target) == [-number for number in range(11)]


def test_a_wrong_order_is_refused():
    model = Sequential(leaf(), leaf())
    stored = flatten(model)
    with pytest.raises(ValueError, match="each link's number once"):
        S.NpzDeserializer(stored | {"_link_order": f32(0.5, 0.5)}).load(model)
    del stored["_link_order"]
    model.numbers_in_file = [1, 1]
    with pytest.raises(ValueError, match="another number for each of the 2 links"):
        S.NpzDeserializer(stored).load(model)


def test_an_old_file_of_links_without_parameters():
    def model(a, b):
        return Sequential(leaf(a), link_of(), leaf(b))

    S.load_npz(as_chainers_file(flatten(model(0, 1))), target := model(-1, -1))
    assert [target[0].W.item(), target[2].W.item()] == [0, 1]


def foreign(tmp_path, pattern, numbers, sizes=(1, 1, 1, 1)):
    arrays = {
        pattern.format(number): np.full((size, size), position, "f")
        for position, (number, size) in enumerate(zip(numbers, sizes, strict=True))
    }
    safetensors.save_file(arrays, tmp_path / "file")
    return tmp_path / "file"


@pytest.mark.parametrize(
    ("activations", "numbers", "renumber"),
    [
        (0, [0, 1, 2, 3], [0, 1, 2, 3]),
        (1, [0, 2, 4, 6], [0, 2, 4, 6]),
        (1, [0, 2, 4, 6], [0, 1, 2, 3]),
        (0, [8, 9, 10, 11], [0, 1, 2, 3]),
        (1, [0, 2, 4, 6], [0, 3, 2, 1]),
    ],
)
def test_another_frameworks_layers_keep_their_order(activations, numbers, renumber, tmp_path):
    def convert(arrays):
        pairs = zip(numbers, renumber, strict=True)
        return {f"{new}/W": arrays[f"net.{old}.weight"].T for old, new in pairs}

    model = Sequential(*(layer for _ in numbers for layer in [leaf(), *[F.relu] * activations]))
    S.load_safetensors(foreign(tmp_path, "net.{}.weight", numbers), model, convert=convert)
    assert values(model) == [0, 1, 2, 3]


@pytest.mark.parametrize("numbers", [[0, 1, 2, 3], [0, 3, 2, 1]])
def test_another_programs_file_with_our_names_is_placed_by_its_shapes(numbers, tmp_path):
    model = Sequential(*(leaf(size=size) for size in (1, 2, 3, 4)))
    S.load_safetensors(foreign(tmp_path, "{}/W", numbers, (1, 2, 3, 4)), model)
    assert values(model) == [0, 1, 2, 3]


@pytest.mark.parametrize("numbers", [[0, 1, 2, 3], [0, 3, 2, 1]])
@pytest.mark.parametrize("is_converted", [False, True])
def test_a_file_that_cannot_tell_is_refused(numbers, is_converted, tmp_path):
    def copies(arrays):
        return {key.replace(".weight", "/W"): array.copy() for key, array in arrays.items()}

    path = foreign(tmp_path, "{}.weight" if is_converted else "{}/W", numbers)
    model, convert = Sequential(*map(leaf, [-1] * 4)), copies if is_converted else None
    with pytest.raises(ValueError, match=r"may be \[0, 3, 2, 1\] or \[0, 1, 2, 3\]"):
        S.load_safetensors(path, model, convert=convert)
    assert values(model) == [-1] * 4
    model.numbers_in_file = numbers
    S.load_safetensors(path, model, convert=convert)
    assert values(model) == [0, 1, 2, 3]


@pytest.mark.parametrize("numbers", [[0, 1, 2, 3], [0, 3, 2, 1]])
@pytest.mark.parametrize("way", ["npz", "hdf5", "safetensors", "deserializer"])
def test_a_plain_dict_may_count_in_either_way(way, numbers, tmp_path):
    def load(sizes, stated=None, **more):
        pairs = enumerate(zip(numbers, sizes, strict=True))
        arrays = {f"{n}/W": np.full((size, size), at, "f") for at, (n, size) in pairs} | more
        model = Sequential(*(leaf(size=size) for size in sizes))
        model.numbers_in_file = stated
        if way == "deserializer":
            S.NpzDeserializer(arrays).load(model)
        else:
            getattr(S, f"save_{way}")(tmp_path / "file", arrays)
            getattr(S, f"load_{way}")(tmp_path / "file", model)
        return values(model)

    with pytest.raises(ValueError, match=r"may be \[0, 3, 2, 1\] or \[0, 1, 2, 3\]"):
        load([1] * 4)
    assert load([1] * 4, numbers) == load([1, 2, 3, 4]) == [0, 1, 2, 3]
    assert load([1] * 4, _link_order=np.int32(numbers)) == [0, 1, 2, 3]


def test_a_plain_dict_of_a_longer_model():
    arrays = {f"{n}/W": np.full((1, 1), at, "f") for at, n in enumerate([0, 4, 3, 2, 1])}
    with pytest.raises(ValueError, match=r"may be \[0, 4, 3\] or \[0, 1, 2\]"):
        S.NpzDeserializer(arrays, strict=False).load(Sequential(leaf(), leaf(), leaf()))


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize("size", [1, 2])
def test_ignoring_a_replaced_link_never_skips_another(size, position, has_record):
    source = Sequential(*map(leaf, range(4)))
    S.save_npz(file := io.BytesIO(), source)
    file = file if has_record else as_chainers_file(flatten(source))
    expected = [9 if at == position else at for at in range(4)]

    def load(name_from, stated=None):
        model = Sequential(*map(leaf, [-1] * 4))
        model[position], model.numbers_in_file = leaf(9, size), stated
        S.load_npz(file, model, ignore_names=f"{(name_from or model)[position].name}/W")
        return values(model)

    for name_from in (None, source):
        with contextlib.suppress(ValueError):
            assert load(name_from) == expected
    assert load(source, [0, 3, 2, 1]) == expected
    if has_record and (size == 2 or position == 3):
        assert load(source) == expected
    if has_record and (size, position) == (1, 1):
        with pytest.raises(ValueError, match=r"two different links.*to \[0, 3, 2, 1\]"):
            load(None)
