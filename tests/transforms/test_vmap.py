import collections
import copy
import itertools
import math
import threading

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import vmap
from tests.helpers import assert_close, host
from tests.transforms import users_ops

XS = np.arange(24.0).reshape(2, 3, 4) / 10


@pytest.mark.parametrize("in_axis", [0, 1, -1])
@pytest.mark.parametrize("out_axis", [0, 1, -1])
def test_axes(in_axis, out_axis, xp):
    calls = []
    actual = vmap(lambda x: calls.append(x.shape) or x.T @ x, in_axis, out_axis)(xp.asarray(XS))
    examples = np.moveaxis(XS, in_axis, 0)
    assert calls == [examples.shape[1:]]
    assert type(actual) is xp.ndarray
    assert_close(actual, np.stack([x.T @ x for x in examples], out_axis))


def test_pytrees_keywords_and_shared_arguments():
    Pair, text = collections.namedtuple("Pair", "a b"), object()

    def f(tree, other, *, shift):
        assert other is text
        return {"sum": Pair(tree["x"] + tree["y"][0] + shift, 1.5), "shared": tree["y"][1]}

    tree = {"x": XS, "y": [XS.transpose(1, 0, 2), XS[0]]}
    mapped = vmap(f, ({"x": 0, "y": [1, None]}, None), {"sum": 0, "shared": None})
    result = mapped(tree, text, shift=np.array([1.0, 2.0]))
    assert_close(result["sum"].a, 2 * XS + [[[1]], [[2]]])
    assert result["sum"].b.tolist() == [1.5, 1.5]
    assert result["shared"] is tree["y"][1]


def test_results_are_variables_only_where_they_need_to_be():
    link = L.Linear(4, 1, initialW=1)
    link.cleargrads()
    xs = XS.astype("f")
    same = vmap(lambda x: x)(xs)
    assert type(same) is type(vmap(F.relu)(xs)) is np.ndarray
    assert same.flags.writeable
    assert not np.shares_memory(same, xs)
    assert type(vmap(ch.grad(lambda x: F.sum(link(x))))(xs)) is np.ndarray
    assert type(vmap(F.relu)(ch.as_variable(xs))) is ch.Variable
    F.sum(vmap(link)(xs)).backward()
    assert_close(link.W.grad, xs.sum((0, 1))[None])


def test_an_empty_batch():
    assert vmap(lambda x: np.sum(np.sin(x).reshape(-1) @ XS.reshape(12, 2)))(XS[:0]).shape == (0,)
    with pytest.raises(TypeError, match="there are none"):
        vmap(users_ops.function_of(users_ops.OnVariables))(XS[:0], XS[:0])


def test_per_example_gradients_of_a_model(device):
    model = ch.Sequential(
        L.Convolution2D(None, 3, 3),
        L.GroupNormalization(3),
        F.relu,
        lambda x: F.max_pooling_2d(x, 2),
        L.Linear(4),
    )
    model.to_device(device)
    xs = device.send(np.random.rand(5, 2, 6, 6).astype("f"))
    ts = device.send(np.array([0, 3, 1, 1, 2], "i"))

    def gradients(x, t):
        loss = F.softmax_cross_entropy(model(x[None]), t[None])
        return ch.grad([loss], list(model.params()))

    actual = vmap(gradients)(xs, ts)
    expected = zip(*[gradients(xs[i], ts[i, ...]) for i in range(5)], strict=True)
    for got, want in zip(actual, expected, strict=True):
        assert type(got) is device.xp.ndarray
        assert_close(got, np.stack(list(map(host, want))), 1e-4, 1e-6)


INDEX_PARTS = {"i": None, "j": None, ":": slice(None), "n": None, ".": ..., "0": 0, "l": [1, 0]}
INDEXES = [
    "".join(letters)
    for count in (1, 2, 3)
    for letters in itertools.product(INDEX_PARTS, repeat=count)
    if letters.count(".") < 2 and {"i", "l"} & {*letters}
]


@pytest.mark.parametrize("axes", [(0, 0, 0), (None, 0, None), (0, None, None)])
def test_indexes_follow_numpy(axes):
    rng = np.random.default_rng(0)
    batch = (
        rng.random((3, 2, 3, 4, 2)),
        rng.integers(-2, 2, (3, 2)),
        rng.integers(2, size=(3, 5, 1)),
    )
    args = [x if axis == 0 else x[0] for x, axis in zip(batch, axes, strict=True)]
    examples = [
        [x if axis is None else x[k] for x, axis in zip(args, axes, strict=True)] for k in range(3)
    ]
    for letters in INDEXES:

        def taken(x, i, j, letters=letters):
            return x[tuple([(INDEX_PARTS | {"i": i, "j": j})[letter] for letter in letters])]

        def f(x, i, j, taken=taken):
            gradient = ch.grad(lambda x: F.sum(F.sin(taken(x, i, j))))(x)
            return taken(ch.as_variable(x), i, j), gradient

        values, gradients = vmap(f, axes)(*args)
        assert_close(values, np.stack([taken(*example) for example in examples]))
        assert_close(gradients, np.stack([f(*example)[1] for example in examples]))


@pytest.mark.parametrize("axis", [0, None])
def test_many_small_slices_of_a_large_array(axis):
    x, places = np.random.rand(2, 3000), np.array([[5, 5], [7, 2000]])

    def loss(x, place):
        return sum(F.sum(x[place + k] ** 2) + x[k] * x[..., 9] for k in range(3))

    actual = vmap(ch.grad(loss), (0, axis))(x, places if axis == 0 else places[1])
    for k in range(2):
        assert_close(actual[k], ch.grad(loss)(x[k], places[k if axis == 0 else 1]))


def test_a_users_op_keeps_its_own_state_and_shares_the_rest():
    class Noisy(ch.FunctionNode):
        def __init__(self, rng, log):
            self.rng, self.log, self.own = rng, log, {"noise": []}

        def forward(self, inputs):
            self.own["noise"].append(self.rng.random())
            self.log.append(inputs[0].shape)
            return (inputs[0] * self.own["noise"][0],)

        def backward(self, indexes, gys):
            return (gys[0] * self.own["noise"][0],)

    rng, log = np.random.default_rng(0), []
    values, slopes = vmap(ch.value_and_grad(lambda x: Noisy(rng, log).apply((x,))[0]))(np.ones(4))
    assert_close(values, np.random.default_rng(0).random(4))
    assert_close(slopes, values)
    assert log == [()] * 4


class Solver:
    def square(self, x):
        self.x = x
        return x**2


class Slots:
    __slots__ = ("x",)


class Square(ch.Function):
    """`store` leaves x in `self.state`, from where `load` takes it for `backward`."""

    def __init__(self, state, store, load):
        self.state, self.store, self.load = state, store, load

    def forward(self, inputs):
        self.store(self.state, inputs[0])
        return (inputs[0] ** 2,)

    def backward(self, inputs, gys):
        return (2 * self.load(self.state) * gys[0],)


@pytest.mark.parametrize(
    ("make", "store", "load"),
    [
        (dict, lambda d, x: d.update(x=x), lambda d: d["x"]),
        (collections.deque, collections.deque.append, lambda items: items[-1]),
        (collections.UserDict, lambda d, x: d.update(x=x), lambda d: d["x"]),
        (Slots, lambda slots, x: setattr(slots, "x", x), lambda slots: slots.x),
        (dict, lambda d, x: d.update(n=int(x.sum())), lambda d: XS[int(d["n"] > 10)]),
        (list, list.append, lambda items: items[0]),
        (Solver, Solver.square, lambda solver: solver.x),
        (lambda: np.zeros((3, 4)), np.copyto, np.asarray),
    ],
)
def test_state_is_each_examples_own_or_the_gradient_raises(make, store, load):
    def own(x):
        return Square(make(), store, load)(x)

    def shared(x):
        state = make()
        return Square(state, store, load)(x)

    def in_a_closure(x):
        state = make()
        return Square(None, lambda _, x: store(state, x), lambda _: load(state))(x)

    assert_close(vmap(ch.grad(lambda x: F.sum(own(x))))(XS), 2 * XS)
    for nested in (XS[None], XS[:, None]):
        assert_close(vmap(vmap(ch.grad(lambda x: F.sum(own(x)))))(nested), 2 * nested)
    for f in (shared, in_a_closure):
        assert_close(vmap(f)(XS), XS**2)
        with pytest.raises(RuntimeError, match="the examples share `state`"):
            ch.grad(lambda xs, f=f: F.sum(vmap(f)(xs)))(XS)
        with pytest.raises(RuntimeError, match="the examples share `state`"):
            vmap(ch.grad(lambda x, f=f: F.sum(f(x))))(XS)
        if make is dict:  # the last example leaves what the first did
            with pytest.raises(RuntimeError, match="the examples share `state`"):
                vmap(ch.grad(lambda x, f=f: F.sum(f(x))))(XS[[0, 1, 0]])


def test_what_an_op_holds():
    class Holder(ch.FunctionNode):
        steps = 0

        def __init__(self, seed):
            self.rng, self.lock = np.random.default_rng(seed), threading.Lock()
            self.table, self.run = np.zeros(100_000), self.draw

        def draw(self, x):
            tables.add(id(self.table))
            self.steps, self.noise = 7, self.rng.random()
            return x + self.noise

        def forward(self, inputs):
            return (self.run(inputs[0]),)

    def f(seed):
        def example(x):
            ops.append(Holder(seed))
            return ops[-1].apply((x,))[0] * ops[-1].steps

        return vmap(example)(np.zeros(3))

    ops, tables = [], set()
    assert_close(f(0), [7 * np.random.default_rng(0).random()] * 3)
    assert len(tables) == 1
    assert len(set(f(None))) == 3
    with pytest.raises(TypeError, match=r"Holder\.noise, which differs"):
        float(ops[-1].noise)


def test_counters_and_logs_are_no_shared_state():
    notes = collections.Counter(scale=2)

    class Noting(ch.FunctionNode):
        log = collections.deque()  # noqa: RUF012

        def __init__(self):
            self._info = {"peak": 0.0}

        def forward(self, inputs):
            notes["forward"] += 1
            self.log.append(inputs[0])
            self._info.update(peak=inputs[0].max(), shape=inputs[0].shape)
            return (inputs[0].ravel() * np.log(2),)

        def backward(self, indexes, gys):
            notes["backward"] += 1
            return (gys[0].reshape(self._info["shape"]) * np.log(notes["scale"]),)

    def f(x):
        ops.append(op := Noting())
        return F.sum(op.apply((x,))[0].reshape(op._info["shape"]))

    ops = []
    assert_close(vmap(ch.grad(f))(XS), np.full(XS.shape, np.log(2)))
    assert (notes["forward"], notes["backward"], len(Noting.log)) == (2, 2, 2)
    with pytest.raises(TypeError, match="differs between the examples"):
        float(ops[0]._info["peak"])


def test_a_mask_stays_a_plain_array_inside_a_derivative():
    assert_close(ch.grad(lambda w: np.sum(~vmap(lambda row: row > 1)(w) * w))(XS), XS <= 1)


def test_a_rule_never_bypasses_backward_or_an_override():
    class Reversal(ch.FunctionNode):
        def forward(self, inputs):
            return (inputs[0].copy(),)

        def backward(self, indexes, gys):
            return (-gys[0],)

        def batch(self, inputs, axes):
            return inputs[0] * 1

    def patched(x):
        op = Reversal()
        op.forward = lambda inputs: (3 * inputs[0],)
        return op.apply((x,))[0]

    assert_close(vmap(ch.grad(lambda x: Reversal().apply((x,))[0]))(np.ones(2)), [-1, -1])
    assert_close(vmap(patched)(XS), 3 * XS)
    for change in (
        lambda op: op.add_hook(ch.FunctionHook()),
        lambda op: setattr(op, "backward", id),
    ):
        with pytest.raises(RuntimeError, match="comes too late"):
            vmap(lambda x, change=change: change(F.relu(x).creator))(XS)


def test_a_shared_table_gets_one_gradient(xp):
    table, ids = xp.asarray(XS[0]), xp.asarray([[0, 1, 3], [0, 2, 3]])
    shapes = []

    class Shapes(ch.FunctionHook):
        def backward_preprocess(self, function, in_data, out_grad):
            shapes.append(out_grad[0].shape)

    with Shapes():
        gradient = ch.grad(lambda x: F.sum(vmap(lambda t: F.select_item(x, t))(ids)))(table)
    assert_close(gradient, [[2, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 2]])
    assert (2, 3, 4) not in shapes


def test_round():
    assert vmap(lambda x: (round(x, 1), round(x)))(np.array([1.26, 2.5]))[0].tolist() == [1.3, 2.5]


def test_a_users_rule_runs_once_and_is_checked():
    shapes = []

    class Once(users_ops.WithRules):
        def batch(self, inputs, axes):
            shapes.append(([x.shape for x in inputs], axes))
            return super().batch(inputs, axes)

    class Wrong(users_ops.OnVariables):
        def batch(self, inputs, axes):
            return inputs[0][0]

    assert_close(vmap(users_ops.function_of(Once), (0, None))(XS, XS[1]), XS**3 * XS[1])
    assert shapes == [([(2, 3, 4), (3, 4)], (0, None))]
    with pytest.raises(TypeError, match=r"output 0 of batch has shape \(3, 4\)"):
        vmap(users_ops.function_of(Wrong))(XS, XS)


def assign(x):
    np.zeros(3)[:] = x


@pytest.mark.parametrize(
    "look",
    [
        *(bool, int, float, math.sin, np.asarray, ch.as_array, assign, "{:.1f}".format),
        lambda x: x if x > 0 else -x,
        lambda x: max(x, 0),
        lambda x: x.array,
        lambda x: F.relu(x).data,
        lambda x: x.item(),
        lambda x: x[x > 0],
    ],
)
def test_looking_at_a_batched_value_raises(look):
    with pytest.raises(TypeError, match="vmap"):
        vmap(look)(np.ones(3))


def test_printing_and_copying():
    texts = []
    assert_close(vmap(lambda x: texts.append(f"{x}") or copy.deepcopy(x))(XS), XS)
    assert texts == ["batched array(shape=(3, 4), dtype=float64)"]


def test_nothing_batched_is_stored():
    w, kept = ch.Variable(np.ones(())), []
    with pytest.raises(RuntimeError, match="cannot be stored in `grad`"):
        vmap(lambda x: F.sum(x * w).backward())(XS)
    assert w.grad is None
    with pytest.raises(RuntimeError, match="cannot be unchained"):
        vmap(lambda x: (x * w).unchain_backward())(XS)
    vmap(kept.append)(XS)
    for use in (lambda: kept[0] * w, lambda: vmap(lambda x: x * kept[0] * w)(XS)):
        with pytest.raises(RuntimeError, match="a vmap that has returned"):
            use()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: vmap(np.add)(XS, XS[0]), r"differ: axis 0 of \(2, 3, 4\), axis 0 of \(3, 4\)"),
        (lambda: vmap(np.sin, None)(XS), "there is none"),
        (lambda: vmap(np.add)(XS, 1.0), "Give None to share"),
        (lambda: vmap(np.sin, 3)(XS), "axis 3 for an array of 3"),
        (lambda: vmap(np.sin, 0, 3)(XS), "out_axes has axis 3"),
        (lambda: vmap(np.sin, (0, 0))(XS), "2 entries for 1 values"),
        (lambda: vmap(np.sin, 0, (0,))(XS), "1 entries for a single value"),
        (lambda: vmap(np.sin, 0, None)(XS), "differs between the examples"),
        (lambda: vmap(np.sin, 0.5), "only integers and None"),
        (lambda: vmap(lambda x: "text")(XS), "holds a str"),
        (lambda: vmap(F.maximum)(XS, XS[..., :2]), r"\(3, 4\), .*\(3, 2\)"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(TypeError, match=message):
        mistake()
