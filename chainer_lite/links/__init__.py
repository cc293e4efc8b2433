"""Layers: functions together with their parameters. Import this as `L`."""

from chainer_lite.links.connection.convolution import Convolution2D
from chainer_lite.links.connection.embed_id import EmbedID
from chainer_lite.links.connection.linear import Linear
from chainer_lite.links.loss.adaptive_softmax import AdaptiveSoftmax
from chainer_lite.links.loss.hierarchical_softmax import BinaryHierarchicalSoftmax
from chainer_lite.links.loss.sampled import BlackOut, NegativeSampling
from chainer_lite.links.model.classifier import Classifier
from chainer_lite.links.normalization.batch_normalization import BatchNormalization

__all__ = [
    "AdaptiveSoftmax",
    "BatchNormalization",
    "BinaryHierarchicalSoftmax",
    "BlackOut",
    "Classifier",
    "Convolution2D",
    "EmbedID",
    "Linear",
    "NegativeSampling",
]
