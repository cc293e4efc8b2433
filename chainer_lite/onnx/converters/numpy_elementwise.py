"""NumPy's operators and ufuncs on plain arrays, such as masks, ids and sizes."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from chainer_lite.backends.dtypes import FLOAT64, DType, is_float, working_dtype
from chainer_lite.kernels.arrays import basic
from chainer_lite.onnx.converters.ufuncs import UFUNCS, Ufunc
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import BOOL, INT64, Graph, Tensor
from chainer_lite.onnx.registry import converts
from chainer_lite.onnx.varying import Varying
from chainer_lite.tracing import numpy_purity

_OPERATORS: dict[Any, np.ufunc] = {
    **{numpy_purity.operator_named(name): ufunc for name, ufunc in numpy_purity.UFUNCS.items()},
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.eq: np.equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.ne: np.not_equal,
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
    "absolute": "positive",
}


def _sample(x: Any) -> Any:
    """What stands for an operand in NumPy's promotion."""
    if isinstance(x, list | tuple):
        return np.result_type(*[np.result_type(_sample(part)) for part in x])
    return x.dtype if isinstance(x, Tensor) else x.values[0] if isinstance(x, Varying) else x


def operand(graph: Graph, x: Any, dtype: DType) -> Tensor:
    """An array, a number or a list of numbers, in a dtype."""
    if isinstance(x, list | tuple) and x and isinstance(x[0], list | tuple):
        x = np.array(x)
    return graph.tensor(x, dtype)


def _integer_quotient(graph: Graph, a: Tensor, b: Tensor) -> Any:
    """ONNX's rounds toward zero."""
    return graph.Div(graph.Sub(a, graph.Mod(a, b)), b)


_ON_INTEGERS: dict[str, Ufunc] = {
    "floor_divide": _integer_quotient,
    "remainder": lambda graph, a, b: graph.Mod(a, b),
    "bitwise_and": lambda graph, a, b: graph.BitwiseAnd(a, b),
    "bitwise_or": lambda graph, a, b: graph.BitwiseOr(a, b),
    "bitwise_xor": lambda graph, a, b: graph.BitwiseXor(a, b),
    "invert": lambda graph, x: graph.BitwiseNot(x),
    "square": lambda graph, x: graph.Mul(x, x),
    **dict.fromkeys(["ceil", "floor", "trunc"], lambda graph, x: x),
}
_ON_ANY = """absolute add equal greater greater_equal less less_equal logical_and logical_not
    logical_or logical_xor maximum minimum multiply negative not_equal positive power sign
    subtract"""


def _ufunc(ufunc: np.ufunc, graph: Graph, *operands: Any) -> Any:
    name, dtype = ufunc.__name__, graph.result.dtype
    if name.startswith("logical"):
        dtype = BOOL
    elif dtype == BOOL:  # a comparison or a test, unless its operands are truth values too
        dtype = working_dtype(np.result_type(*map(_sample, operands)))
        if dtype.kind in "iu" or (dtype == BOOL and name not in _ON_BOOLEANS):
            dtype = FLOAT64 if name.startswith("is") else INT64
    if dtype == BOOL:
        name = _ON_BOOLEANS.get(name, name)
    if is_float(dtype):
        graph.float_dtype, write = dtype, UFUNCS.get(name)
    else:
        write = UFUNCS[name] if name in _ON_ANY.split() else _ON_INTEGERS.get(name)
    if write is None:
        raise Unsupported(f"it has no counterpart in ONNX for {dtype}")
    return write(graph, *[operand(graph, x, dtype) for x in operands])


def _converter_of(ufunc: np.ufunc) -> Any:
    def convert(graph: Graph, *operands: Any) -> Any:
        return _ufunc(ufunc, graph, *operands)

    return convert


for _routine, _each in {
    **{x: x for x in vars(np).values() if type(x) is np.ufunc},
    **_OPERATORS,
}.items():
    if _each.signature is None and _each.nout == 1:
        converts(_routine)(_converter_of(_each))


@converts(basic.compare)
def _compare(graph: Graph, comparison: Any, a: Tensor, b: Any) -> Any:
    return _ufunc(_OPERATORS[comparison], graph, a, b)


def where(graph: Graph, condition: Any, a: Any, b: Any, dtype: DType) -> Any:
    """ONNX Runtime's node takes no truth values to choose from."""
    wide = INT64 if dtype.kind in "biu" and dtype != np.int32 else dtype
    choices = [operand(graph, x, wide) for x in (a, b)]
    y = graph.Where(operand(graph, condition, BOOL), *choices)
    return y if wide == dtype else graph.cast(y, dtype)


@converts(np.where)
def _where(graph: Graph, condition: Any, a: Any, b: Any) -> Any:
    return where(graph, condition, a, b, graph.result.dtype)


@converts(np.clip, "clip")
def _clip(graph: Graph, x: Any, min: Any = None, max: Any = None) -> Any:
    as_operand = functools.partial(operand, graph, dtype=graph.result.dtype)
    y = as_operand(x) if min is None else graph.Max(as_operand(x), as_operand(min))
    return y if max is None else graph.Min(y, as_operand(max))
