"""Each call of the table, against NumPy itself and against finite differences."""

import re

import numpy as np
import pytest
from scipy import special

import chainer_lite
from chainer_lite import Variable
from tests.array_kinds import ARRAY_KINDS, with_first_masked
from tests.helpers import host
from tests.numpy_dispatch.calls import CONSTANTS, DIFFERENTIABLE, INPUTS, WITHOUT_GRADIENT
from tests.tape import recording

NEED_THE_CPU = ["np.roots(np.add(p[0], [1, 9, 2]))", "np.lexsort((u, v))", "np.spacing(a) > 0"]


def inputs_of(call, dtype=np.float64):
    names = compile(call, "call", "eval").co_names
    return {name: INPUTS[name].astype(dtype) for name in names if name in INPUTS}


def variables_of(call, xp, dtype=np.float64):
    return {name: Variable(xp.asarray(x)) for name, x in inputs_of(call, dtype).items()}


def evaluate(call, inputs, xp=np):
    if xp is not np and call in NEED_THE_CPU:
        pytest.skip("it raises on a GPU")
    constants = {name: xp.asarray(x) for name, x in CONSTANTS.items()}
    return eval(call, {"np": np, "special": special, **constants, **inputs})


def parts(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def score(call, inputs, xp=np):
    """A number that depends on every element of the result, and not linearly."""
    total = 0
    for y in parts(evaluate(call, inputs, xp)):
        weights = xp.asarray(np.random.default_rng(y.size).uniform(0.5, 1.5, y.shape))
        if y.dtype.kind == "c":  # with a term that tells the result from its conjugate
            total = total + (y.imag * (y.imag + y.real + 2) * weights).sum()
            y = y.real
        total = total + (y * (y + 3) * weights).sum()
    return total


def nudged(inputs, directions, step):
    return {name: np.asarray(x + step * directions[name]) for name, x in inputs.items()}


@pytest.mark.parametrize("call", DIFFERENTIABLE)
def test_value_shape_and_dtype(call, xp):
    actual, expected = evaluate(call, variables_of(call, xp), xp), evaluate(call, inputs_of(call))
    if isinstance(expected, list | tuple):
        assert type(actual).__name__ == type(expected).__name__
    for y, reference in zip(parts(actual), parts(expected), strict=True):
        assert isinstance(y, Variable)
        assert y.xp is xp
        np.testing.assert_allclose(host(y), reference, 1e-11, 1e-13, equal_nan=False, strict=True)


@pytest.mark.parametrize("call", DIFFERENTIABLE)
def test_float32_stays_float32(call):
    actual = evaluate(call, variables_of(call, np, np.float32))
    expected = evaluate(call, inputs_of(call))
    for y, reference in zip(parts(actual), parts(expected), strict=True):
        is_wide = re.search("float64|complex128|float_power", call)
        assert np.iscomplexobj(y.array) == np.iscomplexobj(reference)
        assert y.array.real.dtype == (np.float64 if is_wide else np.float32)
        np.testing.assert_allclose(y.array, reference, 1e-4, 1e-5, equal_nan=False)


def gradients(call, variables, xp, **options):
    results = chainer_lite.grad([score(call, variables, xp)], list(variables.values()), **options)
    pairs = zip(variables.items(), results, strict=True)
    return {name: x * 0 if g is None else g for (name, x), g in pairs}


def directions_for(inputs):
    return {name: np.random.uniform(0.5, 1.5, x.shape) for name, x in inputs.items()}


@pytest.mark.parametrize("call", DIFFERENTIABLE)
def test_gradient_matches_differences_of_numpy(call, xp):
    inputs = inputs_of(call)
    actual = gradients(call, variables_of(call, xp), xp)
    for name, x in inputs.items():
        for index in np.ndindex(x.shape):
            unit = {other: np.zeros(y.shape) for other, y in inputs.items()}
            unit[name][index] = 1
            high, low = (score(call, nudged(inputs, unit, step)) for step in (1e-6, -1e-6))
            rounding = 1e-8 * (1 + abs(high))
            expected = pytest.approx((high - low) / 2e-6, rel=1e-6, abs=rounding)
            assert host(actual[name])[index] == expected


@pytest.mark.parametrize("call", DIFFERENTIABLE)
def test_second_derivative_matches_differences_of_the_first(call):
    inputs, variables = inputs_of(call), variables_of(call, np)
    directions = directions_for(inputs)
    first = gradients(call, variables, np, enable_double_backprop=True)
    slope = sum((first[name] * directions[name]).sum() for name in inputs)
    second = chainer_lite.grad([slope], list(variables.values()))
    high, low = (
        gradients(call, {k: Variable(x) for k, x in nudged(inputs, directions, step).items()}, np)
        for step in (1e-6, -1e-6)
    )
    for name, actual in zip(inputs, second, strict=True):
        expected = (high[name].array - low[name].array) / 2e-6
        rounding = 1e-8 * (1 + max(abs(g.array).max() for g in high.values()))
        np.testing.assert_allclose(0 if actual is None else actual.array, expected, 1e-5, rounding)


@pytest.mark.parametrize("call", DIFFERENTIABLE)
def test_a_recording_follows_new_inputs(call):
    inputs = inputs_of(call)
    others = {name: np.asarray(x if name == "knots" else x * 0.6) for name, x in inputs.items()}
    with recording(list(inputs.values())) as tape:
        ys = parts(evaluate(call, {name: Variable(x) for name, x in inputs.items()}))
    replayed = tape.replay(list(others.values()), [y.array for y in ys])
    for y, reference in zip(replayed, parts(evaluate(call, others)), strict=True):
        np.testing.assert_allclose(y, reference, 1e-11, 1e-13, equal_nan=False)


@pytest.mark.parametrize("call", WITHOUT_GRADIENT)
def test_results_without_a_gradient_are_plain(call, xp, host_gpu):
    if host_gpu and "matrix_rank" in call:
        pytest.skip("CuPy calls cuSOLVER's SVD here, which is not emulated")
    arrays = {name: xp.asarray(x) for name, x in inputs_of(call).items()}
    actual = evaluate(call, {name: Variable(x) for name, x in arrays.items()}, xp)
    expected = evaluate(call, inputs_of(call))
    for y, reference in zip(parts(actual), parts(expected), strict=True):
        assert not isinstance(y, Variable)
        np.testing.assert_array_equal(host(y), reference, strict=True)


def with_one_plain(call, name, change):
    """The call with one array as it is, beside Variables. None if that leaves no Variable."""
    others = {key: x for key, x in variables_of(call, np).items() if key != name}
    is_operand = re.search(rf"(?<![\w.])(?<!j \* ){name}(?=[,)\]])", call)
    if others and is_operand and len(re.findall(rf"\b{name}\b", call)) == 1:
        result = evaluate(call, {**others, name: change({**INPUTS, **CONSTANTS}[name].copy())})
        return [chainer_lite.as_array(y) for y in parts(result)]
    return None


# With one of these calls' arrays plain, NumPy finds no Variable, or `np.matrix` has its own way.
NOT_DISPATCHED = re.compile(r"\[[su]\]|\[s, 1|full_like|dx=s|abs\(plain\) \*\*")


@pytest.mark.parametrize(
    "call", [call for call in DIFFERENTIABLE + WITHOUT_GRADIENT if not NOT_DISPATCHED.search(call)]
)
def test_other_kinds_of_array_are_plain_or_refused(call):
    for name in {*INPUTS, *CONSTANTS}.intersection(compile(call, "call", "eval").co_names):
        if (expected := with_one_plain(call, name, np.asarray)) is None:
            continue
        for change in ARRAY_KINDS.values():
            for got, want in zip(with_one_plain(call, name, change), expected, strict=True):
                assert type(got) is type(want)
                np.testing.assert_array_equal(got, want, strict=True)
        with pytest.raises(TypeError, match="masked elements"):
            with_one_plain(call, name, with_first_masked)


@pytest.mark.gpu
@pytest.mark.parametrize("call", NEED_THE_CPU)
def test_what_cupy_lacks_raises(call):
    with pytest.raises(
        (NotImplementedError, TypeError, AttributeError), match=r"GPU|spacing|tuple"
    ):
        eval(call, {"np": np, **variables_of(call, chainer_lite.cuda.cupy)})


@pytest.mark.gpu
def test_a_traced_gpu_array_passes_for_one_and_is_an_operand_of_one():
    cupy = chainer_lite.cuda.cupy
    plain = cupy.arange(3.0)

    def f(x):
        assert isinstance(x, cupy.ndarray)
        return (plain * x).sum() + plain @ x

    _, gradient = chainer_lite.value_and_grad(f)(cupy.ones(3))
    np.testing.assert_array_equal(host(gradient), [0, 2, 4])
