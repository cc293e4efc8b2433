"""Moving groups of channels across an image."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.kernels.registry import PURE, kernel

Moves = tuple[tuple[int, int], ...]  # how far down and right each group goes


def _still_inside(move: int, length: int) -> slice:
    """Where an axis holds data after a move. The opposite move gives where that came from."""
    return slice(max(move, 0), max(length + move, 0))


@kernel(PURE, "numpy cupy")
def shift_groups(x: Array, moves: Moves) -> Array:
    """Move equal groups of channels, and fill in zeros. The last group takes any left over."""
    _, channels, height, width = x.shape
    size = channels // len(moves)
    y = array_module(x).zeros_like(x)
    for index, (down, right) in enumerate(moves):
        group = slice(index * size, (index + 1) * size if index + 1 < len(moves) else None)
        kept = x[:, group, _still_inside(-down, height), _still_inside(-right, width)]
        y[:, group, _still_inside(down, height), _still_inside(right, width)] = kept
    return y
