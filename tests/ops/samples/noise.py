"""Random functions, called so that chance decides nothing. test_noise.py tests the draws."""

import numpy as np
from scipy import special

from tests.ops.pointwise import formula_rows
from tests.ops.table import Refusal, Sample, array_of, positive, uniform

LOUD = 2.0**100  # logits and a temperature scaled by this drown the noise in float64


def drowned_gumbel_softmax(F, log_pi, tau, axis):
    tau = tau if isinstance(tau, float) else F.cast(tau, "d")
    return F.cast(F.gumbel_softmax(F.cast(log_pi, "d") * LOUD, tau * LOUD, axis), log_pi.dtype)


def gumbel_row(case, shape, axis):
    return Sample(
        "gumbel_softmax",
        lambda F, x: drowned_gumbel_softmax(F, x, 0.5, axis),
        lambda x: special.softmax(x / 0.5, axis),
        (uniform(*shape),),
        case,
    )


def zoneout_rows(case, ratio, reference):
    def call(F, h, x):
        return F.zoneout(h, x, ratio)

    return formula_rows(
        "zoneout", reference, uniform, uniform, call=call, case=case, broadcasts=False
    )


ROWS = [
    *formula_rows(
        "gaussian",
        lambda mean, ln_var, eps: mean + np.sqrt(np.exp(ln_var)) * eps,
        *[uniform] * 3,
        call=lambda F, mean, ln_var, eps: F.gaussian(mean, ln_var, eps=array_of(eps)),
        broadcasts=False,
        constants=(2,),
    ),
    gumbel_row("rows", (3, 5), 1),
    gumbel_row("empty", (0, 3), 1),
    Sample(
        "gumbel_softmax",
        lambda F, x, tau: drowned_gumbel_softmax(F, x, tau, 0),
        lambda x, tau: special.softmax(x / tau, 0),
        (uniform(3, 5), positive(5)),
        "learned-tau",
    ),
    *zoneout_rows("never", 0.0, lambda h, x: x),
    *zoneout_rows("always", 1.0, lambda h, x: h),
    Refusal(
        "gaussian: the inputs must have the same shape",
        lambda F, mean, ln_var: F.gaussian(mean, ln_var),
        (uniform(3), uniform(1)),
    ),
    Refusal(
        r"gaussian: eps of shape \(2, 3\) does not broadcast to \(3,\)",
        lambda F, x, eps: F.gaussian(x, x, eps=eps.array),
        (uniform(3), uniform(2, 3)),
    ),
    Refusal(
        "gumbel_softmax: tau must be positive",
        lambda F, x: F.gumbel_softmax(x, 0),
        (uniform(2, 3),),
    ),
    Refusal(
        "gumbel_softmax: axis 1 is out of range", lambda F, x: F.gumbel_softmax(x), (uniform(3),)
    ),
    Refusal("zoneout: ratio must be from 0 to 1", lambda F, x: F.zoneout(x, x, 1.5), (uniform(3),)),
    Refusal("zoneout: h is None", lambda F, x: F.zoneout(None, x), (uniform(3),)),
]
