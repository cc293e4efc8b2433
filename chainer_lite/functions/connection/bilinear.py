"""The bilinear layer of neural tensor networks (Socher et al. 2013)."""

from __future__ import annotations

from chainer_lite.autograd.checks import check_ndim, check_same_dtype, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.products import matmul
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.linalg.contraction import contract
from chainer_lite.functions.operands import as_rows


def _triple_product(e1: Variable, e2: Variable, W: Variable) -> Variable:
    """The longest axis of W stays out of the first product, whatever the size of the batch."""
    factors = {"ij": e1, "ik": e2, "jkl": W}
    orders = ("ij", "jkl", "ikl", "ik"), ("ik", "jkl", "ijl", "ij"), ("ij", "ik", "ijk", "jkl")
    a, b, both, last = orders[W.shape.index(max(W.shape))]
    first = contract((factors[a], factors[b]), (tuple(a), tuple(b)), tuple(both))
    return contract((first, factors[last]), (tuple(both), tuple(last)), ("i", "l"))


def bilinear(
    e1: Operand,
    e2: Operand,
    W: Operand,
    V1: Operand | None = None,
    V2: Operand | None = None,
    b: Operand | None = None,
) -> Variable:
    """`einsum('ij,ik,jkl->il', e1, e2, W) + e1 @ V1 + e2 @ V2 + b`, with each example flattened.

    Give all of V1, V2 and b, or none.
    """
    op = "bilinear"
    e1, e2, W = as_rows(op, "e1", e1), as_rows(op, "e2", e2), float_input(op, "W", W)
    check_ndim(op, "W", W, 3, "(left, right, outputs)")
    left, right, outputs = W.shape
    if (e1.shape, e2.shape) != ((len(e1), left), (len(e1), right)):
        raise InvalidType(
            f"{op}: e1 and e2 must have one batch size, and {left} and {right} features per "
            f"example (flattened e1: {e1.shape}, e2: {e2.shape}, W: {W.shape})."
        )
    given = {"V1": V1, "V2": V2, "b": b}
    linear = {name: float_input(op, name, v) for name, v in given.items() if v is not None}
    if 0 < len(linear) < 3:
        raise InvalidType(f"{op}: give all of V1, V2 and b or none, not just {', '.join(linear)}.")
    shapes = {"V1": (left, outputs), "V2": (right, outputs), "b": (outputs,)}
    for name, parameter in linear.items():
        if parameter.shape != shapes[name]:
            raise InvalidType(
                f"{op}: {name} must have shape {shapes[name]} "
                f"(W: {W.shape}, {name}: {parameter.shape})."
            )
    check_same_dtype(op, e1=e1, e2=e2, W=W, **linear)

    dtype = e1.dtype
    e1, e2, W, *rest = (cast(x, working_dtype(dtype)) for x in (e1, e2, W, *linear.values()))
    y = _triple_product(e1, e2, W)
    if rest:
        V1, V2, b = rest
        y = y + matmul(e1, V1) + matmul(e2, V2) + b
    return cast(y, dtype)
