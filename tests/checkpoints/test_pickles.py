"""Pickles of earlier releases open and go on."""

import pathlib
import pickle

from chainer_lite import functions as F
from tests.helpers import assert_close

FOLDER = pathlib.Path(__file__).parent / "format_1"


def test_an_optimizer_with_dynamic_loss_scaling():
    """It is MomentumSGD(1/16, 0.5) after one step from 1, with a gradient of 1."""
    optimizer = pickle.loads((FOLDER / "optimizer.pickle").read_bytes())
    weight = optimizer.target[0].W
    optimizer.update(lambda: F.sum(weight))
    assert optimizer.t == weight.update_rule.t == 2
    assert_close(weight, [1 - (1 + 1.5) / 16] * 2)
