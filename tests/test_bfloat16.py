"""What the tables' small rows cannot show of bfloat16: long sums, its scalars, and its name."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import distributions, optimizers
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.helpers import assert_close, gradient_of, link_of, needs_bfloat16
from tests.test_package import run_python

pytestmark = needs_bfloat16

N = 1024  # a sum of ones that is kept in bfloat16 stops at 256
ZEROS = np.zeros(N, np.int32)
SUMS_TO_N = {
    "sum": lambda x: F.sum(x),
    "mean": lambda x: F.mean(x) * N,
    "cumsum": lambda x: F.cumsum(x)[-1],
    "matmul": lambda x: x @ x,
    "einsum": lambda x: F.einsum("i->", x),
    "softmax": lambda x: 1 / F.softmax(x, 0)[0],
    "pooling": lambda x: F.average_pooling_2d(x.reshape(1, 1, 32, 32), 32) * N,
    "convolution": lambda x: F.convolution_2d(*[x.reshape(1, 1, 32, 32)] * 2),
    "squared_error": lambda x: F.mean_squared_error(x, x * 0) * N,
    "accuracy": lambda x: F.accuracy(x[:, None], ZEROS) * N,
    "rms": lambda x: F.rms_normalization(x, x)[0] * N,
    "attention": lambda x: F.sum(F.scaled_dot_product_attention(*[x.reshape(1, 1, N, 1)] * 3)),
    "broadcast_gradient": lambda x: gradient_of(lambda b: x * b, x.array[:1]),
    "index_gradient": lambda x: gradient_of(lambda b: b[ZEROS], x.array[:1]),
    "embedding_gradient": lambda x: gradient_of(lambda W: F.embed_id(ZEROS, W), x.array[:1, None]),
    "ramp": lambda x: F.sum(F.pad(x[:1] * 2, (N, 0), "linear_ramp")[:-1]),
}


@pytest.mark.parametrize("name", SUMS_TO_N)
def test_long_sums_do_not_stall(name):
    total = SUMS_TO_N[name](chainer_lite.Variable(np.ones(N, "bfloat16")))
    assert (total.dtype, total.item()) == ("bfloat16", N)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, number: x * number,
        lambda x, number: F.leaky_relu(-x, number),
        lambda x, number: F.clip(x, number, 1),
        lambda x, number: F.pad(x, 1, "constant", constant_values=number),
        lambda x, number: F.pad_sequence([x, x[:1]], padding=number),
        lambda x, number: F.gumbel_softmax(x, number, 0),
        lambda x, number: distributions.Normal(x, number).entropy,
    ],
)
def test_an_element_serves_as_a_number(call):
    x, results = chainer_lite.Variable(np.array([0.25, 0.5, 2], "bfloat16")), []
    for number in (x.array[1], 0.5):
        np.random.seed(0)
        results.append(call(x, number).array)
    np.testing.assert_array_equal(*results, strict=True)


def test_float32_master_weights_collect_small_steps():
    link = link_of(a=np.ones(2, "bfloat16"))
    optimizer = optimizers.SGD(2**-10)
    optimizer.use_fp32_update()
    optimizer.setup(link)
    for _ in range(64):
        optimizer.update(lambda: F.sum(link.a))
    assert_close(link.a, [1 - 64 / 1024] * 2, 0)


def test_a_transformer_block_learns_to_copy_the_last_token():
    with chainer_lite.using_config("dtype", "bfloat16"):
        model = chainer_lite.Chain(
            embed=L.EmbedID(4, 16),
            norm=L.RMSNormalization(16),
            attend=L.MultiHeadAttention(16, 2, rotary_base=10, dropout_ratio=0.05),
            head=L.Linear(16, 4),
        )
    optimizer = optimizers.AdamW(0.02).setup(model)

    def logits_and_labels():
        ids = np.random.randint(0, 4, (32, 6))
        h = model.attend(model.norm(model.embed(ids)), is_causal=True)
        return model.head(F.gelu(h[:, 1:]), 2).reshape(-1, 4), ids[:, :-1].ravel()

    for _ in range(150):
        optimizer.update(lambda: F.softmax_cross_entropy(*logits_and_labels(), label_smoothing=0.1))
    assert {param.dtype.name for param in model.params()} == {"bfloat16"}
    assert F.accuracy(*logits_and_labels()).item() > 0.9


def test_the_name_loads_ml_dtypes_or_names_the_extra():
    code = "import chainer_lite as c; print(c.links.Linear(1, 1).W.dtype)"
    assert run_python(code, CHAINER_DTYPE="bfloat16").stdout == "bfloat16\n"
    without = f"import sys; sys.modules['ml_dtypes'] = None; {code}"
    assert "pip install '.[bfloat16]'" in run_python(without, CHAINER_DTYPE="bfloat16").stderr
