"""`np.convolve` and `np.correlate` at the edges of their signals."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from chainer_lite import jvp, vmap


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_what_is_not_finite_spoils_only_the_outputs_that_use_it(function, mode):
    rows = np.random.default_rng(0).uniform(1, 2, (6, 7))
    for short, order in itertools.product([[np.nan, 1, 2], [1, 2, 3, np.inf]], [1, -1]):

        def f(x, short=short, order=order):
            return function(*(x, np.array(short))[::order], mode)

        expected = np.stack([f(row) for row in rows])
        assert_allclose(jvp(f, (rows[0],), (rows[1],)), expected[:2])
        assert_allclose(vmap(f)(rows), expected)
