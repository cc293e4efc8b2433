"""The proxies that stand for arrays in a traced call, and how NumPy's work on them is recorded."""

__capture__ = "trusted"
