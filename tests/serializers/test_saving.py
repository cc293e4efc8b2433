"""What is saved comes back whole, and a save that fails harms nothing."""

import io
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import chainer_lite
from chainer_lite import links as L
from chainer_lite import serializers as S
from tests.helpers import f32, host, link_of
from tests.serializers.formats import Bag, each_format

ml_dtypes = pytest.importorskip("ml_dtypes")


@each_format
def test_values_keep_their_types(save, load, tmp_path):
    values = {"count": 3, "rate": 0.1, "flag": True, "text": "naïve", "nothing": None}
    values |= {"small": np.float32(0.5), "sizes": (1, 2), "empty": "", "fraction": 2.5}
    blank = {"count": 0, "rate": 0.0, "flag": False, "text": "", "nothing": 1}
    blank |= {"small": np.float32(0), "sizes": (), "empty": "x", "fraction": 0}
    save(tmp_path / "file", Bag(values))
    load(tmp_path / "file", loaded := Bag(blank))
    assert loaded.values == values
    assert list(map(type, loaded.values.values())) == list(map(type, values.values()))
    assert os.listdir(tmp_path) == ["file"]


@each_format
@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "bool", ml_dtypes.bfloat16])
def test_arrays_survive(save, load, dtype, xp, tmp_path):
    pytest.importorskip({S.save_hdf5: "h5py", S.save_safetensors: "safetensors"}.get(save, "numpy"))
    table = np.random.uniform(0, 100, (4, 3)).astype(dtype)
    arrays = {"a": table, "strided": table.T[::2], "one": table[0, 0, ...], "none": table[:0]}
    save(tmp_path / "file", Bag({key: xp.asarray(array) for key, array in arrays.items()}))
    for blank in (lambda array: xp.asarray(np.zeros_like(array)), lambda array: None):
        load(tmp_path / "file", loaded := Bag({key: blank(a) for key, a in arrays.items()}))
        for key, array in arrays.items():
            np.testing.assert_array_equal(host(loaded.values[key]), array, strict=True)


def test_numpy_reads_our_files_and_we_read_its():
    file = io.BytesIO()
    S.save_npz(file, chainer_lite.Chain(a=link_of(w=f32(1, 2)), lazy=L.Linear(1, nobias=True)))
    file.seek(0)
    with np.load(file, allow_pickle=True) as arrays:
        expected = {"a/w": [1, 2], "lazy/W": None, "_kinds": '{"Linear": ["lazy"]}'}
        assert {key: arrays[key].tolist() for key in arrays} == expected
        S.NpzDeserializer(arrays, "a").load(link := link_of(w=f32(0, 0)))
    assert link.w.array.tolist() == [1, 2]

    file = io.BytesIO()
    np.savez(file, w=np.asfortranarray([[1, 2], [3, 4]], ">f8"), nothing=None)
    S.load_npz(file, loaded := Bag({"w": np.zeros((2, 2), "f"), "nothing": 1}))
    assert (loaded.values["w"].tolist(), loaded.values["nothing"]) == ([[1, 2], [3, 4]], None)


@each_format
def test_what_needs_pickle_is_refused(save, load, tmp_path):
    with pytest.raises(TypeError, match="'table': a dict"):
        save(tmp_path / "file", Bag({"table": {"a": 1}}))
    assert not os.listdir(tmp_path)


@each_format
@pytest.mark.parametrize("death", ["SIG_DFL", "SIG_IGN"], ids=["killed", "disk_full"])
def test_an_interrupted_save_leaves_the_old_file(save, load, death, tmp_path):
    path = tmp_path / "model"
    save(path, link_of(a=f32(7)))
    script = f"""
import resource, signal, h5py, numpy, chainer_lite
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))
signal.signal(signal.SIGXFSZ, signal.{death})
chainer_lite.serializers.{save.__name__}({str(path)!r}, {{"a": numpy.random.rand(50000)}})
"""
    result = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    if death == "SIG_DFL":
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert (result.returncode, os.listdir(tmp_path)) == (1, ["model"]), result.stderr
        assert "File too large" in result.stderr
    load(path, link := link_of(a=f32(0)))
    assert link.a.array == 7


def test_a_disk_that_fills_at_any_point_does_not_crash_hdf5(tmp_path):
    script = f"""
import resource, signal, h5py, numpy, chainer_lite
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
arrays = {{f"{{n}}/a": numpy.random.rand(n * 50) for n in range(6)}}
for limit in range(0, 30000, 199):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        chainer_lite.serializers.save_hdf5({str(tmp_path / "model")!r}, arrays)
        print("saved")
    except OSError as error:
        print(error.strerror)
"""
    lines = subprocess.check_output([sys.executable, "-B", "-c", script], text=True).splitlines()
    assert list(dict.fromkeys(lines)) == ["File too large", "saved"]
    assert os.listdir(tmp_path) == ["model"]


@each_format
def test_a_replaced_file_keeps_its_mode_and_its_symlink(save, load, tmp_path):
    real, alias = tmp_path / "real", tmp_path / "alias"
    real.touch(0o600)
    alias.symlink_to(real)
    save(alias, link_of(a=f32(7)))
    assert alias.is_symlink()
    assert (real.stat().st_mode & 0o777, real.stat().st_size > 0) == (0o600, True)


@each_format
def test_bad_paths_are_named(save, load, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"there is no folder .*absent"):
        save(tmp_path / "absent" / "model", {})
    with pytest.raises(IsADirectoryError):
        save(tmp_path, {})


@pytest.mark.parametrize("use", ["save_hdf5", "load_hdf5", "save_safetensors", "load_safetensors"])
def test_a_missing_extra_is_named(use, monkeypatch, tmp_path):
    for module in ("h5py", "safetensors", "safetensors.numpy"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"\[{use.partition('_')[2]}\]"):
        getattr(S, use)(tmp_path / "model", {})
