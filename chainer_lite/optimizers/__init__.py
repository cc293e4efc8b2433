"""Optimizers, and the base classes for new ones."""

__provides__ = "optimizers"

from chainer_lite.optimizers.gradient_method import GradientMethod
from chainer_lite.optimizers.groups import ParameterGroup
from chainer_lite.optimizers.hyperparameter import Hyperparameter, HyperparameterProxy
from chainer_lite.optimizers.moving_average import MovingAverage
from chainer_lite.optimizers.optimizer import Optimizer
from chainer_lite.optimizers.rules.adagrad import AdaDelta, AdaDeltaRule, AdaGrad, AdaGradRule
from chainer_lite.optimizers.rules.adam import (
    AdaBound,
    Adam,
    AdamRule,
    AdamW,
    AdamWRule,
    AMSBound,
    AMSGrad,
)
from chainer_lite.optimizers.rules.momentum import (
    CorrectedMomentumSGD,
    CorrectedMomentumSGDRule,
    MomentumSGD,
    MomentumSGDRule,
    NesterovAG,
    NesterovAGRule,
)
from chainer_lite.optimizers.rules.msvag import MSVAG, MSVAGRule
from chainer_lite.optimizers.rules.rmsprop import (
    SMORMS3,
    RMSprop,
    RMSpropGraves,
    RMSpropGravesRule,
    RMSpropRule,
    SMORMS3Rule,
)
from chainer_lite.optimizers.rules.sgd import SGD, SGDRule
from chainer_lite.optimizers.update_rule import UpdateRule

__all__ = [
    "MSVAG",
    "SGD",
    "SMORMS3",
    "AMSBound",
    "AMSGrad",
    "AdaBound",
    "AdaDelta",
    "AdaDeltaRule",
    "AdaGrad",
    "AdaGradRule",
    "Adam",
    "AdamRule",
    "AdamW",
    "AdamWRule",
    "CorrectedMomentumSGD",
    "CorrectedMomentumSGDRule",
    "GradientMethod",
    "Hyperparameter",
    "HyperparameterProxy",
    "MSVAGRule",
    "MomentumSGD",
    "MomentumSGDRule",
    "MovingAverage",
    "NesterovAG",
    "NesterovAGRule",
    "Optimizer",
    "ParameterGroup",
    "RMSprop",
    "RMSpropGraves",
    "RMSpropGravesRule",
    "RMSpropRule",
    "SGDRule",
    "SMORMS3Rule",
    "UpdateRule",
]
