"""Every float32 link of the tables under autocast, on float32 inputs and on 16-bit ones."""

import numpy as np
import pytest

import chainer_lite
from tests.helpers import assert_close
from tests.links import running
from tests.links.test_cases import TOLERANCES, each_case, state_of, trained
from tests.ops.table import holds_floats

# Rounding takes one of their units across a kink, which changes the gradients.
AT_A_KINK = {"InceptionBN-lazy-and-strided"}


def results(case, arrays, half):
    """The outputs, the gradients and the state afterwards."""
    np.random.seed(0)
    link, found = trained(case), {}
    for train in case.modes:
        with chainer_lite.autocast(half):
            inputs, outputs = running.run(chainer_lite, case, link, arrays, train)
            found |= {(train, index): y.array for index, y in enumerate(outputs)}
            gradients = running.gradients(chainer_lite, link, inputs, outputs)
        if case.id not in AT_A_KINK:
            found |= {(train, path): gradient for path, gradient in gradients.items()}
    state = {key: x for key, x in state_of(link).items() if x is not None and holds_floats(x)}
    return found, state


@each_case
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_it_gives_the_float32_results_and_stays_float32(case, dtype):
    narrow = case.arrays("float16")
    wide = [x.astype("f") if holds_floats(x) else x for x in narrow]
    found, state = results(case, narrow if dtype == "float16" else wide, "float16")
    expected, expected_state = results(case, wide, None)
    assert [x.dtype for x in state.values()] == [x.dtype for x in expected_state.values()]
    for key, array in (expected | expected_state).items():
        tolerance = TOLERANCES["float16"] * abs(array).max(initial=1)
        assert_close((found | state)[key], array, rtol=0, atol=tolerance)
