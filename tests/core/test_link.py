import copy
import functools
import itertools
import pickle
import random
import sys

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Chain, ChainList, Link, Parameter, Sequential
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.helpers import assert_close, copy_state, f32, host


def model():
    return Chain(tail=ChainList(L.Linear(None, 1), L.BatchNormalization(2)), head=L.Linear(2, 2))


def paths(link):
    return [path for path, _ in link.namedparams()]


def test_walking_the_hierarchy():
    chain = model()
    assert paths(chain) == [
        "/head/W",
        "/head/b",
        "/tail/0/W",
        "/tail/0/b",
        "/tail/1/beta",
        "/tail/1/gamma",
    ]
    assert [path for path, _ in chain.namedlinks()] == ["/", "/head", "/tail", "/tail/0", "/tail/1"]
    assert [link.name for link in chain.links(skipself=True)] == ["head", "tail", "0", "1"]
    assert len(list(chain.params(include_uninit=False))) == 5
    with pytest.warns(UserWarning, match="'W' is not initialized"):
        assert chain.count_params() == 11
    assert str(chain).startswith("Chain(\n  (head): Linear(in_size=2, out_size=2, nobias=False),\n")
    del chain.tail, chain["head"].b
    assert paths(chain) == ["/head/W"]


def test_only_init_scope_registers():
    link = Link(a=(2, 3), b=(2, "d"))
    link.outside = Parameter(0, 1)
    link.add_param("c", initializer=1)
    link.register_persistent("a")
    assert paths(link) == ["/b", "/c"]
    assert (link.a.shape, link.b.shape, link.b.dtype, link.b.name) == (
        (2, 3),
        (2,),
        np.float64,
        "b",
    )


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: L.Linear(1, 1).add_param("W"), AttributeError, "attribute exists"),
        (lambda: Link().register_persistent("x"), AttributeError, "no such attribute"),
        (lambda: Chain(params=Link()), AttributeError, "attribute exists"),
        (lambda: ChainList(F.relu), TypeError, "Expected a Link"),
        (lambda: Link.__new__(Link).init_scope().__enter__(), RuntimeError, r"super\(\).__init__"),
        (lambda: Link().copy("deep"), ValueError, "mode must be"),
        (lambda: Sequential(1), ValueError, "callable"),
        (lambda: Sequential()(1), RuntimeError, "no layers"),
        (lambda: L.Linear(1, 2).copyparams(L.Linear(1, 1)), ValueError, "/W has shape"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize("mode", ["share", "copy", "init"])
def test_copy(mode):
    original = model()
    with original.init_scope():
        original.tied = original.head.W
    original.head.W.grad = np.ones((2, 2), "f")
    twin = original.copy(mode)
    assert paths(twin) == paths(original)
    assert twin.tied is twin.head.W is not original.head.W
    assert (twin.head.W.array is original.head.W.array) == (mode == "share")
    assert (twin.tail[1].avg_mean is original.tail[1].avg_mean) == (mode == "share")
    assert np.array_equal(twin.head.W.array, original.head.W.array) == (mode != "init")
    assert original.head.W.grad is not None
    assert (twin.head.name, twin.head.copy(mode).name) == ("head", None)
    twin.tail.append(Link())
    assert len(original.tail) == 2


def test_repeat():
    stack = Sequential(L.Linear(2, 2), F.relu).repeat(3)
    assert len({block[0].W.array.tobytes() for block in stack}) == 3
    assert len(stack.flatten()) == 6


def test_copyparams_and_addgrads_cross_devices(xp):
    source, target = (
        model(),
        model().to_device(chainer_lite.backends.get_device_from_array(xp.ones(1))),
    )
    F.sum(source.tail[0](source.tail[1](source.head(f32([1, 2], [3, 5]))))).backward()
    target.copyparams(source)
    target.addgrads(source)
    assert isinstance(target.tail[1].avg_mean, xp.ndarray)
    assert_close(target.tail[1].avg_mean, source.tail[1].avg_mean)
    for ours, theirs in zip(target.params(), source.params(), strict=True):
        assert ours.xp is xp
        assert_close([host(ours.array), host(ours.grad)], [theirs.array, theirs.grad])


@pytest.mark.gpu
def test_moving_keeps_shared_arrays_shared_and_calls_overrides():
    class Old(Link):
        table = f32(1)

        def to_gpu(self, device=None):
            self.table = chainer_lite.cuda.to_gpu(self.table, device)
            return super().to_gpu(device)

    first = L.Linear(1, 1)
    chain = Chain(first=first, second=first.copy(), old=Old(), lazy=L.Linear(2)).to_gpu()
    assert chain.first.W.array is chain.second.W.array
    assert isinstance(chain.old.table, chain.xp.ndarray)
    assert chain.lazy(chain.xp.ones((1, 3), "f")).xp is chain.xp is not np
    assert chain.to_cpu().lazy.W.xp is np


def test_serialize_fills_lazy_parameters(xp):
    source, target = (
        model(),
        model().to_device(chainer_lite.backends.get_device_from_array(xp.ones(1))),
    )
    source.tail[0](f32([1, 2, 3]))
    source.tail[1].N = 4
    assert "tail/1/avg_var" in copy_state(source, target)
    assert (target.tail[1].N, target.tail[0].W.xp) == (4, xp)
    assert_close(target.tail[0].W, source.tail[0].W)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_model_with_its_optimizer_is_copied_whole(duplicate):
    original = chainer_lite.optimizers.Adam().setup(Sequential(L.Linear(2, 1), F.tanh))
    original.update(original.target, f32([1, 2]))
    twin = duplicate(original)
    for optimizer in (original, twin):
        optimizer.alpha = 0.1
        optimizer.update(optimizer.target, f32([1, 2]))
    assert_close(twin.target[0].W, original.target[0].W, rtol=0)


def test_chain_list_is_a_list():
    a, b, c, d = (Link() for _ in range(4))
    chain = ChainList(a)
    chain += [b, c]
    chain.insert(0, d)
    chain.reverse()
    chain.remove(b)
    assert (chain.pop(), list(chain), chain[-1:]) == (d, [c, a], [a])
    assert (c.name, a.name) == ("0", "1")
    with pytest.raises(TypeError):
        chain[0] = None
    assert list(chain.children()) == [c, a]


def test_sequential():
    first, second = L.Linear(1, 1, initialW=2), L.Linear(1, 1, initialW=3)
    fork, drop = (lambda x: (x, x)), functools.partial(F.dropout, ratio=0)
    pipeline = Sequential(fork, F.add, first) + Sequential(drop, second)
    assert_close(pipeline(f32([1])), [[12]])
    assert paths(pipeline) == ["/0/W", "/0/b", "/1/W", "/1/b"]
    assert (
        pipeline.index(second),
        pipeline.count(fork),
        pipeline.count_by_layer_type("Linear"),
    ) == (4, 1, 2)
    pipeline.remove_by_layer_type("dropout")
    pipeline.remove(first)
    pipeline.insert(0, F.relu)
    assert list(reversed(pipeline)) == [second, F.add, fork, F.relu]
    assert (first in pipeline, paths(pipeline)) == (False, ["/0/W", "/0/b"])


@pytest.mark.parametrize(
    ("pattern", "change", "numbers"),
    [
        ("LLLL", "", "0321"),
        ("LLffL", "", "021"),
        ("fLLLL", "", "0132"),
        ("ffLfLfLfL", "", "0123"),
        ("LLLL", "model = model.copy()", "0321"),
        ("LLLL", "del model[1]", "021"),
        ("LLLL", "model[2] = Link()", "0312"),
        ("LLLL", "model.insert(0, Link())", "01432"),
        ("fLfLL", "model.insert(1, Link())", "1023"),
        ("fLfLL", "model.insert(-1, Link())", "0123"),
    ],
)
def test_sequential_numbers_its_links_as_chainer_does(pattern, change, numbers):
    """The numbers were read from Chainer 7.8.1."""
    layers = [chainer_lite.Link() if letter == "L" else F.relu for letter in pattern]
    names = {"model": Sequential(*layers), "Link": chainer_lite.Link}
    exec(change, names)
    assert "".join(layer.name for layer in names["model"] if layer is not F.relu) == numbers


def test_copyparams_and_addgrads_call_a_childs_override():
    class Stubborn(L.Linear):
        def copyparams(self, link, copy_persistent=True):
            self.b.array[...] = 7

        def addgrads(self, link):
            self.b.grad = self.b.array * 2

    target, source = (Sequential(L.Linear(1, 1), Sequential(Stubborn(1, 1))) for _ in range(2))
    source(np.ones((1, 1), "f")).backward()
    target.copyparams(source)
    target.addgrads(source)
    assert (target[0].W.array, target[0].W.grad) == (source[0].W.array, source[0].W.grad)
    assert (target[1][0].b.array, target[1][0].b.grad) == (7, 14)


def test_copyparams_finds_parameters_that_only_an_override_lists():
    class Table(Link):
        def __init__(self, value):
            super().__init__()
            self.rows = {"a": Parameter(f32(value))}

        def namedparams(self, include_uninit=True):
            return ((f"/{name}", param) for name, param in self.rows.items())

    (target := Chain(table=Table(0))).copyparams(Chain(table=Table(7)))
    assert target.table.rows["a"].item() == 7


@pytest.mark.parametrize("move", [Link.to_cpu, lambda link: link.to_device(-1)])
def test_a_move_calls_each_override_once(move):
    calls = []

    class Old(Chain):
        def to_cpu(self):
            calls.append(self.name)
            return super().to_cpu()

    class New(Chain):
        def to_device(self, device):
            calls.append(self.name)
            return super().to_device(device)

    move(Chain(a=Old(b=Old(c=New(d=Old()))), e=ChainList(New())))
    assert calls == ["a", "b", "c", "d", "0"]
    calls.clear()
    Old().to_device(-1)
    assert calls == [None]


@pytest.mark.parametrize("kind", [ChainList, Sequential])
@pytest.mark.parametrize("way", ["constructor", "append", "add_link", "extend"])
def test_building_a_list_takes_linear_work(kind, way):
    def calls(count):
        links, events = [Link() for _ in range(count)], itertools.count()
        sys.setprofile(lambda *_: next(events))
        try:
            chain = kind(*links) if way == "constructor" else kind()
            for link in links if way != "constructor" else ():
                getattr(chain, way)([link] if way == "extend" else link)
        finally:
            sys.setprofile(None)
        assert list(chain) == links
        return next(events)

    assert calls(1000) < 11 * calls(100)


def test_names_follow_the_paths_through_any_edits():
    rng, model = random.Random(0), Sequential()
    for _ in range(500):
        layer, at = rng.choice([Link(), Link(), F.relu]), rng.randint(0, len(model))
        edit = rng.choice(["append"] * 4 + ["insert", "delete", "delete", "copy"])
        if edit == "copy":
            model = model.copy(rng.choice(["share", "copy"]))
        elif edit == "delete":
            del model[at : at + 3]
        else:
            model.insert(at if edit == "insert" else len(model), layer)
        for path, link in model.namedlinks(skipself=True):
            assert path == f"/{link.name}"
