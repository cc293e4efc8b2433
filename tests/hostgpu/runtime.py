"""The CUDA runtime: two devices whose memory is the host's, and whose streams are always idle."""

import ctypes

from tests.hostgpu.capsules import do_nothing, new_handle, replace
from tests.hostgpu.machine import current, machine

_ALIGNMENT = 512
_MEMORY = 1 << 33
_DEVICE_TO_DEVICE, _DEVICE_TO_HOST, _HOST_TO_DEVICE = 3, 2, 1
_MAX_POISONED_BYTES = 1 << 28  # larger arrays take only the pages that are touched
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
    if size <= _MAX_POISONED_BYTES:
        ctypes.memset(pointer, 0xFF, size)  # NaN in every float type
    return pointer


_pinned = {}  # sizes by address


def _is_pinned(pointer):
    return any(0 <= pointer - start < size for start, size in _pinned.items())


def _allocate_pinned(size, *_):
    pointer = _allocate(size)
    _pinned[pointer] = size
    return pointer


def _free_pinned(pointer, pinned=_pinned, free=_libc.free):
    del pinned[pointer]
    free(pointer)


def _free(pointer, free=_libc.free):  # bound now, as globals are gone at shutdown
    free(pointer)


def _copy(target, source, size, kind, stream=0):
    if kind == _DEVICE_TO_HOST:
        machine.copies_to_host += 1
        machine.unpinned_downloads += not _is_pinned(target)
    elif kind == _HOST_TO_DEVICE:
        machine.unpinned_uploads += not _is_pinned(source)
    else:
        machine.note("memcpy", stream)
    ctypes.memmove(target, source, size)


def _copy_between_devices(target, target_device, source, source_device, size, stream=0):
    _copy(target, source, size, _DEVICE_TO_DEVICE, stream)


def _fill(pointer, value, size, stream=0):
    machine.note("memset", stream)
    ctypes.memset(pointer, value, size)


def _synchronize(*_):
    machine.synchronizations += 1


def install():
    from cupy_backends.cuda.api import runtime

    replace(
        runtime,
        # The device
        _ensure_context=do_nothing,
        deviceCanAccessPeer=lambda device, peer: 0,
        deviceGetAttribute=lambda attribute, device: _ATTRIBUTES.get(attribute, 0),
        deviceSynchronize=_synchronize,
        driverGetVersion=lambda: 13000,
        getDevice=lambda: current.device,
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda device: {
            "name": b"host",
            "warpSize": 32,
            "totalGlobalMem": 1 << 30,
        },
        setDevice=lambda device: setattr(current, "device", device),
        # Memory
        free=_free,
        freeHost=_free_pinned,
        hostAlloc=_allocate_pinned,
        malloc=_allocate,
        memGetInfo=lambda: (_MEMORY, _MEMORY),
        memcpy=_copy,
        memcpyAsync=_copy,
        memcpyPeer=_copy_between_devices,
        memcpyPeerAsync=_copy_between_devices,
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
