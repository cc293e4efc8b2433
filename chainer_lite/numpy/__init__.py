"""NumPy, in which new arrays and lists can hold traced values: `import chainer_lite.numpy as np`.

Inside a transform, `zeros`, `array` and every other function give traced arrays, into which traced
values can be written. On plain arrays outside a transform, each calls NumPy's own.
"""

import typing as _typing

from chainer_lite.numpy._modules import mirror as _mirror

if _typing.TYPE_CHECKING:
    from numpy import *  # noqa: F403
else:
    from chainer_lite.numpy._creation import (
        arange,
        array,
        asanyarray,
        asarray,
        ascontiguousarray,
        asfortranarray,
        c_,
        empty,
        empty_like,
        fromiter,
        full,
        mgrid,
        ogrid,
        ones,
        ones_like,
        r_,
        zeros,
        zeros_like,
    )
    from chainer_lite.numpy._looping import apply_along_axis, piecewise, vectorize

    __getattr__, __dir__ = _mirror(globals())
