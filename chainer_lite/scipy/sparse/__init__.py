"""`scipy.sparse` with traced entries, which are never made dense. It runs on the CPU alone.

An entry that has a derivative stays in the pattern even where it is 0, so every element of a dense
traced array becomes an entry. SciPy's own matrices work in operators with traced values.
"""

from chainer_lite.scipy.sparse import building as _building

globals().update(_building.members())
__getattr__, __dir__ = _building.sparse_mirror(globals())
