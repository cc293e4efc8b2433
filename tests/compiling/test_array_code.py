"""NumPy code on a compiled function's arguments gives what it gives on the arrays themselves."""

import copy
import math
import pickle
import textwrap
import warnings

import numpy as np
import pytest
from scipy import special

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import utils
from chainer_lite.compiler import effects
from chainer_lite.compiler.codegen.program import CompiledProgram
from chainer_lite.tracing import numpy_purity
from tests.compiling.twins import assert_same_as_eager, strictly
from tests.helpers import host

# The same inputs twice hide nothing that depends on them.
SEEDS = (0, 0, 0, 1, 2, 3)


def arguments(seed):
    rng = np.random.default_rng(seed)
    return {
        "x": rng.normal(size=(3, 4)).astype("f"),
        "y": rng.normal(size=(3, 4)),
        "t": rng.integers(0, 3, 4),
        "mask": rng.permutation([True, False, True, False]),
        "pixels": rng.integers(0, 256, 4, np.uint8),
        "s": np.asarray(rng.normal()),
        "nothing": np.zeros((0, 4), "f"),
    }


def function_of(code, xp=np):
    """Statements between semicolons, of which the last is the result."""
    *statements, result = [part.strip() for part in code.split(";")]
    body = textwrap.indent("\n".join([*statements, f"return {result}"]), "    ")
    names = {"np": np, "xp": xp, "F": F, "special": special, "copy": copy, "math": math}
    names |= {"pickle": pickle, "utils": utils, "backend": chainer_lite.backend}
    names |= {"Variable": chainer_lite.Variable, "__name__": __name__}
    exec(f"def function({', '.join(arguments(0))}):\n{body}", names)
    return names["function"]


def check(code, wrap=strictly, xp=np):
    def scenario(wrap):
        run = wrap(function_of(code, xp))
        for seed in SEEDS:
            arrays = list(map(xp.asarray, arguments(seed).values()))
            yield run(*arrays), arrays

    assert_same_as_eager(scenario, wrap, 1e-6)


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


ON_ANY_DEVICE = lines("""
    ~mask, mask & (t > 0), mask | True, mask ^ mask[::-1]
    x * t, x * mask, x + y, 2 - x, x**2, 2.0**x, -x, +x, abs(x), x @ y.T
    t / 1000, t // 2, t % 2, t << 1, pixels / 255, pixels + pixels, divmod(t, 2)
    x[0], x[:, :-1].reshape(-1), x[..., None], x[t], x[[0, 2]], x[t, t], x.T
    x.sum(), x.mean(0, keepdims=True), x.astype("d"), x.clip(0, 1), x.argsort(), x.view("i")
    x / x.sum(), x * x[0, 0], y[t[0]], x - x.max()
    s + 1, s * x, s.copy(), s.reshape(1), nothing + x[0], nothing.sum(0), np.vstack([nothing, x])
    [row * 2 for row in x], sum(x), list(reversed(t))
    copy.copy(x), copy.deepcopy([x, x.sum()])
    xp.exp(x), xp.where(mask, x, 0), np.tanh(x), xp.maximum(x, 0)
    xp.arange(4) * x, xp.ones(4, bool) & mask
    x += 1; x *= mask; t //= 2; x[0] = y[1]; x[:, mask] = 0; x
    h = x * 2; row = h[1]; row -= y[0]; h, row
    h = np.zeros_like(x); h[1:] = x[:-1]; h
    np.add(x, 1, out=x), np.clip(y, 0, 1, out=y)
    backend.copyto(x, y.astype("f")); x
    F.exp(x) * mask, F.exp(x) / mask.sum(), F.where(~mask, x[0], x[1]), F.exp(x)[:, t]
    F.exp(x)[t[0]], t.sum() - F.exp(x), F.exp(x) > x.mean()
    on_host = backend.cuda.to_cpu(t); F.exp(x)[on_host], F.exp(x)[on_host[0]] * on_host.sum()
    before = F.exp(x) * 2; x[0] += 1; before + F.exp(x)
    h = x + 1; before = F.exp(h) * 2; h.T[0] = 5; before + F.exp(h)
    h = F.exp(x); before = F.tanh(h); h.array[1:] *= 2; before * h
    utils.sum_to(x, (4,)) + 1, utils.force_type("d", x) / 3, utils.force_array(x.sum())
    backend.cuda.to_cpu(x) + 1, x if xp is np else backend.cuda.copy(x) + 1
    backend.get_device_from_array(x).send(backend.cuda.to_cpu(y) * 2) * x
""")
ON_NUMPY = lines("""
    x.real, (x * 1j).imag, x.mT, x.conj(), x.trace(), x.repeat(2, 0), x.take(t), x.dot(y.T)
    np.einsum("ij,kj", x, y), np.linalg.svd(y), np.linalg.slogdet(y @ y.T), abs(np.fft.rfft(x))
    np.split(x, 2, 1), np.unstack(t) if hasattr(np, "unstack") else 0, np.median(x), np.pad(x, 1)
    np.add.reduce(x), np.maximum.accumulate(x), np.add.outer(t, t), special.erf(x), np.modf(x)
    np.float32(2) * x.sum(), t[0] + 1, t.sum() / 3, pixels[0] * x, x.any() & t.all(), -x[0, 0]
    total = x.sum(); kept = total; total += 1; total, kept
    total = x.sum(); Variable(total).array[...] = 0; total
    row = y[t[0]]; row += 1; y
    row = y[t[0, ...]]; row += 1; y
    h = F.exp(y); h[t[0]].array[...] = 0; h
    acc = np.zeros(4); acc += y[0]; acc += y[1]; acc
    acc = np.ones((2, 2)).reshape(4); acc *= y[0]; F.exp(acc)
    acc = np.zeros(4); first = F.exp(acc) + 1; acc += y[0]; first, F.exp(acc)
    counts = np.zeros(3); np.add.at(counts, t, 1); F.identity(counts)
    np.add.at(y, t, 1); np.fill_diagonal(x, 0); np.copyto(s, y.sum()); t.sort(); pixels.fill(3); x
    np.nan_to_num(x / mask, copy=False), np.cumsum(y, 0, out=y)
    same = np.atleast_1d(x); same += 1; x.astype("f", copy=False) is x, same is x
    x[:, mask], np.nonzero(mask), y[0, t[0] : t[0] + 2], np.repeat(t, mask)
    h = x + 1; h += 1; h[:, mask]
    np.argmax(F.exp(x)) + 1, F.exp(x).argmax(0), x[0, np.argmin(F.exp(x[0]))], np.isnan(F.sum(x))
    np.maximum(F.exp(x), x.mean()), F.gaussian_nll(x.mean(), x, x), divmod(x, F.exp(x))
    F.cast(x, "e") / (t.sum() + 70000), Variable(t) + t.sum()
    h = Variable(np.arange(-1.0, 3)); (g := h ** t[0]).grad = y[0]; g.backward(); g, h.grad
    F.exp(x) // x.sum(), F.exp(x) % x.sum(), abs(x.sum()) ** F.sin(x)
    x += F.exp(x); x, y[F.argmax(x, 0)]
    np.shape(x), np.ndim(x.sum()), x.flags.c_contiguous, np.result_type(x, t).itemsize, len(nothing)
    isinstance(x, np.ndarray), isinstance(y.sum(), float), isinstance(x.sum(), np.ndarray)
    np.isscalar(x.sum()), np.isscalar(s), np.iterable(s), np.iterable(x.sum()), np.iterable(x)
    big = np.tile(y, (100, 100)); np.exp(-(big * 2 + big) / 3) - big, big
""")
READING = lines("""
    float(x.sum()), int(t[0]), bool(x[0, 0] > 0)
    round(y.sum()), math.floor(y.sum())
    {0: 1, 1: 2, 2: 3}[t[0]]
    x.tolist(), t[0].item()
    np.allclose(x[0, 0], abs(x[0, 0]))
    np.allclose(F.identity(x[0, 0]), abs(x[0, 0]))
    np.array_equal(mask, [True, True, False, False])
    np.array([x.sum(), 1])
    np.add(x[0], list(F.sin(x[1])))
    len([x] * t[0])
    len(np.array_split(x, t[0] + 1))
    pickle.loads(pickle.dumps(x))
    np.apply_along_axis(np.sort, 0, x)
    np.frompyfunc(abs, 1, 1)(x).astype("d")
    np.median(x, overwrite_input=True)
    np.pad(x, 1, lambda row, *_: row.fill(row.max()))
    np.ma.masked_less(np.arange(4.0), 2).filled(0) * x + (x * np.ma.ones(4)).filled(0)
    h = x + 1; h.real = y; h
    h = x + 1; h.flat[0] = t[0]; h
    F.exp(x)[: t[0]]
    F.clip(x, -1, abs(x.sum()))
    np.tile(F.exp(x), F.argmax(x[0]).reshape(1))
    acc = np.zeros(4); part = acc[:2]; part += y[0, :2]; F.exp(acc)
    acc = np.zeros(4); part = acc[:2]; acc += y[0]; F.exp(part)
    acc = np.zeros(8)[::2]; acc += y[0]; acc
    made = np.ones((3, 2)); x + 1, made, made[0]
    x + 1, np.ones((3, 2))[:, 0]
    np.unique(t), np.bincount(t)
""")


@pytest.fixture(autouse=True)
def _without_numba_or_warnings():
    with chainer_lite.using_config("use_numba", "never"), np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("code", ON_ANY_DEVICE)
def test_it_replays_on_any_device(code, xp):
    check(code, xp=xp)


@pytest.mark.parametrize("code", ON_NUMPY)
def test_it_replays_on_numpy(code):
    check(code)


@pytest.mark.parametrize("code", READING)
def test_it_says_why_it_cannot_replay_and_is_right(code):
    with pytest.warns(RuntimeWarning, match="runs eagerly"):
        check(code, chainer_lite.compile)


@pytest.mark.parametrize(
    "code",
    lines("""
        x + t[:3]
        pixels + 1000
        t += 0.5; t
        hash(x)
        len(s)
        list(x.sum())
        x.sum()[0]
        x.nothing
        x[0] = F.exp(Variable(x[1])); x
    """),
)
def test_it_raises_what_numpy_raises(code):
    function, arrays = function_of(code), arguments(0).values()
    with pytest.raises(Exception) as expected:  # noqa: PT011
        function(*arrays)
    with pytest.raises(expected.type) as found:
        strictly(function)(*arrays)
    assert str(found.value) == str(expected.value)


def test_results_that_are_views_of_arguments_stay_views():
    run = strictly(lambda x: (x, x[1:].T, x + 0))
    for _ in range(5):
        x = np.random.rand(3, 2)
        assert [np.shares_memory(x, y) for y in run(x)] == [True, True, False]


def test_arguments_may_overlap_only_in_a_replay():
    def scenario(wrap):
        @wrap
        def run(a, b):
            before = F.exp(a) * 2
            b += 1
            return before + F.exp(a)

        for number in range(6):
            a = np.random.rand(3)
            yield run(a, a if number > 3 else a.copy())

    assert_same_as_eager(scenario)


def test_a_sum_into_an_array_that_lasts():
    def scenario(wrap):
        total = np.zeros(3)
        run = wrap(lambda x: np.add(total, x, out=total) * 2)
        for _ in range(6):
            yield run(np.random.rand(3)), total

    assert_same_as_eager(scenario)


def test_records_are_views():
    def scenario(wrap):
        run = wrap(lambda rows: rows["a"] * rows["b"])
        for _ in range(5):
            yield run(np.random.rand(3, 2).view([("a", "d"), ("b", "d")]))

    assert_same_as_eager(scenario)


def test_the_released_spellings_of_an_arguments_array():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        run = strictly(lambda x: x.array + x.data)
        assert [host(run(np.full(1, n)))[0] for n in range(5)] == [0, 2, 4, 6, 8]


def instructions_of(code, monkeypatch):
    programs, make = [], CompiledProgram.__init__
    monkeypatch.setattr(
        CompiledProgram, "__init__", lambda *a: (programs.append(a[0]), make(*a))[1]
    )
    run = strictly(function_of(code))
    for _ in range(2):
        run(*arguments(0).values())
    return programs[0].optimized.instructions


@pytest.mark.parametrize(
    ("code", "is_sized"),
    [
        ("x[:, :-1].reshape(-1), x[t], x[t[0]], np.where(mask, x, 0), np.take(x, t)", False),
        ("np.average(x, 1, weights=t + 1), np.sum(x, where=mask), np.pad(x, 1)", False),
        ("x[:, mask]", True),
        ("x[:, [mask[0], mask[1], True, True]]", True),
        ("x[: t[0]]", True),
        ("np.where(mask)", True),
        ("np.unique(t)", True),
        ("np.bincount(t, weights=y[0])", True),
        ("x.repeat(t, 1)", True),
        ("np.ix_(mask, t)", True),
        ("np.pad(x, pad_width=t[:2])", True),
        ("x.sum(t[0] % 2)", True),
        ("np.linalg.eigvals(y[:, :3])", True),
    ],
)
def test_which_calls_may_change_their_shapes(code, is_sized, monkeypatch):
    instructions = instructions_of(code, monkeypatch)
    assert any(map(effects.is_sized_by_data, instructions)) == is_sized
    assert any(map(effects.may_change_shape, instructions)) == is_sized


def test_the_table_names_numpys_functions():
    names = " ".join(numpy_purity._PURE_FUNCTIONS.values()).split()
    missing = {name for name in names if not list(numpy_purity.functions_named(name))}
    assert missing <= {"cumulative_prod", "cumulative_sum", "unstack", "fix"}  # not in each version
    assert len(names) == len(set(names))
