"""The aliases that NumPy has removed, which these packages still use."""

import numpy as np


def restore_aliases():
    for name, value in {
        "int": int,
        "float": float,
        "object": object,
        "asscalar": np.ndarray.item,
    }.items():
        vars(np).setdefault(name, value)
