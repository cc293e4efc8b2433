"""The generated test of a call's arguments, against the signature that it stands for."""

import itertools

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Parameter, Variable
from chainer_lite.compiler.recognizing import recognizer
from chainer_lite.compiler.signature import Signature


class Text(str):
    pass


def ones(*shape, dtype="f"):
    return np.ones(shape, dtype)


def values():
    x, table = ones(2, 3), {"x": ones(2, 3)}
    arrays = [x, ones(2, 3), ones(3, 2).T, ones(6), ones(2, 3, dtype="i"), ones(2, 3, dtype=">f")]
    variables = [Variable(x), Variable(x, requires_grad=False), Variable(x) * 1, Parameter(x)]
    others = [0, 1, True, 1.0, None, "x", Text("x"), object(), object(), Variable(), (), {}, [x]]
    nested = [(x,), (x, x), (x, ones(2, 3)), table, {"y": x}, {Text("x"): x}, {"x": x, "y": 1}]
    return [*arrays, np.ma.array(x), *variables, *others, *nested, {"y": 1, "x": x}]


def calls():
    given = values()
    pairs = [(a, b) for a in given[:2] + given[7:9] + given[-5:-3] for b in given]
    return [
        ((), {}),
        *[((x,), {}) for x in given],
        *[((), {name: x}) for x in given for name in "ab"],
        *[(pair, {}) for pair in pairs],
    ]


def test_what_it_recognizes_has_the_same_key_and_inputs():
    signed = [(call, Signature(*call, ())) for call in calls()]
    tests = [(recognizer(*call, own), own) for call, own in signed if own.problem is None]
    recognized = 0
    for (recognize, own), (call, other) in itertools.product(tests, signed):
        if (inputs := recognize(*call)) is not None:
            recognized += 1
            assert other.key == own.key
            assert other.problem is None
            assert list(map(id, inputs)) == list(map(id, other.inputs))
    assert recognized > len(tests) / 2


def test_it_knows_a_batch_a_variable_a_model_and_options():
    model = chainer_lite.Link()

    def call():
        return (model, {"x": ones(2, 3), "t": (ones(2), 5)}, Variable(ones(4))), {"mode": "a"}

    first, (args, kwargs) = call(), call()
    inputs = recognizer(*first, Signature(*first, ()))(args, kwargs)
    expected = args[1], args[1]["x"], args[1]["t"][0], args[2].array, args[2]
    assert list(map(id, inputs)) == list(map(id, expected))


@pytest.mark.parametrize("train", [True, False])
def test_recognized_arguments_do_not_replay_under_other_settings(train):
    compiled = chainer_lite.compile(lambda x: x * (2 if chainer_lite.config.train else 3))
    for is_training in [train] * 5 + [not train, train] * 4:
        with chainer_lite.using_config("train", is_training):
            assert compiled(ones(1)).tolist() == [2 if is_training else 3]
