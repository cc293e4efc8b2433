"""What the subclasses of SciPy's interpolants, rotations and trees have in common.

Their rules are NumPy code, which `compile` watches as it does a user's. It runs on plain arrays
too, which is what a solver puts in place of an object's traced attributes.
"""
