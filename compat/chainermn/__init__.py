"""Puts chainer_lite.distributed in its own place."""

import sys

import chainer

sys.modules[__name__] = chainer.distributed
