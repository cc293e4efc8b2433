"""Puts chainer_lite's stand-in for ChainerX in its own place."""

import chainer
