"""Replacing the C functions that CuPy's Cython modules import from one another."""

import ctypes
import itertools
import re

_python = ctypes.PyDLL(None)
_python.PyCapsule_GetName.restype = ctypes.c_char_p
_python.PyCapsule_GetName.argtypes = [ctypes.py_object]
_python.PyCapsule_SetPointer.argtypes = [ctypes.py_object, ctypes.c_void_p]

_C_TYPES = {
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "intptr_t": ctypes.c_ssize_t,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "PyObject *": ctypes.py_object,
}
_handles = itertools.count(16)  # the lowest numbers mean default streams


def new_handle(*_):
    return next(_handles)


def do_nothing(*_):
    return None


def replace(module, **functions):
    """Redirect functions of a module, for Cython and Python callers alike.

    A Cython module exports each in a capsule that is named after its C signature.
    """
    for name, function in functions.items():
        capsule = module.__pyx_capi__[name]
        signature = _python.PyCapsule_GetName(capsule).decode()
        result, parameters = re.fullmatch(r"(.*?) ?\((.*)\)", signature).groups()
        declared = [p for p in parameters.split(", ") if p != "void" and "__pyx_" not in p]
        prototype = ctypes.PYFUNCTYPE(
            _C_TYPES.get(result, ctypes.py_object), *(_C_TYPES[p] for p in declared)
        )
        callback = prototype(function)
        _python.Py_IncRef(ctypes.py_object(callback))  # CuPy still frees memory at shutdown
        _python.PyCapsule_SetPointer(capsule, ctypes.cast(callback, ctypes.c_void_p))
        setattr(module, name, function)
