"""`scipy.stats`, in which the common distributions' probabilities have derivatives."""

import typing as _typing

from chainer_lite.numpy._modules import mirror as _mirror
from chainer_lite.scipy.stats.wrappers import wrapped as _wrapped

_get_attribute, __dir__ = _mirror(globals())


def __getattr__(name: str) -> _typing.Any:
    value = globals()[name] = _wrapped(name, _get_attribute(name))
    return value
