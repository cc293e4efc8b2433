"""Each call of the table under vmap against a loop, and under jvp against reverse mode."""

import re

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, jvp, vjp, vmap
from tests.helpers import host
from tests.numpy_dispatch.calls import DIFFERENTIABLE, WITHOUT_GRADIENT
from tests.numpy_dispatch.test_like_numpy import evaluate, inputs_of, parts

SIZE = 3  # also a length of most inputs, so that a mix-up of axes shows as wrong numbers

# They ask about memory or for a Python number.
REFUSED = {"np.shares_memory(a, a.T)", "np.may_share_memory(a, b)", "int(s)"}


# With one of their inputs plain, NumPy finds no Variable, or no gradient is left.
NEED_VARIABLES = re.compile(r"full_like|where\(a, b, plain|\[[su]\]|\[s, 1|^a\.dot")


def batches_of(call, xp):
    random = np.random.default_rng(1)
    return {
        name: xp.asarray(
            x * random.uniform(0.6, 1, (SIZE, *((1,) if name == "knots" else x.shape)))
        )
        for name, x in inputs_of(call).items()
    }


def mapped_and_looped(call, xp, batches, shared=()):
    def f(inputs):
        return parts(evaluate(call, inputs, xp))

    axes = {name: None if name in shared else 0 for name in batches}
    given = {name: x[0] if name in shared else x for name, x in batches.items()}
    rows = [
        f({name: x[0 if name in shared else i] for name, x in batches.items()}) for i in range(SIZE)
    ]
    return vmap(f, (axes,))(given), list(zip(*rows, strict=True))


def assert_stacked(actual, columns):
    for y, column in zip(actual, columns, strict=True):
        expected = np.stack([host(one) for one in column])
        np.testing.assert_allclose(host(y), expected, 1e-11, 1e-13, equal_nan=False, strict=True)


@pytest.mark.parametrize("call", DIFFERENTIABLE + WITHOUT_GRADIENT)
def test_vmap_over_arrays(call):
    if call == "int(s)":
        with pytest.raises(TypeError, match="vmap"):
            mapped_and_looped(call, np, batches_of(call, np))
    else:
        assert_stacked(*mapped_and_looped(call, np, batches_of(call, np)))


@pytest.mark.parametrize("call", WITHOUT_GRADIENT)
def test_vmap_over_variables_without_a_gradient(call, xp, host_gpu):
    if host_gpu and "matrix_rank" in call:
        pytest.skip("CuPy calls cuSOLVER's SVD here, which is not emulated")
    variables = {name: Variable(x) for name, x in batches_of(call, xp).items()}
    if call in REFUSED:
        with pytest.raises(TypeError, match="vmap"):
            mapped_and_looped(call, xp, variables)
    else:
        actual, columns = mapped_and_looped(call, xp, variables)
        assert_stacked(actual, columns)
        assert not any(getattr(y, "requires_grad", False) for y in actual)


def real_score(total):
    return total.real + 2 * total.imag if np.iscomplexobj(total) else total


def mixes(calls):
    """All inputs as batched Variables, and then each in turn as a shared one or a plain array."""
    for call in calls:
        yield pytest.param(call, None, None, id=call)
        for name in inputs_of(call) if len(inputs_of(call)) > 1 else ():
            for role in ["shared"] + ["plain"] * (not NEED_VARIABLES.search(call)):
                yield pytest.param(call, name, role, id=f"{call}-{name} {role}")


@pytest.mark.parametrize(("call", "name", "role"), list(mixes(DIFFERENTIABLE)))
def test_vmap_over_variables_with_gradients(call, name, role, xp):
    if xp is not np and role == "plain" and "initial=" in call:
        pytest.skip("CuPy's own reductions take no `initial`")
    batches = batches_of(call, xp)
    variables = {key: Variable(x) for key, x in batches.items() if (key, role) != (name, "plain")}
    actual, columns = mapped_and_looped(call, xp, batches | variables, [name] * (role == "shared"))
    assert_stacked(actual, columns)
    random, totals = np.random.default_rng(2), [0, 0]
    for y, column in zip(actual, columns, strict=True):
        weights = xp.asarray(random.uniform(0.5, 1.5, y.shape))
        totals[0] = totals[0] + (y * y * weights).sum()
        totals[1] = totals[1] + sum((one * one * weights[i]).sum() for i, one in enumerate(column))
    gradients = [
        chainer_lite.grad([real_score(total)], list(variables.values())) for total in totals
    ]
    for pair in zip(*gradients, strict=True):
        got, expected = (0 if g is None else host(g) for g in pair)
        np.testing.assert_allclose(got, expected, 1e-9, 1e-11, equal_nan=False)


@pytest.mark.parametrize("call", DIFFERENTIABLE)
def test_jvp_is_the_transpose_of_vjp(call, xp):
    def f(inputs):
        return parts(evaluate(call, inputs, xp))

    def like(x):
        values = random.uniform(0.5, 1.5, x.shape)
        if x.dtype.kind == "c":
            values = values + 1j * random.uniform(0.5, 1.5, x.shape)
        return xp.asarray(values)

    random = np.random.default_rng(3)
    inputs = {name: xp.asarray(x) for name, x in inputs_of(call).items()}
    directions = {name: like(x) for name, x in inputs.items()}
    ys, tangents = jvp(f, (inputs,), (directions,))
    expected, pull_back = vjp(f, inputs)
    for y, reference in zip(ys, expected, strict=True):
        np.testing.assert_array_equal(host(y), host(reference), strict=True)
    cotangents = list(map(like, ys))
    (gradients,) = pull_back(cotangents)
    forward = sum(float((t * gy).sum().real) for t, gy in zip(tangents, cotangents, strict=True))
    reverse = sum(float((gradients[name] * t).sum()) for name, t in directions.items())
    assert forward == pytest.approx(reverse, rel=1e-9, abs=1e-11)
