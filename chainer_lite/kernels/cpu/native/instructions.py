"""Functions that a compiled kernel can call, which are written in LLVM's own language."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from chainer_lite.kernels.cpu.native.subroutines import Compiled

INT32, INT64 = ir.IntType(32), ir.IntType(64)

Pointer = Any  # to the first element of an array, in compiled code


def instruction(result_type: Any) -> Callable[[Callable[..., Any]], Compiled]:
    """Define a function by the LLVM code that `emit(builder, *arguments)` writes for it.

    `result_type` is a Numba type, or a function of the arguments' types. Integers arrive as int64.
    For a pointer, `emit` may return an address.
    """

    def define(emit: Callable[..., Any]) -> Compiled:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = emit(builder, *values)
            if isinstance(signature.return_type, types.CPointer) and result.type == INT64:
                return builder.inttoptr(result, context.get_value_type(signature.return_type))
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


def never_unroll(builder: Any, last_block: Any) -> None:
    """Mark the loop whose body ends with this block."""
    hint = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    identity = ir.MDValue(builder.module, [hint], name=str(len(builder.module.metadata)))
    identity.operands = identity, hint  # LLVM wants a node that starts with itself
    last_block.terminator.set_metadata("llvm.loop", identity)


@instruction(types.void)
def keep_rolled(builder: Any) -> None:
    """Keep LLVM from unrolling the loops around this, which costs registers and time to compile."""
    nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
    builder.call(nothing, [], attrs=("convergent",))


@instruction(types.int64)
def call_address(builder: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at an address, which takes a tuple's items and returns an int64."""
    given = cgutils.unpack_tuple(builder, arguments)
    signature = ir.FunctionType(INT64, [argument.type for argument in given])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), given)
