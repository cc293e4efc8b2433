"""Python functions that are compiled as parts of the kernels that call them.

`numba.njit` would optimize each and make machine code of it, and again in each of its callers. Here
that happens once, for the whole kernel, which halves the time to compile.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import compiler, registry
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

Compiled = Callable[..., Any]


class _Unoptimized(JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that is only ever linked into other code."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _as_llvm(function: Any, kinds: tuple[Any, ...], is_inlined: bool) -> Any:
    flags, target = compiler.Flags(), registry.cpu_target
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.forceinline = "numpy", is_inlined  # no tests for division by zero
    contexts = target.typing_context, target.target_context
    with global_compiler_lock:
        library = _Unoptimized(contexts[1].codegen(), function.__name__)
        return compiler.compile_extra(*contexts, function, kinds, None, flags, {}, library)


def _unliteral(kind: Any) -> Any:
    """The type of any value in place of a constant, also inside a tuple."""
    if type(kind) is types.Tuple:
        return types.BaseTuple.from_types(list(map(_unliteral, kind)))
    return types.unliteral(kind)


def _subroutine(function: Callable[..., Any], is_inlined: bool) -> Compiled:
    as_llvm = functools.cache(lambda kinds: _as_llvm(function, kinds, is_inlined))

    @functools.wraps(function)
    def resolve(typing: Any, *given: Any) -> Any:
        result = as_llvm(tuple(map(_unliteral, given)))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([result.library])
            return context.call_internal(builder, result.fndesc, signature, values)

        return result.signature, generate

    first = inspect.Parameter("typing", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = first, *inspect.signature(function).parameters.values()
    resolve.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    subroutine: Any = intrinsic(resolve)
    subroutine.subroutine = function, is_inlined  # for the cache's key
    return subroutine  # type: ignore[no-any-return]


def compiled(function: Callable[..., Any]) -> Compiled:
    """Compile a function as part of the kernels that call it. Python cannot call the result."""
    return _subroutine(function, is_inlined=False)


def inlined(function: Callable[..., Any]) -> Compiled:
    """Like `compiled`, for the helpers of an innermost loop."""
    return _subroutine(function, is_inlined=True)
