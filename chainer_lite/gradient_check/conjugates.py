"""Naming the mistake behind a wrong gradient, where complex numbers take part."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from chainer_lite.backends.arrays import Array, force_array
from chainer_lite.gradient_check.probe import Probe
from chainer_lite.gradient_check.slope import Slope

CONVENTION = (
    "A gradient g acts on a tangent t as Re(sum(g * t)). So backward returns "
    "`gy * df/dz + conj(gy * df/dconj(z))`, of which a holomorphic f has only the first term. "
    "abs, conj, real and imag are not holomorphic."
)
_CONJUGATE = (
    "backward gives the conjugate of the expected gradient. That of a real L at z = x + iy is "
    "dL/dx - i dL/dy, as in JAX. PyTorch's is its conjugate."
)
_PYTORCH = (
    "backward gives the conjugate of the expected gradient for the conjugate of gy, which is "
    "PyTorch's convention. Here, as in JAX, a holomorphic f has `gy * f'(z)`, with no conjugate."
)
_UPSTREAM = (
    "backward gives the expected gradient for the conjugate of gy. Look for a conjugate too many "
    "or too few, on gy or on what it is multiplied by."
)
_WITNESSES = 3  # other elements, which a mistake must explain too


def complex_cause(
    probe: Probe, claimed: Array, index: int, measure: Callable[[int], Slope]
) -> str | None:
    """The usual mistake that explains the element `index` of the flat gradient, and some others."""
    indexes = np.array([index, *np.argsort(-abs(claimed))[:_WITNESSES]])
    has_pairs = probe.has_pairs
    indexes = np.union1d(indexes, indexes ^ 1 if has_pairs else indexes)
    slopes = [measure(each) for each in indexes]
    values = np.array([slope.value for slope in slopes])
    margins = np.array([slope.uncertainty for slope in slopes]) + 1e-3 * abs(values)
    for cause, corrected in _corrections(probe, claimed):
        if (abs(corrected[indexes] - values) <= margins + 1e-5 * abs(values).max()).all():
            return cause
    if has_pairs and claimed[::2].any() and not claimed[1::2].any() and index % 2:
        return f"backward gives no imaginary part at all. {CONVENTION}"
    return None


def _corrections(probe: Probe, claimed: Array) -> Iterator[tuple[str, Array]]:
    """Each mistake with a conjugate, and what the gradient would be once that is undone."""
    subject, has_pairs = probe.subject, probe.has_pairs
    signs = np.resize([1, -1], claimed.size)
    if has_pairs:
        yield _CONJUGATE, claimed * signs
    if subject.has_complex_outputs:
        weights = [None if w is None else force_array(w.conj()) for w in subject.weights]
        other = subject.reweighted(weights).backprop(probe.dtype, {}).gradients[probe.number]
        if has_pairs:
            yield _PYTORCH, other * signs
        yield _UPSTREAM, other
