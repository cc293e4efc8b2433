"""Filling the kernel cache, by training the usual layers for a few steps."""

from __future__ import annotations

import importlib.util
import pathlib
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import optimizers
from chainer_lite.autograd.variable import Variable
from chainer_lite.configuration import using_config
from chainer_lite.kernels.cpu import jit
from chainer_lite.model.sequential import Sequential

_ACTIVATIONS: tuple[Callable[[Variable], Variable], ...] = (
    *(F.relu, F.relu6, F.leaky_relu, F.gelu, F.silu, F.tanh, F.sigmoid),
    *(F.dropout, F.square, F.softmax, F.log_softmax),
)


class CannotWarmUp(RuntimeError):
    pass


def _activations(h: Variable) -> Variable:
    for function in _ACTIVATIONS:
        h = (function(h) + h * h - h) * 0.5
    return h


def _attention(h: Variable) -> Variable:
    heads = F.transpose(F.reshape(h, (len(h), -1, 2, 32)), (0, 2, 1, 3))
    return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)


def _network() -> Sequential:
    """Each layer is just large enough for its compiled kernel."""
    return Sequential(
        L.Convolution2D(3, 32, 3, pad=1),
        L.BatchNormalization(32),
        L.Convolution2D(32, 32, 3, pad=1),
        L.GroupNormalization(4, 32),
        L.Convolution2D(32, 32, 3, pad=1, groups=32),
        lambda h: F.max_pooling_2d(h, 2) + F.average_pooling_2d(h, 2),
        L.Convolution2D(32, 64, 3, 2, 1),
        _attention,
        L.Linear(None, 4096),
        L.LayerNormalization(4096),
        _activations,
        lambda h: F.lstm(h[:, :1024], h)[1],
        L.Linear(1024, 256),
    )


def _train() -> None:
    model, rng = _network(), np.random.default_rng(0)
    x = rng.standard_normal((8, 3, 32, 32)).astype(model[0].W.dtype)
    kinds: Any = optimizers.SGD, optimizers.MomentumSGD, optimizers.Adam, optimizers.AdamW
    for kind, labels in zip(kinds, (np.int32, np.int64) * 2, strict=True):
        optimizer = kind(1e-6).setup(model)
        optimizer.update(F.softmax_cross_entropy, model(x), np.arange(8, dtype=labels))
    with using_config("train", False):
        F.sum(model(x[:1])).backward()


def warm_up(dtypes: Iterable[str]) -> pathlib.Path:
    """Compile the kernels of the usual layers and optimizers, and return the cache's folder."""
    with using_config("use_numba", "auto"):
        if not jit.is_usable():
            raise CannotWarmUp("there are no kernels to compile without Numba, the extra `fast`.")
        if (folder := jit.cache_folder()) is None:
            raise CannotWarmUp("there is no home folder for the cache. Set NUMBA_CACHE_DIR.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise CannotWarmUp(f"the cache cannot be written: {error}") from None
        for name in dtypes:
            if name == "bfloat16":
                if importlib.util.find_spec("ml_dtypes") is None:
                    raise CannotWarmUp("bfloat16 needs the package ml_dtypes.")
                importlib.import_module("ml_dtypes")  # which gives NumPy the name
            with using_config("dtype", np.dtype(name)), np.errstate(all="ignore"):
                _train()
    return folder
