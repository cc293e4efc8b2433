"""Published architectures with random weights, each written once for all sides.

A model is a function of `net`, a side's `Layers`, and a batch. Its defaults are the timed sizes.
"""

import math
from typing import NamedTuple

import numpy as np


class Layers:
    """A model's weights. A side adds the layers that use them, and `adopt` to convert an array.

    The first run draws the weights, and each later one is handed them in the same order.
    """

    def __init__(self, forward, trains):
        self.trains, self.arrays = trains, []
        self._forward, self._rng, self._next = forward, np.random.default_rng(0), 0

    def __call__(self, x):
        self._next = 0
        return self._forward(self, x)

    def array(self, shape, mean=0.0, deviation=0.02, learned=True):
        index, self._next = self._next, self._next + 1
        if index == len(self.arrays):
            drawn = self._rng.standard_normal(shape, np.float32)
            drawn *= deviation
            drawn += mean
            self.arrays.append(self.adopt(drawn, learned))
        return self.arrays[index]

    def filters(self, x, count, ksize, groups):
        shape = (self.size(x, 1) // groups, ksize, ksize)
        return self.array((count, *shape), deviation=math.sqrt(2 / math.prod(shape)))

    def weight_and_bias(self, x, width):
        inputs = self.size(x, -1)
        return self.array((width, inputs), deviation=math.sqrt(1 / inputs)), self.array(width)

    def scale_and_shift(self, x, axis):
        return self.array(self.size(x, axis), mean=1), self.array(self.size(x, axis))

    def mean_and_variance(self, x):
        channels = self.size(x, 1)
        return self.array(channels, learned=False), self.array(channels, mean=1, learned=False)

    def size(self, x, axis):
        return int(x.shape[axis])  # under PyTorch's exporter, a size is a tensor


def _normalized_conv(net, x, width, ksize, stride=1, groups=1):
    return net.batch_norm(net.conv(x, width, ksize, stride, groups))


def _resnet(net, x, block, depths, width, classes):
    h = net.max_pool(net.relu(_normalized_conv(net, x, width, 7, 2)))
    for stage, depth in enumerate(depths):
        for index in range(depth):
            y = block(h, width << stage, stride := 2 if stage and not index else 1)
            if stride > 1 or net.size(y, 1) != net.size(h, 1):
                h = _normalized_conv(net, h, net.size(y, 1), 1, stride)
            h = net.relu(y + h)
    return net.linear(net.mean(h, (2, 3)), classes)


def resnet18(net, x, width=64, depths=(2, 2, 2, 2), classes=1000):
    def basic(h, width, stride):
        return _normalized_conv(net, net.relu(_normalized_conv(net, h, width, 3, stride)), width, 3)

    return _resnet(net, x, basic, depths, width, classes)


def resnet50(net, x, width=64, depths=(3, 4, 6, 3), classes=1000):
    def bottleneck(h, width, stride):
        h = net.relu(_normalized_conv(net, h, width, 1))
        h = net.relu(_normalized_conv(net, h, width, 3, stride))
        return _normalized_conv(net, h, 4 * width, 1)

    return _resnet(net, x, bottleneck, depths, width, classes)


# Each has a width, a number of blocks, and the stride of the first.
MOBILENET_STAGES = (
    (16, 1, 1),
    (24, 2, 2),
    (32, 3, 2),
    (64, 4, 2),
    (96, 3, 1),
    (160, 3, 2),
    (320, 1, 1),
)


def mobilenet2(net, x, stages=MOBILENET_STAGES, features=1280, classes=1000):
    def inverted(h, width, stride, expands):
        if expands:
            h = net.relu6(_normalized_conv(net, h, 6 * net.size(h, 1), 1))
        channels = net.size(h, 1)
        h = net.relu6(_normalized_conv(net, h, channels, 3, stride, groups=channels))
        return _normalized_conv(net, h, width, 1)

    h = net.relu6(_normalized_conv(net, x, 32, 3, 2))
    for stage, (width, depth, stride) in enumerate(stages):
        h = inverted(h, width, stride, expands=stage > 0)
        for _ in range(depth - 1):
            h = h + inverted(h, width, 1, expands=True)
    h = net.relu6(_normalized_conv(net, h, features, 1))
    return net.linear(net.mean(h, (2, 3)), classes)


def _channels_last(net, x):
    return net.transpose(x, (0, 2, 3, 1))


def _channels_first(net, x):
    return net.transpose(x, (0, 3, 1, 2))


def _feed_forward(net, x):
    width = net.size(x, -1)
    return net.linear(net.gelu(net.linear(x, 4 * width)), width)


def convnext(net, x, width=48, depths=(2, 2, 6, 2), classes=1000):
    """ConvNeXt-Femto without its layer scale: 7x7 depthwise filters."""

    def normalized(h):
        return net.layer_norm(_channels_last(net, h))

    h = _channels_first(net, normalized(net.conv(x, width, 4, 4)))
    for stage, depth in enumerate(depths):
        channels = width << stage
        if stage:
            h = net.conv(_channels_first(net, normalized(h)), channels, 2, 2)
        for _ in range(depth):
            mixed = normalized(net.conv(h, channels, 7, groups=channels))
            h = h + _channels_first(net, _feed_forward(net, mixed))
    return net.linear(net.layer_norm(net.mean(h, (2, 3))), classes)


def unet(net, x, widths=(32, 64, 128, 256)):
    """Group normalization. An odd size is rounded up on the way down, and cropped on the way up."""

    def two_convs(h, width):
        for _ in range(2):
            h = net.silu(net.group_norm(net.conv(h, width, 3), 8))
        return h

    levels = [two_convs(x, widths[0])]
    for width in widths[1:]:
        levels.append(two_convs(net.max_pool(levels[-1]), width))
    h = levels.pop()
    for skip in reversed(levels):
        h = net.upsample(h)[:, :, : net.size(skip, 2), : net.size(skip, 3)]
        h = two_convs(net.concat([h, skip], 1), net.size(skip, 1))
    return net.conv(h, 3, 1)


def _self_attention(net, x, heads, causal=False):
    batch, length, width = [net.size(x, axis) for axis in range(3)]

    def swapped(h):
        return net.transpose(h, (0, 2, 1, 3))

    qkv = [swapped(net.linear(x, width).reshape(batch, length, heads, -1)) for _ in range(3)]
    mixed = swapped(net.attention(*qkv, is_causal=causal))
    return net.linear(mixed.reshape(batch, length, width), width)


def vit(net, x, width=192, depth=12, heads=3, classes=1000):
    """ViT-Tiny on patches of 16 by 16, with the mean of the tokens in place of a class token."""
    h = _channels_last(net, net.conv(x, width, 16, 16)).reshape(net.size(x, 0), -1, width)
    h = h + net.array((net.size(h, 1), width))
    for _ in range(depth):
        h = h + _self_attention(net, net.layer_norm(h), heads)
        h = h + _feed_forward(net, net.layer_norm(h))
    return net.linear(net.mean(net.layer_norm(h), (1,)), classes)


WORDS = 8000


def minilm(net, ids, width=384, depth=6, heads=12):
    """A sentence encoder."""
    h = net.layer_norm(net.embed(ids, net.array((WORDS, width), deviation=1)))
    for _ in range(depth):
        h = net.layer_norm(h + _self_attention(net, h, heads))
        h = net.layer_norm(h + _feed_forward(net, h))
    return net.mean(h, (1,))


def decoder(net, ids, width=576, depth=12, heads=9, classes=32000):
    """A language model with gated layers. On one token, its time is that of reading the weights."""
    h, hidden = net.embed(ids, net.array((WORDS, width), deviation=1)), width * 8 // 3
    for _ in range(depth):
        h = h + _self_attention(net, net.layer_norm(h), heads, causal=True)
        normalized = net.layer_norm(h)
        gate = net.silu(net.linear(normalized, hidden))
        h = h + net.linear(gate * net.linear(normalized, hidden), width)
    return net.linear(net.layer_norm(h), classes)


def images(rng, batch, size):
    return rng.standard_normal((batch, 3, size, size), np.float32)


def tokens(rng, batch, size):
    return rng.integers(WORDS, size=(batch, size))


class Model(NamedTuple):
    forward: object
    draw_input: object
    size: int  # the side of an image, or the number of tokens
    batch: int  # in training


MODELS = {
    "resnet18": Model(resnet18, images, 224, 8),
    "mobilenet2": Model(mobilenet2, images, 224, 8),
    "minilm": Model(minilm, tokens, 128, 8),
    "decoder": Model(decoder, tokens, 1, 16),
    "resnet50": Model(resnet50, images, 160, 3),
    "convnext": Model(convnext, images, 224, 4),
    "vit": Model(vit, images, 224, 4),
    "unet": Model(unet, images, 89, 3),
}
LEARNING_RATE, MOMENTUM, EPS = 1e-4, 0.9, 1e-5
