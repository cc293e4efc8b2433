"""NumPy's ufuncs as nodes, by name, and the formulas that are made of them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chainer_lite.backends.dtypes import DType
from chainer_lite.formulas import expressions, primitives, special
from chainer_lite.formulas.derivatives import spread
from chainer_lite.formulas.expressions import Expr, Primitive, in_order
from chainer_lite.formulas.rounding import ROUNDINGS
from chainer_lite.onnx.converters.dtypes import kernel_dtype, where
from chainer_lite.onnx.converters.expansions import EXPANSIONS
from chainer_lite.onnx.converters.integers import ON_INTEGERS
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import BOOL, Graph, Tensor


def _table(text: str) -> dict[str, str]:
    return dict([pair.split(":") for pair in text.split()])


_LOGIC = _table("logical_and:And logical_not:Not logical_or:Or logical_xor:Xor")
_TESTS = _table("""equal:Equal greater:Greater greater_equal:GreaterOrEqual isinf:IsInf isnan:IsNaN
    less:Less less_equal:LessOrEqual""")
_ON_NUMBERS = _table("""absolute:Abs add:Add maximum:Max minimum:Min multiply:Mul
    positive:Identity sign:Sign subtract:Sub""")
_ON_FLOATS = _table("""arccos:Acos arccosh:Acosh arcsin:Asin arcsinh:Asinh arctan:Atan
    arctanh:Atanh ceil:Ceil cos:Cos cosh:Cosh divide:Div erf:Erf exp:Exp floor:Floor log:Log
    negative:Neg power:Pow reciprocal:Reciprocal rint:Round sigmoid:Sigmoid sin:Sin sinh:Sinh
    softplus:Softplus sqrt:Sqrt tan:Tan tanh:Tanh""")

_OPERATORS = _table("""+:add -:subtract *:multiply /:divide **:power <:less <=:less_equal ==:equal
    !=:not_equal""")
_NAMES = {
    expressions.negative: "negative",
    primitives.absolute: "absolute",
    primitives.precise_sigmoid: "precise_sigmoid",
    primitives.rsqrt: "rsqrt",
    primitives.sigmoid: "sigmoid",
    primitives.softplus: "softplus",
    special.polygamma: "polygamma",
}
_ROUNDED_TO = {primitive: name for name, primitive in ROUNDINGS.items()}


def _arithmetic(graph: Graph, name: str, xs: Sequence[Tensor]) -> Any:
    is_float = xs[0].dtype.kind == "f"
    if op_type := _ON_NUMBERS.get(name) or (is_float and _ON_FLOATS.get(name)):
        return graph.node(op_type, *xs)
    if is_float and name == "fmod":
        return graph.Mod(*xs, fmod=1)
    if is_float or name not in ON_INTEGERS:
        raise Unsupported(f"ONNX has no `{name}` of {'floats' if is_float else 'integers'}")
    return ON_INTEGERS[name](graph, *xs)


def ufunc(graph: Graph, name: str, dtype: DType, *operands: Any) -> Tensor:
    """A ufunc of Tensors and numbers, which works in `dtype`. The result knows its own dtype."""
    if name in _LOGIC:
        y = graph.node(_LOGIC[name], *[graph.tensor(x, BOOL) for x in operands])
        return Tensor(dtype=BOOL, same_as=y)
    if name == "not_equal":
        return ufunc(graph, "logical_not", BOOL, ufunc(graph, "equal", dtype, *operands))
    if name == "where":
        condition, a, b = operands
        return Tensor(dtype=dtype, same_as=where(graph, condition, a, b, dtype))
    wide = dtype if dtype == np.uint64 else kernel_dtype(dtype)
    xs = [graph.tensor(x, wide) for x in operands]
    if name in _TESTS:
        return Tensor(dtype=BOOL, same_as=graph.node(_TESTS[name], *xs))
    if name in EXPANSIONS and dtype.kind == "f":
        symbols = {f"x{at}": x for at, x in enumerate(xs)}
        expansion = EXPANSIONS[name](*map(expressions.operand, symbols))
        return evaluated(graph, [expansion], symbols, dtype)[0]
    return graph.cast(Tensor(dtype=wide, same_as=_arithmetic(graph, name, xs)), dtype)


def _name_of(primitive: Primitive) -> str:
    """Most are one operator or one call in NumPy."""
    if infix := re.fullmatch(r"\(\{0\} (\S+) \{1\}\)", primitive.numpy):
        return _OPERATORS[infix[1]]
    call = re.fullmatch(r"[\w.]+\.(\w+)\(\{0\}(, \{\d\})*\)", primitive.numpy)
    return _NAMES.get(primitive) or (call[1] if call else primitive.numpy)


def _applied(graph: Graph, primitive: Primitive, dtype: DType, xs: Sequence[Tensor]) -> Tensor:
    if primitive.numpy == "{0}":  # which only steers derivatives
        return xs[0]
    if primitive is spread:
        return Tensor(dtype=xs[0].dtype, same_as=graph.Expand(xs[0], graph.Shape(xs[1])))
    if primitive in _ROUNDED_TO:
        return graph.cast(graph.cast(xs[0], _ROUNDED_TO[primitive]), dtype)
    return ufunc(graph, _name_of(primitive), dtype, *xs)


def evaluated(
    graph: Graph, results: Sequence[Expr], operands: Mapping[str, Any], dtype: DType
) -> list[Tensor]:
    """Expressions of named operands. Truth values and numbers turn into each other as needed."""
    values: dict[Expr, Any] = {}
    for expr in in_order(results):
        if expr.primitive is not None:
            arguments = [values[x] for x in expr.arguments]
            values[expr] = _applied(graph, expr.primitive, dtype, arguments)
        else:
            given = expr.value if expr.name is None else operands[expr.name]
            values[expr] = graph.tensor(given, dtype)
    return [values[result] for result in results]
