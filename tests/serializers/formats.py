"""What the tests of all file formats share."""

import pytest

from chainer_lite import serializers as S
from chainer_lite.serializers.npz import flatten

each_format = pytest.mark.parametrize(
    ("save", "load"),
    [
        (S.save_npz, S.load_npz),
        (S.save_hdf5, S.load_hdf5),
        (S.save_safetensors, S.load_safetensors),
    ],
    ids=["npz", "hdf5", "safetensors"],
)


def contents(obj):
    return {key: array.tolist() for key, array in flatten(obj).items()}


class Bag:
    def __init__(self, values):
        self.values = dict(values)

    def serialize(self, serializer):
        for key, value in self.values.items():
            self.values[key] = serializer(key, value)
