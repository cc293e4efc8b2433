"""Before each collective the ranks say what they are doing, so that a deadlock becomes an error."""

from __future__ import annotations

import atexit
import os
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.distributed.job import mpi, wait_until
from chainer_lite.distributed.mailbox import Mailbox

_ANSWER = np.dtype([("activity", "S120"), ("number", np.float64)])
_LEAVING = "its exit"

_open: list[RollCall] = []
_with_mailbox: list[RollCall] = []  # a mailbox stays open until every rank has left


def _wait(requests: list[Any]) -> None:
    wait_until(lambda: mpi().Request.Testall(requests))


class RollCall:
    """A barrier that checks that all ranks are in the same activity.

    When this rank leaves, it also tells those who wait at the ranks' `mailbox`.
    """

    def __init__(self, mpi_comm: Any, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._comm, self._process = mpi_comm.Dup(), os.getpid()
        self._own, self._answers = np.zeros(1, _ANSWER), np.zeros(mpi_comm.size, _ANSWER)
        self._request = mpi().REQUEST_NULL  # true until all have answered
        self._why_closed = ""
        _open.append(self)
        _with_mailbox.append(self)

    def _answer(self, activity: str, number: float = 0) -> Any:
        self._own[0] = activity.encode(), number
        own, answers = self._own.view(np.uint8), self._answers.view(np.uint8)
        self._request = self._comm.Iallgather(own, answers)
        return self._request

    def _has_lost_a_rank(self) -> bool:
        return _LEAVING.encode() in self._answers["activity"]

    def _finish_interrupted(self) -> None:
        """A roll call that Ctrl-C has cut short still takes the others' next answers."""
        if self._request:
            _wait([self._request])
            if self._has_lost_a_rank():
                self._close("a rank has left the job")

    def __call__(self, activity: str, number: float = 0) -> Array:
        """Wait until all ranks are in this activity, and return the number of each."""
        self._finish_interrupted()
        if self._why_closed:
            raise RuntimeError(f"Cannot start {activity}: {self._why_closed}.")
        _wait([self._answer(activity, number)])
        activities = self._answers["activity"]
        if (activities == self._own["activity"]).all():
            return self._answers["number"].copy()
        if self._has_lost_a_rank():
            self._close("a rank has left the job")
        other = int(np.argmax(activities != self._own["activity"]))
        raise RuntimeError(
            f"The ranks are out of step: rank {self._comm.rank} is in {activity}, but rank {other} "
            f"is in {activities[other].decode(errors='replace')}. All must make the same calls in "
            "the same order, so their epochs must be equally long."
        )

    def _close(self, why: str) -> None:
        self._why_closed = why
        _open.remove(self)

    def leave(self) -> None:
        """Wait for the others to leave too. One that does anything else gets an error."""
        self._mailbox.say_farewell()
        self._finish_interrupted()
        if not self._why_closed:
            _wait([self._answer(_LEAVING)])
            self._close("the communicator is finalized")
            self._comm.Free()
            if (self._answers["activity"] == _LEAVING.encode()).all():
                _with_mailbox.remove(self)
                self._mailbox.close()


@atexit.register
def _leave_all() -> None:
    """Tell the other ranks that this one exits, since `sys.exit` runs no exception hook."""
    mailboxes = [one._mailbox for one in _with_mailbox if one._process == os.getpid()]
    if not mailboxes or mpi().Is_finalized():
        return
    for mailbox in mailboxes:
        mailbox.say_farewell()
    own = [roll_call for roll_call in _open if roll_call._process == os.getpid()]
    while own:  # twice if one was interrupted
        _wait([roll_call._request or roll_call._answer(_LEAVING) for roll_call in own])
        own = [roll_call for roll_call in own if not roll_call._has_lost_a_rank()]
    for mailbox in mailboxes:
        mailbox.close()
