"""Links that work on vectors."""

import numpy as np

from tests.links.table import Case
from tests.ops.table import array_of, integers, uniform


def affine(state, x, path=""):
    """What the Linear link at `path` computes."""
    return x.reshape(len(x), -1) @ state[f"{path}W"].T + state.get(f"{path}b", 0)


def cross_entropy(scores, t):
    return np.mean(np.log(np.exp(scores).sum(1)) - scores[np.arange(len(t)), t])


def bilinear(state, e1, e2):
    y = np.einsum("ij,ik,jkl->il", e1, e2, state["W"])
    return y + e1 @ state["V1"] + e2 @ state["V2"] + state["b"] if "b" in state else y


def highway(state, x, activate=lambda h: np.maximum(h, 0)):
    gate = 1 / (1 + np.exp(-affine(state, x, "transform/")))
    return gate * activate(affine(state, x, "plain/")) + (1 - gate) * x


def square(x):
    return x * x


def maxout(case, *arguments, **options):
    return Case(
        "Maxout",
        lambda L: L.Maxout(*arguments, **options),
        lambda state, x: affine(state, x, "linear/").reshape(3, 2, 4).max(2),
        (uniform(3, 5),),
        case,
    )


def with_mask(link, x, mask):
    y = link(x, mask=array_of(mask))
    if hasattr(link, "mask"):
        del link.mask  # Chainer would save it
    return y


def ramp(*shape):
    return np.linspace(-1, 1, np.prod(shape)).reshape(shape)


ROWS = [
    Case("Linear", lambda L: L.Linear(6, 2), affine, (uniform(4, 2, 3),)),
    Case("Linear", lambda L: L.Linear(2, nobias=True), affine, (uniform(4, 3),), "lazy"),
    Case(
        "Linear",
        lambda L: L.Linear(None, 2, initialW=0.5, initial_bias=np.array([1.0, 2.0])),
        lambda state, x: x @ state["W"].T + state["b"],
        (uniform(4, 2, 3),),
        "batch-axes",
        call=lambda link, x: link(x, n_batch_axes=2),
    ),
    Case(
        "EmbedID",
        lambda L: L.EmbedID(5, 3, ignore_label=-1),
        lambda state, x: state["W"][x] * (x != -1)[..., None],
        (integers(4, 3, low=-1, high=5),),
    ),
    Case(
        "Classifier",
        lambda L: L.Classifier(L.Linear(3)),
        lambda state, x, t: cross_entropy(affine(state, x, "predictor/"), t),
        (uniform(4, 5), integers(4, high=3)),
    ),
    Case(
        "Classifier",
        lambda L: L.Classifier(L.Bilinear(2, 3, 4), label_key="t"),
        lambda state, e1, e2, t: cross_entropy(
            bilinear({key.removeprefix("predictor/"): state[key] for key in state}, e1, e2), t
        ),
        (uniform(4, 2), uniform(4, 3), integers(4, high=4)),
        "keywords",
        call=lambda link, e1, e2, t: link(e1, e2=e2, t=t),
        chainer_dtype="float32",
    ),
    *[
        Case(
            "Bilinear",
            lambda L, options=options: L.Bilinear(2, 3, 4, **options),
            bilinear,
            (uniform(5, 2), uniform(5, 3)),
            case,
            chainer_dtype="float32",
        )
        for case, options in {
            "": {},
            "nobias": {"nobias": True},
            "given": {"initialW": ramp(2, 3, 4), "initial_bias": (ramp(2, 4), None, 0.5)},
        }.items()
    ],
    Case("Highway", lambda L: L.Highway(3), highway, (uniform(4, 3),)),
    Case(
        "Highway",
        lambda L: L.Highway(3, False, square, 0.1, 0.2, 0.3, 0.4),
        lambda state, x: highway(state, x, square),
        (uniform(4, 3),),
        "given",
    ),
    Case("Highway", lambda L: L.Highway(3, nobias=True), highway, (uniform(4, 3),), "nobias"),
    maxout("", 5, 2, 4),
    maxout("lazy-nobias", None, 2, 4, initial_bias=None),
    maxout("given", 5, 2, 4, ramp(2, 4, 5), ramp(2, 4)),
    Case(
        "SimplifiedDropconnect",
        lambda L: L.SimplifiedDropconnect(3, 2, 0.75, initial_bias=1),
        lambda state, x, mask: np.einsum("ni,oi,noi->no", x, state["W"], mask) * 4 + state["b"],
        (uniform(4, 3), integers(4, 2, 3, high=2, dtype=bool)),
        "mask",
        call=with_mask,
    ),
    Case(
        "SimplifiedDropconnect",
        lambda L: L.SimplifiedDropconnect(None, 2, nobias=True),
        affine,
        (uniform(4, 3, 2),),
        "lazy-inference",
        call=lambda link, x: link(x, train=False),
    ),
]
