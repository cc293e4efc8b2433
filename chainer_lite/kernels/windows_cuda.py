"""CUDA source for walking a window, in any number of dimensions."""

from __future__ import annotations

from typing import Any

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.kernels.windows import Window

# Positions are flat indexes into the spatial axes. The loops unroll, as the tables are constant.
_PREAMBLE = """
typedef {working} W;
constexpr int NDIM = {ndim}, TAPS = {taps};
struct Sizes {{ long long in[NDIM], out[NDIM]; }};
#define GEOMETRY constexpr int ksize[] = {ksize}, stride[] = {stride}, \\
    pad[] = {pad}, dilate[] = {dilate}

// The input position that a tap of an output position reads, or -1 in the padding.
__device__ long long source(long long position, int tap, const Sizes& sizes) {{
    GEOMETRY;
    long long result = 0, step = 1;
    #pragma unroll
    for (int axis = NDIM - 1; axis >= 0; --axis) {{
        const int shift = tap % ksize[axis] * dilate[axis] - pad[axis];
        const long long at = position % sizes.out[axis] * stride[axis] + shift;
        if (at < 0 || at >= sizes.in[axis]) return -1;
        result += at * step;
        step *= sizes.in[axis];
        position /= sizes.out[axis];
        tap /= ksize[axis];
    }}
    return result;
}}

// The output position whose tap reads an input position, or -1 if there is none.
__device__ long long reader(long long position, int tap, const Sizes& sizes) {{
    GEOMETRY;
    long long result = 0, step = 1;
    #pragma unroll
    for (int axis = NDIM - 1; axis >= 0; --axis) {{
        const int shift = tap % ksize[axis] * dilate[axis] - pad[axis];
        const long long at = position % sizes.in[axis] - shift;
        if (at < 0 || at % stride[axis] || at / stride[axis] >= sizes.out[axis]) return -1;
        result += at / stride[axis] * step;
        step *= sizes.out[axis];
        position /= sizes.in[axis];
        tap /= ksize[axis];
    }}
    return result;
}}
"""


def _braces(values: Shape | list[str]) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


def launch(
    name: str,
    inputs: str,
    outputs: str,
    body: str,
    window: Window,
    arguments: tuple[Any, ...],
    results: tuple[Array, ...],
) -> None:
    """Run an ElementwiseKernel over the results.

    Its body may use `source`, `reader`, `sizes`, `TAPS`, the working type `W`, and the numbers of
    positions `in_count` and `out_count`. The sizes are arguments, so they cause no compilation.
    """
    axes = range(len(window.ksize))
    ins, outs = [f"in{axis}" for axis in axes], [f"out{axis}" for axis in axes]
    preamble = _PREAMBLE.format(
        working="double" if results[0].dtype == FLOAT64 else "float",
        ndim=len(axes),
        taps=window.taps,
        **{key: _braces(getattr(window, key)) for key in ("ksize", "stride", "pad", "dilate")},
    )
    setup = f"""
        const Sizes sizes = {{{_braces(ins)}, {_braces(outs)}}};
        const long long in_count = {" * ".join(ins)}, out_count = {" * ".join(outs)};
    """
    parameters = ", ".join([inputs, *(f"int64 {size}" for size in ins + outs)])
    kernel = cuda.elementwise(parameters, outputs, setup + body, name, preamble=preamble)
    kernel(*arguments, *window.in_size, *window.out_size, *results)
