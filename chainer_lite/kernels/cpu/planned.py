"""Running a planner's job eagerly, with a plan that is kept for each kind of call."""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import numpy as np
from numpy import ndarray

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.cpu.allocation import aligned, allocator
from chainer_lite.kernels.cpu.executables import Executable
from chainer_lite.kernels.cpu.memrefs import Buffer, MemRef, Unplannable
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.cpu.scratch import Scratch
from chainer_lite.kernels.cpu.threads import on_change

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_KEPT_PLANS, _KEPT_BYTES = 1024, 1 << 24  # for each planner; some tables grow with the arrays


class Prepared:
    """A plan for arrays of some layouts. Its planner takes those, and then any options."""

    def __init__(
        self,
        planner: Callable[..., Any],
        layouts: tuple[tuple[Shape, Shape, DType] | None, ...],
        options: tuple[Any, ...],
    ) -> None:
        plan, arrays = Plan(), [layout and MemRef.given(*layout) for layout in layouts]
        result = planner(plan, *arrays, *options)
        self._is_single = type(result) is MemRef
        results = (result,) if self._is_single else result or ()
        assert all(y.is_whole for y in results)
        self._makers = [allocator(y.shape, y.dtype, y.order) for y in results]
        made = [y.buffer for y in results]
        buffers = [x.buffer if x else Buffer() for x in arrays] + made
        self.executable = Executable(plan.launches, Scratch(plan.launches, set(made)), buffers)

    def __call__(self, arrays: tuple[Array | None, ...]) -> Any:
        """Return the planner's array or tuple, or None if a launch has failed."""
        if self._is_single:
            result = self._makers[0]()
            return None if self.executable.run((*arrays, result)) else result
        results = tuple([make() for make in self._makers])
        return None if self.executable.run(arrays + results) else results


class Planned(Generic[_Arguments, _Result]):
    """A planner, whose `run` does its job on real arrays."""

    def __init__(self, planner: Callable[Concatenate[Plan, _Arguments], _Result]) -> None:
        functools.update_wrapper(self, planner)
        self._planner = planner
        self._prepared = functools.lru_cache(_KEPT_PLANS)(self._prepare)
        self._kept_bytes = 0
        on_change.append(self._prepared.cache_clear)

    def __call__(
        self, plan: Plan, /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs
    ) -> _Result:
        return self._planner(plan, *arguments, **keywords)

    def _prepare(self, layouts: tuple[Any, ...], options: tuple[Any, ...]) -> Prepared | None:
        try:
            prepared = Prepared(self._planner, layouts, options)
        except Unplannable:
            return None
        if self._kept_bytes > _KEPT_BYTES:
            self._prepared.cache_clear()
            self._kept_bytes = 0
        self._kept_bytes += prepared.executable.nbytes
        return prepared

    def run(self, arrays: tuple[Array | None, ...], *options: Any) -> Any:
        """Return the results, or None if NumPy must compute them.

        The arrays are the planner's first arguments, and may be None. The options must be hashable.
        """
        prepared = self._prepared(_layouts(arrays), options)
        return prepared and prepared(arrays)

    def prepare(self, arrays: tuple[Array | None, ...], *options: Any) -> Prepared | None:
        """The plan for arrays that lie in memory as these do. The caller may keep it."""
        return self._prepared(_layouts(arrays), options)

    def folded(self, plan: Plan, x: MemRef, *options: Any) -> MemRef:
        """The planner's one result, which is computed now if x is a constant."""
        if (owner := x.buffer.constant) is None:
            return self._planner(plan, x, *options)  # type: ignore[arg-type, call-arg, return-value]
        key = self, owner.ctypes.data, x.identity[1:], options
        if key not in plan.constants or (result := plan.constants[key][1]()) is None:
            if (result := self.run((as_array(x, owner.ctypes.data),), *options)) is None:
                raise Unplannable
            result = aligned(result)
            plan.constants[key] = owner, weakref.ref(result)  # the owner keeps the address its own
        return MemRef.constant(result)


planned = Planned
_FOREIGN = (0,), (0,), np.dtype(object)  # which no planner takes


def _layouts(arrays: tuple[Array | None, ...]) -> tuple[Any, ...]:
    return tuple(
        [(x.shape, x.strides, x.dtype) if type(x) is ndarray else _rare_layout(x) for x in arrays]
    )


def _rare_layout(x: Any) -> tuple[Shape, Shape, DType] | None:
    if x is None:
        return None
    return (x.shape, x.strides, x.dtype) if type(x) is np.memmap else _FOREIGN


def as_array(x: MemRef, address: int) -> Array:
    """x as an array, given its buffer's address. That memory must outlive the array."""
    size = x.dtype.itemsize
    strides = tuple([step * size for step in x.steps])
    layout = {"shape": x.shape, "strides": strides, "typestr": f"|V{size}"}
    interface = {"version": 3, "data": (address + x.offset * size, False), **layout}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface)).view(x.dtype)
