"""Running the same program with and without `compile`."""

import collections
import re

import numpy as np

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.helpers import host

CALLS = 6


def eagerly(function):
    return function


def strictly(function):
    return chainer_lite.compile(function, strict=True)


def calls_of(compiled):
    """How many of its calls were replayed, traced and eager."""
    return tuple(map(int, re.findall(r"(\d+) (?:replayed|traced|eager)", compiled.explain())[:3]))


def batch(number, rows=4):
    rng = np.random.default_rng(number)
    return rng.normal(size=(rows, 3)).astype("f"), rng.integers(0, 2, rows, "i")


def network():
    return chainer_lite.Sequential(L.Linear(3, 5), F.tanh, L.Linear(5, 2))


def numbers_in(value):
    """Copies of all the arrays and numbers in a nest of them."""
    if isinstance(value, chainer_lite.Link):
        persistent = [
            getattr(link, name) for link in value.links() for name in sorted(link._persistent)
        ]
        return numbers_in([[(param, param.grad) for param in value.params()], persistent])
    if isinstance(value, collections.abc.Mapping):
        return numbers_in([value[key] for key in sorted(value)])
    if isinstance(value, tuple | list):
        return [array for item in value for array in numbers_in(item)]
    return [] if chainer_lite.as_array(value) is None else [np.array(host(value))]


def assert_same_as_eager(scenario, wrap=strictly, tolerance=1e-5):
    """`scenario(wrap)` yields what it sees while it calls a wrapped function."""

    def seen(wrap):
        np.random.seed(0)
        if chainer_lite.cuda.available:
            chainer_lite.cuda.cupy.random.seed(0)
        return [array for value in scenario(wrap) for array in numbers_in(value)]

    expected, actual = seen(eagerly), seen(wrap)
    assert len(actual) == len(expected) > 0
    for got, want in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        got, want = (x.astype(complex if x.dtype.kind == "c" else float) for x in (got, want))
        scale = abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, 0, tolerance * scale)
