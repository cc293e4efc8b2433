"""Operators between a traced array and one of SciPy's own sparse matrices.

SciPy's operator gives way to an operand that NumPy converts to an array of one object. So that is
what a traced value turns into when such an operator asks, and Python then calls its own method.
"""

from __future__ import annotations

import dis
import importlib
import sys
from types import FrameType
from typing import Any

from chainer_lite.support.declarations import PACKAGE, is_our_module

__capture__ = "relay"

OPERATORS = ("add", "sub", "mul", "matmul", "truediv")
_METHODS = frozenset(f"__{name}__" for name in (*OPERATORS, "imul", "itruediv"))
# What those call before they give way.
_HELPERS = frozenset(
    {"_matmul_dispatch", "_mul_dispatch", "multiply", "_multiply_2d_with_broadcasting", "_divide"}
    | {"isscalarlike", "isscalar", "atleast_2d"}
)
# SciPy's `*=` and `/=` by a number change the matrix, which no new one can stand for.
_IN_PLACE = frozenset(
    bytes((x.opcode, x.arg or 0))
    for x in dis.get_instructions(compile("a *= b; a /= b", "operators", "exec"))
    if x.opname == "BINARY_OP"
)


def sparse_operator_of(frame: FrameType | None) -> FrameType | None:
    """The operator of SciPy's matrices, if there is one, whose operand this frame is sizing up."""
    while frame is not None and frame.f_code.co_name in _HELPERS:
        frame = frame.f_back
    if frame is None or frame.f_code.co_name not in _METHODS:
        return None
    return frame if _is_scipys(frame) else None


def is_asked_by_sparse_operator(frame: FrameType | None) -> bool:
    """Tell whether a conversion that this frame asks for should make an operator give way."""
    if (method := sparse_operator_of(frame)) is None or (user := method.f_back) is None:
        return False
    return user.f_code.co_code[user.f_lasti : user.f_lasti + 2] not in _IN_PLACE


def calling_multiply() -> FrameType | None:
    """The `multiply` of SciPy's matrices, if that is what has called our code."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and is_our_module(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    if frame is None or frame.f_code.co_name != "multiply":
        return None
    return frame if _is_scipys(frame) else None


def _is_scipys(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("scipy.sparse.")


def is_scipy_matrix(value: Any) -> bool:
    return (sparse := sys.modules.get("scipy.sparse")) is not None and sparse.issparse(value)


def operate(name: str, matrix: Any, x: Any) -> Any:
    """`matrix.__name__(x)` for SciPy's matrix, as a traced one would compute it."""
    return importlib.import_module(f"{PACKAGE}.scipy.sparse.arrays").operate(name, matrix, x)
