"""What all tracers share: proxies for arrays, NumPy's work on them, and whose code is running."""

__capture__ = "trusted"
