"""What differs between SciPy's versions, found by asking the one that is installed."""

from __future__ import annotations

import functools

import numpy as np
from scipy.spatial.transform import Rotation

__capture__ = "trusted"

_QUARTER_TURN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])

# Whether `from_matrix` takes the nearest rotation. A scaled matrix then gives the same one.
ORTHOGONALIZES = bool(
    np.allclose(Rotation.from_matrix(2 * _QUARTER_TURN).as_matrix(), _QUARTER_TURN)
)


def euler_stack(seq: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of the stack that `from_euler` makes. It raises SciPy's errors."""
    return _euler_stack(seq, shape)


@functools.lru_cache(maxsize=256)
def _euler_stack(seq: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(Rotation.from_euler(seq, np.zeros(shape)).as_quat().shape[:-1])
