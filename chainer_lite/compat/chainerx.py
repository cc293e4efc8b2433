"""`chainerx`, as it is in a Chainer that was built without it."""

from __future__ import annotations

from chainer_lite.compat.left_out import absent_class

ndarray = absent_class("ndarray", "ChainerX")


def is_available() -> bool:
    return False
