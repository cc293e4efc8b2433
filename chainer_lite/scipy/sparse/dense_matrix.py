"""What stands for the `np.matrix` that `todense` and `sum` of a sparse matrix give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from chainer_lite.backends.arrays import Shape
from chainer_lite.scipy.sparse.entries import for_user


class DenseMatrix:
    """A traced `np.matrix`. It does little but turn into an array, for which `*` differs."""

    __slots__ = ("_traced_array",)
    __array_ufunc__ = None

    def __init__(self, array: Any) -> None:
        self._traced_array = for_user(array)

    @property
    def shape(self) -> Shape:
        return tuple(self._traced_array.shape)

    @property
    def A(self) -> Any:
        return self._traced_array

    @property
    def A1(self) -> Any:
        return self._traced_array.reshape(-1)

    @property
    def T(self) -> DenseMatrix:
        return DenseMatrix(self._traced_array.T)

    def flatten(self) -> DenseMatrix:
        return DenseMatrix(self._traced_array.flatten().reshape(1, -1))

    def ravel(self) -> DenseMatrix:
        return DenseMatrix(self._traced_array.reshape(1, -1))

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        return self.A1 if function is np.ravel and len(args) + len(kwargs) == 1 else self._refuse()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "SciPy gives an np.matrix here, which is not traced. Make it an array with `.A`, `.A1` "
            "or `np.asarray` of `import chainer_lite.numpy as np`, or use `toarray` or `csr_array`."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.matrix, name):
            raise AttributeError(f"A traced np.matrix has no attribute {name!r}.")
        self._refuse()


for _name in """array getitem setitem neg eq ne lt le gt ge add radd sub rsub mul rmul truediv
    rtruediv pow matmul rmatmul""".split():  # noqa: SIM905
    setattr(DenseMatrix, f"__{_name}__", DenseMatrix._refuse)
