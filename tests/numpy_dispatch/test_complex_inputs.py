"""Each call of the table with complex inputs: it is right, or it says that it takes none."""

import re

import numpy as np
import pytest

from chainer_lite import Variable, jvp, vjp
from chainer_lite.autograd.errors import InvalidType
from tests.helpers import host
from tests.numpy_dispatch.calls import DIFFERENTIABLE, common, complex_numbers
from tests.numpy_dispatch.test_like_numpy import evaluate, inputs_of, parts

# The other calls of `common` and `complex_numbers` must work.
DEPENDS_ON_PHASES = re.compile(r"eigh\(M.*\)\.eigenvectors \*\* 2|svd\(.*\)\.Vh \*\* 2")
MAY_BE_REFUSED = re.compile(
    r"max|min|ptp|clip|quantile|percentile|interp|logaddexp|fabs|cbrt|arctan2|hypot|copysign|floor"
    r"|remainder|fmod|divmod|%|//|special\."
)
STEP = 1e-6


def complex_like(inputs, seed):
    random = np.random.default_rng(seed)
    return {
        name: np.asarray(x + 1j * random.uniform(0.2, 1, x.shape) * random.choice([-1, 1], x.shape))
        for name, x in inputs.items()
    }


def numpy_takes(call, inputs):
    if (
        "linalg.cond" in call and np.lib.NumpyVersion(np.__version__) < "2.1.0"
    ):  # it gives a complex dtype
        return False
    try:
        evaluate(call, inputs)
    except (TypeError, ValueError, np.exceptions.ComplexWarning):
        return False
    return True


def with_complex_inputs(calls):
    """All inputs complex, and then each in turn beside real ones."""
    for call in calls:
        names = list(inputs_of(call))
        for chosen in [names] + [[name] for name in names] * (len(names) > 1):
            yield pytest.param(call, chosen, id=f"{call}-{','.join(chosen)}")


@pytest.mark.parametrize(("call", "names"), list(with_complex_inputs(DIFFERENTIABLE)))
def test_it_is_right_or_refused(call, names, xp):
    def f(inputs):
        return parts(evaluate(call, inputs, xp))

    def send(arrays):
        return {name: xp.asarray(x) for name, x in arrays.items()}

    inputs = inputs_of(call)
    inputs |= complex_like({name: inputs[name] for name in names}, 0)
    if not numpy_takes(call, inputs):
        return
    try:
        ys = f({name: Variable(x) for name, x in send(inputs).items()})
    except (TypeError, InvalidType) as error:
        must_work = call in complex_numbers.DIFFERENTIABLE + common.DIFFERENTIABLE
        if "complex" not in str(error) or (must_work and not MAY_BE_REFUSED.search(call)):
            raise
        return
    for y, reference in zip(ys, parts(evaluate(call, inputs)), strict=True):
        np.testing.assert_allclose(host(y), reference, 1e-11, 1e-12, equal_nan=False, strict=True)

    ones = {name: np.ones(x.shape) for name, x in inputs.items()}
    directions = ones | complex_like({name: ones[name] for name in names}, 1)
    if DEPENDS_ON_PHASES.search(call):
        if xp is not np:  # a GPU does not wait to raise
            assert np.isnan(host(jvp(f, (send(inputs),), (send(directions),))[1][0])).all()
            return
        with pytest.raises(np.linalg.LinAlgError, match="phases"):
            jvp(f, (send(inputs),), (send(directions),))
        return
    tangents = jvp(f, (send(inputs),), (send(directions),))[1]
    high, low = (
        parts(evaluate(call, {k: np.asarray(x + step * directions[k]) for k, x in inputs.items()}))
        for step in (STEP, -STEP)
    )
    for t, above, below in zip(tangents, high, low, strict=True):
        rounding = 1e-8 * (1 + np.abs(above).max(initial=0))
        np.testing.assert_allclose(host(t), (above - below) / (2 * STEP), 1e-6, rounding)

    cotangents = [xp.conj(t) + 1 for t in tangents]
    (gradients,) = vjp(f, send(inputs))[1](cotangents)
    forward = sum(host(t * g).sum().real for t, g in zip(tangents, cotangents, strict=True))
    reverse = sum((host(gradients[name]) * t).sum().real for name, t in directions.items())
    assert forward == pytest.approx(reverse, rel=1e-9, abs=1e-11)
