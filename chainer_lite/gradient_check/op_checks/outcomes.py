"""How a check ends, other than by passing."""

from __future__ import annotations


class Failure(Exception):
    """A check has found a fault. `cause` replaces the check's usual one."""

    def __init__(self, observation: str, cause: str = "") -> None:
        super().__init__(observation)
        self.cause = cause


class PassOver(Exception):
    """A check does not apply, for the reason that is the message."""


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}".rstrip(": ")
