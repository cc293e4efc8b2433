"""Optimizers, and the base classes for new ones."""

from chainer_lite.optimizers.adam import Adam
from chainer_lite.optimizers.hyperparameter import Hyperparameter, HyperparameterProxy
from chainer_lite.optimizers.optimizer import GradientMethod, Optimizer
from chainer_lite.optimizers.sgd import SGD, MomentumSGD
from chainer_lite.optimizers.update_rule import UpdateRule

__all__ = [
    "SGD",
    "Adam",
    "GradientMethod",
    "Hyperparameter",
    "HyperparameterProxy",
    "MomentumSGD",
    "Optimizer",
    "UpdateRule",
]
