"""Each call of the table inside a transform, against NumPy on plain arrays."""

import re

import numpy as np
import pytest
from scipy import special

import chainer_lite.numpy as cnp
from chainer_lite import Variable, grad, jvp, vjp
from chainer_lite.autograd.traced import layouts
from chainer_lite.autograd.traced.array import TracedArray
from tests.numpy_dispatch.calls import CONSTANTS, DIFFERENTIABLE, INPUTS, WITHOUT_GRADIENT
from tests.numpy_dispatch.calls.inputs import lines
from tests.numpy_dispatch.test_like_numpy import inputs_of, nudged, parts

CALLS = DIFFERENTIABLE + WITHOUT_GRADIENT

# Here an array's method or operator, or SciPy, gets the input before `chainer_lite.numpy` can.
NOT_OURS = re.compile(
    r"^special|^a\.dot|plain\)? [-+*/%@<>=!]|a \* \(plain|\+ (gaps|infin|1j \* mask)"
)
# NumPy takes a list's length along its first axis whatever `axis` is, or returns the list.
NEED_ARRAYS = re.compile(r"split\(c, \[|dsplit|diff\(a, 0")


def narrow(x):
    """Float32 with few bits, so that NumPy's sums and products of it lose nothing."""
    return np.asarray(np.round(x * 16) / 16, np.float32)


def results_of(call, inputs, module=np):
    constants = {name: x.copy() for name, x in CONSTANTS.items()}
    return parts(eval(call, {"np": module, "special": special, **constants, **inputs}))


def inside_vjp(inputs, function):
    """What the function returns for the traced inputs."""
    found = []

    def f(traced):
        found.append(function(traced))
        return next(iter(traced.values())).sum()

    vjp(f, inputs)
    return found[0]


def numbers(y):
    y = cnp.array(y)
    return np.array(y.array) if isinstance(y, TracedArray) else np.array(y)


def numpys_results(call, inputs):
    """None where NumPy refuses the inputs or warns of them."""
    try:
        return [np.array(y) for y in results_of(call, inputs)]
    except (TypeError, ValueError, AttributeError, IndexError, ZeroDivisionError, Warning):
        return None


def compare(call, traced, others, scenario, prepare=dict):
    """`prepare` makes the call's inputs, out of traced arrays as out of plain ones."""
    if (expected := numpys_results(call, prepare(traced | others))) is None:
        return
    try:
        actual = inside_vjp(
            traced, lambda xs: list(map(numbers, results_of(call, prepare(xs | others), cnp)))
        )
    except Exception as error:
        if "int" in scenario and "cannot hold" in str(error):  # NumPy would cut off the fractions
            return
        raise AssertionError(f"{scenario}: {error!r}") from error
    for y, reference in zip(actual, expected, strict=True):
        assert (y.dtype, y.shape) == (reference.dtype, reference.shape), scenario
        is_single = y.dtype in (np.float32, np.complex64)
        # NumPy works out the weights of a gradient in the coordinates' precision.
        is_single |= "gradient" in call and np.result_type(traced.get("knots", 0.0)) == np.float32
        tolerances = (2e-4, 2e-5) if is_single else (1e-10, 1e-11)
        assert np.allclose(y, reference, *tolerances, equal_nan=True), (scenario, y, reference)


@pytest.mark.parametrize("call", CALLS)
def test_float32_beside_other_kinds_of_number(call):
    doubles = inputs_of(call)
    singles = {name: narrow(x) for name, x in doubles.items()}
    compare(call, singles, {}, "float32")
    for name, x in doubles.items() if len(doubles) > 1 and not NOT_OURS.search(call) else ():
        one, rest = {name: singles[name]}, {k: y for k, y in doubles.items() if k != name}
        compare(call, one | rest, {}, f"{name} float32, the others float64")
        compare(call, one, rest, f"{name} float32, the others plain float64")
        whole = np.asarray(np.where(x < 0, np.floor(x), np.ceil(x)), np.int64)
        kinds = {
            "float64": x[()],
            "int64": whole,
            "Python's": x.tolist(),
            "int8": whole.astype("b"),
        }
        for kind, value in kinds.items():
            compare(call, {k: singles[k] for k in rest}, {name: value}, f"{name} plain {kind}")


def as_lists(x):
    return [as_lists(row) for row in x] if x.ndim else x[()]


@pytest.mark.parametrize("call", CALLS)
def test_lists_of_traced_numbers_and_constants(call):
    inputs = inputs_of(call)
    for name, x in inputs.items():

        def listed(xs, name=name):
            return xs | {name: as_lists(xs[name])}

        def constant(xs, name=name):
            return xs | {name: cnp.array(xs[name])}

        if not (NOT_OURS.search(call) or NEED_ARRAYS.search(call)):
            compare(call, inputs, {}, f"{name} a list", listed)
        rest = {k: y for k, y in inputs.items() if k != name} or {"unused": np.ones(1)}
        compare(call, rest, {name: x}, f"{name} a constant", constant)


def writes_through(y, inputs):
    """The inputs after a write to a result, or why it cannot be written."""
    try:
        y[...] = 7
    except TypeError:
        return "number"
    except (ValueError, DeprecationWarning):  # NumPy still allows it for `broadcast_arrays`
        return "read-only"
    return {name: numbers(x).tolist() for name, x in inputs.items()}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("call", DIFFERENTIABLE)
def test_numbers_views_and_layouts(call, order):
    if "broadcast_arrays" in call and np.lib.NumpyVersion(np.__version__) < "2.1.0":
        pytest.skip("NumPy 2.0 marks other results as not to be written")

    def fresh():
        return {name: x.copy(order) for name, x in inputs_of(call).items()}

    def look(inputs, at):
        y = results_of(call, inputs)[at]
        layout = y._order if isinstance(y, TracedArray) else layouts.order_of_strides(np.asarray(y))
        long_axes = layout and [axis for axis in layout if y.shape[axis] > 1]
        if long_axes and long_axes != sorted(long_axes):
            return long_axes, writes_through(y, inputs)
        return None if layout is None else [], writes_through(y, inputs)

    if order == "F" and all(x.ndim < 2 for x in fresh().values()):
        return
    for at in range(len(results_of(call, fresh()))):
        expected_layout, expected = look(fresh(), at)
        layout, actual = inside_vjp(fresh(), lambda inputs, at=at: look(inputs, at))
        assert layout in (None, expected_layout)
        assert actual == expected


def check_value_and_slope(call):
    def f(inputs, module=cnp):
        return results_of(call, inputs, module)

    inputs = {name: x for name, x in INPUTS.items() if re.search(rf"\b{name}\b", call)}
    directions = {k: np.random.default_rng(1).uniform(0.5, 1.5, x.shape) for k, x in inputs.items()}
    high, low = (f(nudged(inputs, directions, step), np) for step in (1e-6, -1e-6))
    ys, tangents = jvp(f, (inputs,), (directions,))
    for y, reference, t, above, below in zip(ys, f(inputs, np), tangents, high, low, strict=True):
        np.testing.assert_allclose(y, reference, 1e-10, 1e-12, strict=True)
        if y.dtype.kind in "fc":
            np.testing.assert_allclose(t, (above - below) / 2e-6, 1e-5, 1e-7)
    compare(call, {name: narrow(x) for name, x in inputs.items()}, {}, "float32")


# These are not in the table, since they need traced arrays or give some results that are plain.
ONLY_TRACED = lines("""
    np.apply_along_axis(np.sort, 0, a); np.apply_along_axis(lambda r: r @ u, -1, plain)
    np.apply_along_axis(lambda r, k: np.outer(r, r[:k]), 1, t, k=2)
    np.piecewise(line, [line < -1, line > 0], [np.sin, lambda x: x * s, 3])
    np.piecewise(plain[0], mask, [s, np.exp]); np.piecewise(s, [s < 9], [np.exp])
    np.vectorize(lambda x, y: x * y if x > y else y)(a, u); np.vectorize(lambda x: x * s)(plain)
    np.vectorize(lambda x, p: (p[0] * x, x > 0), excluded=["p"])(u, p=v)
    np.vectorize(lambda x: x if x > 0 else 0, otypes=[float])(line); np.vectorize(np.sin)(s)
    np.vectorize(lambda x, y: x * (x @ y), signature="(n),(n)->(n)")(a, u)
    np.polynomial.polynomial.polyval(a, u); np.polynomial.chebyshev.chebval(plain, w)
    np.polynomial.legendre.legval(u, [1, 2, 3]); np.polynomial.hermite.hermval([s, 1], c)
    np.polynomial.laguerre.lagval(w, c, False)
    np.unique(np.tile(a, 2), True, True, True); np.unique(a[[1, 0, 1]], return_counts=True, axis=0)
    np.histogram(line, 3); np.histogram(line, knots, weights=line)
    np.histogram(line, 2, None, True)
    np.histogram(plain, [-2, 0, 2], density=True, weights=p); np.histogram(plain, 2, (s - 3, 4))
    np.histogram(line, "sturges"); np.pad(plain, 1, constant_values=s); np.polyint([1, 2], 1, s)
    np.polymul([0, 1, 2], u); np.polyfit(knots, c.T, 1, cov="unscaled"); np.poly([s + 1j, s - 1j])
    np.lib.stride_tricks.sliding_window_view(line, 3); np.partition(t, (0, 2), 1)
    np.nanmax(a + gaps, 1, initial=s); np.logspace(0, 1, 3, base=p[0, 0]); np.geomspace(s, 2j, 3)
    np.choose([(u > 0).argmax(), 1], [s, 2]); np.add.reduceat(u, [0, 0, 2])
    np.roots(w); np.roots([1, s, 9]); np.roots(u[:2]); np.roots(u[:1]); np.poly(M); np.lexsort(a)
    np.logspace(s, 2, 3, base=np.float64(2)); np.gradient(w, np.arange(4)); np.gradient([1, 2], s)
    np.i0(a); np.i0(s)
    np.real_if_close(u + 0j); np.insert(plain, slice(0, 2), s, 1); np.ediff1d(plain, s)
    np.interp(u, knots, w, period=s); np.logaddexp.accumulate(line[:5]); np.resize(u[:0], 2) * s
""")


@pytest.mark.parametrize("call", ONLY_TRACED)
def test_calls_outside_the_table(call):
    check_value_and_slope(call)


def test_numpys_own_functions_give_a_callback_traced_arrays():
    def f(x):
        rows = np.apply_along_axis(lambda row: row.astype("f") * np.ones(3), 1, x)
        return np.piecewise(rows, [rows < 0], [np.square, np.negative]).sum()

    x = narrow(INPUTS["a"])
    np.testing.assert_array_equal(grad(f)(x), np.where(x < 0, 2 * x, -1), strict=True)


def test_vectorize_takes_variables():
    x = Variable(np.array([-1, 2], np.float32))
    cnp.vectorize(lambda one: one * one if one > 0 else -one)(x).sum().backward()
    np.testing.assert_array_equal(x.grad, np.array([-1, 4], np.float32), strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["var", "std", "mean", "max", "median"])
@pytest.mark.parametrize("first", [1, np.nan])
def test_a_row_of_nan_spoils_no_gradient(name, first):
    x = np.array([[first, np.nan, np.nan], [1, 2, 4]])
    options = {"ddof": 1} if name in ("var", "std") else {}
    actual = grad(lambda x: getattr(np, f"nan{name}")(x, 1, **options)[1])(x)
    expected = grad(lambda row: getattr(np, name)(row, **options))(x[1])
    np.testing.assert_allclose(actual, [np.zeros(3), expected], 1e-14)


@pytest.mark.parametrize("lengths", [(2, 2), (2, 3), (3, 2)])
def test_cross_takes_vectors_in_a_plane(lengths):
    m, n = lengths
    inputs = inputs_of("a, u")
    y = inside_vjp(inputs, lambda xs: numbers(np.cross(xs["a"][:, :m], xs["u"][:n])))
    expected = np.cross(inputs["a"] * (np.arange(3) < m), inputs["u"] * (np.arange(3) < n))
    np.testing.assert_allclose(y, expected[:, 2] if m == n else expected, 1e-14, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("np.polynomial.chebyshev.chebder(u)", "chebder does not support"),
        ("np.vectorize(lambda x: x if x > 0 else 0)([-s * s, s * s])", "int64"),
        ("np.apply_along_axis(lambda r: r[0] if r[0] > 0 else 0, 1, [[-s * s], [s * s]])", "int64"),
        ("np.piecewise([0, 1], [mask[:2]], [s])", "int64"),
    ],
)
def test_a_derivative_is_not_dropped(call, message):
    with pytest.raises(TypeError, match=message):
        inside_vjp(inputs_of(call), lambda inputs: results_of(call, inputs, cnp))


def with_first(value):
    def change(x):
        x = x.copy()
        x.flat[0] = value
        return x

    return change


# How far a NaN spreads in these depends on the algorithm.
SPREADS_NAN = re.compile("linalg|polyfit|roots|convolve|correlate|polymul|fft")
EDGES = {
    "empty": lambda x: x[:0] if x.ndim else x,
    "one element": lambda x: x[(slice(1),) * x.ndim + (...,)],
    "zeros": np.zeros_like,
    "one NaN": with_first(np.nan),
    "one infinity": with_first(np.inf),
    "all NaN": lambda x: np.full_like(x, np.nan),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("call", [call for call in DIFFERENTIABLE if not SPREADS_NAN.search(call)])
def test_degenerate_inputs_give_numpys_result_or_raise(call):
    for scenario, change in EDGES.items():
        inputs = {name: x if name == "knots" else change(x) for name, x in inputs_of(call).items()}
        try:
            actual = inside_vjp(inputs, lambda xs: list(map(numbers, results_of(call, xs))))
        except (TypeError, ValueError, IndexError):
            continue
        for y, reference in zip(actual, numpys_results(call, inputs) or actual, strict=True):
            assert y.shape == reference.shape, scenario
            # Whether it is NaN or an infinity depends on the order of the sums.
            y, reference = (np.where(np.isfinite(x), x, np.nan) for x in (y, reference))
            assert np.allclose(y, reference, 1e-10, 1e-11, True), (
                scenario,
                y.tolist(),
                reference.tolist(),
            )
