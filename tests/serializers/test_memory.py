"""Loading and saving need little memory beside the model's."""

import tracemalloc

import numpy as np
import pytest

import chainer_lite
from chainer_lite import initializers
from chainer_lite import links as L
from chainer_lite import serializers as S
from chainer_lite.serializers import values
from tests.helpers import f32, host, link_of
from tests.serializers.formats import contents, each_format

bfloat16 = pytest.importorskip("ml_dtypes").bfloat16

COUNT, WIDTH = 32, 256
SIZE = COUNT * WIDTH * WIDTH * 4


def build():
    return chainer_lite.ChainList(*(L.EmbedID(WIDTH, WIDTH, initialW=n) for n in range(COUNT)))


def peak(job):
    """The most memory that the job holds at once, as a share of the model's size."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / SIZE
    finally:
        tracemalloc.stop()


@each_format
def test_each_format_streams(save, load, tmp_path):
    save(path := tmp_path / "file", {})  # this imports the library
    source = build()
    assert peak(lambda: save(path, source)) < 0.3
    with initializers.deferred():
        model = build()
    assert 1 < peak(lambda: load(path, model)) < 1.2
    assert peak(lambda: load(path, model)) < 1.2
    assert [link.W.array.mean() for link in model] == list(range(COUNT))


@pytest.mark.parametrize("is_deferred", [False, True])
@pytest.mark.parametrize("dtype", ["float32", bfloat16])
def test_converted_arrays_make_room(dtype, is_deferred, tmp_path):
    arrays = {f"{n}.weight": np.full((WIDTH, WIDTH), n, dtype) for n in range(COUNT)}
    S.save_safetensors(path := tmp_path / "file", arrays)

    def convert(arrays):
        return {key.replace(".weight", "/W"): array.T for key, array in arrays.items()}

    with initializers.deferred():
        model = build() if is_deferred else None
    model = model or build()
    assert peak(lambda: S.load_safetensors(path, model, convert=convert)) < 1.2


def test_loading_a_part_copies_only_that():
    model, arrays = build(), {"0/W": np.ones((WIDTH, WIDTH), "f")}
    assert peak(lambda: S.NpzDeserializer(arrays, strict=False).load(model)) < 0.1


def test_a_converted_load_still_compares_views_and_lists_what_it_lacks(tmp_path):
    S.save_safetensors(path := tmp_path / "file", {"a": f32([1, 2]), "b": f32([1], [3])})
    link = link_of(a=(W := f32([0, 0])), b=W.T)
    with pytest.raises(ValueError, match="through a view"):
        S.load_safetensors(path, link, convert=dict)
    assert not W.any()
    link = link_of(a=f32([0, 0]), c=f32(0), d=f32(0))
    with pytest.raises(KeyError, match=r"no key 'c'.* also lacks 'd'"):
        S.load_safetensors(path, link, convert=dict)
    assert contents(link)["a"] == [[0, 0]]


@each_format
@pytest.mark.parametrize("dtype", ["float32", bfloat16])
def test_an_array_of_many_blocks_survives(save, load, dtype, xp, tmp_path, monkeypatch):
    monkeypatch.setattr(values, "_BLOCK_SIZE", 1000)
    table = np.random.default_rng(0).normal(size=(301, 203)).astype(dtype)
    save(tmp_path / "file", {"a": xp.asarray(table), "b": xp.asarray(table).T})
    load(tmp_path / "file", link := link_of(a=xp.zeros((301, 203)), b=xp.zeros((203, 301))))
    np.testing.assert_array_equal(host(link.a.array), table.astype("d"))
    np.testing.assert_array_equal(host(link.b.array), table.astype("d").T)


def test_a_safetensors_file_that_shrinks_during_the_load_is_refused(tmp_path):
    S.save_safetensors(path := tmp_path / "file", build())

    def truncate(key):
        if key == "5/W":
            with open(path, "r+b") as file:
                file.truncate(100)

    with pytest.raises(values.DamagedFile, match=r"'5/W' .* ends too early"):
        S.load_safetensors(path, build(), ignore_names=truncate)
