"""The lattice of connectionist temporal classification, in log space.

An example's states are its labels with a blank before, between and after them. From one frame to
the next a path stays, moves on by one state, or skips the blank between two different labels. It
begins in the first state before the first frame, and ends in the last after the last frame.

Scores are float64. They grow with the number of frames, and only their differences matter.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.activation.softmax import logsumexp, softmax
from chainer_lite.kernels.common.checks import check_ids, may_read, out_of_range
from chainer_lite.kernels.registry import PURE, kernel

_OP = "connectionist_temporal_classification"
_LOWEST = np.finfo(np.float64).min
_MAX_THREADS = 256

# A block walks one example through all frames.
_WALK = """
extern "C" __global__ void ctc_walk(
    const double* emissions, const double* skips, const double* start, double* arrivals,
    long long frames, long long states
) {
    const long long first = blockIdx.x * states, stride = gridDim.x * states;
    const double never = -1.0 / 0.0;
    for (long long frame = 0; frame <= frames; ++frame) {
        const long long before = (frame - 1) * stride + first;
        const auto score = [&](long long state) -> double {
            if (state < 0) return never;
            if (frame == 0) return start[first + state];
            return arrivals[before + state] + emissions[before + state];
        };
        for (long long state = threadIdx.x; state < states; state += blockDim.x) {
            const double stay = score(state), move = score(state - 1);
            const double skip = score(state - 2) + skips[first + state];
            const double top = fmax(fmax(stay, move), fmax(skip, -1.7976931348623157e308));
            arrivals[before + stride + state] =
                top + log(exp(stay - top) + exp(move - top) + exp(skip - top));
        }
        __syncthreads();
    }
}
"""


def _lengths(name: str, given: Array | None, most: int, t: Array) -> Array:
    """The lengths as a column."""
    if given is None:
        return array_module(t).full((*t.shape[:-1], 1), most, np.int64)
    check_ids(_OP, name, given, most + 1, None)
    return given.astype(np.int64)[..., None]


def _log(condition: Array) -> Array:
    return array_module(condition).where(condition, 0.0, -np.inf)


@kernel(PURE, "numpy cupy", may_raise=True)
def lattice(
    t: Array,
    input_length: Array | None,
    label_length: Array | None,
    blank: int,
    shape: Shape,
    dtype: DType,
) -> tuple[Array, ...]:
    """Lay out the lattice for logits of a shape, (frames, batch, symbols). Return:

    - where in the flattened logits each frame and state finds its symbol, (frames, batch, states);
    - whether each frame counts, (frames, batch, 1): 1 or 0, or NaN for bad input on a GPU;
    - the states that a path may skip to, start in and end in, (batch, states): 0 or -inf.

    Any axes in front of the batch axis of t and the lengths are a stack, which the results keep.
    """
    xp, (frames, batch, symbols), most = array_module(t), shape, t.shape[-1]
    durations = _lengths("input_length", input_length, frames, t)
    lengths = _lengths("label_length", label_length, most, t)
    is_label = xp.arange(most) < lengths
    labels = xp.where(is_label, t.astype(np.int64), blank)
    check_ids(_OP, "label", labels, symbols, None)
    is_blank = is_label & (labels == blank)
    if may_read(t) and is_blank.any():
        raise ValueError(
            f"{_OP}: t holds the blank symbol {blank} as a label. "
            "If that is padding, give label_length."
        )
    counts = xp.arange(frames)[:, None, None] < durations[..., None, :, :]
    if xp is not np:
        is_bad = (is_blank | out_of_range(labels, symbols)).any(-1, keepdims=True)
        is_bad |= out_of_range(durations, frames + 1) | out_of_range(lengths, most + 1)
        counts = xp.where(is_bad[..., None, :, :], np.nan, counts)
        labels = labels.clip(0, symbols - 1)

    states = xp.arange(2 * most + 1)
    path = xp.full((*t.shape[:-1], len(states)), blank, np.int64)
    path[..., 1::2] = labels
    may_skip = xp.zeros(path.shape, bool)
    may_skip[..., 2:] = path[..., 2:] != path[..., :-2]
    places = xp.arange(frames * batch).reshape(frames, batch, 1) * symbols + path[..., None, :, :]
    start = xp.broadcast_to(states == 0, path.shape)
    return places, counts.astype(dtype), *map(_log, (may_skip, start, states == 2 * lengths))


def _walk(emissions: Array, skips: Array, start: Array) -> Array:
    """The score of the paths that reach each state in each frame, before its emission.

    There is one more frame than in `emissions`.
    """
    xp, (frames, batch, states) = array_module(emissions), emissions.shape
    arrivals = xp.empty((frames + 1, batch, states))
    if xp is not np:
        if batch:
            arrays = map(xp.ascontiguousarray, (emissions, skips, start))
            arguments = (*arrays, arrivals, np.int64(frames), np.int64(states))
            cuda.raw(_WALK, "ctc_walk")((batch,), (min(states, _MAX_THREADS),), arguments)
        return arrivals

    padded = np.full((batch, 2 + states), -np.inf)
    stay, move = padded[:, 2:], padded[:, 1:-1]
    stay[...] = start
    with np.errstate(divide="ignore", over="ignore"):
        for frame, arriving in enumerate(arrivals):
            skip = padded[:, :-2] + skips
            top = np.maximum(np.maximum(stay, move), np.maximum(skip, _LOWEST))
            total = np.exp(stay - top) + np.exp(move - top) + np.exp(skip - top)
            np.add(top, np.log(total), out=arriving)
            if frame < frames:
                np.add(arriving, emissions[frame], out=stay)
    return arrivals


@kernel(PURE, "numpy numba cupy")
def log_likelihood(emissions: Array, skips: Array, start: Array, end: Array) -> tuple[Array, Array]:
    """Return the score of all of each example's paths, and the arrivals that `visits` needs."""
    arrivals = _walk(emissions, skips, start)
    return logsumexp(arrivals[-1] + end, (1,)), arrivals


@kernel(PURE, "numpy numba cupy")
def visits(
    emissions: Array, skips: Array, end: Array, arrivals: Array, total: Array, gy: Array
) -> Array:
    """`gy` times the chance that a path is in each state in each frame; 0 if there is no path."""
    xp = array_module(emissions)
    # The ways from a state to the end are the ways to that state in the mirrored lattice.
    mirrored_skips = xp.full(skips.shape, -np.inf)
    mirrored_skips[:, 2:] = skips[:, :1:-1]
    departures = _walk(emissions[:0:-1, :, ::-1], mirrored_skips, end[:, ::-1])[::-1, :, ::-1]
    with np.errstate(over="ignore"):
        chances = softmax(arrivals[:-1] + emissions + departures, 2)
    chances *= xp.where(total == -np.inf, 0, gy)[:, None]
    return chances
