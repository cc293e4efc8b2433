"""Each row of the sample tables with complex inputs. Only the listed functions may take them."""

import re

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from chainer_lite.autograd.errors import InvalidType
from tests.ops.table import as_tuple
from tests.ops.test_samples import SAMPLES, for_each

_NAMES = """absolute add arccos arcsin arctan arctanh argmax argmin as_strided average
    batch_matmul
    broadcast broadcast_to concat copy cos cosh cumprod cumsum depth2space diagonal dstack einsum
    exp expand_dims expm1 flatten flip fliplr flipud forget get_item hstack identity log log10 log1p
    log2 matmul mean moveaxis operator operator.add operator.mul operator.neg operator.pow
    operator.sub operator.truediv pad pad_sequence permutate prod repeat reshape roll rollaxis rsqrt
    scatter_add select_item separate sin sinh sort space2depth split_axis sqrt square squeeze stack
    sum sum_to swapaxes take_along_axis tan tanh tensordot tile transpose transpose_sequence tril
    triu vstack where
    batch_det batch_inv det eigh inv norm qr slogdet solve std svd var"""
TAKE_COMPLEX = set(_NAMES.split())
# These rows cast their inputs to a real dtype, which warns as it does in NumPy.
CASTING = ("cast", "gumbel_softmax")
# A column that completes a complex basis has an arbitrary phase, so its derivative is refused.
WITH_A_FREE_PHASE = ("qr-complete",)
STEP = 1e-6


def outputs(sample, arrays):
    return as_tuple(sample.call(F, *variables(sample, arrays)))


def variables(sample, arrays):
    return [Variable(x, requires_grad=sample.has_gradient(i, x.real)) for i, x in enumerate(arrays)]


def is_unused(sample, arrays, chosen):
    """Some rows of distributions have points that none of their members takes."""
    spoiled = [np.full_like(x, np.nan) if i in chosen else x for i, x in enumerate(arrays)]
    pairs = zip(outputs(sample, arrays), outputs(sample, spoiled), strict=True)
    return all(np.array_equal(y.array, other.array, equal_nan=True) for y, other in pairs)


def check_gradient(sample, arrays, random):
    """Compare with differences along one direction, for a real sum over the outputs."""

    def like(x):
        values = random.uniform(0.5, 1, x.shape)
        return np.asarray(
            values + 1j * random.uniform(0.5, 1, x.shape) if x.dtype.kind == "c" else values
        )

    xs = variables(sample, arrays)
    ys = as_tuple(sample.call(F, *xs))
    kept = [
        i for i, y in enumerate(ys) if y.dtype.kind in "fc" and y.dtype.type(0).real.itemsize == 8
    ]
    weights = [like(ys[i]) for i in kept]
    moving = [i for i, x in enumerate(xs) if x.requires_grad]
    directions = {i: like(arrays[i]) for i in moving}
    gxs = chainer_lite.grad([ys[i] for i in kept], [xs[i] for i in moving], weights)
    slope = sum(
        (g.array * directions[i]).sum().real
        for i, g in zip(moving, gxs, strict=True)
        if g is not None
    )

    def score(step):
        nudged = [
            np.asarray(x + step * directions[i]) if i in moving else x for i, x in enumerate(arrays)
        ]
        ys = outputs(sample, nudged)
        return sum((ys[i].array * w).sum().real for i, w in zip(kept, weights, strict=True))

    np.testing.assert_allclose(slope, (score(STEP) - score(-STEP)) / (2 * STEP), 1e-5, 1e-6)


@for_each([sample for sample in SAMPLES if sample.name not in CASTING])
def test_it_is_right_or_refused(sample):
    random, reals = np.random.default_rng(0), sample.arrays("float64")
    floats = [i for i, x in enumerate(reals) if x.dtype.kind == "f"]
    for chosen in {tuple(floats), *zip(floats)} - {()}:
        arrays = [
            np.asarray(x + 1j * random.uniform(0.2, 1, x.shape)) if i in chosen else x
            for i, x in enumerate(reals)
        ]
        try:
            ys = outputs(sample, arrays)
        except (TypeError, InvalidType) as error:
            if not re.search("complex|must both be float", str(error)):
                raise
            continue
        if sample.name not in TAKE_COMPLEX and is_unused(sample, reals, chosen):
            continue
        if sample.id in WITH_A_FREE_PHASE:
            with pytest.raises(np.linalg.LinAlgError, match="complete the basis"):
                check_gradient(sample, arrays, random)
        elif sample.name in ("eigh", "svd") and any(y.dtype.kind == "c" and y.size for y in ys):
            with pytest.raises(np.linalg.LinAlgError, match=r"phases|complete the basis"):
                check_gradient(sample, arrays, random)
        elif sample.differentiable:
            check_gradient(sample, arrays, random)
        assert sample.name in TAKE_COMPLEX
