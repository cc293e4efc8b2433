"""Messages from one rank to another, which never wait for a rank that has left."""

from __future__ import annotations

import time
from typing import Any

from chainer_lite.distributed.job import mpi, wait_until
from chainer_lite.support.extras import import_extra

_GRACE_SECONDS = 1.0  # a rank's farewell can overtake its receipt for a message


class Mailbox:
    """A rank that leaves sends each a farewell, which arrives after all its other messages."""

    def __init__(self, mpi_comm: Any) -> None:
        self._comm = mpi_comm.Dup()
        self._objects = import_extra("mpi4py.util.pkl5", "MPI").Intracomm(self._comm)
        self._farewell_tag: int = mpi().COMM_WORLD.Get_attr(mpi().TAG_UB)
        self._left: dict[int, float] = {}  # when each rank's farewell was noticed
        self._farewells: list[Any] = []
        self._abandoned: list[Any] = []  # MPI may still read these sends' buffers

    def _check(self, tag: int) -> None:
        if self._farewells:
            raise RuntimeError("Cannot send or receive: the communicator is finalized.")
        if tag >= self._farewell_tag:
            raise ValueError(f"A tag must be less than {self._farewell_tag}, but is {tag}.")

    def _note_farewells(self) -> None:
        status = mpi().Status()
        while self._comm.Iprobe(mpi().ANY_SOURCE, self._farewell_tag, status):
            self._comm.Recv(bytearray(), status.source, self._farewell_tag)
            self._left[status.source] = time.monotonic()

    def send(self, obj: Any, dest: int, tag: int) -> None:
        self._check(tag)
        request = self._objects.isend(obj, dest, tag)

        def is_sent() -> bool:
            if request.test()[0]:
                return True
            self._note_farewells()
            if dest in self._left and time.monotonic() > self._left[dest] + _GRACE_SECONDS:
                self._abandoned.append(request)
                raise RuntimeError(f"Cannot send to rank {dest}: it has left the job.")
            return False

        wait_until(is_sent)

    def receive(self, source: int, tag: int, status: Any) -> Any:
        self._check(tag)
        found, own = mpi().Status(), self._comm.rank
        is_any = source == mpi().ANY_SOURCE

        def has_arrived() -> bool:
            self._note_farewells()
            if self._comm.Iprobe(source, tag, found):
                return bool(found.tag != self._farewell_tag)
            if is_any and 0 < len(self._left) == self._comm.size - 1:
                raise RuntimeError(f"Rank {own} cannot receive: all others have left the job.")
            if source in self._left:
                raise RuntimeError(
                    f"Rank {own} cannot receive from rank {source}, which has left the job "
                    f"without sending {'more' if tag < 0 else f'a message with the tag {tag}'}."
                )
            return False

        wait_until(has_arrived)
        return self._objects.recv(None, found.source, found.tag, status)

    def say_farewell(self) -> None:
        if not self._farewells:
            ranks = range(self._comm.size)
            self._farewells = [self._comm.Isend(b"", rank, self._farewell_tag) for rank in ranks]

    def close(self) -> None:
        """Wait for every rank's farewell, since MPI must not end with messages under way."""

        def have_all_left() -> bool:
            self._note_farewells()
            are_sent = mpi().Request.Testall(self._farewells)
            return bool(are_sent and len(self._left) == self._comm.size)

        wait_until(have_all_left)
        if not self._abandoned:
            self._comm.Free()
