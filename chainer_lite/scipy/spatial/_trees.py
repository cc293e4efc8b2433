"""k-d trees. SciPy searches the numbers, and distances are then measured on the traced points."""

from __future__ import annotations

import inspect
from typing import Any

import numpy
import scipy.spatial

import chainer_lite.numpy as np
from chainer_lite.scipy._objects.arrays import reals
from chainer_lite.scipy._objects.operands import constants, numbers
from chainer_lite.scipy._objects.traceable import Traceable, stands_for

__capture__ = "watched"

_ARGUMENTS = inspect.signature(scipy.spatial.KDTree)


def _attribute(name: str) -> property:
    def get(self: Any) -> Any:
        if self._traced is None:
            return getattr(super(Traceable, self), name)
        if name == "tree":  # its nodes hold coordinates
            constants(f"{self._name}.tree", self.data)
        return self._traced[name] if name in self._traced else getattr(self._searcher, name)

    return property(get)


def _search(method: str) -> Any:
    """A method that gives indices, and so needs only numbers, as a comparison does."""

    def search(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        def plain(x: Any) -> Any:
            is_traced_tree = getattr(x, "_traced", None) is not None
            return x._searcher if is_traced_tree else numbers(f"{self._name}.{method}", x)

        keywords = {name: plain(x) for name, x in kwargs.items()}
        return getattr(super(Traceable, plain(self)), method)(*map(plain, args), **keywords)

    search.__name__, search.__doc__ = method, getattr(scipy.spatial.KDTree, method).__doc__
    return search


@stands_for(scipy.spatial.cKDTree, "__getstate__")
class cKDTree(Traceable, scipy.spatial.cKDTree):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = _ARGUMENTS.bind(*args, **kwargs).arguments
        plain = {name: numbers(self._name, x) for name, x in given.items()}
        if self._is_plain(*given.values()):
            self._by_scipy("__init__", **plain)
            return
        kind = KDTree if isinstance(self, KDTree) else cKDTree
        searcher = kind(**plain)
        data, box = np.array(reals(self._name, "data", given["data"])), given.get("boxsize")
        if box is not None:
            box = reals(self._name, "boxsize", box) * np.ones(searcher.m)
        # A tree of SciPy's own reads another's memory. This makes it refuse a traced one.
        self._by_scipy("__init__", numpy.zeros((1, searcher.m + 1)))
        self._hold(_searcher=searcher, data=data, boxsize=box)

    def _rebuilt(self, **attributes: Any) -> Any:
        return attributes["_searcher"]

    boxsize, data, indices, leafsize = map(_attribute, ("boxsize", "data", "indices", "leafsize"))
    m, n, size, tree = map(_attribute, ("m", "n", "size", "tree"))
    query_ball_point, query_ball_tree = _search("query_ball_point"), _search("query_ball_tree")
    query_pairs, _nearest, _count = map(_search, ("query_pairs", "query", "count_neighbors"))

    @property
    def mins(self) -> Any:
        return super().mins if self._traced is None else self.data.min(axis=0)

    @property
    def maxes(self) -> Any:
        return super().maxes if self._traced is None else self.data.max(axis=0)

    def count_neighbors(
        self, other: Any, r: Any, p: float = 2.0, weights: Any = None, cumulative: bool = True
    ) -> Any:
        weights = constants(f"{self._name}.count_neighbors with `weights`", weights)
        return self._count(other, r, p, weights, cumulative)

    def query(
        self, x: Any, k: Any = 1, eps: float = 0.0, p: float = 2.0, *args: Any, **kwargs: Any
    ) -> Any:
        p = constants(f"{self._name}.query by `p`", p)
        found, indices = self._nearest(x, k, eps, p, *args, **kwargs)
        if self._is_plain(x) or not self.n:
            return found, indices
        x, at = reals(self._name, "x", x), numpy.minimum(indices, self.n - 1)
        steps = (x[..., None, :] if at.ndim == x.ndim else x) - np.take(self.data, at, axis=0)
        if (box := self.boxsize) is not None:
            steps = steps - box * np.rint(steps / np.where(box > 0, box, 1))
        # A distance of 0 is a kink, and that of a missing neighbour is infinite.
        is_smooth = numpy.asarray((found > 0) & (indices < self.n))
        lengths = np.linalg.norm(np.where(is_smooth[..., None], steps, 1), p, axis=-1)
        distances = np.where(is_smooth, lengths, found)
        return distances if at.ndim else distances[()], indices


@stands_for(scipy.spatial.KDTree)
class KDTree(cKDTree, scipy.spatial.KDTree):  # type: ignore[misc]
    pass
