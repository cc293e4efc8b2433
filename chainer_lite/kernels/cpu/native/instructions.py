"""The two kinds of function that a compiled kernel can call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

INT32, INT64 = ir.IntType(32), ir.IntType(64)

Compiled = Callable[..., Any]


def compiled(function: Callable[..., Any]) -> Compiled:
    """Compile a function as part of the kernels that call it. Python cannot call the result."""
    # NumPy's error model leaves out the tests for division by zero.
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    dispatcher: Compiled = numba.njit(function, **options)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Compiled:
    """Like `compiled`, for the helpers of an innermost loop."""
    dispatcher: Any = compiled(function)
    dispatcher.targetoptions["forceinline"] = True
    return dispatcher  # type: ignore[no-any-return]


def instruction(result_type: Any) -> Callable[[Callable[..., Any]], Compiled]:
    """Define a function by the LLVM code that `emit(builder, *arguments)` writes for it.

    `result_type` is a Numba type, or a function of the arguments' types. Integers arrive as int64,
    and arrays as pointers to their first elements.
    """

    def define(emit: Callable[..., Any]) -> Compiled:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            result = emit(builder, *arguments)
            return context.get_dummy_value() if result is None else result

        @functools.wraps(emit)
        def resolve(typing: Any, *given: Any) -> Any:
            kinds = [types.int64 if isinstance(kind, types.Integer) else kind for kind in given]
            result = result_type if isinstance(result_type, types.Type) else result_type(*kinds)
            return result(*kinds), generate

        function: Compiled = intrinsic(resolve)
        return function

    return define


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of a function of LLVM or of the C library."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)
