"""Arrays that hold the same values as a plain one, and one that does not."""

import warnings

import numpy as np


class Tagged(np.ndarray):
    """A subclass whose arithmetic is not NumPy's."""

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if any(hasattr(x, "backward") for x in inputs):
            return NotImplemented
        raise AssertionError(f"{ufunc.__name__} was called on a subclass")


def as_matrix(array):
    with warnings.catch_warnings(action="ignore", category=PendingDeprecationWarning):
        return np.asmatrix(array) if array.ndim == 2 else array


ARRAY_KINDS = {
    "matrix": as_matrix,
    "subclass": lambda array: array.view(Tagged),
    "swapped bytes": lambda array: array.astype(array.dtype.newbyteorder()),
    "nothing masked": lambda array: np.ma.array(array, mask=False),
}


def with_first_masked(array):
    return np.ma.array(array, mask=np.arange(array.size).reshape(array.shape) == 0)
