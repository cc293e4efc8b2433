"""A small classifier and its data, alike in every process."""

import numpy as np

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.helpers import assert_close


class Net(chainer_lite.Chain):
    def __init__(self, lazy=False, norm=True, dropout=0.0):
        super().__init__()
        self.dropout = dropout
        with self.init_scope():
            self.conv = L.Convolution2D(None if lazy else 2, 3, 3, nobias=True)
            self.norm = L.BatchNormalization(3) if norm else F.identity
            self.head = L.Linear(None if lazy else 12, 4)

    def forward(self, x):
        h = F.tanh(self.norm(self.conv(x)))
        return self.head(F.dropout(h, self.dropout) if self.dropout else h)


def classifier(seed, device=-1, **options):
    with chainer_lite.using_device(device):  # where lazy parameters will draw their values
        chainer_lite.get_device(device).xp.random.seed(seed)
    np.random.seed(seed)
    return L.Classifier(Net(**options)).to_device(device)


def examples(count, seed=0):
    rng = np.random.default_rng(seed)
    x, t = rng.normal(1, 2, (count, 2, 4, 4)), rng.integers(0, 4, count)
    return x.astype(np.float32), t.astype(np.int32)


def dataset(count, seed=0):
    return chainer_lite.datasets.TupleDataset(*examples(count, seed))


def state(target):
    arrays = chainer_lite.serializers.DictionarySerializer()
    arrays.save(target)
    return {key: np.array(array) for key, array in arrays.target.items()}


def assert_same_state(model, reference, rtol=1e-4, atol=1e-5):
    actual, expected = state(model), state(reference)
    assert actual.keys() == expected.keys()
    for key, array in expected.items():
        assert_close(actual[key], array, rtol, atol)


def assert_alike_on_all_ranks(comm, model):
    own = [param.array.tobytes() for param in model.params(include_uninit=False)]
    assert comm.bcast_obj(own) == own
