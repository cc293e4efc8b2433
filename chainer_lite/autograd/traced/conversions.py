"""Turning a traced array into a plain one, which is refused where a derivative would be lost."""

from __future__ import annotations

import math
from types import FrameType
from typing import Any

import numpy as np

from chainer_lite.autograd.batched import BatchedValueError, is_batched
from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.autograd.traced import views
from chainer_lite.autograd.traced.array import TracedArray
from chainer_lite.autograd.traced.sparse_operands import is_asked_by_sparse_operator
from chainer_lite.autograd.traced.writes import WRITING_TO_PLAIN
from chainer_lite.backends.arrays import Array
from chainer_lite.support.call_sites import callee_name

__capture__ = "relay"

_NEW_IMPORTS = {
    "numpy": "`import chainer_lite.numpy as np`",
    "scipy": "`chainer_lite.scipy` in place of `scipy`",
}
_LOOK = "To use the numbers with no derivative, take `.array` or `.item()`."


def _library_function(frame: FrameType | None) -> tuple[str, FrameType | None]:
    """The function of NumPy's or SciPy's that this frame is inside, if any, and its caller."""
    name = ""
    while frame is not None:
        path = str(frame.f_globals.get("__name__")).split(".")
        if path[0] not in _NEW_IMPORTS:
            break
        function, owner = frame.f_code.co_qualname, frame.f_locals.get("self")
        if frame.f_code.co_name in ("__init__", "__call__"):
            function = type(owner).__name__
        elif isinstance(getattr(owner, "name", None), str):  # a distribution's
            function = f"{owner.name}.{frame.f_code.co_name}"  # type: ignore[union-attr]
        if "<" not in function and not function.rpartition(".")[2].startswith("_"):
            public = [part for part in path[:-1] if not part.startswith("_")]
            name = ".".join([*(public if path[0] == "scipy" else path[:1]), function])
        frame = frame.f_back
    return name, frame


def _remedy(name: str, user: FrameType | None) -> str:
    if name.startswith("scipy.sparse."):
        return (
            f"Use {_NEW_IMPORTS['scipy']}. A matrix from outside the function works with operators "
            "such as `@`. For the rest, wrap it there: `sparse.csr_array(A)`."
        )
    if name:
        return (
            f"Use {_NEW_IMPORTS[name.partition('.')[0]]}. If that is done, it has no rule for its "
            "derivative, and needs an op with a `backward`."
        )
    callee = callee_name(user)
    if callee == "dot":
        return "The method `dot` of a plain array does not hand the call over. Write `A @ x`."
    if user is not None and callee in ("", "fill", "put"):
        return WRITING_TO_PLAIN
    if callee in ("float", "complex") or hasattr(math, callee):
        return "In place of `float` and `math`, use NumPy's functions, which give traced numbers."
    if callee.rstrip("0123456789") in ("float", "complex", "double"):
        return "To convert it, use its `astype`."
    return (
        f"For np.array, np.asarray or a list of traced values, use {_NEW_IMPORTS['numpy']}, and "
        f"for SciPy {_NEW_IMPORTS['scipy']}. If that is done, `{callee}` has no rule for its "
        "derivative."
    )


def refusal(caller: FrameType | None, to_what: str) -> LostDerivative:
    name, user = _library_function(caller)
    subject = f"{name} needs {to_what}, which" if name else f"Converting this to {to_what}"
    return LostDerivative(
        f"{subject} would cut a traced value off from its derivative. {_remedy(name, user)} {_LOOK}"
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
