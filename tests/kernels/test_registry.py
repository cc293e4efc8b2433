"""Each kernel does only what it declares, on every row of the sample tables."""

import copy

import numpy as np
import pytest

import chainer_lite
from chainer_lite import distributions, optimizer_hooks, optimizers
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.backends.tracers import TraceHooks, tracing_with
from chainer_lite.kernels import registry
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.registry import PURE, RANDOM, declaration_of, first, kernel, writes
from tests.ops.running import evaluate
from tests.ops.table import Refusal, Sample, collect

SAMPLES = collect(Sample)
# These raise only when they see the numbers.
BAD_NUMBERS = [row for row in collect(Refusal) if row.only_on_cpu]


def arrays_in(value):
    if isinstance(value, tuple | list):
        return [array for item in value for array in arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def shares_memory(array, others):
    return any(np.shares_memory(array, other) for other in others)


def random_state():
    _, key, *rest = np.random.get_state()
    return key.tobytes(), rest


class Auditor(TraceHooks):
    """Notes each way in which a kernel, or one that it calls, breaks its declaration."""

    def __init__(self):
        self.faults = set()
        self.shapes = []
        self._running = []

    def _require(self, holds, function, fault):
        if not holds:
            self.faults.add(f"{function.__name__} {fault}")

    def asks_for_numba(self):
        for function in self._running:
            self._require("numba" in declaration_of(function).backends, function, "uses Numba")
        return False

    def kernel(self, function, arguments):
        declared, given = declaration_of(function), arrays_in(arguments)
        self._require("numpy" in declared.backends, function, "uses NumPy")
        targets = arrays_in(declared.written(arguments))
        others = [x for x in given if not shares_memory(x, targets)]
        contents, state = [x.tobytes() for x in others], random_state()
        self._running.append(function)
        try:
            result = function(*arguments)
        except Exception:
            self._require(declared.may_raise, function, "raises")
            raise
        finally:
            self._running.pop()
        self._require(contents == [x.tobytes() for x in others], function, "writes")
        self._require(declared.draws or state == random_state(), function, "draws")
        is_view = any(shares_memory(y, given) for y in arrays_in(result))
        self._require(declared.view != "never" or not is_view, function, "returns a view")
        if not self._running:
            self.shapes.append((function, [y.shape for y in arrays_in(result)]))
        return result


@pytest.fixture
def audited(monkeypatch):
    """Runs a function under a new Auditor. Every kernel that can use Numba asks, and is refused."""
    monkeypatch.setattr(jit, "MIN_ELEMENTS", 0)

    def run(function, *arguments):
        auditor = Auditor()
        monkeypatch.setattr(jit, "is_enabled", auditor.asks_for_numba)
        with tracing_with(auditor):
            function(*arguments)
        return auditor

    return run


@pytest.mark.parametrize("order", [1, 2])  # a fused gradient serves only the last order
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.id)
def test_kernels_keep_their_declarations_forward_and_backward(sample, order, audited):
    one, other = [
        audited(evaluate, chainer_lite, sample, sample.arrays("float64", seed), order)
        for seed in (0, 1)
    ]
    assert one.faults | other.faults == set()
    for (function, shapes), again in zip(one.shapes, other.shapes, strict=False):
        if (function, shapes) != again:
            assert declaration_of(function).sized_by_data != "never", function
            break


@pytest.mark.parametrize("row", BAD_NUMBERS, ids=lambda row: row.message[:40])
def test_a_kernel_that_refuses_numbers_says_so(row, audited):
    arrays = Sample("refused", row.call, None, row.inputs).arrays("float32")

    def refuse():
        with pytest.raises(Exception, match=row.message):
            row.call(F, *map(chainer_lite.Variable, arrays))

    assert audited(refuse).faults == set()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("method", [optimizers.SGD, optimizers.Adam])
@pytest.mark.parametrize(
    "hook",
    [
        None,
        optimizer_hooks.GradientClipping(0.1),
        optimizer_hooks.GradientNoise(0.1),
        optimizer_hooks.GradientLARS(),
    ],
)
def test_the_kernels_of_a_training_step_keep_their_declarations(hook, method, dtype, audited):
    with chainer_lite.using_config("dtype", dtype):
        model = chainer_lite.Sequential(
            L.EmbedID(9, 4), L.Linear(8, 3), L.BatchNormalization(3), F.dropout
        )
    optimizer = method().setup(model)
    if hook is not None:
        optimizer.add_hook(copy.copy(hook))

    def train():
        for finetunes in (False, True):
            h = model[1](model[0](np.random.randint(9, size=(5, 2))))
            y = model[3](model[2](h, finetune=finetunes))
            model.cleargrads()
            F.softmax_cross_entropy(y, np.arange(5) % 3).backward()
            optimizer.update()

    auditor = audited(train)
    assert auditor.faults == set()
    assert not all(declaration_of(function).is_pure for function, _ in auditor.shapes)


def spectrally_normalized(x, t):
    return L.Linear(4, 3).add_hook(chainer_lite.link_hooks.SpectralNormalization())(x)


def attention_with_dropout(x, t):
    q = x.reshape(1, 1, 5, 4)
    return F.scaled_dot_product_attention(q, q, q, dropout_ratio=0.5)


BEYOND_THE_TABLES = {
    "rrelu": lambda x, t: F.rrelu(x),
    "gaussian": lambda x, t: F.gaussian(x, x),
    "attention": attention_with_dropout,
    "dropconnect": lambda x, t: L.SimplifiedDropconnect(4, 3)(x),
    "spectral": spectrally_normalized,
    "sampled": lambda x, t: L.NegativeSampling(4, [1, 2, 3, 4], 2)(x, t),
    "tree": lambda x, t: L.BinaryHierarchicalSoftmax(4, ((0, 1), (2, 3)))(x, t),
    "coo": lambda x, t: x * chainer_lite.utils.to_coo(x.array).to_dense(),
    "clusters": lambda x, t: L.AdaptiveSoftmax(4, [2, 4], shrink=2)(x, t),
    "slices": lambda x, t: x[0] * x[1] + x[t][2],
}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", BEYOND_THE_TABLES)
def test_the_kernels_of_noise_and_links_keep_their_declarations(name, order, audited):
    x, t = chainer_lite.Variable(np.random.rand(5, 4).astype("f")), np.arange(5, dtype="i") % 4

    def differentiate():
        y = F.sum(BEYOND_THE_TABLES[name](x, t))
        chainer_lite.grad([y], [x], enable_double_backprop=order == 2)

    assert audited(differentiate).faults == set()


def test_the_kernels_of_transforms_keep_their_declarations(audited):
    constant = np.random.rand(3, 3)
    hessian = chainer_lite.hessian(lambda x: F.det(x * constant) + np.sum(x[0] * x[1]))
    assert audited(hessian, np.random.rand(3, 3)).faults == set()


def test_the_kernels_of_distributions_keep_their_declarations(audited):
    p = np.array([0.2, 0.3, 0.5])

    def draw():
        for family in (
            distributions.Normal(p, p),
            distributions.Gamma(p, p),
            distributions.Bernoulli(p),
            distributions.Categorical(p),
            distributions.OneHotCategorical(p),
            distributions.MultivariateNormal(p, scale_tril=np.eye(3)),
        ):
            family.log_prob(family.sample(4))

    auditor = audited(draw)
    assert auditor.faults == set()
    assert any(declaration_of(function).draws for function, _ in auditor.shapes)


@pytest.mark.parametrize(
    ("kind", "body", "fault"),
    [
        (PURE, lambda x, y: y.fill(2), "writes"),
        (writes(first), lambda x, y: y.fill(2), "writes"),
        (PURE, lambda x, y: np.random.rand(), "draws"),
        (RANDOM, lambda x, y: x[1:], "returns a view"),
        (PURE, lambda x, y: basic.copy(x), "uses Numba"),
    ],
)
def test_the_audit_finds_a_false_declaration(kind, body, fault, audited, monkeypatch):
    monkeypatch.setattr(registry, "_declarations", dict(registry.KERNELS))
    liar = kernel(kind, "numpy")(body)
    assert audited(liar, np.ones(3), np.ones(3)).faults == {f"<lambda> {fault}"}


def test_every_kernel_declares_its_back_ends():
    assert [function for function, own in registry.KERNELS.items() if not own.backends] == []
    with pytest.raises(ValueError, match="back ends must be some of"):
        kernel(PURE, "numpy cuda")


def test_of_an_unknown_function_nothing_is_promised():
    unknown = declaration_of(print)
    assert (unknown.is_pure, unknown.draws, unknown.may_raise) == (False, True, True)
    assert unknown.written((1, 2)) == (1, 2)
