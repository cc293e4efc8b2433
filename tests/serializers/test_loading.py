"""A load gives everything, or an error that names the cause and changes nothing."""

import contextlib
import io
import tracemalloc
import zipfile

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import optimizers
from chainer_lite import serializers as S
from chainer_lite.serializers.npz import flatten
from chainer_lite.serializers.values import DamagedFile
from tests.helpers import f32, i32, link_of
from tests.serializers.formats import Bag, contents, each_format

h5py = pytest.importorskip("h5py")


def model(size=None):
    return chainer_lite.ChainList(
        L.Linear(size, 3), L.BatchNormalization(axis=0), link_of(last=f32(0, 0))
    )


def trained(model):
    optimizer = optimizers.Adam().setup(model)
    optimizer.update(lambda: F.sum(model[1](model[0](f32([1, 2], [4, 3]))) ** 3))
    return optimizer


@each_format
@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({}, KeyError, "broken has no key '2/last'"),
        ({"2/last": f32(1)}, ValueError, r"'2/last' in .*broken has shape \(1,\), but \(2,\)"),
        ({"2/last": np.array([1e300, 0])}, ValueError, "do not fit in float32"),
        ({"2/last": np.array(["a", "b"])}, ValueError, "do not fit in float32"),
    ],
)
def test_a_failed_load_changes_nothing(save, load, size, wrong, error, message, tmp_path):
    arrays = flatten(trained(model()).target)
    del arrays["2/last"]
    save(tmp_path / "broken", arrays | wrong)
    target = model(size)
    before, bias = contents(target), target[0].b.array
    with pytest.raises(error, match=message):
        load(tmp_path / "broken", target)
    assert contents(target) == before
    assert target[0].b.array is bias


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize(("wrong", "error"), [({}, KeyError), ({"2/last/v": f32(1)}, ValueError)])
def test_a_failed_load_leaves_an_optimizer_alone(has_state, wrong, error):
    arrays = flatten(trained(model()))
    del arrays["2/last/v"]
    target = trained(model()) if has_state else optimizers.Adam().setup(model())
    before = contents(target)
    with pytest.raises(error, match="2/last/v"):
        S.NpzDeserializer(arrays | wrong).load(target)
    assert contents(target) == before


def test_an_optimizer_takes_state_of_another_dtype_or_none(xp):
    def make(dtype):
        link = link_of(a=xp.ones(2, dtype), unused=None)
        return link, optimizers.MomentumSGD(1, 0.5).setup(link)

    (wide, first), (narrow, second) = make("d"), make("f")
    untouched = flatten(second)
    first.update(lambda: F.sum(wide.a))
    S.NpzDeserializer(flatten(first)).load(second)
    second.update(lambda: F.sum(narrow.a))
    velocity = narrow.a.update_rule.state["v"]
    assert (velocity.dtype, velocity.tolist()) == ("float32", [-1.5, -1.5])
    S.NpzDeserializer(untouched).load(second)
    assert narrow.a.update_rule.state is None


def test_an_interrupt_is_undone_too():
    class Interrupted(Bag):
        def serialize(self, serializer):
            super().serialize(serializer)
            if isinstance(serializer, S.NpzDeserializer):
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        S.NpzDeserializer({"a": f32(1), "n": 1}).load(bag := Interrupted({"a": f32(0), "n": 0}))
    assert contents(bag) == {"a": [0], "n": 0}


def test_integers_are_not_truncated():
    for stored in (np.array([0.5]), np.array([2**40])):
        with pytest.raises(ValueError, match="do not fit in int32"):
            S.NpzDeserializer({"a": stored}).load(Bag({"a": i32(0)}))


def test_an_overflow_is_refused_where_there_is_no_array_yet():
    with chainer_lite.using_config("dtype", "float16"):
        link = L.Linear(None, 1, nobias=True)
        for target in (link, Bag({"W": np.float16(0)})):
            with pytest.raises(ValueError, match="do not fit in float16"):
                S.NpzDeserializer({"W": f32([1e6])}).load(target)
    assert link.W.array is None


def test_parts_of_a_file():
    arrays = {"model/a": f32(1), "model/b/W": f32(2), "other": f32(3)}

    def loaded(*arguments, **options):
        link = chainer_lite.Chain(child=link_of())
        with link.init_scope():
            link.a, link.c = chainer_lite.Parameter(f32(0)), chainer_lite.Parameter(f32(0))
        S.NpzDeserializer(arrays, *arguments, **options).load(link)
        return contents(link)

    assert loaded("model/", strict=False) == {"a": [1], "c": [0]}
    assert loaded("model/", ignore_names=["model/c", lambda key: "b" in key])["a"] == [1]
    with pytest.warns(UserWarning, match="not loaded: 'model/b/W'. Pass strict=False"):
        loaded("model/", ignore_names="model/c")
    with pytest.raises(KeyError, match="It has 'model/a': is a `path` missing"):
        loaded()
    with pytest.raises(ValueError, match="ignore_names takes"):
        loaded(ignore_names=[1])


def test_a_group_of_an_hdf5_file(tmp_path):
    with h5py.File(tmp_path / "file", "w") as file:
        S.HDF5Serializer(file)["part"].save(chainer_lite.Chain(x=link_of(a=f32(1, 2))))
        link = link_of(a=f32(0, 0), b=f32(5))
        S.HDF5Deserializer(file["part/x"], strict=False).load(link)
    assert contents(link) == {"a": [1, 2], "b": [5]}


@pytest.mark.parametrize("compression", [False, True])
def test_any_damage_to_an_npz_is_noticed_or_harmless(compression):
    S.save_npz(file := io.BytesIO(), right := link_of(a=f32(1, 2), b=f32(3)), compression)
    data, refused = file.getvalue(), 0
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x11]) + data[at + 1 :]):
            link = link_of(a=f32(0, 0), b=f32(0))
            try:
                S.load_npz(io.BytesIO(damaged), link)
                assert contents(link) == contents(right)
            except (ValueError, KeyError):
                refused += 1
                assert contents(link) == {"a": [0, 0], "b": [0]}
    assert refused > len(data)


@each_format
def test_damage_is_named(save, load, tmp_path):
    path, values = tmp_path / "hurt", np.random.rand(1000)
    save(path, {"a": values}, **({} if save is S.save_safetensors else {"compression": None}))
    data = path.read_bytes()
    path.write_bytes(data.replace(values[500].tobytes(), bytes(8)))
    place = ".*hurt.*checksum" if load is S.load_hdf5 else "'a' in .*hurt"
    with pytest.raises(DamagedFile, match=f"Cannot load {place}"):
        load(path, link_of(a=np.zeros(1000)))
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(ValueError, match="hurt, which is damaged"):
        load(path, link_of(a=np.zeros(1000)))
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent", link_of())
    with pytest.raises(FileNotFoundError if load is S.load_safetensors else IsADirectoryError):
        load(tmp_path, link_of())


@pytest.mark.parametrize("load", [S.load_npz, S.load_hdf5])
def test_a_header_that_claims_too_much_allocates_nothing(load, tmp_path):
    path = tmp_path / "bomb"
    if load is S.load_hdf5:
        with h5py.File(path, "w") as file:
            file.create_dataset("a", (10**9,), "f", chunks=True)[0] = 1
    else:
        with zipfile.ZipFile(path, "w") as archive, archive.open("a.npy", "w") as entry:
            header = {"descr": "<f4", "fortran_order": False, "shape": (10**9,)}
            np.lib.format.write_array_header_1_0(entry, header)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"'a' in .*bomb.* claims 4000000000 bytes"):
            load(path, link_of(a=None))
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_no_pickle_is_run(tmp_path):
    class Canary:
        def __reduce__(self):
            return open, (str(tmp_path / "was_run"), "w")

    np.savez(tmp_path / "file", a=np.array(Canary()))
    with pytest.raises(ValueError, match=r"'a' in .* holds pickled objects"):
        S.load_npz(tmp_path / "file.npz", link_of(a=f32(1)))
    assert not (tmp_path / "was_run").exists()


@each_format
def test_a_later_format_is_refused(save, load, tmp_path, monkeypatch):
    for module in (S.archive, S.hdf5, S.safetensors):
        monkeypatch.setattr(module, "FORMAT_VERSION", 2)
    save(tmp_path / "file", {})
    with pytest.raises(ValueError, match=r"has format version 2.* Upgrade"):
        load(tmp_path / "file", link_of())


@each_format
def test_damage_never_passes_for_a_file_with_fewer_keys_or_other_text(save, load, tmp_path):
    path, values = tmp_path / "file", {"count": 12345, "text": "0123456789", "last": 0.5}
    save(path, values)
    data = path.read_bytes()
    for at in range(0, len(data), 1 + len(data) // 1000):
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x40]) + data[at + 1 :])
        with contextlib.suppress(DamagedFile):
            load(path, bag := Bag({"count": 0, "text": "", "last": 0.0}))
            assert bag.values == values


def test_an_hdf5_file_has_no_heap_of_strings_whose_damage_would_hang_the_library(tmp_path):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    words = np.array([["", "naïve"], ["a\0b", "日本"]])
    values = {
        "text": "é",
        "blank": "",
        "words": words,
        "no words": np.empty(0, str),
        "raw": b"\xff",
    }
    values |= {"halves": np.ones(2, bfloat16), "half": np.ones((), bfloat16), "path": "a\udc80"}
    values["raw in h5py's dtype"] = np.array([b"\xff"], h5py.string_dtype("utf-8", 4))
    S.save_hdf5(tmp_path / "file", values)
    assert b"GCOL" not in (tmp_path / "file").read_bytes()  # the signature of a global heap
    S.load_hdf5(tmp_path / "file", bag := Bag(dict.fromkeys(values)))
    for key, value in values.items():
        np.testing.assert_array_equal(bag.values[key], np.asarray(value), strict=True)


def test_text_that_other_programs_stored_becomes_a_str(tmp_path):
    with h5py.File(tmp_path / "file", "w") as file:
        file["variable"], file["bytes"] = "naïve", np.bytes_("naïve".encode())
    S.load_hdf5(tmp_path / "file", bag := Bag({"variable": "", "bytes": ""}))
    assert bag.values == {"variable": "naïve", "bytes": "naïve"}


@each_format
def test_text_loads_into_bytes(save, load, tmp_path):
    save(tmp_path / "file", {"text": "é"})
    load(tmp_path / "file", bag := Bag({"text": b""}))
    assert bag.values == {"text": b"\xc3\xa9"}


def test_the_padding_of_text_in_hdf5_is_compressed(tmp_path):
    S.save_hdf5(tmp_path / "file", {"words": np.array(["a" * 1000] + ["b"] * 1000)})
    assert (tmp_path / "file").stat().st_size < 50_000


def test_an_hdf5_dataset_that_was_never_written_does_not_pass_for_zeros(tmp_path):
    with h5py.File(tmp_path / "file", "w") as file:
        file.create_dataset("a", (3,), "f")
    with pytest.raises(ValueError, match="claims 12 bytes of data, but has 0"):
        S.load_hdf5(tmp_path / "file", link_of(a=f32(1, 2, 3)))


def test_a_rule_whose_state_depends_on_the_shape_is_loaded():
    class RowRule(chainer_lite.UpdateRule):
        def init_state(self, param):
            if param.ndim == 2:
                self.state["rows"] = np.random.rand(param.shape[0])

        def update_core(self, param):
            pass

    class Rows(chainer_lite.GradientMethod):
        create_update_rule = RowRule

    first, second = (Rows().setup(L.Linear(2, 3)) for _ in range(2))
    first.update()
    position = np.random.get_state()[2]
    S.NpzDeserializer(flatten(first)).load(second)
    second.update()
    assert (contents(second)["W/rows"], np.random.get_state()[2]) == (
        contents(first)["W/rows"],
        position,
    )


def test_a_parameter_that_was_saved_without_an_array_gives_a_warning():
    with pytest.warns(UserWarning, match="no array for the parameter 'W'"):
        S.NpzDeserializer(flatten(L.Linear(2))).load(L.Linear(3, 2))


def test_a_number_that_became_float32_stays_so():
    S.NpzDeserializer({"mean": np.float32(0.1)}).load(bag := Bag({"mean": 0.0}))
    assert type(bag.values["mean"]) is np.float32


def test_a_persistent_variable_is_loaded_in_place(tmp_path):
    link, x = L.LSTM(3, 2), np.ones((1, 3), "f")
    link.register_persistent("h")
    saved = link(x).array.copy()
    S.save_npz(tmp_path / "lstm.npz", link)
    link(x)
    S.load_npz(tmp_path / "lstm.npz", link)
    np.testing.assert_array_equal(chainer_lite.as_array(link.h), saved)
