"""Building CuPy kernels, once for each source text."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from chainer_lite.backends.cupy_loader import load_cupy, why_no_gpu

_Function = TypeVar("_Function", bound=Callable[..., Any])

_memos: list[dict[Any, Any]] = []


def memoize(for_each_device: bool = False) -> Callable[[_Function], _Function]:
    """Make a function remember its result for each set of arguments, and optionally each GPU."""

    def decorate(function: _Function) -> _Function:
        memo: dict[Any, Any] = {}
        _memos.append(memo)

        @functools.wraps(function)
        def remembered(*args: Any, **kwargs: Any) -> Any:
            on_gpu = for_each_device and why_no_gpu() is None
            device_id = load_cupy().cuda.runtime.getDevice() if on_gpu else -1
            key = (device_id, args, frozenset(kwargs.items()))
            if key not in memo:
                memo[key] = function(*args, **kwargs)
            return memo[key]

        return cast("_Function", remembered)

    return decorate


def clear_memo() -> None:
    """Forget every result kept by `memoize`."""
    for memo in _memos:
        memo.clear()


@memoize()
def elementwise(in_params: str, out_params: str, operation: str, name: str, **kwargs: Any) -> Any:
    """Return a `cupy.ElementwiseKernel`. It is cached, so call this where the kernel is used."""
    return load_cupy().ElementwiseKernel(in_params, out_params, operation, name, **kwargs)


@memoize()
def reduce(
    in_params: str,
    out_params: str,
    map_expr: str,
    reduce_expr: str,
    post_map_expr: str,
    identity: str | float | None,
    name: str,
    **kwargs: Any,
) -> Any:
    """Return a cached `cupy.ReductionKernel`. For float16, pass `reduce_type='float'`."""
    return load_cupy().ReductionKernel(
        in_params, out_params, map_expr, reduce_expr, post_map_expr, identity, name, **kwargs
    )


@memoize()
def raw(code: str, name: str, *args: Any, **kwargs: Any) -> Any:
    """Return a cached `cupy.RawKernel`."""
    return load_cupy().RawKernel(code, name, *args, **kwargs)
