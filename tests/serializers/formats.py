"""What the tests of both file formats share."""

import pytest

from chainer_lite import serializers as S

each_format = pytest.mark.parametrize(
    ("save", "load"), [(S.save_npz, S.load_npz), (S.save_hdf5, S.load_hdf5)], ids=["npz", "hdf5"]
)


class Bag:
    def __init__(self, values):
        self.values = dict(values)

    def serialize(self, serializer):
        for key, value in self.values.items():
            self.values[key] = serializer(key, value)
