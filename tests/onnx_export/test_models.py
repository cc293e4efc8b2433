"""Whole networks, exported with varying sizes."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.onnx import export
from tests.onnx_export.running import assert_same, check, floats, node_types

IMAGES = ("N", 3, "H", "W")


class Network(chainer_lite.Chain):
    def __init__(self, **links):
        super().__init__()
        with self.init_scope():
            for name, link in links.items():
                setattr(self, name, link)


class ResNet(Network):
    def __init__(self):
        super().__init__(
            stem=L.Convolution2D(3, 4, 7, 2, 3),
            first=L.Convolution2D(4, 8, 3, 2, 1, nobias=True),
            norm=L.BatchNormalization(8, initial_avg_mean=0.1, initial_avg_var=2),
            second=L.Convolution2D(8, 8, 3, 1, 1),
            shortcut=L.Convolution2D(4, 8, 1, 2),
            head=L.Linear(8, 5),
        )

    def forward(self, x):
        h = F.max_pooling_2d(F.relu(self.stem(x)), 3, 2, 1)
        h = F.relu(self.second(F.relu(self.norm(self.first(h)))) + self.shortcut(h))
        return F.softmax(self.head(F.average_pooling_2d(h, h.shape[2:])))


class UNet(Network):
    def __init__(self):
        super().__init__(
            first=L.Convolution2D(3, 4, 3, 1, 1),
            second=L.Convolution2D(4, 4, 3, 2, 1),
            norm=L.GroupNormalization(2, 4),
            up=L.Deconvolution2D(8, 4, 2, 2),
            last=L.Convolution2D(8, 2, 1),
        )

    def forward(self, x):
        fine = F.relu(self.first(x))
        coarse = F.silu(self.norm(self.second(fine)))
        h = F.resize_images(F.max_pooling_2d(coarse, 2), coarse.shape[2:])
        h = self.up(F.concat([h, coarse]))[:, :, : x.shape[2], : x.shape[3]]
        return self.last(F.concat([h, fine]))


class Transformer(Network):
    def __init__(self):
        super().__init__(
            embed=L.EmbedID(11, 8, ignore_label=-1),
            before=L.RMSNormalization(8),
            attention=L.MultiHeadAttention(8, 2, rotary_base=100, dropout_ratio=0.5),
            between=L.LayerNormalization(8),
            inner=L.Linear(8, 8),
        )

    def forward(self, ids):
        h, mask = self.embed(ids), (ids >= 0)[:, None, None]
        h += self.attention(self.before(h), mask=mask, is_causal=True)
        h += F.gelu(self.inner(self.between(h), 2))
        return F.log_softmax(F.linear(h, self.embed.W, n_batch_axes=2), 2)


def ids(shape):
    return (np.random.randint(-1, 11, shape, np.int32),)


@pytest.mark.parametrize("opset", [18, 23])
@pytest.mark.parametrize("network", [ResNet, UNet])
def test_images(network, opset):
    others = [(1, 1, 1), (3, 61, 7), (2, 30, 99)]
    check(network(), IMAGES, example=(2, 16, 16), others=others, opset_version=opset)


@pytest.mark.parametrize("opset", [18, 23])
def test_transformer(opset):
    others = [(1, 1), (3, 61)]
    exported = check(
        Transformer(), ("N", "T"), example=(2, 5), others=others, make=ids, opset_version=opset
    )
    assert ({"Attention", "RMSNormalization", "Gelu"} <= set(node_types(exported))) == (opset == 23)


@pytest.mark.parametrize("dtype", [np.float16, chainer_lite.mixed16])
@pytest.mark.parametrize("network", [ResNet, UNet, Transformer])
def test_16_bits(network, dtype):
    with chainer_lite.using_config("dtype", dtype):
        model = network()
    x = ids((2, 9))[0] if network is Transformer else floats(2, 3, 9, 9).astype(np.float16)
    exported = export(model, x, input_shapes=[("N", *x.shape[1:])])
    assert_same(exported, model, np.concatenate([x, x[::-1], x[:1]]), tolerance=1e-2)
