"""Every op is a value with a rule for each transform, and the sample tables prove the rules."""

import importlib
import pkgutil

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite.autograd.function_node import GRAPH_ATTRIBUTES, FunctionNode
from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.op import Exemption, Op, rule_of, takes_batched_values
from chainer_lite.backends.arrays import is_array
from chainer_lite.support.declarations import is_ours
from chainer_lite.transforms import tape
from tests.helpers import host
from tests.ops.running import evaluate, seeded_gradients
from tests.ops.table import as_tuple, holds_floats, weights_for
from tests.ops.test_samples import DIFFERENTIABLE, SAMPLES, assert_all_close, for_each

EXAMPLES = 3


def built_in_ops():
    """The classes that compute something."""
    for name in ("functions", "links", "distributions", "distributed", "transforms"):
        package = importlib.import_module(f"chainer_lite.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    found, pending = {}, [Op]
    while pending:
        found[kind := pending.pop()] = None
        pending += kind.__subclasses__()
    has_formula = {kind: hasattr(kind, "value") for kind in found if hasattr(kind, "scalars")}
    return [
        kind
        for kind in found
        if is_ours(kind) and has_formula.get(kind, kind.compute is not Op.compute)
    ]


def missing_rules(kind):
    op = object.__new__(kind)
    is_covered = {
        "jvp": kind.vjp is Op.vjp or rule_of(op, "jvp") is not None,
        "batch": takes_batched_values(op),
    }
    return [
        name
        for name, covered in is_covered.items()
        if not (covered or isinstance(getattr(kind, name), Exemption))
    ]


@pytest.mark.parametrize("kind", built_in_ops(), ids=lambda kind: kind.__name__)
def test_each_op_has_its_rules_or_says_why_not(kind):
    assert not missing_rules(kind)
    assert kind._is_built_in, "it overrides a method of Chainer's, and so takes the checked path"
    assert not set(kind._parameters) & set(dir(FunctionNode))
    if kind._residuals and not isinstance(kind.batch, Exemption):
        assert issubclass(kind, FusedOp), "a batch rule leaves no residuals for vjp"


def test_an_op_without_rules_is_found():
    class Bare(Op):
        def compute(self, x):
            return x

        def vjp(self, wanted, gy):
            return (gy,)

    assert missing_rules(Bare) == ["jvp", "batch"]


def holds_an_array(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return any(map(holds_an_array, value))
    return is_array(value) or isinstance(value, chainer_lite.Variable)


class Applications(chainer_lite.FunctionHook):
    """Notes each built-in op with its inputs."""

    def __init__(self):
        self.seen = []

    def forward_preprocess(self, function, in_data):
        if isinstance(function, Op):
            self.seen.append((function, in_data))


def applications(sample, device, order):
    with Applications() as hook:
        evaluate(chainer_lite, sample, device.send(sample.arrays("float32")), order)
    return hook.seen


@for_each(SAMPLES)
def test_ops_are_values(sample):
    """An op holds its parameters and its declared residuals, and a copy of it does the same."""
    for op, _ in applications(sample, chainer_lite.get_device(-1), order=2):
        declared = {*op._parameters, *op._residuals, *GRAPH_ATTRIBUTES, "scalars"}
        assert set(vars(op)) - declared <= {"_retained_inputs"}, op.label
        assert op.label == "Forget" or not holds_an_array(op.parameters), op.label
        assert repr(op) == repr(op.fresh())
        assert repr(op).startswith(f"{type(op).__name__}(")


@for_each(SAMPLES)
def test_forward_cpu_and_forward_gpu(sample, xp):
    device = chainer_lite.get_device(-1 if xp is np else 0)
    for op, inputs in applications(sample, device, order=1):
        is_on_cpu = all(isinstance(x, np.ndarray) for x in inputs)
        own, other = ("forward_cpu", "forward_gpu")[:: 1 if is_on_cpu else -1]
        xp.random.seed(1)
        expected = [y.array for y in op.fresh().apply(inputs)]
        xp.random.seed(1)
        actual = getattr(op.fresh(), own)(inputs)
        assert type(actual) is tuple
        for got, want in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(host(got), host(want), strict=True)
        with pytest.raises(TypeError, match=f"Call {own}"):
            getattr(op.fresh(), other)(inputs)


# Forward mode


def differentiated(sample, arrays):
    """The call as a function of the inputs that have gradients, and the indexes of those."""
    indexes = [at for at, array in enumerate(arrays) if sample.has_gradient(at, array)]

    def function(*chosen):
        given = dict(zip(indexes, chosen, strict=True))
        inputs = [
            given.get(at) if at in given else chainer_lite.Variable(x, requires_grad=False)
            for at, x in enumerate(arrays)
        ]
        return [y for y in as_tuple(sample.call(F, *inputs)) if holds_floats(y)]

    return function, indexes


def differences(sample, arrays, tangents, step=1e-4):
    """The derivative along the tangents, by central differences of fourth order in float64."""
    function, indexes = differentiated(sample, arrays)

    def at(steps):
        moved = [arrays[i] + steps * step * t for i, t in zip(indexes, tangents, strict=True)]
        return [y.array for y in function(*[chainer_lite.Variable(np.asarray(x)) for x in moved])]

    with chainer_lite.using_config("use_numba", "never"), np.errstate(invalid="ignore"):
        columns = zip(at(-2), at(-1), at(1), at(2), strict=True)
        return [(8 * (c - b) - (d - a)) / (12 * step) for a, b, c, d in columns]


def assert_near(actual, expected, tolerance):
    """Where a value is infinite, differences give no number."""
    for got, want in zip(map(host, actual), expected, strict=True):
        is_known = np.isfinite(want)
        scale = np.abs(want[is_known]).max(initial=1)
        np.testing.assert_allclose(got[is_known], want[is_known], rtol=0, atol=tolerance * scale)


@for_each(DIFFERENTIABLE)
def test_jvp_against_differences(sample, device, host_gpu):
    dtype = "float32" if host_gpu else "float64"  # its kernels are compiled for that already
    arrays = sample.arrays(dtype)
    function, indexes = differentiated(sample, device.send(arrays))
    primals = [arrays[at] for at in indexes]
    tangents = weights_for(primals, seed=2)
    _, actual = chainer_lite.jvp(function, device.send(primals), device.send(tangents))
    wide = [x.astype(float) if holds_floats(x) else x for x in arrays]
    assert_near(actual, differences(sample, wide, tangents, 1e-5), 1e-4 if host_gpu else 1e-7)
    if sample.id in ("operator.mul-constant", "operator.mul-reflected"):
        dtype = "float64"  # as in NumPy, since their constant is an np.float64
    assert all(t.dtype == dtype and device.is_array_supported(t) for t in actual)


@for_each(DIFFERENTIABLE)
def test_jvp_by_each_input_and_of_the_gradient(sample):
    """A rule must take None for any tangent, and the ops of each `vjp` need rules too."""
    arrays = sample.arrays("float64")
    function, indexes = differentiated(sample, arrays)
    primals = [arrays[at] for at in indexes]
    tangents = weights_for(primals, seed=2)

    def loss(*xs):
        ys = function(*xs)
        return sum(F.sum(y * w) for y, w in zip(ys, weights_for(ys, seed=1), strict=True))

    gradient = chainer_lite.grad(loss, tuple(range(len(primals))))
    with np.errstate(invalid="ignore"):  # an infinite output has an infinite loss
        for at, (gx, t) in enumerate(zip(gradient(*primals), tangents, strict=True)):
            constants = [chainer_lite.as_variable(x) for x in primals]

            def of_one(x, at=at, constants=constants):
                return loss(*constants[:at], x, *constants[at + 1 :])

            _, change = chainer_lite.jvp(of_one, [primals[at]], [t])
            assert_all_close([change], [np.asarray((gx * t).sum())], "float64")
        expected = as_tuple(chainer_lite.hvp(loss, primals, tangents))
        assert_all_close(chainer_lite.jvp(gradient, primals, tangents)[1], expected, "float64")


@for_each([sample for sample in DIFFERENTIABLE if not sample.id.endswith("empty")])
def test_batches_of_tangents_and_of_gradients(sample):
    """As `jacobian` sends them through a graph, which the examples share."""
    arrays = sample.arrays("float64")
    function, indexes = differentiated(sample, arrays)
    primals = [arrays[at] for at in indexes]
    outputs, pull_back = chainer_lite.vjp(function, *primals)

    def push_forward(tangents):
        return chainer_lite.jvp(function, primals, tangents)[1]

    for linear_map, models in ((push_forward, primals), (pull_back, outputs)):
        vectors = [weights_for(models, seed) for seed in range(2)]
        actual = chainer_lite.vmap(linear_map)(stacked(vectors))
        assert_all_close(actual, stacked(map(linear_map, vectors)), "float64")


# vmap


def stacked(examples):
    return [np.stack(list(map(host, column))) for column in zip(*examples, strict=True)]


def with_gradients(sample, has_gradients):
    """The call's outputs, and then one example's gradients."""

    def function(*inputs):
        outputs = as_tuple(sample.call(F, *inputs))
        wanted = [x for x, has in zip(inputs, has_gradients, strict=True) if has]
        return [*outputs, *(seeded_gradients(chainer_lite, outputs, wanted, 1) if wanted else [])]

    return function


def check_vmap(sample, device, dtype, mapped):
    """Compare outputs, each example's gradients, and gradients of the batch with a loop's."""
    first = sample.arrays(dtype)
    has_gradients = [sample.has_gradient(at, array) for at, array in enumerate(first)]
    others = [sample.arrays(dtype, seed) for seed in range(EXAMPLES)]
    examples = [[x if at in mapped else first[at] for at, x in enumerate(xs)] for xs in others]
    function = with_gradients(sample, has_gradients)

    def variables(arrays, device):
        pairs = zip(arrays, has_gradients, strict=True)
        return [chainer_lite.Variable(device.send(x), requires_grad=has) for x, has in pairs]

    batch = [x if at in mapped else first[at] for at, x in enumerate(stacked(examples))]
    inputs = variables(batch, device)
    in_axes = tuple([0 if at in mapped else None for at in range(len(first))])
    actual = chainer_lite.vmap(function, in_axes)(*inputs)
    with chainer_lite.using_config("use_numba", "never"):
        cpu = chainer_lite.get_device(-1)
        expected = stacked([function(*variables(xs, cpu)) for xs in examples])
    plain = function(*variables(examples[0], device))  # indices may be narrower on a GPU
    assert [y.dtype for y in actual] == [y.dtype for y in plain]
    assert_all_close(actual, expected, dtype)
    assert all(device.is_array_supported(chainer_lite.as_array(y)) for y in actual)

    if wanted := [at for at, has in enumerate(has_gradients) if has]:
        outputs = [y for y in actual[: -len(wanted)] if holds_floats(y)]
        weights = weights_for([y[0] for y in outputs], 1)
        seeds = [
            np.broadcast_to(w, y.shape).astype(dtype) for w, y in zip(weights, outputs, strict=True)
        ]
        gxs = chainer_lite.grad(outputs, [inputs[at] for at in wanted], device.send(seeds))
        for at, gx, want in zip(wanted, gxs, expected[-len(wanted) :], strict=True):
            want = want if at in mapped else want.sum(0)
            assert_all_close([np.zeros_like(want) if gx is None else gx], [want], dtype)


def mappable(sample):
    return [at for at in range(len(sample.inputs)) if at not in sample.shared]


@for_each(list(filter(mappable, SAMPLES)))
def test_vmap_against_a_loop(sample, device, host_gpu):
    check_vmap(sample, device, "float32" if host_gpu else "float64", mappable(sample))


@for_each([sample for sample in SAMPLES if len(mappable(sample)) > 1])
def test_vmap_over_each_input_alone(sample):
    for at in mappable(sample):
        check_vmap(sample, chainer_lite.get_device(-1), "float64", [at])


@for_each([sample for sample in SAMPLES if sample.shared])
def test_vmap_refuses_what_it_cannot_map_over(sample):
    for at in sample.shared:
        with pytest.raises((TypeError, RuntimeError), match="vmap"):
            check_vmap(sample, chainer_lite.get_device(-1), "float64", [at])


@for_each(list(filter(mappable, SAMPLES)))
def test_vmap_of_vmap(sample):
    """The inner one maps over the last input, and the outer one over the first."""
    arrays, indexes = sample.arrays("float64"), mappable(sample)
    has_gradients = [sample.has_gradient(at, array) for at, array in enumerate(arrays)]
    outer, inner = indexes[0], indexes[-1]
    function = with_gradients(sample, has_gradients)

    def example(i, j):
        xs = list(arrays)
        xs[outer] = sample.arrays("float64", i)[outer]
        xs[inner] = sample.arrays("float64", j + 2 * i * (inner == outer))[inner]
        return xs

    def call(function, xs):
        pairs = zip(xs, has_gradients, strict=True)
        return function(*[chainer_lite.Variable(x, requires_grad=has) for x, has in pairs])

    grid = [[example(i, j) for j in range(2)] for i in range(2)]
    batch = list(arrays)
    batch[outer] = np.stack([row[0][outer] for row in grid])
    batch[inner] = np.stack([xs[inner] for xs in grid[0]])
    if inner == outer:
        batch[inner] = np.array([[xs[inner] for xs in row] for row in grid])
    mapped = function
    for index in (inner, outer):
        mapped = chainer_lite.vmap(
            mapped, [0 if at == index else None for at in range(len(arrays))]
        )
    expected = stacked([stacked([call(function, xs) for xs in row]) for row in grid])
    assert_all_close(call(mapped, batch), expected, "float64")


@for_each(DIFFERENTIABLE)
def test_the_pass_for_missing_data_skips_no_element_that_is_used(sample, monkeypatch):
    arrays = sample.arrays("float64")
    function, indexes = differentiated(sample, arrays)
    ys, pull_back = chainer_lite.vjp(function, *[arrays[at] for at in indexes])
    expected = pull_back(weights_for(ys, seed=3))
    monkeypatch.setattr(tape, "may_be_spoilt", lambda outputs, gradients: True)
    assert_near(pull_back(weights_for(ys, seed=3)), expected, 1e-12)
