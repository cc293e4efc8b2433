"""A stand-in for CuPy's bindings of NCCL, whose messages are files. The constants are CuPy 14's."""

import collections
import os
import pathlib
import sys
import tempfile
import time

import numpy as np

from tests.hostgpu.machine import current, machine
from tests.hostgpu.pointers import memory

NCCL_SUM = 0
NCCL_UINT8, NCCL_FLOAT16, NCCL_FLOAT32, NCCL_FLOAT64, NCCL_BFLOAT16 = 1, 6, 7, 8, 9
_DTYPES = {1: "uint8", 6: "float16", 7: "float32", 8: "float64", 9: "bfloat16"}
_PATIENCE_SECONDS = 120


def get_unique_id():
    return tempfile.mkdtemp(prefix="nccl-").encode().ljust(128, b"\0")


def groupStart():
    pass


def groupEnd():
    pass


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        self._folder = pathlib.Path(commId.rstrip(b"\0").decode())
        self._size, self._rank, self._device = ndev, rank, current.device
        self._counts = collections.Counter()
        devices = self._from_all(np.array([self._device]))
        if len(np.unique(devices)) < ndev:
            raise RuntimeError("NCCL: two ranks have the same GPU.")

    def _next_file(self, *route):
        """Its sender and its receiver count a message apart, even if they are the same."""
        self._counts[route] += 1
        return self._folder / f"{route[0]}-{route[1]}-{self._counts[route]}"

    def _put(self, array, peer):
        path = self._next_file(self._rank, peer, "out")
        path.with_suffix(".part").write_bytes(array.tobytes())
        os.replace(path.with_suffix(".part"), path)

    def _take(self, like, peer):
        path, end = self._next_file(peer, self._rank, "in"), time.monotonic() + _PATIENCE_SECONDS
        while not path.exists():
            if time.monotonic() > end:
                raise TimeoutError(f"NCCL: rank {peer} sends nothing.")
            time.sleep(0.002)
        array = np.frombuffer(path.read_bytes(), like.dtype)
        path.unlink()
        return array.reshape(like.shape)

    def _from_all(self, array):
        for peer in range(self._size):
            self._put(array, peer)
        return [self._take(array, peer) for peer in range(self._size)]

    def _buffer(self, name, pointer, count, datatype, stream):
        if current.device != self._device:
            raise RuntimeError("NCCL: the current GPU is not the communicator's.")
        machine.note(name, stream)
        return memory(pointer, np.dtype(_DTYPES[datatype]), count)

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert op == NCCL_SUM
        own = self._buffer("ncclAllReduce", sendbuf, count, datatype, stream)
        with np.errstate(all="ignore"):
            memory(recvbuf, own.dtype, count)[:] = np.sum(self._from_all(own), 0, np.float64)

    def send(self, sendbuf, count, datatype, peer, stream):
        self._put(self._buffer("ncclSend", sendbuf, count, datatype, stream), peer)

    def recv(self, recvbuf, count, datatype, peer, stream):
        target = self._buffer("ncclRecv", recvbuf, count, datatype, stream)
        target[:] = self._take(target, peer)


def install():
    sys.modules["cupy_backends.cuda.libs.nccl"] = sys.modules[__name__]
