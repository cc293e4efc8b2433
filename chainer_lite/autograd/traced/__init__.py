"""Traced arrays: what stands for a plain array inside a transform, and follows NumPy's rules.

The graph is made of Variables, which never change. A traced array is a handle that names the
Variable with its present numbers, and a write makes it name another. So no op writes in place, and
every derivative, `vmap` and `compile` see only pure ops.
"""
