"""The ranks of a job, and sending objects and arrays among them."""

from __future__ import annotations

import functools
import numbers
import operator
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from chainer_lite.backends import nccl
from chainer_lite.backends.arrays import Array, is_array, is_gpu_array, to_host
from chainer_lite.backends.devices import copyto, device_guard, get_device_from_array
from chainer_lite.backends.dtypes import DType, is_float, upcast
from chainer_lite.distributed.job import mpi, share_cores
from chainer_lite.distributed.mailbox import Mailbox
from chainer_lite.distributed.roll_call import RollCall
from chainer_lite.support.extras import import_extra

_MAX_COUNT = 1 << 30  # before its version 4, MPI counts elements with an int


@functools.cache
def _sum_of_halves(dtype: DType) -> Any:
    """An MPI operation that adds 16-bit floats, which MPI's own cannot."""

    def add(source: Any, target: Any, _: Any) -> None:
        total = np.frombuffer(target, dtype)
        with np.errstate(all="ignore"):  # loss scaling looks for overflows itself
            total[...] = upcast(total) + upcast(np.frombuffer(source, dtype))

    return mpi().Op.Create(add, commute=True)


def _own_copy(name: str, x: Any) -> Array:
    """What is sent comes back to its own rank too, where it must not be the caller's memory."""
    if is_array(x):
        with device_guard(x):
            own: Array = x.copy()
            return own
    if isinstance(x, numbers.Number | np.generic):
        return np.array(x)
    hint = "Pass its `.array`" if hasattr(x, "array") else "The methods `*_obj` take any object"
    raise TypeError(f"{name} takes arrays, not a {type(x).__name__}. {hint}.")


class Group:
    """Ranks that exchange arrays and objects.

    All ranks must call each method but `send` and `recv`, and in the same order. Arrays may differ
    in shape between ranks, except in `allreduce`. One that is sent from a GPU arrives on the
    current GPU.
    """

    def __init__(self, mpi_comm: Any, uses_nccl: bool) -> None:
        self.mpi_comm = mpi_comm
        self.rank: int = mpi_comm.rank
        self.size: int = mpi_comm.size
        self._uses_nccl = uses_nccl
        self._nccl: nccl.Group | None = None
        self._mailbox = Mailbox(mpi_comm)
        self._roll_call = RollCall(mpi_comm, self._mailbox)
        self._mpi = mpi_comm.Dup()  # keeps our messages apart from the user's
        self._objects = import_extra("mpi4py.util.pkl5", "MPI").Intracomm(self._mpi)  # of any size

        neighbours = mpi_comm.Split_type(mpi().COMM_TYPE_SHARED, self.rank)
        self.intra_rank: int = neighbours.rank
        self.intra_size: int = neighbours.size
        leaders = mpi_comm.allgather(neighbours.bcast(self.rank))
        self.inter_rank = sorted(set(leaders)).index(leaders[self.rank])
        self.inter_size = len(set(leaders))
        share_cores(neighbours)
        neighbours.Free()

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # the copy of a link talks to the same ranks

    def finalize(self) -> None:
        """Free what this holds, once all ranks are done with it."""
        self._roll_call.leave()
        self._nccl = None
        self._mpi.free()

    def _check_rank(self, name: str, rank: Any) -> None:
        if not (isinstance(rank, numbers.Integral) and 0 <= int(rank) < self.size):
            raise ValueError(f"{name} must be a rank from 0 to {self.size - 1}, but is {rank!r}.")

    def _meet(self, name: str, root: int) -> None:
        self._check_rank(f"{name}: root", root)
        self._roll_call(f"{name} with root {root}")

    def _one_for_each_rank(self, name: str, xs: Sequence[Any]) -> Sequence[Any]:
        if xs is None or len(xs) != self.size:
            found = None if xs is None else len(xs)
            raise ValueError(f"{name} takes an array for each of {self.size} ranks, not {found}.")
        return xs

    # Objects, which are pickled

    def send_obj(self, obj: Any, dest: int, tag: int = 0) -> None:
        self._check_rank("dest", dest)
        self._mailbox.send(obj, dest, tag)

    def recv_obj(self, source: int, status: Any = None, tag: int = -1) -> Any:
        """Wait for what `source` sends. A negative tag matches any. It raises if `source` exits."""
        if source != mpi().ANY_SOURCE:
            self._check_rank("source", source)
        return self._mailbox.receive(source, mpi().ANY_TAG if tag < 0 else tag, status)

    def bcast_obj(self, obj: Any, max_buf_len: int | None = None, root: int = 0) -> Any:
        """Return the object of `root`, of any size. `max_buf_len` is inert."""
        self._meet("bcast", root)
        received = self._objects.bcast(obj, root)
        return obj if self.rank == root else received

    def gather_obj(self, obj: Any, root: int = 0) -> Any:
        """Return the list of all ranks' objects on `root`, and None elsewhere."""
        self._meet("gather", root)
        return self._objects.gather(obj, root)

    def allreduce_obj(self, obj: Any) -> Any:
        """Return the sum of all ranks' objects, added with `+` in the order of the ranks."""
        return functools.reduce(operator.add, self._from_all("allreduce_obj", obj))

    def _from_all(self, activity: str, small_object: Any) -> list[Any]:
        self._roll_call(activity)
        return list(self._mpi.allgather(small_object))

    def _exchange(self, activity: str, arrays: dict[int, Array]) -> list[Array]:
        """Send arrays to some ranks, and return what each has sent here, or None."""
        parcels = {rank: _own_copy(activity, x) for rank, x in arrays.items()}
        self._roll_call(activity)
        return list(self._objects.alltoall([parcels.get(rank) for rank in range(self.size)]))

    # Arrays

    def send(self, data: Any, dest: int, tag: int) -> None:
        """Send an array, or a list or tuple of them, which arrives as a tuple."""
        if isinstance(data, list | tuple):
            self.send_obj(tuple(_own_copy("send", x) for x in data), dest, tag)
        else:
            self.send_obj(_own_copy("send", data), dest, tag)

    def recv(self, source: int, tag: int) -> Any:
        return self.recv_obj(source, tag=tag)

    def bcast(self, x: Array, root: int = 0) -> Array:
        """Return the array of `root`."""
        array: Array = self.bcast_obj(
            _own_copy("bcast", x) if self.rank == root else None, root=root
        )
        return array

    def gather(self, x: Array, root: int = 0) -> tuple[Array, ...] | None:
        """Return all ranks' arrays on `root`, and None elsewhere."""
        arrays = self.gather_obj(_own_copy("gather", x), root)
        return None if arrays is None else tuple(arrays)

    def allgather(self, x: Array) -> tuple[Array, ...]:
        """Return all ranks' arrays."""
        x = _own_copy("allgather", x)
        self._roll_call("allgather")
        return tuple(self._objects.allgather(x))

    def scatter(self, xs: Sequence[Array], root: int = 0) -> Array:
        """Return `xs[rank]` of `root`."""
        self._check_rank("scatter: root", root)
        arrays = self._one_for_each_rank("scatter", xs) if self.rank == root else ()
        return self._exchange(f"scatter with root {root}", dict(enumerate(arrays)))[root]

    def alltoall(self, xs: Sequence[Array]) -> tuple[Array, ...]:
        """Return `xs[rank]` of each rank."""
        arrays = self._one_for_each_rank("alltoall", xs)
        return tuple(self._exchange("alltoall", dict(enumerate(arrays))))

    def allreduce(self, x: Array) -> Array:
        """Return the sum of all ranks' arrays. 16-bit floats are added in float32."""
        x = _own_copy("allreduce", x)
        if not (is_float(x.dtype) or x.dtype.kind in "iuc"):
            raise TypeError(f"allreduce adds numbers, not {x.dtype}.")
        with get_device_from_array(x).create_context():
            total = (upcast(x) if is_float(x.dtype) else x).copy()
            self._add_up(total, f"allreduce of {x.dtype} {x.shape}")
            return total.astype(x.dtype, copy=False)

    def _add_up(self, array: Array, activity: str) -> None:
        """Replace a contiguous array with its sum over the ranks."""
        if self._roll_call(activity, self._can_use_nccl(array)).all():
            if self._nccl is None:
                unique_id = self._mpi.bcast(nccl.unique_id() if self.rank == 0 else None)
                device = get_device_from_array(array)
                self._nccl = nccl.Group(self.size, unique_id, self.rank, device)
            self._nccl.add_up(array)
            return
        on_host, operation = to_host(array), mpi().SUM
        flat = on_host.reshape(-1)
        if is_float(flat.dtype) and flat.itemsize == 2:
            flat, operation = flat.view(np.uint16), _sum_of_halves(flat.dtype)
        for start in range(0, flat.size, _MAX_COUNT):
            self._mpi.Allreduce(mpi().IN_PLACE, flat[start : start + _MAX_COUNT], operation)
        if is_gpu_array(array):
            copyto(array, on_host)

    def _can_use_nccl(self, array: Array) -> bool:
        if not (self._uses_nccl and is_gpu_array(array) and is_float(array.dtype)):
            return False
        if self.size > 1 and not nccl.is_available():
            self._uses_nccl = False
            warnings.warn(f"{nccl.MISSING} Until then, sums go through the host.", stacklevel=4)
        return self._uses_nccl and self.size > 1
