"""NumPy's operators and ufuncs on plain arrays, such as masks, ids and sizes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from chainer_lite.backends.dtypes import FLOAT64, DType, is_float, working_dtype
from chainer_lite.kernels.arrays import basic
from chainer_lite.onnx.converters.dtypes import where
from chainer_lite.onnx.converters.numpy_arguments import as_tensor, flattened, setting
from chainer_lite.onnx.converters.ufuncs import ufunc
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import BOOL, INT64, Graph, Tensor
from chainer_lite.onnx.registry import converts
from chainer_lite.onnx.varying import Varying
from chainer_lite.tracing import numpy_purity

_COMPARISONS = {
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.eq: np.equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.ne: np.not_equal,
}
_UFUNCS: dict[Any, np.ufunc] = {
    **{x: x for x in vars(np).values() if type(x) is np.ufunc},
    **{numpy_purity.operator_named(name): x for name, x in numpy_purity.UFUNCS.items()},
    **_COMPARISONS,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    operator.abs: np.absolute,
}
_ON_BOOLEANS = {
    **dict.fromkeys(["add", "bitwise_or", "maximum"], "logical_or"),
    **dict.fromkeys(["multiply", "bitwise_and", "minimum"], "logical_and"),
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}


def _operand(graph: Graph, x: Any) -> Any:
    """A number stays one, since it takes the dtype of the arrays beside it."""
    return as_tensor(graph, x) if isinstance(x, list | tuple | range) else x


def _sample(x: Any) -> Any:
    """What stands for an operand in NumPy's promotion."""
    if isinstance(x, Tensor):
        return x.dtype if x.stored_dtype is None else x.stored_dtype
    return x.values[0] if isinstance(x, Varying) else x


def _integers_compare_in(operands: tuple[Any, ...]) -> DType:
    """NumPy compares integers by their values, whatever their dtypes."""
    dtypes = [np.result_type(_sample(x)) for x in operands]
    if np.dtype(np.uint64) not in dtypes:
        return INT64
    for x, dtype in zip(operands, dtypes, strict=True):
        if dtype.kind == "i" and (isinstance(x, Tensor | Varying) or x < 0):
            raise Unsupported("it compares uint64 with a signed integer. Convert it to int64")
    return np.dtype(np.uint64)


def _compared(graph: Graph, name: str, *operands: Any) -> Tensor:
    """A number is first rounded to the dtype of the array, even if that has 16 bits."""
    if not any(is_float(np.result_type(_sample(x))) for x in operands):
        return ufunc(graph, name, _integers_compare_in(operands), *operands)
    dtype = np.result_type(*map(_sample, operands))
    rounded = [x if isinstance(x, Tensor) else graph.tensor(x, dtype) for x in operands]
    return ufunc(graph, name, working_dtype(dtype), *rounded)


def _applied(function: np.ufunc, graph: Graph, *given: Any) -> Tensor:
    name, dtype = function.__name__, graph.result.dtype
    operands = [_operand(graph, x) for x in given]
    if function in _COMPARISONS.values():
        return _compared(graph, name, *operands)
    if name in ("isfinite", "isinf", "isnan", "signbit"):
        x = as_tensor(graph, operands[0])
        return ufunc(graph, name, x.dtype if is_float(x.dtype) else FLOAT64, x)
    return ufunc(graph, _ON_BOOLEANS.get(name, name) if dtype == BOOL else name, dtype, *operands)


def _converter_of(function: np.ufunc) -> Any:
    if function.nin == 1:
        return lambda graph, x: _applied(function, graph, x)
    return lambda graph, a, b: _applied(function, graph, a, b)


for _routine, _function in _UFUNCS.items():
    if _function.signature is None and _function.nout == 1:
        converts(_routine)(_converter_of(_function))


@converts(basic.compare)
def _compare(graph: Graph, comparison: Any, a: Tensor, b: Any) -> Any:
    return _applied(_UFUNCS[comparison], graph, a, b)


@converts(np.where)
def _where(graph: Graph, condition: Any, a: Any, b: Any) -> Any:
    condition, a, b = [_operand(graph, x) for x in (condition, a, b)]
    return where(graph, condition, a, b, graph.result.dtype)


@converts(np.clip, "clip")
def _clip(
    graph: Graph, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    """A bound may lie outside the range of a narrow integer."""
    dtype, y = graph.result.dtype, _operand(graph, a)
    wide = INT64 if dtype.kind in "biu" and dtype.itemsize < 8 else dtype
    for name, bound in (("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)):
        y = y if bound is None else ufunc(graph, name, wide, y, _operand(graph, bound))
    return graph.tensor(y, dtype)


@converts(np.round, np.around, "round")
def _round(graph: Graph, a: Any, decimals: Any = 0) -> Any:
    if setting(decimals) != 0:
        raise Unsupported("ONNX rounds only to whole numbers")
    x = as_tensor(graph, a, graph.result.dtype)
    return graph.Round(x) if is_float(x.dtype) else x


@converts(np.isin)
def _isin(graph: Graph, element: Any, test_elements: Any, *, invert: Any = False) -> Any:
    x, candidates = as_tensor(graph, element), flattened(graph, test_elements)
    column = Tensor(dtype=x.dtype, same_as=graph.Unsqueeze(x, [-1]))
    matches = graph.cast(_compared(graph, "equal", column, candidates), INT64)
    is_found = graph.cast(graph.ReduceSum(matches, [x.ndim], keepdims=0), BOOL)
    return graph.Not(is_found) if setting(invert) else is_found
