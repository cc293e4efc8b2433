"""A formula shows its expression, and the code that is generated from it."""

import inspect
import subprocess
import sys
import traceback

import numpy as np
import pytest

from chainer_lite import functions as F
from chainer_lite.formulas import m, special
from chainer_lite.kernels.elementwise.formula import formula


@formula
def _damped(x, y, *, rate):
    decay = m.exp(-rate * x)
    return decay * y, decay + 1


def test_repr_shows_the_operands_and_names_what_is_shared():
    assert repr(_damped) == (
        "<Formula damped(x, y, *, rate) = (shared0 * y), (shared0 + 1) "
        "where shared0 = exp(((-rate) * x))>"
    )
    assert repr(formula(lambda x: m.sigmoid(special.erf(x))).source.results[0]) == "sigmoid(erf(x))"


def test_repr_grows_linearly():
    def squares(x):
        for _ in range(40):
            x = x * x
        return x

    assert len(repr(formula(squares))) < 40 * 40


def test_the_numpy_text_computes_the_formula():
    namespace = {"np": np}
    exec(_damped.emitted("numpy"), namespace)
    x, y = np.random.rand(2, 5)
    actual = namespace["damped_on_numpy"]((x, y), (2.0,))
    np.testing.assert_allclose(actual, [np.exp(-2 * x) * y, np.exp(-2 * x) + 1], rtol=1e-15)


def test_the_cuda_text_is_the_function_for_one_element():
    assert _damped.emitted("cupy") == (
        "typedef Several<W, 2> Results;\n"
        "__device__ inline Results compute(A0 in_x, A1 in_y, W in_rate) {\n"
        "    const auto shared0 = exp(((-W(in_rate)) * W(in_x)));\n"
        "    return {{W((shared0 * W(in_y))), W((shared0 + W(1)))}};\n"
        "}\n"
    )


def test_emitting_loads_neither_numba_nor_cupy():
    code = """
import sys
from chainer_lite.kernels.elementwise.common import plus
assert all(map(plus.emitted, ["numpy", "numba", "cupy"]))
assert not {"numba", "cupy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_emitted_says_why_there_is_no_text():
    with pytest.raises(ValueError, match=r"one of .* not 'cuda'"):
        _damped.emitted("cuda")
    with pytest.raises(ValueError, match="has no Numba loop, since it has too little to fuse"):
        formula(lambda x: m.arctan(x)).emitted("numba")
    with pytest.raises(ValueError, match="has no Numba loop, since the vector math lacks"):
        formula(lambda x: x * special.digamma(x)).emitted("numba")


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: _damped.evaluate((np.full(3, -1e9), np.ones(3)), (1.0,)), "damped_on_numpy"),
        (lambda: _damped.evaluate_any((np.full(3, -1e9), np.ones(3)), (1.0,)), "damped_on_numpy"),
        (lambda: formula(lambda x: m.exp(x)).evaluate((np.full(3, 1e9),)), "_lambda__on_numpy"),
        (lambda: F.exp(np.full(3, 1e9)), "exp_on_numpy"),
    ],
)
def test_a_traceback_shows_the_formulas_name_and_line(call, name):
    with np.errstate(over="raise"), pytest.raises(FloatingPointError) as error:
        call()
    frame = traceback.extract_tb(error.tb)[-1]
    assert frame.name.lower() == name
    assert "np.exp(" in frame.line


def test_the_compiled_loop_has_the_emitted_text_for_its_source(compiled):
    from chainer_lite.kernels.elementwise.formula_on_numba import tile_loop

    x = np.ones(4, "f")
    np.testing.assert_allclose(_damped.evaluate((x, x), (1.0,))[0], np.exp(-x), rtol=1e-6)
    loop = tile_loop(_damped.source, x.dtype, (x.dtype,) * 4, False).__wrapped__
    assert loop.__name__ == "damped_on_numba"
    assert inspect.getsource(loop) in _damped.emitted("numba")
    assert "exp(" in inspect.getsource(loop.__globals__["compute"].subroutine[0])
