"""A file of another kind of layer or optimizer is refused, even if its keys and shapes fit."""

import numpy as np
import pytest

from chainer_lite import Chain, Link, Sequential, UpdateRule
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import optimizers as O
from chainer_lite import serializers as S
from chainer_lite.serializers.kinds import _KINDS
from chainer_lite.serializers.npz import flatten
from tests.helpers import f32, link_of
from tests.serializers.formats import contents, each_format

h5py = pytest.importorskip("h5py")


class Convolution2D(L.Deconvolution2D):
    """A user's class counts as its base, whatever it is called."""


def stepped(kind):
    optimizer = kind().setup(link := link_of(w=f32(1, 2)))
    optimizer.update(lambda: F.sum(link.w**2))
    return optimizer


def arrays_of(obj):
    return {key: value for key, value in contents(obj).items() if not key.startswith("_")}


UNLIKE = [
    lambda: (L.NStepBiLSTM(1, 3, 3, 0), L.NStepLSTM(2, 3, 3, 0)),
    lambda: (L.NStepRNNTanh(1, 3, 3, 0), L.NStepRNNReLU(1, 3, 3, 0)),
    lambda: (L.Convolution2D(3, 3, 3), L.Deconvolution2D(3, 3, 3)),
    lambda: (L.Convolution2D(3, 3, 3), Convolution2D(3, 3, 3)),
    lambda: (L.EmbedID(4, 3), L.Linear(3, 4, nobias=True)),
    lambda: (stepped(O.Adam), stepped(O.MSVAG)),
    lambda: (stepped(O.MomentumSGD), stepped(O.CorrectedMomentumSGD)),
]
ALIKE = [
    lambda: (L.Convolution2D(3, 3, 3), L.ConvolutionND(2, 3, 3, 3)),
    lambda: (L.Convolution2D(3, 3, 3), L.DilatedConvolution2D(3, 3, 3)),
    lambda: (L.Deconvolution2D(3, 3, 3), Convolution2D(3, 3, 3)),
    lambda: (L.BatchNormalization(3), L.BatchRenormalization(3)),
    lambda: (L.EmbedID(1, 2), link_of(W=f32([0, 0]))),
    lambda: (stepped(O.Adam), stepped(O.AdamW)),
    lambda: (stepped(O.MomentumSGD), stepped(O.NesterovAG)),
]


@each_format
@pytest.mark.parametrize("pair", UNLIKE)
def test_another_kind_is_refused(pair, save, load, tmp_path):
    source, target = pair()
    before = contents(target)
    save(tmp_path / "file", source)
    with pytest.raises(ValueError, match=r"another kind.*strict=False"):
        load(tmp_path / "file", target)
    assert contents(target) == before


@pytest.mark.parametrize("pair", UNLIKE)
def test_a_transfer_that_is_meant(pair):
    source, target = pair()
    S.NpzDeserializer(flatten(source), strict=False).load(target)
    assert arrays_of(target) == arrays_of(source)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("pair", ALIKE)
def test_kinds_that_agree(pair, order):
    source, target = pair()[::order]
    S.NpzDeserializer(flatten(source)).load(target)
    assert arrays_of(target) == arrays_of(source)


def test_parts_of_a_file(tmp_path):
    def body(kind):
        return Sequential(L.Linear(2, 2), kind(3, 3, 3), L.Linear(2, 2))

    def load_group(path, target):
        with h5py.File(tmp_path / "file.h5") as file:
            S.HDF5Deserializer(file[path]).load(target)

    source = Chain(body=body(L.Convolution2D))
    S.save_npz(tmp_path / "file.npz", source)
    S.save_hdf5(tmp_path / "file.h5", source)
    for load in (load_group, lambda path, target: S.load_npz(tmp_path / "file.npz", target, path)):
        load("body/", target := body(L.DilatedConvolution2D))
        assert arrays_of(target) == arrays_of(source.body)
        for path, other in [("body", body(Convolution2D)), ("body/2", Convolution2D(3, 3, 3))]:
            with pytest.raises(ValueError, match="Convolution2D, where this one is Deconv"):
                load(path, other)

    target = Chain(body=body(L.Deconvolution2D))
    S.load_npz(tmp_path / "file.npz", target, ignore_names=["body/2/W", "body/2/b"])
    np.testing.assert_array_equal(target.body[2].W.array, source.body[2].W.array)


def test_a_conversion_may_change_the_kind(tmp_path):
    def convert(arrays):
        return {key: array.T for key, array in arrays.items()}

    S.save_safetensors(tmp_path / "file", source := L.EmbedID(4, 3))
    S.load_safetensors(tmp_path / "file", target := L.Linear(4, 3, nobias=True), convert=convert)
    np.testing.assert_array_equal(target.W.array, source.W.array.T)


def test_state_for_which_sgd_has_no_place():
    with pytest.raises(ValueError, match="no place for 'w/m', 'w/v'"):
        S.NpzDeserializer(arrays_of(stepped(O.Adam))).load(stepped(O.SGD))


def test_a_damaged_record():
    for record in ("[1]", '{"Linear": 1}', "{", 3):
        with pytest.raises(ValueError, match="Cannot load '_kinds'"):
            S.NpzDeserializer(flatten(L.Linear(1, 1)) | {"_kinds": record}).load(L.Linear(1, 1))


def test_the_table_names_classes_that_exist():
    def names(cls):
        return {cls.__name__}.union(*map(names, cls.__subclasses__()))

    assert _KINDS.keys() <= names(Link) | names(UpdateRule)
