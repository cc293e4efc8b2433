"""Members that Chainer's classes had, and ours need only for old code."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from chainer_lite.backends.devices import get_device
from chainer_lite.compat.left_out import absent_function


def _device_id(link: Any) -> int | None:
    return None if link.device == get_device(-1) else int(link.device.device.id)


def _set_device_id(link: Any, device_id: int | None) -> None:
    link._device = get_device(-1 if device_id is None else device_id)


_CONVERSIONS = {
    "to_chx": absent_function("to_chx", "ChainerX"),
    "to_intel64": absent_function("to_intel64", "iDeep"),
}
_FROM_CAFFE = {
    "convert_caffemodel_to_npz": classmethod(absent_function("convert_caffemodel_to_npz", "Caffe"))
}
_MEMBERS: dict[str, dict[str, Any]] = {
    "DeviceResident": {**_CONVERSIONS, "from_chx": lambda self: self},
    "FunctionNode": {
        "chainerx_device": None,
        "forward_chainerx": absent_function("forward_chainerx", "ChainerX"),
    },
    "Link": {"_device_id": property(_device_id, _set_device_id)},
    "UpdateRule": {"update_core_chainerx": absent_function("update_core_chainerx", "ChainerX")},
    "Variable": {
        **_CONVERSIONS,
        "chx_array": property(absent_function("chx_array", "ChainerX")),
        "from_chx": lambda self: None,
    },
    **dict.fromkeys(("GoogLeNet", "ResNet50Layers", "ResNet101Layers"), _FROM_CAFFE),
    **dict.fromkeys(("ResNet152Layers", "ResNetLayers", "VGG16Layers", "VGG19Layers"), _FROM_CAFFE),
}


def add_old_members(module: ModuleType) -> None:
    """Add them to those of the classes that this module has."""
    for class_name in _MEMBERS.keys() & vars(module).keys():
        for name, member in _MEMBERS[class_name].items():
            setattr(vars(module)[class_name], name, member)
