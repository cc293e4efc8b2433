"""A function of NumPy's or SciPy's, as the mirroring modules offer it.

`compile` watches this code as it does a user's, and so sees each call on plain arrays.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from chainer_lite.autograd.traced import dispatch, methods  # noqa: F401 - it completes TracedArray
from chainer_lite.autograd.traced.callbacks import as_array
from chainer_lite.autograd.traced.computing import adopted, has_variables
from chainer_lite.support.types import AnyFunction

_UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")
_UFUNC_ATTRIBUTES = ("identity", "nargs", "nin", "nout", "resolve_dtypes", "signature", "types")
_SERIES = ("chebval", "hermeval", "hermval", "lagval", "legval", "polyval")


def _series(function: AnyFunction) -> AnyFunction:
    """A series of `numpy.polynomial`. It uses only operators, which traced values have."""

    @functools.wraps(function)
    def call(x: Any, c: Any, tensor: bool = True) -> Any:
        if not has_variables((x, c), {}):
            return adopted(function(x, c, tensor), (x, c), {})
        x, c = as_array(x) if isinstance(x, list | tuple) else x, np.atleast_1d(as_array(c))
        c = c.astype(float) if c.dtype.kind in "biu" else c
        if tensor and c.ndim > 1:
            c = c.reshape(c.shape + (1,) * np.ndim(x))
        terms = np.empty(len(c), object)
        for at in range(len(c)):
            terms[at] = c[at]
        return function(x, terms, False)

    return call


def mirrored(function: AnyFunction) -> Any:
    """The function, which also finds traced values in lists, and gives them to its adapter."""
    module = str(getattr(function, "__module__", ""))
    if module.startswith("numpy.polynomial") and function.__name__ in _SERIES:
        return _series(function)
    only_looks = function is np.isscalar or function is np.iterable
    if only_looks or module.startswith("numpy.testing"):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    # `compile` cannot tell that the compiled functions of `scipy.fft` will not be called.
    on_variables = dispatch.bound_to(function) if module.startswith("scipy.fft") else None

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if has_variables(args, kwargs):
            if on_variables is not None:
                return on_variables(args, kwargs)
            return dispatch.call(function, args, kwargs)
        return adopted(function(*args, **kwargs), args, kwargs)

    if isinstance(function, np.ufunc):
        vars(call).update({name: mirrored(getattr(function, name)) for name in _UFUNC_METHODS})
        vars(call).update({name: getattr(function, name) for name in _UFUNC_ATTRIBUTES})
    return call
