"""Links, which hold parameters. The public names are on the root package."""

from chainer_lite.model.chain import Chain, ChainList
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.model.sequential import Sequential

__all__ = ["Chain", "ChainList", "Link", "Parameter", "Sequential"]
