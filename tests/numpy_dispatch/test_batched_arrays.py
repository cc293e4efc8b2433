"""Plain arrays under vmap, against NumPy in a loop."""

import numpy as np
import pytest
from scipy import special

import chainer_lite
import chainer_lite.functions as F
from chainer_lite import Variable, as_variable, grad, vmap
from chainer_lite.autograd.batching.mode import Batching
from tests.helpers import host
from tests.numpy_dispatch.calls.inputs import lines
from tests.numpy_dispatch.test_like_numpy import parts

_random = np.random.default_rng(0)
BATCHES = {
    "x": _random.uniform(-2, 2, (3, 3)).astype(np.float32),
    "d": _random.uniform(-2, 2, (3, 2, 3)),
    "n": _random.integers(1, 9, (3, 3)).astype(np.int8),
    "i": np.array([2, 0, 1]),
    "m": np.array([[True, False, True], [False, False, True], [True, True, True]]),
    "z": _random.uniform(-2, 2, (3, 3)) * (1 + 2j),
}
TABLE = _random.uniform(-2, 2, (3, 3))

VECTORIZED = lines("""
    i * 0.5; i / 2; i // 2; 7 % n; -n; +n; n ** 2; 2.0 ** n; n * 100; n + i; 1 - m; m + m; m * n
    (x > 0) * x; np.exp(i); np.exp(n); x + d; x * 0.1; x * np.float64(0.1); x + table; table - x
    abs(n); abs(z); z * x; z.conj(); z.real; z.imag; divmod(n, 3); divmod(20, n); np.modf(x)
    m & (x > 0); m | False; True ^ m; ~m; ~n; n << 2; 64 >> n; n & i; x == i; 1 < n; table >= x
    x + [1, 2, 3]; v > [[0], [1]]; [[1], [2]] * n; np.add(n, n, dtype=float); special.j0(x)
    d[0]; d[..., None, ::-1]; d[:, i]; d[i % 2, n % 3]; d[[[0, 1], [1, 0]]]; x[[True, False, True]]
    tuple(d); d.reshape(-1); d.reshape(3, 2); d.reshape((6, 1)).squeeze(); d.T; d.mT; d.ravel()
    d.transpose(1, 0); d.swapaxes(0, 1); d.flatten(); np.moveaxis(d[None], 0, -1); i.reshape(1)
    np.expand_dims(n, (0, 2)); np.broadcast_to(i, (2, 3)); x.astype(int); m.astype('f'); n.copy()
    np.where(m, x, 0); np.where(m, 1, 2.5); np.where(table > 0, i, n); n.clip(2, i + 4); x.round(1)
    m.any(); m.all(0); m.sum(); n.sum(); n.mean(); d.sum(0); d.max((0, 1), keepdims=True)
    d.argmax(); d.argmax(keepdims=True); d.argmin(-1); d.argsort(0); np.sort(d, None); d.cumsum()
    d.std(1, ddof=1); np.median(d, 1); n.max(initial=5); np.logical_or.reduce(d > 0); np.diff(m)
    np.count_nonzero(d > 0, axis=1); np.linalg.norm(d); np.linalg.norm(d, 1, -1); np.isclose(x, d)
    x @ x; n @ n; d @ x; x @ d.T; table @ x; d @ table; d.dot(x); np.dot(m, n); np.dot(d[None], x)
    np.stack([x, n, table[0]], -1); np.concatenate([d, table]); np.stack([i, i])
    np.searchsorted([-1, 0, 1], d); np.searchsorted(np.sort(table[0]), i, side='right')
    np.shape(d); np.ndim(i); np.size(d, 1); len(d); d.nbytes; np.result_type(x, n).itemsize
    np.zeros_like(d); np.ones_like(m); np.full_like(n, 2.5); np.triu_indices_from(d)
""")
LOOPED = lines("""
    np.fft.fft(x); np.interp(x, [-1, 1], d[:, 0]); np.linalg.pinv(d); np.roll(x, i); np.take(x, i)
    np.linalg.norm(d, 2); np.sum(x, where=m); d.reshape(6, order='F'); np.block([[d], [x]])
    np.take_along_axis(table, n[None] % 3, 1); np.choose(i, table); np.bincount(n, minlength=9)
    np.allclose(m, 1); np.array_equal(x, x); np.unique(x); np.stack([i, 2]); np.add(x, [i, i, 1])
    np.linalg.eigh(d @ d.T); np.full_like(x, i); np.add.outer(n, x); np.searchsorted(np.sort(x), 0)
""")
BESIDE_VARIABLES = lines("""
    v + d; d + v; v - n; n - v; m * v; v * m; i / v; v / n; v // n; d // v; d % v; v % n; v ** n
    n ** v; d @ v; v @ d.T; v > d; d > v; v == n; (v > 0) * v; (1 - (v > 0)) * 0.5 * v
    np.add(d, v); np.maximum(v, d); np.dot(d, v); np.stack([v, d[0], n]); np.where(m, v, d)
    np.where(v > 0, n, 0.5); np.where(n, v, 0); np.select([m, v > 0], [d, v]); np.clip(d, v, None)
    np.take(v, i); np.take(v, m); v[n % 3]; v[np.argsort(v)]; d[:, v.argmax()]; np.zeros_like(v)
    np.take_along_axis(v, np.argsort(-v), 0); np.broadcast_arrays(v, d); np.full_like(v, i)
    as_variable(table)[i]; np.take(as_variable(table), n % 3, 0); as_variable(x) + d; F.sin(x) * d
    F.identity(x) + d; F.cast(x, 'f') + d; k + n; n * k; np.maximum(k, x); np.divmod(k, n); k > x
    k + i; i - k; v.astype('f2') / 64 * (i * 40000); i * 40000 / (v.astype('f2') * 900); v ** i
    Variable(x) + d; chainer_lite.grad([F.sum((u := Variable(d)) * u)], [u])
""")


def function_of(source, xp=np, **more):
    """The function of the inputs that the source names. Its last statement gives the result."""
    *statements, result = source.split(" ;; ")
    code = compile("\n".join([*statements, result]), "source", "exec")
    names = [name for name in code.co_names if name in BATCHES or name in ("v", "k")]
    scope = {"np": np, "F": F, "special": special, "table": xp.asarray(TABLE), **more}
    body = "\n    ".join([*statements, f"return {result}"])
    scope |= {
        "as_variable": as_variable,
        "grad": grad,
        "Variable": Variable,
        "chainer_lite": chainer_lite,
    }
    exec(f"def f({', '.join(names)}):\n    {body}", scope)
    variables = {"v": BATCHES["x"][::-1] + 0.25, "k": BATCHES["n"].astype(np.int32)}
    return scope["f"], [
        xp.array(BATCHES[name]) if name in BATCHES else Variable(xp.array(variables[name]))
        for name in names
    ]


def check(source, xp=np, transform=lambda f: f):
    f, batches = function_of(source, xp)
    actual = transform(vmap(lambda *args: parts(f(*args))))(*batches)
    rows = [parts(f(*[x[at] for x in batches])) for at in range(3)]
    for y, column in zip(actual, zip(*rows, strict=True), strict=True):
        expected = np.stack(list(map(host, column)))
        tolerance = 4 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
        np.testing.assert_allclose(host(y), expected, tolerance, tolerance, False, strict=True)


@pytest.mark.parametrize("call", VECTORIZED)
def test_one_call_serves_all_the_examples(call, monkeypatch):
    monkeypatch.delattr(Batching, "examples")
    check(call)


@pytest.mark.parametrize("call", LOOPED)
def test_any_other_pure_function_runs_for_each_example(call):
    check(call)


@pytest.mark.parametrize("call", BESIDE_VARIABLES)
def test_beside_a_variable_it_is_a_plain_array(call, xp):
    check(call, xp)


@pytest.mark.parametrize(
    "call",
    lines("""
    i * 0.5; 1 - m; x + table; table - x; ~m & (x > 0); d[:, i]; d.T; d.argmax()
    np.where(m, x, 0); table @ x; np.stack([x, table[0]]); np.zeros_like(d); np.roll(x, 1)
    """),
)
def test_on_each_device(call, xp):
    check(call, xp)


@pytest.mark.parametrize("call", VECTORIZED + LOOPED + BESIDE_VARIABLES)
def test_results_are_variables_only_where_they_are_in_the_loop(call):
    def kinds(*args):
        return [isinstance(y, Variable) and not y._stands_for_array for y in parts(f(*args))]

    (f, batches), seen = function_of(call), []
    vmap(lambda *args: seen.append(kinds(*args)))(*batches)
    assert seen == [kinds(*[x[0] for x in batches])]


@pytest.mark.parametrize(
    "call", [call for call in VECTORIZED + LOOPED if len(function_of(call)[1]) > 1]
)
def test_each_input_may_have_its_own_vmap(call):
    f, (first, *others) = function_of(call)
    inner = vmap(lambda *args: parts(f(*args)), (None, *[0] * len(others)))
    actual = vmap(lambda x: inner(x, *others))(first)
    for outer, at in np.ndindex(3, 3):
        expected = parts(f(first[outer], *[x[at] for x in others]))
        for y, reference in zip(actual, expected, strict=True):
            np.testing.assert_allclose(y[outer, at], reference, 1e-6, 1e-6, False, strict=True)


@pytest.mark.parametrize(
    "call",
    lines("""
    (x > 0) * x + i / 2; d[:, i].sum(0); np.fft.fft(x); np.where(m, v, d); np.zeros_like(x) + x
    np.searchsorted([-1, 0, 1], d); table @ x; v[np.argsort(v)]; np.stack([x, n]); d.T.astype('f')
    """),
)
def test_a_compiled_vmap_follows_new_inputs(call):
    def replayed(f):
        compiled = chainer_lite.compile(f)

        def run(*batches):
            for _ in range(3):
                compiled(*[np.copy(x[::-1]) for x in batches])
            return compiled(*batches)

        return run

    check(call, transform=replayed)


@pytest.mark.parametrize(
    "source",
    [
        "y = x * 2 ;; y += d[0] ;; y",
        "y = x * 2 ;; alias = [y] ;; y -= 1 ;; y *= n ;; alias[0]",
        "y = x.copy() ;; old = y.copy() ;; y /= y[0] + 5 ;; y, old, x",
        "y = d * 1 ;; picked = y[[0, 0]] ;; y **= 2 ;; picked += 1 ;; y, picked",
        "y = x > 0 ;; alias = y ;; y &= m ;; y |= n > 6 ;; alias",
        "y = v > 0 ;; alias = y ;; y ^= m ;; alias",
        "y = v[0] > 0 ;; alias = y ;; y ^= m[0] ;; alias",
        "y = np.fft.fft(x) ;; alias = y ;; y *= 2 ;; alias",
        "old = i ;; i += 0.5 ;; i, old",
        "y = x.sum() ;; old = y ;; y += d ;; y, old",
        "y = i.astype('f').copy() ;; old = y ;; y += 1 ;; y, old",
        "y = np.linalg.det(d @ d.T) ;; old = y ;; y += 1 ;; y, old",
        "y = np.where(m[0], i, 5) ;; alias = y ;; y += 1 ;; alias",
        "y = np.zeros(3, 'f') ;; y += d[0] ;; y += d[1] ;; y",
        "y = np.ones_like(m) ;; y &= m ;; y",
        "y = np.zeros_like(x) ;; y[0] = 1 ;; y + x",
        "old = x ;; x += v ;; x, old",
        "y = grad(lambda u: np.sum(u * u))(x) ;; y *= 2 ;; y",
        "y = x * 2 ;; row = y[:2] ;; row += 1 ;; y",
        "y = d * 2 ;; row = y.T[0] ;; y += 1 ;; row",
        "y = d * 2 ;; row = y[i % 2] ;; y += 1 ;; row",
        "y = d * 2 ;; y[i % 2][i] = 7 ;; y[i % 2] *= x ;; y",
        "y = x * 2 ;; row = np.flip(y) ;; y += 1 ;; row",
        "y = x * 2 ;; row = y.astype('f', copy=False) ;; y += 1 ;; row",
        "y = x * 2 ;; y[0] = 1 ;; y[i] += 2 ;; y",
        "y = x * 2 ;; y[n % 3] = d[0] ;; y",
        "y = d * 2 ;; y[y < 0] = 0 ;; y[:, m] = i ;; y",
        "y = x * 2 ;; y.sort() ;; y",
        "y = x * 2 ;; np.sin(x, out=y, where=m) ;; y",
        "y = x * 2 ;; np.add.at(y, n % 3, x) ;; y",
        "y = x * 2 ;; np.put(y, i, 5) ;; y",
        "y = x * 2 ;; y.fill(i) ;; y",
        "y = x * 2 ;; np.nan_to_num(np.where(m, y, np.nan), copy=False) ;; y",
        "y = np.zeros_like(n) ;; y[i] = 1 ;; y",
    ],
)
def test_in_place_operators(source):
    check(source)


@pytest.mark.parametrize(
    "source",
    [
        "y = np.zeros(3) ;; alias = [y] ;; y += x ;; alias[0]",
        "y = np.zeros(4) ;; row = y[:3] ;; row += x ;; y",
        "y = np.zeros(3) ;; np.add(y, x, out=y) ;; y",
        *lines("""
        np.add(x, 1, table[0]); np.sum(d, 0, None, table[0])
        np.dot(table, x, table[0]); np.concatenate([x], 0, table[0]); np.copyto(table, x)
        np.add.at(table, i, 1)
        np.add(x, v, out=table[0]); np.isnan(v, out=table[0])
        """),
    ],
)
def test_writing_into_a_plain_array_raises(source):
    table = TABLE.copy()
    f, batches = function_of(source, table=table)
    with pytest.raises(TypeError, match=r"chainer_lite.numpy|`out` is not supported"):
        vmap(f)(*batches)
    np.testing.assert_array_equal(table, TABLE)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("np.nonzero(m)", TypeError, "differs in shape"),
        ("np.where(m)", TypeError, "differs in shape"),
        ("np.repeat(x, i)", TypeError, "differs in shape"),
        ("x[m]", TypeError, "np.where"),
        ("x[i : i + 1]", TypeError, "batched by vmap"),
        ("[1, 2, 3][i]", TypeError, "Python integer"),
        ("table[i]", TypeError, "chainer_lite.numpy"),
        ("np.take(table, i)", TypeError, "chainer_lite.numpy"),
        ("np.array([x, x])", TypeError, "chainer_lite.numpy"),
        ("i in {1, 2}", TypeError, "unhashable"),
        ("1 in n", TypeError, "batched by vmap"),
        ("np.apply_over_axes(print, x, 0)", TypeError, "not known to be pure"),
        ("d[:, [0, 2]].ravel('K')", TypeError, "memory layout"),
        ("y = x * 2 ;; y[m] = x ;; y", TypeError, "np.where"),
        ("x * k", TypeError, "lose the fractions"),
        ("k + i * 2**40", OverflowError, "cannot hold"),
        ("k * (i / 2)", TypeError, "lose the fractions"),
        ("n + 300", OverflowError, "300"),
        ("d.sum(2)", np.exceptions.AxisError, "out of bounds"),
        ("d.sum(-3)", np.exceptions.AxisError, "out of bounds"),
        ("x[i + 1]", IndexError, "out of bounds"),
        ("i[0]", IndexError, "too many indices"),
        ("i @ x", ValueError, "matmul"),
        ("y = n + 1 ;; y += 0.5 ;; y", TypeError, "cannot be stored in int8"),
        ("y = x + 1 ;; y += d ;; y", ValueError, "cannot replace"),
    ],
)
def test_refusals(source, error, message):
    f, batches = function_of(source)
    with pytest.raises(error, match=message):
        vmap(f)(*batches)


def test_the_gradient_of_a_power_at_zero():
    slopes = vmap(grad(lambda w, i: w**i), (None, 0))(0.0, np.arange(3))
    np.testing.assert_array_equal(slopes, [0, 1, 0])


def test_a_view_takes_a_derivative_in_place():
    def f(w, x):
        y = x * 2
        row = y[:2]
        row += w
        return np.sum(y * w)

    x = BATCHES["x"]
    np.testing.assert_allclose(vmap(grad(f), (None, 0))(1.0, x), 2 * x.sum(1) + 4, 1e-6)


def test_a_gradient_uses_the_array_as_it_was():
    def f(w, x):
        y = x * 2
        product = w * y
        y += 1
        return np.sum(product + w * w * y)

    x = BATCHES["d"]
    np.testing.assert_allclose(vmap(grad(f), (None, 0))(1.0, x), (6 * x + 2).sum((1, 2)))
