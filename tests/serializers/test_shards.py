"""Models in several safetensors files, and files that PyTorch wrote."""

import json
import pickle
import zipfile

import pytest

from chainer_lite import serializers as S
from chainer_lite.serializers.values import DamagedFile
from tests.helpers import f32, link_of
from tests.serializers.formats import contents, each_format

safetensors = pytest.importorskip("safetensors.numpy")

INDEX = "model.safetensors.index.json"
WEIGHT_MAP = {"a": "one.safetensors", "b": "één.safetensors", "c": "één.safetensors"}
WHOLE = {"a": [1], "b": [2], "c": [3]}


@pytest.fixture
def folder(tmp_path):
    safetensors.save_file({"a": f32(1)}, tmp_path / "one.safetensors")
    safetensors.save_file({"b": f32(2), "c": f32(3)}, tmp_path / "één.safetensors")
    write_index(tmp_path, {"metadata": {"total_size": 12}, "weight_map": WEIGHT_MAP})
    return tmp_path


def write_index(folder, index, encoding="utf-8"):
    (folder / INDEX).write_text(json.dumps(index, indent=2, ensure_ascii=False), encoding)


def loaded(path, **options):
    S.load_safetensors(path, model := link_of(a=f32(0), b=f32(0), c=f32(0)), **options)
    return contents(model)


def assert_refused(path, error, message, **more):
    model = link_of(a=f32(0), b=f32(0), c=f32(0), **more)
    before = contents(model)
    with pytest.raises(error, match=message):
        S.load_safetensors(path, model)
    assert contents(model) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_or_its_folder_loads(folder, encoding):
    write_index(folder, {"weight_map": WEIGHT_MAP}, encoding)
    assert loaded(folder) == loaded(folder / INDEX) == loaded(str(folder)) == WHOLE


def test_convert_sees_all_shards_at_once(folder):
    result = loaded(folder, convert=lambda x: dict.fromkeys("abc", x["a"] + x["c"]))
    assert result == {"a": [4], "b": [4], "c": [4]}


def test_every_missing_key_is_named(folder):
    more = {"x": f32(0), "y": f32(0), "z": f32(0)}
    assert_refused(folder, KeyError, "json has no key 'x'.* also lacks 'y', 'z'", **more)


def test_a_missing_or_damaged_shard_is_named(folder):
    (shard := folder / WEIGHT_MAP["c"]).write_bytes(shard.read_bytes()[:-1])
    assert_refused(folder, DamagedFile, f"{shard.name}, which is damaged")
    shard.unlink()
    assert_refused(folder, FileNotFoundError, f"missing: '{shard.name}'")


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({"weight_map": WEIGHT_MAP | {"c": "one.safetensors"}}, r"one\.safetensors, lack: 'c'"),
        ({"weight_map": {"a": "../one.safetensors"}}, "outside its folder"),
        ({"weight_map": {"a": 1}}, "weight_map"),
        ({"n_layer": 6}, "weight_map"),
        ([], "weight_map"),
    ],
)
def test_a_wrong_index_is_named(folder, index, message):
    write_index(folder, index)
    assert_refused(folder, DamagedFile, message)


@pytest.mark.parametrize(
    ("text", "message"), [("{\n,", "line 2"), ("[" * 10**6, "recursion")], ids=["comma", "deep"]
)
def test_an_index_that_is_no_json(folder, text, message):
    (folder / INDEX).write_text(text)
    assert_refused(folder, DamagedFile, f"no index of shards.*{message}")


def test_a_key_in_two_shards_comes_from_where_the_index_says(folder):
    safetensors.save_file({"a": f32(1), "c": f32(9)}, folder / "one.safetensors")
    assert loaded(folder) == WHOLE
    write_index(folder, {"weight_map": {key: WEIGHT_MAP[key] for key in "ab"}})
    assert_refused(folder, DamagedFile, "which shard's 'c'")


def test_a_folder_must_hold_one_model(folder):
    safetensors.save_file(dict.fromkeys("abc", f32(5)), folder / "model.safetensors")
    assert_refused(folder, ValueError, f"Cannot tell.*'{INDEX}', 'model.safetensors'")
    (folder / INDEX).unlink()
    assert_refused(folder, ValueError, "Cannot tell which model")
    for name in set(WEIGHT_MAP.values()):
        (folder / name).unlink()
    assert loaded(folder) == {"a": [5], "b": [5], "c": [5]}


@each_format
@pytest.mark.parametrize("is_zip", [False, True])
def test_a_pytorch_file_is_told_how_to_convert(save, load, is_zip, tmp_path):
    path = tmp_path / "pytorch_model.bin"
    if is_zip:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("pytorch_model/data.pkl", pickle.dumps({}, 2))
    else:
        path.write_bytes(pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2))
    for name in [path, tmp_path] if load is S.load_safetensors else [path]:
        with pytest.raises(ValueError, match=r"(?s)PyTorch file.*safetensors\.torch\.save_file"):
            load(name, link_of(a=f32(0)))
