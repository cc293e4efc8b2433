"""The arguments and files of an export, users' ops, and what no export may bake in."""

import io
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.onnx import ExportError, export, register, writing
from tests.onnx_export.running import assert_same, check, floats, node_types, run

onnx = pytest.importorskip("onnx")

X = np.random.RandomState(0).uniform(-1, 1, (2, 3)).astype("f")


def network():
    return chainer_lite.Sequential(L.Linear(3, 400), F.relu, F.dropout, L.Linear(2))


def names(ports):
    return [port.name for port in ports]


def test_a_link_is_exported_in_evaluation_mode(xp):
    model = network().to_device(-1 if xp is np else 0)
    exported = export(model, xp.asarray(X), input_shapes=[("N", 3)])
    assert node_types(exported) == ["Gemm", "Relu", "Gemm"]
    assert {f"/{name}" for name in names(exported.graph.initializer)} == dict(
        model.namedparams()
    ).keys()
    assert_same(exported, model, xp.asarray(floats(9, 3)))
    assert chainer_lite.config.train


def test_sizes_are_followed_on_either_device(xp):
    def model(x):
        return x.reshape(-1, len(x)) + x.xp.arange(x.shape[0])

    check(
        model, ("N", 3), example=2, others=[1, 9], make=lambda shape: (xp.asarray(floats(*shape)),)
    )


def test_nested_arguments_and_results_have_default_names():
    def model(x, extra, factor):
        y = x * extra["scale"][0] * factor
        return y, {"doubled": y * 2, "same": x, "none": None}, [{"k": y}, {"k": y}], X

    arguments = {"x": chainer_lite.Variable(X), "extra": {"scale": [X + 1]}, "factor": 3}
    exported = export(model, arguments)
    assert names(exported.graph.input) == ["x", "extra.scale.0"]
    assert names(exported.graph.output) == ["output_0", "doubled", "same", "k_0", "k_1", "output_1"]
    y = (X + 2) * X * 3
    np.testing.assert_allclose(run(exported, X + 2, X), [y, 2 * y, X + 2, y, y, X], 1e-6)


def test_names_and_shapes_by_key():
    exported = export(
        lambda a, b: a + b,
        {"a": X, "b": X[:1]},
        input_names={"a": "rows"},
        output_names="total",
        input_shapes={"rows": ("N", 3)},
    )
    assert names([*exported.graph.input, *exported.graph.output]) == ["rows", "b", "total"]
    assert_same(exported, lambda a, b: a + b, floats(5, 3), floats(1, 3))


def test_one_array_given_twice_is_two_inputs_and_an_unused_one_stays():
    assert_same(export(lambda a, b, c: a - b, (X, X, X)), lambda a, b, c: a - b, X, 2 * X, X)


@pytest.mark.parametrize("opset", range(18, 24))
def test_opsets(opset):
    exported = export(model := network(), X, opset_version=opset)
    assert [each.version for each in exported.opset_import] == [opset]
    assert_same(exported, model, X + 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opset_version": 11}, "from 18 to 23, not 11"),
        ({"input_names": ["a", "b"]}, "input_names has 2 entries, but needs 1"),
        ({"input_names": {"x": "y"}}, r"has the key 'x', but the keys are \['input'\]"),
        ({"input_names": "a", "output_names": "a"}, "'a' is used twice"),
        ({"output_names": [""]}, "not empty"),
        ({"input_shapes": [("N",)]}, r"whose shape is \(2, 3\)"),
        ({"input_shapes": [("N", 4)]}, "must be that length, or a name"),
        ({"input_shapes": [(None, 3)]}, "must be that length, or a name"),
        ({"input_shapes": [("N", "N")]}, "'N' has both 2 and 3 elements"),
        ({"args": [1, 2]}, "must be an array, or hold some"),
        ({"args": X * 1j}, "real numbers"),
        ({"model": lambda x: None}, "returns no array"),
        ({"model": "model.npz"}, "a link or a function, but is a str"),
    ],
)
def test_bad_arguments(options, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        export(**{"model": F.relu, "args": X, "filename": tmp_path / "model"} | options)
    assert not list(tmp_path.iterdir())


def test_files(tmp_path):
    model, stream = network(), io.BytesIO()
    exported = export(model, X, tmp_path / "modèle.onnx")
    export(model, X, stream)
    assert (
        onnx.load(tmp_path / "modèle.onnx") == exported == onnx.load_from_string(stream.getvalue())
    )


def test_large_weights_go_into_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MAX_INNER_BYTES", 5000)
    export(model := network(), X, path := tmp_path / "model.onnx")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert path.stat().st_size < 1000
    onnx.checker.check_model(path, full_check=True)
    assert_same(path, model, X + 1)
    with pytest.raises(ExportError, match="Give a path as `filename`"):
        export(model, X)


def test_tied_weights_are_stored_once():
    layer = L.Linear(3, 3, nobias=True)
    assert len(export(lambda x: layer(layer(x)), X).graph.initializer) == 1


def test_a_missing_extra_is_named():
    code = "import sys, chainer_lite; sys.modules['onnx'] = None; chainer_lite.onnx.export(abs, 1)"
    assert (
        "'.[onnx]'"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


# Users' ops


class Cube(chainer_lite.FunctionNode):
    def forward(self, inputs):
        return (inputs[0] ** 3,)


def test_an_op_with_no_converter_is_named_with_its_line():
    def model(x):
        return Cube().apply((x,))

    line = f"test_export.py:{model.__code__.co_firstlineno + 1}"
    with pytest.raises(ExportError, match=rf"applies Cube \(.*{line}\).*onnx.register"):
        export(model, X)


def test_work_that_no_output_needs_and_work_on_constants_need_no_converter():
    def model(x):
        chainer_lite.report({"cube": Cube().apply((x,))[0]})
        print(x, x.shape)
        return x + Cube().apply((X,))[0]

    assert_same(export(model, X), model, X + 1)


def test_a_registered_op():
    class Chunks(chainer_lite.Function):
        def __init__(self, rows, shift):
            self.rows, self.shift = rows, shift

        def forward(self, inputs):
            return inputs[0].reshape(self.rows, -1) + self.shift, -inputs[0]

    @register(Chunks)
    def _(graph, op, x):
        return graph.Add(graph.Reshape(x, [op.rows, -1]), op.shift), graph.Neg(x)

    check(lambda x: Chunks(2 * len(x), 0.5)(x), ("N", 4), example=3, others=[1, 20])

    class Other(Chunks):
        pass

    with pytest.raises(ExportError, match="applies Other"):
        export(lambda x: Other(1, 0.0)(x), X)


@pytest.mark.parametrize(
    ("converter", "message"),
    [
        (lambda graph, op, x: graph.Nonsense(x), "No Op registered for Nonsense"),
        (lambda graph, op, x: graph.Transpose(x), "ONNX does not accept the nodes for Mine"),
        (lambda graph, op, x: graph.IsNaN(x), "ONNX does not accept"),
        (lambda graph, op, x: (x, x), "gives 2 results, not 1"),
        (lambda graph, x: x, "takes other arguments"),
    ],
)
def test_a_wrong_converter(converter, message):
    register(Mine := type("Mine", (Cube,), {}))(converter)
    with pytest.raises(ExportError, match=message):
        export(lambda x: -Mine().apply((x,))[0], X)


def test_a_patched_op_is_refused(monkeypatch):
    relu = type(F.relu(X).creator)
    monkeypatch.setattr(relu, "forward_cpu", lambda self, inputs: (inputs[0] * 2,), raising=False)
    with pytest.raises(ExportError, match="has a patch"):
        export(F.relu, X)


# What a graph cannot hold


def in_place(x):
    array = x.array.copy()
    array[0] = 0
    return array


def into_a_buffer(x):
    buffer = np.zeros((2, 3), "f")
    buffer[...] = x.array
    return buffer


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x if x.array[0, 0] > 0 else -x, "numbers that come from its inputs.*`bool`"),
        (lambda x: x * float(x[0, 0]), "numbers that come from its inputs"),
        (lambda x: x * x.array.tolist()[0][0], "numbers that come from its inputs"),
        (lambda x: x[x.array > 0], "A mask makes its shape depend"),
        (into_a_buffer, "numbers that come from its inputs"),
        (in_place, "writes to an array in place"),
        (lambda x: x + np.random.rand(3), "draw random numbers"),
        (lambda x: x * np.random.rand(), "draw random numbers"),
        (lambda x: np.random.rand(3), "draw random numbers"),
        (lambda x: "text", "returns a str"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ExportError, match=message):
        export(model, X)


def test_plain_arrays_are_followed():
    def model(x, ids):
        return x * (x > 0) + np.exp(x.array) * (np.asarray(ids) != 2)[:, None]

    assert_same(export(model, (X, np.array([1, 2]))), model, -X, np.array([2, 0]))


def test_a_buffer_that_is_refilled_is_taken_as_it_was():
    def model(x):
        buffer = np.ones(3, "f")
        y = x + buffer
        buffer *= 5
        return y * buffer

    assert_same(export(model, X), model, X + 1)


def test_a_state_is_refused_and_is_left_as_it_was():
    model = L.LSTM(3, 2)
    with pytest.raises(ExportError, match="second call"):
        export(model, X)
    assert model.h is model.c is None


class Bookkeeper(chainer_lite.Chain):
    def __init__(self):
        super().__init__(layer=L.Linear(None, 2), norm=L.BatchNormalization(axis=0))
        self.calls, self.lengths, self.last = 0, [], {}
        self.add_persistent("seen", np.zeros(1))

    def forward(self, x):
        self.calls += 1
        self.seen += 1
        self.lengths.append(len(x))
        self.last["y"] = y = self.norm(self.layer(x))
        chainer_lite.report({"loss": F.sum(y)})
        return y


def test_an_export_leaves_no_trace_in_the_model_or_the_log():
    model, observation = Bookkeeper(), {}
    y = model(X)
    with chainer_lite.Reporter().scope(observation):
        export(model, X, input_shapes=[("N", 3)])
    assert (model.calls, model.seen.tolist(), model.lengths) == (1, [1], [len(X)])
    assert model.last["y"] is y
    assert observation == {}


def test_a_lazy_model_keeps_no_traced_value():
    export(model := Bookkeeper(), X)
    assert model.last == {}


def test_what_another_thread_writes_to_a_link_stays():
    class Logged(chainer_lite.Link):
        def forward(self, x):
            pool.submit(lambda: self.log.append(calls.append(0))).result()
            return x * 2

    model, calls = Logged(), []
    model.log = []
    with ThreadPoolExecutor(1) as pool:
        export(model, X)
    assert len(model.log) == len(calls) > 0


def test_a_lazy_model_keeps_the_weights_that_were_exported():
    model = chainer_lite.Sequential(L.Linear(None, 2), L.BatchNormalization(axis=0))
    model[0].add_hook(chainer_lite.link_hooks.SpectralNormalization())
    assert_same(export(model, X, input_shapes=[("N", 3)]), model, X[:1] + 1)


def test_work_in_another_thread_is_refused():
    with ThreadPoolExecutor(1) as pool, pytest.raises(ExportError, match="another thread"):
        export(lambda x: x + pool.submit(F.tanh, x).result(), X)


@pytest.mark.parametrize(
    "batch", [types.SimpleNamespace(mask=X), types.MappingProxyType({"masks": [X]})]
)
def test_arrays_that_cannot_become_inputs_are_refused(batch):
    with pytest.raises(TypeError, match="cannot become inputs"):
        export(lambda x, batch: x, (X, batch))


def test_a_model_that_writes_to_its_parameter_is_refused():
    layer = L.Linear(3, 2)

    def model(x):
        y = layer(x)
        layer.W.array[...] *= 0.5
        return y

    with pytest.raises(ExportError, match="writes to its parameter 'W'"):
        export(model, X)


def test_compiled_functions_adapters_and_autocast_export():
    L.LowRankAdapter(model := chainer_lite.Sequential(L.Linear(3, 2)), rank=1)
    model[0].lora_B.array[...] = 1
    assert_same(export(chainer_lite.compile(model), X), model, X + 1)
    rounded = chainer_lite.autocast("float16")(model.__call__)
    assert_same(export(rounded, X), rounded, X + 1, tolerance=2e-3)
