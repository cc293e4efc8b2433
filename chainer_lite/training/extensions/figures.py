"""Matplotlib without pyplot, which has a global backend and keeps every figure alive."""

from __future__ import annotations

import pathlib
import warnings
from typing import Any

from chainer_lite.support.extras import import_extra
from chainer_lite.support.files import PathLike, replacing


def matplotlib_module(name: str) -> Any:
    return import_extra(f"matplotlib.{name}", "Plotting")


def can_plot() -> bool:
    """Tell whether Matplotlib is installed, and warn if it is not."""
    try:
        matplotlib_module("figure")
    except ImportError as error:
        warnings.warn(f"{error} Until then no plots are drawn.", stacklevel=3)
        return False
    return True


class DetachedPyplot:
    """Two functions of pyplot, for figures that pyplot does not know."""

    @staticmethod
    def subplots(
        nrows: int = 1, ncols: int = 1, *, figsize: Any = None, **options: Any
    ) -> tuple[Any, Any]:
        figure = matplotlib_module("figure").Figure(figsize)
        return figure, figure.subplots(nrows, ncols, **options)

    @staticmethod
    def close(figure: Any) -> None:
        figure.clear()


def label_x_axis(axes: Any, key: str) -> None:
    axes.set_xlabel(key)
    if key in ("epoch", "iteration"):
        axes.locator_params("x", integer=True, min_n_ticks=1)


def picture_name(name: PathLike) -> pathlib.Path:
    """The name's suffix gives the format. A name without one gets '.png'."""
    path = pathlib.Path(name)
    return path if path.suffix else path.with_suffix(".png")


def save_figure(figure: Any, path: PathLike) -> None:
    with replacing(picture_name(path)) as draft:
        figure.savefig(draft, bbox_inches="tight")
