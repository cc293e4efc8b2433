"""Sliding windows, written so that they hold at any size of the input."""

from __future__ import annotations

from typing import Any

from chainer_lite.kernels.common.windows import CoveringWindow, ImpliedWindow, Window
from chainer_lite.onnx.converters.indexing import check_shows_that_it_varies
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.varying import each, varies


def spatial_axes(window: Window) -> list[int]:
    return list(range(2, 2 + len(window.ksize)))


def _spans(window: Window) -> list[Any]:
    return [d * (k - 1) + 1 for k, d in zip(window.ksize, window.dilate, strict=True)]


def pads_of(window: Window) -> list[Any]:
    """The padding before each axis, and then after each. More at the end gives `cover_all`."""
    for length, places in zip(window.in_size, window.out_size, strict=True):
        check_shows_that_it_varies(length, places)
    covers = isinstance(window, CoveringWindow)
    after = [p + s - 1 if covers else p for p, s in zip(window.pad, window.stride, strict=True)]
    return [*window.pad, *after]


def patches(graph: Graph, x: Tensor, window: Window, fill: float) -> Any:
    """What each tap reads, as (batch, channels, *ksize, *out_size)."""
    axes = spatial_axes(window)
    y = padded = graph.Pad(x, pads_of(window), fill, axes)
    geometry = zip(axes, _spans(window), window.stride, window.dilate, strict=True)
    for axis, span, stride, dilate in reversed(list(geometry)):
        starts = graph.Range(0, graph.Sub(graph.length(padded, axis), span - 1), stride)
        taps = graph.Unsqueeze(graph.Range(0, span, dilate), [1])
        y = graph.Gather(y, graph.Add(taps, starts), axis=axis)
    end = 2 + 2 * len(axes)
    return graph.Transpose(y, perm=[0, 1, *range(2, end, 2), *range(3, end, 2)])


def reach_of(window: Window, y: Tensor) -> list[Any]:
    """How long a stretch of the padded input the windows cover, with one at each place of y."""
    geometry = zip(y.shape[2:], window.stride, _spans(window), strict=True)
    return [(n - 1) * s + span for n, s, span in geometry]


def overhangs(window: Window, y: Tensor) -> list[Any]:
    """How far the last window reaches past the input. It is negative where it falls short.

    One that follows from a given `outsize` stays a Varying, even if all the probes agree.
    """
    geometry = zip(reach_of(window, y), window.pad, window.in_size, strict=True)
    found = [reach - pad - length for reach, pad, length in geometry]
    return [each(int, n) for n in found] if isinstance(window, ImpliedWindow) else found


def transposed_convolution(
    graph: Graph, window: Window, groups: int, y: Tensor, *parameters: Any
) -> Any:
    """The attributes give the result its size if they can. Otherwise the longest one is cut."""
    after = overhangs(window, y)
    if is_cut := varies(tuple(after)):
        after = [1 - stride for stride in window.stride]
    x = graph.ConvTranspose(
        y,
        *parameters,
        strides=window.stride,
        dilations=window.dilate,
        group=groups,
        pads=[*window.pad, *[max(n, 0) for n in after]],
        output_padding=[max(-n, 0) for n in after],
    )
    return graph.Slice(x, [0] * len(after), window.in_size, spatial_axes(window)) if is_cut else x
