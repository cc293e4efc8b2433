"""The dtype policy, as users see it."""

import numpy as np
import pytest
from chainer_lite.utils.type_check import InvalidType

import chainer_lite.functions as F
from chainer_lite import Variable
from chainer_lite.backends import promotion

# f2, i1 and so on are Variables. F2, I1 and so on are plain arrays.
DTYPES = {code: np.dtype(code) for code in ["f2", "f4", "f8", "b1", "u1", "u8", "i1", "i4", "i8"]}

POLICY = {
    "f4 + f4": "f4",
    "f4 + f8": InvalidType,
    "i4 * i8": InvalidType,
    "F.maximum(f2, f4)": InvalidType,
    "F.concat([f4, f8])": InvalidType,
    "F.linear(f4, f4, f8[0])": InvalidType,
    "f4 + F8": "f4",
    "F8 * f2": "f2",
    "f8 - F2": "f8",
    "f2 - I8": "f2",
    "f4 * B1": "f4",
    "f2 * np.float64(2)": "f2",
    "f4 @ F8": "f4",
    "i1 + I4": "i4",
    "U1 * i1": "i2",
    "i4 * B1": "i4",
    "i8 + U8": InvalidType,
    "i1 + 100": "i1",
    "i1 + 200": OverflowError,
    "u1 - np.int64(-1)": OverflowError,
    "i4 * 0.5": InvalidType,
    "i4 + F4": InvalidType,
    "f2 @ f4": "f4",
    "F.matmul(f8, f4)": "f8",
    "F.einsum('ij,jk,kl', f2, f8, f4)": "f8",
    "F.solve(f4, f8)": "f8",
    "np.add(f4, f8)": "f8",
    "np.maximum(f2, i8)": "f2",
    "np.stack([f2, F8, f4])": "f4",
    "np.multiply(i1, 0.5)": "f8",
    "np.maximum(i1, u1)": "i2",
    "F.linear(f2, f8)": "f2",
    "F.linear(f8, f2, f8[0])": "f8",
    "F.convolution_1d(f4[None], f8[None])": "f4",
    "F.batch_normalization(f2, f8[0], f4[0])": "f2",
    "F.layer_normalization(f8, f2[0], f4[0])": "f8",
}


@pytest.mark.parametrize(("call", "expected"), POLICY.items())
def test_policy(call, expected):
    names = {"np": np, "F": F}
    for code, dtype in DTYPES.items():
        names[code], names[code.upper()] = Variable(np.eye(2, dtype=dtype)), np.eye(2, dtype=dtype)
    if isinstance(expected, str):
        assert eval(call, names).dtype == np.dtype(expected)
    else:
        with pytest.raises(expected):
            eval(call, names)


@pytest.mark.parametrize("a", ["f2", "f4", "f8"])
@pytest.mark.parametrize("b", ["f2", "f4", "f8"])
def test_floats_promote_as_in_numpy(a, b):
    assert promotion.common_dtype(np.dtype(a), np.dtype(b)) == np.promote_types(a, b)


def test_the_two_16_bit_floats_meet_in_float32():
    bfloat16 = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
    assert promotion.widest_float([bfloat16, DTYPES["i8"], DTYPES["f2"]]) == np.float32
    assert promotion.widest_float([bfloat16, DTYPES["i8"]]) == bfloat16
    assert promotion.dtype_beside(DTYPES["i4"], bfloat16) is None
