"""The arrays that the calls name. Those in `CONSTANTS` stay plain arrays."""

import numpy as np

_random = np.random.default_rng(0)


def _uniform(*shape, low=-2.0, high=2.0):
    return np.asarray(_random.uniform(low, high, shape))


INPUTS = {
    "s": _uniform(),
    "u": _uniform(3),
    "v": _uniform(3),
    "w": _uniform(4),
    "line": _uniform(6),
    "knots": np.array([-1.5, -0.2, 0.4, 1.3]),
    "a": _uniform(2, 3),
    "b": _uniform(2, 3),
    "c": _uniform(3, 4),
    "t": _uniform(2, 3, 4),
    "p": _uniform(2, 3, low=0.1, high=0.9),
    "M": _uniform(3, 3) + 3 * np.eye(3),
    "Ms": _uniform(2, 3, 3) + 3 * np.eye(3),
}
CONSTANTS = {
    "plain": _uniform(2, 3),
    "mask": np.array([True, False, True]),
    "picks": np.array([[2, 0], [1, 1]]),
    "gaps": np.array([[0, np.nan, 0], [0, 0, 0]]),
    "infinities": np.array([0, np.inf, -np.inf]),
}


def lines(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]
