"""Labels that are 1 for yes, 0 for no, and -1 to be ignored."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array, array_module, force_array
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.checks import check_ids
from chainer_lite.kernels.formulas import Term, formula, m
from chainer_lite.kernels.recording import kernel


@formula
def _sign(t: Term) -> Term:
    is_label = (t >= -1) & (t <= 1)
    return m.where(is_label, m.where(t < 0, 0, 2 * t - 1), float("nan"))


@kernel
def label_signs(t: Array, dtype: DType) -> tuple[Array, Array]:
    """Return 1 for yes, -1 for no and 0 if ignored, and how many are not ignored, or at least 1.

    On a GPU a bad label gives NaN.
    """
    check_ids("sigmoid_cross_entropy", "label", t, 2, -1)
    xp = array_module(t)
    (signs,) = _sign.evaluate((t.astype(dtype),))
    return signs, force_array(xp.maximum(xp.count_nonzero(signs), 1), dtype)
