"""How Variables look as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from chainer_lite.backends.arrays import Array, to_host

if TYPE_CHECKING:
    from chainer_lite.autograd.variable import Variable


def format_values(name: str | None, array: Array | None, separator: str) -> str:
    return format_array(f"variable {name}(" if name else "variable(", array, separator)


def format_array(prefix: str, array: Array | None, separator: str) -> str:
    if array is None:
        return f"{prefix}None)"
    if array.size == 0 and array.ndim > 1:
        return f"{prefix}[], shape={array.shape})"
    return f"{prefix}{np.array2string(to_host(array), separator=separator, prefix=prefix)})"


def _statistics(array: Array | None) -> str | None:
    if array is None or array.size == 0:
        return None
    values = to_host(array).astype(np.complex128 if array.dtype.kind == "c" else np.float64)
    with np.errstate(all="ignore"):
        return f"mean={values.mean():.8f}, std={values.std():.8f}"


def describe(variable: Variable) -> str:
    facts = {
        "device": variable.device,
        "backend": type(variable.array),
        "shape": variable.node.shape,
        "dtype": variable.node.dtype,
        "statistics": _statistics(variable.array),
        "grad": _statistics(variable.grad),
    }
    return "\n".join([variable.summary(), *(f"- {key}: {value}" for key, value in facts.items())])
