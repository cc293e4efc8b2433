"""Settings of the wrong kind, and errors that must name the right function or remedy."""

import numpy as np

from tests.ops.table import Refusal, fixed, positive

X, VECTOR, LABELS = positive(3, 2), positive(2), fixed([0, 1, 1], np.int32)


def variables_as_settings(name, settings, *inputs, **others):
    def row(setting):
        def call(F, value, *xs):
            return getattr(F, name)(*xs, **{**others, setting: value})

        message = f"^{name}: {setting} must be a number, but is a Variable"
        return Refusal(message, call, (fixed(1.0), *inputs))

    return [row(setting) for setting in settings.split()]


def refused(name, message, *inputs, **settings):
    return Refusal(f"^{name}: {message}", lambda F, *xs: getattr(F, name)(*xs, **settings), inputs)


RENORMALIZATION = {"rmax": 2, "dmax": 1, "running_mean": np.zeros(2), "running_var": np.ones(2)}
TAKE_IGNORE_LABEL = ("softmax_cross_entropy", "accuracy", "precision", "recall", "f1_score")

ROWS = [
    *variables_as_settings("normalize", "eps", X),
    *variables_as_settings("layer_normalization", "eps", X, VECTOR, VECTOR),
    *variables_as_settings("local_response_normalization", "k alpha beta", X),
    *variables_as_settings("batch_normalization", "eps decay", X, VECTOR, VECTOR),
    *variables_as_settings("fixed_batch_normalization", "eps", X, *[VECTOR] * 4),
    *variables_as_settings("fixed_batch_renormalization", "eps", X, *[VECTOR] * 4),
    *variables_as_settings(
        "batch_renormalization", "eps decay rmax dmax", X, VECTOR, VECTOR, **RENORMALIZATION
    ),
    *variables_as_settings("decorrelated_batch_normalization", "eps decay", X, groups=1),
    *variables_as_settings("dropout", "ratio", X),
    *variables_as_settings("simplified_dropconnect", "ratio", X, X),
    *variables_as_settings("classification_summary", "beta", X, LABELS),
    Refusal(
        "group_normalization: eps must be a number",
        lambda F, x, v, eps: F.group_normalization(x, 1, v, v, eps),
        (X, VECTOR, fixed(1.0)),
    ),
    Refusal("dropout: mask gets no gradient", lambda F, x: F.dropout(x, mask=x), (X,)),
    refused("dropout", "ratio must be a number, but is a NoneType", X, ratio=None),
    *(
        refused(name, "ignore_label must be an integer, but is 0.5", X, LABELS, ignore_label=0.5)
        for name in TAKE_IGNORE_LABEL
    ),
    refused("embed_id", "ignore_label must be an integer", LABELS, X, ignore_label=0.5),
    refused("moveaxis", "source must be an integer, but is None", X, source=None, destination=None),
    refused("batch_matmul", "a has 1 columns, but b has 2 rows", X, X),
    refused("depth2space", "r must be an integer, but is 2.0", positive(1, 4, 1, 1), r=2.0),
    refused("pad", "mode cannot be a function", X, pad_width=1, mode=print),
    refused("pad", "mode 'constant' takes no value", X, pad_width=1, mode="constant", value=1),
    Refusal("reshape: x is an int,", lambda F: F.reshape(1, 1), ()),
    Refusal(r"with rhs.astype\('float32'\)", lambda F, x, t: x * t, (positive(3), LABELS)),
    Refusal(r"with lhs.astype\('float32'\)", lambda F, x, t: t * x, (positive(3), LABELS)),
    refused("where", r".* with y.astype\('float32'\)", fixed(True), positive(3), LABELS),
    Refusal(
        r"mean_squared_error: .* with x1.astype\('float32'\)",
        lambda F, x: F.mean_squared_error(x, F.cast(x, "d")),
        (X,),
    ),
    Refusal(
        r"add: xs\[2\] is float32 but xs\[0\] is float16",
        lambda F, x: F.add(F.cast(x, "e"), F.cast(x, "e"), x),
        (X,),
    ),
]
