"""Indexing a traced array, and NumPy's other ways to make a view of one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd import numpy_dispatch
from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.constants import in_transform
from chainer_lite.autograd.numpy_dispatch import variables_in
from chainer_lite.autograd.ops import indexing
from chainer_lite.autograd.ops.indexes import split_index
from chainer_lite.autograd.ops.shaping import Identity, Reshape, Transpose
from chainer_lite.autograd.traced import layouts
from chainer_lite.autograd.traced.array import TracedArray, is_real_variable, traced
from chainer_lite.autograd.traced.computing import (
    as_plain_value,
    as_traced,
    compute,
    is_static,
    map_results,
)
from chainer_lite.autograd.traced.storage import Derived, Part, Storage, atomic
from chainer_lite.autograd.variable import Variable, as_variable, new_variable
from chainer_lite.backends.arrays import Array, as_ndarray, as_plain, is_array, to_host
from chainer_lite.backends.tracers import active_tracer, active_tracers, is_tracing
from chainer_lite.configuration import current_settings
from chainer_lite.support.pytree import leaves, map_leaves
from chainer_lite.support.types import AnyFunction
from chainer_lite.tracing.numpy_purity import by_name, functions_named
from chainer_lite.tracing.proxy import ArrayProxy, without_proxies

__capture__ = "relay"

Parts = tuple[Any, ...]  # of an index
_FEW_INTEGERS = 64

# Each may give views of its first argument.
VIEWING = frozenset(
    functions_named("""array_split atleast_1d atleast_2d atleast_3d broadcast_to diag diagonal
    dsplit expand_dims flip fliplr flipud hsplit lib.stride_tricks.sliding_window_view
    linalg.diagonal linalg.matrix_transpose matrix_transpose moveaxis ravel reshape rollaxis rot90
    split squeeze swapaxes transpose unstack vsplit""")
)


def storage_of(x: TracedArray) -> Storage:
    return x._storage or _new_storage(x)


@atomic
def _new_storage(x: TracedArray) -> Storage:
    if (storage := x._storage) is None:
        order = x._order
        contents = Transpose(order).of(x._value) if order else x._value
        storage = Storage(contents, knows_layout=order is not None)
        x._ghost = storage.ghost.transpose(np.argsort(order)) if order else storage.ghost
        x._version, x._storage = 0, storage
    return storage


def view_of(
    x: TracedArray, ghost: Array, value: Variable | None = None, storage: Storage | None = None
) -> TracedArray:
    """The view of x that lies at `ghost`. Without its `value`, that is read when it is needed."""
    y, storage = traced(value), storage or storage_of(x)  # type: ignore[arg-type]
    y._storage, y._ghost = storage, ghost
    y._version = -1 if value is None else storage.clock.version_to_keep()
    if ghost.ndim > 1:
        y._order = layouts.order_of_strides(ghost) if storage.knows_layout else None
    if x._stops_gradient or not current_settings().enable_backprop:
        y._stops_gradient = True
    return y


def derived_view(
    x: TracedArray, extract: Callable[[], Variable], insert: Callable[[Variable], None]
) -> TracedArray:
    """A view of x that `extract` reads and `insert` writes."""
    storage = Derived(storage_of(x), extract, insert)
    ghost = storage.ghost.view()
    ghost.flags.writeable = x._ghost.flags.writeable
    return view_of(x, ghost, None, storage)


def part_of(z: TracedArray, is_real: bool) -> TracedArray:
    """`z.real` or `z.imag`, for a complex array."""
    storage = Part(storage_of(z), is_real)
    return view_of(z, z._ghost, None, storage)


def under_backprop_setting(value: Variable) -> Variable:
    """The Variable, or in `no_backprop_mode` one that has no graph, as an op's result would."""
    return value if current_settings().enable_backprop else Identity().of(value)


def possibly_a_view(y: Any, sources: Sequence[Any]) -> Any:
    """Note that NumPy's result might share its memory with the sources, and might not."""
    for x in sources if type(y) is TracedArray and not y._is_number else ():
        if type(x) is TracedArray and not x._is_number:
            storage_of(x).may_be_shared_with(storage_of(y))
    return y


# Indexing


def parts_of(index: Any) -> Parts:
    """An index as a tuple, with Python's integers, and an array for each sequence."""
    return tuple(map(_part, index)) if type(index) is tuple else (_part(index),)


def _part(part: Any) -> Any:
    kind = type(part)
    if kind is int or part is None or part is Ellipsis:
        return part
    if kind is slice:
        bounds = part.start, part.stop, part.step
        for bound in bounds:
            if bound is not None and type(bound) is not int:
                return slice(*[n if n is None else operator.index(n) for n in bounds])
        return part
    if isinstance(part, Variable):
        if part.dtype.kind not in "biu":
            raise IndexError(f"An array of {part.dtype} is no index. It must hold integers.")
        if is_batched(part) or is_real_variable(part):
            return part
        return _part(as_plain_value(part))
    if kind is ArrayProxy or is_array(part):
        return as_plain(part)
    if isinstance(part, list | tuple | range):
        if next(variables_in([part]), None) is not None:
            return _part(np.stack(list(map(_part, part))))
        array = as_ndarray(part)
        return array if array.size else array.astype(np.intp)
    if isinstance(part, bool | np.bool_):
        return np.asarray(part)
    try:
        return operator.index(part)
    except TypeError:
        raise IndexError(f"{part!r} is no index. Use integers, slices or a mask.") from None


def is_basic(parts: Parts) -> bool:
    for part in parts:
        if not (type(part) is slice or type(part) is int or part is None or part is Ellipsis):
            return False
    return True


def is_on_host(parts: Parts) -> bool:
    """Tell whether Python may look at the numbers of an index, and if so guard them."""
    arrays = [part for part in parts if not is_basic((part,))]
    if not all(type(array) is np.ndarray for array in arrays):
        return False
    if is_tracing():
        if any(array.size > _FEW_INTEGERS or active_tracer().follows(array) for array in arrays):
            return False
        for array in arrays:
            active_tracer().concretize(array, "its use as an index")
    return True


def _is_integer(part: Any) -> bool:
    """Whether it stands for a NumPy integer whose value Python cannot see."""
    is_number = part._is_scalar if type(part) is ArrayProxy else getattr(part, "_is_number", False)
    return is_number and part.dtype.kind in "iu"


def window_at(x: TracedArray, parts: Parts) -> Array:
    """The ghost of `x[parts]`, for a basic index."""
    storage_of(x)
    window: Array = x._ghost[parts if Ellipsis in parts else (*parts, ...)]
    return window


def _number(value: Variable) -> Any:
    if value._node.requires_grad or type(value._array) is not np.ndarray:
        return as_traced(value, True)
    return as_plain_value(traced(value, True))


def get_item(x: TracedArray, index: Any, assign: Callable[[TracedArray, Parts, Any], None]) -> Any:
    """`x[index]`. A view that an array chooses needs `assign`, to write through it."""
    parts = parts_of(index)
    if not is_basic(parts):
        return _by_arrays(x, parts, assign)
    is_number = len(parts) == x.ndim and all(type(part) is int for part in parts)
    value = None
    if x._is_current():
        if is_static(value := x._value):
            value = new_variable(np.asarray(value._array[parts]), False)
        else:
            value = indexing.GetItem(parts).apply((value,))[0]
    if is_number:
        return _number(_read(x, window_at(x, parts)) if value is None else value)
    if x._is_number:
        return traced(value)  # type: ignore[arg-type]
    return view_of(x, window_at(x, parts), value)


def _read(x: TracedArray, ghost: Array) -> Variable:
    return storage_of(x).read(ghost, x._stops_gradient or not current_settings().enable_backprop)


def _by_arrays(
    x: TracedArray, parts: Parts, assign: Callable[[TracedArray, Parts, Any], None]
) -> Any:
    integers = [part for part in parts if type(part) is int or _is_integer(part)]
    gives_view = all(is_basic((part,)) or _is_integer(part) for part in parts) and not x._is_number
    if gives_view and not len(integers) == len(parts) == x.ndim:
        return derived_view(
            x, lambda: indexing.get_item(x, parts), lambda value: assign(x, parts, value)
        )
    value = None if x._is_current() or x._stops_gradient else _few_from_storage(x, parts)
    if value is None:
        value = _gathered(x._as_variable(), parts)
    if not value.ndim and not any(part is Ellipsis for part in parts):
        return _number(value)
    is_in_c_order = not is_basic(parts[:1]) and layouts.are_in_c_order([x, *parts])
    return as_traced(value, order=() if is_in_c_order else None)


def _few_from_storage(x: TracedArray, parts: Parts) -> Variable | None:
    """`x[parts]` without a read of all of x, if it is a small part of the storage."""
    storage = storage_of(x)
    if not (storage.is_small(0) and is_on_host(parts)):
        return None
    positions = np.asarray(storage.positions(x._ghost)[parts])
    is_small = storage.is_small(positions.size)
    return under_backprop_setting(storage.gather(positions)) if is_small else None


def _gathered(x: Variable, parts: Parts) -> Variable:
    if type(x._array) is not np.ndarray or is_tracing() or not is_on_host(parts):
        return indexing.get_item(x, parts)
    index, arrays = split_index(parts)
    # Copying a few integers costs less than finding an earlier copy. A worker thread has none.
    is_copied = [part.size <= _FEW_INTEGERS or not in_transform() for part in arrays]
    own = [
        new_variable(x.copy(), False) if c else x for x, c in zip(arrays, is_copied, strict=True)
    ]
    return indexing.GetItem(index).apply((x, *own))[0]


# Functions


def concrete(function: AnyFunction, tree: Any) -> Any:
    """The arguments that shape a view, as values that Python may look at."""

    def looked_at(value: Any) -> Any:
        if isinstance(value, Variable):
            return to_host(value._read(f"`{numpy_dispatch.name_of(function)}`"))[()]
        if not (type(value) is ArrayProxy or is_array(value)):
            return value
        active_tracer().concretize(value, f"`{numpy_dispatch.name_of(function)}`")
        return to_host(without_proxies(value))[()]

    return map_leaves(looked_at, tree)


def viewing(
    function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any], position: int = 0
) -> Any:
    """Call a function that may give views of its argument at `position`."""
    x = args[position]
    if type(x) is not TracedArray:
        return compute(function, args, kwargs)
    if x._is_number:
        y = compute(function, args, kwargs)
        return x if function in (np.reshape, np.squeeze, np.transpose) and not y.ndim else y
    before, after = tuple(args[:position]), tuple(args[position + 1 :])
    if active_tracers or any(map(_is_array_like, leaves([*after, *kwargs.values()]))):
        after, kwargs = concrete(function, (after, dict(kwargs)))
    storage = storage_of(x)
    if function in (np.ravel, np.reshape) and after[-1:] != ("C",):
        named = by_name(function, (x, *after), kwargs)
        if (order := str(named.get("order")).upper()) in ("K", "A"):
            return _in_memory_order(function, x, order, named.get("shape", named.get("newshape")))
    ghosts = function(*before, x._ghost, *after, **kwargs)
    if function.__name__ == "sliding_window_view" and storage.geometry(ghosts).may_overlap():
        ghosts.flags.writeable = False  # NumPy's result would depend on the order of its writes
    if ghosts is x._ghost:
        return x

    def is_view(ghost: Array) -> bool:
        return bool(_owner(ghost) is storage.ghost)

    is_doubtful = not storage.knows_layout and _depends_on_layout(function, x, ghosts)
    is_reshape = function is np.reshape and after[-1:] == ("C",) and x._is_current()
    if is_reshape and not is_doubtful and is_view(ghosts) and x._value._node.requires_grad:
        return view_of(x, ghosts, Reshape(ghosts.shape).apply((x._value,))[0])  # in half the time
    if not is_doubtful and all(map(is_view, leaves(ghosts))):
        if not (x._is_current() and numpy_dispatch.has_adapter(function)):
            return map_results(lambda ghost: view_of(x, ghost), ghosts)
        values = iter(leaves(compute(function, (*before, x, *after), kwargs, always=True)))
        return map_results(lambda ghost: view_of(x, ghost, as_variable(next(values))), ghosts)
    y = compute(function, (*before, x, *after), kwargs, always=True)
    if function is np.reshape and y.ndim > 1:
        y._order = None if is_doubtful else layouts.order_of_strides(ghosts)
    return possibly_a_view(y, [x]) if is_doubtful else y


def _in_memory_order(function: AnyFunction, x: TracedArray, order: str, shape: Any) -> Any:
    """`ravel` or `reshape` with the order 'K' or 'A'."""
    if function is np.reshape and order == "K":
        raise ValueError("order 'K' is not permitted for reshaping")
    if x._order is None and x.ndim > 1:
        raise TypeError(
            f"The order {order!r} depends on a memory layout that is not known for this array."
        )
    if order == "K":
        return (x.transpose(x._order) if x._order else x).ravel()
    flags = x._ghost.flags
    order = "F" if flags.f_contiguous and not flags.c_contiguous else "C"
    return viewing(function, (x, order) if function is np.ravel else (x, shape, order), {})


def _is_array_like(value: Any) -> bool:
    return type(value) is not int and (isinstance(value, Variable) or is_array(value))


def _owner(ghost: Any) -> Any:
    while getattr(ghost, "base", None) is not None:
        ghost = ghost.base
    return ghost


def _depends_on_layout(function: AnyFunction, x: TracedArray, result: Array) -> bool:
    if function is not np.reshape:
        return function is np.ravel and x.size > 1
    before, after = ([n for n in shape if n != 1] for shape in (x.shape, result.shape))
    return len(before) > 1 and before != after
