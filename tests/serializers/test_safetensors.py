"""What is particular to safetensors: other programs' files, and our checksums."""

import json
import struct
import subprocess
import sys
import tracemalloc
import zlib

import numpy as np
import pytest

import chainer_lite
from chainer_lite import links as L
from chainer_lite import serializers as S
from chainer_lite.serializers.values import DamagedFile
from tests.checkpoints import make, models
from tests.helpers import f32, host, link_of
from tests.serializers.formats import Bag, contents

safetensors = pytest.importorskip("safetensors")
pytest.importorskip("safetensors.numpy")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights"


def write_by_hand(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def tensor(dtype, shape, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}


def test_other_programs_read_our_files(path):
    table = np.arange(6).reshape(2, 3)
    S.save_safetensors(path, {"x/W": table.astype(">f4").T, "n": 3, "text": "a"})
    arrays = safetensors.numpy.load_file(path)
    np.testing.assert_array_equal(arrays["x/W"], table.T.astype("f"), strict=True)
    assert (arrays["n"].shape, arrays["n"].item(), arrays["text"].dtype) == ((), 3, "uint8")


def test_a_file_written_from_the_manual_loads(path):
    """This pins version 1."""
    header = b"{'descr': '<U2', 'fortran_order': False, 'shape': ()}\n"
    npy = b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + "hé".encode("utf-32-le")
    numbers = struct.pack("<2f", 1, 2)
    checksums = {
        "a": zlib.crc32(b"float32 [1, 2]" + numbers),
        "text": zlib.crc32(f"npy [{len(npy)}]".encode() + npy),
    }
    metadata = {"format": "1", "crc32": json.dumps(checksums), "npy": '["text"]'}
    entries = {
        "__metadata__": {f"chainer_lite {key}": text for key, text in metadata.items()},
        "a": tensor("F32", [1, 2], 8),
        "text": {"dtype": "U8", "shape": [len(npy)], "data_offsets": [8, 8 + len(npy)]},
    }
    write_by_hand(path, entries, numbers + npy)
    S.load_safetensors(path, bag := Bag({"a": None, "text": ""}))
    assert contents(bag) == {"a": [[1, 2]], "text": "hé"}


@pytest.mark.parametrize("dtype", ["c8", "c16", "g", "S3", "U2", "M8[s]", "i2,f4", "u8"])
def test_whatever_npz_holds_survives(dtype, path):
    array = np.arange(6).reshape(2, 3).astype(dtype).T
    S.save_safetensors(path, {"a": array})
    S.load_safetensors(path, bag := Bag({"a": None}))
    np.testing.assert_array_equal(bag.values["a"], array, strict=True)
    assert bag.values["a"].flags.writeable


def test_the_reserved_key_is_refused(path):
    with pytest.raises(ValueError, match="'__metadata__': the safetensors format reserves"):
        S.save_safetensors(path, {"__metadata__": f32(1)})


def test_a_trainer_resumes(path, tmp_path):
    first, resumed = (models.trainer(chainer_lite, tmp_path) for _ in range(2))
    snapshot = chainer_lite.training.extensions.snapshot(S.save_safetensors, path.name)
    for trainer in (first, resumed):
        trainer.extend(snapshot, "ours", trigger=(7, "iteration"))
    first.run()
    S.load_safetensors(path, resumed)
    assert resumed.updater.iteration == 7
    resumed.run()
    assert make.log_values(resumed) == make.log_values(first)


def test_parts_of_a_file(path):
    S.save_safetensors(path, {"model/a": f32(1), "model/b": f32(2), "other": f32(3)})
    for options in ({"strict": False}, {"ignore_names": ["model/b", "model/c"]}):
        S.load_safetensors(path, link := link_of(a=f32(0), c=f32(0)), "model/", **options)
        assert contents(link) == {"a": [1], "c": [0]}
    with pytest.warns(UserWarning, match="not loaded: 'model/b'") as caught:
        S.load_safetensors(path, Bag({"a": f32(0)}), "model/")
    assert caught[0].filename == __file__


def test_convert_renames_transposes_and_splits(path, xp):
    fused = np.arange(12, dtype="f2").reshape(3, 4)
    safetensors.numpy.save_file({"both.weight": fused, "mask": f32(1)}, path)
    model = chainer_lite.ChainList(L.Linear(3, 2, nobias=True), L.Linear(2, nobias=True))
    model.to_device(-1 if xp is np else 0)
    with pytest.raises(KeyError, match=r"It has 'both\.weight': are its names another"):
        S.load_safetensors(path, model)

    def convert(arrays):
        return dict(zip(["0/W", "1/W"], np.split(arrays["both.weight"].T, 2), strict=True))

    S.load_safetensors(path, model, convert=convert)
    assert host(model[0].W.array).tolist() == [[0, 4, 8], [1, 5, 9]]
    assert host(model[1].W.array).tolist() == [[2, 6, 10], [3, 7, 11]]
    assert all(p.dtype == "float32" and p.array.flags.c_contiguous for p in model.params())


@pytest.mark.parametrize(
    ("convert", "error", "message"),
    [
        (lambda arrays: None, TypeError, "convert must return a dict of arrays, not a NoneType"),
        (lambda arrays: {"a": arrays["absent"]}, KeyError, "absent"),
        (lambda arrays: {"a": arrays["x"]}, KeyError, r"weights \(as converted\) has no key 'b'"),
        (lambda arrays: dict.fromkeys("ab", arrays["x"]), ValueError, r"'b' .* has shape \(1,\)"),
    ],
)
def test_a_wrong_conversion_changes_nothing(convert, error, message, path):
    safetensors.numpy.save_file({"x": f32(1)}, path)
    with pytest.raises(error, match=message):
        S.load_safetensors(path, link := link_of(a=f32(0), b=f32(0, 0)), convert=convert)
    assert contents(link) == {"a": [0], "b": [0, 0]}


def test_any_damage_is_noticed_or_harmless(path):
    """Blank targets and strict=False accept any key, shape and dtype that the file may claim."""
    right = Bag({"a": f32([1, 2]), "text": "a", "nothing": None, "n": np.int32(7)})
    S.save_safetensors(path, right)
    data, refused = path.read_bytes(), 0
    variants = [data[:at] for at in range(len(data))]
    variants += [
        data[:at] + bytes([data[at] ^ bits]) + data[at + 1 :]
        for at in range(len(data))
        for bits in (0x01, 0x11, 0x0F)  # the last turns F32 into I32
    ]
    for damaged in [*variants, data.replace(b'"shape":[1,2]', b'"shape":[2,1]')]:
        path.write_bytes(damaged)
        bag = Bag(dict.fromkeys(right.values))
        try:
            S.load_safetensors(path, bag, strict=False)
            assert contents(bag) == contents(right)
        except DamagedFile:
            refused += 1
            assert bag.values == dict.fromkeys(right.values)
    assert refused > 3 * len(data)


@pytest.mark.parametrize(
    "header",
    [
        {"a": tensor("F32", [10**9], 4 * 10**9)},
        {"a": tensor("F32", [10**9], 4)},
        {"a": tensor("F32", [2**62, 2**62], 4)},
        {"a": tensor("F32", [-1], 4)},
        {"a": tensor("F32", [1] * 100, 4)},
        {"a": tensor("F32", [1], 4), "b": tensor("F32", [1], 4)},
        {"a": tensor("U8", [4], 4), "__metadata__": {"chainer_lite npy": '["a"]'}},
        {"a": tensor("F32", [1], 4), "__metadata__": {"chainer_lite crc32": "[" * 10**5}},
        {"a": tensor("F32", [1], 4), "__metadata__": {"chainer_lite format": "1"}},
        [],
    ],
)
def test_a_false_header_is_refused_and_allocates_nothing(header, path):
    write_by_hand(path, header, bytes(4))
    tracemalloc.start()
    try:
        with pytest.raises(DamagedFile, match=r"Cannot load .*weights"):
            S.load_safetensors(path, link_of(a=None))
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_no_pickle_is_run(path, tmp_path):
    class Canary:
        def __reduce__(self):
            return open, (str(tmp_path / "was_run"), "w")

    np.save(tmp_path / "a.npy", np.array(Canary()))
    npy = np.fromfile(tmp_path / "a.npy", np.uint8)
    safetensors.numpy.save_file({"a": npy}, path, {"chainer_lite npy": '["a"]'})
    with pytest.raises(ValueError, match=r"'a' in .* holds pickled objects"):
        S.load_safetensors(path, link_of(a=f32(1)))
    assert not (tmp_path / "was_run").exists()


def test_a_dtype_that_numpy_lacks_is_named(path):
    write_by_hand(path, {"a": tensor("F8_E4M3", [1], 1)}, bytes(1))
    with pytest.raises(ValueError, match=r"'a' in .* no dtype like its F8_E4M3"):
        S.load_safetensors(path, link_of(a=f32(1)))


def test_foreign_bfloat16_loads_in_a_program_that_never_imported_ml_dtypes(path):
    write_by_hand(path, {"b": tensor("BF16", [2], 4)}, b"\xc0\x3f\x00\xc0")
    script = f"""
from chainer_lite import links, serializers
serializers.load_safetensors({str(path)!r}, link := links.Bias(shape=(2,)))
print(link.b.array.tolist())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "[1.5, -2.0]\n", result.stderr
