"""Pickles of earlier releases open and go on."""

import pathlib
import pickle

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.support.pytree import leaves
from tests.checkpoints import pickled
from tests.helpers import assert_close
from tests.links.table import Case, collect

FOLDER = pathlib.Path(__file__).parent / "format_1"


def test_an_optimizer_with_dynamic_loss_scaling():
    """It is MomentumSGD(1/16, 0.5) after one step from 1, with a gradient of 1."""
    optimizer = pickle.loads((FOLDER / "optimizer.pickle").read_bytes())
    weight = optimizer.target[0].W
    optimizer.update(lambda: F.sum(weight))
    assert optimizer.t == weight.update_rule.t == 2
    assert_close(weight, [1 - (1 + 1.5) / 16] * 2)


@pytest.fixture(scope="module")
def saved():
    return pickle.loads(pickled.PATH.read_bytes())


def test_public_functions_and_classes(saved):
    loaded = dict(saved["public"])
    force_type = loaded.pop(("chainer_lite.utils", "force_type"))  # the public one wraps it
    assert force_type(np.float32, 1.0).dtype == np.float32
    assert loaded.items() <= pickled.public_objects().items()


def test_every_link(saved):
    cases = {case.id: case for case in collect(Case)}
    for name, link in saved["links"].items():
        case = cases[name]
        getattr(link, "reset_state", lambda: None)()
        twin = case.make(L)
        inputs = list(map(chainer_lite.Variable, case.arrays("float32")))
        case.call(twin, *inputs)
        getattr(twin, "reset_state", lambda: None)()
        twin.copyparams(link)
        results = []
        for each in (link, twin):
            np.random.seed(0)
            results.append(leaves(case.call(each, *inputs)))
        for got, want in zip(*results, strict=True):
            assert_close(got, want)


def test_every_optimizer_takes_the_step_that_it_would_have(saved):
    for content, expected in saved["optimizers"].values():
        for got, want in zip(pickled.step(pickle.loads(content)), expected, strict=True):
            assert_close(got, want)


def test_other_objects(saved):
    assert saved["summary"].compute_mean() == {"loss": 2}
    assert saved["sampler"].sample((3,)).tolist() == [1, 1, 1]
    assert_close(saved["sparse"].to_dense(), pickled.X)
    assert_close(saved["variable"].grad, 2 * pickled.X)
    assert_close(saved["normal"].mean, pickled.X)
    assert_close(saved["results"][2].S, np.linalg.svd(pickled.X).S)
    assert [hook.total_time() for hook in saved["hooks"]] == [0, 0]
    assert_close(saved["table"][0]["x"], pickled.X[1])
    for _ in range(4):
        assert_close(saved["compiled"](pickled.X), np.tanh(pickled.X))


def test_the_old_paths_serve_nothing_but_pickles():
    with pytest.raises(ImportError):
        from chainer_lite.core.variable import new_variable  # noqa: F401
    with pytest.raises(ImportError):
        import chainer_lite.core.op  # noqa: F401
