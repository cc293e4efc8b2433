"""Each row of the table, against SciPy itself and against finite differences of SciPy's values."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy

import chainer_lite
from chainer_lite import Variable, grad, hvp, jvp, value_and_grad, vjp, vmap
from chainer_lite.autograd import numpy_dispatch
from tests.helpers import host
from tests.numpy_dispatch import calls, test_like_numpy
from tests.scipy_rules.calls import ROWS

every_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.call)


def score_of(row, is_ours=True, xp=np):
    """A real number that depends on every element of the results, and not linearly."""
    f = row.function(is_ours, xp)

    def score(inputs):
        total = 0.0
        for y in f(inputs):
            weights = np.random.default_rng(np.size(y)).uniform(0.5, 1.5, np.shape(y))
            weights = weights * (1 + 0.5j) if np.iscomplexobj(y) else weights
            total = total + np.sum(y * (y + 3) * xp.asarray(weights)).real
        return total

    return score


def direction_for(inputs, seed=0):
    random = np.random.default_rng(seed)
    return {name: np.asarray(random.uniform(-1, 1, x.shape)) for name, x in inputs.items()}


def slope(f, inputs, direction, accuracy):
    """By differences of the fourth order."""
    step = max(accuracy, 1e-16) ** 0.25

    def at(n):
        return f({name: np.asarray(x + n * step * direction[name]) for name, x in inputs.items()})

    return float(8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def dot(a, b):
    return sum(np.sum(host(a[name]) * b[name]) for name in a)


def assert_all_close(actual, expected, tolerance, strict=True):
    for y, reference in zip(actual, expected, strict=True):
        np.testing.assert_allclose(
            host(y), np.asarray(reference), tolerance, tolerance, equal_nan=False, strict=strict
        )


@every_row
def test_values(row):
    inputs = row.arrays()
    expected = row.function(is_ours=False)(inputs)
    assert_all_close(row.function()(inputs), expected, 0)
    assert_all_close(vjp(row.function(), inputs)[0], expected, max(row.accuracy, 1e-12))
    variables = {name: Variable(x) for name, x in inputs.items()}
    assert_all_close(row.function()(variables), expected, max(row.accuracy, 1e-12))


@every_row
def test_float32_gives_scipys_dtypes(row):
    if "spherical_in" in row.call and np.lib.NumpyVersion(scipy.__version__) < "1.14.0":
        pytest.skip("SciPy 1.13 has no float32 loop for it")
    inputs = row.arrays(np.float32)
    expected = row.function(is_ours=False)(inputs)
    assert_all_close(vjp(row.function(), inputs)[0], expected, 1e-3)
    assert {x.dtype.name for x in grad(score_of(row))(inputs).values()} == {"float32"}


@every_row
def test_first_and_second_derivatives_match_differences(row):
    inputs, tolerance = row.arrays(), max(row.accuracy**0.6, 1e-7)
    value, gradient = value_and_grad(score_of(row))(inputs)
    close = {"rel": tolerance, "abs": tolerance * (1 + abs(float(value)))}
    u, v = direction_for(inputs, 1), direction_for(inputs, 2)
    for name in inputs:
        own = {other: x * (other == name) for other, x in u.items()}
        expected = slope(score_of(row, is_ours=False), inputs, own, row.accuracy)
        assert dot(gradient, own) == pytest.approx(expected, **close), name
    assert jvp(score_of(row), (inputs,), (u,))[1] == pytest.approx(dot(gradient, u), **close)

    expected = slope(lambda x: dot(grad(score_of(row))(x), v), inputs, u, row.accuracy)
    assert dot(hvp(score_of(row), (inputs,), (u,)), v) == pytest.approx(expected, **close)
    assert dot(jvp(grad(score_of(row)), (inputs,), (u,))[1], v) == pytest.approx(expected, **close)


def examples_of(row, count):
    return [
        {name: np.asarray(x * (1 - at / 50)) for name, x in row.arrays().items()}
        for at in range(count)
    ]


@every_row
def test_vmap_matches_a_loop(row):
    examples = examples_of(row, 2)
    stacked = {name: np.stack([x[name] for x in examples]) for name in examples[0]}
    if not row.maps:
        with pytest.raises(TypeError, match="vmap"):
            vmap(row.function())(stacked)
        return
    tolerance = max(row.accuracy**0.6, 1e-10)
    values = [row.function(is_ours=False)(x) for x in examples]
    assert_all_close(
        vmap(row.function())(stacked), map(np.stack, zip(*values, strict=True)), tolerance
    )
    gradients = vmap(grad(score_of(row)))(stacked)
    for at, x in enumerate(examples):
        expected = grad(score_of(row))(x)
        assert_all_close([g[at] for g in gradients.values()], expected.values(), tolerance)


@every_row
def test_a_compiled_gradient_follows_new_inputs(row):
    f = row.function()

    def loss(inputs):
        return sum([np.sum(y * y).real for y in f(inputs)])

    compiled = chainer_lite.compile(grad(loss), strict=row.replays)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "compile: ")
        for x in examples_of(row, 4):
            actual = compiled(x)
    assert_all_close(actual.values(), grad(loss)(x).values(), 1e-10)


@pytest.mark.gpu
@every_row
def test_on_a_gpu_it_is_right_or_raises(row):
    xp, inputs = chainer_lite.cuda.cupy, row.arrays()
    try:
        value, gradient = value_and_grad(score_of(row, xp=xp))(
            {name: xp.asarray(x) for name, x in inputs.items()}
        )
    except NotImplementedError as error:
        refusal = str(error)
    else:
        expected, expected_gradient = value_and_grad(score_of(row))(inputs)
        tolerance = max(row.accuracy**0.6, 1e-9)
        assert_all_close(
            [value, *gradient.values()], [expected, *expected_gradient.values()], tolerance
        )
        return
    assert "GPU" in refusal


def test_the_tables_reach_every_registered_function(monkeypatch):
    reached, look_up = set(), numpy_dispatch._look_up

    def note(function):
        reached.add(numpy_dispatch.name_of(function))
        return look_up(function)

    monkeypatch.setattr(numpy_dispatch, "_look_up", note)
    for row in ROWS:
        vjp(row.function(), row.arrays())
    for call in calls.DIFFERENTIABLE + calls.WITHOUT_GRADIENT:
        test_like_numpy.evaluate(call, test_like_numpy.variables_of(call, np))
    registered = [*numpy_dispatch._adapters, *numpy_dispatch._without_gradient]
    names = {x if isinstance(x, str) else numpy_dispatch.name_of(x) for x in registered}
    assert sorted(names - reached) == []


def test_the_manual_lists_every_function_that_has_a_rule():
    for row in ROWS:
        row.function()(row.arrays())  # which loads its module
    pages = [(Path(__file__).parents[2] / f"docs/{x}.md").read_text() for x in ("numpy", "scipy")]
    listed = set(re.findall(r"\w+", " ".join(re.findall(r"`[\w.]+`", "".join(pages)))))
    names = {x if isinstance(x, str) else x.__name__ for x in numpy_dispatch._adapters}
    assert {name.rpartition(".")[2] for name in names} - listed == set()
