"""Multi-tensor apply: one launch for many sets of arrays, such as all of a model's parameters.

A table on the device has a row for each set: its first block, its size and its arrays' addresses.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import GpuArray, is_gpu_array
from chainer_lite.backends.cupy_loader import load_cupy
from chainer_lite.backends.dtypes import FLOAT64, DType
from chainer_lite.kernels.cuda import summing
from chainer_lite.kernels.cuda.code import LANES, Code, Packing, arithmetic_dtype
from chainer_lite.kernels.cuda.layouts import contiguous, empty
from chainer_lite.kernels.cuda.modules import THREADS, Kernel

_ELEMENTS_PER_BLOCK = 4 * THREADS * LANES

_SOURCE = """
extern "C" __global__ void {name}(const Index* table, Index sets, {parameters}) {{
    {start}
    Index low = 0;
    for (Index high = sets; high - low > 1;) {{
        const Index middle = (low + high) / 2;
        (table[middle * {columns}] <= blockIdx.x ? low : high) = middle;
    }}
    const Index* row = table + low * {columns};
    const Index start = (blockIdx.x - row[0]) * {per_block};
    const Index stop = min(start + {per_block}, row[1]);
    {pointers}
    for (Index first = start + threadIdx.x * {lanes}; first < stop; first += THREADS * {lanes}) {{
        const Index left = stop - first, at[] = {{{offsets}}};
        {body}
    }}
    {finish}
}}
"""
_ADD_LANES = """
for (int lane = 0; lane < {lanes}; ++lane) if (lane < left) total += {call}[0];
"""
_STORE_SUM = """
total = ThreadGroup{THREADS, 1}.total(total);
if (threadIdx.x == 0) sums[blockIdx.x] = total;
"""

_Sets = Sequence[tuple[GpuArray, ...]]
_Rows = tuple[tuple[int, ...], ...]  # for each set, its size and its arrays' addresses


def _compile(
    name: str, code: Code, dtypes: Sequence[DType], working: DType, **parts: str
) -> Kernel:
    arrays = range(len(dtypes))
    text = _SOURCE.format(
        name=name,
        columns=2 + len(dtypes),
        per_block=_ELEMENTS_PER_BLOCK,
        lanes=LANES,
        pointers="\n".join([f"A{i}* array{i} = (A{i}*)row[{2 + i}];" for i in arrays]),
        offsets=", ".join(["first" for _ in arrays]),
        **parts,
    )
    return code.kernel(name, text, working, dtypes)


@functools.cache
def _updating_kernel(code: Code, dtypes: tuple[DType, ...], on_device: tuple[bool, ...]) -> Kernel:
    parameters, start = ["const bool* skips"], ["if (skips && *skips) return;"]
    for i, is_array in enumerate(on_device):
        parameters.append(f"const double* place{i}" if is_array else f"W scalar{i}")
        start.append(f"const W scalar{i} = *place{i};" if is_array else "")
    return _compile(
        f"multi_tensor_{code.name}",
        code,
        dtypes,
        arithmetic_dtype(dtypes[0]),
        parameters=", ".join(parameters),
        start="\n".join(start),
        body=Packing(LANES).mapping(code, range(len(code.results))),
        finish="",
    )


@functools.cache
def _summing_kernel(code: Code, dtype: DType) -> Kernel:
    return _compile(
        f"multi_tensor_sum_{code.name}",
        code,
        (dtype,),
        FLOAT64,
        parameters="W* sums",
        start="W total = 0;",
        body=Packing(LANES).loads(1) + _ADD_LANES.format(lanes=LANES, call=code.call()),
        finish=_STORE_SUM,
    )


def _rows(sets: _Sets) -> _Rows:
    return tuple([(arrays[0].size, *[x.data.ptr for x in arrays]) for arrays in sets])


def _table(rows: _Rows) -> tuple[int, GpuArray]:
    """The number of blocks, and the table."""
    cuda = load_cupy().cuda
    return _uploaded(rows, cuda.runtime.getDevice(), cuda.get_current_stream().ptr)


@functools.lru_cache(maxsize=32)  # the memory pool tends to give each step the same addresses
def _uploaded(rows: _Rows, device: int, stream: int) -> tuple[int, GpuArray]:
    *starts, blocks = 0, *itertools.accumulate([-(-row[0] // _ELEMENTS_PER_BLOCK) for row in rows])
    return blocks, load_cupy().asarray(np.column_stack([starts, rows]).astype(np.int64))


@functools.lru_cache(maxsize=32)
def _overlap(rows: _Rows, dtypes: tuple[DType, ...]) -> bool:
    spans = sorted(
        (address, address + size * dtype.itemsize, number)
        for number, (size, *addresses) in enumerate(rows)
        for address, dtype in zip(addresses, dtypes, strict=True)
    )
    return any(a[1] > b[0] and a[2] != b[2] for a, b in itertools.pairwise(spans))


def _check_fit(code: Code, arrays: tuple[GpuArray, ...], device: int) -> None:
    for x in arrays:
        if not is_gpu_array(x) or x.data.device_id != device or x.shape != arrays[0].shape:
            found = ", ".join([f"{x.shape} on {x.device}" for x in arrays])
            raise ValueError(f"{code.name} needs arrays of one shape on GPU {device}, not {found}.")


def update(code: Code, sets: _Sets, scalars: Sequence[Any], unless: GpuArray | None = None) -> None:
    """Write the results over the first arrays of each set, with a launch for each mix of dtypes.

    A scalar may be a float64 on the device. Nothing changes if `unless`, a bool there, is true.
    """
    groups, device = collections.defaultdict(list), load_cupy().cuda.runtime.getDevice()
    written = len(code.results)
    for arrays in sets:
        _check_fit(code, arrays, device)
        dense = tuple(map(contiguous, arrays))
        if any(map(operator.is_not, dense[:written], arrays)):
            update(code, [dense], scalars, unless)
            for array, result in zip(arrays[:written], dense, strict=False):
                array[...] = result
        elif arrays[0].size:
            groups[tuple([x.dtype for x in arrays])].append(dense)
    on_device = tuple(map(is_gpu_array, scalars))
    for dtypes, group in groups.items():
        kernel, rows = _updating_kernel(code, dtypes, on_device), _rows(group)
        scalar_type = arithmetic_dtype(dtypes[0]).type
        values = [value if is_gpu_array(value) else scalar_type(value) for value in scalars]
        # Parameters that share memory take their steps one after another, as on the CPU.
        for some in [(row,) for row in rows] if _overlap(rows, dtypes) else [rows]:
            kernel(*_table(some), len(some), unless, *values)


def total(code: Code, arrays: Sequence[GpuArray]) -> GpuArray:
    """The sum of the code's one result over all elements of all the arrays, in float64."""
    groups, device = collections.defaultdict(list), load_cupy().cuda.runtime.getDevice()
    for x in arrays:
        _check_fit(code, (x,), device)
        if x.size:
            groups[x.dtype].append((contiguous(x),))
    tables = [_table(_rows(group)) for group in groups.values()]
    sums, start = empty((sum([blocks for blocks, _ in tables]),), FLOAT64), 0
    for (dtype, group), (blocks, table) in zip(groups.items(), tables, strict=True):
        _summing_kernel(code, dtype)(blocks, table, len(group), sums[start:])
        start += blocks
    return summing.plain_sum(sums, (0,)).reshape(())
