"""NumPy views of the pointers that CUDA's libraries are given."""

import ctypes

import ml_dtypes
import numpy as np

FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 = 0, 1, 4, 5  # cudaDataType
DTYPES = {FLOAT32: np.float32, FLOAT64: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
DTYPES |= {COMPLEX64: np.complex64, COMPLEX128: np.complex128}


def memory(pointer, dtype, count):
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(pointer), dtype)


def matrix(pointer, data_type, leading, rows, columns, is_transposed=False):
    """View a column-major matrix, which is rows by columns after any transposition."""
    if is_transposed:
        return matrix(pointer, data_type, leading, columns, rows).T
    flat = memory(pointer, DTYPES[data_type], leading * (columns - 1) + rows)
    strides = (flat.itemsize, flat.itemsize * leading)
    return np.ndarray((rows, columns), flat.dtype, flat.view(np.uint8), strides=strides)


def matrices(table, data_type, leading, rows, columns, count):
    """View the matrices that an array of pointers points at."""
    pointers = memory(table, np.uint64, count).tolist()
    return [matrix(pointer, data_type, leading, rows, columns) for pointer in pointers]
