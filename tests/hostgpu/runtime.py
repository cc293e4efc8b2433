"""The CUDA runtime: one device whose memory is the host's, and whose streams are always idle."""

import ctypes

from tests.hostgpu.capsules import do_nothing, new_handle, replace
from tests.hostgpu.machine import machine

_ALIGNMENT = 512
_MEMORY = 1 << 33
_DEVICE_TO_HOST = 2
_ATTRIBUTES = {
    1: 1024,  # threads in a block
    10: 32,  # warp size
    16: 132,  # multiprocessors
    75: 9,  # compute capability, major
    76: 0,  # and minor
}

_libc = ctypes.CDLL(None)
_libc.aligned_alloc.restype = ctypes.c_void_p
_libc.aligned_alloc.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
_libc.free.argtypes = [ctypes.c_void_p]


def _allocate(size, *_):
    pointer = _libc.aligned_alloc(_ALIGNMENT, (size // _ALIGNMENT + 1) * _ALIGNMENT)
    ctypes.memset(pointer, 0xFF, size)  # NaN in every float type
    return pointer


def _free(pointer, free=_libc.free):  # bound now, as globals are gone at shutdown
    free(pointer)


def _copy(target, source, size, kind, *_):
    machine.copies_to_host += kind == _DEVICE_TO_HOST
    ctypes.memmove(target, source, size)


def _fill(pointer, value, size, *_):
    ctypes.memset(pointer, value, size)


def _synchronize(*_):
    machine.synchronizations += 1


def install():
    from cupy_backends.cuda.api import runtime

    replace(
        runtime,
        # The device
        _ensure_context=do_nothing,
        deviceGetAttribute=lambda attribute, device: _ATTRIBUTES.get(attribute, 0),
        deviceSynchronize=_synchronize,
        driverGetVersion=lambda: 13000,
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: {"name": b"host", "warpSize": 32},
        setDevice=do_nothing,
        # Memory
        free=_free,
        freeHost=_free,
        hostAlloc=_allocate,
        malloc=_allocate,
        memGetInfo=lambda: (_MEMORY, _MEMORY),
        memcpy=_copy,
        memcpyAsync=_copy,
        memset=_fill,
        memsetAsync=_fill,
        pointerGetAttributes=lambda pointer: runtime.PointerAttributes(0, pointer, pointer, 0),
        pointerGetMemoryType=lambda pointer: 0,
        # Streams and events
        eventCreate=new_handle,
        eventCreateWithFlags=new_handle,
        eventDestroy=do_nothing,
        eventQuery=lambda event: 0,
        eventRecord=do_nothing,
        eventSynchronize=_synchronize,
        streamCreate=new_handle,
        streamCreateWithFlags=new_handle,
        streamCreateWithPriority=new_handle,
        streamDestroy=do_nothing,
        streamIsCapturing=lambda stream: False,
        streamQuery=lambda stream: 0,
        streamSynchronize=_synchronize,
        streamWaitEvent=do_nothing,
    )
