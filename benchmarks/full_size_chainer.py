"""The layers and steps of `full_size` in chainer_lite."""

import importlib

from architectures import EPS, LEARNING_RATE, MOMENTUM, Layers

import chainer_lite
import chainer_lite.functions as F


class Net(Layers):
    def __init__(self, forward, trains, dtype):
        super().__init__(forward, trains)
        if dtype == "bfloat16":
            importlib.import_module("ml_dtypes")  # teaches NumPy the name
        self.dtype, self.link = dtype, chainer_lite.Link()
        self.relu, self.relu6, self.gelu, self.silu = F.relu, F.relu6, F.gelu, F.silu
        self.mean, self.transpose, self.concat = F.mean, F.transpose, F.concat
        self.embed, self.attention = F.embed_id, F.scaled_dot_product_attention

    def adopt(self, array, learned):
        if array.dtype.kind == "f":
            array = array.astype(self.dtype, copy=False)
        if learned:
            array = chainer_lite.Parameter(array)
            with self.link.init_scope():
                setattr(self.link, f"array{len(self.arrays)}", array)
        return array

    def conv(self, x, width, ksize, stride=1, groups=1):
        W = self.filters(x, width, ksize, groups)
        return F.convolution_2d(x, W, stride=stride, pad=(ksize - 1) // 2, groups=groups)

    def linear(self, x, width):
        return F.linear(x, *self.weight_and_bias(x, width), n_batch_axes=x.ndim - 1)

    def batch_norm(self, x):
        (gamma, beta), (mean, var) = self.scale_and_shift(x, 1), self.mean_and_variance(x)
        if self.trains:
            return F.batch_normalization(
                x, gamma, beta, eps=EPS, running_mean=mean, running_var=var
            )
        return F.fixed_batch_normalization(x, gamma, beta, mean, var, eps=EPS)

    def layer_norm(self, x):
        return F.layer_normalization(x, *self.scale_and_shift(x, -1), eps=EPS)

    def group_norm(self, x, groups):
        return F.group_normalization(x, groups, *self.scale_and_shift(x, 1), eps=EPS)

    def max_pool(self, x):
        return F.max_pooling_2d(x, 3, stride=2, pad=1, cover_all=False)

    def upsample(self, x):
        return F.unpooling_2d(x, 2, cover_all=False)


def _step(net):
    def infer(x):
        with chainer_lite.no_backprop_mode():
            return net(x)

    if not net.trains:
        return infer
    optimizer = chainer_lite.optimizers.MomentumSGD(LEARNING_RATE, MOMENTUM).setup(net.link)

    def train(x):
        loss = F.mean(F.square(net(x)))
        net.link.cleargrads()
        loss.backward()
        optimizer.update()
        return loss

    return train


def eager(net, _example):
    step = _step(net)
    return lambda x: step(x).array


def compiled(net, _example, **options):
    step = chainer_lite.compile(_step(net), strict=True, **options)
    return lambda x: step(x).array


def folded(net, example):
    return compiled(net, example, fold_parameters=True)
