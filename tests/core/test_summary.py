"""`Link.summary` and `repr` describe a model, and change nothing."""

import functools
import random
import threading
import tracemalloc

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import initializers, optimizers
from chainer_lite import links as L
from tests.helpers import f32, host
from tests.serializers.formats import contents

X = np.ones((5, 2), "f")


def chain(forward, **links):
    return type("Model", (chainer_lite.Chain,), {"forward": forward})(**links)


def rows(summary):
    return [" ".join(line.split()) for line in str(summary).splitlines()[1:]]


def test_the_table():
    def forward(self, x, *, times):
        for _ in range(times):
            x = self.twice(x)
        return {"y": self.lazy(x), "rest": (x, None, 1)}

    model = chain(forward, twice=L.Linear(2, 2), lazy=L.Linear(1000), never=L.Linear(7))
    model.twice.W.requires_grad = False
    assert rows(model.summary(X, times=2)) == [
        "Model {y: (5, 1000), rest: [(5, 2), None, int]} 3,013 3,009",
        "twice: Linear (5, 2) x 2 W (2, 2), b (2,) 6 2",
        "lazy: Linear (5, 1000) W (1000, 2), b (1000,) 3,000 3,000",
        "never: Linear - W ?, b (7,) 7 7",
        "3,013 parameters: 3,009 trainable, 4 frozen. Weights with no shape yet are not counted.",
    ]
    assert rows(model.summary())[2] == "lazy: Linear W ?, b (1000,) 1,000 1,000"


@pytest.mark.parametrize("tie", ["parameter", "array", "view"])
def test_a_tied_weight_counts_once(tie):
    model = chainer_lite.Sequential(*(L.Linear(2, 2, nobias=True) for _ in range(2)))
    if tie == "parameter":
        model[1].W = model[0].W
    else:
        model[1].W.array = model[0].W.array.T if tie == "view" else model[0].W.array
    for summary in (model.summary(), model.summary(X)):
        assert (summary.total, summary.trainable) == (4, 4)
        assert "W (2, 2) tied" in rows(summary)[2]


@pytest.mark.parametrize("has_optimizer", [False, True])
def test_a_link_whose_updates_are_disabled_is_frozen(has_optimizer):
    model = chainer_lite.Sequential(L.Linear(2, 3), L.Linear(3, 1))
    if has_optimizer:
        optimizers.SGD().setup(model)
    model[0].disable_update()
    assert (model.summary().total, model.summary().trainable) == (13, 4)


def test_like_blocks_share_a_row_unless_they_differ():
    model = L.Linear(2, 2).repeat(5)
    model[4].disable_update()
    assert rows(model.summary(X))[1:3] == [
        "0-3: 4 x Linear (5, 2) W (2, 2), b (2,) 6 6",
        "4: Linear (5, 2) W (2, 2), b (2,) 6 0",
    ]


class Busy(chainer_lite.Chain):
    """Changes all kinds of state in each call."""

    def __init__(self):
        super().__init__()
        self.calls, self.history, self.lock = 0, {"sizes": []}, threading.Lock()
        self.rng, self.total = np.random.default_rng(0), f32(0)
        with self.init_scope():
            self.lstm = L.LSTM(None, 3)
            self.norm = L.BatchNormalization(axis=0)
            self.out = L.Linear(3, 2)

    def forward(self, x, fails=False):
        self.calls += 1
        self.total += self.rng.random() + random.random()
        self.history["sizes"].append(len(x))
        self.out.W.array *= 2
        self.cleargrads()
        with chainer_lite.using_config("train", True):
            y = self.out(F.dropout(self.norm(self.lstm(x))))
        chainer_lite.report({"y": y})
        assert not fails
        return y


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("has_run", [False, True])
def test_the_run_goes_on_as_without_a_summary(has_run, fails, xp):
    def run(summarizes):
        for module in (random, np.random, xp.random):
            module.seed(0)
        model, x = Busy().to_device(-1 if xp is np else 0), xp.asarray(f32([1, 2], [4, 3], [0, 7]))
        if has_run:
            F.sum(model(x)).backward()
        reporter = chainer_lite.Reporter()
        with reporter:
            if summarizes and fails:
                with pytest.raises(AssertionError):
                    model.summary(x, fails=True)
            elif summarizes:
                assert model.summary(x).total == 12 * 3 + 12 * 3 + 6 + 8
        before = contents(model), model.out.b._current_grad() is None, dict(reporter.observation)
        F.sum(y := model(x)).backward()
        after = host(y.array).tolist(), host(model.lstm.upward.W.grad).tolist()
        return before, after, model.calls, model.history, model.total

    assert run(True) == run(False)


def test_a_cache_that_is_passed_stays_empty():
    L.MultiHeadAttention(2, 1).summary(X[None], cache=(cache := {}))
    assert cache == {}


def test_weights_are_not_copied_and_stay_the_same_arrays():
    link, x = L.Linear(1000, 1000), np.ones((1, 1000), "f")
    W = link.W.array
    with chainer_lite.using_config("use_numba", "never"):
        tracemalloc.start()
        link.summary(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < W.nbytes / 4
    assert link.W.array is W
    assert W.flags.writeable


def test_deferred_weights_stay_undrawn():
    with initializers.deferred():
        link = L.Linear(2, 3)
    assert link.summary(X).total == 9
    assert link.W._is_deferred


def test_a_model_may_have_its_own_summary_and_its_own_call():
    class Old(chainer_lite.Chain):
        def __call__(self, x):
            return self.summary(x)

    model = Old(summary=L.Linear(2, 3))
    assert rows(chainer_lite.Link.summary(model, X))[:2] == [
        "Old (5, 3) 9 9",
        "summary: Linear (5, 3) W (3, 2), b (3,) 9 9",
    ]


def test_repr():
    block = chainer_lite.Chain(query=L.Linear(4, 4, nobias=True), key=L.Linear(4, 4, nobias=True))
    model = chainer_lite.Sequential(
        L.Convolution2D(3, 4, 3, stride=2),
        F.relu,
        functools.partial(F.dropout, ratio=0.25),
        *block.repeat(11),
        L.LayerNormalization(eps=0.5),
        L.MultiHeadAttention(4, 2),
    )
    assert repr(model).splitlines()[:10] == [
        "Sequential(",
        "  (0): Convolution2D(in_channels=3, out_channels=4, ksize=3, stride=(2, 2), "
        "W=(4, 3, 3, 3), b=(4,))",
        "  (1): relu",
        "  (2): dropout(ratio=0.25)",
        "  (3-13): 11 x Chain(",
        "    (query): Linear(in_size=4, out_size=4, nobias=True, W=(4, 4))",
        "    (key): Linear(in_size=4, out_size=4, nobias=True, W=(4, 4))",
        "  )",
        "  (14): LayerNormalization(eps=0.5, beta=?, gamma=?)",
        "  (15): MultiHeadAttention(",
    ]
    assert "size=4, n_heads=2" in repr(model[-1])


def test_repr_folds_numbered_names_and_respects_an_override():
    class Own(chainer_lite.Link):
        def __repr__(self):
            return "mine"

    model = chainer_lite.Chain(**{f"h{number}": Own() for number in (8, 9, 10, 12)})
    assert repr(model) == "Chain(\n  (h8-h10): 3 x mine\n  (h12): mine\n)"


def test_repr_of_a_link_that_is_half_built():
    assert "Linear object at" in repr(object.__new__(L.Linear))
