"""Damage to an HDF5 file of ours is noticed, and editing one is no damage."""

import numpy as np
import pytest

from chainer_lite import serializers as S
from chainer_lite.serializers.values import DamagedFile
from tests.helpers import f32, link_of
from tests.serializers.formats import contents

h5py = pytest.importorskip("h5py")


@pytest.fixture
def path(tmp_path):
    S.save_hdf5(tmp_path / "file", link_of(a=f32(1, 2, 3)))
    return tmp_path / "file"


def flipped(data, at, bit):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


def loaded(path):
    S.load_hdf5(path, link := link_of(a=f32(0, 0, 0)))
    return contents(link)["a"]


def test_a_flipped_bit_anywhere_is_noticed(path):
    data = path.read_bytes()
    for at in range(len(data)):
        path.write_bytes(flipped(data, at, at % 8))
        with pytest.raises(DamagedFile):
            loaded(path)


def test_damage_to_the_index_of_chunks_is_noticed_without_the_seal(path):
    """The first release wrote no seal."""
    data, refused = path.read_bytes().rpartition(b"chainer_lite crc32")[0], 0
    for at in range(start := data.index(b"TREE"), start + 80):
        for bit in range(8):
            path.write_bytes(flipped(data, at, bit))
            try:
                assert loaded(path) == [1, 2, 3]
            except DamagedFile:
                refused += 1
    assert refused > 300


def test_a_file_that_h5py_has_edited_loads(path):
    with h5py.File(path, "r+") as file:
        file["a"][0] = 3
    assert loaded(path) == [3, 2, 3]


@pytest.mark.parametrize("compression", [None, 0, 9, "lzf"])
def test_data_that_cannot_be_compressed_is_no_damage(compression, path):
    noise = np.random.default_rng(0).integers(256, size=(300, 1001), dtype="u1")
    S.save_hdf5(path, {"a": noise}, compression)
    S.load_hdf5(path, link := link_of(a=np.zeros_like(noise)))
    np.testing.assert_array_equal(link.a.array, noise)
