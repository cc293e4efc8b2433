"""The kinds of built-in layers and update rules, which tell apart those with the same keys."""

from __future__ import annotations

import json
from collections.abc import Mapping

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.serializers.entries import reading
from chainer_lite.support.declarations import is_ours

KINDS_KEY = "_kinds"

# The classes of a group give their arrays the same meaning. Files hold the first name of each.
_GROUPS = (
    "Linear SimplifiedDropconnect",
    "Convolution2D ConvolutionND DilatedConvolution2D",
    "Deconvolution2D DeconvolutionND",
    "MomentumSGDRule NesterovAGRule",
    *("DepthwiseConvolution2D", "LocalConvolution2D", "Bilinear", "EmbedID", "PReLU", "Swish"),
    *("BatchNormalization", "DecorrelatedBatchNormalization", "GroupNormalization"),
    *("LayerNormalization", "RMSNormalization"),
    *("NStepLSTM", "NStepGRU", "NStepRNNTanh", "NStepRNNReLU"),
    *("NStepBiLSTM", "NStepBiGRU", "NStepBiRNNTanh", "NStepBiRNNReLU"),
    *("AdaDeltaRule", "AdaGradRule", "AdamRule", "CorrectedMomentumSGDRule", "MSVAGRule"),
    *("RMSpropRule", "RMSpropGravesRule", "SMORMS3Rule"),
)
_KINDS = {name: group.split()[0] for group in _GROUPS for name in group.split()}


def kind_of(owner: object) -> str | None:
    """An object's kind of layer: that of its nearest built-in base class that has one."""
    names = (base.__name__ for base in type(owner).__mro__ if is_ours(base))
    return next((_KINDS[name] for name in names if name in _KINDS), None)


def read_kinds(entries: Mapping[str, Array], source: str) -> dict[str, str]:
    """Map paths to the kinds that a file records for them."""
    if KINDS_KEY not in entries:
        return {}
    with reading(f"{KINDS_KEY!r} in {source}", AttributeError):
        paths_by_kind = json.loads(np.asarray(entries[KINDS_KEY]).item())
        return {path: kind for kind, paths in paths_by_kind.items() for path in paths}
