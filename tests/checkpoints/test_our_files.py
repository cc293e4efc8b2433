"""What an earlier release saved opens whole. Never write these files again: add a folder."""

import pathlib

import numpy as np
import pytest

from chainer_lite import serializers
from chainer_lite.serializers.npz import flatten
from tests.serializers.formats import Bag
from tests.training.elaborate import elaborate_trainer

ml_dtypes = pytest.importorskip("ml_dtypes")

FOLDERS = sorted(pathlib.Path(__file__).parent.glob("format_*"))
pytestmark = [
    pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name),
    pytest.mark.parametrize("kind", ["npz", "hdf5", "safetensors"]),
    pytest.mark.filterwarnings("ignore:The gradient of .* is not finite", "ignore::RuntimeWarning"),
]


def test_a_snapshot_loads_and_goes_on(folder, kind, tmp_path):
    """It is `elaborate_trainer(seed=0)` after nine iterations."""
    trainer, _ = elaborate_trainer(tmp_path, seed=1)
    getattr(serializers, f"load_{kind}")(folder / f"snapshot.{kind}", trainer)
    loaded = flatten(trainer)
    with np.load(folder / "snapshot.npz", allow_pickle=True) as stored:
        for key, array in stored.items():
            np.testing.assert_array_equal(loaded[key], array, err_msg=key)
    trainer.run()
    assert trainer.updater.iteration == 18


def test_bfloat16_and_none(folder, kind):
    bag = Bag({"bfloat16": None, "none": 1})
    getattr(serializers, f"load_{kind}")(folder / f"values.{kind}", bag)
    array = bag.values["bfloat16"]
    assert (array.dtype, array.tolist(), bag.values["none"]) == (
        ml_dtypes.bfloat16,
        [1.5, -2],
        None,
    )


def test_text(folder, kind):
    """Unlike the other HDF5 files, this one has strings of a fixed length."""
    bag = Bag(dict.fromkeys(["text", "words", "bfloat16"]))
    getattr(serializers, f"load_{kind}")(folder / f"text.{kind}", bag)
    assert (bag.values["text"].item(), bag.values["words"].tolist()) == ("naïve", ["a", "日本"])
    assert bag.values["bfloat16"].dtype == ml_dtypes.bfloat16
