"""`compile` cannot follow the helpers for plain arrays, and must not freeze what they return."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import utils
from tests.helpers import assert_close

HELPERS = {
    "im2col": lambda x: utils.conv.im2col(x, 2, 2, 1, 1, 1, 1),
    "col2im_nd": lambda x: utils.conv_nd.col2im_nd(x, 1, 0, (5,)),
    "sum_to": lambda x: utils.sum_to(x, (3,)),
    "force_type": lambda x: utils.force_type(np.dtype("float32"), x),
    "_log_softmax": lambda x: F.activation.log_softmax._log_softmax(x.T),
    "logsumexp": lambda x: F.activation.log_softmax.logsumexp(x, 1),
}


def check_calls(function, helper):
    """The first inputs are equal, so that a result that was taken for a constant would pass."""
    compiled = chainer_lite.compile(function)
    for x in [*np.ones((4, 2, 2, 3, 3)), *np.random.rand(2, 2, 2, 3, 3)]:
        assert_close(compiled(x), 2 * helper(x))


REPLAYED = ("sum_to", "force_type")


@pytest.mark.parametrize("name", REPLAYED)
def test_some_are_replayed_anywhere(name):
    check_calls(lambda x: 2 * HELPERS[name](x), HELPERS[name])


@pytest.mark.parametrize("name", [name for name in HELPERS if name not in REPLAYED])
def test_outside_an_op_the_others_run_eagerly(name):
    helper = HELPERS[name]
    with pytest.warns(RuntimeWarning, match=f"runs eagerly.*{name}"):
        check_calls(lambda x: 2 * helper(x), helper)


@pytest.mark.parametrize("name", HELPERS)
def test_inside_an_op_they_are_replayed(name):
    class Op(chainer_lite.FunctionNode):
        def forward(self, inputs):
            return (2 * HELPERS[name](*inputs),)

    check_calls(lambda x: Op().apply((x,))[0], HELPERS[name])
