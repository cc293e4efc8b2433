"""The loop that runs a list of launches, without returning to Python between them."""

from __future__ import annotations

import numpy as np
from numba import types

from chainer_lite.kernels.cpu.native.caching import cached_kernel
from chainer_lite.kernels.cpu.native.instructions import call_address
from chainer_lite.kernels.cpu.native.memory import address_of, at, integers_on_stack, pointer
from chainer_lite.kernels.cpu.native.work_stealing import run_shared

# The bases are 0 for absolute addresses, the start of the scratch memory, and the arrays' data.
ABSOLUTE, SCRATCH, FIRST_ARRAY = range(3)
# A launch is these words and then its record. One of size 0 ends the list.
SIZE, ENTRY, TASKS, IS_THREADED, RECORD = range(5)

# In words, where `PyTuple_GET_SIZE`, `PyTuple_GET_ITEM` and `PyArray_DATA` read. Passing the arrays
# themselves would cost more than a small kernel does.
_LENGTH = _DATA = object.__basicsize__ // 8
_ITEMS = tuple.__basicsize__ // 8


def _dispatch(code: int, arrays_id: int, scratch: int, workspace: int, counters: int) -> int:
    """Return 0, or the number of the launch that has failed, counting from 1."""
    arrays = pointer(arrays_id, np.int64)
    bases = integers_on_stack(FIRST_ARRAY + arrays[_LENGTH])
    bases[ABSOLUTE], bases[SCRATCH] = 0, scratch
    for number in range(arrays[_LENGTH]):
        bases[FIRST_ARRAY + number] = pointer(arrays[_ITEMS + number], np.int64)[_DATA]
    launch, number = pointer(code, np.int64), 1
    while launch[SIZE]:
        entry, record, table = launch[ENTRY], address_of(at(launch, RECORD)), address_of(bases)
        if launch[IS_THREADED]:
            failed = run_shared(
                pointer(counters, np.int64), entry, record, table, workspace, launch[TASKS]
            )
        else:
            failed = call_address(entry, (record, table, workspace, np.int64(0), launch[TASKS]))
        if failed:
            return number
        launch, number = at(launch, launch[SIZE]), number + 1
    return 0


dispatch = cached_kernel(_dispatch, _dispatch).compile((types.int64,) * 5)
