"""Scaled dot-product attention (Vaswani et al. 2017)."""

from __future__ import annotations

import math

from chainer_lite.autograd.autocasting import in_half
from chainer_lite.autograd.batching.constants import innermost_vmap, stackwise, without_gradient
from chainer_lite.autograd.batching.rules import batch_size, folded, unfolded
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import any_input, check_ndim, check_same_dtype, float_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted, residual
from chainer_lite.autograd.ops.arithmetic import Mul
from chainer_lite.autograd.ops.products import matmul
from chainer_lite.autograd.ops.shaping import broadcast_to, cast, reshape, spread_to
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_float, working_dtype
from chainer_lite.backends.promotion import Autocast
from chainer_lite.configuration import config
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.activation.softmax import softmax
from chainer_lite.functions.attention.caches import Cache, StaticCache, check_is_cache, with_growing
from chainer_lite.functions.noise.dropout import dropout_mask
from chainer_lite.functions.operands import as_drop_ratio, as_number
from chainer_lite.kernels import attention as kernels
from chainer_lite.kernels.reductions.reduction import broadcast_axes

_OP = "scaled_dot_product_attention"
# Up to this many keys, a query's weights take about as much memory as its vectors do.
MAX_KEYS_TO_KEEP_WEIGHTS = 256
_SCORE_ARRAYS = 4  # about how many arrays like the scores one tangent of the decomposition takes


class ScaledDotProductAttention(FusedOp):
    """Attention in blocks. Its inputs are q, k, v and perhaps a mask, each with four axes."""

    settings: kernels.Settings
    has_mask: bool
    seed: Array | None = residual()  # of the dropout
    weights: tuple[Array, ...] = residual()

    _autocast = Autocast.NOTHING  # q, k and v are converted before a cache takes them

    def __post_init__(self) -> None:
        self._retained_inputs = (0, 1, 2, 3) if self.has_mask else (0, 1, 2)

    def compute(self, q: Array, k: Array, v: Array, mask: Array | None = None) -> Array:
        if self.settings.dropout_ratio and self.seed is None:
            self.seed = kernels.draw_seed(q)
        keep = config.enable_backprop and k.shape[2] <= MAX_KEYS_TO_KEEP_WEIGHTS
        y, self.weights = kernels.attend((q, k, v, mask), self.seed, self.settings, keep)
        return y

    def draws(self) -> dict[str, Array | None]:
        """The attributes with which a new op drops the same weights, for `forget`."""
        return {"seed": self.seed}

    def vjp(
        self, wanted: Wanted, gy: Array, q: Array, k: Array, v: Array, mask: Array | None = None
    ) -> Gradients:
        inputs = (q, k, v, mask)
        wanted = [index for index in wanted if is_float(self.inputs[index].dtype)]
        results = kernels.gradients(gy, inputs, self.seed, self.settings, self.weights, wanted)
        return results[: len(self.inputs)]

    def decomposition(
        self, q: Variable, k: Variable, v: Variable, mask: Variable | None = None
    ) -> Variable:
        dtype, wide = q.dtype, working_dtype(q.dtype)
        q, k, v = cast(q, wide), cast(k, wide), cast(v, wide)
        scores = _by_group(q * self.settings.scale, k, transb=True)
        if mask is not None and is_float(mask.dtype):
            scores += cast(mask, wide)
        is_causal, ratio = self.settings.is_causal, self.settings.dropout_ratio
        with device_context(_OP, (scores, mask)):
            visible = without_gradient(kernels.visibility, scores, mask, is_causal, lift=stackwise)
            weights = Mul().of(softmax(_Hidden().of(scores, visible), 3), visible)
            if self.seed is not None:
                weights *= kernels.dropout_factors(q.array, k.array, self.seed, self.settings)
            elif ratio:
                weights *= dropout_mask(weights, ratio)
        return cast(_by_group(weights, v), dtype)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        """The examples join the batch axis, so that the scores still come in blocks."""
        assert not self.settings.dropout_ratio, "`vjp` would not know which weights were dropped"
        leading = batch_size(inputs, axes), inputs[0].shape[-4]
        operands = [folded(spread_to(x, leading + x.shape[-3:])) for x in inputs[:3]]
        for mask in inputs[3:]:
            serves_all = axes[3] is None and len(mask) == 1
            operands.append(
                mask if serves_all else folded(spread_to(mask, leading + mask.shape[-3:]))
            )
        return unfolded(self.fresh().of(*operands), leading)

    def scratch_size(self) -> int:
        q, k = self.inputs[:2]
        return super().scratch_size() + _SCORE_ARRAYS * math.prod(q.shape[:3]) * k.shape[2]


class _Hidden(Elementwise):
    @staticmethod
    def value(score: Expr, visible: Expr) -> Expr:
        return m.where(m.equal(visible, 0), -math.inf, score)


def _by_group(rows: Variable, matrices: Variable, transb: bool = False) -> Variable:
    """`rows @ matrices`, where each matrix serves a group of adjacent heads."""
    (batch, heads, queries, width), groups = rows.shape, matrices.shape[1]
    if groups == heads:
        return matmul(rows, matrices, transb=transb)
    grouped = reshape(rows, (batch, groups, heads // groups * queries, width))
    products = matmul(grouped, matrices, transb=transb)
    return reshape(products, (batch, heads, queries, products.shape[3]))


def _matched(q: Variable, k: Variable, v: Variable) -> list[Variable]:
    """Check the shapes, and give k and v the batch of q and one number of heads."""
    problem, groups = None, k.shape[1] if v.shape[1] == 1 else v.shape[1]
    if k.shape[3] != q.shape[3]:
        problem = "q and k must have the same size"
    elif k.shape[2] != v.shape[2]:
        problem = "k and v must have the same length"
    elif k.shape[0] not in (1, q.shape[0]) or v.shape[0] not in (1, q.shape[0]):
        problem = "the batch of k and v must be that of q, or 1"
    elif k.shape[1] not in (1, groups) or (q.shape[1] % groups if groups else q.shape[1]):
        problem = "k and v must have one number of heads, which divides that of q"
    if problem:
        raise InvalidType(f"{_OP}: {problem} (q: {q.shape}, k: {k.shape}, v: {v.shape}).")
    outer = q.shape[0], groups
    return [
        q,
        *[x if x.shape[:2] == outer else broadcast_to(x, outer + x.shape[2:]) for x in (k, v)],
    ]


def _masks(value: Operand | None, q: Variable, keys: int) -> list[Variable]:
    """The mask with four axes, if there is one."""
    if value is None:
        return []
    mask, scores = any_input(_OP, "mask", value), (*q.shape[:3], keys)
    if mask.dtype.kind != "b" and not is_float(mask.dtype):
        raise InvalidType(
            f"{_OP}: mask is {mask.dtype}, but must be bool, to choose keys, or a float, to be "
            "added to the scores. Convert ones and zeros with astype(bool)."
        )
    try:
        broadcast_axes(mask.shape, scores)
    except ValueError:
        raise InvalidType(
            f"{_OP}: mask has shape {mask.shape}, which does not broadcast to "
            f"(batch, heads, queries, keys), here {scores}."
        ) from None
    return [mask if mask.ndim == 4 else reshape(mask, (1,) * (4 - mask.ndim) + mask.shape)]


def scaled_dot_product_attention(
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    dropout_ratio: float = 0.0,
    cache: Cache | None = None,
) -> Variable:
    """`softmax(scale * q @ k.T + mask) @ v`, for inputs of shape (batch, heads, length, size).

    k and v share a length, and may have one example for all. If they have fewer heads, each serves
    a group of adjacent heads of q (Ainslie et al. 2023). v may have its own size.
    `scale` is `size ** -0.5` by default. Weights are dropped only while `config.train` is true.

    `mask` broadcasts to (batch, heads, queries, keys). A boolean one is true where a query may see
    a key. A float one is added to the scores, and gets a gradient. `is_causal` also hides later
    keys, with the last query lined up with the last key, as a cache needs. A query that sees no key
    gives zeros.

    With a `cache`, k and v are only those of the new positions. They are appended to it, and q
    attends to all that it holds. It is a dict, at first empty, or a `StaticCache`.

    Memory grows linearly with the length. It grows with the square under double backprop and
    forward mode, and inside `vmap` for dropout and for gradients.

    ```python
    q = k = np.ones((1, 1, 2, 4))
    v = np.array([[[[2.0], [4.0]]]])
    y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    assert np.allclose(y.array.ravel(), [2, 3])
    ```
    """
    inputs = [float_input(_OP, name, x) for name, x in zip("qkv", (q, k, v), strict=True)]
    for name, x in zip("qkv", inputs, strict=True):
        check_ndim(_OP, name, x, 4, "(batch, heads, length, size)")
    q, k, v = in_half(*inputs)
    check_same_dtype(_OP, q=q, k=k, v=v)
    q, k, v = _matched(q, k, v)
    scale = max(q.shape[3], 1) ** -0.5 if scale is None else as_number(_OP, "scale", scale)
    ratio = as_drop_ratio(_OP, "dropout_ratio", dropout_ratio, config.train)
    settings = kernels.Settings(bool(is_causal), scale, ratio if config.train else 0.0)
    check_is_cache(_OP, cache)
    if isinstance(cache, StaticCache):
        return cache._attend(_OP, settings, q, k, v, *_masks(mask, q, cache.capacity))

    def attend(k: Variable, v: Variable) -> Variable:
        node = ScaledDotProductAttention(settings, mask is not None)
        inputs = q, k, v, *_masks(mask, q, k.shape[2])
        if settings.dropout_ratio and innermost_vmap() is not None:  # each example draws its own
            return node.decomposition(*inputs)
        return node.apply(inputs)[0]

    return attend(k, v) if cache is None else with_growing(_OP, cache, k, v, attend)
