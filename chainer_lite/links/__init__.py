"""Layers: functions together with their parameters. Import this as `L`."""

__provides__ = "links"

from chainer_lite.functions.attention.caches import StaticCache
from chainer_lite.links.activation.maxout import Maxout
from chainer_lite.links.activation.pointwise import PReLU, Swish
from chainer_lite.links.connection.attention import MultiHeadAttention
from chainer_lite.links.connection.bilinear import Bilinear
from chainer_lite.links.connection.convolution import (
    Convolution1D,
    Convolution2D,
    Convolution3D,
    ConvolutionND,
    DilatedConvolution2D,
)
from chainer_lite.links.connection.deconvolution import (
    Deconvolution1D,
    Deconvolution2D,
    Deconvolution3D,
    DeconvolutionND,
)
from chainer_lite.links.connection.deformable_convolution import DeformableConvolution2D
from chainer_lite.links.connection.depthwise_convolution import DepthwiseConvolution2D
from chainer_lite.links.connection.dropconnect import SimplifiedDropconnect
from chainer_lite.links.connection.embed_id import EmbedID
from chainer_lite.links.connection.highway import Highway
from chainer_lite.links.connection.inception import Inception, InceptionBN
from chainer_lite.links.connection.linear import Linear
from chainer_lite.links.connection.local_convolution import LocalConvolution2D
from chainer_lite.links.connection.mlp_convolution import MLPConvolution2D
from chainer_lite.links.connection.parameter import Parameter
from chainer_lite.links.connection.scale import Bias, Scale
from chainer_lite.links.loss.adaptive_softmax import AdaptiveSoftmax
from chainer_lite.links.loss.crf1d import CRF1d
from chainer_lite.links.loss.hierarchical_softmax import BinaryHierarchicalSoftmax
from chainer_lite.links.loss.sampled import BlackOut, NegativeSampling
from chainer_lite.links.model.classifier import Classifier
from chainer_lite.links.model.low_rank_adapter import LowRankAdapter
from chainer_lite.links.model.vision.googlenet import GoogLeNet
from chainer_lite.links.model.vision.resnet import ResNet50Layers, ResNet101Layers, ResNet152Layers
from chainer_lite.links.model.vision.vgg import VGG16Layers, VGG19Layers
from chainer_lite.links.normalization.batch_normalization import BatchNormalization
from chainer_lite.links.normalization.batch_renormalization import BatchRenormalization
from chainer_lite.links.normalization.decorrelated_batch_normalization import (
    DecorrelatedBatchNormalization,
)
from chainer_lite.links.normalization.group_normalization import (
    GroupNormalization,
    LayerNormalization,
)
from chainer_lite.links.normalization.rms_normalization import RMSNormalization
from chainer_lite.links.rnn.gru import GRU, StatefulGRU, StatefulMGU, StatelessGRU, StatelessMGU
from chainer_lite.links.rnn.lstm import LSTM, StatelessLSTM
from chainer_lite.links.rnn.lstm_variants import StatefulPeepholeLSTM, StatefulZoneoutLSTM
from chainer_lite.links.rnn.n_step import (
    NStepBiGRU,
    NStepBiLSTM,
    NStepBiRNNReLU,
    NStepBiRNNTanh,
    NStepGRU,
    NStepLSTM,
    NStepRNNReLU,
    NStepRNNTanh,
)
from chainer_lite.links.rnn.tree_lstm import ChildSumTreeLSTM, NaryTreeLSTM

__all__ = [
    "GRU",
    "LSTM",
    "AdaptiveSoftmax",
    "BatchNormalization",
    "BatchRenormalization",
    "Bias",
    "Bilinear",
    "BinaryHierarchicalSoftmax",
    "BlackOut",
    "CRF1d",
    "ChildSumTreeLSTM",
    "Classifier",
    "Convolution1D",
    "Convolution2D",
    "Convolution3D",
    "ConvolutionND",
    "Deconvolution1D",
    "Deconvolution2D",
    "Deconvolution3D",
    "DeconvolutionND",
    "DecorrelatedBatchNormalization",
    "DeformableConvolution2D",
    "DepthwiseConvolution2D",
    "DilatedConvolution2D",
    "EmbedID",
    "GoogLeNet",
    "GroupNormalization",
    "Highway",
    "Inception",
    "InceptionBN",
    "LayerNormalization",
    "Linear",
    "LocalConvolution2D",
    "LowRankAdapter",
    "MLPConvolution2D",
    "Maxout",
    "MultiHeadAttention",
    "NStepBiGRU",
    "NStepBiLSTM",
    "NStepBiRNNReLU",
    "NStepBiRNNTanh",
    "NStepGRU",
    "NStepLSTM",
    "NStepRNNReLU",
    "NStepRNNTanh",
    "NaryTreeLSTM",
    "NegativeSampling",
    "PReLU",
    "Parameter",
    "RMSNormalization",
    "ResNet50Layers",
    "ResNet101Layers",
    "ResNet152Layers",
    "Scale",
    "SimplifiedDropconnect",
    "StatefulGRU",
    "StatefulMGU",
    "StatefulPeepholeLSTM",
    "StatefulZoneoutLSTM",
    "StatelessGRU",
    "StatelessLSTM",
    "StatelessMGU",
    "StaticCache",
    "Swish",
    "VGG16Layers",
    "VGG19Layers",
]
