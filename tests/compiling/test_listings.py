"""What `ir` and `source` show, and the tracebacks through generated code."""

import gc
import linecache
import re
import traceback

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite.support import generated
from tests.compiling.twins import batch, calls_of, network, strictly

X = np.ones((2, 3), "f")


def replaying(function, *arguments):
    compiled = strictly(function)
    while not calls_of(compiled)[0]:
        compiled(*arguments)
    return compiled


def statements(listing):
    """Its lines, without the guards and the comments."""
    lines = [line.partition("#")[0].strip() for line in listing.splitlines()]
    return [line for line in lines if line and not line.startswith("guard")]


def line_in(function, offset):
    return f"test_listings.py:{function.__code__.co_firstlineno + offset}"


def squash(x):
    F.sin(x)
    y = F.exp(x) * 2
    return F.tanh(y).array


def test_the_ir_as_traced_and_after_the_passes():
    compiled = replaying(squash, X)
    assert statements(compiled.ir(optimized=False)) == [
        "def squash(%0: f32[2,3]):",
        "%1: f32[2,3] = sin(%0)",
        "%2: f32[2,3] = exp(%0)",
        "%3: f32[2,3] = mul_constant(%2, 2)",
        "%4: f32[2,3] = tanh(%3)",
        "return %4",
    ]
    assert statements(compiled.ir())[1:] == [
        "%4: f32[2,3] = fused {tanh((exp(%0) * 2))}",
        "return %4",
    ]
    assert f"}}  # {line_in(squash, 2)}, {line_in(squash, 3)}\n" in compiled.ir()


def test_guards_constants_writes_and_effects_are_marked():
    table, state = np.ones((3, 2), "f"), {"scale": 2, "h": np.zeros(3, "f")}

    def run(x):
        y = x.T @ x[:, :2]
        y[0] = state["scale"]
        x += 1
        state["h"] = state["h"] + x.sum(axis=0)
        return y + table

    text = replaying(run, X.copy()).ir()
    for pattern in (
        r"guard `state\['scale'\]` is 2  # " + line_in(run, 2),
        r"%\d+: f32\[3\] = guard `state\['h'\]` is any ndarray",
        r"\$0: f32\[3,2\] = constant table\n",
        r"%1: f32\[3,2\]\{4,12\} = getattr\(%0, 'T'\)",
        r"\n  setitem\(%3, 0, 2\) writes %3",
        r"\n  effect iadd\(%0, 1\) writes %0",
        r"%0.sum\(axis=0\)",
        r"effect store_item\(state, 'h', %\d+\)",
    ):
        assert re.search(pattern, text), pattern


def test_a_type_names_its_device(device):
    text = replaying(squash, device.send(X)).ir()
    assert f"(%0: f32[2,3]{'' if device.xp is np else '@gpu0'}):" in text


def training_step():
    model = network()
    optimizer = chainer_lite.optimizers.Adam().setup(model)

    def step(x, t):
        loss = F.softmax_cross_entropy(model(x), t)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return loss

    return replaying(step, *batch(0))


@pytest.mark.parametrize("optimized", [False, True])
def test_each_value_is_defined_once_and_before_its_uses(optimized):
    defined = []
    for line in statements(training_step().ir(optimized=optimized)):
        assert set(re.findall(r"%\d+\b(?!:)", line)) <= set(defined), line
        defined += re.findall(r"(%\d+):", line)
    assert len(set(defined)) == len(defined) > 15


def test_each_generated_statement_names_the_users_line():
    source = training_step().source()
    body = [line for line in source.splitlines() if line.startswith(" " * 8)][:-1]
    assert len(body) > 30
    assert all(re.search(r"  # \S*test_listings.py:\d+", line) for line in body)


def test_each_kind_of_call_has_a_listing():
    compiled = strictly(squash)
    for x in (X, X, X[0], X[0]):
        compiled(x)
    for text in (compiled.ir(), compiled.source()):
        assert re.findall("# With the arguments (.*)", text) == ["(float32[2, 3])", "(float32[3])"]


@pytest.mark.parametrize("method", ["ir", "source"])
def test_there_is_no_listing_before_a_program(method):
    with pytest.raises(RuntimeError, match=r"no program to show.\nsquash does not replay yet"):
        getattr(strictly(squash), method)()


def test_a_static_graph_has_listings():
    forward = chainer_lite.static_graph(squash)
    for _ in range(2):
        forward(X)
    assert "fused {" in forward.ir()
    assert "def replay(v0):" in forward.source()


def test_a_listing_runs_none_of_the_users_code():
    class Touchy:
        def __repr__(self):
            raise AssertionError

        def __getattr__(self, name):
            asked.append(name)
            raise AttributeError(name)

    asked, touchy = [], Touchy()
    compiled = replaying(lambda x: (x + 1, touchy), X)
    asked.clear()
    assert "return (%1, touchy)" in compiled.ir()
    assert not asked


def test_a_file_name_cannot_become_code():
    namespace = {}
    exec(compile("def f(x): return x + 1", "odd\nraise SystemExit #{0}", "exec"), namespace)
    assert replaying(namespace["f"], X)(X).tolist() == [[2] * 3] * 2


def test_numbers_in_the_source_keep_their_meaning():
    def run(x):
        return (-2) ** x, x * -0.0, x + float("inf"), x[-1], x.reshape((-1,)), x * True

    integers = np.arange(1, 7).reshape(2, 3)
    for got, want in zip(replaying(run, integers)(integers), run(integers), strict=True):
        assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())


def test_a_traceback_shows_the_generated_line_and_the_users():
    def pick(x, index):
        y = x * 2
        return y[index]

    compiled = replaying(pick, X, np.array([1]))
    with pytest.raises(IndexError) as raised:
        compiled(X, np.array([7]))
    del compiled
    gc.collect()
    frame = traceback.extract_tb(raised.tb)[-1]
    assert frame.filename.startswith("<replay ")
    assert frame.line == f"v3 = v2[v1]  # {__file__}:{pick.__code__.co_firstlineno + 2}"


def test_the_source_of_a_program_goes_with_it():
    def listed():
        gc.collect()
        return {name for name in list(linecache.cache) if name.startswith("<replay ")}

    before = listed()
    functions = [replaying(lambda x: x.sum(axis=0), np.ones((2, n))) for n in range(1, 6)]
    functions += [replaying(squash, X) for _ in range(2)]
    assert len(listed() - before) >= 2
    functions.clear()
    assert listed() <= before


def test_equal_sources_are_kept_until_the_last_one_goes():
    source, first, second = "def f(): pass\n", {}, {}
    for namespace in (first, second):
        generated.execute(source, "twins", namespace)
    filename = first["f"].__code__.co_filename
    first.clear()
    assert linecache.getlines(filename) == [source]
    second.clear()
    assert filename not in linecache.cache
