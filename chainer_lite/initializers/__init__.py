"""Ways to fill a new parameter."""

from chainer_lite.initializers.base import Initializer, generate_array
from chainer_lite.initializers.deferring import deferred
from chainer_lite.initializers.fixed import Constant, Identity, NaN, One, Zero
from chainer_lite.initializers.random import (
    GlorotNormal,
    GlorotUniform,
    HeNormal,
    HeUniform,
    LeCunNormal,
    LeCunUniform,
    Normal,
    Orthogonal,
    Uniform,
    _get_initializer,
)
from chainer_lite.initializers.resampling import DownsamplingConvFilter, UpsamplingDeconvFilter

__all__ = [
    "Constant",
    "DownsamplingConvFilter",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Identity",
    "Initializer",
    "LeCunNormal",
    "LeCunUniform",
    "NaN",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "UpsamplingDeconvFilter",
    "Zero",
    "deferred",
    "generate_array",
]
