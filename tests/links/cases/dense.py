"""Links that work on vectors."""

import numpy as np

from tests.links.table import Case
from tests.ops.table import integers, uniform


def affine(state, x, path=""):
    """What the Linear link at `path` computes."""
    return x.reshape(len(x), -1) @ state[f"{path}W"].T + state.get(f"{path}b", 0)


def cross_entropy(scores, t):
    return np.mean(np.log(np.exp(scores).sum(1)) - scores[np.arange(len(t)), t])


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
]
