"""Puts chainer_lite in its own place."""

from chainer_lite.compat import install

_stands_for_chainer_lite = True
install()
