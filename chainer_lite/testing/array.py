"""Arrays with an awkward layout, which expose ops that assume a contiguous one."""

from __future__ import annotations

from typing import Any

from chainer_lite.backends.devices import get_device_from_array


def _as_noncontiguous_array(array: Any) -> Any:
    """Copy an array, or a list or tuple of them, to have gaps and negative strides.

    None stays None. Arrays of fewer than two elements cannot help being contiguous.
    """
    if isinstance(array, list | tuple):
        return type(array)(map(_as_noncontiguous_array, array))
    if array is None or array.size <= 1:
        return array
    device = get_device_from_array(array)
    with device.create_context():
        pairs = device.xp.zeros((*array.shape, 2), array.dtype)
        result = pairs[(slice(None, None, -1),) * array.ndim + (0,)]
        result[...] = array
    return result
