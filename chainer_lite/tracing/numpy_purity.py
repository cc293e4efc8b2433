"""What is known of NumPy's functions, methods and operators. `compile` replays only these.

A routine's *operands* are the arguments whose numbers decide no shape or dtype of its result. They
are its first few, and those given under the names in `OPERAND_NAMES`.
"""

from __future__ import annotations

import copy
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.kernels.arrays.numpy_call import Routine


class Facts(NamedTuple):
    operands: int
    writes: bool = False  # to its first argument


ALL = sys.maxsize
_OPERAND_NAMES = """a_max a_min append atol aweights b choicelist constant_values default dx
    end_values fill_value fp fweights indices initial left max mean min nan neginf period posinf
    prepend q right rtol shift sorter v weights where x xp y"""
OPERAND_NAMES = frozenset(_OPERAND_NAMES.split())
BINARY_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and": "&",
    "or": "|",
    "xor": "^",
    "lshift": "<<",
    "rshift": ">>",
}
UFUNCS: dict[str, np.ufunc] = {  # of those operators
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
UNARY_OPERATORS = {"neg": "-", "pos": "+", "invert": "~"}

# By their numbers of operands.
_PURE_FUNCTIONS = {
    0: """argwhere bincount compress extract flatnonzero histogram histogram2d
        histogram_bin_edges intersect1d ix_ linalg.eig linalg.eigvals linalg.lstsq nonzero poly
        polyfit polymul real_if_close roots setdiff1d setxor1d trim_zeros union1d unique unique_all
        unique_counts unique_inverse unique_values""",
    1: """all amax amin angle any argmax argmin argpartition argsort around array_split astype
        average block broadcast_to column_stack concatenate copy count_nonzero cumprod cumsum
        cumulative_prod cumulative_sum delete diag diag_indices_from diagflat diagonal diff dsplit
        dstack ediff1d empty_like expand_dims fix flip fliplr flipud hsplit hstack i0 imag insert
        iscomplex isneginf isposinf isreal matrix_transpose max mean median min moveaxis nan_to_num
        nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd
        nansum nanvar ones_like packbits pad partition polyder polyint prod ptp ravel
        ravel_multi_index real repeat reshape resize rollaxis rot90 round sinc sort sort_complex
        split squeeze stack std sum swapaxes tile trace transpose tril tril_indices_from triu
        triu_indices_from unpackbits unravel_index unstack unwrap vander var vsplit vstack
        zeros_like lexsort lib.stride_tricks.sliding_window_view
        fft.fft fft.fft2 fft.fftn fft.fftshift fft.hfft fft.ifft fft.ifft2 fft.ifftn fft.ifftshift
        fft.ihfft fft.irfft fft.irfft2 fft.irfftn fft.rfft fft.rfft2 fft.rfftn
        linalg.cholesky linalg.cond linalg.det linalg.diagonal linalg.eigh linalg.eigvalsh
        linalg.inv linalg.matrix_norm linalg.matrix_power linalg.matrix_transpose linalg.multi_dot
        linalg.norm linalg.qr linalg.slogdet linalg.svd linalg.svdvals linalg.tensorinv
        linalg.trace linalg.vector_norm""",
    2: """append choose convolve corrcoef correlate cov cross digitize dot full_like geomspace inner
        isin kron linspace logspace nanpercentile nanquantile outer percentile polyadd polysub
        polyval quantile roll searchsorted take take_along_axis tensordot vdot
        linalg.cross linalg.matmul linalg.matrix_rank linalg.outer linalg.pinv linalg.solve
        linalg.tensordot linalg.tensorsolve linalg.vecdot""",
    3: "clip select trapezoid where",
    ALL: """atleast_1d atleast_2d atleast_3d broadcast_arrays einsum gradient interp isclose
        meshgrid""",
}
_PURE_METHODS = {
    0: "compress nonzero",
    1: """all any argmax argmin argpartition argsort astype conj conjugate copy cumprod cumsum
        diagonal flatten get max mean min prod ravel repeat reshape round squeeze std sum swapaxes
        trace transpose var view""",
    2: "choose dot searchsorted take",
    3: "clip",
}
_WRITING_FUNCTIONS = "copyto fill_diagonal place put put_along_axis putmask"
_WRITING_METHODS = "fill partition put sort"
# They look at shapes and dtypes alone.
LAYOUT_FUNCTIONS: frozenset[Callable[..., Any]] = frozenset(
    getattr(np, name)
    for name in [
        "shape",
        "ndim",
        "size",
        "result_type",
        "common_type",
        "can_cast",
        "iscomplexobj",
        "isrealobj",
    ]
)


def operator_named(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(operator, f"__{name}__")
    return function


def functions_named(names: str) -> Iterator[Any]:
    """NumPy's functions of these names, but for those that its version lacks."""
    for name in names.split():
        found: Any = np
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is not None:
            yield found


@functools.cache
def _table() -> dict[Routine, Facts]:
    table: dict[Routine, Facts] = {}
    for count, names in _PURE_FUNCTIONS.items():
        table |= dict.fromkeys(functions_named(names), Facts(count))
    for count, names in _PURE_METHODS.items():
        table |= dict.fromkeys(names.split(), Facts(count))
    pure = map(operator_named, [*BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS, "abs"])
    table |= dict.fromkeys([*pure, divmod, getattr, copy.copy], Facts(ALL))
    table[operator.getitem] = Facts(1)
    writing = [
        *functions_named(_WRITING_FUNCTIONS),
        *_WRITING_METHODS.split(),
        *[operator_named(f"i{name}") for name in BINARY_OPERATORS],
    ]
    return table | dict.fromkeys([*writing, operator.setitem], Facts(ALL, writes=True))


def _is_own_ufunc(value: Any) -> bool:
    """Whether this is a ufunc of the array libraries. One from `frompyfunc` may run any code."""
    if not isinstance(value, (np.ufunc, getattr(sys.modules.get("cupy"), "ufunc", ()))):
        return False
    if not isinstance(value, np.ufunc):  # CuPy's are CUDA code for one element
        return True
    homes = [sys.modules.get(name) for name in ("numpy._core.umath", "scipy.special")]
    return any(getattr(home, value.__name__, None) is value for home in [np, *homes])


def facts_of(routine: Routine) -> Facts | None:
    """What is known of a routine, or None if it may do anything."""
    if _is_own_ufunc(routine):
        return Facts(routine.nin)  # type: ignore[union-attr]
    if _is_own_ufunc(getattr(routine, "__self__", None)):
        name = routine.__name__  # type: ignore[union-attr]
        return (
            Facts(ALL, True) if name == "at" else Facts(2 if name in ("outer", "reduceat") else 1)
        )
    return _table().get(routine)


def is_method(name: str) -> bool:
    return name in _table()


@functools.lru_cache(maxsize=1024)
def _positional_names(routine: Routine) -> tuple[str, ...]:
    """Empty for NumPy's compiled routines before version 2.4, which have no signatures."""
    try:
        function = getattr(np.ndarray, routine) if isinstance(routine, str) else routine
        parameters = inspect.signature(function).parameters.values()
    except (AttributeError, TypeError, ValueError):
        return ()
    return tuple([p.name for p in parameters if p.kind < p.VAR_POSITIONAL])


def by_name(routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments whose names are known."""
    return dict(zip(_positional_names(routine), args, strict=False)) | dict(keywords)


def parameters(routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    """The arguments of a known routine that are no operands."""
    facts = facts_of(routine)
    count = 0 if facts is None or (routine is np.where and len(args) == 1) else facts.operands
    if not count:
        return [*args, *keywords.values()]
    names = _positional_names(routine)
    rest = [(names[at] if at < len(names) else "", x) for at, x in enumerate(args) if at >= count]
    return [x for name, x in [*rest, *keywords.items()] if name not in OPERAND_NAMES]
