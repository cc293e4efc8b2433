"""The normalizations, other than batch normalization."""

import numpy as np
import scipy.linalg

from tests.ops.table import Refusal, Sample, array_of, fixed, nonzero, positive, uniform


def group_normalized(x, groups, gamma, beta, eps):
    y = np.empty_like(x)
    size = x.shape[1] // groups
    for example, channel in np.ndindex(x.shape[:2] if x.size else (0, 0)):
        group = x[example, channel // size * size :][:size]
        standard = (x[example, channel] - group.mean()) / np.sqrt(group.var() + eps)
        y[example, channel] = standard * gamma[channel] + beta[channel]
    return y


def _affine_inputs(shape):
    return uniform(*shape, low=-2, high=3), nonzero(shape[1]), uniform(shape[1])


def layer(case, shape, *eps):
    return Sample(
        "layer_normalization",
        lambda F, *xs: F.layer_normalization(*xs, *eps),
        lambda x, *parameters: group_normalized(x, 1, *parameters, *(eps or [1e-5])),
        _affine_inputs(shape),
        case,
    )


def group(case, shape, groups, *eps):
    return Sample(
        "group_normalization",
        lambda F, x, *parameters: F.group_normalization(x, groups, *parameters, *eps),
        lambda x, *parameters: group_normalized(x, groups, *parameters, *(eps or [1e-5])),
        _affine_inputs(shape),
        case,
    )


def normalize(case, x, **options):
    eps, axis = options.get("eps", 1e-5), options.get("axis", 1)
    return Sample(
        "normalize",
        lambda F, x: F.normalize(x, **options),
        lambda x: x / (np.sqrt((x * x).sum(axis, keepdims=True)) + eps),
        (x,),
        case,
    )


def squared_norms(case, *shape):
    return Sample(
        "batch_l2_norm_squared",
        lambda F, x: F.batch_l2_norm_squared(x),
        lambda x: np.array([np.linalg.norm(example.ravel()) ** 2 for example in x]),
        (uniform(*shape),),
        case,
    )


def local_response(case, shape, **options):
    def reference(x, n=5, k=2, alpha=1e-4, beta=0.75):
        channels = np.arange(x.shape[1])
        is_near = abs(channels - channels[:, None]) <= n // 2
        return x / (k + alpha * np.einsum("cd,bd...->bc...", is_near, x * x)) ** beta

    return Sample(
        "local_response_normalization",
        lambda F, x: F.local_response_normalization(x, **options),
        lambda x: reference(x, **options),
        (uniform(*shape, low=-3, high=3),),
        case,
    )


def renormalization(case, shape, rmax, dmax, running, constants=(3, 4)):
    def call(F, x, gamma, beta, mean, var):
        return F.batch_renormalization(
            x, gamma, beta, rmax, dmax, 0.01, array_of(mean), array_of(var)
        )

    def reference(x, gamma, beta, mean, var):
        if not x.size:
            return x
        x, axes = np.moveaxis(x, 1, -1), tuple(range(x.ndim - 1))
        std, running_std = np.sqrt(x.var(axes) + 0.01), np.sqrt(var + 0.01)
        r = np.clip(std / running_std, 1 / rmax, rmax)
        d = np.clip((x.mean(axes) - mean) / running_std, -dmax, dmax)
        return np.moveaxis(gamma * ((x - x.mean(axes)) / std * r + d) + beta, -1, 1)

    inputs = (*_affine_inputs(shape), *running)
    return Sample("batch_renormalization", call, reference, inputs, case, constants)


def projected(x, mean, projection):
    channels_last = np.moveaxis(x, 1, -1) - mean.ravel()
    return np.moveaxis(channels_last @ scipy.linalg.block_diag(*projection).T, -1, 1)


def whitening_statistics(x, groups, eps):
    samples = np.moveaxis(x, 1, 0).reshape(groups, x.shape[1] // groups, -1)
    covariances = [np.cov(one, bias=True) + eps * np.eye(len(one)) for one in samples]
    return samples.mean(2), np.linalg.inv([scipy.linalg.sqrtm(one).real for one in covariances])


def decorrelation(case, x, groups, **options):
    return Sample(
        "decorrelated_batch_normalization",
        lambda F, x: F.decorrelated_batch_normalization(x, groups=groups, eps=0.1),
        lambda x: projected(x, *whitening_statistics(x, groups, 0.1)) if x.size else x,
        (x,),
        case,
        **options,
    )


def fixed_decorrelation(case, shape, groups):
    size = shape[1] // groups
    return Sample(
        "fixed_decorrelated_batch_normalization",
        lambda F, *xs: F.fixed_decorrelated_batch_normalization(*xs, groups=groups),
        projected,
        (uniform(*shape), uniform(groups, size), uniform(groups, size, size)),
        case,
        unlike_chainer_gradient="gives the projection its true gradient",
    )


def refusal(name, message, *shapes, call=None, **options):
    call = call or (lambda function, *xs: function(*xs, **options))
    inputs = tuple(uniform(*shape) for shape in shapes)
    return Refusal(f"{name}: {message}", lambda F, *xs: call(getattr(F, name), *xs), inputs)


FAR_OFF = (fixed([-9.0, 9]), fixed([0.001, 50]))  # so that every correction is at its limit

ROWS = [
    layer("plain", (3, 5)),
    layer("eps", (2, 37), 0.5),
    layer("one_unit", (2, 1), 0.1),
    layer("empty", (0, 3)),
    group("images", (2, 6, 3, 2), 2),
    group("instances", (2, 3, 5), 3, 0.5),
    group("matrix", (3, 6), 2, 0.1),
    group("empty", (0, 4, 2), 2),
    group("no_positions", (2, 4, 0), 2),
    normalize("rows", nonzero(3, 4)),
    normalize("channels", nonzero(2, 3, 2, 2), eps=0.5),
    normalize("last_axes", nonzero(2, 3, 2), axis=(-1, 1)),
    normalize("axes_apart", nonzero(2, 3, 2), axis=(0, 2)),
    normalize("everything", nonzero(2, 3), axis=None),
    normalize("scalar", nonzero(), axis=None, eps=0.5),
    normalize("empty", nonzero(0, 3)),
    normalize("empty_vectors", nonzero(2, 0)),
    squared_norms("matrix", 3, 4),
    squared_norms("images", 2, 3, 2, 2),
    squared_norms("empty", 0, 3),
    squared_norms("empty_vectors", 2, 0),
    local_response("defaults", (2, 7, 2, 3)),
    local_response("strong", (2, 6, 3), n=3, k=1, alpha=0.5, beta=0.6),
    local_response("even", (2, 6), n=4, alpha=0.5),
    local_response("wide", (1, 2, 2, 2), n=9, alpha=0.5),
    local_response("empty", (0, 3, 2, 2)),
    renormalization("at_the_limits", (6, 2), 1.5, 0.5, FAR_OFF),
    renormalization("images", (3, 2, 2, 3), 1.25, 1, FAR_OFF),
    # Finite differences in x would see the corrections, which backprop holds constant.
    renormalization("within_limits", (6, 3), 9, 9, (uniform(3), positive(3)), (0, 3, 4)),
    renormalization("empty", (0, 2), 2, 1, FAR_OFF),
    Sample(
        "fixed_batch_renormalization",
        lambda F, *xs: F.fixed_batch_renormalization(*xs, eps=0.5),
        lambda x, gamma, beta, mean, var: gamma * (x - mean) / np.sqrt(var + 0.5) + beta,
        (*_affine_inputs((4, 3)), uniform(3), positive(3)),
    ),
    decorrelation("matrix", uniform(8, 3), 1),
    decorrelation("images", uniform(3, 4, 2, 2), 2),
    decorrelation("few_samples", uniform(2, 4), 1),
    decorrelation(
        "already_white",
        fixed([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]),
        1,
        unlike_chainer_gradient="where eigenvalues of the covariance are equal",
    ),
    decorrelation("empty", uniform(0, 4), 2),
    fixed_decorrelation("matrix", (5, 3), 1),
    fixed_decorrelation("images", (3, 4, 2, 2), 2),
    fixed_decorrelation("empty", (0, 4), 2),
    refusal("layer_normalization", r"x must have shape \(\.\.\., units\)", (), (3,), (3,)),
    refusal("layer_normalization", r"beta must have shape \(3,\)", (2, 3), (3,), (1,)),
    *(
        refusal(
            "group_normalization",
            f"groups must {rule}, but is {groups}",
            (2, 4, 2),
            (4,),
            call=lambda function, x, gamma, groups=groups: function(x, groups, gamma, gamma),
        )
        for groups, rule in {
            3: "divide the 4 channels",
            0: "be at least 1",
            2.0: "be an integer",
        }.items()
    ),
    refusal("normalize", "axis 1 is out of range", (3,)),
    refusal("batch_l2_norm_squared", r"x must have shape \(batch, channels", (3,)),
    refusal("local_response_normalization", "n must be at least 1", (2, 3), n=0),
    refusal("batch_renormalization", ".* are required", (4, 3), (3,), (3,), rmax=1, dmax=0),
    refusal(
        "batch_renormalization",
        "it needs rmax >= 1",
        (4, 3),
        (3,),
        call=lambda function, x, v: function(x, v, v, 0.5, 0, running_mean=v, running_var=v),
    ),
    refusal("fixed_batch_renormalization", "var must have shape", (4, 3), (3,), (3,), (3,), (1,)),
    refusal("decorrelated_batch_normalization", "groups must divide .* but is 16", (4, 6)),
    refusal(
        "decorrelated_batch_normalization",
        r"running_projection must have shape \(2, 3, 3\)",
        (4, 6),
        (2, 3),
        call=lambda function, x, v: function(x, groups=2, running_mean=v, running_projection=v),
    ),
    refusal(
        "fixed_decorrelated_batch_normalization",
        r"mean must have shape \(2, 3\)",
        (4, 6),
        (3,),
        (2, 3, 3),
        groups=2,
    ),
]
