"""Small programs that may replay or not, and only have to match their eager runs."""

import numpy as np

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.tracing.proxy import ArrayProxy

CALLS = range(10)


def vector(shift=0, n=3):
    return np.arange(1, n + 1, dtype="f") + shift


def plain(x):
    if type(x) is ArrayProxy:
        return "a proxy"
    if isinstance(x, chainer_lite.Variable | np.ndarray | np.generic):
        return str(x.dtype), np.round(chainer_lite.as_array(x).astype(float), 4).tolist()
    if isinstance(x, dict):
        return plain(list(x.items()))
    return list(map(plain, x)) if isinstance(x, list | tuple | set) else x


def same(scenario):
    """`scenario(wrap)` yields the same with `compile` as without."""
    np.random.seed(0)
    expected = list(map(plain, scenario(lambda f: f)))
    np.random.seed(0)
    assert list(map(plain, scenario(chainer_lite.compile))) == expected


def follows(make):
    """`make()` gives a function of x, and a change that comes once it replays."""

    def scenario(wrap):
        function, change = make()
        step = wrap(function)
        for i in range(6):
            if i == 4:
                change()
            yield step(vector())

    same(scenario)


def matrix(seed, dtype="f"):
    return np.random.RandomState(seed).randn(4, 3).astype(dtype)


def labels(bad=False):
    return np.array([0, 1, 0, 9 if bad else 1], np.int32)


def masks():
    return [np.arange(4) < (4 if i < 5 else 2) for i in CALLS]


def agrees(program):
    """Turns program(wrap) into a test that compares its eager and compiled results."""

    def test():
        results = []
        for wrap in (lambda f: f, chainer_lite.compile):
            np.random.seed(0)
            results.append(np.array(program(wrap), float))
        np.testing.assert_allclose(results[1], results[0], rtol=1e-4, atol=1e-5)

    return test


class Apply(chainer_lite.FunctionNode):
    def __init__(self, function):
        self.function = function

    def forward(self, inputs):
        return (self.function(inputs[0]),)


def trainer_parts(hook):
    model = L.Linear(3, 2)
    optimizer = chainer_lite.optimizers.SGD(0.1).setup(model)
    optimizer.add_hook(hook, "hook")
    return optimizer, lambda x: optimizer.update(lambda: F.sum(model(x)))


def same_results(function, *more, dtype="f"):
    def scenario(wrap):
        f = wrap(function)
        return [f(matrix(i, dtype), *more) for i in range(6)]

    same(scenario)
