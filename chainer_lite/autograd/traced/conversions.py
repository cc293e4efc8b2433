"""Turning a traced array into a plain one, which is refused where a derivative would be lost."""

from __future__ import annotations

from types import FrameType
from typing import Any

import numpy as np

from chainer_lite.autograd.batched import BatchedValueError, is_batched
from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.autograd.traced import views
from chainer_lite.autograd.traced.array import TracedArray
from chainer_lite.autograd.traced.sparse_operands import is_asked_by_sparse_operator
from chainer_lite.backends.arrays import Array

__capture__ = "relay"

_NEW_IMPORTS = {
    "numpy": "`import chainer_lite.numpy as np`",
    "scipy": "`chainer_lite.scipy` in place of `scipy`",
}


def _library_function(frame: FrameType | None) -> str:
    """The function of NumPy's or SciPy's that the user has called, if this frame is inside one."""
    name = ""
    while frame is not None:
        path = str(frame.f_globals.get("__name__")).split(".")
        if path[0] not in _NEW_IMPORTS:
            break
        function = frame.f_code.co_qualname
        if "<" not in function and not function.rpartition(".")[2].startswith("_"):
            owner = getattr(frame.f_locals.get("self"), "name", None)  # a distribution's
            if isinstance(owner, str):
                function = f"{owner}.{frame.f_code.co_name}"
            public = [part for part in path[:-1] if not part.startswith("_")]
            name = ".".join([*(public if path[0] == "scipy" else path[:1]), function])
        frame = frame.f_back
    return name


def refusal(caller: FrameType | None, to_what: str) -> LostDerivative:
    if (name := _library_function(caller)).startswith("scipy.sparse."):
        return LostDerivative(
            f"{name} needs {to_what}, and so would cut this traced value off from its derivative. "
            f"Change the import to {_NEW_IMPORTS['scipy']}. A matrix from outside the function "
            "works with operators such as `@`. For the rest, wrap it there: `sparse.csr_array(A)`."
        )
    if name:
        return LostDerivative(
            f"{name} needs {to_what}, and so would cut this traced value off from its derivative. "
            f"Change the import to {_NEW_IMPORTS[name.partition('.')[0]]}. If it has no rule "
            "there either, write an op with a `backward`."
        )
    return LostDerivative(
        f"Converting this traced value to {to_what} would cut it off from its derivative. For "
        "np.array, np.asarray, a list of traced values or an assignment, change the import to "
        f"{_NEW_IMPORTS['numpy']}, and make the array inside the function. For SciPy, use "
        f"{_NEW_IMPORTS['scipy']}. In place of `float` and `math`, use NumPy's functions. To look "
        "at the value, use `.item()` or `.array`."
    )


def to_array(x: TracedArray, dtype: Any, copy: bool | None, caller: FrameType | None) -> Array:
    """`np.array(x, dtype, copy=copy)`. Where that is no copy, the two share their memory."""
    if is_asked_by_sparse_operator(caller):
        return np.empty((), object)
    if is_batched(x):
        raise BatchedValueError(
            "a conversion, such as np.asarray, np.array of a list, or an index into a plain array "
            "(use `import chainer_lite.numpy as np`, and `np.array(table)[i]`)"
        )
    drops_fractions = dtype is not None and np.dtype(dtype).kind in "biu"  # its derivative is 0
    if x._carries_gradient() and not drops_fractions:
        raise refusal(caller, "a plain array")
    array = x._read("a conversion to an array")
    is_copy = copy or x._is_number or (dtype is not None and np.dtype(dtype) != x.dtype)
    if is_copy or x.xp is not np:
        return np.array(array, dtype)
    storage = views.storage_of(x)
    return storage.lend(x._ghost) if storage.can_be_lent() else storage.snapshot(array)
