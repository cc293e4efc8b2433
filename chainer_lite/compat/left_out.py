"""The parts of Chainer that are left out. Their names can be imported, and raise when used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

_INSTEAD = {
    "Caffe": "Convert the model to an npz file with Chainer 7.8.1, and load that.",
    "ChainerX": "Use the devices '@numpy' and '@cupy:0'.",
    "DALI": "Use a MultiprocessIterator.",
    "iDeep": "The extra `fast` has compiled CPU kernels, which need no conversion.",
    "Theano": "Write the op as a FunctionNode.",
}


def absent_function(name: str, library: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            f"{name} needs {library}, which chainer_lite does not support. {_INSTEAD[library]}"
        )

    refuse.__name__ = name
    return refuse


def absent_class(name: str, library: str) -> type:
    return type(name, (), {"__init__": absent_function(name, library)})


CaffeFunction = absent_class("CaffeFunction", "Caffe")
ChainerxDevice = absent_class("ChainerxDevice", "ChainerX")
DaliIterator = absent_class("DaliIterator", "DALI")
Intel64Device = absent_class("Intel64Device", "iDeep")
TheanoFunction = absent_class("TheanoFunction", "Theano")
mdarray = absent_class("mdarray", "iDeep")

_get_num = absent_function("_get_num", "Caffe")
export = absent_function("export", "Caffe")
to_chx = absent_function("to_chx", "ChainerX")


def _layer(typ: str, oldname: str | None) -> Callable[[Any], Any]:
    """Subclasses of CaffeFunction decorate methods with this while they are being imported."""
    return lambda method: method


def from_chx(array: Any) -> Any:
    """Return the array unchanged, since no array is ChainerX's."""
    return array


def is_ideep_available() -> bool:
    return False


def should_use_ideep(level: str) -> bool:
    return False
