"""Padding in each mode."""

import numpy as np

from tests.ops.table import Refusal, Sample, distinct, integers, uniform

FOLDED = "the gradient of a margin goes to the elements that it was made from"


def pad(case, mode, width=((1, 2), (2, 0)), shape=(3, 4), **keywords):
    return Sample(
        "pad",
        lambda F, x: F.pad(x, width, mode, **keywords),
        lambda x: np.pad(x, width, mode, **keywords) if shape else x,
        (distinct(*shape),),
        f"{mode}-{case}".strip("-"),
        unlike_chainer_gradient="" if mode == "constant" else FOLDED,
    )


def refused(message, *arguments, x=None, **keywords):
    return Refusal(message, lambda F, x: F.pad(x, *arguments, **keywords), (x or uniform(2, 3),))


ROWS = [
    pad("", "constant", 1),
    pad("values", "constant", constant_values=((1, 2), (3, 4.5))),
    pad("pair", "constant", (0, 2), constant_values=-1),
    pad("empty", "constant", 1, (0, 2)),
    pad("scalar", "constant", 1, ()),
    *(pad("", mode) for mode in ("edge", "wrap", "reflect", "symmetric", "linear_ramp")),
    pad("wide", "reflect", 5, (3,)),
    pad("empty", "reflect", ((0, 0), (1, 1)), (0, 3)),
    pad("odd", "reflect", reflect_type="odd"),
    pad("odd", "symmetric", reflect_type="odd"),
    pad("ends", "linear_ramp", 2, end_values=(1, -2.5)),
    pad("", "mean"),
    pad("nearest", "mean", 1, stat_length=((1, 2), (3, 9))),
    pad("", "maximum"),
    pad("nearest", "minimum", 1, stat_length=2),
    pad("odd_count", "median", ((1, 2), (0, 0))),
    pad("even_count", "median", ((0, 0), (1, 2))),
    refused("pad: mode must be 'constant' or", 1, "mirror"),
    refused("mode 'edge' takes no constant_values", 1, "edge", constant_values=1),
    refused("pad_width must be integers of at least 0, but is -1", -1, "constant"),
    refused("pad_width must be integers of at least 0, but is 1.5", 1.5, "constant"),
    refused("a pair for each of the 2 axes", (1, 2, 3), "constant"),
    refused("constant_values must be real numbers", 1, "constant", constant_values="a"),
    refused("stat_length must be integers of at least 1", 1, "mean", stat_length=0),
    refused("reflect_type must be 'even' or 'odd'", 1, "reflect", reflect_type="both"),
    refused("cannot extend an empty axis", 1, "wrap", x=uniform(0, 2)),
    refused("pad: x is int32", 1, "mean", x=integers(2, high=2)),
    refused(
        "0.5, which int32 cannot hold", 1, "constant", constant_values=0.5, x=integers(2, high=2)
    ),
]
