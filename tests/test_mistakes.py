"""What a newcomer does wrong is named, with the way to do it."""

import contextlib

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, datasets, iterators, optimizers, serializers, training
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.training import extensions

X, T = np.ones((4, 3), np.float32), np.zeros(4, np.int32)
DATA = datasets.TupleDataset(X, T)


def updater(model=None, kind=training.StandardUpdater, **options):
    optimizer = optimizers.SGD().setup(L.Classifier(L.Linear(2)) if model is None else model)
    return kind(iterators.SerialIterator(DATA, 2), optimizer, **options)


def run(extension):
    training.Trainer(updater(), (1, "epoch"), extensions=[extension]).run(False)


class Forgetful(chainer_lite.FunctionNode):
    def forward(self, inputs):
        return (inputs[0] ** 2,)

    def backward(self, _, gys):
        return (2 * gys[0] * self.get_retained_inputs()[0],)


MISTAKES = {
    r"Adam\(\)\.setup\(model\)": lambda: optimizers.Adam((m := L.Linear(1)).params()).setup(m),
    r"must call super": lambda: optimizers.SGD().setup(object.__new__(chainer_lite.Chain)),
    "Forgetful retained no inputs": lambda: F.sum(Forgetful().apply((Variable(X),))[0]).backward(),
    "n_batch_axes=2": lambda: L.Linear(3, 1)(X.reshape(2, 2, 3)),
    r"\(frames, batch, symbols\) = \(4, 1, 3\)": lambda: F.connectionist_temporal_classification(
        X[:, None], T[:, None], 2
    ),
    "file comes first.*'a'": lambda: serializers.save_npz(L.Linear(1), "a"),
    "file comes first.*'b'": lambda: serializers.load_npz(L.Linear(1), "b"),
    "wrap it in L.Classifier": lambda: updater(L.Linear(2)).update(),
    r"update_core to use \['a'\]": lambda: training.StandardUpdater(
        iter([]), {"a": optimizers.SGD().setup(L.Linear(1))}
    ).update(),
    "SerialIterator": lambda: training.StandardUpdater(DATA, optimizers.SGD().setup(L.Linear(1))),
    "not a TupleDataset": lambda: extensions.Evaluator(DATA, L.Linear(1)),
    r"Call snapshot\(": lambda: run(extensions.snapshot),
    r"\{\.updater\.epoch\}": lambda: run(extensions.snapshot(filename="{epoch}")),
}


@pytest.mark.parametrize("advice", MISTAKES)
def test_the_error_has_advice(advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((TypeError, ValueError, LookupError, RuntimeError), match=advice):
        MISTAKES[advice]()


def test_a_load_that_matches_nothing(tmp_path):
    serializers.save_npz(file := tmp_path / "file", L.Classifier(L.Linear(2, 2)))
    with pytest.warns(UserWarning, match="Nothing was loaded.*is a `path` missing"):
        serializers.load_npz(file, L.Linear(2, 2), strict=False)
    with pytest.raises(KeyError, match="nearest is 'predictor/W'"):
        serializers.load_npz(file, L.Linear(2, 2), path="predict/")


@pytest.mark.parametrize("calls_super", [False, True])
def test_compile_with_an_update_core_of_ones_own(calls_super):
    class Own(training.StandardUpdater):
        def update_core(self):
            if calls_super:
                super().update_core()

    warns = pytest.warns(UserWarning, match="compile=True does not reach")
    with contextlib.nullcontext() if calls_super else warns:
        updater(kind=Own, compile=True).update()
