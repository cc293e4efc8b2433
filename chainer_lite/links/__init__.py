"""Layers: functions together with their parameters. Import this as `L`."""

from chainer_lite.links.connection.convolution import Convolution2D
from chainer_lite.links.connection.embed_id import EmbedID
from chainer_lite.links.connection.linear import Linear
from chainer_lite.links.normalization.batch_normalization import BatchNormalization

__all__ = ["BatchNormalization", "Convolution2D", "EmbedID", "Linear"]
